"""Message tables in which several tenants use the same conversation id."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from tests.helpers import judge
from tests.helpers.postgres import running_server

CALLS = [{"id": "call_1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}]
CALL = {"role": "assistant", "tool_calls": CALLS}
RESULT = {"role": "tool", "tool_call_id": "call_1", "content": "12:04"}
FIELDS = "session_id TEXT, role TEXT, content TEXT, tool_calls TEXT, tool_call_id TEXT"
KEYS = {
    "serial": "id {serial} PRIMARY KEY, {tenant} INTEGER, " + FIELDS,
    "sequence key": "{tenant} INTEGER, seq INTEGER, " + FIELDS + ", PRIMARY KEY ({tenant}, session_id, seq)",
    "id key": "{tenant} INTEGER, id INTEGER, " + FIELDS + ", PRIMARY KEY ({tenant}, session_id, id)",
    "sequence": "id {serial} PRIMARY KEY, {tenant} INTEGER, seq INTEGER, " + FIELDS,
}


def user(text):
    return {"role": "user", "content": text}


def reply(text):
    return {"role": "assistant", "content": text}


BROKEN = [user("first asks"), CALL, user("first again")]
SOUND = [user("second asks"), CALL, RESULT, reply("second is answered")]


@pytest.fixture(scope="module")
def server():
    with running_server() as running:
        yield running


class Store:
    """A table `messages` in SQLite or PostgreSQL."""

    def __init__(self, name, run, serial):
        self.name, self.run, self._serial = name, run, serial

    def create(self, schema, tenant="tenant_id"):
        self._tenant, self._schema = tenant, schema
        self.run(f"CREATE TABLE messages ({schema.format(tenant=tenant, serial=self._serial)})")
        return self

    def add(self, tenant, messages, session="42", start=0):
        for number, message in enumerate(messages, start):
            cells = {self._tenant: tenant, "session_id": session, **message}
            if "tool_calls" in cells:
                cells["tool_calls"] = json.dumps(cells["tool_calls"])
            cells |= {name: 10 * number for name in ("seq", "id") if f" {name} INTEGER," in self._schema}
            self.run(f"INSERT INTO messages ({', '.join(cells)}) VALUES ({', '.join(map(literal, cells.values()))})")
        return self

    def rows(self, where="1 = 1"):
        return sorted(self.run(f"SELECT * FROM messages WHERE {where}"), key=str)

    def verdicts(self, **options):
        report = convdoctor.scan(self.name, **options)
        assert not report.failures
        return {each.id: [f.rule for f in each.findings if f.severity == "error"] for each in report.conversations}


def literal(value):
    return "NULL" if value is None else f"'{value}'"


@pytest.fixture
def sqlite(tmp_path):
    def run(sql):
        with closing(sqlite3.connect(tmp_path / "app.db")) as database, database:
            return database.execute(sql).fetchall()

    return Store(tmp_path / "app.db", run, "INTEGER")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    if request.param == "sqlite":
        return request.getfixturevalue("sqlite")
    server = request.getfixturevalue("server")
    database = server.create("SELECT 1")
    return Store(server.url(database), lambda sql: server.run(database, sql), "serial")


@pytest.mark.parametrize("key", KEYS)
def test_one_tenant_is_repaired_and_undone_without_touching_the_other(key, store):
    store.create(KEYS[key]).add(1, BROKEN).add(2, SOUND).add(2, SOUND, session="43")
    before, others = store.rows(), store.rows("tenant_id = 2")
    assert store.verdicts() == {"1/42": ["missing-tool-result"], "2/42": [], "43": []}
    assert store.verdicts(conversation="2/42") == {"2/42": []}

    assert convdoctor.repair(store.name, conversation="1/42").written
    request = convdoctor.export(store.name, conversation="1/42")
    assert judge.objections(request) == []
    assert "first again" in json.dumps(request) and "second" not in json.dumps(request)
    assert store.rows("tenant_id <> 1") == others

    convdoctor.undo(store.name, conversation="1/42")
    assert store.rows() == before


@pytest.mark.parametrize("key", KEYS)
def test_a_row_that_is_added_at_the_end_stays_with_its_tenant(key, store):
    store.create(KEYS[key]).add(1, [user("first asks"), CALL]).add(2, SOUND)
    others = store.rows("tenant_id = 2")
    assert convdoctor.repair(store.name, error="tool_call_ids did not have response messages: call_1").written
    assert [role for (role,) in store.run("SELECT role FROM messages WHERE tenant_id = 1")].count("tool") == 1
    assert store.rows("tenant_id <> 1") == others


@pytest.mark.parametrize("column", ["tenant_id", "tenant", "org_id", "organization_id", "workspace_id", "tenantId"])
def test_the_result_of_one_tenant_does_not_answer_the_call_of_another(column, sqlite):
    sqlite.create(KEYS["serial"], column).add(1, [user("first asks"), CALL]).add(2, [RESULT])
    sqlite.add(1, [user("first again")])
    verdicts = sqlite.verdicts()
    assert verdicts.keys() == {"1/42", "2/42"} and verdicts["1/42"] == ["missing-tool-result"]


@pytest.mark.parametrize(
    ("column", "key"), [("account_id", "sequence key"), ("account_id", "sequence"), ("user_id", "sequence key")]
)
def test_a_key_or_a_sequence_that_restarts_shows_that_a_column_is_a_tenant(column, key, store):
    store.create(KEYS[key], column).add(1, BROKEN).add(2, SOUND)
    assert store.verdicts() == {"1/42": ["missing-tool-result"], "2/42": []}


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("account_id", [7, None, None, None, 9, None]),
        ("account_id", [7, 1, 1, 1, 9, 1]),
        ("account_id", [7, 7, 1, 7, 7, 7]),
        ("author_id", [7, 1, 1, 1, 9, 1]),
        ("tenant_id", [7, None, None, None, 7, None]),
    ],
)
def test_a_column_of_authors_does_not_split_a_conversation(column, values, sqlite):
    sqlite.create(KEYS["sequence"], column)
    for number, (value, message) in enumerate(zip(values, [*SOUND, user("more"), reply("yes")], strict=True)):
        sqlite.add(value, [message], start=number)
    assert sqlite.verdicts() == {"42": []}


@pytest.mark.parametrize(("column", "second"), [("account_id", 2), ("tenant_id", None), ("phone", 2)])
def test_an_unclear_column_refuses_one_conversation_and_both_next_steps_work(column, second, store):
    store.create(KEYS["serial"], column).add(1, BROKEN).add(second, SOUND).add(1, SOUND, session="43")
    before = store.rows()
    report = convdoctor.scan(store.name)
    assert [each.id for each in report.conversations] == ["43"] and report.exit_status() == 2
    assert not convdoctor.repair(store.name).written

    steps = dict(re.findall(r"--column (tenant|author)=(\w+)", str(report.failures[0])))
    assert steps == {"tenant": column, "author": column}
    assert store.verdicts(table="messages", columns={"author": column}).keys() == {"42", "43"}
    as_tenant = {"table": "messages", "columns": {"tenant": column}}
    assert store.verdicts(**as_tenant) == {"1/42": ["missing-tool-result"], f"{second or 'NULL'}/42": [], "43": []}
    assert convdoctor.repair(store.name, **as_tenant).written
    convdoctor.undo(store.name)
    assert store.rows() == before


def test_a_shared_id_alone_selects_no_rows_and_names_the_ids_to_give(sqlite):
    sqlite.create(KEYS["serial"]).add(1, BROKEN).add(2, SOUND)
    before = sqlite.rows()
    with pytest.raises(ConvdoctorError, match="1/42, 2/42"):
        convdoctor.export(sqlite.name, conversation="42")
    with pytest.raises(ConvdoctorError, match="1/42, 2/42"):
        convdoctor.repair(sqlite.name, conversation="42")
    assert sqlite.rows() == before


def test_undo_works_after_another_tenant_has_begun_to_use_the_id(sqlite):
    before = sqlite.create(KEYS["sequence key"]).add(1, BROKEN).rows()
    assert convdoctor.repair(sqlite.name, conversation="42").written
    others = sqlite.add(2, SOUND).rows("tenant_id = 2")
    convdoctor.undo(sqlite.name)
    assert sqlite.rows() == before + others


def test_a_tenants_id_still_works_after_the_other_tenant_has_gone(sqlite):
    before = sqlite.create(KEYS["sequence key"]).add(1, BROKEN).rows()
    sqlite.add(2, SOUND)
    assert convdoctor.repair(sqlite.name).written
    sqlite.run("DELETE FROM messages WHERE tenant_id = 2")
    assert sqlite.verdicts(conversation="1/42") == {"1/42": []}
    with pytest.raises(ConvdoctorError):
        convdoctor.export(sqlite.name, conversation="2/42")
    convdoctor.undo(sqlite.name)
    assert sqlite.rows() == before


def test_ids_stay_distinct_whatever_tenants_and_conversations_are_called(sqlite):
    sqlite.create(KEYS["serial"]).add("a", BROKEN).add("a/b", SOUND).add("c", SOUND, session="a/42")
    expected = {"a~/42": ["missing-tool-result"], "a%2Fb/42": [], "a/42": []}
    assert sqlite.verdicts() == expected
    for id, errors in expected.items():
        assert sqlite.verdicts(conversation=id) == {id: errors}


def test_two_tenant_columns_split_one_after_the_other(sqlite):
    sqlite.create(KEYS["serial"] + ", workspace_id TEXT", "org_id")
    for org, workspace, messages in [(1, "x", BROKEN), (1, "y", SOUND), (2, "x", SOUND)]:
        sqlite.add(org, [{**message, "workspace_id": workspace} for message in messages])
    assert sqlite.verdicts() == {"1/x/42": ["missing-tool-result"], "1/y/42": [], "2/42": []}
    assert sqlite.verdicts(conversation="1/y/42") == {"1/y/42": []}


def test_a_new_row_never_takes_the_key_of_another_tenants_row(store):
    store.create("{tenant} INTEGER, seq INTEGER, " + FIELDS + ", PRIMARY KEY (session_id, seq)")
    store.add(1, BROKEN).run("INSERT INTO messages VALUES (2, 11, '42', 'user', 'second asks', NULL, NULL)")
    others = store.rows("tenant_id = 2")
    assert convdoctor.repair(store.name).exit_status() == 0
    assert judge.objections(convdoctor.export(store.name, conversation="1/42")) == []
    assert store.rows("tenant_id = 2") == others


@pytest.mark.parametrize("key", ["PRIMARY KEY (tenant_id, session_id)", "id INTEGER PRIMARY KEY"])
def test_rows_that_each_hold_a_whole_conversation(key, sqlite):
    sqlite.create("{tenant} INTEGER, session_id TEXT, history TEXT, " + key)
    for tenant, session, messages in [(1, "42", BROKEN), (2, "42", SOUND), (2, "43", SOUND)]:
        sqlite.add(tenant, [{"history": json.dumps(messages)}], session)
    assert list(sqlite.verdicts().values()) == [["missing-tool-result"], [], []]
    others = sqlite.rows("tenant_id = 2")
    assert convdoctor.repair(sqlite.name).written
    assert sqlite.rows("tenant_id = 2") == others


def test_tenants_without_a_conversation_column_are_refused(sqlite):
    sqlite.run("CREATE TABLE messages (tenant_id, role, content)")
    sqlite.run("INSERT INTO messages VALUES (1, 'user', 'a'), (1, 'assistant', 'b'), (2, 'assistant', 'c')")
    with pytest.raises(ConvdoctorError, match="--column conversation="):
        convdoctor.scan(sqlite.name)
    assert sqlite.verdicts(columns={"conversation": "tenant_id"}).keys() == {"1", "2"}


@pytest.mark.parametrize("column", ["tenant_id", "account_id"])
def test_a_frameworks_table_is_split_too(column, sqlite):
    def turn(text):
        kinds = ("human", "ai")
        return [{"message": json.dumps({"type": kind, "data": {"type": kind, "content": text}})} for kind in kinds]

    sqlite.create("id INTEGER PRIMARY KEY, {tenant} TEXT, session_id TEXT, message TEXT", column)
    sqlite.add("a", turn("first")).add("b", turn("second"))
    options = {}
    if column == "account_id":
        with pytest.raises(ConvdoctorError, match="--host langchain-sql --table messages --column tenant=account_id"):
            convdoctor.scan(sqlite.name)
        options = {"host": "langchain-sql", "table": "messages", "columns": {"tenant": column}}
    assert sqlite.verdicts(**options) == {"a/42": [], "b/42": []}
    assert "first" not in json.dumps(convdoctor.export(sqlite.name, conversation="b/42", **options))
