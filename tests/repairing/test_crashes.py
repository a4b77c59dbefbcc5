"""A repair or an undo that fails or is killed at any step leaves the old store or the new one."""

import gzip
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from convdoctor.journal.history import History
from tests.helpers import faults
from tests.helpers.cases import ROOT, copy_case, query, snapshot
from tests.helpers.postgres import running_server
from tests.helpers.systems import needs_proc, set_home
from tests.hosts.frameworks.stores import PostgresCheckpoints, ai, human, objects, tool

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
CASES = {
    "json": "request/wedged",
    "gzip": "request/message-lines",
    "two files": "request/wedged",
    "sexp": "autolith/wedged",
    "sqlite": "table/notification-between-call-and-result",
    "wal": "table/notification-between-call-and-result",
}
POSTGRES_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")


class Trial:
    """One store that can be put back to the start of a repair or of an undo any number of times."""

    steps = None

    def __init__(self, kind, job, folder, monkeypatch):
        self.kind, self.job, self.folder, self.monkeypatch = kind, job, folder, monkeypatch
        self.numbers = count()
        self.begin()
        self.old = self.contents()
        self.run()
        self.new = self.contents()

    def begin(self):
        shutil.rmtree(self.folder / "store", ignore_errors=True)
        set_home(self.monkeypatch, self.folder / f"home{next(self.numbers)}")
        self.store = copy_case(CASES[self.kind], self.folder)
        if self.kind == "gzip":
            self.store.write_bytes(gzip.compress(self.store.read_bytes(), mtime=0))
        elif self.kind == "wal":
            query(self.store, "PRAGMA journal_mode = WAL")
        elif self.kind == "two files":
            self.store = Path(shutil.copy(self.store, self.store.with_name("other.json"))).parent
        if self.job == "undo":
            convdoctor.repair(self.store)

    @property
    def run(self):
        return partial(convdoctor.repair if self.job == "repair" else convdoctor.undo, self.store)

    def contents(self):
        for database in (self.folder / "store").glob("*.db"):
            assert query(database, "PRAGMA integrity_check") == [("ok",)]
        found = snapshot(self.folder / "store")
        return {path: content for path, content in found.items() if not path.name.endswith((".tmp", "-journal"))}

    def check_whole(self):
        """Returns whether any store was written."""
        now = self.contents()
        assert now.keys() == self.old.keys()
        assert all(now[path] in (self.old[path], self.new[path]) for path in now)
        return now != self.old

    def check_recovers(self):
        """The next run clears up, finishes the job, and everything can still be taken back."""
        unfinished = History().unfinished()
        if self.job == "undo" and self.contents() == self.new and not unfinished:
            notes = convdoctor.repair(self.store).notes
        else:
            notes = self.run().notes
            assert self.contents() == self.new
        assert len([note for note in notes if "left unfinished" in note]) == len(unfinished)
        assert not History().unfinished() and not list((self.folder / "store").rglob("*.tmp"))
        with suppress(ConvdoctorError):
            while True:
                convdoctor.undo(self.store)
        assert self.contents() == (self.old if self.job == "repair" else self.new)


class PostgresTrial(Trial):
    """A LangGraph thread that was killed in a step, so that the repair updates two rows and deletes a third."""

    steps = ("sql", "replace")
    """Only these change what the server or the journal says. The other stores try the steps between."""

    def __init__(self, server, connection, *rest):
        self.connection = connection
        # Without a password, each of the many connections is cheap.
        self.store = server.url(connection.info.dbname, password=None)
        super().__init__(*rest)

    def begin(self):
        set_home(self.monkeypatch, self.folder / f"home{next(self.numbers)}")
        saver = PostgresCheckpoints(self.connection)
        self.connection.execute("; ".join(f"DELETE FROM {table}" for table in POSTGRES_TABLES))
        saver.add({"messages": objects(human("Question"), ai("Looking", "a")), "__pregel_tasks": ["task"]})
        saver.write(objects(tool("a", "Real")))
        if self.job == "undo":
            convdoctor.repair(self.store)

    def contents(self):
        """Waits for the transaction of a killed run to end. The tables change together, so they are one store."""
        with self.connection.transaction():
            self.connection.execute(f"LOCK {', '.join(POSTGRES_TABLES)} IN SHARE MODE")
            return {"rows": [sorted(self.connection.execute(f"SELECT t::text FROM {n} t")) for n in POSTGRES_TABLES]}


@pytest.fixture(scope="module")
def server():
    with running_server(authentication="trust") as running:
        yield running


@pytest.fixture(params=[(kind, job) for kind in (*CASES, "postgres") for job in ("repair", "undo")], ids="-".join)
def trial(request, tmp_path, monkeypatch):
    if request.param[0] in CASES:
        yield Trial(*request.param, tmp_path, monkeypatch)
        return
    server = request.getfixturevalue("server")
    with server.connect(server.create("SELECT")) as connection:
        yield PostgresTrial(server, connection, *request.param, tmp_path, monkeypatch)


def test_killed_at_every_step(trial, record_property):
    for step in count(1):
        trial.begin()
        if not faults.killed_at_step(step, trial.run, trial.steps):
            break
        trial.check_whole()
        trial.check_recovers()
    assert step > (10 if trial.steps else 20)
    record_property("points", step - 1)


@pytest.mark.parametrize("fault", [faults.disk_full, faults.ctrl_c])
def test_failing_at_every_step(trial, fault, record_property):
    # A full disk cannot stop a statement, and an interrupt ends the transaction as a kill does.
    steps = trial.steps and ["replace"]
    for step in count(1):
        trial.begin()
        said = None
        with faults.at_step(step, fault, steps) as reached, suppress(KeyboardInterrupt):
            try:
                trial.run()
            except ConvdoctorError as error:
                said = str(error)
        if not reached:
            break
        written = trial.check_whole()
        if said and "may have been written" not in said:
            assert ("Nothing was written" in said) != written, said
        trial.check_recovers()
    record_property("points", step - 1)


def can_trace():
    return shutil.which("strace") and subprocess.run(["strace", "true"], capture_output=True).returncode == 0


@pytest.mark.skipif(not can_trace(), reason="strace is not installed, or may not trace")
@pytest.mark.parametrize("kind", ["sqlite", "wal"])
def test_killed_inside_sqlite(kind, tmp_path, monkeypatch, record_property):
    """SQLite's own writes are out of Python's reach, so the kill comes from outside."""
    trial, points = Trial(kind, "repair", tmp_path, monkeypatch), 0
    for call in ("pwrite64", "fdatasync", "fsync", "unlink"):
        for number in count(1):
            trial.begin()
            paths = [word for end in ("", "-journal", "-wal") for word in ("-P", f"{trial.store}{end}")]
            inject = ["-e", f"inject=?{call}:signal=KILL:when={number}", "-o", os.devnull, *paths]
            words = ["strace", *inject, sys.executable, "-m", "convdoctor", "repair", trial.store]
            if subprocess.run(words, cwd=ROOT, capture_output=True, stdin=subprocess.DEVNULL).returncode == 0:
                break
            assert convdoctor.scan(trial.store).exit_status() < 2
            trial.check_whole()
            trial.check_recovers()
            points += 1
    assert points > 4
    record_property("points", points)


@needs_proc
def test_backup_and_journal_are_durable_before_the_store_changes(tmp_path):
    """Killing a process loses nothing that a power cut would, so the order of syncs is checked too."""
    store, steps = copy_case("request/wedged", tmp_path), []

    def note(name, arguments):
        if name in ("fsync", "replace"):
            steps.append((name, os.readlink(f"/proc/self/fd/{arguments[0]}") if name == "fsync" else str(arguments[1])))

    with faults.before_each_step(note):
        (backup,) = map(Path, convdoctor.repair(store).backups)
    run, moment = backup.parents[1], steps.index(("replace", str(store)))
    synced = {path for name, path in steps[:moment] if name == "fsync"}
    assert {str(path) for path in (backup, backup.parent, run / "patches.json", run, run.parent)} <= synced
    assert any(path.endswith(".tmp") for path in synced)
    assert steps[moment - 2 : moment] == [("replace", str(run / "journal.json")), ("fsync", str(run))]
    assert steps[moment + 1] == ("fsync", str(store.parent))
