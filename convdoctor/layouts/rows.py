"""One conversation's rows as a layout's records."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from convdoctor.errors import not_understood
from convdoctor.hostkit.tables import Session
from convdoctor.layouts.cells import DecodedRow, json_of, text_of, unusual_json_of
from convdoctor.layouts.model import Layout
from convdoctor.layouts.paths import Path
from convdoctor.layouts.stored import Source
from convdoctor.model.records import Json
from convdoctor.stores.database import Database, Key, Row, Table
from convdoctor.syntax.jsontext import loads_strictly

_NOT_DELETED = (None, 0, "", "0", "f", "false", "False")


@dataclass(slots=True, eq=False)
class JoinedSession(Session):
    """The rows of a conversation, with what `where` and `join` say about them."""

    unsent: frozenset[Key] | set[Key] = frozenset()
    joined: Mapping[str, Mapping[Any, list[Row]]] = field(default_factory=dict)
    """For each join, its rows by the value that links them."""


class Undecoded(NamedTuple):
    record: DecodedRow
    column: str
    error: Exception


class RowSource(Source):
    """A row and its decoded cells. Only a finding or a repair needs a record, so that is made on demand."""

    row: Row
    database: Database
    table: str
    message_column: str | None
    _record: DecodedRow | None = None

    @property
    def record(self) -> DecodedRow:
        if self._record is None:  # Records are compared by identity, so it is made only once.
            self._record = DecodedRow(self.database, self.table, self.row, self.value, self.message_column)
        return self._record


def whole_column(path: Path | None) -> str | None:
    """Return the column, if a path leads to a whole cell."""
    return str(path.location[0]) if path and path.location and len(path.location) == 1 else None


class RowDecoder:
    """Decodes the rows of one table. What that takes is worked out once, and not for each conversation."""

    def __init__(self, layout: Layout, table: Table) -> None:
        self._layout = layout
        self._table = table
        message = layout.message
        self.message_column = None if message.each else whole_column(message.json)
        self.content_column = None if message.each else whole_column(message.as_sent.get("content"))
        self.json_names = layout.json_columns()
        self.json_columns = [name for name in table.columns if name in self.json_names]
        texts = message.text.paths if message.text and not message.each else ()
        fields = [message.text, *(field for _, items in layout.items() for field in items.fields.values())]
        self._read_whole = {name for field in fields if field for path in field.paths for name in path.names[-1:]}
        self._may_be_text = {whole_column(path) for path in texts} | {self.content_column}
        self.has_met_unusual_json = False
        """Until then, no message that was decoded from a cell holds half a surrogate pair."""
        self._decoders = [(column, self._decoder_of(column)) for column in self.json_columns]

    def sources(self, session: Session) -> tuple[list[Source], list[Undecoded]]:
        """Return the rows that may be sent, and those whose JSON is broken."""
        database, table = session.database, self._table.name
        sources: list[Source] = []
        undecoded = []
        decoders, message_column = self._decoders, self.message_column
        joined = session.joined if isinstance(session, JoinedSession) else {}
        for row in self._sent_rows(session):
            value = row
            column = ""
            try:
                for column, decoded in decoders:
                    if (cell := row[column]) is not None:
                        value = value.copy()
                        value[column] = decoded(cell)
            except (ValueError, TypeError) as error:
                undecoded.append(Undecoded(DecodedRow(database, table, row, row, message_column), column, error))
                continue
            if joined:
                value = {**value, **self._joined_to(row, joined)}
            sources.append(RowSource((), value, row, database, table, message_column))
        return sources, undecoded

    def _sent_rows(self, session: Session) -> Sequence[Row]:
        rows = session.rows
        if deleted := self._layout.deleted:
            rows = [row for row in rows if row[deleted] in _NOT_DELETED]
        if isinstance(session, JoinedSession) and session.unsent:
            rows = [row for row in rows if self._table.key_of(row) not in session.unsent]
        return rows

    def _message_in(self, cell: Any) -> Json:
        try:
            return loads_strictly(cell)
        except (ValueError, TypeError, RecursionError):
            self.has_met_unusual_json = True
            return unusual_json_of(cell)

    def _decoder_of(self, column: str) -> Callable[[Any], Json]:
        if column in self._may_be_text:
            return _json_or_text
        return self._message_in if column == self.message_column else _object_or_list

    def _joined_to(self, row: Row, joined: Mapping[str, Mapping[Any, list[Row]]]) -> dict[str, Json]:
        found = {}
        for name, join in self._layout.joins.items():
            rows = joined[name].get(row[join.column], ())
            found[name] = [{key: self._joined_cell(join.table, key, cell) for key, cell in own.items()} for own in rows]
        return found

    def _joined_cell(self, table: str, column: str, cell: Any) -> Json:
        if column not in self.json_names:
            return cell
        value = _json_or_text(cell)
        if isinstance(value, str) and value not in ("", "null") and column not in self._read_whole:
            raise not_understood("", f"the {column} of one of its rows in {table} is not valid JSON")
        return value


def _object_or_list(cell: Any) -> Json:
    value = json_of(cell)
    if value and type(value) is not dict and type(value) is not list:
        raise ValueError("it is not an object or a list")
    return value


def _json_or_text(cell: Any) -> Json:
    try:
        value = json_of(cell)
    except (ValueError, TypeError):
        return text_of(cell)
    return value if isinstance(value, dict | list) else text_of(cell)
