"""A running Gemini CLI writes its memory over the session, so nothing is changed while it runs."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests.helpers.agents import PROMPT, Gemini
from tests.helpers.cases import copy_case, lost_from
from tests.helpers.command import convdoctor as command
from tests.provider import ANSWER


@pytest.fixture
def session(home, tmp_path):
    """A wedged session in its usual place."""
    folder = home / ".gemini/tmp/project"
    (folder / "chats").mkdir(parents=True)
    (home / "project").mkdir()
    (folder / ".project_root").write_text(str(home / "project"))
    return shutil.copy(copy_case("gemini/string-arguments", tmp_path), folder / "chats/session.jsonl")


@contextmanager
def running(words, folder, **variables):
    """A process that only has this command line."""
    environment = {**os.environ, **variables}
    with subprocess.Popen(
        words, executable=shutil.which("sh"), cwd=folder, env=environment, stdin=subprocess.PIPE
    ) as process:
        yield process


@pytest.fixture
def script(tmp_path):
    (tmp_path / "gemini").write_text("read line\n")
    (tmp_path / "other").write_text("read line\n")
    return str(tmp_path / "gemini")


posix = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell")


@posix
@pytest.mark.parametrize("words", [["repair"], ["repair", "--force"], ["rewind", "--to", "12"]])
def test_nothing_is_written_while_it_runs(words, session, script, home):
    before = session.read_bytes()
    with running(["node", script], home / "project") as process:
        done = command(*words, session)
    assert done.returncode == 2 and f"Gemini CLI (pid {process.pid})" in " ".join(done.stderr.split())
    assert session.read_bytes() == before


@posix
def test_another_project_home_or_program_is_no_obstacle(session, script, home, tmp_path):
    with (
        running(["node", script], tmp_path),
        running(["node", script], home / "project", GEMINI_CLI_HOME=str(tmp_path)),
        running(["node", str(tmp_path / "other"), "gemini"], home / "project"),
    ):
        assert command("repair", session).returncode == 0


@contextmanager
def in_terminal(agent):
    """Yield a function that types a prompt into the real Gemini CLI and waits until its turn is stored."""
    with agent.in_terminal(*agent.command(None)) as tmux:

        def say(prompt):
            agent.provider.turns = []
            tmux.enter(prompt, once_shown="Type your message")
            tmux.wait_for(lambda: agent.provider.turns)
            time.sleep(2)
            return agent.accepted()

        yield say
        tmux.enter("/quit", once_shown="Type your message")
        tmux.wait_for_exit()


def assert_refused(agent, *words):
    before = agent.store.read_bytes()
    done = command(*words, agent.store)
    assert done.returncode == 2 and "Gemini CLI (pid" in " ".join(done.stderr.split()), done.stdout + done.stderr
    assert agent.store.read_bytes() == before


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
@pytest.mark.parametrize("cure", ["repair", "rewind"])
def test_the_real_gemini_cli_loses_no_turn(cure, home):
    with Gemini(home, "gemini", reasons=True) as agent:
        assert agent.turn(PROMPT, [agent.reading("call_1")])
        words = ["repair"]
        if cure == "repair":
            arguments = json.dumps({"file_path": str(agent.project / "tides.txt")}, separators=(",", ":"))
            agent.store.write_text(agent.store.read_text().replace(f'"args":{arguments}', '"args":"tides.txt"'))
            agent.provider.refused['"args":"tides.txt"'] = "Invalid value at 'contents[1].parts[1].function_call.args'"
        with in_terminal(agent) as say:
            assert bool(say("Go on")) == (cure == "rewind")
            if cure == "rewind":
                lines = agent.store.read_text().splitlines()
                words = ["rewind", "--to", max(n for n, line in enumerate(lines, 1) if '"Go on"' in line)]
            assert_refused(agent, *words)
            assert_refused(agent, *words, "--force")
        assert command(*words, agent.store).returncode == 0

        kept = [PROMPT, "high 06:40", ANSWER, "And the moon"]
        with in_terminal(agent) as say:
            assert lost_from(say("And the moon"), kept) == []
            if cure == "repair":  # a rewind that the agent has gone on from cannot be undone anyway
                assert_refused(agent, "undo")
            assert lost_from(say("And the sun"), kept) == []
        assert lost_from(agent.turn("And the stars"), [*kept, "And the sun"]) == []
