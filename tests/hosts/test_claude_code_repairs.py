"""Each fault of a Claude Code transcript in each version, and the links that a repair must keep whole."""

import copy

import pytest

import convdoctor
from convdoctor.hosts import claude_code
from tests.helpers import judge
from tests.helpers.cases import lost_from
from tests.helpers.claude_code import (
    NEW,
    OLD,
    Transcript,
    broken_links,
    call,
    image,
    records_of,
    result,
    text,
    thinking,
)

SERVER_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
SERVER_RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
DONE = [text("done")]

# Replies and user contents in turn, behind a prompt. Then the gravest finding in 2.0.77 and in 2.1.358.
FAULTS = {
    "empty text": ([[text(""), *DONE]], "error", None),
    "missing text": ([[{"type": "text"}, *DONE]], "error", None),
    "blank reply": ([[text(" ")]], "error", None),
    "blank prompt": ([DONE, " ", DONE], "error", "error"),
    "blank block as prompt": ([DONE, [text(" ")], DONE], "error", None),
    "no blocks": ([DONE, [], DONE], None, None),
    "null content": ([DONE, None, DONE], "error", None),
    "lone block": ([DONE, text("loose"), DONE], "error", "warning"),
    "string as block": ([["loose"]], "error", "warning"),
    "empty text in result": ([[call("a")], [result("a", [text("x"), text("")])], DONE], "error", "error"),
    "object as output": ([[call("a")], [result("a", {"out": 1})], DONE], "error", "warning"),
    "orphan result": ([DONE, [result("a")], DONE], "error", "warning"),
    "missing result": ([[text("reading"), call("a")], "never mind", DONE], "warning", "warning"),
    "one result of two": ([[call("a"), call("b")], [result("a")], DONE], "warning", "warning"),
    "id twice in a turn": (
        [[call("a"), call("a", name="Grep")], [result("a"), result("a", "other")], DONE],
        "error",
        "warning",
    ),
    "second result": ([[call("a")], [result("a"), result("a", "other")], DONE], "error", "warning"),
    "late result": ([[call("a")], "wait", DONE, [result("a")], DONE], "error", "warning"),
    "text before result": ([[call("a")], [text("wait"), result("a")], DONE], None, None),
    "empty id": ([[call("")], [result("")], DONE], "error", "error"),
    "foreign id": ([[call("functions.Read:0")], [result("functions.Read:0")], DONE], "error", "error"),
    "null input": ([[call("a", input=None)], [result("a")], DONE], "error", None),
    "long name": ([[call("a", name="x" * 250)], [result("a")], DONE], "error", None),
    "empty name": ([[call("a", name="")], [result("a")], DONE], "error", "error"),
    "unsigned thinking": ([[thinking(""), *DONE]], "error", "warning"),
    "only thinking": ([[thinking()]], "error", None),
    "thinking last": ([[thinking(), *DONE, thinking()]], "error", "warning"),
    "corrupt image": ([DONE, [text("look"), image("bm90IGFuIGltYWdl")], DONE], "error", "warning"),
    "lone surrogate": ([[call("a")], [result("a", "cut \ud83d"), text("beside")], DONE], "error", None),
    "empty error": ([[call("a")], [result("a", "", is_error=True)], DONE], "error", "error"),
    "image in error": ([[call("a")], [result("a", [image()], is_error=True)], DONE], "error", None),
    "open server call": ([[SERVER_CALL, *DONE]], "error", "warning"),
    "orphan server result": ([[SERVER_RESULT, *DONE]], "error", "error"),
}


def gravest(path):
    severities = {finding.severity for finding in convdoctor.scan(path).findings}
    return next((severity for severity in ("error", "warning") if severity in severities), None)


def assert_cured(path, keep, strict=True, **options):
    before = path.read_bytes()
    assert convdoctor.repair(path, strict=strict, **options).written
    request = convdoctor.export(path)
    assert (gravest(path), judge.objections(request), lost_from(request, keep)) == (None, [], [])
    assert broken_links(path) == set()
    after = records_of(path)
    convdoctor.undo(path)
    assert path.read_bytes() == before
    return after


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize("fault", FAULTS)
def test_fault(fault, version, large, tmp_path, monkeypatch):
    if large:
        monkeypatch.setattr(claude_code, "LARGE_FILE", 0)
    turns, *severities = FAULTS[fault]
    log = Transcript(version)
    log.turn("first")
    log.user("question")
    for number, content in enumerate(turns):
        log.user(content) if number % 2 else log.reply(*content)
    log.point(log.turn("last")[-1])
    path = log.save(tmp_path)
    expected = severities[version == NEW]
    assert gravest(path) == expected
    if expected:
        assert_cured(path, ["first asked", "question", "last answered"], strict=expected == "warning")
    else:
        assert judge.objections(convdoctor.export(path)) == []


def test_a_reply_that_is_a_string_stops_only_older_versions(tmp_path):
    log = Transcript(OLD)
    log.turn("first")[-1]["message"]["content"] = "plain"
    assert convdoctor.scan(log.save(tmp_path), host_version=NEW).findings == []
    assert assert_cured(log.save(tmp_path), ["plain"], strict=False)[1]["message"]["content"] == [text("plain")]


def test_every_child_and_pointer_of_a_removed_record_is_relinked(tmp_path):
    log = Transcript(NEW)
    log.user("question")
    answer, *bad = log.reply(text("answer"), SERVER_RESULT, {**SERVER_RESULT, "tool_use_id": "srvtoolu_2"})
    log.point(bad[-1])
    log.turn("abandoned")
    log.last = bad[-1]["uuid"]
    log.point(log.turn("live")[-1])
    after = assert_cured(log.save(tmp_path), ["question", "answer", "live answered"], quarantine=True)
    assert len(after) == len(log.records) - 2
    assert [answer["uuid"]] * 3 == [r.get("parentUuid") or r["leafUuid"] for r in (after[2], after[3], after[5])]


def test_poison_in_a_result_beside_the_chain(tmp_path):
    log = Transcript(NEW)
    log.user("question")
    first, second = log.reply(call("a"), call("b"))
    log.user([result("a", [text("alpha"), text("")])], parentUuid=first["uuid"])
    log.user([result("b", "beta")], parentUuid=second["uuid"])
    log.reply(*DONE)
    assert_cured(log.save(tmp_path), ["alpha", "beta"], strict=False)


def test_an_added_record_joins_the_chain(tmp_path):
    log = Transcript(NEW)
    log.user("question")
    log.reply(text("reading"), call("a"))
    log.reply(text("never mind"))
    after = assert_cured(log.save(tmp_path), ["outcome is unknown", "never mind"])
    assert [record["parentUuid"] for record in after[1:]] == [record["uuid"] for record in after[:-1]]
    assert after[3]["timestamp"] == after[2]["timestamp"] and after[3]["version"] == NEW


def test_a_new_last_record_is_the_newest(tmp_path):
    log = Transcript(OLD)
    log.turn("first")
    log.user("question")
    log.reply(thinking(""))
    after = assert_cured(log.save(tmp_path), ["question"], strict=False)
    assert after[-1]["uuid"] == log.last and after[-1]["timestamp"] > log.records[-1]["timestamp"]


def preserving(*blocks):
    log = Transcript(NEW)
    log.turn("dead")
    log.user("question")
    boundary = log.compact(*log.reply(*blocks))
    log.point(log.turn("live")[-1])
    return log, boundary


@pytest.mark.parametrize("place", [0, 1, 2])
def test_removing_a_preserved_record_keeps_the_rest_preserved(place, tmp_path):
    blocks = [text("kept one"), text("kept two")]
    blocks.insert(place, SERVER_RESULT)
    log, _ = preserving(*blocks)
    assert_cured(log.save(tmp_path), ["summary", "kept one", "kept two", "live answered"], quarantine=True)


def test_removing_the_only_preserved_record(tmp_path):
    log, _ = preserving(SERVER_RESULT)
    assert_cured(log.save(tmp_path), ["summary", "live answered"], quarantine=True)


def test_a_record_added_among_the_preserved_is_preserved(tmp_path):
    log = Transcript(NEW)
    log.user("question")
    log.compact(*log.reply(text("reading"), call("a")), *log.reply(text("kept")))
    log.turn("live")
    assert_cured(log.save(tmp_path), ["reading", "outcome is unknown", "kept", "live answered"])


def test_a_stale_preserved_list(tmp_path):
    log, boundary = preserving(text("kept"))
    boundary["compactMetadata"]["preservedMessages"]["uuids"].append("gone")
    assert lost_from(convdoctor.export(log.save(tmp_path)), ["kept"]) == ["kept"]
    assert_cured(log.save(tmp_path), ["kept"])


def test_a_segment_without_a_list(tmp_path):
    log, boundary = preserving(text("kept one"), text("kept two"))
    del boundary["compactMetadata"]["preservedMessages"]
    assert lost_from(convdoctor.export(log.save(tmp_path)), ["kept one", "kept two", "dead asked"]) == ["dead asked"]


def test_an_error_record_is_never_removed(tmp_path):
    log = Transcript("1.0.128")
    log.user("question")
    log.error("API Error: 500")
    path = log.save(tmp_path)
    before = path.read_bytes()
    with pytest.raises(convdoctor.ConvdoctorError, match="never removed"):
        convdoctor.repair(path, record="2")
    assert path.read_bytes() == before


def test_removing_the_leaf_does_not_revive_an_abandoned_branch(tmp_path):
    log = Transcript(NEW)
    root = log.turn("root")[-1]
    log.turn("abandoned")
    log.point(log.user(" ", parentUuid=root["uuid"]))
    path = log.save(tmp_path)
    convdoctor.repair(path, quarantine=True)
    assert lost_from(convdoctor.export(path), ["abandoned asked"]) == ["abandoned asked"]


LINE_DAMAGE = {
    "NULs ahead": lambda line, following: b"\0" * 9 + line + following,
    "joined": lambda line, following: line.rstrip() + following,
    "appended to a fragment": lambda line, following: line[:70] + line + following,
}


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize("damage", LINE_DAMAGE)
def test_records_on_a_damaged_line_come_back(damage, version, tmp_path):
    log = Transcript(version)
    for name in ("one", "two", "three"):
        log.turn(name)
    lines = log.lines()
    lines[2:4] = [LINE_DAMAGE[damage](*lines[2:4])]
    path = log.save(tmp_path, lines)
    assert gravest(path) == "warning" and lost_from(convdoctor.export(path), ["one asked"])
    assert assert_cured(path, ["one asked", "two asked", "two answered"]) == log.records


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize("length", [100, -9])
def test_a_garbled_record_is_bypassed_by_its_own_parent(length, version, tmp_path):
    log = Transcript(version)
    root = log.turn("root")[-1]
    log.turn("abandoned")
    log.last = root["uuid"]
    log.turn("live")
    lines = log.lines()
    lines[4] = lines[4][:length] + b"\n"
    after = assert_cured(log.save(tmp_path, lines), ["root asked", "live answered"])
    assert after[-1]["parentUuid"] == root["uuid"]


def test_turns_behind_a_garbled_record_that_the_pointer_does_not_reach(tmp_path):
    log = Transcript(NEW)
    log.point(log.turn("one")[-1])
    log.turn("two")
    lines = log.lines()
    lines[3] = lines[3][:100] + b"\n"
    assert_cured(log.save(tmp_path, lines), ["one asked", "two answered"])


def test_many_gaps_are_mended_in_one_repair(tmp_path):
    log = Transcript(OLD)
    for number in range(40):
        log.turn(f"turn {number}")[0]["parentUuid"] = f"gone-{number}" if number else None
    assert_cured(log.save(tmp_path), ["turn 0 asked", "turn 39 answered"])


def test_a_gap_is_not_mended_across_a_compaction(tmp_path):
    log = Transcript(OLD)
    log.turn("dead")
    boundary = log.compact()
    log.turn("live")
    log.records.remove(boundary)
    assert gravest(log.save(tmp_path)) is None


def test_poison_in_the_first_of_two_joined_records(tmp_path):
    log = Transcript(NEW)
    log.user("question")
    log.point(log.reply(call("a", name=""))[0])
    log.user([result("a")])
    lines = log.lines()
    lines[1] = lines[1].rstrip()
    path = log.save(tmp_path, lines)
    assert convdoctor.repair(path).written and gravest(path) is None
    assert lines[2] in path.read_bytes()


def sample(version):
    log = Transcript(version)
    log.user([text("question"), image()])
    log.compact(*log.reply(thinking(), text("kept")))
    log.add("attachment", attachment={"type": "date"}, rendered=[{"content": "today"}], renderedRole="system")
    first, _ = log.reply(call("a"), call("b"))
    log.user([result("b")])
    log.user([result("a", [text("alpha")]), result("c")], parentUuid=first["uuid"])
    log.point(log.error("API Error: 400 no", apiErrorStatus=400, apiErrorParams={"server_message": "no"}))
    return log


def paths_in(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from paths_in(item, (*path, key))


@pytest.mark.parametrize("wrong", [None, 7, [{}]])
@pytest.mark.parametrize("version", [OLD, NEW])
def test_any_value_may_have_the_wrong_type(version, wrong, tmp_path):
    original = sample(version)
    for *way, key in paths_in(original.records):
        log = copy.deepcopy(original)
        holder = log.records
        for step in way:
            holder = holder[step]
        holder[key] = wrong
        planned = convdoctor.repair(log.save(tmp_path), strict=True, dry_run=True)
        assert [conversation.host for conversation in planned.conversations] == ["claude-code"], (way, key)


@pytest.mark.parametrize("version", [OLD, NEW])
def test_a_file_cut_inside_a_record_is_never_clean(version, tmp_path):
    log = sample(version)
    data = b"".join(log.lines())
    for end in range(40, len(data), 37):
        if b"\n" not in data[end - 1 : end + 1]:
            report = convdoctor.scan(log.save(tmp_path, [data[:end]]))
            assert "torn-record" in [finding.rule for finding in report.findings], end
