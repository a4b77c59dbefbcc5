"""Small invented hosts on each base of the kit, scanned, repaired and undone as any other."""

import json
import sqlite3
from contextlib import closing
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

import convdoctor
from convdoctor import hostkit
from convdoctor.checking.scan import scan_stores
from convdoctor.hostkit import ANTHROPIC, CHAT, DocumentHost, LogHost, NestedRecord, RowsHost, SessionTable
from convdoctor.hostkit.host import version_of
from convdoctor.options import Options
from convdoctor.reading import plugins
from convdoctor.stores.view import View
from tests.helpers.judge import objections
from tests.helpers.postgres import running_server


class Diary(DocumentHost):
    name = "diary"
    shape = CHAT
    history_path = ("diary", "turns")

    @classmethod
    def recognises(cls, sample):
        return b'"diary"' in sample.head


class Cards(DocumentHost):
    name = "cards"
    shape = CHAT
    history_path = None
    message_path = ("card",)

    @classmethod
    def recognises(cls, sample):
        return any("card" in value for value in sample.objects)

    @classmethod
    def store_of(cls, sample):
        return str(Path(sample.path).parent)

    def files(self):
        return sorted(map(str, Path(self.store).glob("*.json")))


class Ledger(LogHost):
    name = "ledger"
    shape = CHAT
    message_path = ("entry",)
    time_path = ("at",)

    @classmethod
    def recognises(cls, sample):
        return any(value.get("app") == cls.name for value in sample.objects)

    def record_for(self, neighbour, message):
        return {**neighbour.value, "entry": message}


class Forum(Ledger):
    name = "forum"
    thread_path = ("thread",)
    worth_a_worker = 2


class Archive(Ledger):
    name = "archive"
    read_only = True


class Tracer(Ledger):
    name = "tracer"

    def message_in(self, record):
        return self.shape.read(NestedRecord(record, ("entry",)), ())

    def record_for(self, neighbour, message):
        return {**neighbour.value, "entry": json.dumps(message)}


class Desk(RowsHost):
    name = "desk"
    layout = SessionTable("desk_turns", session="ticket", message="body", order="id", time="at")
    shape = CHAT
    worth_a_worker = 2


class Vault(Desk):
    name = "vault"
    layout = Desk.layout._replace(name="vault_turns")
    read_only = True


class Parcel(RowsHost):
    name = "parcel"
    layout = Desk.layout._replace(name="parcel_turns")
    shape = CHAT
    message_path = ("entry",)


HOSTS = (Diary, Cards, Ledger, Forum, Archive, Tracer, Desk, Vault, Parcel)
LONG_AGO = "2020-01-02T03:04:05Z"


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    points = {host.name: EntryPoint(host.name, f"{__name__}:{host.__name__}", plugins.GROUP) for host in HOSTS}
    monkeypatch.setattr(plugins, "entry_points", lambda: points)
    yield
    plugins.load.cache_clear()


def said(role, text):
    return {"role": role, "content": text}


def call(id="call_tide", arguments='{"port": "Oban"}'):
    function = {"name": "tide", "arguments": arguments}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": id, "type": "function", "function": function}]}


def result(id="call_tide", text="High at noon."):
    return {"role": "tool", "tool_call_id": id, "content": text}


ASK, ANSWER, THANKS = said("user", "When is high tide?"), said("assistant", "At noon."), said("user", "Thanks.")
SOUND = [ASK, call(), result(), ANSWER, THANKS]
FAULTS = {
    "orphan": [ASK, ANSWER, result(), THANKS],
    "unanswered": [ASK, call(), THANKS, ANSWER],
    "misplaced": [ASK, call(), THANKS, result(), ANSWER],
    "open at the end": [ASK, call()],
}
each_fault = pytest.mark.parametrize("history", FAULTS.values(), ids=FAULTS)
GPT = {"model": "gpt-4o", "at_rest": 0}


def log_lines(app, history, encode=lambda message: message, **keys):
    return "".join(json.dumps({"app": app, **keys, "at": LONG_AGO, "entry": encode(m)}) + "\n" for m in history)


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def table_script(table, sessions, wrap=lambda message: message):
    rows = [(name, json.dumps(wrap(message))) for name, history in sessions.items() for message in history]
    values = ", ".join(f"({10 * n}, '{name}', '{body}', '{LONG_AGO}')" for n, (name, body) in enumerate(rows, 1))
    columns = "id INTEGER PRIMARY KEY, ticket TEXT, body TEXT, at TEXT"
    return f"CREATE TABLE {table} ({columns}); INSERT INTO {table} VALUES {values};"


def sqlite_with(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def assert_cured_and_undone(store, host, content, **options):
    before = content()
    report = convdoctor.scan(store, **GPT)
    assert report.wedged and not report.failures
    assert {conversation.host for conversation in report.conversations} == {host}
    assert objections(convdoctor.export(store, **GPT, **options))

    convdoctor.repair(store, **GPT)
    assert not convdoctor.scan(store, **GPT).wedged
    request = convdoctor.export(store, **GPT, **options)
    assert not objections(request)
    assert ASK in request["messages"]

    convdoctor.undo(store)
    assert content() == before


@each_fault
def test_a_document(tmp_path, history):
    path = written(tmp_path / "d.json", json.dumps({"diary": {"turns": history}}, indent=1))
    assert_cured_and_undone(path, "diary", path.read_bytes)


def test_a_document_without_its_list_is_not_called_clean(tmp_path):
    with pytest.raises(hostkit.NotUnderstood):
        convdoctor.scan(written(tmp_path / "d.json", '{"diary": {"turns": 3}}'))


def cards(folder, history):
    for number, message in enumerate(history):
        written(folder / f"{number}.json", json.dumps({"card": message}))
    return folder


@pytest.mark.parametrize("history", [FAULTS["orphan"], FAULTS["unanswered"]], ids=["orphan", "unanswered"])
def test_a_folder_of_files_is_one_conversation(tmp_path, history):
    folder = cards(tmp_path / "deck", history)
    assert [conversation.id for conversation in convdoctor.scan(folder).conversations] == ["deck"]
    assert_cured_and_undone(folder, "cards", lambda: {file.name: file.read_bytes() for file in folder.glob("*.json")})


def test_a_file_of_the_folder_that_is_not_json_is_named(tmp_path):
    folder = cards(tmp_path / "deck", SOUND)
    written(folder / "5.json", '{"card": {"ro')
    [finding] = convdoctor.scan(folder).findings
    assert (finding.severity, Path(finding.location.file).name) == ("error", "5.json")


@each_fault
def test_a_log(tmp_path, history):
    path = written(tmp_path / "l.jsonl", '{"app": "ledger"}\n' + log_lines("ledger", history))
    assert_cured_and_undone(path, "ledger", path.read_bytes)


def test_a_message_that_is_taken_out_takes_its_record_along(tmp_path):
    path = written(tmp_path / "l.jsonl", log_lines("ledger", FAULTS["orphan"]))
    convdoctor.repair(path, quarantine=True, **GPT)
    assert path.read_text() == log_lines("ledger", [ASK, ANSWER, THANKS])


@pytest.mark.parametrize("app", ["ledger", "forum"])
def test_a_torn_line_is_taken_out(tmp_path, app):
    sound = log_lines(app, SOUND, thread="a")
    path = written(tmp_path / "l.jsonl", sound + '{"app": "le')
    assert convdoctor.scan(path).wedged
    convdoctor.repair(path)
    assert path.read_text() == sound


@each_fault
def test_a_log_with_threads(tmp_path, history):
    ours, theirs = log_lines("forum", history, thread="a"), log_lines("forum", SOUND, thread=7)
    lines = [line for pair in zip(theirs.splitlines(True), [*ours.splitlines(True), "", "", ""]) for line in pair]  # noqa: B905
    path = written(tmp_path / "f.jsonl", "".join(lines))
    assert {c.id: c.wedged for c in convdoctor.scan(path, **GPT).conversations} == {"7": False, "a": True}
    assert_cured_and_undone(path, "forum", path.read_bytes, conversation="a")


@each_fault
def test_json_inside_a_string(tmp_path, history):
    path = written(tmp_path / "t.jsonl", log_lines("tracer", history, json.dumps))
    assert convdoctor.scan(path, **GPT).findings[0].location.pointer.startswith("/entry")
    assert_cured_and_undone(path, "tracer", path.read_bytes)


@pytest.mark.parametrize("text", [log_lines("archive", FAULTS["orphan"]), log_lines("archive", SOUND) + '{"app": "ar'])
def test_a_read_only_log_is_never_written(tmp_path, text):
    path = written(tmp_path / "a.jsonl", text)
    convdoctor.repair(path, **GPT)
    assert path.read_text() == text
    assert convdoctor.scan(path, **GPT).wedged


def test_read_only_rows_are_never_written(tmp_path):
    script = table_script("vault_turns", {"a": FAULTS["orphan"]}) + "INSERT INTO vault_turns VALUES (99, 'a', '{', '');"
    before = dump(path := sqlite_with(tmp_path / "v.db", script))
    convdoctor.repair(path, **GPT)
    assert dump(path) == before
    assert convdoctor.scan(path, **GPT).wedged


@each_fault
@pytest.mark.parametrize(("host", "wrap"), [("desk", lambda m: m), ("parcel", lambda m: {"entry": m})])
def test_rows_in_sqlite(tmp_path, history, host, wrap):
    path = sqlite_with(tmp_path / "d.db", table_script(f"{host}_turns", {"a": history, "b": SOUND}, wrap))
    assert_cured_and_undone(path, host, lambda: dump(path), conversation="a")


def test_a_row_that_is_not_json_is_taken_out(tmp_path):
    before = dump(path := sqlite_with(tmp_path / "d.db", table_script("desk_turns", {"a": SOUND})))
    sqlite_with(path, "INSERT INTO desk_turns VALUES (15, 'a', '{\"ro', '')")
    convdoctor.repair(path, **GPT)
    assert dump(path) == before


@pytest.mark.parametrize("column", ["id", "at"])
def test_a_table_that_lacks_a_column_of_the_layout_is_not_the_hosts(tmp_path, column):
    script = table_script("desk_turns", {"a": SOUND}) + f"ALTER TABLE desk_turns RENAME {column} TO other;"
    with View() as view:
        assert Desk.for_database(view.database(sqlite_with(tmp_path / "d.db", script)), Options()) is None


@pytest.fixture(scope="module")
def server():
    with running_server() as running:
        yield running


@pytest.mark.parametrize("table", ["desk_turns", "help.desk_turns"])
@pytest.mark.parametrize("fault", ["orphan", "unanswered"])
def test_rows_in_postgresql(server, table, fault):
    name = server.create("CREATE SCHEMA help;" + table_script(table, {"a": FAULTS[fault], "b": SOUND}))
    assert_cured_and_undone(server.url(name), "desk", lambda: server.snapshot(name), conversation="a")


def test_the_same_table_in_two_schemas_is_read_in_both(server):
    tables = table_script("desk_turns", {"a": SOUND}) + table_script("help.desk_turns", {"a": FAULTS["orphan"]})
    report = convdoctor.scan(server.url(server.create("CREATE SCHEMA help;" + tables)), **GPT)
    assert {c.id: c.wedged for c in report.conversations} == {"desk_turns/a": False, "help.desk_turns/a": True}


@pytest.mark.parametrize("medium", ["log", "sqlite", "postgresql"])
def test_two_workers_give_the_report_of_one(tmp_path, request, medium):
    sessions = {name: FAULTS["orphan"] if name in "aCe" else SOUND for name in "aBCdefG"}
    if medium == "log":
        store = written(tmp_path / "f.jsonl", "".join(log_lines("forum", h, thread=n) for n, h in sessions.items()))
    elif medium == "sqlite":
        script = table_script("desk_turns", {**sessions, "none": SOUND})
        store = sqlite_with(tmp_path / "d.db", script.replace("'none'", "NULL"))
    else:
        server = request.getfixturevalue("server")
        store = server.url(
            server.create(table_script("desk_turns", {**sessions, "none": SOUND}).replace("'none'", "NULL"))
        )
    shares = []

    def verdicts(workers):
        report = scan_stores([str(store)], Options(**GPT), lambda _, total: shares.append(total), workers)
        found = [(c.id, [(f.rule, f.location) for f in c.findings]) for c in report.conversations]
        return report.stores, report.failures, sorted(found, key=lambda each: each[0])

    assert verdicts(1) == verdicts(2)
    assert shares == [1, 2, 2]


def shout(part):
    return part.sent_as(content=part.text.upper()) if part.kind == "text" else part


@pytest.mark.parametrize(
    ("step", "stored", "sent"),
    [
        (hostkit.drop_orphan_results, FAULTS["orphan"], [ASK, ANSWER, THANKS]),
        (hostkit.drop_open_calls, FAULTS["unanswered"], [ASK, THANKS, ANSWER]),
        (hostkit.drop_repeated_results, [ASK, call(), result(), result(text="Again.")], [ASK, call(), result()]),
        (hostkit.answer_open_calls("Stopped."), [ASK, call(), THANKS], [ASK, call(), result(text="Stopped."), THANKS]),
        (hostkit.drop_blank_text, [ASK, said("assistant", " "), THANKS], [ASK, THANKS]),
        (
            hostkit.replace_bad_arguments(),
            [ASK, call(arguments='{"po'), result()],
            [ASK, call(arguments="{}"), result()],
        ),
        (hostkit.each_part(shout), [THANKS], [said("user", "THANKS.")]),
    ],
)
def test_each_healing_step(tmp_path, monkeypatch, step, stored, sent):
    monkeypatch.setattr(Ledger, "sending", (step,))
    path = written(tmp_path / "l.jsonl", log_lines("ledger", stored))
    assert convdoctor.export(path, **GPT)["messages"] == sent
    assert not convdoctor.scan(path, **GPT).wedged
    written(path, log_lines("ledger", SOUND))
    assert not convdoctor.scan(path, **GPT).findings


def test_a_made_up_result_joins_the_user_message_where_the_dialect_wants_it_there(tmp_path, monkeypatch):
    monkeypatch.setattr(Ledger, "shape", ANTHROPIC)
    monkeypatch.setattr(Ledger, "sending", (hostkit.answer_open_calls("Stopped."),))
    uses = said("assistant", [{"type": "tool_use", "id": "toolu_1", "name": "tide", "input": {}}])
    path = written(tmp_path / "l.jsonl", log_lines("ledger", [ASK, uses, THANKS]))
    assert not objections(convdoctor.export(path, model="claude-sonnet-4-5"))


@pytest.mark.parametrize(("version", "wedged"), [("1.9", True), ("2.0.0-beta", True), ("2", False), (None, False)])
def test_healing_is_credited_from_its_version_on(tmp_path, monkeypatch, version, wedged):
    monkeypatch.setattr(Ledger, "sending", (hostkit.drop_orphan_results,))
    monkeypatch.setattr(Ledger, "heals_since", "2.0.0")
    path = written(tmp_path / "l.jsonl", log_lines("ledger", FAULTS["orphan"]))
    assert bool(convdoctor.scan(path, host_version=version, **GPT).wedged) is wedged


def test_versions_compare_as_releases_do():
    ascending = [
        "0.0.0-dev",
        "1.8.99",
        "v1.9.0-beta.2",
        "1.9",
        "1.9.1rc1",
        "1.9.1",
        "2.0.0-alpha",
        "2.0.0 (Claude Code)",
    ]
    numbers = list(map(version_of, ascending))
    assert numbers == sorted(set(numbers))
    assert version_of("1.9.0-beta") < (1, 9) < version_of("1.9.1-beta") < (1, 9, 1)


@pytest.mark.parametrize(
    ("text", "number"),
    [(None, None), ("local", None), ("\u0663", None), ("1.2-custom", (1, 2)), ("1.2.post1", (1, 2)), ("1..2", (1,))],
)
def test_odd_versions(text, number):
    assert version_of(text) == number
    assert version_of("9" * 5000)
