"""The real Claude Code, wedged through the test provider, with and without what `convdoctor setup` installs."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

import convdoctor
from convdoctor.hooks.curing import MOST_REPAIRS
from tests.helpers.agents import PROMPT, ClaudeCode
from tests.helpers.agents.agent import kill_tree, wait_for
from tests.helpers.cases import lost_from
from tests.helpers.claude_code import broken_links
from tests.helpers.command import PYTHONPATH
from tests.helpers.command import convdoctor as command
from tests.helpers.tmux import Tmux
from tests.provider import call, strictly
from tests.provider.messages import VAGUE
from tests.provider.replies import Reply
from tests.provider.verdicts import SECRET_START, accept_all, rejecting

BAD_ID = "functions.Read:0"
ANSWER = "High water is at dawn."
UNDO = "To undo: convdoctor undo"
ADVICE = "Quit, and run `convdoctor`"
READY = "for shortcuts"


class Pinned(ClaudeCode):
    def __init__(self, home):
        super().__init__(home, "anthropic", "claude-sonnet-4-6")
        trusted = {str(self.project): {"hasTrustDialogAccepted": True}}
        approved = {"approved": ["none"], "rejected": []}
        state = {"hasCompletedOnboarding": True, "customApiKeyResponses": approved, "projects": trusted}
        # Otherwise an old version tries to download the list of plug-ins.
        state |= {"officialMarketplaceAutoInstallAttempted": True, "officialMarketplaceAutoInstalled": True}
        self.save(".claude.json", state)

    @property
    def variables(self):
        return {**self.command("")[1], "PYTHONPATH": PYTHONPATH}

    @property
    def module(self):
        return self.home / ".claude/skills/convdoctor/hooks/register.ts"

    def set_up(self):
        assert command("setup", "claude-code", "--yes").returncode == 0

    def terminal(self, *words):
        return self.in_terminal(["--model", self.model, "--permission-mode", "default", *words], self.variables)

    def wedge_next_turn(self):
        self.provider.script = [[self.reading(BAD_ID)], ANSWER]

    def assert_sound(self, *kept):
        assert lost_from(self.accepted(), [PROMPT, "06:40", *kept]) == []
        assert not broken_links(self.store)
        assert convdoctor.scan(self.store, at_rest=0).exit_status() == 0

    def assert_quiet(self):
        """Check that no more requests come."""
        sent = len(self.provider.turns)
        time.sleep(5)
        assert len(self.provider.turns) == sent


class Newest(Pinned):
    folder = "claude-code-newest"


class Old(Pinned):
    version, folder = "2.0.77", "claude-code-2.0.77"

    def wedge_next_turn(self):
        super().wedge_next_turn()
        # It warms up its subagents with requests of their own, which must not use up the script.
        self.provider.rule = lambda request: strictly(request) if PROMPT in request.text else Reply("Ready.")


@pytest.fixture(params=[Pinned, Newest])
def agent(request, home):
    with request.param(home) as agent:
        agent.set_up()
        yield agent


def await_text(terminal, text):
    terminal.wait_for(lambda: text in shown(terminal))


def shown(terminal):
    return " ".join(terminal.screen().split())


def test_the_plugin_is_valid(agent):
    words = [agent.binary, "plugin", "validate", "--strict", agent.module.parents[1]]
    done = subprocess.run(words, env=agent.environment(agent.variables), cwd=agent.project, capture_output=True)
    assert done.returncode == 0, done.stdout


def test_terminal_carries_on(agent):
    agent.wedge_next_turn()
    with agent.terminal() as terminal:
        terminal.enter(PROMPT, READY)
        await_text(terminal, ANSWER)
        assert shown(terminal).count(UNDO) == 1
        terminal.enter("And the moon?", ANSWER)
        await_text(terminal, "All done.")
        assert ADVICE not in shown(terminal)
    agent.assert_sound(ANSWER, "And the moon?")
    assert command("setup", "claude-code", "--remove", "--yes").returncode == 0 and not agent.module.parents[1].exists()


def test_terminal_still_asks_for_permission(agent):
    agent.provider.script = [[agent.reading(BAD_ID)], [call("toolu_2", "Bash", command="touch made")]]
    with agent.terminal() as terminal:
        terminal.enter(PROMPT, READY)
        await_text(terminal, "Do you want to proceed?")
        agent.assert_quiet()
        assert not (agent.project / "made").exists()


def test_terminal_keeps_plan_mode_and_an_unsent_draft(agent):
    agent.wedge_next_turn()
    with agent.terminal() as terminal:
        terminal.press("BTab", READY)
        terminal.press("BTab", "accept edits on")
        terminal.enter(PROMPT, "plan mode on")
        terminal.wait_for(lambda: agent.provider.turns)
        terminal.run("send-keys", "Half a thought")
        await_text(terminal, ANSWER)
        assert "plan mode on" in shown(terminal) and "Half a thought" in shown(terminal), terminal.screen()


def test_terminal_keeps_a_prompt_sent_during_the_cure(agent):
    agent.wedge_next_turn()
    with agent.terminal() as terminal:
        terminal.enter(PROMPT, READY)
        terminal.run("send-keys", "And the moon?")
        terminal.wait_for(lambda: "API Error" in shown(terminal))
        terminal.run("send-keys", "Enter")
        await_text(terminal, ANSWER)
        time.sleep(3)
    agent.assert_sound("And the moon?")


def test_terminal_keeps_a_prompt_that_the_reload_is_queued_behind(agent):
    # No typist can hit this moment reliably, so the module sends the prompt itself.
    late_prompt = 'void $.prompt.submit({ text: "And the moon?" }); await new Promise((go) => $.clock.after(20, go))'
    agent.module.write_text(agent.module.read_text().replace("  do {\n", f"{late_prompt}\n  do {{\n"))
    agent.wedge_next_turn()
    with agent.terminal() as terminal:
        terminal.enter(PROMPT, READY)
        await_text(terminal, ANSWER)
        time.sleep(3)
    agent.assert_sound("And the moon?")


@pytest.mark.parametrize("error", [VAGUE, "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"], ids=len)
def test_terminal_gives_up_if_the_provider_always_rejects(agent, error):
    agent.wedge_next_turn()
    agent.provider.rule = lambda request: error if agent.provider.turns else None
    with agent.terminal() as terminal:
        terminal.enter(PROMPT, READY)
        terminal.wait_for(lambda: "run `convdoctor`" in shown(terminal).lower())
        agent.assert_quiet()
    assert not broken_links(agent.store)


def test_terminal_gives_up_if_the_model_repeats_the_fault(agent):
    agent.provider.script = [[agent.reading(f"functions.Read:{number}")] for number in range(20)]
    with agent.terminal() as terminal:
        terminal.enter(PROMPT, READY)
        await_text(terminal, "to carry on, send a message")
        agent.assert_quiet()
    assert len(agent.provider.script) == 20 - MOST_REPAIRS - 1


def test_terminal_leaves_a_failed_subagent_alone(agent):
    task = {"description": "tides", "prompt": "Look up slack water", "subagent_type": "general-purpose"}
    agent.provider.script = [[call("toolu_1", "Agent", **task)], ANSWER]
    agent.provider.rule = lambda request: None if PROMPT in request.text else VAGUE
    with agent.terminal() as terminal:
        terminal.enter(PROMPT, READY)
        await_text(terminal, ANSWER)
        terminal.wait_for(lambda: any(turn.error for turn in agent.provider.turns))
        time.sleep(5)
        agent.assert_quiet()
        assert "convdoctor" not in shown(terminal)


@pytest.mark.parametrize("stand_in", [["/no/such/python"], ["sleep", "50"], ["echo", "not JSON"]], ids=lambda w: w[0])
def test_terminal_works_when_convdoctor_does_not(agent, stand_in):
    own = json.dumps([sys.executable, "-P", "-m", "convdoctor", "hook", "claude-code"])
    agent.module.write_text(agent.module.read_text().replace(own, json.dumps(stand_in)))
    settings = agent.home / ".claude/settings.json"
    settings.write_text(settings.read_text().replace(sys.executable, "/no/such/python"))
    agent.wedge_next_turn()
    with agent.terminal() as terminal:
        terminal.enter(PROMPT, READY)
        await_text(terminal, "API Error")
        agent.provider.rule, started = accept_all, time.monotonic()
        terminal.enter("And the moon?", "API Error")
        await_text(terminal, ANSWER)
        assert time.monotonic() - started < 30 and "convdoctor" not in shown(terminal)


@contextmanager
def streaming(agent, **variables):
    """Start the agent as the SDK does, and send the prompt."""
    words = ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    with open(agent.home / "output.txt", "wb") as output:
        process = subprocess.Popen(
            [agent.binary, *words, "--model", agent.model],
            cwd=agent.project,
            env=agent.environment(agent.variables | variables),
            stdin=subprocess.PIPE,
            stdout=output,
        )
    try:
        send(process, PROMPT)
        yield process
    finally:
        kill_tree(process)


def send(process, text):
    process.stdin.write(json.dumps({"type": "user", "message": {"role": "user", "content": text}}).encode() + b"\n")
    process.stdin.flush()


def await_output(agent, text):
    output = agent.home / "output.txt"
    wait_for(lambda: text in output.read_text(), 90)
    assert text in output.read_text(), agent.output


def proxies_of(agent):
    return [each for each in psutil.process_iter(["cmdline"]) if agent.url in (each.info["cmdline"] or ())]


def assert_no_proxy_is_left(agent):
    wait_for(lambda: not proxies_of(agent), 20)
    assert not proxies_of(agent)


@pytest.mark.parametrize("in_settings", [False, True])
def test_stream_json_carries_on(agent, in_settings):
    if in_settings:
        agent.save(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": agent.url}})
    agent.wedge_next_turn()
    with streaming(agent) as process:
        await_output(agent, ANSWER)
        await_output(agent, UNDO)
        send(process, "And the moon?")
        await_output(agent, "All done.")
        assert len(proxies_of(agent)) == 1
        process.stdin.close()
        process.wait(60)
    assert_no_proxy_is_left(agent)
    assert agent.turn("And tomorrow?")
    agent.assert_sound(ANSWER, "And the moon?")


@pytest.mark.parametrize("mode", ["terminal", "stream-json"])
def test_a_cure_that_removes_records_loses_no_later_turn(agent, mode):
    agent.provider.script = [[agent.reading("toolu_1")], ANSWER]
    agent.provider.reasons, agent.provider.rule = True, rejecting(SECRET_START)  # Each thought is a record.
    if mode == "terminal":
        with agent.terminal() as terminal:
            terminal.enter(PROMPT, READY)
            await_text(terminal, ANSWER)
            time.sleep(1)
    else:
        with streaming(agent) as process:
            await_output(agent, ANSWER)
            process.stdin.close()
            process.wait(60)
    agent.provider.rule = strictly
    assert agent.turn("And the moon?")
    agent.assert_sound(ANSWER)


def test_stream_json_gives_up_if_the_provider_always_rejects(agent):
    agent.wedge_next_turn()
    agent.provider.rule = lambda request: strictly(request) or (VAGUE if agent.provider.turns else None)
    with streaming(agent):
        await_output(agent, "Run `convdoctor`")
        agent.assert_quiet()
        assert len(proxies_of(agent)) == 1
    assert_no_proxy_is_left(agent)


def test_stream_json_outlives_its_proxy(agent):
    agent.wedge_next_turn()
    with streaming(agent, CLAUDE_CODE_MAX_RETRIES="1") as process:
        await_output(agent, ANSWER)
        proxies_of(agent)[0].kill()
        agent.provider.rule = accept_all
        send(process, "And the moon?")
        await_output(agent, "The proxy has ended")
        send(process, "And the moon?")
        await_output(agent, "All done.")


def test_print_mode_leaves_the_store_repaired(agent):
    assert not agent.turn(PROMPT, [agent.reading(BAD_ID)])  # No turn runs after the result has been printed.
    assert not convdoctor.scan(agent.store, at_rest=0).conversations[0].wedged
    assert_no_proxy_is_left(agent)
    assert agent.turn("And the moon?")
    agent.assert_sound("And the moon?")


def test_an_old_version_gets_advice(home):
    with Old(home) as agent:
        agent.set_up()
        agent.wedge_next_turn()
        with agent.terminal() as terminal:
            terminal.enter(PROMPT, READY)
            await_text(terminal, "API Error")
            assert "convdoctor" not in shown(terminal)
            terminal.enter("Go on", "API Error")
            await_text(terminal, ADVICE)
        assert command("repair", agent.store, "--yes").returncode == 0
        agent.provider.script = [ANSWER]
        with agent.terminal("--continue") as terminal:
            terminal.enter("And the moon?", READY)
            await_text(terminal, ANSWER)
            assert ADVICE not in shown(terminal).split("And the moon?")[-1]


@pytest.mark.parametrize("version", [Pinned, Newest, Old])
def test_the_bare_command_cures_it_without_hooks(home, version):
    with version(home) as agent:
        agent.wedge_next_turn()
        with agent.terminal() as terminal:
            terminal.enter(PROMPT, READY)
            terminal.enter("/exit", "API Error")
            terminal.wait_for_exit()
        # The shell stays, so that the command's last lines can be read.
        words = ["sh", "-c", '"$0" -m convdoctor; echo "status $?"; read line', sys.executable]
        with Tmux(home / "tmux-2", words, agent.project, agent.environment({"PYTHONPATH": PYTHONPATH})) as terminal:
            terminal.enter("y", "Back up and repair?")
            await_text(terminal, "status 0")
            assert f"claude --resume {agent.store.stem}" in shown(terminal)
        with agent.terminal("--resume", agent.store.stem) as terminal:
            terminal.enter("And the moon?", READY)
            await_text(terminal, ANSWER)
        assert any("And the moon?" in turn.text and "06:40" in turn.text for turn in agent.provider.turns)
