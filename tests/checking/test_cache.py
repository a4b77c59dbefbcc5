"""A scan that uses the cache must always equal one that does not."""

import builtins
import io
import json
import os
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from platformdirs import user_cache_path

import convdoctor
from convdoctor.checking import cache, verdicts
from convdoctor.checking.scan import scan_stores
from convdoctor.checking.witnessed import WitnessedRejections
from convdoctor.options import Options
from convdoctor.programs import PROGRAMS
from convdoctor.reading.conversations import one_conversation
from convdoctor.stores import inputs
from convdoctor.stores.view import View
from tests.helpers.cases import case_names, copy_case, read_case
from tests.helpers.command import convdoctor as command
from tests.helpers.failing_sessions import BAD_ID, BAD_ID_ERROR, Session
from tests.helpers.systems import IS_WINDOWS

CALL = {"id": "call_1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
SOUND = [
    {"role": "user", "content": "Read it"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "milk"},
    {"role": "assistant", "content": "Milk."},
]


def set_clock(monkeypatch, time_ns):
    monkeypatch.setattr(cache, "time", SimpleNamespace(time_ns=time_ns))


@pytest.fixture
def at_rest(monkeypatch):
    """To the cache, what was written a moment ago is five minutes old."""
    set_clock(monkeypatch, lambda: time.time_ns() + 300 * 10**9)


@pytest.fixture
def reads(monkeypatch):
    """The shares of stores that were really read."""
    shares, scan_share = [], verdicts._scan_share

    def noted(share, **more):
        shares.append(share)
        return scan_share(share, **more)

    monkeypatch.setattr(verdicts, "_scan_share", noted)
    return shares


@pytest.fixture
def chat(tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps(SOUND))
    return tmp_path / "chat.json"


def cache_files():
    return sorted((user_cache_path("convdoctor", appauthor=False, opinion=False) / "verdicts").glob("*"))


def described(report):
    return repr(report.conversations), report.stores, report.passed_over, list(map(str, report.failures))


def scanned(folder=None, prompts=True, **options):
    """Scan without the cache and with it, and return the report, which must be the same."""
    names = [str(folder)] if folder else []
    fresh, cached = (scan_stores(names, Options(**options), prompts=prompts, use_cache=use) for use in (False, True))
    assert described(cached) == described(fresh)
    return cached


def break_in_place(path):
    """Neither the size nor the time of modification shows this change."""
    before = path.stat()
    with path.open("r+") as file:
        text = file.read()
        file.seek(0)
        file.write(text.replace('"tool_call_id": "call_1"', '"tool_call_id": "call_2"'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", case_names())
def test_every_case_scans_alike_from_the_cache(name, tmp_path, at_rest):
    copy_case(name, tmp_path)
    for prompts, fingerprints in ((False, False), (True, False), (False, False), (True, True), (False, False)):
        scanned(tmp_path, prompts, fingerprints=fingerprints, **read_case(name).get("options", {}))


@pytest.mark.parametrize("host", PROGRAMS)
def test_a_sound_store_of_each_host_is_read_once_and_again_after_any_change(host, tmp_path, at_rest, reads):
    name = next(name for name in case_names() if name.startswith(f"{host}/") and "healthy" in name)
    copy_case(name, tmp_path)
    scanned(tmp_path, fingerprints=False)
    remembered = {share.store.host.store for share in reads if share.inputs and share.inputs.are_complete}
    del reads[:]
    report = scan_stores([str(tmp_path)], Options(fingerprints=False), use_cache=True)
    sound = remembered & {each.store for each in report.conversations if not each.last_error}
    assert sound.isdisjoint(share.store.host.store for share in reads)
    for path in sorted(path for path in tmp_path.rglob("*") if path.is_file()):
        content = path.read_bytes()
        for change in (lambda path=path: path.write_bytes(b"{]"), path.unlink):
            change()
            scanned(tmp_path, fingerprints=False)
            path.write_bytes(content)
            scanned(tmp_path, fingerprints=False)


@pytest.mark.parametrize("name", case_names())
def test_a_host_looks_at_nothing_that_it_does_not_declare(name, tmp_path, at_rest, monkeypatch):
    copy_case(name, tmp_path)
    looks = []

    def spy(module, function, kind):
        real = getattr(module, function)

        def noted(path, *more, **keywords):
            if (current := inputs._CURRENT.get()) and not isinstance(path, int):
                looks.append((current, kind, os.path.abspath(os.fsdecode(path))))
            return real(path, *more, **keywords)

        monkeypatch.setattr(module, function, noted)

    for module, function in ((builtins, "open"), (io, "open"), (os, "listdir"), (os, "scandir")):
        spy(module, function, "content")
    for function in ("stat", "access"):
        spy(os, function, "existence")
    options = Options(fingerprints=False, **read_case(name).get("options", {}))
    scan_stores([str(tmp_path)], options, use_cache=True)
    monkeypatch.undo()
    for noted, kind, path in looks:
        if noted.are_complete and path.startswith(str(tmp_path)) and path not in noted.stamps:
            is_implied = os.path.dirname(path) in noted.stamps or any(p.startswith(path + os.sep) for p in noted.stamps)
            assert kind == "existence" and is_implied, path


def test_scan_and_list_serve_each_other_in_the_agents_folders(home, at_rest, reads):
    Session(home, home, error=None)
    scan_stores([], Options(fingerprints=False), prompts=False, use_cache=True)
    assert scanned(prompts=True).conversations[0].last_prompt == "Read the notes"
    assert scanned(prompts=False).conversations[0].last_prompt is None
    assert [share.inputs is not None for share in reads] == [True, False, False]


def test_prompts_of_a_named_store_are_kept_only_if_they_were_asked_for(chat, at_rest):
    scanned(chat.parent, prompts=False)
    assert b"Read it" not in cache_files()[0].read_bytes()
    assert scanned(chat.parent, prompts=True).conversations[0].last_prompt == "Read it"


def test_a_prompt_with_a_secret_is_not_stored(home, at_rest, reads):
    session = Session(home, home, error=None)
    session.path.write_text(session.path.read_text().replace("Read the notes", "Use DB_PASS=hunter22"))
    for _ in range(2):
        scanned(prompts=False)
    assert len(reads) == 3
    assert "hunter22" in scanned(prompts=True).conversations[0].last_prompt
    assert b"hunter22" not in cache_files()[0].read_bytes()
    assert convdoctor.scan([home / ".claude", cache_files()[0].parent]).stores == 1


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no time of change")
def test_an_edit_that_keeps_the_size_and_the_time_is_seen(chat, at_rest):
    time.sleep(0.05)
    assert not scanned(chat.parent).wedged
    break_in_place(chat)
    assert scanned(chat.parent).wedged


@pytest.mark.parametrize("tick", [10**7 + 1, 2 * 10**9])
def test_a_write_in_the_same_tick_of_the_clock_is_seen(chat, monkeypatch, tick):
    written = time.time_ns() // tick * tick
    stamp_of = inputs.stamp_of
    for module in (inputs, cache):
        monkeypatch.setattr(module, "stamp_of", lambda path: (*stamp_of(path)[:3], written, written))
    set_clock(monkeypatch, lambda: written + tick - 1)
    assert not scanned(chat.parent).wedged
    break_in_place(chat)
    set_clock(monkeypatch, lambda: written + 300 * 10**9)
    assert scanned(chat.parent).wedged


def test_a_commit_that_is_only_in_the_wal_is_seen(tmp_path, at_rest, reads):
    with closing(sqlite3.connect(tmp_path / "app.db", isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id TEXT, message TEXT)")
        database.executemany("INSERT INTO messages VALUES (NULL, 's', ?)", [(json.dumps(each),) for each in SOUND])
        assert not scanned(tmp_path).wedged and not scanned(tmp_path).wedged
        assert len(reads) == 3
        database.execute("DELETE FROM messages WHERE id = 2")
        assert scanned(tmp_path).wedged


def test_a_verdict_that_changes_with_time_is_not_remembered(chat, at_rest):
    chat.write_text(json.dumps(SOUND[:2]))
    assert not scanned(chat.parent, fingerprints=False).wedged
    assert not cache_files()


def test_options_and_the_configuration_count(chat, at_rest):
    chat.write_text(json.dumps(SOUND).replace("call_1", BAD_ID))
    assert not scanned(chat.parent, provider="deepseek").wedged
    assert scanned(chat.parent, provider="anthropic").wedged
    (chat.parent / "convdoctor.toml").write_text('provider = "deepseek"')
    assert not scanned(chat.parent).wedged
    (chat.parent / "convdoctor.toml").write_text('provider = "anthropic"')
    assert scanned(chat.parent).wedged


def test_a_rejection_that_run_has_seen_counts(home, at_rest):
    session = Session(home, home, error=None)
    assert not scanned().wedged
    with View() as view:
        sent = one_conversation(view, str(session.path), Options()).conversation
        error = "messages.1.content.0: Invalid `signature` in `thinking` block"
        WitnessedRejections().add(sent, "invalid-thinking-signature", error, sent.parts("reasoning"))
    assert scanned().wedged


def test_a_repaired_store_is_judged_with_the_journal(chat, at_rest):
    break_in_place(chat)
    convdoctor.repair(chat)
    assert scanned(chat.parent).conversations[0].after_repair == "not-retried"
    convdoctor.undo(chat)
    assert scanned(chat.parent).wedged


def test_other_code_does_not_use_the_cache(chat, at_rest, reads, monkeypatch):
    convdoctor.scan(chat.parent, cache=True)
    convdoctor.scan(chat.parent, cache=True)
    monkeypatch.setattr(cache, "_code_stamps", lambda: [(1, 2, 3)])
    convdoctor.scan(chat.parent, cache=True)
    assert len(reads) == 2


@pytest.mark.parametrize(
    "damaged",
    [lambda raw: b"", lambda raw: raw[:-9], lambda raw: raw.replace(b"Read it", b"Read if"), lambda raw: b"\xff" * 99],
)
def test_a_damaged_cache_is_replaced(chat, at_rest, damaged):
    scanned(chat.parent)
    (file,) = cache_files()
    whole = file.read_bytes()
    file.write_bytes(damaged(whole))
    scanned(chat.parent)
    assert file.read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_no_error(chat, at_rest):
    folder = user_cache_path("convdoctor", appauthor=False, opinion=False)
    folder.mkdir(parents=True)
    (folder / "verdicts").write_text("in the way")
    assert scanned(chat.parent).stores == 1


def test_text_that_json_cannot_hold_is_not_remembered(chat, at_rest):
    chat.write_text(json.dumps(SOUND).replace("Read it", "\\ud83d"))
    for _ in range(2):
        assert scanned(chat.parent, ignore=["lone-surrogate"]).conversations[0].first_prompt == "\ud83d"


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no modes")
def test_the_cache_is_private_and_one_that_others_could_write_is_not_used(chat, at_rest, reads):
    convdoctor.scan(chat.parent, cache=True)
    (file,) = cache_files()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    file.chmod(0o666)
    convdoctor.scan(chat.parent, cache=True)
    assert len(reads) == 2


def test_the_cache_is_bounded_and_forgets_what_is_gone(tmp_path, at_rest, monkeypatch):
    for number in range(cache.MOST_FILES + 2):
        folder = tmp_path / str(number)
        folder.mkdir()
        for name in "abcdefgh":
            (folder / f"{name}.json").write_text(json.dumps(SOUND).replace("Read it", f"Secret {name}"))
        scanned(folder)
    assert len(cache_files()) == cache.MOST_FILES
    (folder / "a.json").unlink()
    monkeypatch.setattr(cache, "MOST_BYTES_PER_FILE", 4000)
    scanned(folder)
    newest = max(cache_files(), key=os.path.getmtime).read_bytes()
    assert b"Secret b" in newest and b"Secret a" not in newest and len(newest) < 4100


def test_the_commands_use_it_unless_told_not_to_and_repair_never_does(home):
    for number in range(40):  # enough for workers
        session = Session(home, home, error=None, id=f"{number:08}-0000-4000-8000-000000000000")
    time.sleep(0.2)
    fresh = [command(name, "--no-cache").stdout for name in ("scan", "list")]
    command("repair")
    assert not cache_files()
    assert [command(name).stdout for name in ("scan", "list", "scan", "list")] == fresh * 2
    assert cache_files()[0].read_bytes().count(b"Read the notes") >= 40
    session.fails_again(BAD_ID_ERROR)
    assert command("scan").stdout == command("scan", "--no-cache").stdout != fresh[0]
