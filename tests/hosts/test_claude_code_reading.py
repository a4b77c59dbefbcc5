"""What Claude Code would send, and what is known about it."""

import gzip
import json
import os
import re
import subprocess
import sys

import pytest

import convdoctor
from convdoctor.hosts import claude_code
from convdoctor.options import Options
from convdoctor.reading.conversations import one_conversation
from convdoctor.stores.view import View
from tests.helpers import command
from tests.helpers.cases import FIXTURES, copy_case, read_case, strings_in
from tests.helpers.claude_code import NEW, OLD, SESSION, Transcript, call, image, result, text, thinking
from tests.helpers.systems import needs_proc

WITH_SENT_MESSAGES = sorted(path.parent.name for path in FIXTURES.glob("claude-code/*/sent.json"))
# The others hold a whole request, and are compared in test_recorded_requests.py.
RECORDED = [name for name in WITH_SENT_MESSAGES if not name.startswith("recorded-")]


def blocks_of(messages):
    """Less the next prompt and the reminders, which the host words afresh each time."""
    found = []
    for message in messages:
        content = message["content"]
        blocks = [text(content)] if isinstance(content, str) else content
        kept = [
            text(block["text"].rstrip("\n")) if block["type"] == "text" else block
            for block in blocks
            if not block.get("text", "").startswith(("<system-reminder>", "RESUME-PROBE"))
        ]
        if kept and message["role"] != "system":
            found.append((message["role"], [{k: v for k, v in b.items() if k != "cache_control"} for b in kept]))
    return found


def sent(path, **options):
    return strings_in(convdoctor.export(path, **options)["messages"])


def findings(path, **options):
    return [(finding.rule, finding.severity) for finding in convdoctor.scan(path, **options).findings]


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", RECORDED)
def test_export_is_what_the_real_host_sent(name, large, monkeypatch):
    if large:
        monkeypatch.setattr(claude_code, "LARGE_FILE", 0)
    folder = FIXTURES / "claude-code" / name
    exported = convdoctor.export(folder / read_case(f"claude-code/{name}")["store"])
    assert blocks_of(exported["messages"]) == blocks_of(json.loads((folder / "sent.json").read_bytes()))


def test_attachments_are_sent_in_their_role():
    store = FIXTURES / "claude-code/healthy-2.1" / f"{SESSION}.jsonl"
    first, second = convdoctor.export(store)["messages"][:2]
    assert first["content"][0]["text"].startswith("<system-reminder>") and second["role"] == "system"
    assert "system" not in [m["role"] for m in convdoctor.export(store, model="claude-sonnet-4-5")["messages"]]


def two_branches(version):
    log = Transcript(version)
    root = log.turn("root")[-1]
    first = log.turn("first")
    log.last = root["uuid"]
    return log, first, log.turn("second")


def test_the_pointer_names_the_branch_and_is_followed_down(tmp_path):
    log, first, _ = two_branches(NEW)
    assert "second answered" in sent(log.save(tmp_path))
    log.point(first[0])
    assert "first answered" in sent(log.save(tmp_path))
    log.point(first[0], explicit=True)
    assert {"first asked", "first answered"} & {*sent(log.save(tmp_path))} == {"first asked"}


def test_older_versions_resume_the_newest_branch(tmp_path):
    log, first, _ = two_branches(OLD)
    first[-1]["timestamp"] = "2026-02-01T00:00:00.000Z"
    assert {"first answered", "second answered"} & {*sent(log.save(tmp_path))} == {"first answered"}


def test_the_later_of_two_records_with_one_uuid_counts(tmp_path):
    log = Transcript(OLD)
    log.user("question")
    (bad,) = log.reply(text(""))
    log.records.append({**bad, "message": {**bad["message"], "content": [text("again")]}})
    assert findings(log.save(tmp_path)) == [] and "again" in sent(log.save(tmp_path))


def test_results_stored_between_the_blocks_of_one_reply(tmp_path):
    log = Transcript(OLD)
    log.user("question")
    for id in ("a", "b"):
        log.reply(call(id), id="msg_one")
        log.user([result(id)])
    log.reply(text("done"))
    messages = convdoctor.export(log.save(tmp_path))["messages"]
    assert [len(message["content"]) for message in messages[1:]] == [2, 2, 1]


def test_a_subagent_within_the_file_is_not_sent(tmp_path):
    log = Transcript("1.0.128")
    main = log.turn("main")[-1]
    log.user("", parentUuid=None, isSidechain=True)
    log.reply(text("helper"), isSidechain=True)
    assert findings(log.save(tmp_path)) == [] and "helper" not in sent(log.save(tmp_path))
    assert main["message"]["content"][0]["text"] in sent(log.save(tmp_path))


def test_a_subagent_is_scanned_but_the_main_conversation_is_chosen(tmp_path):
    store = copy_case("claude-code/subagent", tmp_path)
    assert sorted(c.id[:6] for c in convdoctor.scan(store).conversations) == ["3255c4", "agent-"]
    assert "U1 delegate" in sent(store)


def test_healing_is_credited_only_from_the_version_that_showed_it(tmp_path):
    log = Transcript("2.1.30")
    log.user("question")
    log.reply(text(""), text("answer"))
    assert findings(log.save(tmp_path)) == [("empty-text-block", "error")]
    assert findings(log.save(tmp_path), host_version=NEW) == []
    log.version = NEW
    log.turn("upgraded")
    assert findings(log.save(tmp_path)) == []


@pytest.mark.parametrize("version", [OLD, NEW])
def test_a_call_that_may_still_be_running_is_no_finding(version, tmp_path):
    log = Transcript(version)
    log.user("question")
    log.reply(text("reading"), call("a"))
    assert findings(log.save(tmp_path)) == []


def test_each_mark_of_removed_media_covers_the_nearest_image(tmp_path):
    log = Transcript(NEW)
    for name in ("older", "newer"):
        log.user([text(name), image(f"{name} is no image")])
        log.reply(text("seen"))
    for remaining in (["older is no image"], []):
        log.user("again")
        log.error("API Error: removed", apiError="media_removed", apiErrorParams={"media": "image"})
        log.reply(text("fine"))
        assert [string for string in sent(log.save(tmp_path)) if "no image" in string] == remaining


def test_an_image_that_the_host_itself_refused_is_no_longer_sent(tmp_path):
    log = Transcript(NEW)
    log.user([text("look"), image("too large")])
    words = "Image base64 size (7.3MB) exceeds API limit (5MB). Please resize the image before sending."
    log.error(words, error="invalid_request", errorDetails=words, healsDistinctCarrier=True)
    assert "too large" not in sent(log.save(tmp_path)) and not convdoctor.scan(log.save(tmp_path)).wedged


def test_thinking_after_the_mark_is_still_judged(tmp_path):
    log = Transcript(NEW)
    log.user("question")
    log.reply(thinking(""), text("answer"))
    log.user("again")
    log.add("attachment", attachment={"type": "thinking_stripped", "scope": "all"})
    assert findings(log.save(tmp_path)) == []
    log.reply(thinking(""), text("answer"))
    assert findings(log.save(tmp_path)) == [("unsigned-thinking", "warning")]


def test_only_refusals_since_the_last_good_turn_are_evidence(tmp_path):
    log = Transcript(NEW)
    log.user("first")
    log.error("API Error: 400 long ago")
    good = log.turn("good")[-1]
    for words in ("API Error: 400 one", "API Error: 400 two", "API Error: 529 Overloaded"):
        log.user("retry")
        log.error(words)
    (report,) = convdoctor.scan(log.save(tmp_path)).conversations
    assert (report.last_error, report.failed_turns) == ("API Error: 400 two", 2)
    assert report.last_worked.isoformat(timespec="milliseconds") == good["timestamp"].replace("Z", "+00:00")
    assert (report.id, report.project, report.first_prompt) == (SESSION, "/project", "first")


def test_a_recorded_refusal_makes_what_it_names_an_error(tmp_path):
    log = Transcript(NEW)
    log.user("question")
    log.reply(thinking(""), text("answer"))
    log.user("again")
    log.error("API Error: 400 messages.1.content.0: Invalid `signature` in `thinking` block")
    assert findings(log.save(tmp_path)) == [("unsigned-thinking", "error")]


def test_what_precedes_a_compaction_is_decoded_only_on_request(tmp_path):
    log = Transcript(OLD)
    for number in range(50):
        log.turn(f"old {number}")
    log.compact()
    log.turn("new")
    store = str(log.save(tmp_path))
    with View() as view:
        conversation = one_conversation(view, store, Options()).conversation
        assert conversation.about.compacted and len(conversation.host_state.log.entries) == 4
        assert conversation.about.first_prompt == "old 0 asked"
        unsent = one_conversation(view, store, Options(unsent=True)).conversation.about.unsent
        assert [message.text for message in (unsent[0], unsent[-1])] == ["old 0 asked", "old 49 answered"]


FORMS = {
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: data.replace(b"\n", b"\n\n"),
    "no final newline": bytes.rstrip,
    "gzip": gzip.compress,
    "utf-16": lambda data: data.decode().encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_file_reads_and_repairs_alike(form, tmp_path):
    store = copy_case("claude-code/unsigned-thinking", tmp_path)
    other = tmp_path / "renamed.txt"
    other.write_bytes(FORMS[form](store.read_bytes()))
    assert findings(other) == findings(store) != []
    for path in (store, other):
        assert convdoctor.repair(path).written
    assert convdoctor.export(other) == convdoctor.export(store)


def test_standard_input(tmp_path):
    store = copy_case("claude-code/orphan-result", tmp_path)
    (finding,) = json.loads(command.convdoctor("scan", "-", "--format", "json", stdin=store.read_bytes()).stdout)[
        "findings"
    ]
    assert (finding["host"], finding["conversation"]) == ("claude-code", store.stem)


@pytest.mark.parametrize("queued", [False, True])
def test_a_first_record_longer_than_the_sample(queued, tmp_path):
    log = Transcript(OLD)
    if queued:
        log.records.append({"type": "queue-operation", "operation": "enqueue", "content": "long " * 20_000})
    log.user("long " * 20_000)
    assert [c.host for c in convdoctor.scan(log.save(tmp_path)).conversations] == ["claude-code"]


def test_the_usual_place_and_an_id(home, monkeypatch):
    log = Transcript(OLD)
    log.turn("one")
    folder = log.save(home / "elsewhere/projects/-project").parent
    (folder / "titles.jsonl").write_text('{"type":"summary","summary":"A title","leafUuid":"x"}\n')
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "elsewhere"))
    report = json.loads(command.convdoctor("scan", "--format", "json").stdout)
    assert report["summary"]["conversations"] == 1
    assert "one answered" in sent(SESSION[:8])


def test_a_live_session_is_not_repaired(home):
    log = Transcript(NEW)
    log.user(" ")
    log.reply(text("pardon?"))
    store = log.save(home / ".claude/projects/-project")
    sign = home / ".claude/sessions/1.json"
    sign.parent.mkdir()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        sign.write_text(json.dumps({"pid": process.pid, "sessionId": SESSION}))
        refused = command.convdoctor("repair", store)
        process.communicate(b"\n")
    assert refused.returncode == 2 and f"pid {process.pid}" in refused.stderr
    repaired = command.convdoctor("repair", store)
    assert repaired.returncode == 0 and f"claude --resume {SESSION}" in repaired.stdout


@needs_proc
def test_a_sign_whose_pid_went_to_another_process(home):
    store = Transcript(NEW).save(home / ".claude/projects/-project")
    (home / ".claude/sessions").mkdir()
    sign = {"pid": os.getpid(), "sessionId": SESSION, "procStart": "1"}
    (home / ".claude/sessions/1.json").write_text(json.dumps(sign))
    assert claude_code.ClaudeCode(str(store), Options()).writer(SESSION) is None


ODD_TEXT = [b"\\ud800", b"\xff", b"\x01", b"\\x", b'","\\udc00":"', b'","n":1e999,"m":"', b'","n":NaN,"m":"', b'",}']


@pytest.mark.parametrize("odd", ODD_TEXT)
def test_a_large_file_is_judged_as_a_small_one_whatever_a_value_holds(odd, tmp_path, monkeypatch):
    """A large one is decoded only in part."""
    log = Transcript(NEW)
    log.turn("first")
    log.point(log.turn("second")[-1])
    whole = (path := log.save(tmp_path)).read_bytes()
    for value in re.finditer(rb': ?"', whole):
        path.write_bytes(whole[: value.end()] + odd + whole[value.end() :])
        reports = []
        for large_from in (len(whole) * 2, 0):
            monkeypatch.setattr(claude_code, "LARGE_FILE", large_from)
            reports.append(convdoctor.scan(path, host="claude-code").conversations)
        assert reports[0] == reports[1] != []
