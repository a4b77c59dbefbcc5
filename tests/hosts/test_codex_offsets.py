"""What points into a rollout by bytes stays right: forks, forks of forks and the display index. And Codex's lock."""

import json
import subprocess
import sys

import pytest
import zstandard

import convdoctor
from convdoctor.errors import StoreInUse
from tests.helpers.cases import lost_from, query, snapshot
from tests.helpers.rollouts import (
    FORK,
    SECOND_FORK,
    THREAD,
    fork_of,
    inherited_by,
    line,
    make_index,
    numbered,
    records_of,
    said,
    save,
)
from tests.hosts.test_codex import KEPT, planted, rules

TABLES = ("thread_turns", "thread_items", "thread_realtime_items", "thread_history_projection_state")


def indexed(index):
    return [sorted(thread for (thread,) in query(index, f"SELECT thread_id FROM {table}")) for table in TABLES]


@pytest.mark.parametrize("given", ["parent", "fork", "folder"])
@pytest.mark.parametrize("name", ["long-call-id", "second-output", "broken-arguments", "output-before-call"])
def test_forks_keep_all_that_they_inherit(name, given, tmp_path):
    parent = save(tmp_path, planted(name))
    whole, early = fork_of(tmp_path, parent), fork_of(tmp_path, parent, SECOND_FORK, 11, "archived_sessions")
    index, size = make_index(tmp_path, THREAD, FORK), parent.stat().st_size
    (tmp_path / "thread-writer-locks").mkdir()
    before = snapshot(tmp_path)
    store = {"parent": parent, "fork": whole, "folder": tmp_path}[given]

    assert convdoctor.repair(store).exit_status() == 0
    assert convdoctor.scan(tmp_path).findings == []
    assert inherited_by(whole, parent) and inherited_by(early, parent)
    assert lost_from(convdoctor.export(whole), [*KEPT, f"answered in {FORK}"]) == []
    assert lost_from(convdoctor.export(early), KEPT) == KEPT[4:]
    grows = name in ("broken-arguments", "output-before-call")
    assert (parent.stat().st_size > size) == grows
    assert indexed(index) == [[THREAD, FORK]] * 4  # A fork shows its parent's rows too.

    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


def test_a_change_beyond_the_cut_leaves_the_fork_alone(tmp_path):
    records = records_of("healthy")
    records[13]["payload"]["arguments"] = "{"
    parent = save(tmp_path, records)
    fork = fork_of(tmp_path, parent, lines=10)
    before = fork.read_bytes()
    assert rules(fork, "error") == []
    assert convdoctor.repair(parent).written
    assert fork.read_bytes() == before


def test_a_cut_that_gains_a_digit_moves_the_forks_own_forks(tmp_path):
    records = [*planted("broken-arguments"), said("")]
    records[-1]["payload"]["content"][0]["text"] = "x" * (99_995 - len(b"".join(map(line, numbered(records)))))
    parent = save(tmp_path, records)
    fork = fork_of(tmp_path, parent)
    second, size = fork_of(tmp_path, fork, SECOND_FORK), fork.stat().st_size
    convdoctor.repair(second)
    assert fork.stat().st_size == size + 1
    assert inherited_by(fork, parent) and inherited_by(second, fork)


def test_many_lines_that_grow_are_one_round(tmp_path):
    broken = [said(f"reply {number}", "assistant") for number in range(40)]
    for item in broken:
        item["payload"]["content"] = item["payload"]["content"][0]["text"]
    parent = save(tmp_path, numbered([*records_of("healthy"), *broken]))
    fork = fork_of(tmp_path, parent)
    assert convdoctor.repair(parent, strict=True).exit_status(strict=True) == 0
    assert inherited_by(fork, parent)[-1]["payload"]["content"] == [{"type": "output_text", "text": "reply 39"}]


def test_compressed_relatives_are_followed(tmp_path):
    parent = save(tmp_path, planted("broken-arguments"))
    files = [parent, fork_of(tmp_path, parent)]
    for path in files:
        path.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(path.read_bytes()))
        path.unlink()
    assert convdoctor.repair(files[1].with_suffix(".jsonl.zst")).exit_status() == 0
    for path in files:
        path.write_bytes(zstandard.decompress(path.with_suffix(".jsonl.zst").read_bytes()))
    assert "_invalid_arguments" in json.dumps(inherited_by(files[1], parent))


def test_repairing_a_copy_touches_neither_forks_nor_the_index(tmp_path):
    parent = save(tmp_path, planted("broken-arguments"))
    fork_of(tmp_path, parent)
    make_index(tmp_path, THREAD)
    before, copy = snapshot(tmp_path), parent.with_name("copy.jsonl")
    copy.write_bytes(parent.read_bytes())
    assert convdoctor.repair(copy).written
    copy.unlink()
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("setting", ["variable", "config"])
def test_an_index_kept_elsewhere_is_found(setting, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    index, home = make_index(tmp_path / "elsewhere", THREAD), tmp_path / "codex"
    parent = save(home, planted("broken-arguments"))
    monkeypatch.setenv("CODEX_HOME", str(home))
    if setting == "variable":
        monkeypatch.setenv("CODEX_SQLITE_HOME", str(index.parent))
    else:
        (home / "config.toml").write_text(f"sqlite_home = '{index.parent}'\n", encoding="utf-8")
    convdoctor.repair(parent)
    assert indexed(index) == [[]] * 4


@pytest.mark.parametrize(("edit", "severity"), [(b"U1", "error"), (b"U1 read a.txt" + b"!" * 900, "warning")])
def test_a_cut_that_another_edit_left_wrong_is_corrected(edit, severity, tmp_path):
    parent = save(tmp_path, records_of("healthy"))
    fork = fork_of(tmp_path, parent)
    parent.write_bytes(parent.read_bytes().replace(b"U1 read a.txt", edit))
    assert rules(fork, severity) == ["invalid-header"]
    convdoctor.repair(fork, strict=True)
    assert len(inherited_by(fork, parent)) == len(records_of("healthy"))


def test_undo_follows_what_codex_has_built_since(tmp_path):
    parent = save(tmp_path, planted("broken-arguments"))
    older, index, before = fork_of(tmp_path, parent), make_index(tmp_path, THREAD), parent.read_bytes()
    for text in ("A copy of the first turn", "A copy of the second"):
        query(index, "INSERT INTO thread_items VALUES (?, ?)", THREAD, text)
    assert convdoctor.repair(parent).written
    newer = fork_of(tmp_path, parent, SECOND_FORK)
    query(index, "UPDATE thread_history_projection_state SET next_rollout_byte_offset = ?", parent.stat().st_size)
    convdoctor.undo(parent)
    assert parent.read_bytes() == before
    assert inherited_by(older, parent) == inherited_by(newer, parent)
    assert query(index, "SELECT * FROM thread_history_projection_state") == [(THREAD, len(before))]


def test_a_fork_without_its_parent_cannot_be_resumed(tmp_path):
    parent = save(tmp_path, records_of("healthy"))
    fork = fork_of(tmp_path, parent)
    parent.unlink()
    assert rules(fork, "error") == ["missing-file"]


def test_a_fork_is_chosen_over_the_parent_that_was_copied_with_it(tmp_path):
    fork_of(tmp_path, save(tmp_path, records_of("healthy"), folder="."), folder=".")
    assert lost_from(convdoctor.export(tmp_path), [f"asked in {FORK}"]) == []


def test_a_call_that_the_parent_goes_on_with_is_not_changed_for_the_forks_sake(tmp_path):
    parent = save(tmp_path, planted("long-call-id"))
    fork, before = fork_of(tmp_path, parent, lines=7), parent.read_bytes()
    (outcome,) = convdoctor.repair(fork).conversations
    assert parent.read_bytes() == before and "first" in outcome.declined[0]
    convdoctor.repair(parent)
    assert rules(fork, "error") == []


@pytest.mark.skipif(sys.platform == "win32", reason="flock is POSIX")
@pytest.mark.parametrize("held", [THREAD, FORK])
def test_a_thread_that_codex_holds_is_not_written(held, tmp_path):
    import fcntl

    fork = fork_of(tmp_path, save(tmp_path, planted("dotted-name")))
    (tmp_path / "thread-writer-locks").mkdir()
    before = snapshot(tmp_path)
    with open(tmp_path / "thread-writer-locks" / f"{held}.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(StoreInUse):
            convdoctor.repair(fork)
    assert snapshot(tmp_path) == before
    assert convdoctor.repair(fork).written


def test_undo_names_the_fork_that_inherits_the_rejected_record(tmp_path):
    parent = save(tmp_path, planted("dotted-name"))
    error = "Invalid 'input[3].name': string does not match pattern. Expected a string that matches '^[a-zA-Z0-9_-]+$'."
    run = convdoctor.repair(parent, error=error).run
    fork = fork_of(tmp_path, parent)
    assert any(FORK in note for note in convdoctor.undo(run).notes)
    assert rules(fork, "error") == ["invalid-tool-name"]


@pytest.mark.skipif(sys.platform == "win32", reason="an open file is looked for differently there")
def test_a_server_that_holds_only_the_index_does_not_stop_a_repair(tmp_path):
    parent = save(tmp_path, planted("broken-arguments"))
    index = make_index(tmp_path, THREAD)
    (tmp_path / "thread-writer-locks").mkdir()
    with open(index, "r+b") as held, subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[held.fileno()]):
        assert convdoctor.repair(parent).written
