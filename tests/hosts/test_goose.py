import json

import pytest

import convdoctor
from tests.helpers.cases import copy_case, query, snapshot
from tests.helpers.command import convdoctor as command
from tests.helpers.stored_sessions import assert_sends, found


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


@pytest.mark.parametrize(
    ("model", "key"), [("gpt-5", "input"), ("gpt-6.1", "input"), ("o3", "input"), ("gpt-4o", "messages")]
)
def test_the_model_chooses_between_openais_two_apis(model, key, tmp_path):
    store = copy_case("goose/recorded-anthropic", tmp_path)
    assert key in convdoctor.export(store, provider="openai", model=model)
    stored = json.dumps({"model_name": model})
    query(store, "UPDATE sessions SET provider_name = 'openai', model_config_json = ?", stored)
    assert key in convdoctor.export(store)


def replies_on_chat(store, **options):
    messages = convdoctor.export(store, **options)["messages"]
    return [message for message in messages if message["role"] == "assistant"]


def test_the_calls_of_a_reply_are_joined_only_if_they_have_the_same_reasoning(tmp_path):
    store = copy_case("goose/recorded-chat", tmp_path)
    query(store, "UPDATE messages SET content_json = json_remove(content_json, '$[1].metadata') WHERE id = 5")
    error = "Function call is missing a thought_signature in functionCall parts."
    assert [len(reply.get("tool_calls", ())) for reply in replies_on_chat(store)] == [2, 0]
    assert ("error", "missing-thought-signature") not in found(store, error=error)
    query(store, "UPDATE messages SET content_json = replace(content_json, 'Look at', 'Now read') WHERE id = 5")
    assert [len(reply.get("tool_calls", ())) for reply in replies_on_chat(store)] == [1, 1, 0]
    assert ("error", "missing-thought-signature") in found(store, error=error)


def test_thinking_without_text_is_no_reasoning_content(tmp_path):
    store = copy_case("goose/recorded-anthropic-to-chat", tmp_path)
    options = {"dialect": "chat", "model": "kimi-k2-thinking", "provider": "deepseek"}
    assert ["reasoning_content" in reply for reply in replies_on_chat(store, **options)] == [False, False, True]
    assert convdoctor.repair(store, at_rest=0, **options).exit_status() == 0
    assert all(reply["reasoning_content"].strip() for reply in replies_on_chat(store, **options))


def test_a_prompt_and_its_turn_context_are_one_message(tmp_path):
    store = copy_case("goose/recorded-chat", tmp_path)
    assert [message["role"] for message in convdoctor.export(store)["messages"][:2]] == ["user", "assistant"]
    findings = convdoctor.scan(store, error="Conversation roles must alternate").findings
    assert [finding.message for finding in findings if "in a row" in finding.message] == []
