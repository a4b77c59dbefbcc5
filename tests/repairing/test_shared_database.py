"""Many conversations in one database, of which some are special: refused, similarly named, or in another time zone."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from tests.helpers import command
from tests.helpers.cases import snapshot
from tests.helpers.postgres import running_server
from tests.helpers.systems import set_home

TABLE = """CREATE TABLE messages(id integer PRIMARY KEY, session_id text, role text, content text, tool_calls text,
    tool_call_id text, created_at timestamp DEFAULT CURRENT_TIMESTAMP);"""
MANY = [f"held-{number}" for number in range(9)]


@pytest.fixture(scope="module")
def server():
    with running_server("trust") as running:
        yield running


def script_for(wedged, sound=()):
    rows = []
    for id in (*wedged, *sound):
        function = {"name": "f", "arguments": "{" if id in wedged else "{}"}
        calls = json.dumps([{"id": "c1", "type": "function", "function": function}])
        rows += [f"'{id}', 'user', 'Go', NULL, NULL", f"'{id}', 'assistant', NULL, '{calls}', NULL"]
        rows += [f"'{id}', 'tool', 'x', NULL, 'c1'"]
    values = ", ".join(f"({number}, {row})" for number, row in enumerate(rows, 1))
    return f"{TABLE} INSERT INTO messages(id, session_id, role, content, tool_calls, tool_call_id) VALUES {values};"


def sqlite_with(folder, script):
    with closing(sqlite3.connect(folder / "app.db")) as connection:
        connection.executescript(script)
    return str(folder / "app.db")


def wedged_in(store):
    return sorted(conversation.id for conversation in convdoctor.scan(store).wedged)


@pytest.mark.parametrize(("action", "held"), [("ABORT", MANY), ("ROLLBACK", ["held"])])
def test_sqlite_refusing_some_conversations_does_not_stop_the_others(action, held, tmp_path):
    trigger = f"""CREATE TRIGGER hold BEFORE UPDATE ON messages WHEN old.session_id LIKE 'held%'
        BEGIN SELECT RAISE({action}, 'legal hold'); END;"""
    store = sqlite_with(tmp_path, script_for(["a", *held, "z"]) + trigger)
    done = command.convdoctor("repair", store)
    assert done.returncode == 2 and "legal hold" in done.stderr and "Nothing was written" not in done.stderr
    assert all(f"Left out {id}: the database refuses" in done.stdout for id in held)
    assert wedged_in(store) == held
    convdoctor.undo(store)
    assert wedged_in(store) == ["a", *held, "z"]


def test_a_refusal_of_all_that_a_limit_chose_names_them(tmp_path):
    trigger = "CREATE TRIGGER t BEFORE UPDATE ON messages WHEN old.session_id = 'a' BEGIN SELECT RAISE(ABORT, 'x'); END"
    store = sqlite_with(tmp_path, script_for(["a", "b"]) + trigger)
    assert "--limit chose only a" in command.convdoctor("repair", store, "--limit", "1").stderr
    command.convdoctor("repair", store, "--limit", "2")
    assert wedged_in(store) == ["a"]


def test_a_trigger_that_ignores_a_write_does_not_stop_the_others(tmp_path):
    trigger = "CREATE TRIGGER hold BEFORE UPDATE ON messages WHEN old.session_id = 'b' BEGIN SELECT RAISE(IGNORE); END"
    store = sqlite_with(tmp_path, script_for(["a", "b", "c"]) + trigger)
    assert convdoctor.repair(store).exit_status() == 2 and wedged_in(store) == ["b"]


@pytest.mark.parametrize(
    "rule",
    [
        "ALTER TABLE messages ADD CHECK (session_id NOT LIKE 'held%' OR length(tool_calls) < 90)",
        """CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'legal hold'; END $$;
        CREATE TRIGGER hold BEFORE UPDATE ON messages FOR EACH ROW WHEN (old.session_id LIKE 'held%')
        EXECUTE FUNCTION hold()""",
        """CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ASSERT false; END $$;
        CREATE TRIGGER hold BEFORE UPDATE ON messages FOR EACH ROW WHEN (old.session_id LIKE 'held%')
        EXECUTE FUNCTION hold()""",
        """CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN old; END $$;
        CREATE TRIGGER hold BEFORE UPDATE ON messages FOR EACH ROW WHEN (old.session_id LIKE 'held%')
        EXECUTE FUNCTION hold()""",
        """ALTER TABLE messages ENABLE ROW LEVEL SECURITY; CREATE POLICY r ON messages FOR SELECT USING (true);
        CREATE POLICY w ON messages FOR UPDATE USING (session_id NOT LIKE 'held%')""",
        """CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'legal hold'; END $$;
        CREATE CONSTRAINT TRIGGER hold AFTER UPDATE ON messages DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
        WHEN (old.session_id LIKE 'held%') EXECUTE FUNCTION hold()""",
    ],
    ids=["constraint", "trigger", "assertion", "ignored", "policy", "deferred"],
)
def test_postgres_refusing_some_conversations_does_not_stop_the_others(rule, server, request):
    role = request.node.callspec.id + "_user"
    grant = f"CREATE ROLE {role} LOGIN; GRANT ALL ON messages TO {role};"
    database = server.create(script_for(["a", *MANY, "z"]) + grant + rule)
    result = convdoctor.repair(server.url(database, role, None))
    assert result.written and result.exit_status() == 2
    reasons = [each.declined[0] for each in result.conversations if each.postponed]
    assert len(reasons) == len(MANY) and all(why.startswith("the database refuses its repair (") for why in reasons)
    assert wedged_in(server.url(database)) == MANY


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Tokyo"])
def test_since_allows_for_the_time_zone_of_the_database(zone, server):
    in_zone = (
        f"DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET timezone = %L', current_database(), '{zone}'); END $$;"
    )
    aged = "UPDATE messages SET created_at = created_at - interval '3 hours' WHERE session_id = 'old'"
    url = server.url(server.create(f"{in_zone} SET timezone = '{zone}'; {script_for(['new', 'old'])} {aged}"))
    found = json.loads(command.convdoctor("scan", url, "--since", "1h", "--format", "json").stdout)
    assert [conversation["id"] for conversation in found["conversations"]] == ["new"]


@pytest.mark.parametrize(("stored", "shown"), [("14:00:00", "14:00 (no time zone"), ("14:00:00+02:00", "12:00 UTC")])
def test_a_time_is_called_utc_only_if_its_zone_is_stored(stored, shown, tmp_path):
    store = sqlite_with(tmp_path, script_for(["a"]) + f"UPDATE messages SET created_at = '2026-01-02 {stored}'")
    assert f"2026-01-02 {shown}" in command.convdoctor("show", store).stdout


def test_repair_with_nothing_recent_has_nothing_to_repair(tmp_path):
    store = sqlite_with(tmp_path, script_for(["a"]) + "UPDATE messages SET created_at = '2001-01-01 00:00:00'")
    done = command.convdoctor("repair", store, "--since", "1h")
    assert done.returncode == 0 and "Nothing to repair" in done.stdout


def test_undo_does_not_take_a_sound_conversations_id_for_the_start_of_another(tmp_path):
    store = sqlite_with(tmp_path, script_for(["421"], sound=["42"]))
    convdoctor.repair(store)
    with pytest.raises(ConvdoctorError, match="no repair to undo"):
        convdoctor.undo(store, conversation="42")
    assert wedged_in(store) == []


def test_undo_prefers_a_whole_id_in_an_older_run(tmp_path):
    store = sqlite_with(tmp_path, script_for(["42", "421"]))
    convdoctor.repair(store, conversation="42")
    convdoctor.repair(store)
    convdoctor.undo(store, conversation="42")
    assert wedged_in(store) == ["42"]


def test_a_list_of_ids_is_undone_through_several_runs(tmp_path):
    store = sqlite_with(tmp_path, script_for(["a", "b", "c"]))
    convdoctor.repair(store, limit=1)
    convdoctor.repair(store)
    done = command.convdoctor("undo", store, "--conversations-from", "-", stdin=b"a\nb\nc\n")
    assert done.returncode == 0 and wedged_in(store) == ["a", "b", "c"]


def test_each_refused_conversation_has_its_own_reason(tmp_path):
    triggers = "".join(
        f"CREATE TRIGGER {id} BEFORE UPDATE ON messages WHEN old.session_id = '{id}' "
        f"BEGIN SELECT RAISE(ABORT, '{id} is frozen'); END;"
        for id in ("b", "c")
    )
    done = command.convdoctor("repair", sqlite_with(tmp_path, script_for(["a", "b", "c"]) + triggers))
    for id in ("b", "c"):
        (line,) = [line for line in done.stdout.splitlines() if line.startswith(f"Left out {id}")]
        assert f"{id} is frozen" in line


def test_conversations_that_changed_do_not_stop_the_undo_of_the_others(tmp_path):
    store = sqlite_with(tmp_path, script_for(["a", *MANY, "z"]))
    convdoctor.repair(store)
    edit = "UPDATE messages SET tool_calls = replace(tool_calls, '{}', '{}') WHERE session_id LIKE 'held%'"
    sqlite_with(tmp_path, edit.format("_invalid", "_edited"))
    done = command.convdoctor("undo", store)
    assert done.returncode == 2 and "Nothing was written" not in done.stderr
    assert all(f"conversation {id} cannot be undone" in done.stderr for id in MANY)
    assert wedged_in(store) == ["a", "z"]

    sqlite_with(tmp_path, edit.format("_edited", "_invalid"))
    convdoctor.undo(store)
    assert wedged_in(store) == ["a", *MANY, "z"]


def test_the_library_raises_after_a_partial_undo(tmp_path):
    store = sqlite_with(tmp_path, script_for(["a", "b"]))
    convdoctor.repair(store)
    sqlite_with(tmp_path, "DELETE FROM messages WHERE session_id = 'b'")
    with pytest.raises(ConvdoctorError, match="undid the others, and left 1 conversation repaired"):
        convdoctor.undo(store)
    assert wedged_in(store) == ["a"]


def test_a_rewritten_file_does_not_stop_the_undo_of_its_folder(tmp_path):
    wedged = json.dumps([{"role": "user", "content": "Go"}, {"role": "tool", "tool_call_id": "c1", "content": "x"}])
    for name in ("a.json", "b.json"):
        (tmp_path / name).write_text(wedged)
    convdoctor.repair(tmp_path)
    (tmp_path / "b.json").write_text("[]")
    done = command.convdoctor("undo", tmp_path)
    assert done.returncode == 2 and "b.json" in done.stderr
    assert [(tmp_path / name).read_text() for name in ("a.json", "b.json")] == [wedged, "[]"]


@pytest.mark.parametrize(("given", "other"), [("3", "30"), ("chat-3", "chat-30")])
def test_a_number_is_not_taken_for_the_start_of_another_number(given, other, tmp_path):
    store = sqlite_with(tmp_path, script_for([other]))
    for name in ("repair", "rewind"):
        assert command.convdoctor(name, store, "--conversation", given).returncode == 2
    assert wedged_in(store) == [other]
    convdoctor.repair(store)
    assert command.convdoctor("undo", store, "--conversation", given).returncode == 2


@pytest.mark.parametrize(("given", "whole"), [("9b3", "9b3f41"), ("14155550", "14155550123")])
def test_other_prefixes_still_find_their_conversation(given, whole, tmp_path):
    assert convdoctor.repair(sqlite_with(tmp_path, script_for([whole])), conversation=given).written


def test_spaces_around_a_listed_id_are_kept_if_an_id_has_them(tmp_path):
    store = sqlite_with(tmp_path, script_for([" a", "a", "b"]))
    (tmp_path / "ids").write_text(" a\n b\n")  # psql puts a space before each value.
    command.convdoctor("repair", store, "--conversations-from", tmp_path / "ids")
    assert wedged_in(store) == ["a"]
    assert command.convdoctor("undo", store, "--conversations-from", tmp_path / "ids").returncode == 0
    assert wedged_in(store) == [" a", "a", "b"]


def test_two_people_undo_from_one_backup_folder(tmp_path, monkeypatch):
    store, volume = sqlite_with(tmp_path, script_for(["a", "b"])), tmp_path / "volume"
    convdoctor.repair(store, backup_dir=volume)
    for person, ids, wedged in [("second", "a", ["a"]), ("third", (), ["a", "b"])]:
        set_home(monkeypatch, tmp_path / person)
        convdoctor.undo(volume, conversation=ids)
        assert wedged_in(store) == wedged


def test_a_folder_of_stores_is_undone_after_it_has_moved(tmp_path):
    history = [{"role": "user", "content": "Go"}, {"role": "tool", "tool_call_id": "c9", "content": "x"}]
    (tmp_path / "first/chats").mkdir(parents=True)
    for name in ("a", "b"):
        (tmp_path / f"first/chats/{name}.json").write_text(json.dumps(history))
    before = list(snapshot(tmp_path / "first").values())
    assert convdoctor.repair(tmp_path / "first", backup_dir=tmp_path / "volume").written
    moved = shutil.move(tmp_path / "first", tmp_path / "second")
    assert command.convdoctor("undo", tmp_path / "volume", "--store", moved).returncode == 0
    assert list(snapshot(tmp_path / "second").values()) == before


def test_a_file_of_nul_bytes_in_a_folder_is_named(tmp_path):
    sqlite_with(tmp_path, script_for([], sound=["a"]))
    (tmp_path / "chat.json").write_bytes(bytes(4096))
    done = command.convdoctor("scan", tmp_path)
    assert done.returncode == 2 and "chat.json: is filled with NUL bytes" in done.stderr


@pytest.mark.parametrize("content", ["", '[{"ro'])
def test_a_nearly_empty_file_in_a_folder_is_named(content, tmp_path):
    sqlite_with(tmp_path, script_for([], sound=["a"]))
    (tmp_path / "chat.json").write_text(content)
    done = command.convdoctor("scan", tmp_path)
    assert done.returncode == 0 and "chat.json" in done.stdout


def tenant(folder, ids):
    folder.mkdir()
    return sqlite_with(folder, script_for(ids))


def test_undo_with_a_store_takes_that_stores_run_from_a_shared_folder(tmp_path):
    one, other = tenant(tmp_path / "eu", ["a"]), tenant(tmp_path / "us", ["a"])
    for store in (one, other):
        convdoctor.repair(store, backup_dir=tmp_path / "volume")
    assert command.convdoctor("undo", tmp_path / "volume", "--store", one).returncode == 0
    assert "no repair to undo" in command.convdoctor("undo", tmp_path / "volume", "--store", one).stderr
    assert (wedged_in(one), wedged_in(other)) == (["a"], [])


def test_a_moved_store_is_not_guessed_among_several(tmp_path):
    stores = [tenant(tmp_path / name, ["a"]) for name in ("eu", "us")]
    runs = [convdoctor.repair(store, backup_dir=tmp_path / "volume").run for store in stores]
    moved = shutil.move(stores[0], tmp_path / "moved.db")
    assert "any of several stores" in command.convdoctor("undo", tmp_path / "volume", "--store", moved).stderr
    assert command.convdoctor("undo", tmp_path / "volume" / runs[0], "--store", moved).returncode == 0
    assert wedged_in(moved) == ["a"]


def test_rows_are_not_put_into_a_database_that_lacks_their_conversation(tmp_path):
    one, other = tenant(tmp_path / "eu", ["eu-1"]), tenant(tmp_path / "us", ["us-1"])
    convdoctor.repair(one)
    run = convdoctor.repair(other).run
    done = command.convdoctor("undo", run, "--store", one)
    assert done.returncode == 2 and "no conversation us-1" in done.stderr and wedged_in(one) == []


def test_an_undo_on_a_copy_leaves_the_original_undoable(tmp_path):
    store, volume = sqlite_with(tmp_path, script_for(["a", "b"])), tmp_path / "volume"
    convdoctor.repair(store, backup_dir=volume)
    copy = shutil.copy(store, tmp_path / "copy.db")
    for chosen, wedged in [(["--conversation", "a"], ["a"]), ([], ["a", "b"])]:
        assert command.convdoctor("undo", volume, "--store", copy, *chosen).returncode == 0
        assert (wedged_in(copy), wedged_in(store)) == (wedged, [])
    convdoctor.undo(store)
    assert wedged_in(store) == ["a", "b"]


def test_whoever_repaired_sees_a_colleagues_undo(tmp_path, monkeypatch):
    store, volume = sqlite_with(tmp_path, script_for(["a", "b"])), tmp_path / "volume"
    set_home(monkeypatch, tmp_path / "first")
    convdoctor.repair(store, backup_dir=volume)
    set_home(monkeypatch, tmp_path / "second")
    convdoctor.undo(volume, conversation="a")
    set_home(monkeypatch, tmp_path / "first")
    assert [each.after_repair for each in convdoctor.scan(store).wedged] == [None]
    assert "Undone: a" in command.convdoctor("undo", "--list").stdout
    convdoctor.undo(store)
    assert wedged_in(store) == ["a", "b"]


def test_a_trigger_that_refuses_an_undo_has_its_conversation_named(tmp_path):
    store = sqlite_with(tmp_path, script_for(["a", "b"]))
    convdoctor.repair(store)
    sqlite_with(
        tmp_path, "CREATE TRIGGER t BEFORE UPDATE ON messages WHEN old.id = 5 BEGIN SELECT RAISE(ABORT, 'x'); END"
    )
    refusal = command.convdoctor("undo", store).stderr
    assert "conversation b cannot be undone" in refusal and "--quarantine" not in refusal
    assert wedged_in(store) == ["a"]


@pytest.mark.parametrize(
    "form",
    [
        "julianday({})",
        "date({})",
        "strftime('%s', {})",
        "strftime('%Y%m%d%H%M%S', {})",
        "0 + strftime('%Y%m%d%H%M%S', {})",
        "datetime({}, '-8 hours') || ' -0800 PST'",
    ],
)
@pytest.mark.parametrize("column", ["created_at", "updated_at"])
def test_since_reads_sqlites_forms_of_time(form, column, tmp_path):
    script = script_for(["new", "old"]).replace("created_at timestamp DEFAULT CURRENT_TIMESTAMP", column)
    time = form.format("'now', iif(session_id = 'old', '-3 days', '0 days')")
    store = sqlite_with(tmp_path, f"{script} UPDATE messages SET {column} = {time}")
    found = json.loads(command.convdoctor("scan", store, "--since", "10m", "--format", "json").stdout)
    assert [conversation["id"] for conversation in found["conversations"]] == ["new"]


def test_since_keeps_a_conversation_whose_number_is_no_unix_time(tmp_path):
    store = sqlite_with(tmp_path, script_for(["a"]) + "UPDATE messages SET created_at = 20270102")
    assert command.convdoctor("scan", store, "--since", "1h").returncode == 1


def test_an_undo_on_a_cloned_postgres_database_leaves_the_original_undoable(server):
    database = server.create(script_for(["a"]))
    run = convdoctor.repair(server.url(database)).run
    with server.connect("postgres") as connection:
        connection.autocommit = True
        connection.execute(f'CREATE DATABASE staging TEMPLATE "{database}"')
    assert command.convdoctor("undo", run, "--store", server.url("staging")).returncode == 0
    assert (wedged_in(server.url("staging")), wedged_in(server.url(database))) == (["a"], [])
    convdoctor.undo(server.url(database))
    assert wedged_in(server.url(database)) == ["a"]
