"""Clawith 1.11's threads, with invented content."""

import hashlib
import uuid

import pytest

import convdoctor
from convdoctor.errors import StoreInUse
from tests.hosts.frameworks.stores import PostgresCheckpoints, ai, human, objects, tool
from tests.hosts.frameworks.test_langgraph import repaired

CHAT, FIRST, SECOND, USER = (str(uuid.UUID(int=number)) for number in range(1, 5))
TABLES = f"""
CREATE SCHEMA langgraph_checkpoint;
CREATE TABLE agent_runs (id uuid PRIMARY KEY, origin_user_id uuid);
CREATE TABLE agent_run_commands (run_id uuid, command_type text, status text);
CREATE TABLE agent_tool_executions (run_id uuid, tool_call_id text, status text, result_summary text);
INSERT INTO agent_runs VALUES ('{SECOND}', '{USER}');
"""
OPEN_CALL = [human("Question"), ai("Looking", "a", additional_kwargs={"runtime_run_id": FIRST})]
BLOCKED = {"status": "waiting_external", "waiting_request": {"correlation_id": f"tool-reconcile:{SECOND}"}}
MISSING = "missing-tool-result"


@pytest.fixture
def connection(server):
    with server.connect(server.create(TABLES)) as opened:
        yield opened


@pytest.fixture
def url(server, connection):
    return server.url(connection.info.dbname)


@pytest.fixture
def add(connection):
    saver = PostgresCheckpoints(connection, "langgraph_checkpoint.")
    return lambda run, lifecycle, *messages: saver.add(
        {"messages": objects(*messages), "lifecycle": lifecycle}, CHAT, {"clawith_run_id": run}
    )


def found(url):
    return [(finding.rule, finding.severity) for finding in convdoctor.scan(url).findings]


@pytest.mark.parametrize(
    ("status", "severity"), [("failed", "error"), ("waiting_user", "note"), ("running", "warning")]
)
def test_an_open_call_is_answered_only_once_its_run_has_ended(status, severity, add, url):
    add(FIRST, {"status": status}, *OPEN_CALL)
    assert found(url) == [(MISSING, severity)]
    assert convdoctor.repair(url, strict=True).written == (status == "failed")


@pytest.mark.parametrize(("execution", "blocks"), [(None, False), ("succeeded", False), ("started", True)])
def test_a_cancelled_runs_call_blocks_only_if_its_outcome_is_open(execution, blocks, add, connection, url):
    add(FIRST, {"status": "running"}, *OPEN_CALL)
    connection.execute("INSERT INTO agent_run_commands VALUES (%s, 'cancel', 'applied')", [FIRST])
    if execution:
        connection.execute("INSERT INTO agent_tool_executions VALUES (%s, 'a', %s)", [FIRST, execution])
    assert found(url) == [(MISSING, "error")] * blocks
    assert repaired(url) == ["Question", "Looking", "No result"][: 3 if blocks else 1]


def test_a_recorded_result_is_put_back_and_the_waiting_run_is_not_touched(add, connection, url):
    add(SECOND, BLOCKED, *OPEN_CALL, human("Again"))
    connection.execute("INSERT INTO agent_tool_executions VALUES (%s, 'a', 'succeeded', 'Real')", [FIRST])
    (thread,) = convdoctor.scan(url).conversations
    assert (thread.host, thread.owner, thread.failed_turns) == ("clawith", USER, 1)
    assert repaired(url) == ["Question", "Looking", "Real", "Again"]
    assert found(url) == [("repaired-not-retried", "note")]


@pytest.mark.parametrize(("lifecycle", "findings"), [(BLOCKED, [(MISSING, "error")]), ({"status": "completed"}, [])])
def test_checkpoints_in_a_database_of_their_own(lifecycle, findings, add, connection, url):
    connection.execute("DROP TABLE agent_runs, agent_run_commands, agent_tool_executions")
    add(SECOND, lifecycle, *OPEN_CALL, human("Again"))
    assert found(url) == findings


def test_a_repeated_stored_id_is_renamed(add, url):
    add(SECOND, {"status": "failed"}, *OPEN_CALL, tool("a", "One"), human("Again"), ai("More", "a"), tool("a", "Two"))
    assert found(url) == [("duplicate-tool-call-id", "error")]
    assert repaired(url) == ["Question", "Looking", "One", "Again", "More", "Two"]


def test_a_thread_that_a_worker_holds_is_not_repaired(add, connection, url):
    add(FIRST, {"status": "failed"}, *OPEN_CALL)
    digest = hashlib.blake2b(uuid.UUID(CHAT).bytes, digest_size=8, person=b"clawith-run-v1").digest()
    with connection.transaction(), pytest.raises(StoreInUse):
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [int.from_bytes(digest, signed=True)])
        convdoctor.repair(url)
    assert convdoctor.repair(url).written


def test_the_old_table_is_not_judged_beside_checkpoints(add, connection, url):
    columns = "id, agent_id, user_id, role, content, conversation_id, created_at, participant_id, thinking"
    connection.execute(f"CREATE TABLE chat_messages ({columns.replace(',', ' text,')} text)")
    connection.execute("INSERT INTO chat_messages VALUES ('1', 'agent', 'user', 'tool_call', 'torn', 'old', '2020')")
    add(FIRST, {"status": "completed"}, human("Question"), ai("Answer"))
    assert [thread.id for thread in convdoctor.scan(url).conversations] == [CHAT] and found(url) == []
    assert [thread.id for thread in convdoctor.scan(url, host_version="1.10").conversations] == ["old"]
