"""Message tables of no known host."""

import json
import os
import sqlite3
from contextlib import closing

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from tests.helpers import command, judge
from tests.helpers.cases import lost_from, make_database, query, snapshot

CALLS = [{"id": "call_1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}]
ASK, REPLY = {"role": "user", "content": "High tide?"}, {"role": "assistant", "content": "At noon."}
CALL = {"role": "assistant", "content": None, "tool_calls": CALLS}
RESULT = {"role": "tool", "tool_call_id": "call_1", "content": "12:04"}
NOTICE = {"role": "user", "content": "[notice] gale warning"}
FAULTS = {
    "missing-tool-result": [ASK, CALL, NOTICE, REPLY],
    "misplaced-tool-result": [ASK, CALL, NOTICE, RESULT, REPLY],
    "orphan-tool-result": [ASK, RESULT, REPLY],
    "duplicate-tool-result": [ASK, CALL, RESULT, RESULT, REPLY],
}
FIELDS = "role TEXT NOT NULL, content TEXT, tool_calls TEXT, tool_call_id TEXT"
SCHEMAS = {
    "dense ids": f"id INTEGER PRIMARY KEY AUTOINCREMENT, thread_id TEXT, {FIELDS}",
    "no key": f"thread_id TEXT, {FIELDS}",
    "not null": "id INTEGER PRIMARY KEY, thread_id INT, " + FIELDS.replace("TEXT,", "TEXT NOT NULL,") + " NOT NULL",
    "sequence": f"uid TEXT PRIMARY KEY, thread_id TEXT, seq INTEGER, {FIELDS}, UNIQUE (thread_id, seq)",
    "sequence key": f"thread_id TEXT, seq INTEGER, {FIELDS}, PRIMARY KEY (thread_id, seq)",
    "times": f"uid TEXT PRIMARY KEY, thread_id TEXT, created_at TEXT, {FIELDS}",
    "json": "id INTEGER PRIMARY KEY, thread_id TEXT, uid TEXT UNIQUE, payload TEXT",
    "json blob": "id INTEGER PRIMARY KEY, thread_id TEXT, payload BLOB",
}
TABLE = 'my "lög" table'
QUOTED = '"my ""lög"" table"'


def add_rows(path, schema, rows):
    with closing(sqlite3.connect(path)) as database, database:
        columns = [name for _, name, *_ in database.execute(f"PRAGMA table_info({QUOTED})") if name != "id"]
        (start,) = database.execute(f"SELECT 100 * count(*) FROM {QUOTED}").fetchone()
        for number, (thread, message) in enumerate(rows, start):
            payload = json.dumps(message)
            cells = {**message, "thread_id": thread, "seq": number, "uid": f"u{number}"}
            cells["tool_calls"] = json.dumps(message["tool_calls"]) if "tool_calls" in message else None
            cells["payload"] = payload.encode() if "BLOB" in schema else payload
            cells["created_at"] = f"2026-03-01 {number // 60:02}:{number % 60:02}:00"
            blank = "" if "content TEXT NOT NULL" in schema else None
            values = [blank if cells.get(column) is None else cells[column] for column in columns]
            database.execute(
                f"INSERT INTO {QUOTED} ({','.join(columns)}) VALUES ({','.join('?' * len(values))})", values
            )


def two_threads(path, schema, messages):
    """Thread 1 has the fault. The rows of thread 2 lie between its rows."""
    make_database(path, f"CREATE TABLE {QUOTED} ({schema})")
    add_rows(path, schema, [row for n, m in enumerate(messages) for row in ((1, m), (2, (ASK, REPLY)[n % 2]))])
    return path


@pytest.mark.parametrize("rule", FAULTS)
@pytest.mark.parametrize("layout", SCHEMAS)
def test_each_layout_is_cured_and_undone_after_more_turns(layout, rule, tmp_path):
    store = two_threads(tmp_path / "a.db", SCHEMAS[layout], FAULTS[rule])
    original = convdoctor.export(store, conversation="1")["messages"]
    others = query(store, f"SELECT * FROM {QUOTED} WHERE thread_id = 2")
    assert [(f.rule, f.conversation, f.location.table) for f in convdoctor.scan(store).findings] == [(rule, "1", TABLE)]

    assert convdoctor.repair(store).exit_status() == 0
    request = convdoctor.export(store, conversation="1")
    assert judge.objections(request) == []
    assert lost_from(request, [message["content"] or "tide" for message in FAULTS[rule]]) == []
    assert query(store, f"SELECT * FROM {QUOTED} WHERE thread_id = 2") == others

    add_rows(store, SCHEMAS[layout], [(1, ASK), (1, REPLY)])
    assert convdoctor.export(store, conversation="1")["messages"] == [*request["messages"], ASK, REPLY]
    convdoctor.undo(store)
    assert convdoctor.export(store, conversation="1")["messages"] == [*original, ASK, REPLY]


@pytest.mark.parametrize("rule", ["missing-tool-result", "misplaced-tool-result"])
def test_references_triggers_and_indexes_stay_right(rule, tmp_path):
    store = two_threads(tmp_path / "a.db", SCHEMAS["dense ids"], FAULTS[rule])
    make_database(
        store,
        f"""CREATE TABLE star (id INTEGER PRIMARY KEY, message REFERENCES {QUOTED} ON DELETE CASCADE);
        INSERT INTO star (message) SELECT id FROM {QUOTED} WHERE content LIKE '%gale%' OR content = 'At noon.';
        CREATE INDEX by_thread ON {QUOTED} (thread_id);
        CREATE TRIGGER keep BEFORE DELETE ON star BEGIN SELECT RAISE(ABORT, 'kept'); END;""",
    )
    starred = f"SELECT star.id, content FROM star JOIN {QUOTED} m ON m.id = star.message ORDER BY 1"
    before, stars, schema = snapshot(tmp_path), query(store, starred), query(store, "SELECT * FROM sqlite_master")
    assert convdoctor.repair(store).exit_status() == 0
    assert (query(store, starred), query(store, "SELECT * FROM sqlite_master")) == (stars, schema)
    assert query(store, "PRAGMA integrity_check") == [("ok",)]
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


def test_a_conversation_in_each_row(tmp_path):
    store = make_database(tmp_path / "a.db", "CREATE TABLE chats (name TEXT PRIMARY KEY, history TEXT)")
    for name, messages in (("sound", [ASK, REPLY]), ("cut", FAULTS["missing-tool-result"])):
        query(store, "INSERT INTO chats VALUES (?, ?)", name, json.dumps(messages))
    assert [conversation.id for conversation in convdoctor.scan(store).wedged] == ["cut"]
    convdoctor.repair(store)
    assert judge.objections({"messages": json.loads(query(store, "SELECT history FROM chats")[1][0])}) == []


def test_an_empty_block_in_a_content_column(tmp_path):
    store = make_database(tmp_path / "a.db", "CREATE TABLE turns (role TEXT, content TEXT)")
    use = '{"type": "tool_use", "id": "t1", "name": "tide", "input": {"n": 1.10}}'
    result = '[{"type": "tool_result", "tool_use_id": "t1", "content": "12:04"}]'
    for row in (("user", "High tide?"), ("assistant", f'[{{"type": "text", "text": ""}}, {use}]'), ("user", result)):
        query(store, "INSERT INTO turns VALUES (?, ?)", *row)
    assert [finding.rule for finding in convdoctor.scan(store).findings] == ["empty-text-block"]
    convdoctor.repair(store)
    assert query(store, "SELECT content FROM turns WHERE role = 'assistant'") == [(f"[{use}]",)]


def test_a_cell_that_is_not_utf8_stops_nothing(tmp_path):
    store = two_threads(tmp_path / "a.db", SCHEMAS["dense ids"], FAULTS["missing-tool-result"])
    query(store, f"UPDATE {QUOTED} SET content = CAST(x'636166e9' AS TEXT) WHERE content LIKE '%gale%'")
    before = snapshot(tmp_path)
    assert convdoctor.repair(store).written
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


def test_calls_that_are_not_json_are_an_error_and_the_text_is_kept(tmp_path):
    store = two_threads(tmp_path / "a.db", SCHEMAS["dense ids"], [ASK, {**CALL, "content": "Looking."}, RESULT, REPLY])
    query(store, f"UPDATE {QUOTED} SET tool_calls = '[{{' WHERE tool_calls NOT NULL")
    assert "unreadable-record" in [finding.rule for finding in convdoctor.scan(store).findings]
    assert convdoctor.repair(store).exit_status() == 0
    assert lost_from(convdoctor.export(store, conversation="1"), ["Looking.", "12:04"]) == []


def test_an_unrecognised_database_lists_its_tables_and_the_options(tmp_path):
    store = make_database(
        tmp_path / "a.db",
        """CREATE TABLE accounts (role, text); INSERT INTO accounts VALUES ('admin', 'x'), ('user', 'y');
        CREATE TABLE said (who, what, asks, answers);
        INSERT INTO said VALUES ('user', 'Hi', NULL, NULL), ('tool', '3', NULL, 'c1');""",
    )
    done = command.convdoctor("scan", store)
    assert done.returncode == 2 and "said(who, what, asks, answers)" in done.stderr and "--column" in done.stderr

    mapping = ["--column", "role=who", "--column", "content=what", "--column", "tool_call_id=answers"]
    assert command.convdoctor("repair", store, *mapping).returncode == 2  # the calls may lie in any other column
    mapping += ["--column", "tool_calls=asks"]
    done = command.convdoctor("scan", store, "--table", "said", *mapping)
    assert done.returncode == 1 and " ".join(mapping) in done.stdout
    assert command.convdoctor("repair", store, *mapping).returncode == 0
    assert command.convdoctor("undo", store).returncode == 0
    assert query(store, "SELECT * FROM said")[1] == ("tool", "3", None, "c1")


@pytest.mark.parametrize("options", [{"table": "absent"}, {"table": TABLE, "columns": {"content": "absent"}}])
def test_a_mistyped_name_is_never_clean(options, tmp_path):
    with pytest.raises(ConvdoctorError, match="absent"):
        convdoctor.scan(two_threads(tmp_path / "a.db", SCHEMAS["dense ids"], [ASK]), **options)


def test_export_asks_which_conversation(tmp_path):
    done = command.convdoctor("export", two_threads(tmp_path / "a.db", SCHEMAS["dense ids"], [ASK]))
    assert done.returncode == 2 and "--conversation:\n  1\n  2" in done.stderr


@pytest.mark.parametrize(
    "script",
    [
        """CREATE TABLE t (role, content, metadata); INSERT INTO t VALUES
        ('user', 'Hi', NULL), ('assistant', NULL, '{"tool_calls": [1]}'), ('tool', '3', '{"tool_call_id": "c"}')""",
        """CREATE TABLE t (role, content, tool_args, tool_call_id); INSERT INTO t VALUES
        ('user', 'Hi', NULL, NULL), ('assistant', NULL, '{}', 'c'), ('tool', '3', NULL, 'c')""",
        f"""CREATE TABLE t ({FIELDS}); INSERT INTO t VALUES
        ('user', 'Hi', NULL, NULL), ('assistant', NULL, '[{{''id'': ''c''}}]', NULL), ('tool', '3', NULL, 'c')""",
        f"""CREATE TABLE t ({FIELDS}); INSERT INTO t VALUES ('user', 'Hi', NULL, NULL), ('assistant', 'Ok', NULL, NULL),
        ('tool_call', 'tide', NULL, 'c'), ('tool', '3', NULL, 'c')""",
    ],
)
def test_calls_in_a_layout_that_is_not_known_are_refused_not_repaired(script, tmp_path):
    store = make_database(tmp_path / "a.db", script)
    with pytest.raises(ConvdoctorError, match=r"layout that is not known"):
        convdoctor.repair(store)


@pytest.mark.parametrize("name", ["room_id", "agent_id", "conversation_uuid", "chatId"])
def test_threads_are_told_apart_under_other_names(name, tmp_path):
    store = two_threads(tmp_path / "a.db", SCHEMAS["dense ids"], [ASK, CALL, RESULT, REPLY])
    query(store, f"ALTER TABLE {QUOTED} RENAME thread_id TO {name}")
    report = convdoctor.scan(store)
    assert (len(report.conversations), report.findings) == (2, [])


def test_a_new_row_spells_no_calls_as_the_others_do(tmp_path):
    store = make_database(tmp_path / "a.db", "CREATE TABLE t (role, content, tool_calls NOT NULL, tool_call_id)")
    for message in (ASK, CALL):
        calls = json.dumps(message.get("tool_calls", []))
        query(store, "INSERT INTO t VALUES (?, ?, ?, NULL)", message["role"], message["content"], calls)
    os.utime(store, (1e9, 1e9))
    assert convdoctor.repair(store, strict=True).exit_status() == 0
    assert query(store, "SELECT tool_calls FROM t WHERE role = 'tool'") == [("[]",)]


def test_undeclared_references_and_search_indexes_follow_a_renumbered_row(tmp_path):
    store = two_threads(tmp_path / "a.db", SCHEMAS["dense ids"], FAULTS["missing-tool-result"])
    make_database(
        store,
        f"""ALTER TABLE {QUOTED} RENAME TO log;
        CREATE TABLE feedback (message_id INT);
        INSERT INTO feedback SELECT id FROM log WHERE content LIKE '%gale%';
        CREATE VIRTUAL TABLE search USING fts5(content, content='log', content_rowid='id');
        INSERT INTO search (search) VALUES ('rebuild');""",
    )
    for job in (convdoctor.repair, convdoctor.undo):
        job(store)
        assert query(store, "SELECT content FROM feedback JOIN log ON id = message_id") == [(NOTICE["content"],)]
        assert query(store, "SELECT content FROM search WHERE search MATCH 'gale'") == [(NOTICE["content"],)]


def test_other_roles_flat_calls_and_deleted_rows(tmp_path):
    store = make_database(
        tmp_path / "a.db",
        f"""CREATE TABLE t ({FIELDS}, deleted_at); INSERT INTO t VALUES
        ('user', 'Hi', NULL, NULL, NULL), ('assistant', 'Hello', NULL, NULL, NULL), ('audit', 'x', NULL, NULL, NULL),
        ('planner', NULL, '[{{"id": "c", "name": "tide", "arguments": "{{"}}]', NULL, NULL),
        ('tool', '3', NULL, 'c', NULL), ('tool', '4', NULL, 'gone', '2026-01-01')""",
    )
    found = [(finding.rule, finding.severity) for finding in convdoctor.scan(store).findings]
    assert found == [("invalid-tool-arguments", "error"), ("malformed-record", "note")]
    convdoctor.repair(store)
    assert judge.objections(convdoctor.export(store)) == []


@pytest.mark.parametrize("empty", [[], ""])
def test_an_empty_reply_in_a_column_of_json(empty, tmp_path):
    store = make_database(tmp_path / "a.db", "CREATE TABLE t (role, content)")
    for role, content in (("user", "Hi"), ("assistant", empty), ("user", [{"type": "text", "text": "Hello?"}])):
        query(store, "INSERT INTO t VALUES (?, ?)", role, json.dumps(content))
    assert [finding.rule for finding in convdoctor.scan(store, provider="anthropic").findings] == ["empty-message"]
    assert convdoctor.export(store)["messages"][0]["content"] == "Hi"
