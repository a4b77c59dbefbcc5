import json

import pytest

import convdoctor
from tests.helpers.cases import query, snapshot
from tests.helpers.command import convdoctor as command
from tests.hosts.frameworks.stores import ai, human, sql_history, tool


@pytest.mark.parametrize(
    ("rows", "cause"), [([json.dumps(ai("Answer"))], "LangChain.js"), (["sealed", "sealed"], "most of its records")]
)
def test_rows_in_another_layout_are_refused_and_kept(rows, cause, store):
    sql_history(store, human("Question"))
    for row in rows:
        query(store, "INSERT INTO message_store (session_id, message) VALUES ('chat', ?)", row)
    before = snapshot(store.parent)
    done = command("repair", store)
    assert done.returncode == 2 and cause in done.stderr
    assert snapshot(store.parent) == before


def test_a_result_of_a_new_type_still_answers_its_call(store):
    sql_history(store, human("Question"), ai("Looking", "a"), tool("a", "Found") | {"type": "new"}, human("Again"))
    assert convdoctor.scan(store).findings == []


@pytest.mark.parametrize(("time", "severity"), [("'2020-01-01 00:00:00'", "error"), ("datetime('now')", "note")])
def test_a_time_column_gives_the_age_of_an_open_call(time, severity, store):
    sql_history(store, human("Question"), ai("Looking", "a"))
    query(store, "ALTER TABLE message_store ADD created_at")
    query(store, f"UPDATE message_store SET created_at = {time}")
    assert [finding.severity for finding in convdoctor.scan(store).findings] == [severity]
