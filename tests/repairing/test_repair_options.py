"""The options of `repair`, the gate, and places that cannot be written."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from convdoctor.hosts.general.request import Request
from convdoctor.model.changes import Cut
from tests.helpers import judge
from tests.helpers.cases import FIXTURES, copy_case, lost_from, query, read_case, snapshot
from tests.helpers.command import convdoctor as run

TABLE = "table/invalid-arguments"


def test_a_dry_run_shows_the_decoded_diff_and_writes_nothing(tmp_path, home):
    store = copy_case("request/wedged", tmp_path)
    before = snapshot(tmp_path)
    done = run("repair", store, "--dry-run")
    assert done.returncode == 1 and '    - {"stop": "Harb\n' in done.stdout
    assert snapshot(tmp_path) == before and not list(home.iterdir())


def test_a_healthy_store_keeps_its_bytes_and_its_time(tmp_path, home):
    store = copy_case("request/healthy", tmp_path)
    before = store.stat()
    assert run("repair", store).returncode == 0
    assert (store.stat().st_ino, store.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert not list(home.iterdir())


def test_no_backup_needs_yes_and_can_still_be_undone(tmp_path, home):
    store = copy_case("request/wedged", tmp_path)
    before = store.read_bytes()
    assert run("repair", store, "--no-backup").returncode == 2 and store.read_bytes() == before
    assert run("repair", store, "--no-backup", "--yes").returncode == 0 and not list(home.rglob("*.bak"))
    assert run("undo", store).returncode == 0 and store.read_bytes() == before


@pytest.mark.parametrize("case", ["request/wedged", TABLE])
def test_a_backup_beside_the_store_is_whole_private_and_never_scanned(case, tmp_path, home):
    store = copy_case(case, tmp_path)
    (before,) = snapshot(tmp_path).values()
    (backup,) = map(Path, convdoctor.repair(store, backup_dir=store.parent / "kept").backups)
    assert snapshot(tmp_path)[backup] == before
    assert convdoctor.scan(tmp_path).stores == 1
    if os.name != "nt":
        assert [path for path in (backup, backup.parent, *home.rglob("*")) if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("case", ["request/wedged", TABLE, "table/healthy"])
def test_output_writes_a_copy(case, tmp_path):
    store, copy = copy_case(case, tmp_path), tmp_path / "copy"
    before = snapshot(store.parent)
    assert run("repair", store, "--output", copy).returncode == 0
    assert snapshot(store.parent) == before and judge.objections(convdoctor.export(copy)) == []
    assert run("repair", store, "--output", copy).returncode == run("repair", store, "--output", store).returncode == 2


def test_quarantine_takes_out_the_call_with_its_result(tmp_path, home):
    store = copy_case("request/wedged", tmp_path)
    assert run("repair", store, "--quarantine").returncode == 0
    assert [message["role"] for message in json.loads(store.read_bytes())["messages"]] == ["system", "user", "user"]
    assert "14:20 from pier 2" in next(home.rglob("patches.json")).read_text()
    assert "14:20 from pier 2" in run("undo", "--list").stdout


@pytest.mark.parametrize(
    ("case", "place", "gone"),
    [
        ("request/healthy", "/messages/4", "At 14:20"),
        ("request/healthy", "33", "At 14:20"),
        ("request/healthy", "call_1", "14:20 from pier 2"),
        ("request/healthy", "/messages/2/tool_calls/0/function/arguments", "Harbour"),
        ("request/message-lines", "5", "At 14:20"),
        ("request/message-lines", "chat.jsonl:5", "At 14:20"),
        ("table/healthy", "conversation_log:9", "Nothing to do"),
        ("table/healthy", "9", "Nothing to do"),
    ],
)
def test_record_quarantines_what_lies_at_a_place(case, place, gone, tmp_path):
    store = copy_case(case, tmp_path)
    assert lost_from(convdoctor.export(store), [gone]) == []
    assert convdoctor.repair(store, record=place).exit_status() == 0
    request = convdoctor.export(store)
    assert lost_from(request, [gone]) == [gone] and judge.objections(request) == [] and len(request["messages"]) > 3


def test_record_refuses_a_place_where_nothing_lies(tmp_path):
    with pytest.raises(ConvdoctorError, match="no record"):
        convdoctor.repair(copy_case("request/wedged", tmp_path), record="/messages/99")


def test_record_refuses_a_line_that_holds_a_whole_conversation(tmp_path):
    with pytest.raises(ConvdoctorError, match="holds 4 messages"):
        convdoctor.repair(copy_case("request/conversation-lines", tmp_path), record="1", conversation="1")


def test_the_gate_stops_a_host_that_would_lose_other_content(tmp_path, monkeypatch):
    def careless(self, view, conversation, changes):
        return write(self, view, conversation, [*changes, Cut(changes[0].record, ("messages", 4))])

    store, write = copy_case("request/wedged", tmp_path), Request.write
    before = store.read_bytes()
    monkeypatch.setattr(Request, "write", careless)
    result = convdoctor.repair(store)
    assert result.exit_status() == 1 and "no longer send" in result.conversations[0].declined[0]
    assert store.read_bytes() == before


def test_the_gate_stops_a_trigger_that_would_lose_rows(tmp_path):
    store = copy_case(TABLE, tmp_path)
    prune = "DELETE FROM conversation_log WHERE id = 1"
    query(store, f"CREATE TRIGGER prune AFTER UPDATE ON conversation_log BEGIN {prune}; END")
    before = snapshot(tmp_path)
    with pytest.raises(ConvdoctorError, match="would delete 1 row of conversation_log"):
        convdoctor.repair(store)
    assert snapshot(tmp_path) == before


@pytest.fixture
def open_folder():
    """A folder that an ordinary user can reach, since permissions do not bind root."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    yield folder
    for path in folder.rglob("*"):
        path.chmod(0o700)
    shutil.rmtree(folder)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
@pytest.mark.parametrize("case", ["request/wedged", TABLE])
@pytest.mark.parametrize("locked", ["store", "folder", "backups", "home"])
def test_an_unwritable_place_changes_nothing(case, locked, open_folder, tmp_path, monkeypatch):
    convdoctor.repair(copy_case(case, tmp_path))  # loads every module while they can still be read
    store = copy_case(case, open_folder)
    places = {"store": store, "folder": store.parent, "backups": open_folder / "b", "home": open_folder / "h"}
    for name, path in places.items():
        path.mkdir(exist_ok=True) if name != "store" else None
        path.chmod(0o555 if name == locked else 0o777)
    monkeypatch.setenv("HOME", str(places["home"]))
    before, user = snapshot(store.parent), os.geteuid()
    os.chown(store, user or 65534, -1)
    os.seteuid(user or 65534)
    try:
        assert convdoctor.scan(store).wedged
        with pytest.raises(ConvdoctorError, match=r"Nothing was written.*permissions"):
            convdoctor.repair(store, backup_dir=places["backups"])
    finally:
        os.seteuid(user)
    assert snapshot(store.parent) == before


@pytest.mark.parametrize("rule", ["misplaced-tool-result", "misplaced-system-message", "orphan-tool-result--window"])
def test_quarantine_keeps_what_is_sound_in_itself(rule, tmp_path):
    case = read_case(f"rules/{rule}")
    store = shutil.copy(FIXTURES / "rules" / rule / "broken.json", tmp_path)
    assert convdoctor.repair(store, quarantine=True, **case.get("options", {})).exit_status() == 0
    assert lost_from(convdoctor.export(store), case["keep"]) == []
