"""What works without the journal of the machine that made the repair, and what `run` leaves for `scan`."""

import json
import shutil
import sys

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from convdoctor.options import ExactId
from tests.helpers import command
from tests.helpers.cases import copy_case, query, snapshot
from tests.helpers.postgres import running_server
from tests.helpers.systems import IS_WINDOWS, set_home
from tests.provider import Provider, rejection

TABLE = "table/notification-between-call-and-result"


@pytest.mark.parametrize("name", ["request/wedged", "autolith/wedged", TABLE])
@pytest.mark.parametrize("is_store_moved", [False, True])
def test_the_backup_folder_is_enough_to_undo_on_another_machine(name, is_store_moved, tmp_path, monkeypatch):
    store = copy_case(name, tmp_path / "first")
    before = list(snapshot(tmp_path / "first").values())
    convdoctor.repair(store, backup_dir=tmp_path / "volume")
    set_home(monkeypatch, tmp_path / "other-home")
    volume, folder, where = shutil.move(tmp_path / "volume", tmp_path / "mounted"), tmp_path / "first", []
    if is_store_moved:
        (journal,) = tmp_path.glob("mounted/*/journal.json")
        old = json.loads(journal.read_text())["entries"][0]["store"]
        folder = folder.rename(tmp_path / "second")
        assert "--store" in command.convdoctor("undo", volume).stderr
        where = ["--store", old.replace("first", "second")]
    done = command.convdoctor("undo", volume, *where)
    assert done.returncode == 0, done.stderr
    assert sorted(map(repr, snapshot(folder).values())) == sorted(map(repr, before))
    assert "no repair to undo" in command.convdoctor("undo", volume, *where).stderr


def test_deleting_a_run_empties_its_backup_folder(tmp_path):
    store = copy_case("request/wedged", tmp_path)
    convdoctor.repair(store, backup_dir=tmp_path / "volume")
    assert command.convdoctor("backups", "--delete", "--yes", store).returncode == 0
    assert not list((tmp_path / "volume").iterdir())


def test_a_database_is_known_however_its_url_is_spelled():
    calls = '[{"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{"}}]'
    script = (
        "CREATE TABLE messages(id serial PRIMARY KEY, session_id text, role text, content text,"
        " tool_calls text, tool_call_id text);"
        "INSERT INTO messages(session_id, role, content, tool_calls, tool_call_id) VALUES"
        f" ('s', 'user', 'Go', NULL, NULL), ('s', 'assistant', NULL, '{calls}', NULL), ('s', 'tool', 'x', NULL, 'c1');"
        "CREATE ROLE app LOGIN; GRANT ALL ON messages TO app"
    )
    with running_server("trust") as server:
        database = server.create(script)
        one, other = server.url(database), server.url(database, "app", None)
        assert convdoctor.repair(one).written
        assert convdoctor.scan(other).conversations[0].after_repair == "not-retried"
        convdoctor.undo(other)
        assert convdoctor.scan(one).wedged
        with pytest.raises(ConvdoctorError, match="no repair to undo"):
            convdoctor.undo(one)


def test_undo_takes_listed_ids_whole_and_names_those_that_it_lacks(tmp_path):
    store = copy_case(TABLE, tmp_path)
    (repaired,) = [each.id for each in convdoctor.repair(store).conversations if each.steps]
    with pytest.raises(ConvdoctorError, match="no repair to undo"):
        convdoctor.undo(store, conversation=[ExactId(repaired[:-1])])
    assert query(store, "SELECT 1") and not convdoctor.scan(store).wedged
    done = command.convdoctor("undo", store, "--conversations-from", "-", stdin=f"gone\n{repaired}\n".encode())
    assert done.returncode == 2 and "gone" in done.stderr and convdoctor.scan(store).wedged


def claude_log(folder, turns, version="2.1.358"):
    """A turn is a role and its content, or "error" and the provider's words."""
    lines = []
    for number, (role, content) in enumerate(turns):
        message = {"role": role, "content": content}
        record = {"type": role, "uuid": f"u{number}", "parentUuid": f"u{number - 1}" if number else None}
        if role == "error":
            record |= {"type": "assistant", "isApiErrorMessage": True}
            text = [{"type": "text", "text": f"API Error: 400 {content}"}]
            message = {"role": "assistant", "model": "<synthetic>", "content": text}
        elif role == "assistant":
            message |= {"model": "claude-sonnet-4-5", "id": f"msg_{number}"}
        envelope = {"sessionId": "s1", "version": version, "timestamp": f"2001-01-01T00:00:{number:02}.000Z"}
        lines.append(json.dumps({**record, **envelope, "message": message}) + "\n")
    (folder / "s1.jsonl").write_text("".join(lines))
    return folder / "s1.jsonl"


def exchange(id):
    call = {"type": "tool_use", "id": id, "name": "Read", "input": {}}
    result = {"type": "tool_result", "tool_use_id": id, "content": "SECRET milk"}
    return [("user", "Read the SECRET notes"), ("assistant", [call]), ("user", [result])]


BAD_ID = "messages.1.content.0.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
ORPHAN = "messages.2.content.0: unexpected `tool_use_id` found in `tool_result` blocks: toolu_1."
REPLY = ("assistant", [{"type": "text", "text": "Milk."}])


def test_a_cured_error_is_not_failing_without_the_journal(tmp_path, monkeypatch):
    store = claude_log(tmp_path, [*exchange("functions.Read:0"), ("error", BAD_ID)])
    convdoctor.repair(store)
    set_home(monkeypatch, tmp_path / "other-home")
    (conversation,) = convdoctor.scan(store).conversations
    assert (conversation.is_failing, conversation.after_repair) == (False, "not-retried")


@pytest.mark.parametrize("error", [ORPHAN, "Upstream said no"])
def test_an_error_that_the_store_never_explained_is_still_failing(error, tmp_path):
    store = claude_log(tmp_path, [*exchange("toolu_1"), ("error", error)])
    assert convdoctor.scan(store).conversations[0].is_failing


POST = (
    "import os, sys, urllib.request as r; "
    "r.urlopen(r.Request(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', sys.argv[1].encode())).read()"
)
THINKING = ("assistant", [{"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}, *REPLY[1]])
BAD_SIGNATURE = "messages.1.content.0: Invalid `signature` in `thinking` block"


def test_a_rejected_record_that_undo_puts_back_is_reported_until_the_next_reply(tmp_path):
    failed = [("user", "Go"), THINKING, ("user", "More"), ("error", BAD_SIGNATURE)]
    store = claude_log(tmp_path, failed)
    (tmp_path / "later").mkdir()

    def add_turn(number):
        turns = [*failed, *[("user", "And?"), ("assistant", [{"type": "text", "text": f"Reply {number}."}])] * number]
        lines = claude_log(tmp_path / "later", turns).read_text().splitlines(keepends=True)
        store.write_text(store.read_text() + "".join(lines[-2:]))

    assert convdoctor.repair(store).written
    add_turn(1)
    assert not convdoctor.scan(store).wedged
    convdoctor.undo(store)
    assert [finding.rule for finding in convdoctor.scan(store).wedged[0].findings] == ["invalid-thinking-signature"]
    assert convdoctor.repair(store).written and not convdoctor.scan(store).wedged
    convdoctor.undo(store)
    add_turn(2)
    assert not convdoctor.scan(store).wedged


def test_backups_lists_a_backup_folder_from_another_home(tmp_path, monkeypatch):
    run = convdoctor.repair(copy_case("request/wedged", tmp_path), backup_dir=tmp_path / "volume").run
    set_home(monkeypatch, tmp_path / "other-home")
    assert run in command.convdoctor("backups", tmp_path / "volume").stdout


SEEN_BY_RUN = {
    "visible": (exchange("functions.Read:0"), "functions.Read:0", BAD_ID),
    "invisible": (
        [("user", "A SECRET"), THINKING, ("user", "More")],
        "c2lnbmVk",
        "messages.1.content.0: Invalid `signature` in `thinking` block",
    ),
}


@pytest.mark.skipif(IS_WINDOWS, reason="the request is passed as an argument")
@pytest.mark.parametrize("name", SEEN_BY_RUN)
def test_a_reply_that_needed_a_cure_is_no_proof_that_the_store_is_sound(name, tmp_path, home):
    turns, poison, error = SEEN_BY_RUN[name]
    store = claude_log(tmp_path, [*turns, REPLY], version="2.1.999")
    assert not convdoctor.scan(store).wedged
    body = {"model": "claude-sonnet-4-5", "messages": [{"role": role, "content": content} for role, content in turns]}
    with Provider() as provider:
        provider.use(lambda seen: rejection(error) if poison.encode() in seen.raw else None)
        words = ["run", "--", sys.executable, "-c", POST, json.dumps(body)]
        assert command.convdoctor(*words, env={"ANTHROPIC_BASE_URL": provider.url}).returncode == 0
    (evidence,) = home.rglob("rejections.json")
    assert "SECRET" not in evidence.read_text() and poison not in evidence.read_text()
    assert convdoctor.scan(store).wedged
    convdoctor.repair(store)
    assert poison not in store.read_text() and not convdoctor.scan(store).findings
