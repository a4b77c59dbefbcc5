import json

import pytest

import convdoctor
from tests.helpers.cases import copy_case, query, snapshot
from tests.helpers.command import convdoctor as command
from tests.helpers.stored_sessions import assert_sends


@pytest.mark.parametrize(("variable", "below"), [("XDG_DATA_HOME", "goose"), ("GOOSE_PATH_ROOT", "data")])
def test_a_bare_scan_finds_it(variable, below, tmp_path, monkeypatch):
    (tmp_path / below).mkdir()
    copy_case("goose/bad-image", tmp_path).parent.rename(tmp_path / below / "sessions")
    monkeypatch.setattr("convdoctor.hosts.goose.IS_WINDOWS", False)
    monkeypatch.setenv(variable, str(tmp_path))
    assert [(f.host, f.conversation) for f in convdoctor.scan().findings] == [("goose", "20250301_1")]


@pytest.mark.parametrize("one_second", [False, True])
def test_a_late_result_is_cured_without_moving_another_row(one_second, tmp_path):
    store = copy_case("goose/prompt-before-result", tmp_path)
    if one_second:
        query(store, "UPDATE messages SET created_timestamp = 1740823200")
    listing = "SELECT id, created_timestamp FROM messages WHERE id < 4"
    before = query(store, listing)
    assert "goose session --resume --session-id 20250301_1" in command("repair", store).stdout
    assert query(store, listing) == before
    request = str(convdoctor.export(store))
    assert "high 06:12" in request and ("tool_result" in request) != one_second


def test_an_unknown_part_of_a_later_schema_is_not_called_damage(tmp_path):
    store = copy_case("goose/unloadable-rows", tmp_path)
    query(store, "INSERT INTO schema_version VALUES (17)")
    before, done = snapshot(tmp_path), command("repair", store)
    assert done.returncode == 2 and "sketch" in done.stderr and snapshot(tmp_path) == before


def call(name="shell", arguments=None):
    value = {"name": name, "arguments": {} if arguments is None else arguments}
    return "assistant", {"type": "toolRequest", "id": "c9", "toolCall": {"status": "success", "value": value}}


def result(text):
    value = {"content": [{"type": "text", "text": text}]}
    return "user", {"type": "toolResponse", "id": "c9", "toolResult": {"status": "success", "value": value}}


THINKING = "assistant", {"type": "thinking", "thinking": "Pondering", "signature": ""}
HEALED = {
    "blank text": ("anthropic", [("user", {"type": "text", "text": "\t"})], [], [r'"\t"']),
    "orphan result": ("anthropic", [result("Orphan")], [], ["Orphan"]),
    "repeated result": ("anthropic", [call(), result("First"), result("Second")], ["First"], ["Second"]),
    "open call": ("anthropic", [call()], [], ["c9"]),
    "bad arguments": ("anthropic", [call(arguments="{cut"), result("Done")], ['{"value": "{cut"}'], []),
    "bad tool name": ("openai", [call("run.it"), result("Done")], ["run_it"], ["run.it"]),
    "unsigned thinking": ("anthropic", [THINKING], [], ["Pondering"]),
}


@pytest.mark.parametrize("name", HEALED)
def test_it_heals(name, tmp_path):
    store = copy_case("goose/healthy", tmp_path)
    provider, rows, present, absent = HEALED[name]
    for role, part in rows:
        sql = "INSERT INTO messages VALUES (NULL, 'added', '20250301_1', ?, ?, 1740823300, '{}')"
        query(store, sql, role, json.dumps([part]))
    assert_sends(store, present, absent, provider=provider)
