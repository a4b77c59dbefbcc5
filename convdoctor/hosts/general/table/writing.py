"""Changing the rows of a table whose program is not known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from convdoctor.errors import Declined
from convdoctor.formats.thread_keys import is_named, parent_link
from convdoctor.formats.understanding import says_it_is_a_call, was_turned_into_text
from convdoctor.hostkit.column_guessing import MESSAGE_FIELDS
from convdoctor.hostkit.json_rows import RowCodec, row_patches
from convdoctor.hostkit.layouts import Layout
from convdoctor.hosts.general.guessing.writing import NewFields, changes_the_list
from convdoctor.hosts.general.table.cells import JsonOrJsonbColumn
from convdoctor.hosts.general.table.fields import FieldColumns
from convdoctor.model.changes import Change, ChangeTree, Moved, RowPatch, Spawn, resolve
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, dig
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.stores.ordering import Reordering

_DIGEST = r"(.*_)?(hash|digest|checksum|hmac|sha\d*|md5)"
_COUNTER = r"(num|n|total)_(messages|msgs)|(messages?|msg)_(count|index|offset)"


class StoredRows:
    """One conversation's rows, and how a message is stored in each."""

    def __init__(self, database: Database, layout: Layout, rows: list[Row], may_delete: bool) -> None:
        self.database = database
        self.layout = layout
        self.rows = rows
        self.may_delete = may_delete
        self.column = layout.columns.get("message")
        self.fields = FieldColumns(layout.columns, rows)
        self._codec: RowCodec = JsonOrJsonbColumn(self.column) if self.column else self.fields

    def check(self, conversation: Conversation, changes: Sequence[Change]) -> None:
        if self._fixed_by and changes_the_list(conversation, changes):
            raise Declined(f"{self._fixed_by} refers to the messages as they are, so none can be added or taken out")

    @cached_property
    def _fixed_by(self) -> str | None:
        counters = (name for name in self.rows[0] if is_named(_COUNTER, name) and len(self.rows) == 1)
        return parent_link(self.rows) or next(counters, None)

    def patches(self, changes: Sequence[Change]) -> list[RowPatch]:
        patches = row_patches(self._reordering, self._rows_around(changes), changes, self)
        self._check_new_keys_are_free(patches)
        return patches

    def _check_new_keys_are_free(self, patches: Sequence[RowPatch]) -> None:
        """A position that is free in this conversation may be taken by a row of another conversation or tenant."""
        table = self.database.tables[self.layout.table]
        if len(table.key) < 2:
            return  # A key of one column gets a value that no row has.
        freed = {table.key_of(patch.before) for patch in patches if patch.before and not patch.after}
        for patch in patches:
            if patch.after and not patch.before and table.key_of(patch.after) not in freed:
                key = {column: patch.after[column] for column in table.key}
                if self.database.first(table.name, key):
                    raise Declined("the only free position for a new row would give it the key of another row")

    @cached_property
    def _reordering(self) -> Reordering:
        column = next(iter(self.layout.order), "")
        return Reordering(self.database, self.layout.table, column, may_delete=self.may_delete)

    @cached_property
    def _indexes(self) -> dict[int, int]:
        return {id(row): index for index, row in enumerate(self.rows)}

    def _rows_around(self, changes: Sequence[Change]) -> list[Row]:
        """Select the changed rows and their neighbours, to keep each trial of a fix cheap.

        A move also needs all the rows that it passes.
        """
        moved = [c.value.record for c in changes if isinstance(c, Spawn) and isinstance(c.value, Moved)]
        records = [*(change.record for change in changes), *moved]
        touched = {self._indexes[id(record.row)] for record in records if isinstance(record, RowRecord)}
        if moved:
            return self.rows[max(min(touched) - 1, 0) : max(touched) + 2]
        near = {index + step for index in touched for step in (-1, 0, 1)}
        return [self.rows[index] for index in sorted(near) if 0 <= index < len(self.rows)]

    def edited(self, record: RowRecord, tree: ChangeTree) -> Mapping[str, Any]:
        if name := next((name for name, cell in record.row.items() if cell and is_named(_DIGEST, name)), None):
            raise Declined(f"{name} may be a digest of the row, which an edit would make wrong")
        changed = tree.apply(record.value)
        kind = next((name for name, cell in record.row.items() if says_it_is_a_call(name, cell)), None)
        if kind and was_turned_into_text(dig(changed, ("content",))):
            raise Declined(f"{kind} marks this row as a tool's call or result, so it cannot become text")
        role = self._role_beside(changed, record) if self.column else {}
        return {**self._codec.edited(record, tree), **role}

    def created(self, neighbour: RowRecord, message: Json) -> Mapping[str, Any]:
        role = self._role_beside(resolve(message), None) if self.column else {}
        return {**self._codec.created(neighbour, message), **self._new_fields.beside(neighbour.row), **role}

    def _role_beside(self, message: Json, stored: RowRecord | None) -> dict[str, Any]:
        """Update the column that repeats the role of the JSON message, if the table has one."""
        role = dig(message, ("role",))
        if "role" not in self.layout.columns or (stored and role == dig(stored.value, ("role",))):
            return {}
        if not role:
            raise Declined(f"this item has no role for the column {self.layout.columns['role']}")
        return {self.layout.columns["role"]: self.fields.role_cell(role)}

    @cached_property
    def _new_fields(self) -> NewFields:
        """Prepare the other cells of a new row. Its key, unique values and position are generated on insertion."""
        table = self.database.tables[self.layout.table]
        columns = self.layout.columns
        fields = ("message", "role") if self.column else MESSAGE_FIELDS
        known = {columns[field] for field in (*fields, "conversation", "tenant", "time", "deleted") if field in columns}
        generated = {*table.key, *table.hidden, *self.layout.order, *self.database.unique_columns(table.name)}
        return NewFields(self.rows, known | generated)
