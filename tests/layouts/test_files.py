import json

import pytest

from tests.helpers.command import convdoctor
from tests.helpers.judge import objections
from tests.layouts.test_tables import wedged

LONG_ID = "call_" + "x" * 60
OPENAI = ("--provider", "openai")


def turns(call_id):
    call = {"type": "tool", "id": call_id, "name": "find", "input": {"price": 1.50}, "output": "shipped"}
    return [
        {"speaker": "Customer", "parts": [{"type": "text", "text": "Where is my café order?"}]},
        {"speaker": "Agent", "parts": [{"type": "text", "text": "Looking."}, call]},
    ]


def as_lines(threads):
    return "".join(json.dumps({"thread_id": id, **turn}) + "\r\n" for id, own in threads.items() for turn in own)


def as_document(threads):
    return json.dumps({"threads": [{"turns": own} for own in threads.values()]}, indent=3)


@pytest.fixture(params=[as_lines, as_document])
def store(request, tmp_path):
    path = tmp_path / "history.json"
    path.write_bytes(request.param({"0": turns("c1"), "1": turns(LONG_ID)}).encode())
    return path


@pytest.fixture
def given(store, layout):
    return "--layout", layout(convdoctor("layout", store).stdout)


def test_a_refusal_points_to_the_draft(store):
    done = convdoctor("scan", store)
    assert done.returncode == 2
    assert "convdoctor layout" in " ".join(done.stderr.split())


def test_a_repair_through_the_draft_changes_only_the_faulty_value(store, given):
    before = store.read_bytes()
    assert wedged(store, *given, *OPENAI) == ["1"]
    assert convdoctor("repair", store, "-y", *given, *OPENAI).returncode == 0
    request = json.loads(convdoctor("export", store, "--conversation", "1", *given).stdout)
    assert objections(request) == []
    new_id = request["messages"][-1]["tool_call_id"]
    assert store.read_bytes() == before.replace(LONG_ID.encode(), new_id.encode())
    assert convdoctor("undo", store, "-y").returncode == 0
    assert store.read_bytes() == before


def request_with(tmp_path, output):
    call = {"id": LONG_ID, "type": "function", "function": {"name": "find", "arguments": '{"price":1.5}'}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Where is my café order?"},
        {"role": "assistant", "content": "Looking.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": LONG_ID, "content": output},
        {"role": "user", "content": "Well?"},
    ]
    path = tmp_path / "request.json"
    path.write_text(json.dumps({"model": "gpt-4o", "messages": messages}), encoding="utf-8")
    return path


def test_a_real_request_is_matched_with_its_conversation(store, given, tmp_path):
    done = convdoctor("layout", store, *given, "--against", request_with(tmp_path, "shipped"))
    assert done.returncode == 0, done.stdout
    assert "Conversation 1:" in done.stdout


def test_a_difference_from_the_real_request_is_shown_as_text(store, given, tmp_path):
    done = convdoctor("layout", store, *given, "--against", request_with(tmp_path, "\x1b[2Jlost"))
    assert done.returncode == 1
    assert "shipped" in done.stdout and "lost" in done.stdout
    assert "\x1b" not in done.stdout


def test_a_key_in_the_store_cannot_add_a_line_to_the_draft(tmp_path):
    store = tmp_path / "history.jsonl"
    store.write_text(as_lines({"0": [{**turn, "x\nwindow = 1\x1b": 1} for turn in turns("c1")]}), encoding="utf-8")
    draft = convdoctor("layout", store).stdout
    assert [line[0] for line in draft.splitlines() if "window" in line] == ["#"]
    assert "\x1b" not in draft


PLAIN_LAYOUT = """file = "jsonl"
[message]
role = "who"
text = "says"
calls = { each = "$.calls[*]", id = "id", name = "name", arguments = "input" }
tool_call_id = "answers"
"""


def plain_store(folder, records):
    (folder / "chat.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (folder / "chat.toml").write_text(PLAIN_LAYOUT)
    return folder / "chat.jsonl", "--layout", folder / "chat.toml"


def test_a_comparison_names_the_healing_step_that_explains_a_difference(tmp_path):
    reply = {"who": "assistant", "says": "Looking.", "calls": [{"id": "c1", "name": "find", "input": {}}]}
    store = plain_store(
        tmp_path, [{"who": "user", "says": "Hi"}, reply, {"who": "tool", "says": "42", "answers": "c1"}]
    )
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    sent = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "42"},
    ]
    (tmp_path / "sent.json").write_text(json.dumps({"model": "m", "messages": sent}))
    compared = convdoctor("layout", *store, "--against", tmp_path / "sent.json")
    line = 'heals = ["drop-text-beside-calls"]'
    assert compared.returncode == 1 and line in compared.stdout
    (tmp_path / "chat.toml").write_text(f"{line}\n{PLAIN_LAYOUT}")
    assert convdoctor("layout", *store, "--against", tmp_path / "sent.json").returncode == 0


def test_scan_announces_the_fix_that_the_layout_allows(tmp_path):
    reply = {"who": "assistant", "says": "Looking.", "calls": [{"id": "c1", "name": "find", "input": {}}]}
    store = plain_store(tmp_path, [{"who": "user", "says": "Hi"}, reply, {"who": "user", "says": "Well?"}])
    (finding,) = json.loads(convdoctor("scan", *store, "--format", "json").stdout)["findings"]
    planned = json.loads(convdoctor("repair", *store, "--dry-run", "--format", "json").stdout)
    fix = planned["conversations"][0]["changes"][0]["fix"]
    assert fix != finding["fix"]
    assert f"repair would {fix}" in " ".join(convdoctor("scan", *store).stdout.split())


ODD_LAYOUT = PLAIN_LAYOUT.replace(
    '"$.calls[*]", id = "id", name = "name", arguments = "input"', '"EACH", id = "r", name = "t", arguments = "p"'
)


@pytest.mark.parametrize("each", ["$.act[*]", "$.acts[0]", None])
def test_calls_that_a_layout_misses_are_never_repaired_away(each, tmp_path):
    calls = [{"r": id, "t": "find", "p": {"order": 1}} for id in ("c1", "c2")]
    results = [{"who": "tool", "says": "42", "answers": id} for id in ("c1", "c2")]
    store = plain_store(
        tmp_path, [{"who": "user", "says": "Hi"}, {"who": "assistant", "says": "Hm.", "acts": calls}, *results]
    )
    lines = [line.replace("EACH", each or "") for line in ODD_LAYOUT.splitlines() if each or "EACH" not in line]
    (tmp_path / "chat.toml").write_text("\n".join(lines))
    before = store[0].read_bytes()
    repaired = convdoctor("repair", *store)
    assert repaired.returncode == 2 and "the layout does not read it" in repaired.stderr
    assert store[0].read_bytes() == before


def test_a_skip_that_leaves_out_everything_is_not_clean(tmp_path):
    store = plain_store(tmp_path, [{"who": "user", "says": "Hi"}, {"who": "assistant", "says": "Hello"}])
    (tmp_path / "chat.toml").write_text(f'skip = "who"\n{PLAIN_LAYOUT}')
    assert "skip leaves out every one" in convdoctor("scan", *store).stderr


def test_a_draft_reads_every_conversation_of_a_map_and_names_the_model(tmp_path):
    turns = [{"who": "user", "text": "Hi"}, {"who": "bot", "text": "Hello", "model_id": "gpt-4o"}]
    store = tmp_path / "chats.json"
    store.write_text(json.dumps({"chats": {"first": {"log": turns}, "second": {"log": turns}}}))
    (tmp_path / "draft.toml").write_text(convdoctor("layout", store).stdout)
    report = json.loads(convdoctor("scan", store, "--layout", tmp_path / "draft.toml", "--format", "json").stdout)
    assert [(each["id"], each["model"]) for each in report["conversations"]] == [
        ("first", "gpt-4o"),
        ("second", "gpt-4o"),
    ]


def test_with_exact_a_key_of_the_program_counts_as_sent(tmp_path):
    store = tmp_path / "chat.jsonl"
    messages = [{"role": "user", "content": "Hi", "mine": 1}, {"role": "assistant", "content": "Hello"}]
    store.write_text("".join(json.dumps(message) + "\n" for message in messages))
    (tmp_path / "chat.toml").write_text('file = "jsonl"\nexact = true\n[message]\njson = "$"\n')
    assert json.loads(convdoctor("export", store, "--layout", tmp_path / "chat.toml").stdout)["messages"] == messages
