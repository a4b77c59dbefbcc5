"""Many conversations in one store: who is stuck, fix a few and then all, and who came back."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

import convdoctor
from convdoctor.repairing import apply
from tests.helpers.cases import make_database, query
from tests.helpers.command import convdoctor as run

WEDGED = ["t03", "t07", "t11"]


def rows_of(thread):
    call = {"id": f"call_{thread}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    call["function"]["arguments"] = '{"bed": ' if thread in WEDGED[:2] else "{}"
    yield {"role": "user", "content": f"Question of {thread}"}
    yield {"role": "assistant", "content": None, "tool_calls": [call]}
    if thread != WEDGED[2]:
        yield {"role": "tool", "tool_call_id": call["id"], "content": "Figs"}
    yield {"role": "user", "content": "Well?"}


def add(store, thread, message, hours=0):
    time = datetime.now(UTC) - timedelta(hours=hours)
    query(store, "INSERT INTO messages VALUES (NULL, ?, ?, ?)", thread, json.dumps(message), time.isoformat())


@pytest.fixture
def store(tmp_path):
    """Thread N was last written N days and an hour ago."""
    script = "CREATE TABLE messages (id INTEGER PRIMARY KEY, thread_id TEXT, message TEXT, created_at TEXT)"
    path = make_database(tmp_path / "fleet.db", script)
    for number in range(12):
        for message in rows_of(f"t{number:02}"):
            add(path, f"t{number:02}", message, 24 * number + 1)
    return path


@pytest.fixture
def log(tmp_path):
    threads = (f"t{number:02}" for number in range(12))
    lines = (json.dumps({"id": t, "model": "gpt-5", "messages": list(rows_of(t))}) + "\n" for t in threads)
    (path := tmp_path / "fleet.jsonl").write_text("".join(lines))
    return path


def wedged(store, **options):
    return [conversation.id for conversation in convdoctor.scan(store, **options).wedged]


def test_a_scan_ends_in_causes_and_the_stuck_oldest_first(store):
    end = run("scan", store).stdout.partition("By cause")[2]
    assert re.findall(r"(\d)  ([a-z-]+)\n", end)[:2] == [("2", "invalid-tool-arguments"), ("1", "missing-tool-result")]
    assert re.findall(r"(?m)^  (t\d\d)", end) == WEDGED[::-1]
    report = json.loads(run("scan", store, "--format", "json").stdout)
    assert report["summary"]["causes"] == {"invalid-tool-arguments": 2, "missing-tool-result": 1}
    assert report["conversations"][3].items() >= {"rule": "invalid-tool-arguments", "owner": None}.items()


def test_since_narrows_it(store):
    assert re.findall(r"WEDGED +table +(\w+)", run("scan", store, "--since", "8d").stdout) == WEDGED[:2]
    assert run("scan", store, "--since", "5m").returncode == 0


@pytest.mark.parametrize("form", ["sqlite+aiosqlite:///{}", "sqlite:///{}?mode=ro", "file:{}"])
def test_a_sqlite_url_names_its_file(store, form):
    assert convdoctor.repair(form.format(store.as_posix())).written and wedged(store) == []
    convdoctor.undo(form.format(store.as_posix()))
    assert wedged(store) == WEDGED


def test_ids_can_be_repeated_or_come_from_a_file_or_a_pipe(store, tmp_path):
    (listed := tmp_path / "ids.txt").write_bytes("t00\r\nt01\r\n\r\nt11\r\n".encode("utf-16"))
    assert (
        "5 conversations"
        in run("scan", store, "--conversation", "t03", "--conversation", "t04", "--conversations-from", listed).stdout
    )
    assert run("repair", store, "--conversations-from", "-", stdin=b"t03\nt11\n").returncode == 0
    assert wedged(store) == ["t07"]
    for words, stdin in (
        (["--conversations-from", "-"], b"\n"),
        (["--conversation", "t07", "--conversation", "zz"], b""),
    ):
        assert run("repair", store, *words, stdin=stdin).returncode == 2 and wedged(store) == ["t07"]
    assert run("export", store, "--conversation", "t03", "--conversation", "t04").returncode == 2


def test_a_trial_batch_and_then_the_rest(store):
    done = run("repair", store, "--limit", "2")
    assert (done.returncode, wedged(store)) == (1, ["t11"]) and "1 more wedged conversation left" in done.stdout
    assert run("repair", store).returncode == 0


@pytest.mark.parametrize("kind", ["store", "log"])
def test_conversations_are_taken_back_out_of_a_run_one_by_one(kind, request):
    store = request.getfixturevalue(kind)
    content = (lambda: query(store, "SELECT * FROM messages")) if kind == "store" else store.read_bytes
    before, stuck = content(), wedged(store)
    convdoctor.repair(store)
    middle = convdoctor.undo(store, conversation=stuck[1])
    assert wedged(store) == [stuck[1]] and "partly undone" in run("undo", "--list").stdout
    convdoctor.undo(middle.run)
    assert wedged(store) == []
    assert run("undo", store, "--conversation", stuck[0]).returncode == 0 and wedged(store) == [stuck[0]]
    convdoctor.undo(store)
    assert content() == before


def test_a_conversation_that_changes_once_meanwhile_is_tried_again(store, monkeypatch):
    execute = apply.Commit.execute

    def after_an_edit(commit, *arguments):
        query(store, "UPDATE messages SET message = replace(message, 'bed', 'row') WHERE thread_id = 't07'")
        return execute(commit, *arguments)

    monkeypatch.setattr(apply.Commit, "execute", after_an_edit)
    result = convdoctor.repair(store)
    assert (result.written, result.exit_status(), wedged(store)) == (True, 0, []) and "t07" in result.notes[0]
    convdoctor.undo(store)
    assert wedged(store) == WEDGED


def test_a_conversation_that_keeps_changing_does_not_stop_the_rest(store, monkeypatch):
    execute = apply.Commit.execute

    def after_an_edit(commit, *arguments):
        query(store, "UPDATE messages SET message = replace(message, 'bed', 'bedd') WHERE thread_id = 't07'")
        return execute(commit, *arguments)

    monkeypatch.setattr(apply.Commit, "execute", after_an_edit)
    result = convdoctor.repair(store)
    assert (result.written, result.exit_status(), wedged(store)) == (True, 1, ["t07"])
    convdoctor.undo(store)
    assert wedged(store) == WEDGED


def test_a_scan_tells_who_came_back(store):
    convdoctor.repair(store)
    add(store, "t03", {"role": "assistant", "content": "Figs, yes."})
    add(store, "t07", {"role": "tool", "tool_call_id": "call_lost", "content": "Late"})
    states = {c.id: c.after_repair for c in convdoctor.scan(store).conversations if c.after_repair}
    assert states == {"t03": "resumed", "t07": "wedged-again", "t11": "not-retried"}
    assert "1 resumed; 1 wedged again; 1 repaired, not yet retried" in run("scan", store).stdout
