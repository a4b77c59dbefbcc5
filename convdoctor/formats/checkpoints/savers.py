"""Finding the savers' tables in a database. Mirrors the SQLite saver 3.1.2 and the PostgreSQL saver 3.3.0."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from convdoctor.model.records import Json
from convdoctor.stores.database import Database, Row
from convdoctor.syntax.jsontext import try_loads

THREAD_KEY = ("thread_id", "checkpoint_ns")
CHECKPOINT_KEY = (*THREAD_KEY, "checkpoint_id")
BLOB_KEY = (*THREAD_KEY, "channel", "version")
CLAWITH_RUN = "clawith_run_id"
"""The key that Clawith puts in the metadata of each checkpoint."""

_CHECKPOINT_COLUMNS = (*CHECKPOINT_KEY, "parent_checkpoint_id", "type", "checkpoint", "metadata")
_WRITE_COLUMNS = (*CHECKPOINT_KEY, "task_id", "idx", "channel", "type")
_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes", "checkpoint_migrations")
_SERVER_TABLES = ("thread", "run", "assistant", "assistant_versions")


class Saver(NamedTuple):
    """The tables of one saver, under the names that the database knows."""

    schema: str
    tables: tuple[str, ...]
    has_blobs: bool = False
    """`PostgresSaver` keeps each channel's value in a row of its own. `SqliteSaver` keeps all in the checkpoint."""
    unread_layout: str | None = None
    """What wrote the tables, if they are in a layout that is not read."""

    @property
    def checkpoints(self) -> str:
        return f"{self.schema}checkpoints"

    @property
    def blobs(self) -> str:
        return f"{self.schema}checkpoint_blobs"

    @property
    def writes(self) -> str:
        return f"{self.schema}checkpoint_writes" if self.has_blobs else f"{self.schema}writes"


def savers_in(database: Database) -> Iterator[Saver]:
    """Yield the saver of each schema that has one."""
    for schema in database.schemas:
        if saver := _saver(database, schema):
            yield saver


def _saver(database: Database, schema: str) -> Saver | None:
    def has(name: str, *columns: str) -> bool:
        return schema + name in database.tables and database.tables[schema + name].has(*columns)

    def present(*names: str) -> tuple[str, ...]:
        return tuple(schema + name for name in names if has(name))

    if has("checkpoints", *CHECKPOINT_KEY, "run_id") and has("run", "thread_id", "assistant_id"):
        return Saver(schema, present(*_TABLES, *_SERVER_TABLES), unread_layout="LangGraph Server")
    if has("checkpoints", *_CHECKPOINT_COLUMNS):
        if has("checkpoint_blobs", *BLOB_KEY, "type", "blob") and has("checkpoint_writes", *_WRITE_COLUMNS, "blob"):
            return Saver(schema, present(*_TABLES), has_blobs=True)
        if has("writes", *_WRITE_COLUMNS, "value"):
            return Saver(schema, present("checkpoints", "writes"))
    if has("checkpoint_blobs", *THREAD_KEY, "channel") and not has("checkpoint_blobs", "version"):
        return Saver(schema, present(*_TABLES), unread_layout="LangGraph's ShallowPostgresSaver")
    if has("checkpoint_blobs", "thread_id", "blob") or has("checkpoints", "thread_id", "checkpoint"):
        layout = "a LangGraph saver whose tables are not all of SqliteSaver's or of PostgresSaver's"
        return Saver(schema, present(*_TABLES), unread_layout=layout)
    return None


def is_written_by_clawith(database: Database, saver: Saver) -> bool:
    """Clawith does not send a thread as it is stored, so its savers are not plain LangGraph's."""
    if saver.schema == "langgraph_checkpoint." and "agent_run_commands" in database.tables:
        return True
    if saver.unread_layout:
        return False
    rows = database.rows(saver.checkpoints, columns=["metadata"], limit=1)
    return any(CLAWITH_RUN in metadata_of(row) for row in rows)


def metadata_of(row: Row) -> dict[str, Json]:
    metadata = try_loads(row["metadata"])
    return metadata if type(metadata) is dict else {}
