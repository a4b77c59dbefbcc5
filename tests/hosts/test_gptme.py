"""gptme's log: the calls inside its text, what it mends while sending, and which file it resumes from."""

import json

import pytest

import convdoctor

CHAT, CLAUDE, GPT_5 = "local/gpt-4o", "anthropic/claude-sonnet-4-5", "openai/gpt-5"
PROMPT = {"role": "system", "content": "Be brief.", "pinned": True, "hide": True}
CALL = '@shell(call_1): {"command": "echo }"}'
TOO_LONG = f'@shell({"c" * 60}): {{"command": "ls"}}'


def user(text="Is the kiln free?", **keys):
    return {"role": "user", "content": text, **keys}


def system(text, **keys):
    return {"role": "system", "content": text, **keys}


def reply(text, model=CHAT):
    return {"role": "assistant", "content": text, "metadata": {"model": model}}


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({**line, "timestamp": "2025-01-02T10:00:00"}) + "\n" for line in lines))
    return path


@pytest.fixture
def log(tmp_path):
    return lambda *lines: write(tmp_path / "kiln/conversation.jsonl", PROMPT, *lines)


def sent(store):
    request = convdoctor.export(store)
    return request.get("messages") or request["input"]


def roles(store):
    return [message.get("role") or message["type"] for message in sent(store)]


def errors(store):
    report = convdoctor.scan(store, at_rest=0)
    assert not report.failures and [each.host for each in report.conversations] == ["gptme"]
    return [finding.rule for finding in report.findings if finding.severity == "error"]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"Looking.\n{CALL}", 1),
        (f"{CALL}\n{CALL.replace('call_1', 'call_2')}", 2),
        (f"```\nls\n```\n{CALL}", 1),
        (f"Like this:\n```\n{CALL}\n```", 0),
        (f"Write {CALL}", 0),
        (CALL[:-3], 0),
    ],
)
def test_only_a_whole_call_at_the_start_of_a_line_is_one(log, text, count):
    assert len(sent(log(user(), reply(text)))[-1].get("tool_calls", ())) == count


def test_neighbours_and_the_results_of_one_call_are_joined(log):
    store = log(user("One."), user("Two."), reply(CALL), system("a", call_id="call_1"), system("b", call_id="call_1"))
    assert roles(store) == ["system", "user", "assistant", "tool"] and errors(store) == []
    assert "One.\\n\\nTwo." in json.dumps(sent(store)) and sent(store)[-1]["content"] == "a\n\nb"


def test_a_notice_waits_for_the_results(log):
    store = log(user(), reply(CALL), system("Half the context is used."), system("a", call_id="call_1"))
    assert roles(store) == ["system", "user", "assistant", "tool", "system"] and errors(store) == []


@pytest.mark.parametrize(("model", "expected"), [(CHAT, []), (CLAUDE, ["orphan-tool-result"])])
def test_a_result_without_a_call_is_sent_only_to_anthropic(log, model, expected):
    assert errors(log(user(), reply("Yes.", model), system("a", call_id="call_1"))) == expected


@pytest.mark.parametrize(("model", "expected"), [(CHAT, ["missing-tool-result"]), (GPT_5, [])])
def test_an_open_call_is_answered_only_on_responses(log, model, expected):
    assert errors(log(user(), reply(CALL, model), user())) == expected


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (CHAT, ["system", "user", "assistant", "system", "user"]),
        ("local/qwen3.5", ["system", "user", "assistant", "user", "user"]),
        (CLAUDE, ["user", "assistant", "user"]),
    ],
)
def test_a_late_system_message_is_sent_as_the_model_takes_it(log, model, expected):
    assert roles(log(user(), reply("Yes.", model), system("Be kind."), user())) == expected


def test_responses_gets_no_system_message_after_the_start(log):
    assert roles(log(user(), reply("Yes.", GPT_5), system("Be kind."), user()))[-3:] == ["user", "assistant", "user"]


def test_anthropic_gets_no_blank_reply(log):
    assert errors(log(user(), reply(" ", CLAUDE), user())) == []


def test_what_is_only_shown_or_has_expired_is_not_sent(log):
    lines = [
        user("Gone.", ephemeral_ttl=0),
        user("Shown.", ui_only=True),
        user("Kept.", ephemeral_ttl=1),
        reply("Yes."),
    ]
    assert sent(log(*lines))[1]["content"] == [{"type": "text", "text": "Kept."}]


def test_a_reply_excuses_a_fault_until_a_rejection_is_stored(log):
    lines = [user(), reply(TOO_LONG, "openai/gpt-4o"), system("a", call_id="c" * 60), reply("Yes.", "openai/gpt-4o")]
    assert errors(log(*lines)) == []
    error = "error: generic\nError code: 400 - Invalid 'messages[2].tool_calls[0].id': string too long."
    store = log(*lines, user(), system(error, metadata={"error": True}))
    before = store.read_bytes()
    assert errors(store) == ["invalid-tool-call-id"]
    assert convdoctor.repair(store, at_rest=0).exit_status() == 1 and store.read_bytes() == before


def test_the_current_view_is_read_in_place_of_the_log(log):
    store = log(user(), reply(CALL), user())
    write(store.parent / "views/compacted-001.jsonl", PROMPT, user("A summary."))
    assert errors(store.parent) == ["missing-tool-result"]
    (store.parent / "views/.current").write_text("compacted-001\n")
    assert errors(store) == errors(store.parent) == []
    assert convdoctor.scan(store).conversations[0].id == "kiln"


def test_a_bare_scan_finds_the_logs(log, tmp_path, monkeypatch):
    log(user(), reply("Yes."))
    monkeypatch.setenv("GPTME_LOGS_HOME", str(tmp_path))
    assert [(each.host, each.id) for each in convdoctor.scan().conversations] == [("gptme", "kiln")]


def test_another_programs_log_of_that_name_is_not_claimed(tmp_path):
    store = write(tmp_path / "conversation.jsonl", system("Be brief."), user(), reply("Yes."))
    assert convdoctor.scan(store).conversations[0].host == "request"
