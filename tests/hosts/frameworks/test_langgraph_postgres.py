"""`PostgresSaver`'s tables with invented content, and the savers that are refused."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

import convdoctor
from convdoctor.errors import ConvdoctorError
from convdoctor.formats.checkpoints import checkpoint
from convdoctor.hosts.langgraph import LangGraph
from convdoctor.options import Options
from convdoctor.stores.postgres import Postgres
from convdoctor.stores.view import View
from tests.hosts.frameworks.stores import POSTGRES_SAVER, Checkpoints, PostgresCheckpoints, ai, human, objects, tool
from tests.hosts.frameworks.test_langgraph import OPEN_CALL, SOUND, WEDGED, found, repaired

REJECTED = "BadRequestError('Error code: 400')"


@pytest.fixture
def database(server):
    return server.create("CREATE SCHEMA other")


@pytest.fixture
def url(server, database):
    return server.url(database)


@pytest.fixture
def connection(server, database):
    with server.connect(database) as opened:
        yield opened


@pytest.fixture
def saver(connection):
    return PostgresCheckpoints(connection)


@pytest.fixture
def queries(monkeypatch):
    sent, real = [], Postgres.query
    monkeypatch.setattr(
        Postgres, "query", lambda self, sql, *rest, **more: sent.append(sql) or real(self, sql, *rest, **more)
    )
    return sent


def day(number):
    return datetime(2020, 1, number, tzinfo=UTC)


def test_failures_are_counted_back_to_the_last_reply(saver, url):
    saver.add({"messages": objects(human("Long ago"))})
    saver.write(REJECTED, "__error__")
    saver.add({"messages": OPEN_CALL})
    saver.add({}, metadata={"source": "input"})
    for error in (REJECTED, "Timeout()", REJECTED):
        saver.add({"messages": WEDGED})
        saver.write(error, "__error__")
    (thread,) = convdoctor.scan(url).conversations
    assert (thread.last_worked, thread.failing_since, thread.failed_turns) == (day(2), day(4), 2)


def test_the_sqlite_saver_counts_failures_too(store):
    checkpoints = Checkpoints(store)
    checkpoints.add({"messages": OPEN_CALL}, ts=day(1).isoformat())
    for number in range(2, 22):
        checkpoints.add({"messages": WEDGED}, ts=day(number).isoformat())
        checkpoints.write(REJECTED, "__error__")
    (thread,) = convdoctor.scan(store).conversations
    assert (thread.last_worked, thread.failing_since, thread.failed_turns) == (day(1), day(2), 20)


@pytest.mark.parametrize(
    ("metadata", "owner"),
    [({"tenant_id": "t", "userId": 7}, "7"), ({"customer": "acme"}, "acme"), ({"user_agent": "curl"}, None)],
)
def test_the_owner_is_taken_from_the_metadata(metadata, owner, saver, url):
    saver.add({"messages": SOUND}, metadata=metadata)
    with View() as view:
        (thread,) = LangGraph.for_database(view.database(url), Options()).read(view)
    assert thread.about.owner == owner


def test_sound_threads_cost_no_query_and_stay_out_of_the_backup(saver, url, queries):
    saver.add({"messages": WEDGED})
    saver.add({"messages": SOUND}, "sound")
    convdoctor.scan(url)
    with_one = len(queries)
    saver.copy("sound", "SELECT 'sound' || generate_series(1, 300)")
    assert len(convdoctor.scan(url).conversations) == 302
    assert len(queries) == 2 * with_one

    (backup,) = convdoctor.repair(url).backups
    assert {json.loads(line)["row"]["thread_id"] for line in Path(backup).read_text().splitlines()} == {"chat"}


def test_the_backup_leaves_out_the_earlier_steps_of_a_thread(saver, url):
    for turns in range(1, 20):
        saver.add({"messages": SOUND * turns})
    saver.add({"messages": WEDGED})
    (backup,) = convdoctor.repair(url).backups
    assert [json.loads(line)["table"] for line in Path(backup).read_text().splitlines()] == ["checkpoint_blobs"]
    convdoctor.undo(url)
    assert convdoctor.scan(url).wedged


def test_shares_and_small_batches_read_each_thread_once(saver, url, monkeypatch):
    monkeypatch.setattr(checkpoint, "BATCH_BYTES", 1000)
    monkeypatch.setattr(LangGraph, "worth_a_worker", 5)
    saver.add({"messages": SOUND})
    saver.copy("chat", "SELECT 'chat' || generate_series(1, 30)")
    with View() as view:
        shares = LangGraph.for_database(view.database(url), Options()).split(view, 3)
        read = [(thread.id, len(thread.messages)) for share in shares for thread in share.read(view)]
    assert len(shares) == 3 and sorted(read) == sorted((f"chat{n or ''}", 2) for n in range(31))


def test_each_schema_is_read(saver, connection, url):
    saver.add({"messages": SOUND})
    PostgresCheckpoints(connection, "other.").add({"messages": WEDGED})
    assert found(url) == [("other/chat", "missing-tool-result", "error")]
    assert "No result" in repaired(url, conversation="other/chat")


def test_an_older_saver_has_a_blob_for_the_next_node(saver, connection, url):
    saver.add({"messages": objects(human("Question"), ai("Looking", "a", "b")), "branch:to:tools": None})
    saver.write(objects(tool("b", "Real")))
    connection.execute("UPDATE checkpoints SET checkpoint = checkpoint - 'channel_values'")
    assert repaired(url) == ["Question", "Looking", "No result", "Real"]
    types = dict(connection.execute("SELECT channel, type FROM checkpoint_blobs").fetchall())
    assert types == {"messages": "msgpack", "branch:to:tools": "empty"}


def test_a_broken_blob_is_an_error_and_is_never_deleted(saver, connection, url):
    saver.add({"messages": SOUND})
    connection.execute("UPDATE checkpoint_blobs SET blob = substr(blob, 1, 20)")
    assert found(url) == [("chat", "unreadable-record", "error")]
    assert not convdoctor.repair(url, quarantine=True).written


def assert_refused(store, cause, **options):
    for job in (convdoctor.scan, convdoctor.repair):
        with pytest.raises(ConvdoctorError, match=cause):
            job(store, **options)


@pytest.mark.parametrize(
    "options", [{}, {"conversation": "chat"}, {"host": "langgraph"}, {"table": "checkpoint_blobs"}]
)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE checkpoint_blobs SET type = 'msgpack+aes'", "encrypted"),
        ("UPDATE checkpoint_blobs SET type = 'pickle'", "pickled"),
        ("""UPDATE checkpoints SET checkpoint = '{"v": 4, "channel_versions": {"messages": 2}}'""", "LangGraph.js"),
        ("ALTER TABLE checkpoint_blobs DROP version; ALTER TABLE checkpoints DROP checkpoint_id", "ShallowPostgres"),
        ("ALTER TABLE checkpoints ADD run_id uuid; CREATE TABLE run (thread_id uuid, assistant_id uuid)", "Server"),
        ("DROP TABLE checkpoint_writes", "not all of"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(change, cause, options, saver, connection, url):
    saver.add({"messages": WEDGED})
    connection.execute(change)
    assert_refused(url, cause, **options)


@pytest.mark.parametrize("options", [{"host": "table"}, {"table": "checkpoint_blobs", "columns": {"message": "blob"}}])
def test_no_flag_gives_the_tables_to_the_general_host(options, saver, url):
    saver.add({"messages": WEDGED})
    assert_refused(url, "LangGraph's checkpoints", **options)


def test_the_javascript_sqlite_saver_is_refused(store):
    Checkpoints(store).add_blob("json", b'{"channel_values": {"messages": []}, "channel_versions": {"messages": 2}}')
    assert_refused(store, "LangGraph.js")


def test_a_saver_that_is_refused_does_not_hide_another(saver, connection, url):
    saver.add({"messages": WEDGED})
    connection.execute(POSTGRES_SAVER.format("other.") + "ALTER TABLE other.checkpoint_blobs DROP version")
    report = convdoctor.scan(url)
    assert report.exit_status() == 2 and [finding.rule for finding in report.findings] == ["missing-tool-result"]
    assert convdoctor.repair(url, conversation="chat").written


def test_a_thread_whose_row_is_locked_is_left_for_later(saver, connection, url):
    saver.add({"messages": WEDGED})
    saver.add({"messages": WEDGED}, "busy")
    with connection.transaction():
        connection.execute("SELECT FROM checkpoint_blobs WHERE thread_id = 'busy' FOR UPDATE")
        assert convdoctor.repair(url).written
    assert found(url) == [("busy", "missing-tool-result", "error")]
