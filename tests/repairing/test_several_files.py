"""A repair of several files is finished or taken back, however many there are."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from convdoctor.journal.history import History
from convdoctor.stores import disk
from tests.helpers.cases import FIXTURES, ROOT, copy_case, read_case, snapshot
from tests.helpers.systems import IS_WINDOWS


def two_file_repair(tmp_path):
    """An OpenHands conversation whose call and result, in a file each, both need a new id."""
    store = copy_case("openhands/healthy", tmp_path)
    call_id = next(part["id"] for part in calls_in(convdoctor.export(store)))
    files = sorted(path for path in tmp_path.rglob("event-*.json") if call_id in path.read_text())
    for path in files:
        path.write_text(path.read_text().replace(call_id, "call_" + "x" * 60))
    return store, files, {"provider": "openai", "dialect": "chat", **read_case("openhands/healthy").get("options", {})}


def calls_in(request):
    for message in request["messages"]:
        yield from message.get("tool_calls") or ()
        blocks = message["content"] if isinstance(message.get("content"), list) else ()
        yield from (block for block in blocks if block["type"] == "tool_use")


def stop_at_second_file(store, options, monkeypatch):
    replace, replaced = disk.replace, []

    def failing(staged, path):
        replaced.extend([path] if path.name.startswith("event-") else [])
        if len(replaced) == 2 and path.name.startswith("event-"):
            raise OSError(28, "No space left on device")
        replace(staged, path)

    with monkeypatch.context() as patch, pytest.raises(ConvdoctorError, match="finishes that"):
        patch.setattr(disk, "replace", failing)
        convdoctor.repair(store, **options)
    return replaced


def test_the_next_run_finishes_it(tmp_path, monkeypatch):
    store, files, options = two_file_repair(tmp_path)
    before = snapshot(tmp_path / "store")
    stop_at_second_file(store, options, monkeypatch)
    assert "has now been finished" in convdoctor.repair(store, **options).notes[0]
    assert not any("x" * 60 in path.read_text() for path in files) and not History().unfinished()
    convdoctor.undo(store)
    assert snapshot(tmp_path / "store") == before


def test_it_is_taken_back_if_the_other_file_has_changed(tmp_path, monkeypatch):
    store, _, options = two_file_repair(tmp_path)
    written, unwritten = stop_at_second_file(store, options, monkeypatch)
    unwritten.write_text(json.dumps(json.loads(unwritten.read_text()), indent=3))
    notes = convdoctor.repair(store, ignore=["invalid-tool-call-id"], **options).notes
    assert "taken back" in notes[1] and "x" * 60 in written.read_text()
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.skipif(IS_WINDOWS, reason="needs resource limits")
def test_more_files_than_may_be_open(tmp_path):
    import resource

    source = FIXTURES / "request/wedged" / read_case("request/wedged")["store"]
    for number in range(300):
        shutil.copy(source, tmp_path / f"{number}.json")
    for job in ("repair", "undo"):
        done = subprocess.run(
            [sys.executable, "-m", "convdoctor", job, tmp_path],
            env={**os.environ, "PYTHONPATH": str(ROOT)},
            input=b"",
            capture_output=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)),
        )
        assert done.returncode == 0, done.stderr
        assert len(convdoctor.scan(tmp_path).wedged) == (300 if job == "undo" else 0)
