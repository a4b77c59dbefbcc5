"""Turning changes of decoded rows into patches of a table, and of the tables that are joined to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from convdoctor.errors import Declined
from convdoctor.formats.thread_keys import is_named
from convdoctor.hostkit.json_rows import row_patches
from convdoctor.hostkit.tables import Session
from convdoctor.layouts.cells import CellRecord, CellStyles, ContentColumn, edited_json
from convdoctor.layouts.model import Join, Layout
from convdoctor.layouts.own_keys import NewFields
from convdoctor.layouts.rows import JoinedSession, RowDecoder
from convdoctor.model.changes import Add, Change, ChangeTree, Cut, Moved, Put, RowPatch, Spawn, resolve
from convdoctor.model.records import Json
from convdoctor.stores.database import Key, Row, RowRecord
from convdoctor.stores.ordering import Reordering

_DIGEST = r"(.*_)?(hash|digest|checksum|hmac|sha\d*|md5)"


class RowWriter:
    def __init__(
        self, layout: Layout, session: Session, decoder: RowDecoder, role_of: Callable[[Json], str], may_delete: bool
    ) -> None:
        """`role_of` gives the role of a decoded row."""
        self._layout = layout
        self._session = session
        self._database = session.database
        self._table = session.database.tables[session.layout.table]
        self._decoder = decoder
        self._role_of = role_of
        self._may_delete = may_delete
        self._styles = CellStyles(session.rows, decoder.json_columns)

    def patches(self, changes: Sequence[Change]) -> list[RowPatch]:
        own = [change for change in changes if isinstance(change, Spawn) or not self._join_of(change)]
        of_joins, unlinkings = self._patches_of_joins(
            [c for c in changes if not isinstance(c, Spawn) and self._join_of(c)]
        )
        moved = {c.value.record for c in own if isinstance(c, Spawn) and isinstance(c.value, Moved)}
        own = [
            new
            for change in (*own, *unlinkings)
            for new in ([change] if change.record in moved else self.with_soft_removal(change))
        ]
        patches = row_patches(self._reordering, self._rows_around(own), own, self) if own else []
        self._check_new_keys_are_free(patches)
        removed = {self._identity(patch) for patch in patches if patch.after is None}
        # A row that refers to a joined one is changed before that is deleted.
        return [*patches, *(patch for patch in of_joins if self._identity(patch) not in removed)]

    def _identity(self, patch: RowPatch) -> tuple[str, Key]:
        return patch.table, self._database.tables[patch.table].key_of(patch.before or patch.after or {})

    def _join_of(self, change: Change) -> Join | None:
        is_of_row = bool(change.path) and not isinstance(change.record, CellRecord)
        return self._layout.joins.get(str(change.path[0])) if is_of_row else None

    def _patches_of_joins(self, changes: Sequence[Put | Cut | Add]) -> tuple[list[RowPatch], list[Change]]:
        """Return the patches of joined rows, and the changes that unlink a message from a row that it looks up."""
        trees: dict[tuple[str, Key], tuple[Row, ChangeTree]] = {}
        unlinkings: list[Change] = []
        for change in changes:
            join, path = self._join_of(change), change.path
            assert (
                join is not None and isinstance(change.record, RowRecord) and isinstance(self._session, JoinedSession)
            )
            table = self._database.tables[join.table]
            if len(path) < 2 or (len(path) == 2 and not isinstance(change, Cut)) or not table.key:
                raise Declined(f"no row can be added to {join.table}, or changed there without a primary key")
            if isinstance(change, Cut) and table.key == (join.own_column,) and self._table.key != (join.column,):
                unlinkings.append(Cut(change.record, (join.column,)))
                continue
            row = self._session.joined[str(path[0])][change.record.row[join.column]][int(path[1])]
            _, tree = trees.setdefault((join.table, table.key_of(row)), (row, ChangeTree()))
            tree.take(change._replace(path=path[2:]))
        return [self._joined_patch(table, row, tree) for (table, _), (row, tree) in trees.items()], unlinkings

    def _joined_patch(self, table: str, row: Row, tree: ChangeTree) -> RowPatch:
        if not tree.cut:
            return self._database.update(table, row, _cells(row, tree, CellStyles([row], ()).cell))
        if self._layout.write.allow != "records":
            raise Declined(f'the layout does not allow a row of {table} to be deleted (write.allow = "records")')
        return self._database.delete(table, row)

    def with_soft_removal(self, change: Change) -> list[Change]:
        marks = self._layout.write.remove
        if not marks or change.path or not isinstance(change, Cut):
            return [change]
        return [Put(change.record, (column,), self._mark(column, value)) for column, value in marks.items()]

    def _mark(self, column: str, value: Json) -> Json:
        if value != "now":
            return value
        now = datetime.now(UTC)
        is_number = any(word in self._table.columns[column] for word in ("INT", "REAL", "DOUBLE"))
        return int(now.timestamp()) if is_number else f"{now:%Y-%m-%d %H:%M:%S}"

    def _check_new_keys_are_free(self, patches: Sequence[RowPatch]) -> None:
        """A position that is free in this conversation may be taken by a row of another conversation or tenant."""
        table = self._table
        if len(table.key) < 2:
            return  # A key of one column gets a value that no row has.
        freed = {table.key_of(patch.before) for patch in patches if patch.before and not patch.after}
        for patch in patches:
            if patch.after and not patch.before and table.key_of(patch.after) not in freed:
                key = {column: patch.after[column] for column in table.key}
                if self._database.first(table.name, key):
                    raise Declined("the only free position for a new row would give it the key of another row")

    @cached_property
    def _reordering(self) -> Reordering:
        column = next(iter(self._session.layout.order), "")
        owned = [join.table for join in self._layout.joins.values() if self._table.key == (join.column,)]
        return Reordering(self._database, self._table.name, column, owned, self._may_delete)

    @cached_property
    def _indexes(self) -> dict[int, int]:
        return {id(row): index for index, row in enumerate(self._session.rows)}

    def _rows_around(self, changes: Sequence[Change]) -> list[Row]:
        """Select the changed rows and their neighbours, to keep each trial of a fix cheap.

        A move also needs all the rows that it passes.
        """
        rows = self._session.rows
        moved = [c.value.record for c in changes if isinstance(c, Spawn) and isinstance(c.value, Moved)]
        records = [*(change.record for change in changes), *moved]
        touched = {self._indexes[id(record.row)] for record in records if isinstance(record, RowRecord)}
        if moved:
            return rows[max(min(touched) - 1, 0) : max(touched) + 2]
        near = {index + step for index in touched for step in (-1, 0, 1)}
        return [rows[index] for index in sorted(near) if 0 <= index < len(rows)]

    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        if name := next((name for name, cell in record.row.items() if cell and is_named(_DIGEST, name)), None):
            raise Declined(f"{name} may be a digest of the row, which an edit would make wrong")
        if isinstance(record, CellRecord):
            column = record.column or ""
            return {column: edited_json(record.row[column], tree, column)}
        whole = {name: resolve(node.value) for name, node in tree.below.items() if node.replaced}
        changed = {**record.value, **whole}
        return _cells(record.row, tree, lambda column, value: self._cell(column, value, changed))

    def created(self, neighbour: RowRecord, message: Json) -> Mapping[str, Any]:
        values = dict.fromkeys(self._message_columns) | message
        if missing := next((name for name in message if name not in self._table.columns), None):
            raise Declined(f"a new message would need a row in {missing}")
        cells = {column: self._cell(column, value, values) for column, value in values.items()}
        return {**neighbour.row, **self._new_fields.beside(neighbour.row), **cells}

    def _cell(self, column: str, value: Json, row_value: Json) -> Any:
        if column != self._decoder.content_column:
            return self._styles.cell(column, value)
        content, as_json = self._content.to_store(value, self._said_cells, self._role_of(row_value) == "tool")
        return self._styles.cell(column, content, as_json)

    @cached_property
    def _content(self) -> ContentColumn:
        return ContentColumn(self._decoder.content_column or "", self._session.rows)

    @cached_property
    def _said_cells(self) -> list[Any]:
        return [row[self._content.name] for row in self._session.rows if self._role_of(row) != "tool"]

    @cached_property
    def _message_columns(self) -> list[str]:
        own = (path for key, path in self._layout.paths_into_records() if key.startswith("message."))
        times = self._layout.message.time.paths if self._layout.message.time else ()
        names = {name for path in own if path not in times for name in path.names[:1]}
        ignored = self._layout.message.ignore.paths if self._layout.message.ignore else ()
        names -= {name for path in ignored if len(path.names) == 1 for name in path.names}
        return [name for name in self._table.columns if name in names]

    @cached_property
    def _new_fields(self) -> NewFields:
        """Prepare the other cells of a new row. Its key, unique values and position are generated on insertion."""
        table, layout, found = self._table, self._layout, self._session.layout
        copied = [
            found.columns[name] for name in ("conversation", "tenant", "time", "deleted") if name in found.columns
        ]
        known = {*self._message_columns, *layout.write.new, *layout.conversation, *copied}
        generated = {*table.key, *table.hidden, *found.order, *self._database.unique_columns(table.name)}
        return NewFields(self._session.rows, known | generated)


def _cells(row: Row, tree: ChangeTree, new_cell: Callable[[str, Json], Any]) -> dict[str, Any]:
    cells = {}
    for name, node in tree.below.items():
        column = str(name)
        if column not in row:
            raise Declined(f"the table has no column {column}")
        if node.cut or node.replaced:
            cells[column] = new_cell(column, None if node.cut else resolve(node.value))
        else:
            cells[column] = edited_json(row[column], node, column)
    return cells
