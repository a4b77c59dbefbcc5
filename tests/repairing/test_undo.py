"""Undo is exact, keeps later turns, or refuses. Runs are kept until the user deletes them."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from convdoctor.journal.folders import runs_folder
from tests.helpers.cases import FIXTURES, copy_case, make_database, query, snapshot
from tests.helpers.command import convdoctor as run

TURN = b'{"role": "user", "content": "A later turn."}\n'


def test_later_lines_survive(tmp_path):
    store = copy_case("request/message-lines", tmp_path)
    before = store.read_bytes()
    convdoctor.repair(store)
    store.write_bytes(store.read_bytes() + TURN)
    convdoctor.undo(store)
    assert store.read_bytes() == before + TURN


def with_turn(text, **style):
    request = json.loads(text)
    return json.dumps({"saved": 2, **request, "messages": [*request["messages"], json.loads(TURN)]}, **style)


@pytest.mark.parametrize("style", [{"indent": 2}, {"sort_keys": True}])
@pytest.mark.parametrize("rule", ["invalid-tool-arguments", "missing-tool-result", "empty-message"])
def test_later_turns_survive_in_a_document_that_the_host_saved_again(rule, style, tmp_path):
    store = shutil.copy(FIXTURES / "rules" / rule / "broken.json", tmp_path / "chat.json")
    before = store.read_text()
    convdoctor.repair(store)
    store.write_text(with_turn(store.read_text(), **style))
    convdoctor.undo(store)
    assert json.loads(store.read_text()) == json.loads(with_turn(before))


def saved_again(messages, as_lines):
    """This is how a program saves its objects: in its own style, and with every optional key."""
    full = [{**message, "metadata": {}, "refusal": None} for message in messages]
    return "".join(json.dumps(m, sort_keys=True) + "\n" for m in full) if as_lines else json.dumps(full, indent=1)


def messages_in(store):
    text = store.read_text()
    messages = list(map(json.loads, text.splitlines())) if store.suffix == ".jsonl" else json.loads(text)
    return [{key: value for key, value in m.items() if key not in ("metadata", "refusal")} for m in messages]


def call(id, arguments="{}"):
    function = {"name": "tide", "arguments": arguments}
    return {"role": "assistant", "content": "", "tool_calls": [{"id": id, "type": "function", "function": function}]}


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": f"Result of {id}"}


def user(text):
    return {"role": "user", "content": text}


FAULTS = {
    "changed": [call("b", '{"port": "Ob'), result("b"), user("Go on")],
    "added": [call("b"), user("Go on")],
    "moved": [call("b"), user("Go on"), result("b")],
    "removed": [user("Are you there?"), {"role": "assistant", "content": None}, user("Go on")],
}


@pytest.mark.parametrize("dropped", [0, 4])
@pytest.mark.parametrize("name", ["chat.json", "chat.jsonl"])
@pytest.mark.parametrize("fault", FAULTS)
def test_undo_finds_the_records_after_the_program_saved_its_objects_again(fault, name, dropped, tmp_path):
    store, as_lines = tmp_path / name, name.endswith("l")
    reply = {"role": "assistant", "content": "Done."}
    messages = [user("First"), call("a"), result("a"), reply, user("Second"), *FAULTS[fault]]
    store.write_text("".join(json.dumps(m) + "\n" for m in messages) if as_lines else json.dumps(messages))
    assert convdoctor.repair(store, strict=True).written
    later = [reply, user("Third"), call("c"), result("c"), reply]
    store.write_text(saved_again([*messages_in(store)[dropped:], *later], as_lines))
    convdoctor.undo(store)
    assert messages_in(store) == [*messages[dropped:], *later]


def test_undo_of_an_older_run_names_the_later_one(tmp_path):
    store = tmp_path / "chat.jsonl"
    store.write_text("".join(json.dumps(m) + "\n" for m in [user("First"), *FAULTS["changed"]]))
    first = convdoctor.repair(store).run
    store.write_text(store.read_text() + json.dumps(call("c")) + "\n" + json.dumps(user("And?")) + "\n")
    second = convdoctor.repair(store).run
    said = run("undo", first).stdout
    assert said.count(f"Later repairs stay in force. To take them back too: `convdoctor undo {second}`") == 1
    assert run("undo", second).returncode == 0
    assert messages_in(store) == [user("First"), *FAULTS["changed"], call("c"), user("And?")]


def test_a_document_that_changed_where_it_was_repaired_is_not_overwritten(tmp_path):
    store = copy_case("request/wedged", tmp_path)
    convdoctor.repair(store)
    store.write_text(later := with_turn(store.read_text().replace("_invalid", "mended")))
    with pytest.raises(ConvdoctorError, match=r"rewritten since.*chat\.json\.bak"):
        convdoctor.undo(store)
    assert store.read_text() == later


def test_later_turns_survive_in_a_cell_that_holds_the_conversation(tmp_path):
    before = (FIXTURES / "rules/missing-tool-result/broken.json").read_text()
    store = make_database(tmp_path / "a.db", "CREATE TABLE chats (id INTEGER PRIMARY KEY, body)")
    query(store, "INSERT INTO chats VALUES (1, ?)", before)
    convdoctor.repair(store)
    query(store, "UPDATE chats SET body = ?", with_turn(query(store, "SELECT body FROM chats")[0][0]))
    convdoctor.undo(store)
    assert json.loads(query(store, "SELECT body FROM chats")[0][0]) == json.loads(with_turn(before))


def test_a_deleted_row_comes_back_only_while_its_key_is_free(tmp_path):
    store = make_database(
        tmp_path / "a.db",
        """CREATE TABLE owners (id INTEGER PRIMARY KEY);
        CREATE TABLE t (id INTEGER PRIMARY KEY, owner REFERENCES owners, role, content);
        INSERT INTO t VALUES (1, 7, 'user', 'Hi'), (2, 7, 'assistant', NULL)""",
    )
    convdoctor.repair(store, record="t:2")
    query(store, "INSERT INTO t (owner, role, content) VALUES (7, 'user', 'Later')")
    with pytest.raises(ConvdoctorError, match=r"\.bak"):
        convdoctor.undo(store)
    assert query(store, "SELECT id, content FROM t") == [(1, "Hi"), (2, "Later")]
    query(store, "UPDATE t SET id = 3 WHERE id = 2")
    convdoctor.undo(store)
    assert query(store, "SELECT id, content FROM t") == [(1, "Hi"), (2, None), (3, "Later")]


def test_a_torn_end_is_not_put_back_in_front_of_later_turns(tmp_path):
    store = copy_case("request/damaged-lines", tmp_path)
    before = store.read_bytes()
    convdoctor.repair(store)
    store.write_bytes(store.read_bytes() + TURN)
    assert "stays in the quarantine" in convdoctor.undo(store).notes[0]
    assert store.read_bytes() == before[: before.rindex(b"\n") + 1] + TURN


def test_a_row_that_changed_since_is_not_overwritten(tmp_path):
    store = copy_case("table/invalid-arguments", tmp_path)
    convdoctor.repair(store)
    query(store, "UPDATE conversation_log SET tool_calls = replace(tool_calls, '_invalid', 'mended')")
    before = snapshot(tmp_path)
    with pytest.raises(ConvdoctorError, match=r"has changed.*state\.db\.bak"):
        convdoctor.undo(store)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("case", ["request/wedged", "table/no-user-message"])
def test_an_undo_can_be_undone(case, tmp_path):
    store = copy_case(case, tmp_path)
    wedged = snapshot(tmp_path)
    convdoctor.repair(store, model="qwen3.5")
    repaired = snapshot(tmp_path)
    convdoctor.undo(convdoctor.undo(store).run)
    assert snapshot(tmp_path) == repaired
    convdoctor.undo(store)
    assert snapshot(tmp_path) == wedged
    with pytest.raises(ConvdoctorError, match="no repair to undo"):
        convdoctor.undo(store)


def test_repairs_are_undone_newest_first_and_only_for_the_store_named(tmp_path):
    store = copy_case("request/wedged", tmp_path)
    other = shutil.copy(store, store.with_name("other.json"))
    states = [store.read_bytes()]
    convdoctor.repair(store.parent)
    states.append(store.read_bytes())
    convdoctor.repair(store, record="/messages/4")
    with pytest.raises(ConvdoctorError, match="no repair to undo"):
        convdoctor.undo(tmp_path / "never-repaired.json")
    for state in reversed(states):
        convdoctor.undo(store)
        assert store.read_bytes() == state
    assert not convdoctor.scan(other).wedged


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("patches.json", "Harb", "Herb", "damaged"),
        ("journal.json", '"entries"', "entries", "damaged"),
        ("journal.json", '"format": 3', '"format": 99', "newer"),
    ],
)
def test_a_journal_that_cannot_be_trusted_is_refused(name, old, new, complaint, tmp_path):
    store = copy_case("request/wedged", tmp_path)
    path = runs_folder() / convdoctor.repair(store).run / name
    path.write_text(path.read_text().replace(old, new))
    repaired = store.read_bytes()
    with pytest.raises(ConvdoctorError, match=complaint):
        convdoctor.undo(store)
    assert store.read_bytes() == repaired


@pytest.mark.parametrize("specimen", sorted(path.name for path in (FIXTURES / "journals").iterdir()))
def test_runs_of_every_released_format_can_be_undone(specimen, tmp_path):
    """The specimens were written by the release that introduced their format, and never change."""
    folder = FIXTURES / "journals" / specimen
    shutil.copy(folder / "repaired.txt", tmp_path / "chat.jsonl")
    make_database(tmp_path / "state.db", (folder / "repaired.sql").read_text(encoding="utf-8"))
    stored = shutil.copytree(
        folder / "run", runs_folder() / json.loads((folder / "run/journal.json").read_text())["id"]
    )
    relocate(stored, tmp_path)
    convdoctor.undo(tmp_path)
    assert (tmp_path / "chat.jsonl").read_bytes() == (folder / "original.txt").read_bytes()
    rows = query(tmp_path / "state.db", "SELECT run_id, role, tool_call_id FROM conversation_log WHERE id IN (5, 6)")
    assert rows == [(0, "user", None), (1, "tool", "call_a2")]


def relocate(run_folder, folder):
    """A journal names its stores by absolute path, which the specimen gives as /STORES."""

    def moved(path):
        return path.read_text().replace("/STORES/", json.dumps(str(folder / "x"))[1:-2])

    old = hashlib.sha256((run_folder / "patches.json").read_bytes()).hexdigest()
    (run_folder / "patches.json").write_bytes(patches := moved(run_folder / "patches.json").encode())
    journal = moved(run_folder / "journal.json").replace(old, hashlib.sha256(patches).hexdigest())
    (run_folder / "journal.json").write_text(journal)


def test_backups_are_listed_with_sizes_and_deleted_only_on_request(tmp_path):
    store = copy_case("request/wedged", tmp_path)
    first = convdoctor.repair(store, backup_dir=tmp_path / "kept")
    undone = convdoctor.undo(store)
    listing = run("backups").stdout
    assert first.run in listing and "2 runs" in listing and " kB" in listing

    assert run("backups", "--delete").returncode == 2
    assert "0 runs" in run("backups", "--delete", "--yes", "--older-than", "1").stdout
    assert run("backups", undone.run, "--delete", "--yes").returncode == 0
    assert "repair, undone" in run("backups").stdout and (tmp_path / "kept" / first.run).exists()
    assert run("backups", store, "--delete", "--yes").returncode == 0
    assert not list(runs_folder().iterdir()) and not list((tmp_path / "kept").iterdir()) and store.exists()


def two_repaired_logs(folder):
    stores = [folder / f"chat-{name}.jsonl" for name in ("prod", "test")]
    for store in stores:
        store.write_text(f'{{"role": "user", "content": "{store.stem}"}}\n{{"role": "assistant", "content": null}}\n')
        store.write_bytes(store.read_bytes() + TURN)
    convdoctor.repair(folder, provider="openai")
    return stores


def test_deleting_one_stores_backups_keeps_the_rest_of_the_run(tmp_path, home):
    prod, test = two_repaired_logs(tmp_path)
    assert "0 runs" in run("backups", "chat", "--delete", "--yes").stdout
    assert run("backups", prod, "--delete", "--yes").returncode == 0
    assert not [path for path in home.rglob("*") if path.is_file() and b"chat-prod" in path.read_bytes()]
    with pytest.raises(ConvdoctorError, match="no repair to undo"):
        convdoctor.undo(prod)
    convdoctor.undo(test)
    assert b"null" in test.read_bytes() and b"null" not in prod.read_bytes()


def test_undo_after_a_move_names_the_backup(tmp_path):
    prod, _ = two_repaired_logs(tmp_path)
    prod.rename(tmp_path / "moved.jsonl")
    with pytest.raises(ConvdoctorError, match=r"moved or deleted.*\.bak"):
        convdoctor.undo(prod)


def test_another_users_run_hides_no_other(tmp_path, monkeypatch):
    prod, _ = two_repaired_logs(tmp_path)
    (foreign := runs_folder() / "29990101-000000-00000000").mkdir()
    access, read_bytes = os.access, Path.read_bytes

    def guarded(path):
        if path.parent == foreign:
            raise PermissionError
        return read_bytes(path)

    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != foreign and access(path, mode))
    monkeypatch.setattr(Path, "read_bytes", guarded)
    assert foreign.name in convdoctor.undo(prod).notes[0]


def write_lines(store, messages):
    store.write_text("".join(json.dumps(message) + "\n" for message in messages))


@pytest.mark.parametrize(
    "saved",
    [
        [user("Go on"), {"role": "assistant", "content": "A new chat."}, user("Fine")],
        [user("Again"), {"role": "assistant", "content": "Later."}, user("Go on"), user("Again"), user("More")],
    ],
)
def test_a_removed_record_does_not_return_to_a_turn_that_only_looks_alike(saved, tmp_path):
    store = tmp_path / "chat.jsonl"
    write_lines(store, [user("Go on"), call("b"), user("Again")])
    assert convdoctor.repair(store, quarantine=True).written
    write_lines(store, saved)
    with pytest.raises(ConvdoctorError, match="cannot be found"):
        convdoctor.undo(store)
    assert messages_in(store) == saved


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_conversation_is_found_by_its_id_among_others_that_begin_alike(is_deleted, tmp_path):
    store = tmp_path / "chats.json"
    wedged = {"id": "first", "messages": [user("Hi"), call("b"), user("Hello?")]}
    store.write_text(json.dumps([wedged, {"id": "second", "messages": [user("Other")]}]))
    assert convdoctor.repair(store, quarantine=True).written
    repaired, other = json.loads(store.read_text())
    alike = {"id": "third", "messages": repaired["messages"]}
    store.write_text(saved := json.dumps([alike, other] if is_deleted else [alike, other, repaired], indent=1))
    if is_deleted:
        with pytest.raises(ConvdoctorError):
            convdoctor.undo(store)
        assert store.read_text() == saved
    else:
        convdoctor.undo(store)
        assert json.loads(store.read_text()) == [alike, other, wedged]


def test_a_result_that_was_added_goes_although_the_program_has_given_it_an_id(tmp_path):
    store, messages = tmp_path / "chat.jsonl", [user("Hi"), call("b"), user("Hello?")]
    write_lines(store, messages)
    convdoctor.repair(store)
    first, calling, added, last = messages_in(store)
    write_lines(store, [first, calling, {**added, "id": "m7", "created_at": "2026-01-01"}, last])
    convdoctor.undo(store)
    assert messages_in(store) == messages
