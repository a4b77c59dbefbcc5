"""What `setup` gives Claude Code, and what `convdoctor hook claude-code` answers. No real agent runs."""

import json
import os
import subprocess
import sys

import httpx
import psutil
import pytest

import convdoctor
from convdoctor.hooks.agents import claude_code
from convdoctor.hooks.agents.claude_code.actions import CARRY_ON
from convdoctor.hooks.curing import MOST_REPAIRS
from convdoctor.hooks.installation import OWN_FILE
from tests.helpers.agents.agent import wait_for
from tests.helpers.claude_code import NEW, SESSION, Transcript, call, records_of, result
from tests.helpers.command import PYTHONPATH
from tests.helpers.command import convdoctor as command
from tests.provider import Provider, strictly

BAD_ID = "functions.Read:0"
REJECTED = "API Error: 400 messages.1.content.0.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
ENVIRONMENT = {"PYTHONPATH": PYTHONPATH, "CONVDOCTOR_DEBUG": "1"}


def transcript(error=REJECTED, id=BAD_ID):
    made = Transcript(NEW)
    made.user("Check the tides")
    made.reply(call(id))
    made.user([result(id)])
    made.error(error)
    return made


@pytest.fixture
def project(home):
    return home / ".claude/projects/-project"


@pytest.fixture
def store(project):
    return transcript().save(project)


def event(store, name, **fields):
    return {"hook_event_name": name, "session_id": SESSION, "transcript_path": str(store), **fields}


def failure(store, error=REJECTED, **fields):
    return event(store, "StopFailure", **{"last_assistant_message": error, "is_interactive": True, **fields})


def hook(sent, **variables):
    done = command("hook", "claude-code", stdin=json.dumps(sent).encode(), env=ENVIRONMENT | variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout) if done.stdout else None


def fail_again(store):
    later = transcript()
    later.user("Go on", timestamp="2099-01-01T00:00:00.000Z")
    later.error(REJECTED, timestamp="2099-01-01T00:00:01.000Z")
    with store.open("ab") as file:
        file.writelines(later.lines()[-2:])


def test_setup_adds_a_module_and_one_shell_hook_and_takes_them_out(home):
    folder = home / "elsewhere"
    variables = {"CLAUDE_CONFIG_DIR": str(folder)}
    assert command("setup", "claude-code", "--yes", env=variables).returncode == 0
    assert list(json.loads((folder / "settings.json").read_text())["hooks"]) == ["UserPromptSubmit"]
    texts = {path.name: path.read_text() for path in folder.glob("skills/convdoctor/*/*")}
    assert set(texts) == {"plugin.json", "hooks.json", "register.ts"}
    assert all(OWN_FILE in text for text in texts.values())
    assert json.dumps([sys.executable, "-P", "-m", "convdoctor", "hook", "claude-code"]) in texts["register.ts"]
    assert command("setup", "claude-code", "--remove", "--yes", env=variables).returncode == 0
    assert not list(folder.iterdir())


def test_a_terminal_is_repaired_reloaded_and_told_to_carry_on(store):
    before, actions = store.read_bytes(), hook(failure(store))
    assert (actions["resume"], actions["prompt"]) == (True, CARRY_ON)
    assert not convdoctor.scan(store, at_rest=0).conversations[0].wedged
    assert command("undo", actions["line"].split("convdoctor undo ")[1], "--yes").returncode == 0
    assert store.read_bytes() == before


@pytest.mark.parametrize(
    "error",
    [
        "API Error: 529 Overloaded",
        "API Error: 401 invalid x-api-key",
        "API Error: 400 Your credit balance is too low to access the Anthropic API.",
        "Prompt is too long",
    ],
)
def test_other_errors_are_left_alone(project, error):
    store = transcript(error, "toolu_1").save(project)
    before = store.read_bytes()
    assert hook(failure(store, error)) is None and hook(event(store, "UserPromptSubmit")) is None
    assert store.read_bytes() == before


def test_a_subagent_and_a_conversation_without_a_store_are_left_alone(store):
    assert hook(failure(store, agent_id="a1")) is None
    assert hook(failure(store.with_name("absent.jsonl"))) is None
    assert BAD_ID in store.read_text()


def test_an_earlier_repair_is_loaded_once(store):
    convdoctor.repair(store, at_rest=0)
    fail_again(store)
    assert {"resume", "prompt"} <= set(hook(failure(store)))
    assert set(hook(failure(store, times_carried_on=1))) == {"line"}


def test_without_a_cure_it_only_says_so(project):
    made, error = Transcript(NEW), "API Error: 400 The request could not be processed."
    made.user("Check the tides")
    made.error(error)
    actions = hook(failure(made.save(project), error))
    assert set(actions) == {"line"} and "`convdoctor` in this" in actions["line"]


def test_at_the_limit_it_repairs_but_does_not_carry_on(store):
    actions = hook(failure(store, times_carried_on=MOST_REPAIRS))
    assert actions["resume"] and "prompt" not in actions and BAD_ID not in store.read_text()


def test_it_waits_until_the_error_is_recorded(project, monkeypatch):
    made = transcript()
    store = made.save(project, made.lines()[:-1])
    monkeypatch.setattr(claude_code.time, "sleep", lambda _: made.save(project))
    assert claude_code.answer(failure(store))["resume"]
    assert records_of(store)[-1]["isApiErrorMessage"] and BAD_ID not in store.read_text()


STAND_IN_AGENT = """
import subprocess, sys
subprocess.run([sys.executable, "-m", "convdoctor", "hook", "claude-code"], input=sys.argv[1].encode())
sys.stdin.read()
"""


def test_without_resume_a_proxy_heals_until_the_agent_ends(store):
    messages = [("user", "Hi"), ("assistant", [call(BAD_ID)]), ("user", [result(BAD_ID)])]
    body = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [{"role": r, "content": c} for r, c in messages]}
    with Provider(strictly) as provider:
        sent = failure(store, is_interactive=False, base_url=provider.url + "/gateway")
        words = [sys.executable, "-c", STAND_IN_AGENT, json.dumps(sent)]
        with subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | ENVIRONMENT
        ) as agent:
            actions = json.loads(agent.stdout.readline())
            address, proxy = actions["variables"]["ANTHROPIC_BASE_URL"], actions["proxy"]
            process = psutil.Process(proxy["pid"])
            assert address.startswith("http://127.0.0.1:") and actions["prompt"] and "resume" not in actions
            assert httpx.post(address + "/v1/messages", json=body).status_code == 200
            assert provider.turns[-1].path == "/gateway/v1/messages"
            fail_again(store)
            assert set(hook(sent | {"proxy": proxy})) == {"line"}
    wait_for(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE, 30)
    assert hook(sent | {"proxy": proxy})["variables"] == {"ANTHROPIC_BASE_URL": sent["base_url"]}


@pytest.mark.parametrize(
    ("base_url", "variables"),
    [
        ("http://127.0.0.1:9", {"CLAUDE_CODE_USE_BEDROCK": "1"}),
        ("http://127.0.0.1:9", {"ANTHROPIC_UNIX_SOCKET": "socket"}),
        ("http://name:password@127.0.0.1:9", {}),
    ],
)
def test_no_proxy_is_started_for_an_address_that_is_in_doubt(store, base_url, variables):
    actions = hook(failure(store, is_interactive=False, base_url=base_url), **variables)
    assert set(actions) == {"line"} and "restart and resume" in actions["line"]
    assert BAD_ID not in store.read_text()


def test_the_shell_hook_advises_only_where_no_module_runs(store):
    prompt = event(store, "UserPromptSubmit")
    assert set(hook(prompt)) == {"systemMessage"} and BAD_ID in store.read_text()
    assert hook(prompt, CONVDOCTOR_HOOK_MODULE="1") is None
    convdoctor.repair(store, at_rest=0)
    assert hook(prompt) is None


def test_the_shell_hook_imports_little_once_a_reply_has_followed_the_error(project):
    made = transcript(id="toolu_1")
    made.turn("later")
    sent = json.dumps(event(made.save(project), "UserPromptSubmit"))
    words = [sys.executable, "-X", "importtime", "-m", "convdoctor", "hook", "claude-code"]
    done = subprocess.run(words, input=sent, capture_output=True, text=True, env=os.environ | ENVIRONMENT)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert not done.stdout and "convdoctor.hooks.entry" in imported
    assert not imported & {"convdoctor.hooks.curing", "convdoctor.hooks.installation", "psutil", "typer", "dataclasses"}
