"""Each refusal of the gate, provoked by a host whose writer is wrong."""

import json

import pytest

import convdoctor
from convdoctor.hosts.general.request import Request
from convdoctor.model.changes import BytePatch
from tests.helpers.cases import make_database
from tests.helpers.command import convdoctor as run


def use(id, name, arguments):
    return {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": name, "input": arguments}]}


def said(role, text):
    return {"role": role, "content": text}


MESSAGES = [
    said("user", "Read the first file"),
    use("toolu_1", "read", {"path": "a.txt"}),
    said("user", [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "Figs", "is_error": False}]),
    said("assistant", "It lists figs") | {"remark": "a note that is never sent"},
    said("user", "And the second"),
    use("toolu_2", "read", {"path": "b.txt"}),
    said("user", "Any news?"),
]


def write_log(folder, messages=MESSAGES):
    store = folder / "chat.jsonl"
    store.write_text("".join(json.dumps(message) + "\n" for message in messages))
    return store


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b'"a.txt"', b'"z.txt"', "no longer send"),
        (b'"read"', b'"wipe"', "no longer send"),
        (b'"is_error": false', b'"is_error": true', "no longer send"),
        (b'"assistant", "content": "It', b'"user", "content": "It', "no longer send"),
        (b'"a note that is never sent"', b'""', "does not name"),
    ],
)
def test_a_writer_that_strays_is_held_back(old, new, reason, tmp_path, monkeypatch):
    store = write_log(tmp_path)
    before, write = store.read_bytes(), Request.write

    def straying(host, view, conversation, changes):
        return [*write(host, view, conversation, changes), BytePatch(str(store), before.index(old), old, new)]

    monkeypatch.setattr(Request, "write", straying)
    result = convdoctor.repair(store, provider="anthropic")
    assert reason in result.conversations[0].declined[0]
    assert (result.exit_status(), store.read_bytes()) == (1, before)


def test_a_writer_that_changes_nothing_does_not_settle(tmp_path, monkeypatch):
    store = write_log(tmp_path)
    monkeypatch.setattr(Request, "write", lambda *_: [BytePatch(str(store), 0, b"", b"")])
    assert "still needed changes after" in convdoctor.repair(store, provider="anthropic").conversations[0].declined[0]


def test_most_of_a_conversation_goes_only_when_it_is_named(tmp_path):
    orphans = [{"role": "tool", "tool_call_id": f"call_{n}", "content": f"Output {n}"} for n in range(6)]
    store = write_log(tmp_path, [said("user", "Go"), *orphans, said("user", "Well?")])
    result = convdoctor.repair(store, provider="openai", quarantine=True)
    assert not result.written and "6 of its 8 parts" in result.conversations[0].declined[0]
    assert convdoctor.repair(store, provider="openai", quarantine=True, record="2").written


def test_text_that_goes_with_a_row_is_in_the_diff(tmp_path):
    store = make_database(
        tmp_path / "chat.db",
        """CREATE TABLE messages (id INTEGER PRIMARY KEY, role, content, remark);
        INSERT INTO messages VALUES (1, 'user', 'Go', NULL), (2, 'assistant', 'Gone', 'Flagged by the night shift'),
            (3, 'user', 'Again', NULL), (4, 'assistant', 'Done', NULL)""",
    )
    assert "- Flagged by the night shift" in run("repair", store, "--record", "messages:2").stdout
