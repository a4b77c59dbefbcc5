"""Scan, repair and undo against a real server."""

import json
import os
import sys
from pathlib import Path

import pytest

import convdoctor
from convdoctor.errors import StoreChanged, StoreInUse, UnreadableStore, WriteFailed
from convdoctor.journal.run import Entry, Run, Target
from convdoctor.model.changes import RowPatch
from convdoctor.stores import postgres_connection
from convdoctor.stores.addresses import address_of
from tests.helpers import command, judge
from tests.helpers.cases import FIXTURES, lost_from
from tests.helpers.postgres import PASSWORD, running_server

WEDGED = "9b9fd2e0-50ef-4070-a285-1a667dd7dfcc"
CALLS = json.dumps([{"id": "c1", "type": "function", "function": {"name": "ls", "arguments": "{}"}}])
FIELDS = "session_id, role, content, tool_calls, tool_call_id"
ROWS = {
    "missing": f"""('a', 'user', 'List 100%.', NULL, NULL), ('a', 'assistant', NULL, '{CALLS}', NULL),
        ('b', 'user', 'Another thread.', NULL, NULL), ('a', 'user', 'Well?', NULL, NULL),
        ('a', 'user', 'Sorry.', NULL, NULL)""",
    "misplaced": f"""('a', 'user', 'List 100%.', NULL, NULL), ('a', 'assistant', NULL, '{CALLS}', NULL),
        ('a', 'user', 'Well?', NULL, NULL), ('b', 'user', 'Another thread.', NULL, NULL),
        ('a', 'tool', 'a.txt', NULL, 'c1'), ('a', 'user', 'Sorry.', NULL, NULL)""",
}


@pytest.fixture(scope="module")
def server():
    with running_server() as running:
        yield running


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


@pytest.fixture
def clawith(server):
    return server.create((FIXTURES / "clawith" / "postgres.dump").read_text(encoding="utf-8"))


def message_table(key="id serial PRIMARY KEY", fault="missing", name="log", calls="jsonb"):
    return f"""
        CREATE TYPE speaker AS ENUM ('user', 'assistant', 'tool');
        CREATE TABLE {name} ({key}, session_id text, role speaker, content text, tool_calls {calls}, tool_call_id text,
            cost numeric DEFAULT 1.10, blob bytea DEFAULT '\\x00ff', tags text[] DEFAULT '{{x,"y z"}}',
            words tsvector GENERATED ALWAYS AS (to_tsvector('simple', content)) STORED);
        INSERT INTO {name} ({FIELDS}) VALUES {ROWS[fault]};"""


def cure(server, database, keep=("List 100%.", "Well?", "Sorry."), conversation="a", user="owner", **options):
    """Repair, have the request judged, and return what undoes it and checks that all is as it was."""
    url, before = server.url(database, user), server.snapshot(database)
    assert convdoctor.scan(url).wedged
    assert server.snapshot(database) == before
    assert convdoctor.repair(url, **options).written
    request = convdoctor.export(url, conversation=conversation)
    assert judge.objections(request) == []
    assert lost_from(request, keep) == []
    after = server.snapshot(database)
    assert (after["constraints"], after["identities"]) == (before["constraints"], before["identities"])
    assert not convdoctor.repair(url).written

    def undo():
        convdoctor.undo(url)
        assert server.snapshot(database) == before

    return undo


def test_clawith(server, clawith):
    agents = server.snapshot(clawith)["agents"]
    undo = cure(server, clawith, ["Order paper.", "Are you there?"], WEDGED)
    assert server.snapshot(clawith)["agents"] == agents
    undo()


@pytest.mark.parametrize("fault", ROWS)
@pytest.mark.parametrize(
    "key",
    [
        "id serial PRIMARY KEY",
        "id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "id bigserial",
        "id uuid PRIMARY KEY DEFAULT gen_random_uuid(), created_at timestamptz DEFAULT '2026-01-01'::timestamptz"
        " + nextval('tick') * interval '1 second'",
    ],
)
def test_every_kind_of_key(server, key, fault):
    cure(server, server.create("CREATE SEQUENCE tick;" + message_table(key, fault)))()


@pytest.mark.parametrize("key", ["id serial PRIMARY KEY", "id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY"])
def test_the_host_can_insert_afterwards_and_undo_keeps_that(server, key):
    database = server.create(message_table(key))
    cure(server, database)
    server.run(database, "INSERT INTO log (session_id, role, content) VALUES ('a', 'user', 'Later.')")
    convdoctor.undo(server.url(database))
    said = server.run(database, "SELECT content FROM log WHERE session_id = 'a' ORDER BY id")
    assert said == [("List 100%.",), (None,), ("Well?",), ("Sorry.",), ("Later.",)]


def test_a_role_that_may_only_draw_numbers(server):
    database = server.create(
        f"""{message_table()} CREATE ROLE app LOGIN PASSWORD '{PASSWORD}';
        CREATE TABLE hidden (role text, content text);
        GRANT SELECT, INSERT, UPDATE, DELETE ON log TO app; GRANT USAGE ON SEQUENCE log_id_seq TO app"""
    )
    cure(server, database, user="app")
    assert server.run(database, "SELECT nextval('log_id_seq') > max(id) FROM log") == [(True,)]


def test_another_schema_and_odd_names(server):
    cure(server, server.create('CREATE SCHEMA "my app";' + message_table(name='"my app"."Lóg %s"')))()


@pytest.mark.parametrize("action", ["", "ON UPDATE CASCADE ON DELETE CASCADE"])
def test_references_stay_true(server, action):
    votes = f"CREATE TABLE votes (id serial PRIMARY KEY, message int REFERENCES log {action});"
    database = server.create(f"{message_table()} {votes} INSERT INTO votes (message) VALUES (4), (5)")
    undo = cure(server, database)
    voted = server.run(database, "SELECT content FROM votes JOIN log ON log.id = message ORDER BY votes.id")
    assert voted == [("Well?",), ("Sorry.",)]
    undo()


def test_undo_does_not_cascade_into_later_rows(server):
    key = "id serial PRIMARY KEY"
    votes = "CREATE TABLE votes (id serial PRIMARY KEY, message int REFERENCES log ON DELETE CASCADE)"
    database = server.create(f"{message_table(key)} {votes}; DELETE FROM log WHERE id > 2")
    convdoctor.repair(server.url(database), strict=True)
    server.run(database, "INSERT INTO votes (message) SELECT id FROM log WHERE role = 'tool'")
    before = server.snapshot(database)
    with pytest.raises(WriteFailed, match="refers to"):
        convdoctor.undo(server.url(database))
    assert server.snapshot(database) == before


def with_trigger(statement, timing="AFTER"):
    return f"""{message_table()} CREATE TABLE other (id serial PRIMARY KEY, n int); INSERT INTO other (n) VALUES (1);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NEW; END $$;
        CREATE TRIGGER t {timing} UPDATE OF content ON log FOR EACH ROW EXECUTE FUNCTION f()"""


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("DELETE FROM other", "delete 1 row of other"),
        ("UPDATE other SET n = 2", "overwrite 1 row of other"),
        ("BEGIN UPDATE log SET cost = 0 WHERE id = 3; EXCEPTION WHEN others THEN END", "overwrite 1 row of log"),
    ],
)
def test_a_trigger_that_harms_other_rows_is_rolled_back(server, statement, said):
    database = server.create(with_trigger(statement))
    before = server.snapshot(database)
    with pytest.raises(WriteFailed, match=said):
        convdoctor.repair(server.url(database))
    assert server.snapshot(database) == before


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("INSERT INTO other (n) VALUES (2)", "added 1 row of other"),
        ("UPDATE log SET cost = 0 WHERE id = NEW.id", "set further columns in 1 row of log"),
    ],
)
def test_a_trigger_that_loses_nothing_is_reported(server, statement, said):
    assert said in convdoctor.repair(server.url(server.create(with_trigger(statement)))).notes[0]


def test_only_the_patched_rows_are_locked_and_a_new_key_is_drawn(server):
    database = server.create(f"{message_table()} DELETE FROM log WHERE id > 3")
    with server.connect(database) as host, host.transaction():
        host.execute("UPDATE log SET content = 'Edited.' WHERE id = 3")
        (drawn,) = host.execute("INSERT INTO log (session_id, role, content) VALUES ('b', 'user', 'Hi') RETURNING id")
        assert convdoctor.repair(server.url(database), strict=True).written
    assert server.run(database, "SELECT id FROM log WHERE role = 'tool'") == [(drawn[0] + 1,)]


@pytest.mark.parametrize("key", ["id serial PRIMARY KEY", "id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY"])
def test_a_run_that_renumbered_rows_is_still_undone(server, key):
    """As journal format 1 recorded it: the last row moved up, and its vote followed."""
    votes = "CREATE TABLE votes (id serial PRIMARY KEY, message int REFERENCES log); INSERT INTO votes VALUES (1, 5)"
    database = server.create(f"{message_table(key)} {votes}")
    address = address_of(server.url(database))
    run = Run.new()
    run.entries = [Entry("table", address, "a", [address], [], parts=4)]
    run.targets = [Target(address, "database", written=True)]
    run.folder.mkdir(parents=True)
    moved = RowPatch(address, "log", {"id": 9}, {"id": 5})
    run.save_patches([moved, RowPatch(address, "votes", {"id": 1, "message": 9}, {"id": 1, "message": 5})])
    run.save("done")
    constraints = server.snapshot(database)["constraints"]
    convdoctor.undo(server.url(database))
    assert server.run(database, "SELECT log.id, content FROM votes JOIN log ON log.id = message") == [(9, "Sorry.")]
    assert server.snapshot(database)["constraints"] == constraints


def test_a_keyword_string_works_and_its_password_is_hidden(server, clawith):
    address = f"host={server.folder} user=owner password='{PASSWORD}' dbname={clawith}"
    runs = [command.convdoctor(*words) for words in (("scan", address), (address,), ("repair", "x", address))]
    assert [run.returncode for run in runs] == [1, 2, 2]
    assert not [run for run in runs if "s3cr" in run.stdout + run.stderr]


def test_an_ambiguous_url_is_refused_before_connecting():
    with pytest.raises(UnreadableStore, match="%2F") as refusal:
        convdoctor.scan("postgresql://localhost:1/rest?of@/chat")
    assert "rest" not in str(refusal.value)


def test_options_of_other_drivers_and_nan_do_no_harm(server):
    database = server.create(f"{message_table()} ALTER TABLE log ADD score float8 DEFAULT 'NaN'")
    url = server.url(database) + "&connection_limit=1&pool_timeout=5&search_path=public"
    assert convdoctor.repair(url, record="log:5").written


@pytest.mark.parametrize("kind", ["jsonb", "json", "text", "bytea"])
def test_a_json_message_a_row(server, kind):
    broken = json.loads(CALLS.replace('"{}"', '"{\\"cut"'))
    messages = [
        {"role": "user", "content": "Čau"},
        {"role": "assistant", "content": None, "tool_calls": broken},
        {"role": "user", "content": "Well?"},
    ]
    database = server.create(f"CREATE TABLE history (id serial PRIMARY KEY, thread_id uuid, data {kind})")
    for message in messages:
        text = json.dumps(message, indent=1, ensure_ascii=False)
        cell = text.encode() if kind == "bytea" else text
        server.run(database, "INSERT INTO history (thread_id, data) VALUES (%s, %s)", WEDGED, cell)
    cure(server, database, ["Čau", "cut", "Well?"], WEDGED[:8])()


def test_text_in_a_json_column_and_calls_in_an_array(server):
    call = json.dumps(json.loads(CALLS.replace('"{}"', '"{"'))[0])
    database = server.create(
        f"""CREATE TABLE log (id serial PRIMARY KEY, role text, content jsonb, tool_calls jsonb[], tool_call_id text);
        INSERT INTO log (role, content, tool_calls) VALUES ('user', '"Say \\"hi\\""', NULL),
            ('assistant', NULL, ARRAY['{call}'::jsonb]), ('user', '[{{"type": "text", "text": "Well?"}}]', NULL)"""
    )
    cure(server, database, ['Say "hi"', "Well?"], "log")()


def test_rows_of_one_time_keep_the_order_of_insertion(server):
    script = message_table("id uuid PRIMARY KEY DEFAULT gen_random_uuid(), created_at timestamptz DEFAULT now()")
    exchange = (
        f"('c', 'user', 'Go', NULL, NULL), ('c', 'assistant', NULL, '{CALLS}', NULL), ('c', 'tool', 'x', NULL, 'c1')"
    )
    database = server.create(f"{script} INSERT INTO log ({FIELDS}) VALUES {', '.join([exchange] * 5)}")
    assert convdoctor.scan(server.url(database), conversation="c").findings == []


def test_a_refused_write_changes_nothing(server):
    database = server.create(f"{message_table()} ALTER TABLE log ADD CHECK (content NOT LIKE '[Called%')")
    before = server.snapshot(database)
    with pytest.raises(WriteFailed, match="constraint"):
        convdoctor.repair(server.url(database))
    assert server.snapshot(database) == before


def test_an_open_write_is_waited_for_and_then_named(server, clawith, monkeypatch):
    monkeypatch.setattr(postgres_connection, "LOCK_SECONDS", 0.1)
    with server.connect(clawith) as host, host.transaction():
        host.execute("UPDATE chat_messages SET thinking = NULL")
        assert convdoctor.scan(server.url(clawith)).wedged
        with pytest.raises(StoreInUse):
            convdoctor.repair(server.url(clawith))


def test_undo_refuses_a_row_that_has_changed(server, clawith):
    convdoctor.repair(server.url(clawith))
    server.run(clawith, "UPDATE chat_messages SET content = 'Edited.' WHERE content LIKE '[Called%'")
    with pytest.raises(StoreChanged):
        convdoctor.undo(server.url(clawith))


def test_the_backup_is_the_conversation_and_restores_it(server, clawith):
    before = server.snapshot(clawith)
    (backup,) = map(Path, convdoctor.repair(server.url(clawith)).backups)
    assert backup.stat().st_mode & 0o777 == 0o600
    rows = [json.loads(line)["row"] for line in backup.read_bytes().splitlines()]
    assert {row["conversation_id"] for row in rows} == {WEDGED}
    server.run(clawith, "DELETE FROM chat_messages WHERE conversation_id = %s", WEDGED)
    restoring = "INSERT INTO chat_messages SELECT * FROM json_populate_recordset(NULL::chat_messages, %s)"
    server.run(clawith, restoring, json.dumps(rows))
    assert server.snapshot(clawith) == before


@pytest.mark.parametrize("form", ["escaped", "raw", "query"])
def test_the_password_is_written_nowhere(server, clawith, home, form):
    plain = server.url(clawith, password=None, driver="+asyncpg") + "&ssl=disable&prepared_statement_cache_size=0"
    url = {
        "escaped": server.url(clawith, driver="+psycopg2"),
        "raw": plain.replace("owner@", f"owner:{PASSWORD}@"),
        "query": f"{plain}&password={PASSWORD}",
    }[form]
    before = server.snapshot(clawith)
    runs = [
        command.convdoctor("scan", url, "--format", "json"),
        command.convdoctor("repair", url),
        command.convdoctor("undo", url),
        command.convdoctor("scan", url.replace(clawith, "absent")),
        command.convdoctor("scan", url.replace("s3cr", "s3cr-wrong")),
        command.convdoctor("scan", url + "&nonsense=1"),
    ]
    assert [run.returncode for run in runs] == [1, 0, 0, 2, 2, 2]
    assert server.snapshot(clawith) == before
    written = [path.read_text(encoding="utf-8") for path in home.rglob("*") if path.is_file()]
    assert written
    assert not [text for text in written + [r.stdout + r.stderr for r in runs] if "s3cr" in text or "ss#word" in text]


def test_undo_by_run_needs_the_password_again(server, clawith, monkeypatch):
    before = server.snapshot(clawith)
    run = convdoctor.repair(server.url(clawith)).run
    with pytest.raises(UnreadableStore, match="PGPASSWORD"):
        convdoctor.undo(run)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    convdoctor.undo(run)
    assert server.snapshot(clawith) == before


def test_without_psycopg(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UnreadableStore, match=r"convdoctor\[postgres\]"):
        convdoctor.scan(f"postgresql:///app?host={tmp_path}")


def test_a_prisma_url_is_accepted(server):
    url = server.url(server.create(message_table())).replace("postgresql:", "postgres:")
    assert convdoctor.scan(f"{url}&schema=public&connection_limit=5&pool_timeout=2&pgbouncer=true").exit_status() == 1


@pytest.mark.parametrize(
    ("query", "keywords"),
    [
        ("schema=app&sslcert=ca.pem", {"sslrootcert": "ca.pem"}),
        ("sslmode=require&sslaccept=strict", {"sslmode": "verify-full", "sslrootcert": "system"}),
        ("sslmode=require&sslaccept=strict&sslcert=ca.pem", {"sslmode": "verify-full", "sslrootcert": "ca.pem"}),
        ("sslcert=me.pem&sslkey=me.key", {"sslcert": "me.pem", "sslkey": "me.key"}),
    ],
)
def test_prismas_certificate_options_become_libpqs(query, keywords):
    pytest.importorskip("psycopg")
    assert postgres_connection.parameters_of(f"postgres:///app?{query}") == {"dbname": "app", **keywords}


@pytest.mark.parametrize(
    ("url", "cause"),
    [("prisma+postgres:///?api_key=hidden", "Prisma's own service"), ("postgres:///?sslidentity=me.p12", "PKCS#12")],
)
def test_what_only_prisma_reaches_is_refused(url, cause):
    with pytest.raises(UnreadableStore, match=cause) as refusal:
        postgres_connection.connect(url, url, read_only=True)
    assert "hidden" not in str(refusal.value)


def second_table(grants):
    """A sound table that `reader` may read, and a wedged one in another schema."""
    return (
        message_table()
        + f"""
        CREATE SCHEMA agent; CREATE TABLE agent.log AS SELECT id, {FIELDS} FROM log;
        ALTER TABLE agent.log ADD PRIMARY KEY (id); DELETE FROM log WHERE session_id = 'a';
        CREATE TABLE invoices (id serial PRIMARY KEY, tenant text, data jsonb); INSERT INTO invoices VALUES (1, 'a');
        CREATE TABLE accounts (id serial PRIMARY KEY, email text, role text);
        GRANT SELECT ON log TO reader; {grants}"""
    )


USAGE = "GRANT USAGE ON SCHEMA agent TO reader;"
READABLE = f"{USAGE} GRANT SELECT ON agent.log TO reader;"
FAILING_POLICY = """ALTER TABLE {0} ENABLE ROW LEVEL SECURITY; GRANT SELECT ON {0} TO reader;
    CREATE POLICY own ON {0} USING (id = current_setting('app.tenant')::int);"""


@pytest.fixture(scope="module")
def reader(server):
    server.run("postgres", f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'")
    return "reader"


@pytest.mark.parametrize(
    ("grants", "status"),
    [
        (USAGE, 2),
        ("GRANT SELECT ON agent.log TO reader", 2),
        (f"{USAGE} GRANT SELECT (id, role, content) ON agent.log TO reader", 2),
        (USAGE + FAILING_POLICY.format("agent.log"), 2),
        (f"{USAGE} GRANT SELECT (id, {FIELDS}) ON agent.log TO reader", 1),
        (READABLE + FAILING_POLICY.format("invoices"), 1),
        ("DROP TABLE agent.log;" + FAILING_POLICY.format("invoices"), 0),
    ],
)
def test_a_table_that_cannot_be_read_counts_if_it_may_hold_conversations(server, reader, grants, status):
    url = server.url(server.create(second_table(grants)), reader)
    report = convdoctor.scan(url)
    assert report.exit_status() == status and report.conversations
    assert ["agent.log" in str(failure) for failure in report.failures] == [True] * (status == 2)
    assert convdoctor.scan(url, table="log").exit_status() == 0


@pytest.mark.parametrize("more", ["", ", note text"])
def test_a_conversation_across_inheriting_tables_is_read_once(server, more):
    script = f"""{message_table()}
        CREATE TABLE january (PRIMARY KEY (id)) INHERITS (log); CREATE TABLE february (PRIMARY KEY (id)) INHERITS (log);
        CREATE TABLE march (PRIMARY KEY (id){more}) INHERITS (february);
        INSERT INTO january (id, {FIELDS}) SELECT id, {FIELDS} FROM ONLY log WHERE id < 3;
        INSERT INTO march (id, {FIELDS}) SELECT id, {FIELDS} FROM ONLY log WHERE id >= 3; DELETE FROM ONLY log"""
    database = server.create(script)
    report = convdoctor.scan(server.url(database))
    assert ([c.id for c in report.conversations], report.failures) == (["a", "b"], [])
    cure(server, database)()
