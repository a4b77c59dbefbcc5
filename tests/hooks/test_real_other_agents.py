"""The adapters, and the bare command without them, in the terminal interfaces of opencode, Codex and Gemini CLI."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

import convdoctor
from convdoctor.hooks.agents.opencode import CARRY_ON
from convdoctor.journal.history import History
from tests.helpers.agents import PROMPT, Codex, Gemini, Opencode
from tests.helpers.cases import lost_from, query
from tests.helpers.command import convdoctor as command
from tests.helpers.terminal import on_terminal
from tests.provider import ANSWER, REASONING_ERRORS, VAGUE, call, rejection, strictly
from tests.provider.verdicts import SECRET_START

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")

BAD_NAME = "bash<|channel|>x"
NAME_ERROR = "Invalid 'input[3].name': string does not match pattern. Expected a string that matches the pattern"
NAME_ERROR += " '^[a-zA-Z0-9_-]+$'."


def set_up(name):
    done = command("setup", name, "--yes")
    assert done.returncode == 0, done.stdout + done.stderr


def make_hooks_hang(settings, timeout):
    content = json.loads(settings.read_text())
    for (entry,) in content["hooks"].values():
        entry["hooks"][0] |= {"command": "sleep 100", "timeout": timeout}
    settings.write_text(json.dumps(content))


def shows(tmux, text):
    tmux.wait_for(lambda: text in tmux.screen())


def say(agent, tmux, prompt, ready):
    """Type a prompt, wait until its turn is stored, and return the request if it was accepted."""
    agent.provider.turns = []
    tmux.enter(prompt, once_shown=ready)
    tmux.wait_for(lambda: agent.provider.turns)
    time.sleep(2)
    return agent.accepted()


class OpencodeWithPlugins(Opencode):
    ready = "ctrl+p"

    def command(self, prompt):
        words, variables = super().command(prompt)
        del variables["OPENCODE_PURE"]
        return words, variables

    def wedge(self):
        assert not self.turn(PROMPT, self.poison())

    def poison(self):
        """Return a reply whose reasoning the provider refuses to take back."""

        def refuse_its_reasoning(request):
            if "toolu_1" in request.text and SECRET_START in request.text:
                return REASONING_ERRORS["anthropic"]
            return strictly(request)

        self.provider.rule = refuse_its_reasoning
        return [self.reading("toolu_1")]

    def interface(self):
        _, variables = self.command("")
        ((session,),) = query(self.store, "SELECT id FROM session")
        return self.in_terminal(["--session", session, "-m", f"anthropic/{self.model}"], variables)


@pytest.fixture
def opencode(home):
    with OpencodeWithPlugins(home, "anthropic", reasons=True) as agent:
        yield agent


def test_opencode_carries_on_with_the_same_agent(opencode):
    opencode.wedge()
    set_up("opencode")
    with opencode.interface() as tmux:
        shows(tmux, PROMPT)
        tmux.press("Tab", once_shown=opencode.ready)
        opencode.provider.turns = []
        tmux.enter("And the moon", once_shown="Plan")
        shows(tmux, "undo")
        shows(tmux, ANSWER)
    assert [bool(turn.error) for turn in opencode.provider.turns] == [True, False]
    assert lost_from(opencode.accepted(), [PROMPT, "And the moon", CARRY_ON]) == []
    users = "SELECT data ->> 'agent', data -> 'model' FROM message WHERE data ->> 'role' = 'user' ORDER BY id"
    *_, failed, carried_on = query(opencode.store, users)
    assert failed == carried_on and failed[0] == "plan"


def test_opencode_leaves_an_unknown_error_to_the_user(opencode):
    opencode.wedge()
    set_up("opencode")
    opencode.provider.use(lambda request: VAGUE)
    with opencode.interface() as tmux:
        tmux.enter("And the moon", once_shown=PROMPT)
        shows(tmux, "does not know this error")
        time.sleep(3)
    assert len(opencode.provider.turns) == 1 and not History().runs


def test_opencode_run_is_repaired_for_the_next_run(opencode):
    set_up("opencode")
    opencode.wedge()
    assert "convdoctor undo" in opencode.output
    request = opencode.turn("And the moon")
    assert request and CARRY_ON not in json.dumps(request)


def test_opencode_repairs_a_subagent_and_leaves_the_rest_to_its_parent(opencode):
    set_up("opencode")
    task = call("call_1", "task", description="Tides", prompt="Look it up", subagent_type="general")
    assert opencode.turn(PROMPT, [task], opencode.poison())
    assert "subagent's session" in opencode.output
    assert not any(CARRY_ON in turn.text for turn in opencode.provider.turns)


def test_opencode_works_after_convdoctor_is_uninstalled(opencode, home):
    set_up("opencode")
    plugin = home / ".config/opencode/plugins/convdoctor.js"
    plugin.write_text(plugin.read_text().replace('= ["', '= ["/uninstalled'))
    opencode.provider.use(lambda request: VAGUE)
    assert not opencode.turn(PROMPT)
    assert "uninstalled" not in opencode.output
    opencode.provider.use(strictly)
    assert opencode.turn("And the moon")


class CodexInTerminal(Codex):
    ready = "Ask Codex"

    def command(self, prompt):
        """Keep the settings, in which Codex records which hooks are trusted."""
        config = self.home / ".codex/config.toml"
        kept = config.read_text() if config.exists() else None
        words, self.variables = super().command(prompt)
        config.write_text(kept or f'{config.read_text()}[projects."{self.project}"]\ntrust_level = "trusted"\n')
        # The background server has an updater of its own, which would outlive `daemon stop`.
        self.save(".codex/app-server-daemon/settings.json", {"updater": {"autoUpdateEnabled": False}})
        return words, self.variables

    def wedge(self):
        self.provider.refused[f'"name":"{BAD_NAME}"'] = NAME_ERROR
        assert not self.turn(PROMPT, [call("call_1", BAD_NAME, cmd="true")])

    @contextmanager
    def interface(self, trusts_hooks=False, rollout=None):
        thread = json.loads((rollout or self.store).read_text().splitlines()[0])["payload"]["id"]
        with self.in_terminal(["resume", thread], self.variables) as tmux:
            if trusts_hooks:
                tmux.press("2", once_shown="Trust all")
                tmux.run("send-keys", "Enter")
            shows(tmux, PROMPT)
            yield tmux

    def quit(self, tmux):
        tmux.enter("/quit", once_shown=self.ready)
        tmux.wait_for_exit()

    def stop_server(self):
        stop = [self.binary, "app-server", "daemon", "stop"]
        subprocess.run(stop, env=self.environment({}), capture_output=True, timeout=120)

    def __exit__(self, *_):
        self.stop_server()
        shutil.rmtree(self.home / ".codex/packages", ignore_errors=True)  # The server runs from a copy of Codex.
        super().__exit__()


class NewestCodex(CodexInTerminal):
    folder = "codex-newest"


@pytest.fixture(params=[CodexInTerminal, NewestCodex])
def codex(request, home):
    with request.param(home, "responses") as agent:
        yield agent


def test_codex_is_repaired_at_the_next_prompt_and_goes_on_in_a_fork(codex):
    codex.wedge()
    set_up("codex")
    rollout = codex.store
    with codex.interface(trusts_hooks=True) as tmux:
        codex.provider.turns = []
        tmux.enter("And the moon", once_shown=codex.ready)
        shows(tmux, "type /fork")
        assert "convdoctor undo" in tmux.screen()
        tmux.enter("And the sun", once_shown=codex.ready)
        shows(tmux, "still in memory")
        assert not codex.provider.turns and len(History().runs) == 1
        tmux.enter("/fork", once_shown=codex.ready)
        request = say(codex, tmux, "And the sun", "Fork created")
        assert lost_from(request, [PROMPT, "And the sun"]) == []
    events = [json.loads(line)["payload"].get("type") for line in rollout.read_text().splitlines()]
    assert events.count("task_started") == events.count("task_complete") == 3


def test_codex_is_cured_by_a_repair_that_lengthens_its_open_rollout(codex):
    codex.provider.refused['"name":""'] = NAME_ERROR
    assert not codex.turn(PROMPT, [call("call_1", "", cmd="true")])
    set_up("codex")
    rollout = codex.store
    with codex.interface(trusts_hooks=True) as tmux:
        tmux.enter("And the moon", once_shown=codex.ready)
        shows(tmux, "type /fork")
        (target,) = (target for target in History().runs[0].targets if target.medium == "file")
        assert target.facts["in_place"]
        tmux.enter("/fork", once_shown=codex.ready)
        assert lost_from(say(codex, tmux, "And the sun", "Fork created"), [PROMPT, "And the sun"]) == []
    assert all(map(json.loads, rollout.read_text().splitlines()))


def test_simplifying_goes_further_in_each_fork_of_codex(codex):
    assert codex.turn(PROMPT, [call("call_1", "exec_command", cmd="true")])
    codex.provider.refused['"function_call_output"'] = "Upstream said no (code Q7)"
    with codex.interface() as tmux:
        for number in range(6):
            if say(codex, tmux, f"Try {number}", "Fork created" if number else codex.ready):
                break
            time.sleep(1)
            status, screen = bare_command(codex)
            assert status == 0, screen
            tmux.run("send-keys", "C-l")
            tmux.enter("/fork", once_shown=codex.ready)
            time.sleep(2)
        else:
            pytest.fail("No step cured it.")


def test_codex_may_be_resumed_instead_of_forked(codex):
    codex.wedge()
    set_up("codex")
    with codex.interface(trusts_hooks=True) as tmux:
        tmux.enter("And the moon", once_shown=codex.ready)
        shows(tmux, "type /fork")
        codex.quit(tmux)
    with codex.interface() as tmux:
        assert say(codex, tmux, "And the moon", codex.ready)


def test_codex_exec_fails_openly_and_works_the_next_time(codex):
    codex.wedge()
    set_up("codex")
    with codex.interface(trusts_hooks=True) as tmux:
        codex.quit(tmux)
    codex.stop_server()
    assert not codex.turn("And the moon") and codex.provider.turns
    assert lost_from(codex.turn("And the sun"), [PROMPT, "And the moon", "And the sun"]) == []
    assert len(History().runs) == 1


def test_codex_goes_on_when_the_hook_hangs(codex, home):
    assert codex.turn(PROMPT)
    set_up("codex")
    make_hooks_hang(home / ".codex/hooks.json", timeout=1)
    with codex.interface(trusts_hooks=True) as tmux:
        assert say(codex, tmux, "And the moon", codex.ready)


class GeminiInTerminal(Gemini):
    ready = "Type your message"

    def wedge(self):
        assert self.turn(PROMPT, [self.reading("call_1")])
        arguments = json.dumps({"file_path": str(self.project / "tides.txt")}, separators=(",", ":"))
        self.store.write_text(self.store.read_text().replace(f'"args":{arguments}', '"args":"tides.txt"'))
        self.provider.refused['"args":"tides.txt"'] = "Invalid value at 'contents[1].parts[1].function_call.args'"


@pytest.fixture
def gemini(home):
    with GeminiInTerminal(home, "gemini", reasons=True) as agent:
        yield agent


def test_gemini_gives_advice_only_when_the_history_is_rejected(gemini):
    gemini.wedge()
    start = gemini.command(None)  # This writes the settings, so it comes before `setup`.
    set_up("gemini")
    refused, gemini.provider.refused = gemini.provider.refused, {}
    with gemini.in_terminal(*start) as tmux:
        gemini.provider.use(lambda request: rejection("API key not valid.", 401, "gemini"))
        say(gemini, tmux, "And the sun", gemini.ready)
        time.sleep(2)
        assert "convdoctor" not in tmux.screen()
        gemini.provider.refused = refused
        assert not say(gemini, tmux, "And the moon", gemini.ready)
        shows(tmux, "in this folder. [convdoctor]")
    assert not History().runs


def test_gemini_gives_advice_when_a_turn_fails_after_a_tool_call(gemini):
    start = gemini.command(None)
    set_up("gemini")
    gemini.provider.refused['"functionResponse"'] = "Corrupted thought signature."
    gemini.provider.script = [[gemini.reading("call_1")]]
    with gemini.in_terminal(*start) as tmux:
        tmux.enter(PROMPT, once_shown=gemini.ready)
        shows(tmux, "Quit and resume it")


def test_each_failed_prompt_of_gemini_is_counted(gemini):
    gemini.wedge()
    with gemini.in_terminal(*gemini.command(None)) as tmux:
        for prompt in ("And the sun", "And the moon", "And the stars"):
            assert not say(gemini, tmux, prompt, gemini.ready)
            time.sleep(2)
    assert max(each.failed_turns for each in convdoctor.scan(gemini.store).conversations) == 3


def test_gemini_goes_on_when_the_hook_hangs(gemini, home):
    start = gemini.command(None)
    set_up("gemini")
    make_hooks_hang(home / ".gemini/settings.json", timeout=1000)
    with gemini.in_terminal(*start) as tmux:
        assert say(gemini, tmux, PROMPT, gemini.ready) and say(gemini, tmux, "And the moon", gemini.ready)


def bare_command(agent):
    return on_terminal("convdoctor", typed="y\n", cwd=agent.project)


def test_the_bare_command_cures_opencode_while_it_runs(opencode):
    opencode.wedge()
    with opencode.interface() as tmux:
        assert not say(opencode, tmux, "Go on", PROMPT)
        status, screen = bare_command(opencode)
        assert status == 0 and "no restart" in screen, screen
        assert lost_from(say(opencode, tmux, "And the moon", opencode.ready), [PROMPT, "And the moon"]) == []


def test_the_bare_command_cures_codex_while_it_runs(codex):
    codex.wedge()
    with codex.interface() as tmux:
        assert not say(codex, tmux, "Go on", codex.ready)
        status, screen = bare_command(codex)
        assert status == 0 and "In codex, type: /fork" in screen, screen
        tmux.enter("/fork", once_shown=codex.ready)
        assert lost_from(say(codex, tmux, "And the moon", "Fork created"), [PROMPT, "And the moon"]) == []


def test_the_bare_command_waits_for_the_background_server_of_codex(codex):
    codex.wedge()
    with codex.interface() as tmux:
        assert not say(codex, tmux, "Go on", codex.ready)
        codex.quit(tmux)
    status, screen = bare_command(codex)
    assert status == 0 and "background server" in " ".join(screen.split()) and "codex resume" in screen, screen
    set_up("codex")  # The hook must not hold back the first prompt after a repair.
    with codex.interface(trusts_hooks=True) as tmux:
        assert lost_from(say(codex, tmux, "And the moon", codex.ready), [PROMPT, "And the moon"]) == []


def test_a_codex_fork_still_shows_its_earlier_turns_after_a_repair_and_an_undo(codex):
    codex.provider.refused['"name":""'] = NAME_ERROR
    assert not codex.turn(PROMPT, [call("call_1", "", cmd="true")])  # Its repair lengthens the parent's rollout.
    parent = codex.store
    with codex.interface() as tmux:
        tmux.enter("/fork", once_shown=codex.ready)
        assert not say(codex, tmux, "Go on", "Fork created")
        codex.quit(tmux)
    (fork,) = set(parent.parent.glob("*.jsonl")) - {parent}
    status, screen = bare_command(codex)
    assert status == 0 and "codex resume" in screen, screen
    with codex.interface(rollout=fork) as tmux:  # It waits until the parent's prompt is shown.
        assert lost_from(say(codex, tmux, "And the moon", codex.ready), [PROMPT, "And the moon"]) == []
        codex.quit(tmux)
    status, screen = on_terminal("convdoctor undo", typed="y\n", cwd=codex.project)
    assert status == 0 and "background server" in " ".join(screen.split()), screen
    with codex.interface(rollout=fork) as tmux:
        shows(tmux, "And the moon")


def test_the_bare_command_refuses_until_gemini_has_quit(gemini):
    gemini.wedge()
    with gemini.in_terminal(*gemini.command(None)) as tmux:
        assert not say(gemini, tmux, "Go on", gemini.ready)
        status, screen = bare_command(gemini)
        assert status == 2 and "Quit it" in screen and "repair?" not in screen, screen
        tmux.enter("/quit", once_shown=gemini.ready)
        tmux.wait_for_exit()
    status, screen = bare_command(gemini)
    assert status == 0 and "Resume:" in screen, screen
    with gemini.in_terminal(*gemini.command(None)) as tmux:
        assert lost_from(say(gemini, tmux, "And the moon", gemini.ready), [PROMPT, "And the moon"]) == []
