"""A running host links its next record to the last id that it wrote, whatever a repair has done to the file since."""

import json

import pytest
from typer.testing import CliRunner

import convdoctor
from convdoctor.cli.app import build_app
from convdoctor.hostkit.json_log import plain_patches
from convdoctor.hosts.claude_code import ClaudeCode
from convdoctor.hosts.pi import Pi
from convdoctor.hosts.qwen_code import QwenCode
from tests.helpers.cases import copy_case, snapshot
from tests.helpers.command import convdoctor as command
from tests.helpers.stored_sessions import records_of, sent

LINKS = {ClaudeCode: ("uuid", "parentUuid"), Pi: ("id", "parentId"), QwenCode: ("uuid", "parentUuid")}
each_host = pytest.mark.parametrize("host", LINKS, ids=lambda host: host.name)


def last_id(host, store):
    id_key, parent_key = LINKS[host]
    return [record[id_key] for record in records_of(store) if parent_key in record][-1]


def append_turn(host, store, parent, name, minute):
    """Append a prompt and a reply in the form of the stored ones. Return the reply's id."""
    (id_key, parent_key), records = LINKS[host], records_of(store)
    for roles, text in ((["user"], f"{name} prompt"), (["assistant", "model"], f"{name} reply")):
        like = [record for record in records if record.get("message", {}).get("role") in roles][-1]
        content = {"parts": [{"text": text}]} if host is QwenCode else {"content": [{"type": "text", "text": text}]}
        id, time = text.replace(" ", "-"), f"2099-01-01T00:{minute:02}:{len(roles):02}.000Z"
        message = {**like["message"], **content, "id": id}
        record = {**like, id_key: id, parent_key: parent, "timestamp": time, "message": message}
        with store.open("a") as file:
            file.write(json.dumps(record) + "\n")
        parent = id
    return parent


def session_with_two_more_turns(host, folder):
    """Return the store, the line of its last prompt and its last id."""
    store = copy_case(f"{host.name}/healthy", folder)
    held = append_turn(host, store, append_turn(host, store, last_id(host, store), "Earlier", 1), "Poison", 2)
    return store, len(records_of(store)) - 1, held


def turns_sent(store):
    request = sent(store)
    names = ("Earlier", "Poison", "Later")
    return [name for name in names if f"{name} prompt" in request and f"{name} reply" in request]


@each_host
def test_a_turn_linked_to_the_old_last_id_keeps_the_history_through_rewind_and_undo(host, tmp_path):
    store, line, held = session_with_two_more_turns(host, tmp_path)
    assert command("rewind", store, "--to", line).returncode == 0
    append_turn(host, store, held, "Later", 3)
    assert turns_sent(store) == ["Earlier", "Later"] and "convdoctor" not in sent(store)
    assert convdoctor.scan(store).exit_status(strict=True) == 0
    assert command("undo", store).returncode == 0
    assert turns_sent(store) == ["Earlier", "Poison", "Later"]


@each_host
def test_the_gate_refuses_a_writer_that_drops_the_last_id(host, tmp_path, monkeypatch):
    store, line, _ = session_with_two_more_turns(host, tmp_path)
    before = snapshot(store.parent)
    monkeypatch.setattr(host, "write", lambda self, view, conversation, changes: plain_patches(changes))
    done = CliRunner().invoke(build_app(["rewind", "scan"]), ["rewind", str(store), "--to", str(line)])
    assert done.exit_code != 0 and "the id of the last record" in " ".join(f"{done.output} {done.exception}".split())
    assert snapshot(store.parent) == before


def test_qwens_own_rewind_may_link_to_any_removed_id(tmp_path):
    store, line, _ = session_with_two_more_turns(QwenCode, tmp_path)
    kept = records_of(store)[0]["message"]["parts"][0]["text"]
    assert command("rewind", store, "--to", line - 2).returncode == 0
    append_turn(QwenCode, store, "Earlier-reply", "Later", 3)
    assert turns_sent(store) == ["Later"] and kept in sent(store)
