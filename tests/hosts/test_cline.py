import json
import shutil

import pytest

import convdoctor
from convdoctor.hosts.cline.compaction import prefix_hash
from tests.helpers.cases import copy_case
from tests.helpers.command import convdoctor as command
from tests.helpers.pictures import blank, encoded
from tests.helpers.stored_sessions import assert_sends, found, repaired, sent


@pytest.fixture
def store(tmp_path):
    return copy_case("cline/healthy", tmp_path)


def edit(store, change):
    change((document := json.loads(store.read_bytes()))["messages"])
    store.write_text(json.dumps(document, indent=2))


def compact(store, kept):
    messages = json.loads(store.read_bytes())["messages"]
    summary = [{"role": "user", "content": "Tides so far."}, *messages[kept:]]
    state = {"source_message_count": len(messages), "source_prefix_hash": prefix_hash(messages), "messages": summary}
    (path := store.with_name(store.name.replace("messages", "compaction"))).write_text(json.dumps(state))
    return path


UNREADABLE = {
    "NULs": lambda data: data + bytes(500),
    "torn": lambda data: data[: data.index(b"All done")],
    "torn, then NULs": lambda data: data[: data.index(b"All done")] + bytes(500),
    "torn behind the messages": lambda data: data[:-12],
    "rest of a longer file": lambda data: data + b'xt": "old"\n}',
    "raw line break": lambda data: data.replace(b"06:40\\n", b"06:40\n"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_is_an_error_that_warns_first(name, store):
    store.write_bytes(UNREADABLE[name](store.read_bytes()))
    (finding,) = convdoctor.scan(store.parent).findings
    assert finding.severity == "error" and finding.message.startswith("do not resume")
    assert "high 06:40" in repaired(store)


@pytest.mark.parametrize(
    "spoil", [lambda data: b"", lambda data: bytes(900), lambda data: data.replace(b'"c1",', b"?")]
)
def test_what_cannot_be_saved_is_left_alone(spoil, store):
    store.write_bytes(damaged := spoil(store.read_bytes()))
    assert found(store.parent) == [("error", "unreadable-record")]
    assert not convdoctor.repair(store).written and store.read_bytes() == damaged


@pytest.mark.parametrize("message", [None, 7, {"role": "assistant", "content": None}, {"role": "user", "content": 7}])
def test_a_malformed_message_stops_every_turn(message, store):
    edit(store, lambda messages: messages.append(message))
    assert found(store) == [("error", "malformed-record")]
    assert "high 06:40" in repaired(store)


def test_an_image_inside_a_result_is_shrunk_there(store):
    image = {"type": "image", "data": encoded(blank(8, 9000)), "mediaType": "image/png"}
    edit(store, lambda messages: messages[2]["content"][0]["content"][0].update(result=[image]))
    assert found(store, provider="anthropic") == [("error", "image-dimensions")]
    assert "image/png" in repaired(store, provider="anthropic")


def test_the_hash_is_the_one_that_cline_computes():
    messages = [
        {"role": "user", "content": '<user_command slash="fix">é <mode_notice>Act.</mode_notice></user_command>'},
        {"role": "user", "content": [{"type": "text", "text": '<user_input mode="act"> Tide? </user_input>'}]},
        {"role": "assistant", "content": "\ud83d", "metrics": {"cost": [0.000012, 1.5e-7, 2.0, 100.0, 0.0]}},
    ]
    assert prefix_hash(messages) == "sha256:ba82e14340fa806ac6b0e26d9efb3c6046fe47a7b2d4ff1f4af4eee8f2e1451a"


def test_only_the_compactions_copy_is_judged_and_edited(store):
    store.write_bytes(history := store.read_bytes().replace(b'"c1"', b'"functions.read:0"'))
    compact(store, kept=4)
    assert found(store, provider="anthropic") == []
    compaction = compact(store, kept=1)
    assert found(compaction, provider="anthropic") == [("error", "invalid-tool-call-id")]
    assert "Tides so far." in repaired(store, provider="anthropic") and store.read_bytes() == history


def test_another_version_is_not_held_to_this_hash(store):
    store.write_bytes(store.read_bytes().replace(b'"c1"', b'"functions.read:0"').replace(b"3.0.76", b"4.0.0"))
    last = json.loads(store.read_bytes())["messages"][-1]["id"]
    state = json.loads((compaction := compact(store, kept=4)).read_text())
    compaction.write_text(json.dumps(state | {"source_prefix_hash": "v3:1", "source_last_message_key": f"id:{last}"}))
    assert found(store, provider="anthropic") == [] and "Tides so far." in sent(store, provider="anthropic")


def test_a_stale_compaction_brings_the_whole_history_back(store):
    compact(store, kept=4)
    store.write_bytes(store.read_bytes().replace(b"06:40", b"06:41"))
    assert found(store) == [("note", "invalid-header")] and "06:41" in sent(store)


@pytest.mark.parametrize(
    ("variable", "below"),
    [("CLINE_DIR", "data/sessions"), ("CLINE_DATA_DIR", "sessions"), ("CLINE_SESSION_DATA_DIR", "")],
)
def test_a_bare_scan_finds_it_with_its_error(variable, below, store, tmp_path, monkeypatch):
    error = {"role": "assistant", "content": "Not like that", "metadata": {"displayOnly": True, "displayRole": "error"}}
    edit(store, lambda messages: messages.append(error))
    shutil.copytree(store.parent, tmp_path / "moved" / below / store.parent.name)
    monkeypatch.setenv(variable, str(tmp_path / "moved"))
    (report,) = convdoctor.scan().conversations
    assert (report.id, report.project, report.last_error) == (store.parent.name, "/home/dev/harbour", "Not like that")
    assert report.last_prompt == "When is high tide?" and "Not like that" not in sent(store)


def test_a_compaction_alone_is_not_repaired(store):
    compaction = compact(store, kept=2)
    store.unlink()
    done = command("repair", compaction)
    assert done.returncode == 2 and "Cline" in done.stderr


def test_its_logs_are_passed_over(store, tmp_path):
    (log := tmp_path / ".cline/data/logs/cline.log").parent.mkdir(parents=True)
    log.write_text(json.dumps({"messages": [{"role": "tool", "tool_call_id": "lost", "content": "x"}]}))
    report = convdoctor.scan(tmp_path)
    assert not report.failures and not report.findings and "Cline's logs" in command("scan", log).stderr


def image(data, media_type):
    return {"type": "image", "data": data, "mediaType": media_type}


CALL = {"type": "tool_use", "id": "c9", "name": "read", "input": {}}
HEALED = {
    "open call": ("assistant", CALL, "interrupted before a result"),
    "bad arguments": ("assistant", {**CALL, "input": "{cut"}, '{"rawInvalidInput": "{cut"}'),
    "lone surrogate": ("user", {"type": "text", "text": "Half \ud83d"}, "Half \ufffd"),
    "wrong image type": ("user", image("R0lGODlh", "image/jpeg"), "image/gif"),
    "huge image": ("user", image("A" * (6 << 20), "image/png"), "[media omitted"),
    "blank text": ("assistant", {"type": "text", "text": " "}, '"Before"}, {"type": "text", "text": "After"'),
    "unsigned thinking": (
        "assistant",
        {"type": "thinking", "thinking": "Hm"},
        '"Before"}, {"type": "text", "text": "After"',
    ),
}


@pytest.mark.parametrize("name", HEALED)
def test_it_heals(name, store):
    role, block, expected = HEALED[name]
    content = [{"type": "text", "text": "Before"}, block, {"type": "text", "text": "After"}]
    edit(store, lambda messages: messages.append({"role": role, "content": content}))
    assert_sends(store, [expected], provider="anthropic")
