"""What went wrong, or could, on Windows and macOS. Each test runs on every system that can show its point."""

import json
import os
import shutil
import subprocess
import sys
import time
from unittest import mock

import pytest

import convdoctor
from convdoctor.output.lines import command_line
from convdoctor.stores import disk, locks
from convdoctor.stores.addresses import from_sqlite_url
from convdoctor.support import system
from tests.helpers import command, faults, judge
from tests.helpers.cases import copy_case, snapshot
from tests.helpers.systems import IS_WINDOWS, IS_WINE, needs_posix_modes

POWERSHELL = shutil.which("powershell") or shutil.which("pwsh")
needs_powershell = pytest.mark.skipif(not POWERSHELL or IS_WINE, reason="needs PowerShell, and not Wine's stub")
only_windows = pytest.mark.skipif(not IS_WINDOWS, reason="only Windows behaves so")


@pytest.fixture
def as_on_windows(monkeypatch):
    monkeypatch.setattr(system, "IS_WINDOWS", True)


@needs_powershell
@pytest.mark.parametrize("passing", ["Legacy", "Standard"])
def test_powershell_reads_a_printed_command_back(passing, as_on_windows, tmp_path):
    """`Legacy` is how Windows PowerShell 5.1 passes arguments."""
    (folder := tmp_path / "it's [1] & more").mkdir()
    (folder / "echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    words = ["a b", "it’s $HOME `n", "-a.b", "1e3", "@x", "a,b;c", r"C:\chats\é.json", "bell\a $x 🐍", "--error"]
    printed = command_line([sys.executable, "echo.py", *words, '{"error": "a b"}'])
    line = system.command_in_folder(command_line([str(folder)]), f"& {printed}")
    (script := tmp_path / "pasted.ps1").write_text(
        f"$PSNativeCommandArgumentPassing = '{passing}'\n{line}", "utf-8-sig"
    )
    offline = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    shell = [POWERSHELL, "-NoProfile", "-ExecutionPolicy", "Bypass", "-File", script]
    done = subprocess.run(shell, capture_output=True, env=os.environ | offline, check=True)
    assert json.loads(done.stdout) == [*words, "{'error': 'a b'}"]


def test_wildcards_are_expanded_in_paths_and_nothing_in_text(as_on_windows, tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)
    for name in ("a.json", "b.json", "[a].json"):
        (tmp_path / name).touch()
    kept = ["--error", "*.json", "[a].json", "$HOME%PATH%", "postgresql://u:p$HOME@db/x?a=*", "*.none"]
    expanded = system.expand_paths(["?.json", "~", *kept], ["--error"])
    assert expanded == ["a.json", "b.json", str(home), *kept]


def test_a_file_url_with_a_drive_letter(as_on_windows):
    assert (
        from_sqlite_url("file:///C:/data/a%20b.db") == from_sqlite_url("sqlite:///C:/data/a b.db") == "C:/data/a b.db"
    )


def test_a_pager_whose_path_has_spaces(as_on_windows):
    assert system.split_command(r'"C:\Program Files\less.exe" -R') == [r"C:\Program Files\less.exe", "-R"]


def test_redirected_output_keeps_every_character(tmp_path):
    store = shutil.copy(copy_case("request/wedged", tmp_path), tmp_path / "会話.json")
    assert "会話.json" in command.convdoctor("scan", store).stdout.splitlines()[-1]


@pytest.mark.parametrize("code_page", ["cp437", "cp1252"])
def test_a_legacy_code_page_stops_no_repair(code_page, tmp_path):
    store = shutil.copy(copy_case("request/wedged", tmp_path), tmp_path / "会話.json")
    assert command.convdoctor("repair", store, env={"PYTHONIOENCODING": code_page}).returncode == 0


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
@pytest.mark.parametrize("case", ["request/wedged", "request/message-lines"])
def test_a_file_as_powershell_saves_it(case, encoding, tmp_path):
    store = copy_case(case, tmp_path)
    store.write_text(store.read_text("utf-8"), encoding, newline="\r\n")
    before = store.read_bytes()
    assert convdoctor.repair(store).written and judge.objections(convdoctor.export(store)) == []
    text = store.read_bytes().decode(encoding)
    assert store.read_bytes()[:2] == before[:2] and text.count("\n") == text.count("\r\n")
    convdoctor.undo(store)
    assert store.read_bytes() == before


def test_a_repair_is_found_by_any_spelling_of_the_name(tmp_path):
    store = copy_case("request/wedged", tmp_path)
    if not (shouted := store.with_name(store.name.upper())).exists():
        pytest.skip("this file system tells upper from lower case")
    before = store.read_bytes()
    convdoctor.repair(shouted)
    assert store.name in os.listdir(store.parent)
    convdoctor.undo(store)
    assert store.read_bytes() == before


@needs_posix_modes
def test_ci_formats_give_a_relative_path_through_a_linked_folder(tmp_path):
    """As /tmp is a link to /private/tmp on macOS."""
    store = copy_case("request/wedged", tmp_path)
    (link := tmp_path / "link").symlink_to(store.parent)
    assert f"file={store.name}," in command.convdoctor("scan", link / store.name, "--format", "github", cwd=link).stdout


def test_syncing_a_file_keeps_a_last_byte_that_ends_text_on_windows(tmp_path):
    (path := tmp_path / "backup").write_bytes(b"page\x1a")
    disk.sync_file(path)
    assert path.read_bytes() == b"page\x1a"


def test_a_pid_file_older_than_its_process_names_nobody(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "KEEPS_START_TIMES", True)
    (pid_file := tmp_path / "host.pid").touch()
    assert f"pid {os.getpid()}" in locks.process_named(os.getpid(), pid_file)
    if "PROCESS_LIST_HIDDEN" not in os.environ:
        os.utime(pid_file, (time.time() - 30 * 86400,) * 2)
        assert locks.process_named(os.getpid(), pid_file) is None


def test_a_writer_that_opens_the_file_during_the_repair_stops_it(tmp_path):
    store, hosts = copy_case("request/message-lines", tmp_path), []
    before = snapshot(tmp_path)
    script = "import sys; log = open(sys.argv[1], 'a'); print(flush=True); input()"

    def start_host(step, _):
        if step == "utime" and not hosts:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            hosts.append(subprocess.Popen([sys.executable, "-c", script, store], **pipes))
            hosts[0].stdout.readline()

    with faults.before_each_step(start_host), pytest.raises(convdoctor.ConvdoctorError, match="just been opened"):
        convdoctor.repair(store)
    hosts[0].communicate(b"\n")
    assert snapshot(tmp_path) == before


@only_windows
def test_a_reader_that_stays_stops_a_repair_and_one_that_leaves_does_not(tmp_path):
    store = copy_case("request/wedged", tmp_path)
    before = snapshot(tmp_path)
    with store.open("rb") as reader:
        with pytest.raises(convdoctor.ConvdoctorError, match="has it open"):
            convdoctor.repair(store)
        assert snapshot(tmp_path) == before
        with mock.patch.object(time, "sleep", lambda _: reader.close()):
            assert convdoctor.repair(store).written


def test_a_file_system_without_links_is_repaired_and_undone(tmp_path):
    store = copy_case("request/wedged", tmp_path)
    before = snapshot(tmp_path)
    with mock.patch.object(os, "link", side_effect=OSError("not supported")):
        assert convdoctor.repair(store).written and snapshot(tmp_path).keys() == before.keys()
        assert convdoctor.repair(store).notes == []
        convdoctor.undo(store)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_run_that_dies_at_the_rename_is_cleared_up(moment, tmp_path):
    store = copy_case("request/wedged", tmp_path)
    before = snapshot(tmp_path)
    script = f"""if True:
        import os, sys, convdoctor
        def replace(staged, path, real=os.replace):
            is_store = str(staged).endswith(".tmp")
            if not is_store or {moment == "after"}:
                real(staged, path)
            if is_store:
                os._exit(9)
        os.replace = replace
        convdoctor.repair(sys.argv[1])"""
    environment = os.environ | {"PYTHONPATH": command.PYTHONPATH}
    assert subprocess.run([sys.executable, "-c", script, store], env=environment).returncode == 9
    assert "left unfinished" in convdoctor.repair(store).notes[0] and not convdoctor.scan(store).wedged
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before
