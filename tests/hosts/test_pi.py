"""pi: the tree of entries stays whole, as a reader that knows nothing of convdoctor walks it."""

import json
import shutil

import pytest

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import copy_case, lost_from

HEADER = {"type": "session", "version": 3, "id": "0199aaaa-1", "timestamp": "2026-01-05T10:00:00.000Z", "cwd": "/p"}
CLAUDE = {"api": "anthropic-messages", "provider": "anthropic", "model": "claude-sonnet-4-5"}
GPT = {"api": "openai-responses", "provider": "openai", "model": "gpt-5"}


def said(role, *content, **more):
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    return {"type": "message", "message": {"role": role, "content": blocks, **more}}


def user(text):
    return said("user", text)


def reply(*content, **more):
    return said("assistant", *content, **{**CLAUDE, "stopReason": "stop", **more})


def call(id):
    return {"type": "toolCall", "id": id, "name": "read", "arguments": {"path": "a"}}


def result(id, *content):
    return said("toolResult", *content, toolCallId=id, toolName="read", isError=False)


def session(folder, *entries):
    """The entries are e0, e1, …, each the child of the one before unless it says otherwise."""
    links = [{"id": f"e{i}", "parentId": f"e{i - 1}" if i else None} for i in range(len(entries))]
    lines = [
        {"type": e["type"], **link, "timestamp": HEADER["timestamp"], **e}
        for e, link in zip(entries, links, strict=True)
    ]
    path = folder / "session.jsonl"
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in [HEADER, *lines]))
    return path


def entries(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()[1:]]


def branch(path):
    """The ids from the root to the last line. An unknown parent is an error."""
    stored = entries(path)
    parents, ids = {entry["id"]: entry["parentId"] for entry in stored}, [stored[-1]["id"]]
    while parent := parents[ids[0]]:
        ids.insert(0, parent)
    return ids


def found(path, **options):
    return [(finding.severity, finding.rule) for finding in convdoctor.scan(path, **options).findings]


def test_removal_updates_every_reference(tmp_path):
    path = session(
        tmp_path,
        user("one"),
        reply("two"),
        result("gone", "stray"),
        {**user("a dead branch"), "parentId": "e2"},
        {**user("three"), "parentId": "e2"},
        {"type": "label", "targetId": "e2", "label": "here"},
        {"type": "compaction", "summary": "so far", "firstKeptEntryId": "e2"},
    )
    convdoctor.repair(path, quarantine=True)
    by_id = {entry["id"]: entry for entry in entries(path)}
    assert branch(path) == ["e0", "e1", "e4", "e5", "e6"]
    assert (by_id["e3"]["parentId"], by_id["e5"]["targetId"], by_id["e6"]["firstKeptEntryId"]) == ("e1", "e1", "e4")


def test_removing_the_leaf_does_not_switch_branches(tmp_path):
    path = session(tmp_path, user("one"), reply("two"), user("dead"), {**result("gone", "stray"), "parentId": "e1"})
    convdoctor.repair(path, quarantine=True)
    assert branch(path) == ["e0", "e1", "e3"]
    assert lost_from(convdoctor.export(path), ["one", "two", "dead", "stray"]) == ["dead", "stray"]


def test_a_late_result_moves_behind_its_call(tmp_path):
    path = session(tmp_path, user("one"), reply(call("a")), user("meanwhile"), result("a", "output"), reply("done"))
    convdoctor.repair(path)
    assert [entry["message"]["role"] for entry in entries(path)][1:4] == ["assistant", "toolResult", "user"]
    assert branch(path) == [entry["id"] for entry in entries(path)]
    assert judge.objections(convdoctor.export(path)) == []


@pytest.mark.parametrize("dialect", ["anthropic", "chat", "responses"])
def test_an_orphan_keeps_its_image(tmp_path, dialect):
    picture = entries(copy_case("pi/healthy", tmp_path))[15]["message"]["content"][1]
    path = session(tmp_path, user("one"), reply("two"), result("gone", "stray", picture), reply("done"))
    convdoctor.repair(path, dialect=dialect)
    request = convdoctor.export(path, dialect=dialect)
    assert judge.objections(request) == [] and lost_from(request, ["stray", picture["data"], "done"]) == []
    assert branch(path) == [entry["id"] for entry in entries(path)]


def test_only_the_live_context_is_judged(tmp_path):
    path = session(
        tmp_path,
        user("one"),
        result("summarised", "x"),
        user("kept"),
        result("dead", "x"),
        {"type": "compaction", "parentId": "e2", "summary": "so far", "firstKeptEntryId": "e2"},
        result("hidden", "x"),
        {"type": "context_edit", "targetId": "e5", "replacement": None},
        {"type": "context_edit", "targetId": "e2", "replacement": {"content": "reworded"}},
        {"type": "kind_of_the_future"},
    )
    assert found(path) == []
    assert lost_from(convdoctor.export(path), ["so far", "reworded", "kept", "one"]) == ["kept", "one"]


def test_every_gap_is_closed_in_one_repair(tmp_path):
    path = session(tmp_path, *({**user(f"turn {i}"), "parentId": f"lost{i}" if i else None} for i in range(30)))
    assert found(path) == [("warning", "dangling-parent")] * 29
    convdoctor.repair(path, strict=True)
    assert len(branch(path)) == 30


def test_recorded_rejections_count_and_outages_do_not(tmp_path):
    def failed(text):
        return reply(stopReason="error", errorMessage=text)

    turns = [user("one"), failed("400 old"), reply("fine"), user("two"), failed("400 first"), failed("400 second")]
    (report,) = convdoctor.scan(session(tmp_path, *turns, failed("529 Overloaded"))).conversations
    assert (report.last_error, report.failed_turns) == ("400 second", 2)


def test_a_change_of_model_changes_the_dialect_and_the_ids(tmp_path):
    turns = [user("one"), reply(call("call_1|fc_1"), **GPT), result("call_1|fc_1", "output")]
    assert convdoctor.export(session(tmp_path, *turns))["input"][1]["call_id"] == "call_1"
    path = session(tmp_path, *turns, {"type": "model_change", "provider": "anthropic", "modelId": "claude-opus-4-5"})
    assert convdoctor.export(path)["messages"][1]["content"][0]["id"] == "call_1_fc_1"
    assert found(path) == []


def test_a_repair_ends_the_file_with_a_line_break(tmp_path):
    path = copy_case("pi/orphan-result", tmp_path)
    path.write_bytes(before := path.read_bytes().rstrip())
    convdoctor.repair(path)
    assert path.read_bytes().endswith(b"}\n")
    convdoctor.undo(path)
    assert path.read_bytes() == before


def test_a_file_cut_anywhere_is_mended(tmp_path):
    path = copy_case("pi/healthy", tmp_path)
    whole = path.read_bytes()
    for end in range(whole.index(b"\n") + 1, len(whole), 397):
        path.write_bytes(whole[:end])
        convdoctor.repair(path, strict=True)
        assert path.read_bytes().rstrip() == whole[: whole.rindex(b"\n", 0, end + 1)]


def test_it_is_found_by_its_id(tmp_path, monkeypatch):
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path / "agent"))
    shutil.copytree(copy_case("pi/orphan-result", tmp_path).parent, tmp_path / "agent" / "sessions" / "--p--")
    assert found("01a2acb7") == [("error", "orphan-tool-result")]


def test_a_running_pi_can_link_to_the_entry_that_was_removed(tmp_path):
    path = session(tmp_path, user("first"), reply("answer"), user("second"), reply("unwanted"))
    convdoctor.repair(path, record=f"{path}:5")
    with path.open("a") as log:
        log.write(json.dumps({**user("third"), "id": "e4", "parentId": "e3"}) + "\n")
    assert branch(path) == ["e0", "e1", "e2", "e3", "e4"] and "unwanted" not in path.read_text()


def test_an_error_disproves_the_result_that_pi_makes_up(tmp_path):
    path = session(tmp_path, user("first"), reply(call("a")), user("second"))
    error = "messages.1: `tool_use` ids were found without `tool_result` blocks immediately after: a"
    assert found(path) == [] and ("error", "missing-tool-result") in found(path, error=error)


def test_missing_arguments_are_sent_as_an_empty_object(tmp_path):
    path = session(tmp_path, user("one"), reply({**call("a"), "arguments": None}), result("a", "output"))
    assert convdoctor.export(path)["messages"][1]["content"][0]["input"] == {}


def test_blank_text_and_lone_surrogates_are_not_sent(tmp_path):
    path = session(tmp_path, user("cut \ud83d"), reply(" ", "answer"))
    texts = [[block["text"] for block in message["content"]] for message in convdoctor.export(path)["messages"]]
    assert texts == [["cut "], ["answer"]]


def test_an_error_disproves_the_removal_of_lone_surrogates(tmp_path):
    path = session(tmp_path, user("cut \ud83d"))
    assert not convdoctor.scan(path).wedged
    assert convdoctor.scan(path, error="400 The request body is not valid JSON: no low surrogate in string").wedged


@pytest.mark.parametrize(("provider", "key"), [("anthropic", "messages"), ("openai", "input"), ("gemini", "contents")])
def test_a_named_provider_chooses_the_dialect(tmp_path, provider, key):
    assert key in convdoctor.export(session(tmp_path, user("one"), reply("two")), provider=provider)


@pytest.mark.parametrize(
    ("error", "version", "is_repaired"),
    [
        ("400 Duplicate item found with id msg_1. Remove duplicate items from your input and try again.", None, True),
        ("503 Service unavailable", "0.73.1", True),
        ("503 Service unavailable", "0.77.0", False),
        ("503 Service unavailable", None, False),
    ],
)
def test_an_old_pi_repeats_the_item_id_of_another_models_reply(error, version, is_repaired, tmp_path):
    thinking = {"type": "thinking", "thinking": "Let me think.", "thinkingSignature": "EqAAAA"}
    failed = reply(**GPT, stopReason="error", errorMessage=error)
    path = session(tmp_path, user("Why?"), reply(thinking, "Because."), user("Go on."), failed)
    assert convdoctor.repair(path, host_version=version).written == is_repaired
    request = convdoctor.export(path, host_version=version)
    ids = [item["id"] for item in request["input"] if "id" in item]
    assert len(set(ids)) == len(ids) == (1 if is_repaired else 2)
    assert lost_from(request, ["Why?", "Let me think.", "Because.", "Go on."]) == []
