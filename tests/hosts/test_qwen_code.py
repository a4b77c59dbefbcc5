import json
import shutil

import pytest

import convdoctor
from tests.helpers.cases import copy_case
from tests.helpers.command import convdoctor as command
from tests.helpers.stored_sessions import assert_sends, found, records_of, repaired, save, sent


@pytest.fixture
def store(tmp_path):
    return copy_case("qwen-code/healthy", tmp_path)


def append(store, kind, **fields):
    *_, last = records = records_of(store)
    links = {"uuid": f"added-{len(records)}", "parentUuid": last["uuid"], "sessionId": last["sessionId"]}
    save(store, [*records, {**links, "timestamp": last["timestamp"], "cwd": last["cwd"], "type": kind, **fields}])


BREAKS = {
    "lost line": lambda lines: lines.pop(-2),
    "two lost lines": lambda lines: (lines.pop(-2), lines.pop(1)),
    "unreadable line": lambda lines: lines.__setitem__(-2, lines[-2][:99] + b"\n"),
    "appended to a torn line": lambda lines: lines.__setitem__(-2, lines[-1][:99] + lines[-2]),
    "raw line break": lambda lines: lines.__setitem__(slice(None), [x.replace(b"40\\n", b"40\n") for x in lines]),
    "no session id": lambda lines: lines.__setitem__(-2, lines[-2].replace(b'"sessionId"', b'"other"')),
}


@pytest.mark.parametrize("name", BREAKS)
def test_history_behind_a_break_returns(name, store):
    BREAKS[name](lines := store.read_bytes().splitlines(keepends=True))
    store.write_bytes(b"".join(lines))
    assert ("warning", "dangling-parent") in found(store) and "high tide" not in sent(store)
    request = repaired(store)
    assert "high tide" in request and "high 06:40" in request


def test_a_ring_is_opened(store):
    records = records_of(store)
    records[2]["parentUuid"] = records[-1]["uuid"]
    save(store, records)
    assert found(store) == [("warning", "parent-cycle")] and "high tide" in repaired(store)


@pytest.mark.parametrize("spoil", [lambda data: data + bytes(50), lambda data: data.replace(b"}\n{", b"}{", 3)])
def test_what_the_host_reads_past_is_only_a_note(spoil, store):
    store.write_bytes(spoil(store.read_bytes()).replace(b'"c1"', b'"%s"' % (b"c" * 50)))
    assert [rule for severity, rule in found(store) if severity != "note"] == ["invalid-tool-call-id"]
    assert "high tide" in repaired(store)


def test_a_compression_restarts_the_history_and_is_repaired_in_place(store):
    save(store, [record for index, record in enumerate(records_of(store)) if index != 1])
    history = [{"role": "user", "parts": [{"text": "So far."}]}, {"role": "model", "parts": [{"text": "Ok \ud83d"}]}]
    append(store, "system", subtype="chat_compression", systemPayload={"compressedHistory": history})
    assert [rule for _, rule in found(store)] == ["lone-surrogate"]
    assert "So far." in repaired(store) and "06:40" not in sent(store)


def test_a_rewind_keeps_the_chain_whole(store):
    append(store, "user", message={"role": "user", "parts": [{"text": "Poison"}]})
    append(store, "system", subtype="attribution_snapshot", systemPayload={})
    assert command("rewind", store).returncode == 0
    assert found(store) == [] and "Poison" not in sent(store) and "high tide" in sent(store)


@pytest.mark.parametrize("variable", ["QWEN_HOME", "QWEN_RUNTIME_DIR"])
def test_a_bare_scan_finds_it_with_its_error(variable, store, tmp_path, monkeypatch):
    for prompt, text in ("s########1", "400 Not like that"), ("side-query:title", "400 No title"):
        event = {"event.name": "qwen-code.api_error", "prompt_id": prompt, "error_message": text}
        append(store, "system", subtype="ui_telemetry", systemPayload={"uiEvent": event})
    shutil.copytree(store.parent, tmp_path / "moved/projects/-home-dev-harbour/chats")
    monkeypatch.setenv(variable, str(tmp_path / "moved"))
    (report,) = convdoctor.scan().conversations
    assert (report.id, report.project, report.last_error) == (store.stem, "/home/dev/harbour", "400 Not like that")


@pytest.mark.parametrize("host", ["qwen-code", "claude-code", "gemini"])
def test_its_files_and_those_of_its_relatives_are_told_apart(host, tmp_path):
    store = copy_case(f"{host}/healthy", tmp_path)
    assert {report.host for report in convdoctor.scan(store).conversations} == {host}


def test_a_first_record_that_is_longer_than_the_sample_is_known(store):
    store.write_bytes(store.read_bytes().replace(b"high tide?", b"high tide? " * 9000, 1))
    assert [report.host for report in convdoctor.scan(store).conversations] == ["qwen-code"]


@pytest.mark.parametrize(
    "path", [".qwen/tmp/0a/checkpoint.json", "logs/openai/openai-2026-12-29T10-00-00.000Z-0a.json"]
)
def test_side_files_are_passed_over(path, store, tmp_path):
    (file := tmp_path / path).parent.mkdir(parents=True)
    file.write_text(text := json.dumps({"messages": [{"role": "tool", "tool_call_id": "lost", "content": "x"}]}))
    done = command("repair", file)
    assert done.returncode == 2 and "Qwen Code" in done.stderr and file.read_text() == text
    assert not convdoctor.scan(tmp_path).failures


def call(id, args=None):
    return "assistant", {"functionCall": {"id": id, "name": "read", "args": {} if args is None else args}}


def result(id, output):
    return "tool_result", {"functionResponse": {"id": id, "name": "read", "response": {"output": output}}}


HEALED = {
    "reused id": ([call("c1", {"path": "again"}), result("c1", "Second")], [], ["again", "Second"]),
    "repeated result": ([call("c9"), result("c9", "First"), result("c9", "Second")], ["First"], ["Second"]),
    "orphan result": ([result("c9", "Orphan")], [], ["Orphan"]),
    "late result": (
        [call("c9"), ("user", {"text": "Hurry"}), result("c9", "Late")],
        ['"Late"}, {"type": "text", "text": "Hurry"'],
        [],
    ),
    "blank text": ([("user", {"text": "\t"})], [], [r'"\t"']),
    "bad arguments": ([call("c9", "{cut"), result("c9", "Done")], ['"input": {}'], ["{cut"]),
    "open call": ([call("c9")], ['was not recorded.", "is_error": true'], []),
    "foreign id": ([call("read:9"), result("read:9", "Done")], ["read_9"], ["read:9"]),
}


@pytest.mark.parametrize("name", HEALED)
def test_it_heals(name, store):
    records, present, absent = HEALED[name]
    for kind, part in records:
        append(store, kind, message={"role": "model" if kind == "assistant" else "user", "parts": [part]})
    assert_sends(store, present, absent, provider="anthropic")
