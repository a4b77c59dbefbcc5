"""Traces: the layouts of exports, and no alarm for what tracers leave out."""

import json

import pytest

import convdoctor
from tests.helpers.command import convdoctor as run
from tests.hosts.captures.samples import (
    ORPHAN,
    ORPHANED,
    SOUND,
    alarms,
    body,
    call,
    generation,
    line_of,
    reply,
    result,
    rules,
    saved,
    user,
)  # fmt: skip

FAILED = f"Error code: 400 - {ORPHAN}"


def any_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": attributes(value)}}
    return {"stringValue": value}


def attributes(values):
    return [{"key": key, "value": any_value(value)} for key, value in values.items()]


def otlp(values, **span):
    return {"resourceSpans": [{"scopeSpans": [{"spans": [{"attributes": attributes(values), **span}]}]}]}


def parts(role, *parts):
    return {"role": role, "parts": list(parts)}


ASKED = parts("user", {"type": "text", "content": "How warm is Zürich?"})
CALLED = parts("assistant", {"type": "tool_call", "id": "call_1", "name": "weather", "arguments": {"city": "Zürich"}})
ANSWERED = parts("tool", {"type": "tool_call_response", "id": "call_1", "response": "18 °C"})
FLAT = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Hello"}
FLAT_RESULT = {"gen_ai.prompt.1.role": "tool", "gen_ai.prompt.1.tool_call_id": "call_1"}


def langchain(name, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain_core", "messages", name], "kwargs": fields}


def llm_run(messages):
    return {"id": "r2", "run_type": "llm", "inputs": {"messages": messages}, "outputs": None, "error": None}


EXPORTS = {
    "one observation": generation(ORPHANED, FAILED),
    "a list, with JSON in a string": [generation(json.dumps(body(ORPHANED)))],
    "a page of the API": {"data": [generation(json.dumps(json.dumps(ORPHANED)))], "meta": {}},
    "a trace": {"id": "t1", "input": SOUND, "observations": [generation({"messages": ORPHANED})]},
    "a tree of runs": {"id": "r1", "run_type": "chain", "inputs": {}, "child_runs": [llm_run(ORPHANED)]},
    "LangChain.js": [
        llm_run([[langchain("HumanMessage", content="Hi"), langchain("ToolMessage", tool_call_id="call_1")]])
    ],
    "a span": otlp({"gen_ai.input.messages": json.dumps([ASKED, ANSWERED])}),
    "a structured attribute": otlp({"gen_ai.input.messages": [ASKED, ANSWERED]}),
    "an event": otlp({}, events=[{"attributes": attributes({"gen_ai.prompt": json.dumps(ORPHANED)})}]),
    "flat attributes": otlp(FLAT | FLAT_RESULT),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_each_layout_is_read(name, tmp_path):
    (finding,) = alarms(saved(tmp_path, EXPORTS[name]))
    assert (finding.host, finding.rule) == ("trace", "orphan-tool-result") and finding.location.line > 3


def test_an_observation_on_each_line_newest_first(tmp_path):
    later = [generation([*ORPHANED, *map(user, "x" * n)], FAILED, second=n) for n in (3, 2, 1)]
    path = tmp_path / "export.jsonl"
    path.write_text("".join(f"{json.dumps(value)}\n" for value in [*later, generation(ORPHANED[:1], output="Hm")]))
    (finding,) = alarms(path)
    assert (finding.location.line, finding.location.pointer) == (1, "/input/2") and "call_1" in line_of(finding)


IMAGE = {"type": "image_url", "image_url": {"url": "@@@langfuseMedia:type=image/png|id=1|source=base64_data_uri@@@"}}
OFFERED = {"role": "tool", "content": {"type": "function", "function": {"name": "weather"}}}
LOSSY = {
    "only the new result": generation([result("call_1")]),
    "only the call and its result": generation([call("call_1"), result("call_1")]),
    "cut short": generation(json.dumps(SOUND)[:90] + "...[truncated]"),
    "masked arguments": generation([user("Hi"), call("call_1", "<REDACTED>"), result("call_1")]),
    "shortened arguments": generation([user("Hi"), call("call_1", '{"city": "Zü...'), result("call_1")]),
    "media stored elsewhere": generation([user([IMAGE])]),
    "content left out": generation([user(None), reply(None), user(None)]),
    "calls left out": generation([user("Hi"), reply(None), result("call_1")]),
    "ids left out": generation([user("Hi"), call("call_1"), {"role": "tool", "content": "18 °C"}]),
    "tools among the messages": generation([*SOUND, OFFERED]),
    "the tracer's own keys": generation([{**user("Hi"), "event.name": "gen_ai.user.message"}]),
    "a system prompt among Claude's messages": generation(
        [{"role": "system", "content": "Be brief."}, *SOUND], model="claude-sonnet-4-5"
    ),
    "no signature": generation([ASKED, CALLED, ANSWERED], model="gemini-3-pro"),
    "no reasoning": generation([ASKED, CALLED, ANSWERED], model="deepseek-reasoner"),
    "parts left out": otlp({"gen_ai.input.messages": json.dumps([parts("user"), CALLED, ANSWERED])}),
    "attributes past the limit": otlp(FLAT | {key.replace("1", "2"): value for key, value in FLAT_RESULT.items()}),
    "answered all the same": generation(ORPHANED, output={"role": "assistant", "content": "It is mild."}),
}


@pytest.mark.parametrize("name", LOSSY)
def test_what_a_tracer_leaves_out_raises_no_alarm(name, tmp_path):
    assert rules(saved(tmp_path, LOSSY[name])) == []


def test_the_providers_word_counts_even_for_a_history_that_may_be_partial(tmp_path):
    assert rules(saved(tmp_path, generation([result("call_1")], FAILED))) == ["orphan-tool-result"]


def test_a_rate_limit_is_no_rejection(tmp_path):
    path = saved(tmp_path, generation(SOUND, "Error code: 429 - Rate limit reached"))
    assert convdoctor.scan(path).conversations[0].last_error is None


def test_spans_without_content_say_how_to_get_it(tmp_path):
    path = saved(tmp_path, otlp({"gen_ai.operation.name": "chat"}))
    done = run("scan", path)
    assert done.returncode == 2 and "capture of message content" in done.stderr
    assert run("scan", "--pass-over", path).returncode == 0


def test_a_request_that_quotes_a_trace_is_no_trace(tmp_path):
    quoting = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "b", "input": llm_run([])}]}
    path = saved(tmp_path, body([user("Hi"), quoting, user("x" * 70_000)], "claude-sonnet-4-5"))
    assert [finding.host for finding in alarms(path)] == ["request"]


@pytest.mark.parametrize("command", ["repair", "rewind"])
def test_a_trace_is_only_read(command, tmp_path):
    path = saved(tmp_path, generation([ASKED, CALLED, ASKED]))
    before, done = path.read_bytes(), run(command, path)
    said = " ".join((done.stdout + done.stderr).split())
    assert done.returncode and "read-only" in said and "convdoctor export" in said
    assert path.read_bytes() == before


def test_a_partial_history_has_not_even_a_note(tmp_path):
    assert convdoctor.scan(saved(tmp_path, LOSSY["only the new result"])).findings == []


def openinference(messages, request=None, kept=slice(None), error="RateLimitError: Error code: 429"):
    flat = {}
    for number, message in enumerate(messages):
        at = f"llm.input_messages.{number}.message"
        flat |= {f"{at}.{key}": message[key] for key in ("role", "content", "tool_call_id") if message.get(key)}
        for each in message.get("tool_calls", ()):
            flat |= {f"{at}.tool_calls.0.tool_call.id": each["id"], f"{at}.tool_calls.0.tool_call.function.name": "f"}
    some = dict(list(flat.items())[kept])
    whole = {"input.value": json.dumps(request)} if request else {}
    values = {"openinference.span.kind": "LLM", "llm.model_name": "gpt-4o", **whole, **some}
    return otlp(values, droppedAttributesCount=len(flat) - len(some), status={"code": 2, "message": error})


@pytest.mark.parametrize("kept", [slice(5), slice(5, None)])
def test_the_attribute_limit_neither_makes_nor_hides_a_fault(kept, tmp_path):
    assert alarms(saved(tmp_path, openinference(SOUND, body(SOUND), kept))) == []
    assert alarms(saved(tmp_path, openinference(SOUND, None, kept))) == []
    assert rules(saved(tmp_path, openinference(ORPHANED, body(ORPHANED), kept, FAILED))) == ["orphan-tool-result"]
    assert run("scan", saved(tmp_path, openinference(ORPHANED, None, kept, FAILED))).returncode == 2


def test_parallel_responses_calls_are_no_turns_of_their_own(tmp_path):
    ids = ("call_1", "call_2")
    calls = [{"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"} for id in ids]
    items = [user("Hi"), *calls, *({"type": "function_call_output", "call_id": id, "output": "1"} for id in ids)]
    messages = [user("Hi"), *map(call, ids), *map(result, ids)]
    assert alarms(saved(tmp_path, openinference(messages, {"model": "gpt-5", "input": items}))) == []
    assert alarms(saved(tmp_path, openinference(messages))) == []
    unanswered = openinference(messages[:-1], {"model": "gpt-5", "input": items[:-1]})
    assert rules(saved(tmp_path, unanswered)) == ["missing-tool-result"]
