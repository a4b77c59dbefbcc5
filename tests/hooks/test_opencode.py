"""The opencode adapter repairs a failed turn, and returns the actions for its plug-in."""

import json
import shutil
import subprocess
import sys
import time

import pytest

from convdoctor.hooks.agents import opencode
from convdoctor.hooks.curing import MOST_REPAIRS
from convdoctor.journal.history import History
from tests.helpers.cases import copy_case, query
from tests.helpers.command import convdoctor
from tests.hooks.other_agents import OTHER_ERRORS, hook

REJECTION = "messages.1.content.1.tool_use.input: Input should be a valid dictionary"
USER = {"role": "user", "agent": "plan", "model": {"providerID": "mock", "modelID": "mock-1", "variant": "high"}}


def api_error(status, message):
    return {"name": "APIError", "data": {"statusCode": status, "message": message}}


@pytest.fixture
def event(home, tmp_path):
    folder = home / ".local/share/opencode"
    folder.mkdir(parents=True)
    store = shutil.copy(copy_case("opencode/string-arguments", tmp_path), folder)
    ((id,),) = query(store, "SELECT id FROM session")
    messages = [{**USER, "agent": "build"}, USER, {"role": "assistant"}]
    return {"sessionID": id, "error": api_error(400, REJECTION), "session": {}, "messages": messages, "argv": []}


def test_it_carries_on_with_the_settings_of_the_failed_turn(event):
    actions = hook("opencode", event)
    (run,) = History().runs
    assert f"convdoctor undo {run.id}" in actions["toast"]["message"]
    assert actions["prompt"] == {
        "agent": "plan",
        "variant": "high",
        "model": {"providerID": "mock", "modelID": "mock-1"},
        "parts": [{"type": "text", "text": opencode.CARRY_ON}],
    }


@pytest.mark.parametrize(
    ("circumstances", "action"),
    [
        ({"session": {"parentID": "ses_1"}}, "toast"),
        ({"argv": ["bun", "index.js", "run", "Hello"]}, "print"),
        ({"argv": ["bun", "index.js", "--mini"]}, "print"),
    ],
)
def test_a_subagent_or_a_single_run_is_repaired_and_gets_no_prompt(event, circumstances, action):
    assert list(hook("opencode", event | circumstances)) == [action]
    assert len(History().runs) == 1


@pytest.mark.parametrize(
    "error",
    [
        *(api_error(*error) for error in OTHER_ERRORS),
        {"name": "MessageAbortedError", "data": {"message": "Aborted"}},
        {"name": "ContextOverflowError", "data": {"message": "400 (no body)"}},
        {"name": "UnknownError", "data": {"message": 'Agent not found: "tides".'}},
        None,
    ],
)
def test_other_errors_change_nothing(event, error):
    assert hook("opencode", event | {"error": error}) is None
    assert not History().runs


def test_a_turn_that_was_sent_before_the_repair_causes_no_second_one(event):
    event["messages"].append({"role": "assistant", "time": {"created": time.time() * 1000}})
    assert "prompt" in hook("opencode", event)
    assert hook("opencode", event) is None


def test_a_provider_that_rejects_everything_ends_in_advice(event):
    event["error"] = api_error(400, "The request could not be processed.")
    *_, last = (opencode.answer(event) for _ in range(MOST_REPAIRS + 1))
    assert list(last) == ["toast"] and "`convdoctor` in this" in last["toast"]["message"]


def test_setup_writes_the_plugin_and_removes_it(tmp_path):
    env, plugin = {"XDG_CONFIG_HOME": str(tmp_path)}, tmp_path / "opencode/plugins/convdoctor.js"
    for _ in range(2):
        assert convdoctor("setup", "opencode", "--yes", env=env).returncode == 0
    assert json.dumps(sys.executable) in plugin.read_text()
    assert convdoctor("setup", "opencode", "--remove", "--yes", env=env).returncode == 0
    assert not plugin.parent.exists()


DRIVER = """
const done = (name) => async ({ body }) => console.log(name, body)
const session = { get: async () => ({}), messages: async () => ({}), promptAsync: done("prompt") }
const hooks = await Convdoctor({ client: { session, tui: { showToast: done("toast") } } })
await hooks.event({ event: { type: "session.idle", properties: {} } })
await hooks.event({ event: { type: "session.error", properties: { sessionID: "ses_1" } } })
await hooks.dispose()
"""


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ([sys.executable, "-c", """print('{"toast": "a", "prompt": "b"}')"""], "toast a\nprompt b\n"),
        ([sys.executable, "-c", "print('{'); raise SystemExit(2)"], ""),
        ([sys.executable, "-c", "import time; time.sleep(600)"], ""),
        (["convdoctor-is-uninstalled"], ""),
    ],
    ids=["works", "fails", "hangs", "uninstalled"],
)
def test_the_plugin_carries_out_actions_and_survives_its_command(command, printed):
    (plugin,) = opencode.installation(command).files.values()
    script = plugin.replace("timeout: 60000", "timeout: 3000") + DRIVER
    done = subprocess.run(["node", "--input-type=module"], input=script, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, printed, "")
