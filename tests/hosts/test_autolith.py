"""Autolith's loader, row by row. SBCL reads each repaired segment, and the rules of the loader are checked on that."""

import base64
import gzip
import json
import re
import subprocess
import sys

import pytest

import convdoctor
from convdoctor.errors import StoreInUse, UnreadableStore
from convdoctor.hosts.autolith import segment
from tests.helpers import command, judge
from tests.helpers.cases import FIXTURES, copy_case, lost_from, snapshot
from tests.helpers.sbcl import run_lisp
from tests.helpers.systems import NAMES_HOLDERS

CASES = FIXTURES / "autolith"
FIRST = f"{1:020}.sexp"
HEALTHY = (CASES / "healthy" / "conversations" / "2Hea7th" / FIRST).read_bytes()
WEDGED = (CASES / "wedged" / "conversations" / "3Wedged" / FIRST).read_bytes()
SAID = ["List the files", "There are two entries", "Reading both now.", "(unbalanced", "Thanks.", "You are welcome."]
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
IMAGE = '(:ID "i" :ARTIFACT "i.png" :SOURCE "/tmp/i.png" :MIME "image/png" :DETAIL "high" :WIDTH 1 :HEIGHT 1)'
NEXT = 23


def install(folder, data, name="2Hea7th"):
    path = folder / "conversations" / name / FIRST
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def wire(item):
    return '"' + re.sub(r'["\\]', r"\\\g<0>", json.dumps(item)) + '"'


def call(id, arguments="{}", name="run"):
    item = {"type": "function_call", "call_id": id, "name": name, "arguments": arguments, "namespace": "shell"}
    return f":PROVIDER-ITEM {{}} :WIRE-JSON {wire(item)}"


def output(id, text):
    item = {"type": "function_call_output", "call_id": id, "output": text}
    return f':TOOL-RESULT {{}} :CALL-ID "{id}" :TOOL "shell.run" :STATUS :OK :OUTPUT "{text}" :WIRE-JSON {wire(item)}'


def user(text):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    return f':MESSAGE {{}} :ROLE :USER :CONTENT "x" :WIRE-JSON {wire(item)}'


def grown(*records, first=NEXT):
    lines = (f"({text.replace('{}', f':SEQ {n} :TIME 3997260000', 1)})\n" for n, text in enumerate(records, first))
    return HEALTHY + "".join(lines).encode()


def edited(old, new):
    assert old in HEALTHY
    return HEALTHY.replace(old, new, 1)


def loaded_by_sbcl(path):
    """The items of a segment, once it has passed what Autolith's loader demands."""
    printed = run_lisp(
        """(destructuring-bind (header &rest records) (read-all path)
             (assert (eq (first header) :conversation))
             (assert (equal (getf (rest header) :id) (first (last (pathname-directory path)))))
             (loop for record in records for number from (getf (rest header) :chunk-start-sequence 1)
                   do (assert (and (keywordp (first record)) (oddp (length record))))
                      (assert (eql (getf (rest record) :seq) number))
                      (when (member (first record) '(:message :provider-item :tool-result))
                        (write-line (getf (rest record) :wire-json "{}")))))""",
        path,
    )
    items = [json.loads(line) for line in printed.splitlines()]
    for kind in ("function_call", "function_call_output"):
        ids = [item["call_id"] for item in items if item.get("type") == kind]
        assert all(ids) and len(set(ids)) == len(ids)
    return items


def errors(store, **options):
    return sorted({f.rule for f in convdoctor.scan(store, **options).findings if f.severity == "error"})


@pytest.mark.parametrize("name", sorted(path.parent.name for path in CASES.glob("*/sent.json")))
def test_export_is_what_the_real_loader_built(name):
    sent = json.loads((CASES / name / "sent.json").read_bytes())
    assert convdoctor.export(CASES / name / "conversations")["messages"] == sent


def test_the_repair_replaces_one_literal_and_sbcl_reads_it(tmp_path):
    path = install(tmp_path, WEDGED, "3Wedged")
    (poison,) = [
        item["arguments"] for item in loaded_by_sbcl(path) if "581" in item.get("call_id", "") and "name" in item
    ]
    (report,) = convdoctor.scan(tmp_path).wedged
    assert (report.failed_turns, f"{report.failing_since:%F %R}") == (4, "2026-09-01 12:07")
    assert "arguments must be valid JSON" in report.last_error
    convdoctor.repair(tmp_path)
    pairs = zip(WEDGED.split(b"\n"), path.read_bytes().split(b"\n"), strict=True)
    assert [number for number, (old, new) in enumerate(pairs, 1) if old != new] == [44]
    arguments = [json.loads(item["arguments"]) for item in loaded_by_sbcl(path) if "arguments" in item]
    assert arguments[-1] == {"_invalid_arguments": poison}


RECORD_6 = re.search(rb"\(:PROVIDER-ITEM :SEQ 6 .*?\)\n", HEALTHY, re.DOTALL)[0]
REPAIRED = {
    "repeated call": ("duplicate-tool-call-id", grown(call("call_100"), output("call_100", "Again."))),
    "repeated call, unanswered": ("duplicate-tool-call-id", grown(call("call_100"))),
    "call stored twice": ("duplicate-tool-call-id", grown(call("a"), call("a"), output("a", "Again."))),
    "repeated output": ("duplicate-tool-result", grown(output("call_100", "Again."))),
    "repeated orphan": ("malformed-record orphan-tool-result", grown(output("a", "One."), output("a", "Again."))),
    "orphan": ("orphan-tool-result", grown(output("gone", "Again."))),
    "blank id": ("malformed-record", grown(call(""), output("", "Again."))),
    "gap": ("broken-sequence", grown(user("Again."), first=NEXT + 3)),
    "record stored twice": ("broken-sequence", edited(RECORD_6, RECORD_6 * 2)),
    "two writers": ("broken-sequence", grown(user("Again."), user("More."), user("Yet more."), first=NEXT - 2)),
    "wrong number": ("broken-sequence", edited(b":SEQ 6 ", b":SEQ 66 ")),
    "no number": ("broken-sequence", edited(b":SEQ 6 ", b"")),
    "dangling key": ("malformed-record", edited(RECORD_6, RECORD_6[:-2] + b" :EXTRA)\n")),
    "odd key": ("malformed-record", edited(b":CPU-MICROSECONDS", b":ODD 1 2 :CPU-MICROSECONDS")),
    "extra bracket": ("unreadable-record", edited(RECORD_6, RECORD_6[:-1] + b")\n")),
    "early bracket": ("unreadable-record", edited(RECORD_6, RECORD_6.replace(b" :WIRE", b") :WIRE"))),
    "missing opening bracket": ("unreadable-record", edited(RECORD_6, RECORD_6[1:])),
    "missing bracket": ("unclosed-record", edited(RECORD_6, RECORD_6[:-2] + b"\n")),
    "missing bracket in the header": ("unclosed-record", edited(b"GOAL-RECORD NIL)", b"GOAL-RECORD NIL")),
    "missing bracket in usage": ("unclosed-record", edited(b'"completion_tokens" 42)', b'"completion_tokens" 42')),
    "missing quote": ("unreadable-record", edited(b'project." :WIRE', b"project. :WIRE")),
    "byte order mark": ("invalid-encoding", b"\xef\xbb\xbf" + HEALTHY),
    "trailing NULs": ("invalid-encoding", HEALTHY + b"\0" * 4096),
    "NULs between records": ("invalid-encoding", edited(RECORD_6, b"\0" * 64 + RECORD_6)),
    "not UTF-8": ("invalid-encoding", edited(b"logs/.", b"logs\xff/.")),
    "miscounted string": ("malformed-record", edited(b"#A((9)", b"#A((8)")),
    "non-ASCII base string": ("malformed-record", edited(b'"shell.run"', '"shéll.run"'.encode())),
    "line ends converted": ("malformed-record", HEALTHY.replace(b"\n", b"\r\n")),
    "read-time evaluation": ("unreadable-record", edited(b":REQUEST-NUMBER 1", b":REQUEST-NUMBER #.(quit)")),
    "wire JSON cut": ("unreadable-record", grown(':PROVIDER-ITEM {} :WIRE-JSON "{\\"type\\":"')),
    "wire JSON a list": ("unreadable-record", grown(':MESSAGE {} :ROLE :USER :CONTENT "Again." :WIRE-JSON "[]"')),
    "high surrogate": ("invalid-encoding", grown(user("Again.\ud83d"))),
    "renamed folder": ("invalid-header", edited(b'"2Hea7th"', b'"5Other1"')),
    "wrong start": ("invalid-header", edited(b"SEQUENCE 1", b"SEQUENCE 2")),
    "labelled literal": (
        "invalid-tool-arguments",
        grown(call("a", "{Again.").replace("JSON ", "JSON #1=") + " :COPY #1#", output("a", "No.")),
    ),
    "missing image": (
        "missing-file",
        grown(
            call("a"), f':TOOL-RESULT {{}} :CALL-ID "a" :STATUS :OK :CONTENT-BLOCKS ((:TEXT "Again.") (:IMAGE {IMAGE}))'
        ),
    ),
}


@pytest.mark.parametrize("window", [segment.WINDOW, 64])
@pytest.mark.parametrize("name", REPAIRED)
def test_what_stops_the_loader_is_repaired(name, window, tmp_path, monkeypatch):
    monkeypatch.setattr(segment, "WINDOW", window)
    rules, data = REPAIRED[name]
    path = install(tmp_path, data)
    assert errors(tmp_path) == rules.split()
    assert convdoctor.repair(tmp_path).exit_status() == 0
    request, keep = convdoctor.export(tmp_path), SAID + ["Again."] * (b"Again." in data)
    assert (judge.objections(request), lost_from(request, keep)) == ([], [])
    assert lost_from(loaded_by_sbcl(path), keep) == []
    convdoctor.undo(tmp_path)
    assert path.read_bytes() == data


DECLINED = {
    "empty": b"",
    "header only": HEALTHY[: HEALTHY.index(b"(:MESSAGE")],
    "no header": HEALTHY[HEALTHY.index(b"(:MESSAGE") :],
    "version 3": edited(b":VERSION 2", b":VERSION 3"),
    "numbers that are referred to": grown(user("A"), user("B"), ":TURN-ABORTED {} :TURN-START-SEQ 21", first=NEXT - 2),
}


@pytest.mark.parametrize("name", DECLINED)
def test_what_cannot_be_repaired_is_an_error_and_stays(name, tmp_path):
    path = install(tmp_path, DECLINED[name])
    assert convdoctor.repair(tmp_path).exit_status() == 1
    assert path.read_bytes() == DECLINED[name]


WORKING = {
    "output far from its call": grown(call("a"), user("Hurry."), output("a", "Done.")),
    "output ahead of its call": grown(output("a", "Done."), call("a")),
    "junk behind the JSON": grown(user("Hello.")[:-1] + ' junk"'),
    "unknown kind": grown(':FUTURE {} :WIRE-JSON "not JSON"'),
    "no arguments": grown(call("a", None), output("a", "Done.")),
    "lower case and comments": edited(b"(:MESSAGE :SEQ 1 :TIME", b"; a note (\n#| more |# (:message :seq 1 :time"),
}


@pytest.mark.parametrize("name", WORKING)
def test_what_the_loader_takes_is_no_finding(name, tmp_path):
    install(tmp_path, WORKING[name])
    assert convdoctor.scan(tmp_path).findings == []
    assert judge.objections(convdoctor.export(tmp_path)) == []


@pytest.mark.parametrize(("case", "step"), [("syntax-sampler", 1), ("healthy", 13)])
def test_a_file_cut_at_any_byte(case, step, tmp_path):
    (path,) = (CASES / case).rglob(FIRST)
    data = path.read_bytes()
    whole = [found.start() + 1 for found in re.finditer(rb"\)\n(?=\(:[A-Z-]+ :SEQ \d+ :TIME|\Z)", data)]
    for cut in range(0, len(data), step):
        install(tmp_path, data[:cut], path.parent.name)
        rules = [finding.rule for finding in convdoctor.scan(tmp_path, select=["torn-record"]).findings]
        if cut > whole[1]:
            assert rules == ([] if cut in whole or cut - 1 in whole else ["torn-record"]), cut
        else:
            assert rules or cut == whole[1], cut


def test_a_missing_bracket_is_reported_as_a_coming_loss():
    (finding,) = convdoctor.scan(CASES / "unclosed-record" / "conversations").findings
    assert (finding.severity, finding.location.line) == ("error", 41)
    assert "deletes it at its next write" in finding.message


def test_quarantine_leaves_tombstones(tmp_path):
    path = install(tmp_path, WEDGED, "3Wedged")
    convdoctor.repair(path, quarantine=True)
    assert re.findall(rb"QUARANTINED :SEQ (\d+)", path.read_bytes()) == [b"10", b"12"]
    assert not [item for item in loaded_by_sbcl(path) if item.get("call_id") == "call_581"]


def test_only_the_newest_segment_counts(tmp_path):
    store = copy_case("autolith/compacted", tmp_path)
    oldest = store / "4Compac" / FIRST
    oldest.write_bytes(oldest.read_bytes().replace(b'\\"arguments\\":\\"{', b'\\"arguments\\":\\"{{'))
    (store / "4Compac" / f"{FIRST}.bak").write_bytes(WEDGED)
    assert convdoctor.scan(store).findings == convdoctor.scan(oldest).findings == []
    (store / "4Compac" / f"{8:020}.sexp").unlink()
    assert [(f.rule, f.severity) for f in convdoctor.scan(store).findings] == [("broken-sequence", "note")]
    (store / "4Compac" / f"{99:020}.sexp").write_bytes(oldest.read_bytes())
    assert "invalid-header" in errors(store)


def test_a_later_segment_must_open_with_a_checkpoint(tmp_path):
    newest = copy_case("autolith/compacted", tmp_path) / "4Compac" / f"{15:020}.sexp"
    newest.write_bytes(newest.read_bytes().replace(b"(:SUMMARY", b"(:OTHER"))
    assert errors(newest) == ["invalid-header"]


@pytest.mark.parametrize(
    ("old", "new", "options", "calls"),
    [
        (b'test\\\\\\"}', b"test", {}, 1),
        (b'test\\\\\\"}', b"test", {"quarantine": True}, 0),
        (b"function_call_output", b"other", {}, 0),
    ],
)
def test_rows_that_were_carried_forward(old, new, options, calls, tmp_path):
    newest = copy_case("autolith/newer-keys", tmp_path) / "BNewer1" / f"{7:020}.sexp"
    newest.write_bytes(newest.read_bytes().replace(old, new))
    assert convdoctor.repair(newest, **options).written
    request = convdoctor.export(newest)
    assert (judge.objections(request), lost_from(request, ["The tests were started."])) == ([], [])
    assert sum("tool_calls" in message for message in request["messages"]) == calls
    assert len(loaded_by_sbcl(newest)) == 2


def test_an_image_result_answers_its_call_and_is_renamed_with_it(tmp_path):
    result = f':TOOL-RESULT {{}} :CALL-ID "call_100" :STATUS :OK :OUTPUT "A plot." :IMAGES ({IMAGE})'
    path = install(tmp_path, grown(f':MESSAGE {{}} :CONTENT "See." :IMAGES ({IMAGE})', call("call_100"), result))
    images = tmp_path / "conversation-images" / "2Hea7th"
    images.mkdir(parents=True)
    (images / "i.png").write_bytes(PNG)
    convdoctor.repair(tmp_path, select=["duplicate-tool-call-id"])
    *_, asked, called, answered = convdoctor.export(tmp_path, dialect="responses")["input"]
    assert called["call_id"] == answered["call_id"] != "call_100"
    assert asked["content"][1]["image_url"] == answered["output"][1]["image_url"]
    assert path.read_bytes().count(IMAGE.encode()) == 2


def test_a_release_that_mends_arguments_itself():
    store = CASES / "wedged" / "conversations"
    request = convdoctor.export(store, host_version="0.59.1")
    assert judge.objections(request) == []
    assert request["messages"][1]["tool_calls"][0]["function"]["name"] == "t_5_shell__run"
    assert errors(store, host_version="0.45.0") == ["invalid-tool-arguments"]
    assert errors(store, host_version="0.59.1") == []


def test_a_batch_of_records_is_refused_rather_than_called_clean(tmp_path):
    with pytest.raises(UnreadableStore, match="batch"):
        convdoctor.scan(install(tmp_path, HEALTHY + b"(:BATCH :RECORDS ((:MESSAGE :SEQ 23)))\n"))


@pytest.mark.parametrize("form", [bytes, gzip.compress, lambda data: data.decode().encode("utf-16")])
def test_a_copy_in_any_form_under_any_name(form, tmp_path):
    path = tmp_path / "sent to me.txt"
    path.write_bytes(form(WEDGED))
    assert errors(path) == ["invalid-tool-arguments"]
    assert convdoctor.repair(path).exit_status() == 0


def test_standard_input_and_the_usual_place(home):
    assert command.convdoctor("scan", "-", stdin=WEDGED).returncode == 1
    install(home / ".local" / "share" / "autolith", WEDGED, "3Wedged")
    assert [report.id for report in convdoctor.scan().wedged] == ["3Wedged"]
    (repair,) = convdoctor.repair("3-Wedged").conversations
    assert repair.resume_command == ["autolith", "resume", "3Wedged"]


@pytest.mark.skipif(sys.platform == "win32", reason="the lease is a POSIX record lock")
def test_the_lease_of_a_running_host(home, tmp_path):
    install(tmp_path, WEDGED, "3Wedged")
    before = snapshot(tmp_path)
    lease = home / ".local" / "state" / "autolith" / "conversation-leases" / "3Wedged.lock"
    lease.parent.mkdir(parents=True)
    holding = "import fcntl, sys; f = open(sys.argv[1], 'w'); fcntl.lockf(f, fcntl.LOCK_EX); print(); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-uc", holding, lease], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as host:
        host.stdout.readline()
        with pytest.raises(StoreInUse, match=f"pid {host.pid}" if NAMES_HOLDERS else "lock"):
            convdoctor.repair(tmp_path)
    assert snapshot(tmp_path) == before
    assert convdoctor.repair(tmp_path).written


def reply(text):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    return f":PROVIDER-ITEM {{}} :WIRE-JSON {wire(item)}"


def evaluation(kind, name="s1"):
    return (
        f':ASYNC-LISP-{kind} {{}} :SOURCE "(weigh-crates)" :SUBMISSION-IDENTIFIER "{name}" :KIND :RESULT :RESULT "42"'
    )


def failure(id):
    return output(id, f"{id} failed").replace(":STATUS :OK", ":STATUS :ERROR")


def test_precompaction_drops_failed_exchanges_before_the_last_user_message(tmp_path):
    records = [
        call("old"),
        failure("old"),
        call("good"),
        output("good", "fine"),
        user("On"),
        call("new"),
        failure("new"),
    ]
    sent = json.dumps(convdoctor.export(install(tmp_path, grown(*records, ":PRECOMPACTION {} :CALLS 1"))))
    assert "old failed" not in sent and '"old"' not in sent and "fine" in sent and "new failed" in sent


def test_the_other_precompaction_only_shortens_outputs(tmp_path):
    records = [call("a"), failure("a"), call("b"), output("b", "x" * 9000), user("On"), ":PRECOMPACTION {} :OUTPUTS 1"]
    sent = json.dumps(convdoctor.export(install(tmp_path, grown(*records))))
    assert "a failed" in sent and "x" * 2000 in sent and "x" * 4097 not in sent


def test_an_evaluation_is_sent_once_it_is_delivered(tmp_path):
    assert "weigh-crates" not in json.dumps(convdoctor.export(install(tmp_path, grown(evaluation("EVENT")))))
    path = install(tmp_path, grown(evaluation("EVENT"), evaluation("DELIVERED")))
    assert "(weigh-crates)\n42" in convdoctor.export(path)["messages"][-1]["content"][0]["text"] and not errors(path)


def test_a_delivery_without_its_event_becomes_a_user_message(tmp_path):
    path = install(tmp_path, grown(evaluation("DELIVERED")))
    assert errors(path)
    convdoctor.repair(path)
    assert not errors(path) and "weigh-crates" in loaded_by_sbcl(path)[-1]["content"][0]["text"]


def test_later_releases_keep_complete_exchanges_in_their_order(tmp_path):
    records = [call("a"), user("Meanwhile"), output("a", "late")]
    assert convdoctor.export(install(tmp_path, grown(*records)))["messages"][-1]["role"] == "user"
    assert convdoctor.export(install(tmp_path, grown(evaluation("EVENT"), *records)))["messages"][-1]["role"] == "tool"


@pytest.mark.parametrize("version", [None, "0.59.1"])
def test_a_name_that_is_too_long_once_encoded_is_shortened(version, tmp_path):
    path = install(tmp_path, grown(call("a", name="run." * 12), output("a", "no such tool")))
    assert errors(path, host_version=version, provider="self-hosted")
    convdoctor.repair(path, host_version=version, provider="self-hosted")
    name = loaded_by_sbcl(path)[-2]["name"]
    assert name.startswith("run") and len(base64.urlsafe_b64encode(f"shell\0{name}".encode()).rstrip(b"=")) < 64


def test_a_later_reply_shows_that_the_shorter_encoding_is_in_use(tmp_path):
    records = [call("a", name="n" * 48), output("a", "fine")]
    assert errors(install(tmp_path, grown(*records)))
    assert not errors(install(tmp_path, grown(*records, reply("Done."))))


def test_later_releases_escape_characters_in_names(tmp_path):
    path = install(tmp_path, grown(call("a", name="a.b"), output("a", "fine")))
    assert "t_5_shell__a_x00002E_b" in json.dumps(convdoctor.export(path, host_version="0.59.1"))


def test_undo_does_not_bury_a_later_turn_in_an_unclosed_record(tmp_path):
    path = install(tmp_path, edited(b")\n(:PROVIDER-ITEM", b"\n(:PROVIDER-ITEM"))
    convdoctor.repair(path)
    path.write_bytes(later := path.read_bytes() + grown(user("Later"))[len(HEALTHY) :])
    with pytest.raises(convdoctor.ConvdoctorError, match="would delete the turns"):
        convdoctor.undo(path)
    assert path.read_bytes() == later
