"""What the rules leave alone, and the fixes that need no record to be added, moved or deleted."""

import json

import pytest

import convdoctor
from convdoctor.dialects import editing
from convdoctor.errors import Declined
from tests.helpers import judge

CLAUDE = "claude-sonnet-4-5"
QUESTION = {"role": "user", "content": "When does the next ferry leave?"}
THINKING = {"type": "thinking", "thinking": "Check the timetable.", "signature": "c2lnbmVk"}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "timetable", "input": {}}
UNNAMED = "Unable to download the file. Please verify the URL and try again."


def reply(content, **keys):
    return {"role": "assistant", "content": content, **keys}


def result(content="14:20", **keys):
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": content, **keys}]}


def claude(*messages, **keys):
    return {"model": CLAUDE, "messages": list(messages), **keys}


def gemini(*parts):
    turns = [("user", [{"text": "Go"}]), ("model", list(parts)), ("user", [{"text": "Well?"}])]
    return {"contents": [{"role": role, "parts": held} for role, held in turns]}


def showing(*links):
    return claude({"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": u}} for u in links]})


BEDROCK_TURNS = [
    {"role": role, "content": [block]}
    for role, block in (
        ("user", {"text": "Go"}),
        ("system", {"toolAddition": {"tool": {"name": "timetable"}}}),
        ("assistant", {"text": "Ready"}),
        ("user", {"text": "Well?"}),
        ("user", {"text": "Hello?"}),
    )
]


@pytest.mark.parametrize(
    "body",
    [
        claude(QUESTION, reply([{"type": "text", "text": "", "sketch": "a pier"}]), QUESTION),
        claude(QUESTION, reply([{"type": "text", "value": "At 14:20."}]), QUESTION),
        claude(QUESTION, reply([{"type": "sketch"}]), QUESTION),
        claude(QUESTION, reply("", attachments=["map.png"]), QUESTION),
        claude(QUESTION, reply([{"type": "compaction"}, THINKING, CALL]), result(), thinking={"type": "enabled"}),
        gemini({"text": ""}),
        gemini({"sketch": {}}),
        {"model": "gpt-4o", "messages": [{"role": "user", "content": ""}]},
        {"modelId": "amazon.titan-text-express-v1", "messages": BEDROCK_TURNS},
        {"model": "gpt-5", "input": [{"type": "item_reference", "id": "msg_1"}, reply("At 14:20.")]},
    ],
)
def test_no_finding(body):
    assert convdoctor.check(body) == []


def test_an_error_about_a_block_with_unknown_keys_costs_none_of_them():
    blank = claude(QUESTION, reply([{"type": "text", "text": "", "sketch": "a pier"}]), QUESTION)
    foreign = claude(QUESTION, reply([{"type": "reasoning", "text": "", "sketch": "a pier"}]), QUESTION)
    for body, error in ((blank, "text content blocks must be non-empty"), (foreign, None)):
        healed = convdoctor.heal(body, error=error)
        assert healed != body and "a pier" in json.dumps(healed)


def test_a_dead_link_costs_no_other_and_leaves_its_address():
    alive, dead = "https://pier.example.invalid/board", "https://pier.example.invalid/board2?size=9"
    body = showing(alive, dead)
    body["messages"] += [reply("Two boards."), QUESTION]
    kept, note = convdoctor.heal(body, error=f"Error while downloading {dead}.")["messages"][0]["content"]
    assert kept["source"]["url"] == alive and dead in note["text"]


@pytest.mark.parametrize("error", [UNNAMED, "Timeout while downloading https://pier.example.invalid/a.png"])
def test_no_link_is_taken_on_a_guess_or_for_a_timeout(error):
    body = showing("https://pier.example.invalid/a.png", "https://pier.example.invalid/b.png")
    assert convdoctor.heal(body, error=error) == body
    assert [f.severity for f in convdoctor.check(body, error=error)] == ["error" if error == UNNAMED else "note"]


def test_no_output_is_cut_to_make_room_for_max_tokens():
    body = claude(QUESTION, reply([CALL]), result("pier 2; " * 40_000))
    error = "input length and `max_tokens` exceed context limit: {} + 128000 > 200000"
    assert [finding.severity for finding in convdoctor.check(body, error=error.format(80_000))] == ["note"]
    assert [finding.rule for finding in convdoctor.check(body, error=error.format(199_000))] == ["context-overflow"]


def test_a_change_of_connection_takes_every_item_id():
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "timetable", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "call_1", "output": "14:20"}
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAA"}
    body = {"model": "gpt-5", "input": [QUESTION, reasoning, call, output, reply("Soon.", id="msg_1"), QUESTION]}
    healed = convdoctor.heal(body, error="input item ID does not belong to this connection")["input"]
    assert len(healed) == 5 and not any("id" in item for item in healed)


@pytest.fixture
def fixed_records(monkeypatch):
    """Like a table whose keys leave no room: no message can be added or deleted."""

    def decline(*_, **__):
        raise Declined("the rows are fixed")

    for module in (editing, convdoctor.dialects.shape):
        monkeypatch.setattr(module, "add_message", decline)
        monkeypatch.setattr(module, "remove_message", decline)


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        (claude(QUESTION, reply([]), QUESTION), "[empty message]"),
        ({"model": "gpt-5", "messages": [QUESTION, reply(None), QUESTION]}, "[empty message]"),
        (gemini(), "[empty message]"),
        (claude(QUESTION, reply([THINKING]), QUESTION), "reasoning for this step"),
        ({"model": "gpt-5", "input": [QUESTION, {"type": "reasoning", "id": "rs_1"}, QUESTION]}, "reasoning for this"),
        ({"modelId": "amazon.nova-pro-v1:0", "messages": BEDROCK_TURNS[2:4]}, "Ready"),
    ],
)
def test_a_cure_in_place(body, kept, fixed_records):
    healed = convdoctor.heal(body)
    history = next(key for key in ("messages", "input", "contents") if key in body)
    assert len(healed[history]) == len(body[history]) and kept in json.dumps(healed)
    assert convdoctor.check(healed) == [] and judge.objections(healed) == []
