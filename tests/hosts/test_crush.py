import json

import pytest

import convdoctor
from tests.helpers.cases import copy_case, lost_from, query, snapshot
from tests.helpers.command import convdoctor as command
from tests.helpers.stored_sessions import assert_sends


def errors(store, **options):
    return [finding.rule for finding in convdoctor.scan(store, **options).findings if finding.severity == "error"]


def add_row(store, role, *parts, time=1740823400):
    row = (f"row-{time}", role, json.dumps([{"type": kind, "data": data} for kind, data in parts]), time, time)
    sql = "INSERT INTO messages SELECT ?, id, ?, ?, 'claude-sonnet-4-5', 'anthropic', ?, ?, NULL FROM sessions"
    query(store, sql, *row)


def test_a_bare_scan_finds_each_listed_project(tmp_path, monkeypatch):
    folder = copy_case("crush/killed-mid-tool", tmp_path).parent
    (tmp_path / "projects.json").write_text(json.dumps({"projects": [{"path": "/srv/quay", "data_dir": str(folder)}]}))
    monkeypatch.setenv("CRUSH_GLOBAL_DATA", str(tmp_path))
    assert [finding.host for finding in convdoctor.scan().findings] == ["crush"]
    assert "/srv/quay" in command("repair", folder / "crush.db").stdout


def test_a_repair_changes_no_time_and_keeps_the_count(tmp_path):
    store = copy_case("crush/killed-mid-tool", tmp_path)
    convdoctor.repair(store)
    assert query(store, "SELECT message_count, updated_at FROM sessions") == [(5, 1740823300)]
    roles = query(store, "SELECT role FROM messages ORDER BY created_at, rowid")
    assert [role for (role,) in roles] == ["user", "assistant", "tool", "user", "assistant"]


@pytest.mark.parametrize("case", ["killed-mid-tool", "cut-arguments"])
def test_undo_keeps_later_turns(case, tmp_path):
    store = copy_case(f"crush/{case}", tmp_path)
    before = query(store, "SELECT rowid, * FROM messages")
    convdoctor.repair(store)
    add_row(store, "user", ("text", {"text": "And the moon?"}))
    time = query(store, "SELECT updated_at FROM sessions")
    convdoctor.undo(store)
    assert query(store, "SELECT rowid, * FROM messages")[:-1] == before
    assert query(store, "SELECT message_count, updated_at FROM sessions") == [(5, *time[0])]


def test_a_note_for_a_corrupt_attachment_joins_the_one_text_that_is_sent(tmp_path):
    store = copy_case("crush/healthy", tmp_path)
    add_row(store, "user", ("text", {"text": "This chart"}), ("binary", {"MIMEType": "image/png", "Data": "bm8h"}))
    assert convdoctor.repair(store).exit_status() == 0
    ((parts,),) = query(store, "SELECT parts FROM messages WHERE created_at = 1740823400")
    (part,) = json.loads(parts)
    assert part["data"]["text"].startswith("This chart\n\n[")


def test_what_precedes_a_summary_is_not_sent(tmp_path):
    store = copy_case("crush/killed-mid-tool", tmp_path)
    add_row(store, "assistant", ("text", {"text": "So far"}), ("finish", {"reason": "end_turn"}))
    query(store, "UPDATE sessions SET summary_message_id = 'row-1740823400'")
    assert errors(store) == [] and lost_from(convdoctor.export(store), ["So far", "Looking."]) == ["Looking."]


def test_a_later_version_is_credited_with_healing_until_an_error_disproves_it(tmp_path):
    store = copy_case("crush/killed-mid-tool", tmp_path)
    query(store, "ALTER TABLE messages ADD COLUMN prism_model_id TEXT")
    assert errors(store) == ["missing-tool-result"]
    query(store, "DELETE FROM messages WHERE parts LIKE '%Bad Request%'")
    assert errors(store) == [] and errors(store, host_version="0.46.1") == ["missing-tool-result"]


def test_undo_of_a_run_over_several_stores(tmp_path):
    for number, case in enumerate(["crush/killed-mid-tool", "crush/cut-arguments", "goose/bad-image"]):
        copy_case(case, tmp_path / str(number))
    before, result = snapshot(tmp_path), convdoctor.repair(tmp_path)
    assert all(content != before[path] for path, content in snapshot(tmp_path).items())
    convdoctor.undo(result.run)
    assert snapshot(tmp_path) == before


TEXT = "text", {"text": "Yes"}
CALL = "tool_call", {"id": "c9", "name": "view", "input": "{}"}
THOUGHT = "reasoning", {"thinking": "Pondering", "thought_signature": "c2lnbmVk"}
ORPHAN = "tool_result", {"tool_call_id": "lost", "name": "view", "content": "Orphan"}
LATER = {"host_version": "0.59"}
HEALED = {
    "thought signature": ({"provider": "gemini"}, ["assistant", THOUGHT, CALL], ["c2lnbmVk"], []),
    "unsigned thinking": ({}, ["assistant", THOUGHT, TEXT], ["Yes"], ["Pondering"]),
    "blank text": ({}, ["user", ("text", {"text": "\t"})], [], [r'"\t"']),
    "orphan result": (LATER, ["tool", ORPHAN], [], ["Orphan"]),
    "open call": (LATER, ["assistant", CALL], ["was interrupted"], []),
    "bad arguments": ({}, ["assistant", TEXT, ("tool_call", {**CALL[1], "input": "{cut"})], ["Yes"], ["c9"]),
}


@pytest.mark.parametrize("name", HEALED)
def test_it_heals(name, tmp_path):
    store = copy_case("crush/healthy", tmp_path)
    options, row, present, absent = HEALED[name]
    add_row(store, *row)
    assert_sends(store, present, absent, **options)


@pytest.mark.parametrize(
    "error",
    [
        "messages.1.content.0: If an assistant message contains any thinking blocks, the first block must be thinking.",
        "messages.3: The final block in an assistant message cannot be `thinking`.",
    ],
)
def test_text_before_thinking_is_a_fault_only_if_the_error_names_it(error, tmp_path):
    store = copy_case("crush/recorded-anthropic", tmp_path)
    assert convdoctor.scan(store).findings == [] and errors(store, error="Something is wrong.") == []
    assert errors(store, error=error)
    assert convdoctor.repair(store, error=error, at_rest=0).exit_status() == 0
    assert_sends(store, ["Working on it.", "All done.", "high 06:40"], ["Look at the tables first."])


def test_invalid_arguments_do_no_harm_on_responses(tmp_path):
    store = copy_case("crush/cut-arguments", tmp_path)
    query(store, "DELETE FROM messages WHERE parts LIKE '%Bad Request%'")
    assert convdoctor.scan(store, provider="openai", model="gpt-5").findings == []
    assert errors(store, dialect="chat") == ["invalid-tool-arguments"]
