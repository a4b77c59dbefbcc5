"""Building the frameworks' stores without the frameworks, and reading them back without convdoctor."""

import json
from datetime import datetime, timedelta

import ormsgpack

from tests.helpers.cases import make_database, query

CHECKPOINTS = """
CREATE TABLE checkpoints (thread_id TEXT, checkpoint_ns TEXT, checkpoint_id TEXT, parent_checkpoint_id TEXT, type TEXT,
    checkpoint BLOB, metadata BLOB, PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id));
CREATE TABLE writes (thread_id TEXT, checkpoint_ns TEXT, checkpoint_id TEXT, task_id TEXT, idx INTEGER, channel TEXT,
    type TEXT, value BLOB, PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx));
"""
LONG_AGO = "2020-01-01T00:00:00+00:00"
CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage", "remove": "RemoveMessage"}


def human(text):
    return {"content": text, "type": "human", "id": text}


def ai(text, *call_ids, **fields):
    calls = [{"name": "read", "args": {"path": id}, "id": id, "type": "tool_call"} for id in call_ids]
    return {"content": text, "type": "ai", "id": text, "tool_calls": calls, "invalid_tool_calls": [], **fields}


def tool(call_id, text):
    return {"content": text, "type": "tool", "id": text, "tool_call_id": call_id, "status": "success"}


def extension(code, value):
    return ormsgpack.Ext(code, ormsgpack.packb(value))


def objects(*messages):
    return [extension(5, ["langchain_core.messages", CLASSES[m["type"]], m, "model_validate_json"]) for m in messages]


def opened(blob):
    """Messages become their fields."""
    return ormsgpack.unpackb(blob, ext_hook=lambda code, data: opened(data)[2] if code == 5 else opened(data))


class Checkpoints:
    def __init__(self, path):
        self.path, self.steps = make_database(path, CHECKPOINTS), 0
        self.newest = {}

    def add(self, values, thread="chat", namespace="", metadata=None, **keys):
        blob = ormsgpack.packb(
            {"v": 4, "ts": LONG_AGO, "channel_values": values, "channel_versions": {"messages": "1"}, **keys}
        )
        return self.add_blob("msgpack", blob, thread, namespace, metadata)

    def add_blob(self, encoding, blob, thread="chat", namespace="", metadata=None):
        self.steps += 1
        id, parent = f"{self.steps:04}", self.newest.get((thread, namespace))
        self.newest[thread, namespace] = id
        row = (thread, namespace, id, parent, encoding, blob, json.dumps(metadata or {"source": "loop"}).encode())
        query(self.path, "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
        return id

    def write(self, value, channel="messages", task="task"):
        row = (self.newest["chat", ""], task, len(channel), channel, ormsgpack.packb(value))
        query(self.path, "INSERT INTO writes VALUES ('chat', '', ?, ?, ?, ?, 'msgpack', ?)", *row)

    def deltas(self, *values):
        for value in values:
            self.add({})
            self.write(value)
        self.add({})

    def blob(self):
        return query(self.path, "SELECT checkpoint FROM checkpoints ORDER BY checkpoint_id DESC")[0][0]


def sql_history(path, *messages):
    make_database(path, "CREATE TABLE message_store (id INTEGER PRIMARY KEY, session_id TEXT, message TEXT)")
    for message in messages:
        row = json.dumps({"type": message["type"], "data": message})
        query(path, "INSERT INTO message_store (session_id, message) VALUES ('chat', ?)", row)


def sql_rows(path):
    return [json.loads(text) for (text,) in query(path, "SELECT message FROM message_store ORDER BY id")]


def agent_session(path, *items, session="chat", table="agent_messages"):
    columns = "id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT, message_data TEXT, created_at TIMESTAMP"
    make_database(path, f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
    for item in items:
        query(path, f"INSERT INTO {table} (session_id, message_data) VALUES (?, ?)", session, json.dumps(item))


POSTGRES_SAVER = """
CREATE TABLE IF NOT EXISTS {0}checkpoints (thread_id text, checkpoint_ns text, checkpoint_id text,
    parent_checkpoint_id text, type text, checkpoint jsonb NOT NULL, metadata jsonb,
    PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id));
CREATE TABLE IF NOT EXISTS {0}checkpoint_blobs (thread_id text, checkpoint_ns text, channel text, version text,
    type text, blob bytea, PRIMARY KEY (thread_id, checkpoint_ns, channel, version));
CREATE TABLE IF NOT EXISTS {0}checkpoint_writes (thread_id text, checkpoint_ns text, checkpoint_id text, task_id text,
    idx integer, channel text, type text, blob bytea, task_path text DEFAULT '',
    PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx));
"""


class PostgresCheckpoints:
    """`PostgresSaver`'s tables. Each checkpoint is one day after the one before, from 1 January 2020."""

    def __init__(self, connection, schema=""):
        self.run, self.schema, self.steps, self.newest, self.versions = connection.execute, schema, 0, {}, {}
        self.run(POSTGRES_SAVER.format(schema))

    def add(self, values, thread="chat", metadata=None, encoding="msgpack", **keys):
        """A channel that is not given keeps its version."""
        self.steps += 1
        id, parent, versions = f"{self.steps:04}", self.newest.get(thread), self.versions.setdefault(thread, {})
        self.newest[thread] = id
        for channel, value in values.items():
            versions[channel] = id
            row = (thread, channel, id, encoding, ormsgpack.packb(value))
            self.run(f"INSERT INTO {self.schema}checkpoint_blobs VALUES (%s, '', %s, %s, %s, %s)", row)
        time = datetime.fromisoformat(LONG_AGO) + timedelta(self.steps - 1)
        checkpoint = {"v": 4, "ts": time.isoformat(), "channel_values": {}, "channel_versions": versions, **keys}
        row = (thread, id, parent, json.dumps(checkpoint), json.dumps({"source": "loop", **(metadata or {})}))
        self.run(f"INSERT INTO {self.schema}checkpoints VALUES (%s, '', %s, %s, NULL, %s, %s)", row)

    def write(self, value, channel="messages", thread="chat"):
        row = (thread, self.newest[thread], len(channel), channel, ormsgpack.packb(value))
        self.run(f"INSERT INTO {self.schema}checkpoint_writes VALUES (%s, '', %s, 'task', %s, %s, 'msgpack', %s)", row)

    def copy(self, thread, names):
        """`names` is a query that gives the new threads' ids."""
        for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes"):
            columns = [column.name for column in self.run(f"SELECT * FROM {self.schema}{table} LIMIT 0").description]
            source = f"({names}) n(name), {self.schema}{table} WHERE thread_id = '{thread}'"
            self.run(f"INSERT INTO {self.schema}{table} SELECT name, {', '.join(columns[1:])} FROM {source}")
