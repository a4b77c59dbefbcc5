"""Stores that another process is using."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from convdoctor.stores.view import View
from tests.helpers import command, faults, judge
from tests.helpers.cases import copy_case, query, snapshot
from tests.helpers.systems import holder_named, needs_proc

TURN = json.dumps({"role": "user", "content": "A late turn."}) + "\n"
ADD_ROW = "INSERT INTO conversation_log (role, content) VALUES ('user', 'A late turn.')"
TABLE = "table/notification-between-call-and-result"


@contextmanager
def running(opening, closing_words="pass"):
    """A process that runs `opening`, waits until the block ends, then runs `closing_words`."""
    script = f"import os, sqlite3\n{opening}\nprint(flush=True)\ninput()\n{closing_words}"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            yield process
        finally:
            process.communicate(b"\n")


def test_an_open_file_is_scanned_but_not_replaced(tmp_path):
    store = copy_case("request/message-lines", tmp_path)
    store.write_text(store.read_text().replace("call_1", "lost", 1), newline="")
    before = store.read_bytes()
    with running(f"log = open({str(store)!r}, 'a')", f"log.write({TURN!r}); log.close()") as host:
        assert command.convdoctor("scan", store).returncode == 1
        for force in ([], ["--force"]):
            done = command.convdoctor("repair", store, *force)
            assert done.returncode == 2 and holder_named(host) in done.stderr
    assert store.read_bytes().replace(b"\r\n", b"\n") == before + TURN.encode()


def test_force_writes_in_place_when_the_length_stays(tmp_path):
    store = copy_case("request/message-lines", tmp_path)
    with running(f"log = open({str(store)!r}, 'a')", f"log.write({TURN!r}); log.close()"):
        assert command.convdoctor("repair", store, "--force").returncode == 0
    request = convdoctor.export(store)
    assert judge.objections(request) == [] and request["messages"][-1] == json.loads(TURN)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_write_in_place_that_is_killed_is_completed_by_the_next_run(tmp_path):
    store = copy_case("request/message-lines", tmp_path)
    old = store.read_bytes()
    with running(f"log = open({str(store)!r}, 'a')"):
        for step in count(1):
            store.write_bytes(old)
            if not faults.killed_at_step(step, partial(convdoctor.repair, store, force=True)):
                break
            convdoctor.repair(store, force=True)
            assert sorted(store.read_bytes().splitlines()) == sorted(old.splitlines())
            assert judge.objections(convdoctor.export(store)) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells readers from writers")
def test_a_reader_does_not_stop_a_repair(tmp_path):
    store = copy_case("request/wedged", tmp_path)
    with running(f"log = open({str(store)!r})"):
        assert command.convdoctor("repair", store).returncode == 0


@pytest.mark.skipif("PROCESS_LIST_HIDDEN" in os.environ, reason="needs a list of processes or of locks")
def test_a_wal_user_is_named_and_force_keeps_its_rows(tmp_path):
    store = copy_case(TABLE, tmp_path)
    opening = f"db = sqlite3.connect({str(store)!r}, isolation_level=None); db.execute('PRAGMA journal_mode = WAL')"
    with running(f"{opening}; db.execute({ADD_ROW!r})", f"db.execute({ADD_ROW!r})") as host:
        assert command.convdoctor("scan", store).returncode == 1
        done = command.convdoctor("repair", store)
        assert done.returncode == 2 and holder_named(host) in done.stderr
        assert command.convdoctor("repair", store, "--force").returncode == 0
    assert query(store, "SELECT count(*) FROM conversation_log WHERE content = 'A late turn.'") == [(2,)]


def test_turns_that_are_only_in_the_wal_are_read_backed_up_and_repaired(tmp_path):
    store = copy_case("table/healthy", tmp_path)
    orphan = "INSERT INTO conversation_log (role, content, tool_call_id) VALUES ('tool', 'only in the WAL', 'x')"
    opening = f"db = sqlite3.connect({str(store)!r}, isolation_level=None); db.execute('PRAGMA journal_mode = WAL')"
    with running(f"{opening}; db.execute({orphan!r})", "os._exit(9)"):
        pass
    main_file = store.read_bytes()
    assert b"only in the WAL" not in main_file
    assert convdoctor.scan(store).wedged and store.read_bytes() == main_file
    (backup,) = convdoctor.repair(store).backups
    assert query(backup, "SELECT role FROM conversation_log WHERE content = 'only in the WAL'") == [("tool",)]
    assert query(store, "SELECT role FROM conversation_log WHERE content LIKE '%only in the WAL%'") == [("assistant",)]


def test_scanning_a_closed_wal_database_leaves_no_side_files(tmp_path):
    store = copy_case(TABLE, tmp_path)
    query(store, "PRAGMA journal_mode = WAL")
    assert convdoctor.scan(store).wedged and list(store.parent.iterdir()) == [store]


def append_line(store):
    with open(store, "a") as log:
        log.write(TURN)
    return True


def append_row(store):
    """The host's write may find the database locked. It then knows that the turn was not stored."""
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(store, timeout=0)) as database, database:
        database.execute(ADD_ROW)
        database.commit()
        return True
    return False


@pytest.mark.parametrize("job", [convdoctor.repair, convdoctor.undo])
@pytest.mark.parametrize(("case", "append"), [("request/message-lines", append_line), (TABLE, append_row)])
def test_a_turn_appended_between_any_two_steps_is_kept(case, append, job, tmp_path):
    for step in count(1):
        store, stored = copy_case(case, tmp_path / str(step)), []
        if job is convdoctor.undo:
            convdoctor.repair(store)
        with faults.at_step(step, lambda s=store, k=stored: k.append(append(s))) as reached, suppress(ConvdoctorError):
            job(store)
        if not reached:
            break
        assert (convdoctor.export(store)["messages"][-1] == json.loads(TURN)) == stored[0]
    assert step > 20


def test_a_document_rewritten_between_any_two_steps_is_kept(tmp_path, home):
    for step in count(1):
        store = copy_case("request/wedged", tmp_path / str(step))
        request = json.loads(store.read_bytes())
        newer = json.dumps({**request, "messages": [*request["messages"], json.loads(TURN)]}, indent=2)
        notes = []
        with faults.at_step(step, lambda s=store, t=newer: s.write_text(t)) as reached, suppress(ConvdoctorError):
            notes = convdoctor.repair(store).notes
        if not reached:
            break
        if store.read_text() != newer:
            (saved,) = home.rglob("late-*")
            assert saved.read_text() == newer and str(saved) in notes[0] and json.loads(store.read_bytes())


@pytest.mark.parametrize("case", ["request/message-lines", TABLE])
def test_repairs_at_once_do_not_collide(case, tmp_path):
    store = copy_case(case, tmp_path)
    before = snapshot(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        statuses = [done.returncode for done in pool.map(lambda _: command.convdoctor("repair", store), range(4))]
    assert set(statuses) <= {0, 2}
    convdoctor.repair(store)
    assert judge.objections(convdoctor.export(store)) == []
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


@needs_proc
def test_a_writer_that_no_process_lists_is_seen(tmp_path):
    """The descriptor waits in a socket pair, as hidden as another user's or a container's."""
    store = copy_case("request/message-lines", tmp_path)
    here, there = socket.socketpair()
    with here, there:
        with store.open("ab") as log:
            socket.send_fds(here, [b"x"], [log.fileno()])
        with pytest.raises(convdoctor.ConvdoctorError, match="open for writing"):
            convdoctor.repair(store)
    assert convdoctor.repair(store).written


def test_a_scan_keeps_the_callers_own_lock(tmp_path):
    store = copy_case("table/invalid-arguments", tmp_path)
    rival = [sys.executable, "-c", "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"]
    with closing(sqlite3.connect(store, isolation_level=None)) as host:
        host.execute("BEGIN IMMEDIATE")
        assert convdoctor.scan(store).wedged and convdoctor.scan(store.parent).wedged
        assert subprocess.run([*rival, store], capture_output=True).returncode != 0


def test_a_write_beneath_an_unlocked_read_is_not_called_damage(tmp_path):
    store = copy_case("table/invalid-arguments", tmp_path)
    query(store, "PRAGMA journal_mode = WAL")
    with View() as view:
        database = view.database(store)
        table = next(iter(database.tables))
        rows = database.rows(table)
        next(rows)
        query(store, f"DELETE FROM {table}")
        with pytest.raises(convdoctor.ConvdoctorError, match="while it was being read"):
            list(rows)
