"""The command from end to end, with fake agents and a provider on loopback."""

import json
import os
import sys

import pytest

from tests.helpers.command import convdoctor
from tests.helpers.systems import IS_WINDOWS, IS_WINE, words_of
from tests.provider import rejecting

SEND = """
import json, os, sys, time, urllib.request

def send(url, messages):
    body = json.dumps({"model": "test-1", "messages": messages}).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json", "Authorization": "key"})
    try:
        print(urllib.request.urlopen(request).status)
    except urllib.error.HTTPError as error:
        print(error.status)
"""
# Like pi, it sends the stored history and appends to it. It finds its address in the extension that it is given.
FAKE_PI = """
import re
session = sys.argv[sys.argv.index("--session") + 1]
base_url = os.environ["DIRECT"]
if "--extension" in sys.argv:
    base_url = json.loads(re.search("= (.*);", open(sys.argv[-1]).read())[1])["proxies"][base_url]
messages = []
for message in (entry["message"] for entry in map(json.loads, open(session)) if "message" in entry):
    text, calls = message["content"][0].get("text"), [b for b in message["content"] if b["type"] == "toolCall"]
    if message["role"] == "toolResult":
        messages.append({"role": "tool", "tool_call_id": message["toolCallId"], "content": text})
    elif calls:
        function = {"name": calls[0]["name"], "arguments": "{}"}
        messages.append({"role": "assistant", "tool_calls": [{"id": calls[0]["id"], "function": function}]})
    else:
        messages.append({"role": message["role"], "content": text})
send(base_url + "/chat/completions", [*messages, {"role": "user", "content": "Go on."}])
with open(session, "a") as file:
    last = json.loads(open(session).readlines()[-1])["id"]
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    message = {"role": "user", "content": [{"type": "text", "text": "Go on."}]}
    entry = {"type": "message", "id": last + "n", "parentId": last, "timestamp": now, "message": message}
    print(json.dumps(entry), file=file)
"""
PRIVATE = "The shelf is behind the green door."
WEDGED = [
    {"role": "user", "content": PRIVATE},
    {"role": "tool", "tool_call_id": "call_lost", "content": PRIVATE},
    {"role": "user", "content": "Go on."},
]


def text(role, words, **fields):
    return {"role": role, "content": [{"type": "text", "text": words}], **fields}


def session(name, *messages):
    lines = [{"type": "session", "version": 3, "id": name, "timestamp": "2026-01-01T00:00:00Z", "cwd": "/project"}]
    for number, message in enumerate(messages):
        if message["role"] == "assistant":
            message = {"api": "openai-completions", "provider": "own", "model": "test-1", **message}
        links = {"id": f"e{number}", "parentId": f"e{number - 1}" if number else None}
        lines.append({"type": "message", **links, "timestamp": "2026-01-01T00:00:01Z", "message": message})
    return "".join(json.dumps(line) + "\n" for line in lines)


@pytest.fixture
def provider(start_provider):
    return start_provider()


def paths_and_keys(provider):
    return [(request.path, request.headers.get("authorization")) for request in provider.seen]


@pytest.fixture
def pi(write, provider):
    write(".pi/agent/models.json", {"providers": {"own": {"baseUrl": provider.url}}})
    os.environ["DIRECT"] = provider.url
    program = write("bin/pi", f"#!{sys.executable}\n{SEND}{FAKE_PI}")
    program.chmod(0o700)
    return shim(program) if IS_WINDOWS else program


def shim(script):
    """A batch file that passes its arguments on, as those that npm installs do."""
    (path := script.with_suffix(".cmd")).write_text(f'@"{sys.executable}" "%~dp0{script.name}" %*\n')
    return path


def offered(done):
    return [words_of(line)[1:] for line in done.stderr.splitlines() if line.startswith("  convdoctor repair")]


def test_an_unknown_command_is_healed_with_one_port_for_each_upstream(start_provider, tmp_path):
    first, second = start_provider(), start_provider()
    script = f"""{SEND}
send(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {WEDGED})
send(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", [{{"role": "user", "content": "Hello."}}])
sys.exit(3)"""
    # Were loopback not kept out of this proxy, the first provider would be asked for the whole address.
    env = {"OPENAI_BASE_URL": f"{first.url}/team/v1", "ANTHROPIC_BASE_URL": second.url, "http_proxy": first.url}
    done = convdoctor("run", "--log", tmp_path / "log", "--", sys.executable, "-c", script, env=env)
    assert (done.returncode, done.stdout.split()) == (3, ["200", "200"])
    assert paths_and_keys(first) == [("/team/v1/chat/completions", "key")] * 2
    assert paths_and_keys(second) == [("/v1/messages", "key")]
    assert "cured orphan-tool-result at message 1" in done.stderr and not offered(done)
    assert json.loads((tmp_path / "log").read_text())["rule"] == "orphan-tool-result"
    assert PRIVATE not in done.stderr


def test_a_run_with_nothing_to_cure_prints_nothing(provider):
    script = f'{SEND}\nsend(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {WEDGED[:1]}); sys.exit(130)'
    done = convdoctor("run", "--upstream", provider.url, "--", sys.executable, "-c", script)
    assert (done.returncode, done.stderr, paths_and_keys(provider)) == (130, "", [("/v1/chat/completions", "key")])


def test_standard_input_and_empty_arguments_reach_the_command(provider):
    script = "import sys; print(sys.stdin.read(), sys.argv[1:])"
    done = convdoctor(
        "run", "--upstream", provider.url, "--", sys.executable, "-c", script, "", "--", "-h", stdin=b"in"
    )
    assert done.stdout.strip() == "in ['', '--', '-h']" and "No request came through" in done.stderr


@pytest.mark.skipif(not IS_WINDOWS, reason="needs cmd.exe")
def test_a_batch_file_gets_its_arguments_unchanged_or_is_not_started(provider, write):
    program = shim(write("npm tools/agent", "import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)"))
    words = ["a b", "a&echo", "x|y>z", 'key="a & b"', "", "*", "$HOME", "C:\\a b\\", "(^!)"]
    if not IS_WINE:  # its cmd.exe expands a batch file's arguments a second time, however they are quoted
        words += ["%OS%", "100%"]
    done = convdoctor("run", "--upstream", provider.url, "--", program.with_suffix(""), *words)
    assert (done.returncode, json.loads(done.stdout)) == (7, words)
    done = convdoctor("run", "--upstream", provider.url, "--", program, "two\nlines")
    assert done.returncode == 2 and "line break" in done.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--", "no-such-program"], "cannot be run"),
        (["--", "copilot"], "cannot be pointed"),
        (["--", "codex"], "--upstream"),
        (["--upstream", "example", "--", "claude"], "is no http"),
    ],
)
def test_a_refusal_comes_before_anything_starts(words, said):
    done = convdoctor("run", *words)
    assert done.returncode == 2 and said in done.stderr and "Nothing was started" in done.stderr


@pytest.mark.parametrize("place", [".pi/agent/sessions/--project--/new.jsonl", "elsewhere/new.jsonl"])
def test_the_offered_repair_makes_the_cure_last(pi, write, provider, place):
    messages = [text("user", PRIVATE), text("toolResult", "out", toolCallId="call_lost", toolName="read")]
    store = write(place, session("resumed", *messages))
    os.utime(write(".pi/agent/sessions/--project--/old.jsonl", session("untouched", *messages)), (0, 0))
    done = convdoctor("run", "--", pi, "--session", store)
    assert done.stdout == "200\n" and PRIVATE not in done.stderr
    assert offered(done) == [["repair", "--conversation", "resumed", str(store)]]
    assert convdoctor(*offered(done)[0]).returncode == 0
    provider.seen.clear()
    assert convdoctor("run", "--", pi, "--session", store).stderr == "" and len(provider.seen) == 1


def test_a_fault_that_only_this_provider_minds_is_cured_by_the_offer_too(pi, write, provider):
    call = {"type": "toolCall", "id": "call_1", "name": "read<|channel|>", "arguments": {}}
    messages = [{"role": "assistant", "content": [call]}, text("toolResult", "out", toolCallId="call_1")]
    store = write("new.jsonl", session("resumed", text("user", PRIVATE), *messages, text("assistant", "Done.")))
    complaint = "Invalid 'messages[1].tool_calls[0].function.name': string does not match pattern."
    provider.rule = lambda request: complaint if "<|" in request.text else None
    done = convdoctor("run", "--", pi, "--session", store)
    assert done.stdout == "200\n"
    assert convdoctor(*offered(done)[0]).returncode == 0 and "<|" not in store.read_text()


def test_poison_that_no_rule_knows_gets_an_offer_that_asks_the_provider(pi, write, provider):
    messages = [text("user", "Hello."), text("assistant", "A cursed word."), text("user", PRIVATE)]
    store = write("new.jsonl", session("resumed", *messages, text("assistant", "Done.")))
    provider.rule = rejecting("cursed")
    done = convdoctor("run", "--bisect", "--", pi, "--session", store)
    assert done.stdout == "200\n" and "--api-key-env" in done.stderr
    assert convdoctor(*offered(done)[0]).returncode == 0 and "cursed" not in store.read_text()


@pytest.mark.parametrize("is_named", [True, False])
def test_a_session_that_ran_meanwhile_is_never_replayed_to_this_provider(pi, write, provider, is_named):
    messages = [text("user", "Hello."), text("assistant", "A cursed word."), text("user", PRIVATE)]
    store = write("new.jsonl", session("resumed", *messages, text("assistant", "Done.")))
    other = write(".pi/agent/sessions/--x--/a.jsonl", session("other", *messages).replace("2026-", "2999-"))
    os.utime(other, (4e9, 4e9))
    provider.rule = rejecting("cursed")
    done = convdoctor("run", "--bisect", "--", pi, "--session", store, *(["--session-id=resumed"] if is_named else []))
    expected = {("resumed", True)} if is_named else {("resumed", False), ("other", False)}
    assert {(words[-2], "--replay" in words) for words in offered(done)} == expected
    assert "--error" in done.stderr
