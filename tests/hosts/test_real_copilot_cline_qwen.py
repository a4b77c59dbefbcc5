"""Copilot CLI, Cline and Qwen Code write a session, fail on it, and resume it once it is repaired."""

import json
import re
from base64 import b64encode

import pytest
from PIL import Image

import convdoctor
from tests.helpers.agents import Cline, Copilot, Qwen
from tests.helpers.cases import snapshot
from tests.helpers.command import convdoctor as command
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


def started(kind, folder, api="openai", ids=("first", "second"), **turn):
    agent = kind(folder)
    agent.say(PROMPT, api, calls=[agent.read(id) for id in ids], **turn)
    return agent


def assert_resumes_once_repaired(agent, api, strict=False, keep=(PROMPT, OUTPUT)):
    before = snapshot(agent.store.parent)
    assert convdoctor.scan(agent.store).exit_status(strict) == 1
    assert convdoctor.repair(agent.store, strict=strict).written
    convdoctor.undo(agent.store)
    assert snapshot(agent.store.parent) == before
    assert convdoctor.repair(agent.store, strict=strict).exit_status() == 0
    assert agent.say("Go on", api), (agent.refusal, agent.output[-500:])
    assert [text for text in keep if not agent.sent(text)] == []
    assert convdoctor.scan(agent.store).exit_status(strict) == 0


REJECTED = {
    "copilot long id": (Copilot, {"ids": [LONG_ID]}, None, "openai"),
    "copilot foreign id": (Copilot, {"ids": ["functions.view:0"]}, None, "anthropic"),
    "copilot id twice": (Copilot, {"api": "anthropic", "ids": ["same", "same"]}, None, "anthropic"),
    "copilot foreign signature": (
        Copilot, {"api": "anthropic", "thought": "Hm."}, replacing(SIGNED, b"b3RoZXIg", 0), "anthropic",
    ),
    "copilot cut arguments": (Copilot, {}, replacing(rb'"arguments":\{[^}]*\}', rb'"arguments":"{\"pa"'), "openai"),
    "copilot empty reply": (Copilot, {}, replacing(rb"All done\.", b"", 0), "openai"),
    "copilot null content": (Copilot, {}, replacing(rb'"content":""', b'"content":null'), "openai"),
    "copilot no UUIDs": (Copilot, {}, replacing(rb'[\w-]{36}(?="\}\n|","timestamp)', b"x", 5), "openai"),
    "copilot lost start": (Copilot, {}, without_line(b"session.start"), "openai"),
    "cline long id": (Cline, {"ids": [LONG_ID]}, None, "openai"),
    "cline foreign id": (Cline, {"ids": ["functions.read:0"]}, None, "anthropic"),
    "cline orphan": (Cline, {}, replacing(rb'"tool_use_id": "first"', b'"tool_use_id": "lost"'), "openai"),
    "qwen long id": (Qwen, {"ids": [LONG_ID]}, None, "openai"),
    "qwen unsigned thought": (Qwen, {"thought": "Hm."}, None, "anthropic"),
    "qwen bad name": (Qwen, {}, replacing(rb'"name":"read_file"', b'"name":"read_file<|channel|>x"', 0), "openai"),
    "qwen half an emoji": (Qwen, {}, replacing(rb"All done\.", rb"All \ud83d", 0), "openai"),
}  # fmt: skip


@pytest.mark.parametrize("name", REJECTED)
def test_a_wedged_session_resumes(name, tmp_path):
    kind, first_turn, spoil, api = REJECTED[name]
    agent = started(kind, tmp_path, **first_turn)
    if spoil:
        agent.store.write_bytes(spoil(agent.store.read_bytes()))
    assert not agent.say("Are you there?", api)
    assert_resumes_once_repaired(agent, api)


FORGOTTEN = {
    "copilot split result": (Copilot, replacing(rb"06:40\\n", b"06:40\n", 0)),
    "qwen lost record": (Qwen, without_line(b"qwen-code.tool_call")),
    "qwen torn tail": (Qwen, lambda data: data[:-90]),
}


@pytest.mark.parametrize("name", FORGOTTEN)
def test_forgotten_history_returns(name, tmp_path):
    kind, spoil = FORGOTTEN[name]
    agent = started(kind, tmp_path, ids=["first"])
    agent.store.write_bytes(spoil(agent.store.read_bytes()))
    if name == "qwen torn tail":
        assert agent.say("Once more") and agent.sent(OUTPUT)
    assert agent.say("Are you there?") and not agent.sent(OUTPUT)
    assert_resumes_once_repaired(agent, "openai", strict=True)


@pytest.mark.parametrize("spoil", [lambda data: data + bytes(99), lambda data: data[: data.index(b"All done")]])
def test_cline_keeps_a_file_that_it_would_have_overwritten(spoil, tmp_path):
    agent = started(Cline, tmp_path)
    agent.store.write_bytes(damaged := spoil(agent.store.read_bytes()))
    assert agent.say("Are you there?") and OUTPUT.encode() not in agent.store.read_bytes()
    agent.store.write_bytes(damaged)
    assert_resumes_once_repaired(agent, "openai")


@pytest.mark.parametrize("content", ["too tall", "no image"])
def test_cline_resumes_after_reading_a_bad_image(content, tmp_path):
    agent = Cline(tmp_path)
    Image.new("1", (8, 9000)).save(file := agent.project / "chart.png")
    if content == "no image":
        file.write_text("<html>Not found</html>")
    assert not agent.say(PROMPT, "anthropic", calls=[agent.read("first", "chart.png")])
    assert_resumes_once_repaired(agent, "anthropic", keep=[PROMPT])


def test_copilot_resumes_with_a_shrunk_attachment(tmp_path):
    agent = Copilot(tmp_path)
    Image.new("1", (8, 8)).save(file := agent.project / "chart.png")
    assert agent.say(PROMPT, "anthropic", words=["--attachment", file])
    small = b64encode(file.read_bytes())
    Image.new("1", (8, 9000)).save(file)
    agent.store.write_bytes(agent.store.read_bytes().replace(small, b64encode(file.read_bytes())))
    assert not agent.say("Are you there?", "anthropic")
    assert_resumes_once_repaired(agent, "anthropic", keep=[PROMPT, "image/png"])


@pytest.mark.parametrize("kind", [Copilot, Cline, Qwen])
def test_a_rewound_session_resumes(kind, tmp_path):
    agent = started(kind, tmp_path)
    assert not agent.say("And low tide?", calls=[agent.read(LONG_ID)])
    shown = json.loads(command("scan", agent.store, "--format", "json").stdout)["findings"][0]["location"]
    place = shown["pointer"] if kind is Cline else shown["line"]
    assert command("rewind", agent.store, "--to", place).returncode == 0
    assert agent.say("Go on") and agent.sent(OUTPUT) and not agent.sent(LONG_ID)
    assert convdoctor.scan(agent.store).exit_status(strict=True) == 0


@pytest.mark.parametrize("cure", ["repair", "rewind"])
def test_a_running_qwen_loses_no_turn(cure, tmp_path):
    agent = Qwen(tmp_path)
    agent.is_strict = False  # the running process sends the long id from memory until it is restarted
    with agent.left_running() as say:
        say(PROMPT, [agent.read("first")])
        say("And low tide", [agent.read(LONG_ID)])
        line = next(n for n, text in enumerate(agent.store.read_text().splitlines(), 1) if "And low tide" in text)
        done = command(cure, agent.store, *(["--to", line] if cure == "rewind" else []))
        assert done.returncode == 0 and "still has the old history in memory" in done.stdout, done
        say("And the moon")
    agent.is_strict = True
    assert agent.say("Go on"), agent.refusal
    assert [text for text in (PROMPT, OUTPUT, "And the moon") if not agent.sent(text)] == []
    assert agent.sent("And low tide") == (cure == "repair") and not agent.sent("convdoctor removed")
    assert convdoctor.scan(agent.store.parent).exit_status(strict=True) == 0
    if cure == "rewind":
        assert "still has the old history" not in command("rewind", agent.store, "--dry-run").stdout
        convdoctor.undo(agent.store)
        agent.is_strict = False
        assert agent.say("Once more") and all(map(agent.sent, (PROMPT, "And low tide", "And the moon", "Go on")))
