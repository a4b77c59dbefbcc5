"""Files as people really save them give the same result, and keep their form through a repair."""

import codecs
import gzip
import json
import os
import stat

import pytest
import zstandard

import convdoctor
from convdoctor import ConvdoctorError
from tests.helpers import command, judge
from tests.helpers.cases import FIXTURES, make_database, snapshot

SAMPLES = {
    "document": (FIXTURES / "request/wedged/chat.json").read_bytes(),
    "message lines": (FIXTURES / "request/message-lines/chat.jsonl").read_bytes(),
    "conversation lines": (FIXTURES / "request/conversation-lines/export.jsonl").read_bytes(),
}
FORMS = {
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "utf-16": lambda data: ("\ufeff" + data.decode().replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda data: ("\ufeff" + data.decode()).encode("utf-16-be"),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n \n" + data + b"\n\n",
    "no final newline": lambda data: data.rstrip(),
    "gzip": lambda data: gzip.compress(data, 1, mtime=5),
    "zstd": lambda data: zstandard.compress(data[:50], 9) + zstandard.compress(data[50:], 9),
}
UNPACK = {"gzip": gzip.decompress, "zstd": zstandard.decompress}


def rules_in(store):
    return [(finding.rule, finding.location.pointer) for finding in convdoctor.scan(store).findings]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_form_is_read_repaired_and_undone(sample, form, tmp_path):
    clean, store = tmp_path / "clean.json", tmp_path / "späti 日本.txt"
    clean.write_bytes(SAMPLES[sample])
    store.write_bytes(original := FORMS[form](SAMPLES[sample]))
    assert rules_in(store) == rules_in(clean) != []

    convdoctor.repair(clean), convdoctor.repair(store)
    if form in UNPACK:
        assert UNPACK[form](store.read_bytes()) == clean.read_bytes()
    else:
        assert store.read_bytes() == FORMS[form](clean.read_bytes())
    convdoctor.undo(store)
    assert store.read_bytes() == original


def test_a_log_that_was_pretty_printed(tmp_path):
    store = tmp_path / "chat.jsonl"
    store.write_text(
        "".join(json.dumps(json.loads(line), indent=2) + "\n" for line in SAMPLES["message lines"].splitlines())
    )
    assert [rule for rule, _ in rules_in(store)] == ["misplaced-tool-result"]
    convdoctor.repair(store)
    assert judge.objections(convdoctor.export(store)) == []
    assert convdoctor.export(store)["messages"][2]["role"] == "tool"


def test_standard_input():
    assert command.convdoctor("scan", "-", stdin=gzip.compress(SAMPLES["document"])).returncode == 1
    assert command.convdoctor("repair", "-", stdin=SAMPLES["document"]).returncode == 2
    done = command.convdoctor("repair", "-", "--output", "-", stdin=SAMPLES["document"])
    assert done.returncode == 0 and judge.objections(json.loads(done.stdout)) == []


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes and links")
def test_link_mode_and_time_are_kept(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.write_bytes(SAMPLES["document"])
    real.chmod(0o640)
    os.utime(real, (1e9, 1e9))
    link.symlink_to(real)
    assert convdoctor.repair(link).written
    assert link.is_symlink() and (stat.S_IMODE(real.stat().st_mode), real.stat().st_mtime) == (0o640, 1e9)
    assert sorted(tmp_path.iterdir()) == [link, real] and rules_in(real) == []


def test_odd_bytes_survive_even_in_a_block_that_moves(tmp_path):
    result = (
        b'{"type":"tool_result", "tool_use_id":"t1","content":"\\u00e9","n":123456789012345678901234567890,"f":1.10}'
    )
    call = b'{"role":"assistant","content":[{"type":"tool_use","id":"t1","name":"f","input":{"k":1,"k":2}}]}'
    frame = b'[ {"role":"user","content":"a"} ,\t' + call + b',{"role":"user","content":[%s,%s]}]'
    text = b'{"type":"text","text":"b"}'
    store = tmp_path / "chat.json"
    store.write_bytes(frame % (text, result))
    convdoctor.repair(store)
    assert store.read_bytes() == frame % (result, text)


BAD_INPUT = {
    "empty": b"",
    "prose": b"Dear diary,\n",
    "binary": bytes(range(256)) * 9,
    "other json": b'{"name": "demo", "role": "admin", "messages": 3}',
    "empty list": b"[]",
    "cut json": SAMPLES["document"][:200],
    "cut gzip": gzip.compress(SAMPLES["message lines"])[:-9],
    "cut zstd": zstandard.compress(SAMPLES["message lines"])[:-9],
    "cut utf-16": FORMS["utf-16"](SAMPLES["document"])[:-1],
    "damaged database": b"SQLite format 3\0" + b"\7" * 5000,
    "too deep": b'[{"role":"user","content":' + b"[" * 200_000 + b"]" * 200_000 + b"}]",
    "too deep in a log": SAMPLES["message lines"] + b'{"a":' * 200_000 + b"1" + b"}" * 200_000 + b"\n",
}


@pytest.mark.parametrize("words", [["scan"], ["repair"]])
@pytest.mark.parametrize("name", [*BAD_INPUT, "missing"])
def test_bad_input_gets_one_message_and_creates_nothing(name, words, tmp_path, home):
    store = tmp_path / "store.db"
    if name in BAD_INPUT:
        store.write_bytes(BAD_INPUT[name])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = command.convdoctor(*words, store)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.count("convdoctor: ") == 1 and "store.db" in done.stderr and "Nothing was written" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before and not list(home.iterdir())


def test_decompression_stops_at_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("convdoctor.stores.forms.MAX_DECODED_BYTES", 1 << 20)
    for compress in (gzip.compress, zstandard.compress):
        (tmp_path / "bomb").write_bytes(compress(SAMPLES["message lines"] + b" " * (40 << 20)))
        with pytest.raises(ConvdoctorError, match="over the limit"):
            convdoctor.scan(tmp_path / "bomb")


def test_a_record_past_its_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("convdoctor.stores.source.MAX_RECORD_BYTES", 10 << 20)
    line = b'{"role":"user","content":"%s"}\n'
    (tmp_path / "long").write_bytes(SAMPLES["message lines"] + line % (b"x" * (9 << 20)) + line % (b"y" * (2 << 20)))
    assert convdoctor.export(tmp_path / "long")["messages"][-2]["content"] == "x" * (9 << 20)
    (tmp_path / "long").write_bytes(SAMPLES["message lines"] + line % (b"x" * (11 << 20)))
    with pytest.raises(ConvdoctorError, match="over the limit"):
        convdoctor.scan(tmp_path / "long")


@pytest.mark.parametrize("sample", ["request/healthy/chat.json", "request/conversation-lines/export.jsonl"])
def test_a_file_cut_inside_a_record_is_never_clean(sample, tmp_path):
    data, store = (FIXTURES / sample).read_bytes(), tmp_path / "cut"
    for length in range(len(data.rstrip())):
        if sample.endswith(".jsonl") and b"\n" in data[length - 1 : length + 1]:
            continue  # a whole line
        store.write_bytes(data[:length])
        try:
            assert convdoctor.scan(store).exit_status() != 0, length
        except ConvdoctorError as error:
            assert "cut" in error.place


def test_a_damaged_page_is_never_clean(tmp_path):
    rows = "".join(f"INSERT INTO log VALUES ('user', '{n:0900}');" for n in range(200))
    store = make_database(tmp_path / "a.db", f"CREATE TABLE log (role, content); BEGIN; {rows} COMMIT;")
    assert snapshot(tmp_path) and convdoctor.scan(store).exit_status() == 0
    data = store.read_bytes()
    store.write_bytes(data[: 4096 * 40] + b"\xff" * 4096 + data[4096 * 41 :])
    with pytest.raises(ConvdoctorError, match="damaged SQLite"):
        convdoctor.scan(store)


def test_lines_of_several_threads_are_not_read_as_one(tmp_path):
    messages = json.loads((FIXTURES / "request/healthy/chat.json").read_bytes())["messages"]
    lines = [json.dumps({"session_id": name, **message}) + "\n" for message in messages for name in "ab"]
    (tmp_path / "log").write_text("".join(lines))
    report = convdoctor.scan(tmp_path / "log")
    assert ([conversation.id for conversation in report.conversations], report.findings) == (["a", "b"], [])


def test_calls_in_a_layout_that_is_not_known_are_refused_not_repaired(tmp_path):
    healthy = (FIXTURES / "request/healthy/chat.json").read_text()
    (tmp_path / "sdk.json").write_text(healthy.replace("tool_calls", "toolCalls").replace("tool_call_id", "toolCallId"))
    with pytest.raises(ConvdoctorError, match="layout that is not known"):
        convdoctor.repair(tmp_path / "sdk.json")


def test_prose_that_quotes_a_message_is_no_store(tmp_path):
    line = '{"role": "user", "content": "hi"}\n'
    (tmp_path / "README.md").write_text(f"# Usage\n\nSend this:\n\n```\n{line}```\n")
    (tmp_path / "app.log").write_text(f"{line}started\nlistening\nstopped\n")
    (tmp_path / "notes.md").write_text('[a](b) has "role": "user"\n')
    (tmp_path / "chat.json").write_bytes(SAMPLES["document"])
    report = convdoctor.scan(tmp_path)
    assert (report.stores, report.passed_over, report.failures) == (1, 3, [])


@pytest.mark.parametrize("wrapping", ['{"session": {"messages": %s}}', '{"chats": [{"log": %s}]}', '{"ada": %s}'])
def test_a_history_under_other_keys_is_found(wrapping, tmp_path):
    (tmp_path / "export.json").write_text(wrapping % json.dumps(json.loads(SAMPLES["document"])["messages"]))
    assert [rule for rule, _ in rules_in(tmp_path)] == ["invalid-tool-arguments"]
    assert convdoctor.repair(tmp_path).written and rules_in(tmp_path) == []


def test_wrapped_lines_keep_their_wrapping(tmp_path):
    lines = [b'{"ts": %d, "message": %s}\n' % pair for pair in enumerate(SAMPLES["message lines"].splitlines())][:4]
    (tmp_path / "log").write_bytes(b"".join(lines))
    convdoctor.repair(tmp_path)
    assert (tmp_path / "log").read_bytes() == b"".join(lines[index] for index in (0, 1, 3, 2))


def test_a_chat_result_in_an_anthropic_history_becomes_a_block(tmp_path):
    request = json.loads((FIXTURES / "rules/tool-arguments-not-object/healthy.json").read_bytes())
    answer = request["messages"][2]["content"][0]
    slip = {"role": "tool", "tool_call_id": answer["tool_use_id"], "content": answer["content"]}
    assert convdoctor.heal({**request, "messages": [*request["messages"][:2], slip, request["messages"][3]]}) == request


def test_a_line_of_an_unknown_role_is_said_to_be_unchecked(tmp_path):
    (tmp_path / "log").write_text('{"role": "user", "content": "Hi"}\n{"role": "critic", "content": "No"}\n')
    (finding,) = convdoctor.scan(tmp_path).findings
    assert (finding.severity, finding.location.line) == ("note", 2)


def test_a_code_fence_is_named_as_the_cause(tmp_path):
    (tmp_path / "pasted").write_bytes(b"```json\n" + SAMPLES["document"] + b"```\n")
    with pytest.raises(ConvdoctorError, match="code fence"):
        convdoctor.scan(tmp_path / "pasted")


def test_a_code_fence_around_sharegpt_is_named_as_the_cause(tmp_path):
    path = tmp_path / "data.json"
    path.write_text('```json\n[{"conversations": [{"from": "human", "value": "Hello"}]}]\n```\n')
    with pytest.raises(ConvdoctorError, match="code fence"):
        convdoctor.scan(path)


def test_nesting_within_the_limit_is_repaired(tmp_path):
    request = (FIXTURES / "rules/tool-arguments-not-object/healthy.json").read_text()
    (tmp_path / "deep").write_text(request.replace('"input": {}', '"input": ' + "[" * 490 + "]" * 490))
    assert command.convdoctor("repair", tmp_path / "deep").returncode == 0
    assert "_invalid_arguments" in (tmp_path / "deep").read_text()
