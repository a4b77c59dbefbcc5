"""Tables with random extra columns, links, indexes and triggers: only what the diff showed may change."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from tests.helpers import judge
from tests.helpers.cases import lost_from, make_database, query

KEYS = {
    "id INTEGER PRIMARY KEY": lambda n: n,
    "id INTEGER PRIMARY KEY AUTOINCREMENT": lambda n: 3 * n,
    "id TEXT PRIMARY KEY": lambda n: f"m{n * 7919 % 1000}",
}
COLUMNS = {
    "tokens INTEGER": lambda n, previous: n * 11,
    "cost REAL": lambda n, previous: n / 7,
    "thumbnail BLOB": lambda n, previous: bytes([n, 0, 255]),
    "parent_id": lambda n, previous: previous,
}
SIDE_TABLES = (
    "CREATE TABLE votes (messageId, up); INSERT INTO votes SELECT id, 1 FROM messages;",
    "CREATE TABLE pins (message REFERENCES messages ON DELETE CASCADE); INSERT INTO pins SELECT id FROM messages;",
    "CREATE INDEX by_thread ON messages (thread_id, created_at);",
    """CREATE TABLE audit (what);
    CREATE TRIGGER audited AFTER UPDATE ON messages BEGIN INSERT INTO audit VALUES (old.id); END;""",
    """CREATE TABLE files (owner); INSERT INTO files SELECT id FROM messages;
    CREATE TRIGGER tidy AFTER DELETE ON messages BEGIN DELETE FROM files WHERE owner = old.id; END;""",
    """CREATE VIRTUAL TABLE words USING fts5(content, content=messages);
    INSERT INTO words (words) VALUES ('rebuild');""",
)
HARMFUL = (
    "UPDATE totals SET n = n + 1",
    "DELETE FROM totals",
    "INSERT OR REPLACE INTO totals VALUES (1, 99)",
    "UPDATE messages SET created_at = created_at + 1 WHERE thread_id = 'b'",
)


def history(random, thread, faulty):
    rows = []
    for turn in range(4):
        call = {"id": f"{thread}{turn}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        fault = random.choice(["lost result", "lost call", "late result", "cut", None]) if faulty and turn < 3 else None
        call["function"]["arguments"] = '{"bed": ' if fault == "cut" else "{}"
        asked = ("assistant", None, json.dumps([call]), None)
        result = ("tool", f"output {thread}{turn}", None, call["id"])
        notice = ("user", f"notice {thread}{turn}", None, None)
        middle = {"lost result": [asked], "lost call": [result], "late result": [asked, notice, result]}
        rows += [("user", f"question {thread}{turn}", None, None), *middle.get(fault, [asked, result])]
        rows += [("assistant", f"answer {thread}{turn}", None, None)]
    # Without a rejection, the replies would show that the program mends these faults.
    return [*rows, ("assistant", "Error code: 400", None, None)] if faulty else rows


def build(path, seed):
    """Returns what was said in the faulty thread, and whether a trigger would do harm."""
    chance = random.Random(seed)
    key = chance.choice(list(KEYS))
    extras = chance.sample(list(COLUMNS), chance.randrange(len(COLUMNS) + 1))
    fields = ["thread_id TEXT, role TEXT, content TEXT, tool_calls TEXT, tool_call_id TEXT, created_at INTEGER"]
    make_database(path, f"CREATE TABLE messages ({', '.join([key, *fields, *extras])})")
    threads, last, number = {"a": history(chance, "a", True), "b": history(chance, "b", False)}, {}, 0
    said, step = [row[1] for row in threads["a"] if row[1]], chance.choice([1, 60])
    with closing(sqlite3.connect(path)) as database, database:
        while waiting := [name for name in threads if threads[name]]:
            thread, number = chance.choice(waiting), number + 1
            more = [COLUMNS[column](number, last.get(thread)) for column in extras]
            last[thread] = KEYS[key](number)
            row = [last[thread], thread, *threads[thread].pop(0), 1_700_000_000 + number * step, *more]
            database.execute(f"INSERT INTO messages VALUES ({', '.join('?' * len(row))})", row)
    script = "".join(chance.sample(SIDE_TABLES, chance.randrange(4)))
    if harmful := chance.random() < 0.2:
        action = chance.choice(HARMFUL)
        script += "CREATE TABLE totals (id INTEGER PRIMARY KEY, n); INSERT INTO totals VALUES (1, 0);"
        script += f"CREATE TRIGGER harm AFTER UPDATE OF content, tool_calls ON messages BEGIN {action}; END;"
        script += f"CREATE TRIGGER harm_too AFTER INSERT ON messages BEGIN {action}; END;"
    make_database(path, script)
    return said, harmful


def everything(path):
    """Every row by its row id. The audit log may grow, and the search index is checked against the table."""
    names = {name for (name,) in query(path, "SELECT name FROM sqlite_master WHERE type = 'table'")}
    if "words" in names:
        query(path, "INSERT INTO words (words, rank) VALUES ('integrity-check', 1)")
    tables = [name for name in names if not name.startswith(("words", "sqlite_", "audit"))]
    return {(name, row[0]): row[1:] for name in tables for row in query(path, f"SELECT rowid, * FROM {name}")}


@pytest.mark.parametrize("quarantine", [False, True])
@pytest.mark.parametrize("seed", range(60))
def test_a_repair_and_its_undo_change_only_what_the_diff_showed(seed, quarantine, tmp_path):
    store = tmp_path / "chat.db"
    said, harmful = build(store, seed)
    before = everything(store)
    try:
        result = convdoctor.repair(store, provider="openai", quarantine=quarantine)
    except ConvdoctorError as refusal:
        assert "trigger" in refusal.cause and (harmful or quarantine)
        assert everything(store) == before
        return
    after = everything(store)
    shown = {d.location.key for c in result.conversations for step in c.steps for d in step.differences}
    for (table, row_id), row in before.items():
        now = after.get((table, row_id))
        if now != row:
            assert table == "messages" and row[0] in shown
            assert now[0] == row[0] and now[7:] == row[7:] if now else quarantine
    if not quarantine:
        request = convdoctor.export(store, conversation="a")
        assert result.exit_status() == 0 and judge.objections(request) == [] and lost_from(request, said) == []
    try:
        if result.written:
            convdoctor.undo(store)
    except ConvdoctorError as refusal:
        assert "trigger" in refusal.cause and everything(store) == after
    else:
        assert everything(store) == before
