"""What Agno, LlamaIndex and Agent Framework store in ordinary use, beyond what their fixtures have."""

import json

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from tests.helpers.cases import copy_case, query

SOUND = "UklGRiQAAABXQVZFZm10IA=="
TOLD = {"error": "400 Bad Request", "provider": "anthropic", "at_rest": 0}


def with_first_prompt(host, content, folder):
    store = copy_case(f"{host}/healthy", folder)
    if host == "agno":
        message = json.dumps({"role": "user", **content})
        query(store, "UPDATE agno_runs SET run_data = json_set(run_data, '$.messages[0]', json(?))", message)
    elif host == "llamaindex":
        blocks = json.dumps([content])
        query(store, "UPDATE llama_index_memory SET data = json_set(data, '$.blocks', json(?)) WHERE id = 1", blocks)
    else:
        first, *others = store.read_text().splitlines(keepends=True)
        store.write_text("".join([json.dumps({**json.loads(first), "contents": [content]}) + "\n", *others]))
    return store


def stored_text(host, store):
    table = {"agno": "agno_runs", "llamaindex": "llama_index_memory"}.get(host)
    return str(query(store, f"SELECT * FROM {table}")) if table else store.read_text()


@pytest.mark.parametrize(
    ("host", "content", "kept"),
    [
        ("agno", {"images": [{"id": "1", "filepath": "/srv/kiln.png"}]}, "kiln.png"),
        ("agno", {"audio": [{"id": "1", "content": SOUND}]}, SOUND),
        ("agno", {"files": [{"id": "1", "mime_type": "text/csv", "content": "day,free"}]}, "day,free"),
        ("llamaindex", {"block_type": "image", "image": None, "path": "/srv/kiln.png", "url": None}, "kiln.png"),
        ("llamaindex", {"block_type": "audio", "audio": SOUND, "format": "wav"}, SOUND),
        (
            "agent-framework",
            {"type": "data", "uri": f"data:audio/wav;base64,{SOUND}", "media_type": "audio/wav"},
            SOUND,
        ),
    ],
)
def test_a_prompt_that_is_only_unchecked_content_is_neither_empty_nor_lost(host, content, kept, tmp_path):
    store = with_first_prompt(host, content, tmp_path)
    assert [each.rule for each in convdoctor.scan(store, **TOLD).findings] == ["unexplained-rejection"]
    while convdoctor.repair(store, simplify=True, **TOLD).written:
        pass
    assert kept in stored_text(host, store)
    assert "does not check" not in stored_text(host, store)


def test_a_call_of_a_kind_that_the_layout_does_not_read_is_refused(tmp_path):
    store = copy_case("agent-framework/healthy", tmp_path)
    reply = {"type": "message", "role": "assistant", "contents": [{"type": "shell_tool_call", "call_id": "call_9"}]}
    store.write_text(store.read_text() + json.dumps(reply) + "\n")
    with pytest.raises(ConvdoctorError, match="looks like a tool call"):
        convdoctor.export(store)


def test_a_search_that_the_provider_ran_itself_is_not_refused(tmp_path):
    store = copy_case("agent-framework/healthy", tmp_path)
    search = [
        {"type": f"search_tool_{kind}", "call_id": "ws_1", "tool_name": "web_search"} for kind in ("call", "result")
    ]
    prompt, *others = store.read_text().splitlines(keepends=True)
    reply = json.loads(others.pop())
    store.write_text("".join([prompt, *others, json.dumps({**reply, "contents": search + reply["contents"]}), "\n"]))
    assert convdoctor.scan(store).exit_status(strict=True) == 0


def test_llamaindex_calls_that_older_versions_stored_without_blocks(tmp_path):
    store = copy_case("llamaindex/cut-arguments", tmp_path)
    query(store, "UPDATE llama_index_memory SET data = json_remove(data, '$.blocks[1]')")
    assert convdoctor.repair(store, at_rest=0).written
    assert json.loads(convdoctor.export(store)["messages"][1]["tool_calls"][0]["function"]["arguments"])


def test_llamaindex_archived_rows_are_not_sent(tmp_path):
    store = copy_case("llamaindex/cut-arguments", tmp_path)
    query(store, "UPDATE llama_index_memory SET status = 'archived' WHERE id <= 4")
    assert not convdoctor.scan(store, at_rest=0).wedged
