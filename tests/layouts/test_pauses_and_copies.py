"""Layout keys for what a program leaves out, pauses, mends and stores twice."""

import json

import pytest

import convdoctor
from tests.helpers import pictures
from tests.helpers.judge import objections

CUT = '{"day": "Fri'
REJECTED = "400 The arguments must be JSON."
MESSAGES = """
role = "role"
text = "text"
tool_call_id = "answers"
calls = { each = "$.calls[*]", id = "id", name = "name", arguments = "arguments" }
"""
RUNS = f"""
file = "jsonl"
skip = "left_out"
paused = "waits"
error = "error"
open_call = "sent"
[message]
each = "$.messages[*]"
{MESSAGES}
[write]
allow = "records"
"""
PARTS = """
file = "jsonl"
dialects = ["chat", "anthropic"]
[heals]
all = ["drop-messages-without-parts"]
chat = ["drop-result-attachments"]
anthropic = ["drop-blank-replies"]
[message]
role = "role"
text = "$.parts[?@.type == 'text'].text"
calls = { each = "$.parts[?@.type == 'call']", id = "id", name = "name", arguments = "arguments" }
results = { each = "$.parts[?@.type == 'result']", id = "id", text = "output" }
attachments = { each = "$.parts[*].images[*]", data = "data" }
reasoning = { each = "$.parts[?@.type == 'thought']", text = "text", signature = "signature" }
[write]
allow = "records"
"""


def said(role, text, *calls, **more):
    return {"role": role, "text": text, **({"calls": list(calls)} if calls else {}), **more}


def call(id="call_1", arguments="{}"):
    return {"id": id, "name": "find", "arguments": arguments}


def exchange(*calls):
    results = [said("tool", "Free.", answers=each["id"]) for each in calls]
    return [said("user", "Is it free?"), said("assistant", "Looking.", *calls), *results, said("assistant", "Yes.")]


def parts(role, *own):
    return {"role": role, "parts": [{"type": "text", "text": each} if isinstance(each, str) else each for each in own]}


class Log:
    def __init__(self, path, layout, records):
        self.path, self.options = path, {"layout": layout, "at_rest": 0}
        path.write_text("".join(json.dumps(record) + "\n" for record in records))

    def severities(self, **options):
        report = convdoctor.scan(self.path, **self.options, **options)
        assert not report.failures
        return {finding.rule: finding.severity for finding in report.findings}

    def sent(self, **options):
        return convdoctor.export(self.path, **self.options, **options)["messages"]

    def repaired(self, **options):
        assert convdoctor.repair(self.path, **self.options, error=REJECTED, **options).written
        assert objections({"messages": self.sent(**options)}) == []
        return [json.loads(line) for line in self.path.read_text().splitlines()]


@pytest.fixture
def log(tmp_path, layout):
    return lambda text, *records: Log(tmp_path / "log.jsonl", layout(text), records)


@pytest.mark.parametrize(
    ("error", "messages", "severity"),
    [
        (REJECTED, [said("user", "Hello?")], "error"),
        ("429 Rate limit reached", [said("user", "Hello?")], "note"),
        (REJECTED, exchange(call("call_2"))[:3], "note"),  # The history before this run was accepted.
    ],
)
def test_a_skipped_record_is_not_sent_and_its_error_may_count(log, error, messages, severity):
    failed = {"messages": messages, "left_out": True, "error": error}
    store = log(RUNS, {"messages": exchange(call(arguments=CUT)), "left_out": False}, failed)
    assert len(store.sent()) == 4
    assert store.severities()["invalid-tool-arguments"] == severity


def test_any_error_that_the_user_gives_outweighs_a_later_reply(log):
    store = log(RUNS, {"messages": exchange(call(arguments=CUT))})
    assert store.severities()["invalid-tool-arguments"] == "note"
    assert store.severities(error="It went wrong.")["invalid-tool-arguments"] == "error"


@pytest.mark.parametrize(("waits", "severity"), [(True, "note"), (False, "error")])
def test_an_open_call_waits_only_in_a_paused_record(log, waits, severity):
    store = log(RUNS, {"messages": exchange(call())[:2], "waits": waits, "left_out": waits})
    assert store.severities() == {"missing-tool-result": severity}


def test_the_open_call_of_an_earlier_paused_record_is_not_sent(log):
    paused = {"messages": exchange(call(), call("call_2"))[:3], "waits": True}
    store = log(RUNS, paused, {"messages": [said("user", "Never mind.")]})
    assert [each["id"] for each in store.sent()[1]["tool_calls"]] == ["call_1"]
    assert store.severities() == {}


def test_first_reads_only_one_of_two_places(log):
    text = 'file = "jsonl"\n[message]' + MESSAGES.replace('"$.calls[*]"', '{ first = ["$.calls[*]", "$.old[*]"] }')
    store = log(text, said("assistant", "A", call(), old=[call()]), said("assistant", "B", old=[call("call_2")]))
    assert [[each["id"] for each in message["tool_calls"]] for message in store.sent()] == [["call_1"], ["call_2"]]


COPIES = f"""
file = "jsonl"
[message]
{MESSAGES}
text_copy = "$.blocks[?@.type == 'text'].text"
copies = [{{ each = "$.blocks[?@.id]", id = "id" }}, {{ each = "$.raw.tool_calls[*]", id = "id" }}]
[write]
allow = "records"
"""


def with_copies(*calls):
    messages = exchange(*calls)
    ids = [{"id": each["id"]} for each in calls]
    texts = [{"type": "text", "text": "Look"}, {"type": "text", "text": "ing."}]
    messages[1] |= {"blocks": [*texts, *ids], "raw": {"tool_calls": ids}}
    return messages


def test_of_two_calls_with_one_id_only_the_copies_of_the_second_change(log):
    store = log(COPIES, *with_copies(call(), call(arguments='{"day": 2}')))
    reply = store.repaired(provider="anthropic")[1]
    ids = [each["id"] for each in reply["calls"]]
    assert ids[0] == "call_1" != ids[1]
    assert [each["id"] for each in reply["blocks"][2:]] == [each["id"] for each in reply["raw"]["tool_calls"]] == ids


def test_the_copy_of_a_call_with_a_blank_id_is_understood(log):
    assert log(COPIES, *with_copies(call(""))).sent()[1]["tool_calls"][0]["id"] == ""


def test_a_call_that_becomes_text_leaves_the_same_text_in_the_copy_and_no_empty_list(log):
    store = log(COPIES, *with_copies(call()))
    while convdoctor.repair(store.path, simplify=True, **store.options).written:
        pass
    reply = json.loads(store.path.read_text().splitlines()[1])
    assert "find" in reply["text"]
    assert (reply["blocks"], reply["raw"]) == ([{"type": "text", "text": reply["text"]}], {})


def test_calls_may_be_stored_in_the_place_of_the_text(log):
    text = 'file = "jsonl"\n[message]' + MESSAGES.replace("$.calls[*]", "$.text[?@.id]")
    messages = exchange(call())
    messages[1] = said("assistant", [call()], aside="Looking.")
    messages[3]["aside"] = "This is not sent."
    store = log(text + 'text_beside_calls = "aside"\n[write]\nallow = "records"', *messages)
    assert [message["content"] for message in store.sent()] == ["Is it free?", "Looking.", "Free.", "Yes."]
    while convdoctor.repair(store.path, simplify=True, **store.options).written:
        pass
    reply = json.loads(store.path.read_text().splitlines()[1])
    assert reply["text"].startswith("Looking.") and "find" in reply["text"] and reply["aside"] is None


def result(id, **more):
    return {"type": "result", "id": id, "output": f"Output of {id}.", **more}


def test_one_of_several_results_in_a_record_can_become_text(log):
    asked = [parts("user", "Is it free?"), parts("assistant", {"type": "call", **call()})]
    store = log(PARTS, *asked, parts("tool", result("call_0"), result("call_1")))
    *_, results, note = store.repaired()
    assert results == parts("tool", result("call_1"))
    assert note["role"] == "user" and "Output of call_0." in note["parts"][0]["text"]


@pytest.mark.parametrize(("id", "is_claude"), [("toolu_1", True), ("call_1", False)])
def test_the_call_ids_choose_the_dialect_and_its_healing_steps(log, id, is_claude):
    thought = {"type": "thought", "signature": "c2VjcmV0"}
    image = {"data": pictures.encoded(pictures.blank())}
    asked = [parts("user", "Is it free?"), parts("assistant", thought, {"type": "call", **call(id)})]
    sent = log(PARTS, *asked, parts("user"), parts("tool", result(id, images=[image])), parts("assistant", "")).sent()
    roles = ["user", "assistant", "user"] if is_claude else ["user", "assistant", "tool", "assistant"]
    assert [message["role"] for message in sent] == roles
    assert ("redacted_thinking" in json.dumps(sent[1])) == (image["data"] in json.dumps(sent[2])) == is_claude


def test_conversations_at_any_depth_have_names_of_their_own(tmp_path, layout):
    agent = {"state": {"messages": exchange(call())}}
    (tmp_path / "team.json").write_text(json.dumps({"a": agent, "inner": {"a": agent}}))
    given = layout(f'file = "json"\nrecords = "$..state"\n[message]\neach = "$.messages[*]"{MESSAGES}')
    assert [each.id for each in convdoctor.scan(tmp_path / "team.json", layout=given).conversations] == ["a", "inner/a"]


def test_text_inside_a_reply_can_be_sent_as_the_users(log):
    text = PARTS.replace("[write]", "user_text = \"$.parts[?@.type == 'hint'].hint\"\n[write]")
    hint = {"type": "hint", "hint": "It is Friday."}
    cut = {"type": "call", **call(arguments=CUT)}
    result = {"type": "result", "id": "call_1", "output": "Free."}
    store = log(text, parts("user", "Is it free?"), parts("assistant", hint, "Looking.", cut, result, hint, "Yes."))
    assert [message["role"] for message in store.sent()] == ["user", "user", "assistant", "tool", "user", "assistant"]
    assert store.sent()[1]["content"] == "It is Friday."
    assert store.repaired()[1]["parts"].count(hint) == 2
