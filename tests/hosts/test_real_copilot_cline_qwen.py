"""Copilot CLI, Cline and Qwen Code write a session, fail on it, and resume it once it is repaired."""

import json
import re
import time
from base64 import b64encode
from contextlib import ExitStack, contextmanager

import pytest
from PIL import Image

import convdoctor
from tests.helpers import agents
from tests.helpers.agents import Cline, Copilot, Qwen
from tests.helpers.cases import snapshot
from tests.helpers.command import convdoctor as command
from tests.provider import ANSWER, Reply, accept_all, strictly
from tests.provider.verdicts import SECRET_START

PROMPT, OUTPUT = "When is high tide?", "high 06:40"
SIGNED = SECRET_START.encode()
LONG_ID = "call_" + "7f" * 24


def replacing(pattern, new, count=1):
    return lambda data: re.sub(pattern, lambda _: new, data, count=count)


def without_line(text):
    def spoil(data):
        lines = data.splitlines(keepends=True)
        lines.remove(next(line for line in lines if text in line))
        return b"".join(lines)

    return spoil


@pytest.fixture
def start(home):
    """Give a function that sets an agent up. Its provider is closed afterwards."""
    with ExitStack() as stack:
        yield lambda kind: stack.enter_context(kind(home, "chat"))


def say(agent, text, api="chat", calls=(), thought=""):
    """Take one turn, and return whether the provider was asked and accepted the history."""
    agent.api = api
    script = [Reply(calls=calls, thought=thought)] if calls else []
    return agent.turn(text, *script, Reply(ANSWER, thought=thought)) is not None


def was_sent(agent, text):
    return text in json.dumps(agent.provider.turns[-1].history, ensure_ascii=False)


def started(agent, api="chat", ids=("first", "second"), thought=""):
    say(agent, PROMPT, api, [agent.reading(id) for id in ids], thought)
    return agent


def assert_resumes_once_repaired(agent, api, strict=False, keep=(PROMPT, OUTPUT)):
    before = snapshot(agent.store.parent)
    assert convdoctor.scan(agent.store).exit_status(strict) == 1
    assert convdoctor.repair(agent.store, strict=strict).written
    convdoctor.undo(agent.store)
    assert snapshot(agent.store.parent) == before
    assert convdoctor.repair(agent.store, strict=strict).exit_status() == 0
    assert say(agent, "Go on", api), agent.why_not_accepted()
    assert [text for text in keep if not was_sent(agent, text)] == []
    assert convdoctor.scan(agent.store).exit_status(strict) == 0


REJECTED = {
    "copilot long id": (Copilot, {"ids": [LONG_ID]}, None, "chat"),
    "copilot foreign id": (Copilot, {"ids": ["functions.view:0"]}, None, "anthropic"),
    "copilot id twice": (Copilot, {"api": "anthropic", "ids": ["same", "same"]}, None, "anthropic"),
    "copilot foreign signature": (
        Copilot, {"api": "anthropic", "thought": "Hm."}, replacing(SIGNED, b"b3RoZXIg", 0), "anthropic",
    ),
    "copilot cut arguments": (Copilot, {}, replacing(rb'"arguments":\{[^}]*\}', rb'"arguments":"{\"pa"'), "chat"),
    "copilot empty reply": (Copilot, {}, replacing(rb"All done\.", b"", 0), "chat"),
    "copilot null content": (Copilot, {}, replacing(rb'"content":""', b'"content":null'), "chat"),
    "copilot no UUIDs": (Copilot, {}, replacing(rb'[\w-]{36}(?="\}\n|","timestamp)', b"x", 5), "chat"),
    "copilot lost start": (Copilot, {}, without_line(b"session.start"), "chat"),
    "cline long id": (Cline, {"ids": [LONG_ID]}, None, "chat"),
    "cline foreign id": (Cline, {"ids": ["functions.read:0"]}, None, "anthropic"),
    "cline orphan": (Cline, {}, replacing(rb'"tool_use_id": "first"', b'"tool_use_id": "lost"'), "chat"),
    "qwen long id": (Qwen, {"ids": [LONG_ID]}, None, "chat"),
    "qwen unsigned thought": (Qwen, {"thought": "Hm."}, None, "anthropic"),
    "qwen bad name": (Qwen, {}, replacing(rb'"name":"read_file"', b'"name":"read_file<|channel|>x"', 0), "chat"),
    "qwen half an emoji": (Qwen, {}, replacing(rb"All done\.", rb"All \ud83d", 0), "chat"),
}  # fmt: skip


@pytest.mark.parametrize("name", REJECTED)
def test_a_wedged_session_resumes(name, start):
    kind, first_turn, spoil, api = REJECTED[name]
    agent = started(start(kind), **first_turn)
    if spoil:
        agent.store.write_bytes(spoil(agent.store.read_bytes()))
    assert not say(agent, "Are you there?", api)
    assert_resumes_once_repaired(agent, api)


FORGOTTEN = {
    "copilot split result": (Copilot, replacing(rb"06:40\\n", b"06:40\n", 0)),
    "qwen lost record": (Qwen, without_line(b"qwen-code.tool_call")),
    "qwen torn tail": (Qwen, lambda data: data[:-90]),
}


@pytest.mark.parametrize("name", FORGOTTEN)
def test_forgotten_history_returns(name, start):
    kind, spoil = FORGOTTEN[name]
    agent = started(start(kind), ids=["first"])
    agent.store.write_bytes(spoil(agent.store.read_bytes()))
    if name == "qwen torn tail":
        assert say(agent, "Once more") and was_sent(agent, OUTPUT)
    assert say(agent, "Are you there?") and not was_sent(agent, OUTPUT)
    assert_resumes_once_repaired(agent, "chat", strict=True)


@pytest.mark.parametrize("spoil", [lambda data: data + bytes(99), lambda data: data[: data.index(b"All done")]])
def test_cline_keeps_a_file_that_it_would_have_overwritten(spoil, start):
    agent = started(start(Cline))
    agent.store.write_bytes(damaged := spoil(agent.store.read_bytes()))
    assert say(agent, "Are you there?") and OUTPUT.encode() not in agent.store.read_bytes()
    agent.store.write_bytes(damaged)
    assert_resumes_once_repaired(agent, "chat")


@pytest.mark.parametrize("content", ["too tall", "no image"])
def test_cline_resumes_after_reading_a_bad_image(content, start):
    agent = start(Cline)
    Image.new("1", (8, 9000)).save(file := agent.project / "chart.png")
    if content == "no image":
        file.write_text("<html>Not found</html>")
    assert not say(agent, PROMPT, "anthropic", calls=[agent.reading("first", "chart.png")])
    assert_resumes_once_repaired(agent, "anthropic", keep=[PROMPT])


def test_copilot_resumes_with_a_shrunk_attachment(start):
    agent = start(Copilot)
    Image.new("1", (8, 8)).save(file := agent.project / "chart.png")
    agent.attachments = [file]
    assert say(agent, PROMPT, "anthropic")
    small = b64encode(file.read_bytes())
    Image.new("1", (8, 9000)).save(file)
    agent.store.write_bytes(agent.store.read_bytes().replace(small, b64encode(file.read_bytes())))
    assert not say(agent, "Are you there?", "anthropic")
    assert_resumes_once_repaired(agent, "anthropic", keep=[PROMPT, "image/png"])


@pytest.mark.parametrize("kind", [Copilot, Cline, Qwen])
def test_a_rewound_session_resumes(kind, start):
    agent = started(start(kind))
    assert not say(agent, "And low tide?", calls=[agent.reading(LONG_ID)])
    shown = json.loads(command("scan", agent.store, "--format", "json").stdout)["findings"][0]["location"]
    place = shown["pointer"] if kind is Cline else shown["line"]
    assert command("rewind", agent.store, "--to", place).returncode == 0
    assert say(agent, "Go on") and was_sent(agent, OUTPUT) and not was_sent(agent, LONG_ID)
    assert convdoctor.scan(agent.store).exit_status(strict=True) == 0


@contextmanager
def left_running(qwen):
    """Start the terminal interface, yield a function that takes one turn there, and quit."""
    with qwen.in_terminal(*qwen.command(None)) as tmux:

        def enter(text, calls=()):
            qwen.provider.script = [Reply(calls=calls)] if calls else []
            tmux.enter(text, once_shown="YOLO mode")
            tmux.wait_for(lambda: qwen.store and re.search(f'(?s){text}.*"text":"{ANSWER}', qwen.store.read_text()))
            time.sleep(2)

        yield enter
        tmux.enter("/quit", once_shown="YOLO mode")
        tmux.wait_for_exit()


@pytest.mark.parametrize("cure", ["repair", "rewind"])
def test_a_running_qwen_loses_no_turn(cure, start):
    agent = start(Qwen)
    agent.provider.rule = accept_all  # the running process sends the long id from memory until it is restarted
    with left_running(agent) as enter:
        enter(PROMPT, [agent.reading("first")])
        enter("And low tide", [agent.reading(LONG_ID)])
        line = next(n for n, text in enumerate(agent.store.read_text().splitlines(), 1) if "And low tide" in text)
        done = command(cure, agent.store, *(["--to", line] if cure == "rewind" else []))
        assert done.returncode == 0 and "still has the old history in memory" in done.stdout, done
        enter("And the moon")
    agent.provider.rule = strictly
    assert say(agent, "Go on"), agent.why_not_accepted()
    assert [text for text in (PROMPT, OUTPUT, "And the moon") if not was_sent(agent, text)] == []
    assert was_sent(agent, "And low tide") == (cure == "repair") and not was_sent(agent, "convdoctor removed")
    assert convdoctor.scan(agent.store.parent).exit_status(strict=True) == 0
    if cure == "rewind":
        assert "still has the old history" not in command("rewind", agent.store, "--dry-run").stdout
        convdoctor.undo(agent.store)
        agent.provider.rule = accept_all
        assert say(agent, "Once more") and all(
            was_sent(agent, text) for text in (PROMPT, "And low tide", "And the moon", "Go on")
        )


def test_copilot_passes_reasoning_content_back_once_repaired(home):
    def demands_reasoning(request):
        calling = [message for message in request.body["messages"] if message.get("tool_calls")]
        if not all(message.get("reasoning_content") for message in calling):
            return "The reasoning_content in the thinking mode must be passed back to the API."
        return None

    with Copilot(home, "chat", reasons=True) as agent:
        assert agent.turn(agents.PROMPT, [agent.reading("call1")])
        agent.provider.rule = demands_reasoning
        agent.resumes_after(keeps=["high 06:40", "Look at the tables first."])
        agent.api, agent.provider.rule = "anthropic", strictly
        assert agent.turn("And for Claude?"), agent.why_not_accepted()


def test_copilot_call_id_used_in_two_turns_on_responses(home):
    def refuses_repeated_ids(request):
        ids = [item["id"] for item in request.body["input"] if item.get("id")]
        repeated = [id for id in ids if ids.count(id) > 1]
        return f"Duplicate item found with id {repeated[0]}." if repeated else None

    with Copilot(home, "responses") as agent:
        assert agent.turn(agents.PROMPT, [agent.reading("call0")])
        assert agent.turn("Once more", [agent.reading("call0")])
        agent.provider.rule = refuses_repeated_ids
        agent.resumes_after(keeps=["high 06:40"])
