import json
import pickle
import struct
import sys
from datetime import UTC, datetime

import ormsgpack
import pytest

import convdoctor
from convdoctor.errors import UnreadableStore
from tests.helpers import judge
from tests.helpers.cases import query, snapshot
from tests.helpers.command import convdoctor as command
from tests.hosts.frameworks.stores import Checkpoints, ai, extension, human, objects, opened, tool

OPEN_CALL = objects(human("Question"), ai("Looking", "a"))
WEDGED = [*OPEN_CALL, *objects(human("Again"))]
SOUND = objects(human("Question"), ai("Answer"))


@pytest.fixture
def checkpoints(store):
    return Checkpoints(store)


def found(store, **options):
    return [(f.conversation, f.rule, f.severity) for f in convdoctor.scan(store, **options).findings]


def repaired(store, **options):
    """The start of each message that is sent after the repair."""
    assert convdoctor.repair(store).exit_status() == 0
    request = convdoctor.export(store, **options)
    assert judge.objections(request) == []
    return [str(message["content"])[:9] for message in request["messages"]]


def test_only_the_newest_checkpoint_counts_and_changes(checkpoints, store):
    checkpoints.add({"messages": WEDGED}, "mended")
    checkpoints.add({"messages": SOUND}, "mended")
    checkpoints.add({"messages": WEDGED})
    checkpoints.add({"messages": WEDGED})
    older = query(store, "SELECT * FROM checkpoints WHERE checkpoint_id < '0004'")
    assert found(store) == [("chat", "missing-tool-result", "error")]
    assert repaired(store, conversation="chat") == ["Question", "Looking", "No result", "Again"]
    assert query(store, "SELECT * FROM checkpoints WHERE checkpoint_id < '0004'") == older


def test_two_channels_of_one_checkpoint_are_repaired_in_one_run(checkpoints, store):
    checkpoints.add({"messages": WEDGED, "critic": WEDGED, "log": objects(tool("z", "Seen")), "tags": ["a", "b"]})
    assert [name for name, *_ in found(store)] == ["chat", "chat#critic"]
    assert repaired(store) == repaired(store, conversation="chat#critic")


def test_a_subgraph_counts_while_it_can_run_again(checkpoints, store):
    left_behind, current = checkpoints.add({}), checkpoints.add({"messages": SOUND})
    checkpoints.add({"messages": WEDGED}, namespace="expert", metadata={"parents": {"": left_behind}})
    checkpoints.add({"messages": WEDGED}, namespace="tools:1", metadata={"parents": {"": left_behind}})
    checkpoints.add({"messages": WEDGED}, namespace="tools:2", metadata={"parents": {"": current}})
    assert [name for name, *_ in found(store)] == ["chat/expert", "chat/tools:2"]
    assert "No result" in repaired(store, conversation="chat/expert")
    assert repaired(store) == ["Question", "Answer"]


def test_a_thread_name_may_hold_the_marks_of_an_id(checkpoints, store):
    checkpoints.add({"messages": WEDGED}, "team/a#1")
    checkpoints.add({"messages": SOUND}, "team")
    assert found(store, conversation="team") == []
    assert "No result" in repaired(store, conversation="team/a#1")


def test_a_finished_result_is_salvaged_and_the_step_called_off(checkpoints, store):
    values = {"__pregel_tasks": ["task"], "branch:to:tools": None, "count": 3}
    checkpoints.add({"messages": objects(human("Question"), ai("Looking", "a", "b")), **values})
    checkpoints.write(objects(tool("b", "Real")))
    before = snapshot(store.parent)
    assert "real result" in convdoctor.scan(store).findings[-1].fix
    assert repaired(store) == ["Question", "Looking", "No result", "Real"]
    assert {**opened(checkpoints.blob())["channel_values"], "messages": 0} == {
        "messages": 0, "__pregel_tasks": [], "count": 3,
    }  # fmt: skip
    assert query(store, "SELECT * FROM writes") == []
    convdoctor.undo(store)
    assert snapshot(store.parent) == before


def test_another_turns_result_with_the_same_id_is_not_salvaged(checkpoints, store):
    checkpoints.add({"messages": objects(human("Earlier"), ai("Trimmed since", "a"))})
    checkpoints.write(objects(tool("a", "Stale")))
    checkpoints.add({"messages": WEDGED}, metadata={"source": "input"})
    assert repaired(store) == ["Question", "Looking", "No result", "Again"]


def test_a_paused_run_keeps_its_step_while_older_poison_is_repaired(checkpoints, store):
    checkpoints.add({"messages": [*WEDGED, *objects(ai("May I", "b"))], "__pregel_tasks": ["task"]})
    checkpoints.write(["May I?"], "__interrupt__")
    assert convdoctor.repair(store, strict=True).exit_status(strict=True) == 0
    values = opened(checkpoints.blob())["channel_values"]
    assert [message["type"] for message in values["messages"]] == ["human", "ai", "tool", "human", "ai"]
    assert values["__pregel_tasks"] and query(store, "SELECT channel FROM writes") == [("__interrupt__",)]


def test_an_open_call_that_may_be_a_pause_is_a_warning(checkpoints, store):
    checkpoints.add({"messages": OPEN_CALL})
    assert found(store) == [("chat", "missing-tool-result", "warning")]


@pytest.mark.parametrize(("channel", "severity"), [("count", "note"), ("__error__", "error")])
def test_a_young_step_is_running_unless_it_has_failed(channel, severity, checkpoints, store):
    checkpoints.add({"messages": OPEN_CALL}, ts=datetime.now(UTC).isoformat())
    checkpoints.write("ValueError()", channel)
    assert found(store) == [("chat", "missing-tool-result", severity)]


@pytest.mark.parametrize(("error", "is_recorded"), [("BadRequestError('Error code: 400')", True), ("Timeout()", False)])
def test_only_a_rejection_is_evidence(error, is_recorded, checkpoints, store):
    checkpoints.add({"messages": objects(human("Question"))})
    checkpoints.write(error, "__error__")
    assert (convdoctor.scan(store).conversations[0].last_error == error) == is_recorded


def test_a_delta_channel_is_reduced(checkpoints, store):
    remove = {"type": "remove", "content": "", "id": "Gone"}
    checkpoints.deltas(
        objects(tool("x", "Overwritten")),
        extension(2, ["langgraph.types", "Overwrite", {"value": objects(human("Question"), tool("y", "Gone"))}]),
        objects(ai("Draft", id="reply"))[0],
        [["user", "Again"]],
        objects(remove, ai("Looking", "a", id="reply")),
    )
    assert repaired(store) == ["Question", "Looking", "No result", "Again"]


def test_dropping_a_replaced_message_does_not_bring_back_the_old_one(checkpoints, store):
    checkpoints.deltas(objects(human("Question"), tool("x", "Old")), objects({**tool("x", "New"), "id": "Old"}))
    convdoctor.repair(store, quarantine=True)
    assert repaired(store) == ["Question"]


def test_a_snapshot_is_edited_in_place(checkpoints, store):
    checkpoints.add({"messages": extension(7, OPEN_CALL)})
    checkpoints.write({"role": "user", "content": "Again"})
    checkpoints.add({})
    assert repaired(store) == ["Question", "Looking", "No result", "Again"]


def test_a_delta_channel_that_lost_an_ancestor(checkpoints, store):
    checkpoints.deltas(SOUND, objects(human("Again")))
    query(store, "DELETE FROM checkpoints WHERE checkpoint_id = '0001'")
    assert found(store) == [("chat", "dangling-parent", "warning")]


def test_a_misplaced_result_moves_with_its_bytes(checkpoints, store):
    (result,) = objects(tool("a", "Real") | {"artifact": extension(0, ["decimal", "Decimal", "1.10"])})
    checkpoints.add({"messages": [*WEDGED, result]})
    assert repaired(store) == ["Question", "Looking", "Real", "Again"]
    assert ormsgpack.packb(result) in checkpoints.blob()


def test_json_checkpoints(checkpoints, store):
    def constructed(name, fields):
        kwargs = {key: value for key, value in fields.items() if key != "type"}
        return {"lc": 1, "type": "constructor", "id": ["langchain_core", "messages", name], "kwargs": kwargs}

    messages = [constructed("HumanMessage", human("Question")), constructed("AIMessage", ai("Looking", "a"))]
    messages.append(constructed("HumanMessage", human("Again")))
    checkpoints.add_blob("json", b'{"channel_values": {"price": 1.10, "messages": %b}}' % json.dumps(messages).encode())
    assert repaired(store) == ["Question", "Looking", "No result", "Again"]
    assert b"1.10" in checkpoints.blob()
    assert json.loads(checkpoints.blob())["channel_values"]["messages"][2]["id"][-1] == "ToolMessage"


def test_messages_of_a_providers_own_client(checkpoints, store):
    call = {"id": "a", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    checkpoints.add({"turns": [{"role": "user", "content": "Question"}, {"role": "assistant", "tool_calls": [call]}]})
    convdoctor.repair(store, strict=True)
    assert opened(checkpoints.blob())["channel_values"]["turns"][2].keys() == {"role", "tool_call_id", "content"}


def test_a_blob_that_would_not_pack_the_same_is_declined(checkpoints, store):
    blob = ormsgpack.packb({"channel_values": {"messages": WEDGED, "score": 0.5}})
    narrow = blob.replace(b"\xcb" + struct.pack(">d", 0.5), b"\xca" + struct.pack(">f", 0.5))
    checkpoints.add_blob("msgpack", narrow)
    result = convdoctor.repair(store)
    assert result.exit_status() == 1 and "alter bytes" in result.conversations[0].declined[0]
    assert checkpoints.blob() == narrow


class Marker:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize(("encoding", "word"), [("pickle", "pickled"), ("msgpack+aes", "encrypted")])
def test_a_closed_thread_is_refused_and_the_others_are_read(encoding, word, checkpoints, store):
    marker = store.with_name("unpickled")
    checkpoints.add_blob(encoding, pickle.dumps(Marker(marker)), "a-closed")
    checkpoints.add({"messages": WEDGED})
    done = command("scan", store)
    assert done.returncode == 2 and word in done.stdout + done.stderr and "missing-tool-result" in done.stdout
    assert convdoctor.repair(store, conversation="chat").exit_status() == 0
    assert not marker.exists()


def test_a_closed_thread_does_not_stop_the_repair_of_the_store(checkpoints, store):
    checkpoints.add_blob("pickle", pickle.dumps(None), "a-closed")
    checkpoints.add({"messages": WEDGED})
    result = convdoctor.repair(store)
    assert result.written and [list(failure.causes) for failure in result.failures] == [["a-closed"]]
    assert not convdoctor.scan(store).wedged


def test_a_transcript_kept_elsewhere_is_refused(checkpoints, store):
    checkpoints.add({"messages": extension(8, ["transcript", 3])})
    with pytest.raises(UnreadableStore, match="kept elsewhere"):
        convdoctor.scan(store)


def test_stored_classes_are_not_imported(checkpoints, store):
    state = extension(5, ["colorsys", "rgb_to_hls", {}, "model_validate_json"])
    sys.modules.pop("colorsys", None)
    checkpoints.add({"messages": WEDGED, "state": [state]})
    assert "No result" in repaired(store)
    assert "colorsys" not in sys.modules and ormsgpack.packb(state) in checkpoints.blob()


def test_a_checkpoint_cut_anywhere_is_never_clean(checkpoints, store):
    checkpoints.add({"messages": SOUND})
    checkpoints.add({"messages": WEDGED})
    blob = checkpoints.blob()
    for end in range(0, len(blob), 23):
        query(store, "UPDATE checkpoints SET checkpoint = ? WHERE checkpoint_id = '0002'", blob[:end])
        assert found(store) == [("chat", "unreadable-record", "error")]
    assert repaired(store) == ["Question", "Answer"]


def test_an_item_that_is_no_message(checkpoints, store):
    checkpoints.add({"messages": [*SOUND, ormsgpack.Ext(5, b"\xc1")]})
    assert found(store) == [("chat", "malformed-record", "error")]
    assert repaired(store) == ["Question", "Answer"]


@pytest.mark.parametrize(("integration", "rules"), [("langchain_create_agent", []), (None, ["missing-tool-result"])])
def test_create_agent_answers_an_unparsed_call_itself(integration, rules, checkpoints, store):
    reply = ai("Looking", invalid_tool_calls=[{"id": "a", "name": "read", "args": '{"pa'}])
    checkpoints.add(
        {"messages": objects(human("Question"), reply, human("Again"))}, metadata={"ls_integration": integration}
    )
    assert sorted(rule for _, rule, _ in found(store)) == ["invalid-tool-arguments", *rules]
    assert len(repaired(store)) == 4
