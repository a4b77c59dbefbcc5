import json
import os
import shutil
import subprocess
import uuid

import pytest

import convdoctor
from tests.helpers.cases import copy_case, make_database
from tests.helpers.command import convdoctor as command
from tests.helpers.stored_sessions import assert_sends, found, records_of, repaired, save, sent


@pytest.fixture
def store(tmp_path):
    return copy_case("copilot-cli/healthy", tmp_path)


def event(kind, **data):
    return {"type": kind, "data": data, "id": str(uuid.uuid4()), "timestamp": "2026-12-29T18:00:00Z", "parentId": None}


def first(events, kind):
    return next(each for each in events if each["type"] == kind)


BREACHES = {
    "no message id": ("assistant.message", lambda e: e["data"].pop("messageId")),
    "one call, not a list": (
        "assistant.message",
        lambda e: e["data"].update(toolRequests=e["data"]["toolRequests"][1]),
    ),
    "no parent": ("user.message", lambda e: e.pop("parentId")),
    "no time": ("user.message", lambda e: e.update(timestamp=7)),
    "no UUID": ("user.message", lambda e: e.update(id="x")),
    "no success": ("tool.execution_complete", lambda e: e["data"].pop("success")),
    "bare result": ("tool.execution_complete", lambda e: e["data"].update(result="Seen.")),
    "blocks for text": ("assistant.message", lambda e: e["data"].update(content=[{"text": "Seen."}])),
    "no turn id": ("assistant.turn_end", lambda e: e["data"].clear()),
    "no data": ("assistant.turn_end", lambda e: e.pop("data")),
}


@pytest.mark.parametrize("name", BREACHES)
def test_an_event_that_breaks_the_schema_is_mended(name, store):
    kind, spoil = BREACHES[name]
    spoil(first(events := records_of(store), kind))
    save(store, events)
    assert ("error", "malformed-record") in found(store)
    assert "high 06:40" in repaired(store)


def test_unknown_events_and_null_options_are_sound(store):
    first(events := records_of(store), "user.message")["data"].update(transformedContent=None, attachments=None)
    save(store, [*events, {**event("later.invention"), "id": "x"}, [1]])
    assert found(store) == []


@pytest.mark.parametrize("order", [lambda events: events[1:], lambda events: events[1:] + events[:1]])
def test_the_start_is_put_first(order, store):
    save(store, order(records_of(store)))
    assert found(store) == [("error", "invalid-header")]
    repaired(store)
    assert records_of(store)[0]["data"]["sessionId"] == store.parent.name


DAMAGE = {
    "blank line inside": lambda data: data.replace(b"06:40\\n", b"06:40\n\n42\r\n"),
    "appended to a torn line": lambda data: data.replace(b'{"type":"tool.e', b'{"type":"abo{"type":"tool.e'),
    "joined": lambda data: data.replace(b'\n{"type":"tool.e', b'{"type":"tool.e'),
    "call joined": lambda data: data.replace(b'\n{"type":"assistant.m', b'{"type":"assistant.m'),
    "NULs": lambda data: data.replace(b'{"type":"tool.e', b'\0\0{"type":"tool.e'),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_lines_that_the_host_would_drop_are_saved(name, store):
    store.write_bytes(DAMAGE[name](store.read_bytes()))
    assert {severity for severity, _ in found(store)} == {"warning"}
    assert '"tool_call_id": "c1", "content": "high 06:40' in repaired(store)


def test_a_dropped_event_returns_from_the_backup_which_is_never_repaired(store):
    backup = store.with_name("events.jsonl.backup-before-recovery-0a")
    backup.write_bytes(damaged := store.read_bytes().replace(b"06:40\\n", b"06:40\n"))
    save(store, [each for each in records_of(store) if "06:40" not in json.dumps(each)])
    assert "is never resumed" in " ".join(command("repair", backup).stderr.split())
    assert len(convdoctor.scan(store.parent).conversations) == 1
    assert "high 06:40" in repaired(store) and backup.read_bytes() == damaged


def test_a_new_id_reaches_the_tool_events(store):
    store.write_bytes(store.read_bytes().replace(b'"c1"', b'"functions.view:0"'))
    repaired(store, provider="anthropic")
    assert b"functions.view" not in store.read_bytes()


def test_a_repeated_id_does_not_hand_one_output_to_both_calls(store):
    calls = [{"toolCallId": "same", "name": "view", "arguments": {"path": path}} for path in "ab"]
    results = [
        event("tool.execution_complete", toolCallId="same", success=True, result={"content": "Of a."}) for _ in "ab"
    ]
    save(
        store, [*records_of(store), event("assistant.message", messageId="m", content="", toolRequests=calls), *results]
    )
    assert repaired(store, provider="anthropic").count("Of a.") == 1


def test_summaries_and_subagents_are_not_sent(store):
    later = [
        event("session.compaction_start"),
        event("user.message", content="Meanwhile"),
        event("session.compaction_complete", success=True, summaryContent="Tides."),
        event("assistant.message", messageId="m", content="Inner", parentToolCallId="c1"),
    ]
    save(store, records_of(store) + later)
    assert [word in sent(store) for word in ("Tides.", "Meanwhile", "06:40", "Inner")] == [True, True, False, False]


def test_a_bare_scan_finds_it_with_its_error(store, tmp_path):
    save(store, [*records_of(store), event("session.error", errorType="query", message="400 Not like that")])
    shutil.copytree(store.parent, tmp_path / "moved/session-state" / store.parent.name)
    (listed,) = json.loads(command("list", "--format", "json", env={"COPILOT_HOME": str(tmp_path / "moved")}).stdout)[
        "conversations"
    ]
    (report,) = convdoctor.scan(store).conversations
    assert (listed["id"], report.project, report.failed_turns) == (store.parent.name, "/home/dev/harbour", 1)
    assert report.last_prompt == "When is high tide?"


@pytest.mark.skipif(os.name != "posix", reason="needs sleep")
def test_only_the_lock_of_a_live_copilot_stops_a_repair(store, tmp_path):
    store.write_bytes(store.read_bytes().replace(b'"content":""', b'"content":null'))
    (store.parent / f"inuse.{os.getpid()}.lock").touch()
    with subprocess.Popen([shutil.copy(shutil.which("sleep"), tmp_path / "copilot"), "60"]) as process:
        (store.parent / f"inuse.{process.pid}.lock").touch()
        refused = command("repair", store)
        process.kill()
    assert refused.returncode == 2 and f"--resume={store.parent.name}" in command("repair", store).stdout


def test_its_search_index_is_passed_over(store, tmp_path):
    table = "CREATE TABLE turns (session_id, turn_index, user_message, assistant_response)"
    index = make_database(
        tmp_path / "session-store.db", f"{table}; INSERT INTO turns VALUES ('s', 0, 'Tide?', 'High.')"
    )
    assert not convdoctor.scan(tmp_path).failures and "search index" in command("scan", index).stderr


def test_for_a_version_that_was_never_run_a_reply_proves_acceptance(store):
    store.write_bytes(store.read_bytes().replace(b'"c1"', b'"%s"' % (b"c" * 50)))
    assert convdoctor.scan(store).exit_status() == 1
    store.write_bytes(store.read_bytes().replace(b"1.0.102", b"1.2.0"))
    assert convdoctor.scan(store).exit_status() == 0


def reply(content="", **data):
    return event("assistant.message", messageId="m", content=content, **data)


def call(arguments=None):
    return reply(toolRequests=[{"toolCallId": "c9", "name": "view", "arguments": arguments}])


def result(content):
    return event("tool.execution_complete", toolCallId="c9", success=True, result={"content": content})


ITEM = {"type": "reasoning", "id": "rs_1", "encrypted_content": "secret"}
HEALED = {
    "repeated result": ([call(), result("First"), result("Second")], ["First"], ["Second"]),
    "orphan result": ([result("Orphan")], [], ["Orphan"]),
    "late result": (
        [call(), event("user.message", content="Hurry"), result("Late")],
        ['"Late"}, {"type": "text", "text": "Hurry"'],
        [],
    ),
    "open call": ([call()], ["was interrupted"], []),
    "lone surrogate": ([event("user.message", content="Half \ud83d")], ["Half \ufffd"], []),
    "reasoning from Responses": ([reply("Yes", reasoningBlocks={"blocks": [ITEM]})], ["Yes"], ["thinking"]),
    "blank text": ([reply("\t")], [], [r'"\t"']),
    "bad arguments": ([call("{cut"), result("Done")], ['"input": {}'], ["{cut"]),
}


@pytest.mark.parametrize("name", HEALED)
def test_it_heals(name, store):
    events, present, absent = HEALED[name]
    save(store, records_of(store) + events)
    assert_sends(store, present, absent, provider="anthropic")


def test_claudes_thinking_is_not_sent_in_another_dialect(store):
    thinking = {"type": "thinking", "thinking": "Pondering", "signature": "sig"}
    save(store, [*records_of(store), reply("Yes", reasoningBlocks={"blocks": [thinking]})])
    assert_sends(store, ["Pondering"], provider="anthropic")
    assert_sends(store, ["Yes"], ["Pondering"], provider="openai")


def test_claudes_thinking_is_removed_for_a_provider_that_refuses_reasoning_content(tmp_path):
    options = {"provider": "mistral", "model": "mistral-large"}
    assert "reasoning_content" not in sent(copy_case("copilot-cli/recorded-chat", tmp_path / "sound"), **options)
    store = copy_case("copilot-cli/recorded-anthropic-to-chat", tmp_path / "claude")
    assert "reasoning_content" in sent(store, **options)
    assert convdoctor.repair(store, at_rest=0, **options).exit_status() == 0
    request = sent(store, **options)
    assert "reasoning_content" not in request and "All done." in request


def test_stored_reasoning_is_passed_back_to_a_provider_that_demands_it(tmp_path):
    store = copy_case("copilot-cli/recorded-chat", tmp_path)
    assert found(store) == []
    assert '"reasoning_content": "Look at the tables first."' in repaired(store, at_rest=0, model="kimi-k2-thinking")
    assert_sends(store, ["All done."], ["Look at the tables first."], provider="anthropic")


@pytest.mark.parametrize("call_id", ["functions.view:0", "c" * 63])
def test_a_call_id_that_makes_an_invalid_item_id_is_changed(call_id, tmp_path):
    store = copy_case("copilot-cli/recorded-responses", tmp_path)
    assert found(store, provider="openai") == []
    store.write_text(store.read_text().replace('"call1"', f'"{call_id}"'))
    assert found(store) == []  # Other servers take any id.
    error = (
        f"Invalid 'input[2].id': 'fc_{call_id}'. Expected an ID that contains letters, numbers, underscores, or dashes."
    )
    assert found(store, error=error) == [("error", "invalid-item-id")]
    assert convdoctor.repair(store, at_rest=0, error=error).exit_status() == 0
    request = sent(store)
    assert call_id not in store.read_text() and "high 06:40" in request and "fc_call2" in request
