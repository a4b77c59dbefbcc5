"""Real Clawith 1.11 wedges its own chat, and resumes after the repair.

CLAWITH_BACKEND names the `backend` folder of a checkout, and CLAWITH_PYTHON a Python that has its dependencies.
"""

import base64
import io
import json
import os
import subprocess
import uuid
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

import convdoctor
from tests.helpers import pictures
from tests.helpers.cases import lost_from, query
from tests.hosts.frameworks.recording import NEXT_PROMPT, PROMPT, Recording
from tests.provider import BEFORE_CALL, THOUGHT, Provider, Reply

pytestmark = pytest.mark.skipif("CLAWITH_BACKEND" not in os.environ, reason="needs CLAWITH_BACKEND and CLAWITH_PYTHON")
READ = ("call_1", "read_file", '{"path": "a.md"}')


@pytest.fixture(scope="module")
def provider():
    with Provider() as running:
        yield running


@pytest.fixture(scope="module")
def database(server):
    return server.create("SELECT")


@pytest.fixture(scope="module")
def clawith(server, database, provider, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clawith")
    environment = {
        "HOME": str(folder),
        "AGENT_DATA_DIR": str(folder),
        "DATABASE_URL": server.url(database, driver="+asyncpg"),
        "AGENT_RUNTIME_WEB_STREAMING_ENABLED": "false",
        # Nothing listens there, so that Clawith does not look for this machine's own.
        "REDIS_URL": f"unix://{folder}/redis",
        "DOCKER_HOST": f"unix://{folder}/docker",
    }
    script = Path(__file__).with_name("clawith_application.py")
    words = [os.environ["CLAWITH_PYTHON"], "-P", script, str(provider.server_port)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, cwd=os.environ["CLAWITH_BACKEND"], env=environment, **pipes) as process:
        yield process


@pytest.fixture
def chat():
    return str(uuid.uuid4())


@pytest.fixture
def turn(clawith, chat):
    """Sends a message, or with None stops the last run. Gives the status of the thread's last run."""

    def run(prompt, **settings):
        print(json.dumps({"chat": chat, "prompt": prompt, **settings}), file=clawith.stdin, flush=True)
        return json.loads(clawith.stdout.readline())["status"]

    return run


@pytest.fixture
def scan(server, database, chat):
    return lambda **options: convdoctor.scan(server.url(database), conversation=chat, **options)


@pytest.fixture
def repair(server, database, chat):
    return partial(convdoctor.repair, server.url(database), conversation=chat)


def found(report):
    return [(finding.rule, finding.severity) for finding in report.findings]


def last_turn_request(provider):
    """The check of a finished answer asks the model too, with no tools."""
    return next(turn.body for turn in reversed(provider.turns) if turn.body.get("tools"))


def test_a_failed_tool_step(turn, provider, scan, repair, server, database):
    assert turn("Good morning.") == "completed"
    assert found(scan()) == []
    provider.script.append(Reply(calls=[READ]))
    assert turn("Read a.md.", outage=True) == "failed"
    assert found(scan()) == [("missing-tool-result", "error")]
    sent = len(provider.turns)
    for prompt in ("Are you there?", "Hello?"):
        assert turn(prompt) == "waiting_external"
        turn(None)
    assert len(provider.turns) == sent
    (thread,) = scan().conversations
    assert found(thread) == [("missing-tool-result", "error")]
    assert thread.failed_turns == 2 and thread.last_worked < thread.failing_since

    before = server.snapshot(database)
    assert repair().written
    convdoctor.undo(server.url(database))
    assert server.snapshot(database) == before
    assert turn("Anyone?") == "waiting_external"
    assert repair().exit_status() == 0

    turn(None)
    assert turn("Now?") == "completed"
    assert lost_from(last_turn_request(provider), ["Read a.md.", "Anyone?", "outcome is unknown"]) == []
    assert found(scan()) == []


def test_a_repeated_call_id(turn, provider, scan, repair):
    provider.script.append(Reply(calls=[READ]))
    assert turn("Read a.md.") == "completed"
    provider.script.append(Reply(calls=[READ]))
    turn("Read it again.")
    is_wedged = turn("Are you there?") != "completed"
    assert is_wedged == (Path(os.environ["CLAWITH_BACKEND"], "VERSION").read_text().strip() <= "1.11.3")
    assert (("duplicate-tool-call-id", "error") in found(report := scan())) == is_wedged
    assert report.conversations[0].failed_turns == 2 * is_wedged

    assert repair().exit_status() == 0

    assert turn("Now?") == "completed"
    assert [message["role"] for message in last_turn_request(provider)["messages"]].count("tool") == 2


def test_a_rejected_image(turn, provider, scan, repair):
    Image.new("RGB", (64, 64)).save(jpeg := io.BytesIO(), "JPEG")
    mislabelled = f"data:image/png;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    provider.refused[mislabelled] = "Image does not match the provided media type image/png"
    assert turn(f"What is this? [image_data:{mislabelled}]") == "failed"
    assert turn("Are you there?") == "failed"
    assert scan().conversations[0].failed_turns == 2

    assert repair(provider="anthropic").written

    assert turn("Now?") == "completed"
    assert lost_from(last_turn_request(provider), ["What is this?", "data:image/jpeg"]) == []


def copy_to_sqlite(server, database, chat, store):
    """Copy the chat's newest checkpoint, with the blobs that it names and its writes."""
    checkpoints = "langgraph_checkpoint.checkpoints"
    newest = f"checkpoint_id = (SELECT max(checkpoint_id) FROM {checkpoints} WHERE thread_id = %s)"
    named = f"SELECT (jsonb_each_text(checkpoint -> 'channel_versions')).* FROM {checkpoints} WHERE {newest}"
    conditions = {
        "checkpoints": newest,
        "checkpoint_writes": newest,
        "checkpoint_blobs": f"(channel, version) IN ({named})",
    }
    with server.connect(database) as connection:
        for table, condition in conditions.items():
            rows = connection.execute(f"SELECT * FROM langgraph_checkpoint.{table} WHERE {condition}", [chat])
            columns = [column.name for column in rows.description]
            query(store, f"CREATE TABLE {table} ({', '.join(columns)})")
            for row in rows:
                cells = [json.dumps(cell) if isinstance(cell, dict) else cell for cell in row]
                query(store, f"INSERT INTO {table} VALUES ({', '.join('?' * len(cells))})", *cells)
    return tuple(conditions)


@pytest.mark.parametrize("what", ["chat", "reasoning", "attachment"])
def test_clawith_sends_what_is_exported(what, turn, provider, server, database, chat, tmp_path):
    """With RECORD_FIXTURES=1, this rewrites the recordings."""
    thought = THOUGHT if what == "reasoning" else ""
    provider.script.append(Reply(BEFORE_CALL, [READ, ("call_2", "read_file", '{"path": "b.md"}')], thought))
    picture = f" [image_data:data:image/png;base64,{pictures.encoded(pictures.blank())}]"
    assert turn(PROMPT + (picture if what == "attachment" else "")) == "completed"
    tables = copy_to_sqlite(server, database, chat, store := tmp_path / "checkpoints.db")
    version = Path(os.environ["CLAWITH_BACKEND"], "VERSION").read_text().strip()
    origin = f"host-written (Clawith {version}); only the newest checkpoint is kept, copied from PostgreSQL"
    recording = Recording(
        f"clawith/recorded-{what}", store, tables, origin=origin, injected=["^# Dynamic Context Data.*"]
    )
    assert recording.exported == convdoctor.export(server.url(database), conversation=chat)

    assert turn(NEXT_PROMPT) == "completed"

    recording.check(last_turn_request(provider))
