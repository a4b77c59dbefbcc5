"""Which rows make up a history, and how they change: all of a plain session's, or one branch of an advanced one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from convdoctor.hostkit.json_rows import JsonColumn, row_patches
from convdoctor.hostkit.tables import Session
from convdoctor.model.changes import Change, ChangeTree, Moved, RecordChanges, RowPatch, by_record
from convdoctor.model.conversation import Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.messages import Message
from convdoctor.model.records import Json, dig
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.stores.ordering import PlannedRow, Reordering
from convdoctor.syntax.jsontext import try_loads

_STRUCTURE = "message_structure"
_CODEC = JsonColumn("message_data")
_NOTE = "keeps the branch's structure in step with its messages"


class History(Session):
    """A plain session: all its rows, in the order of their ids."""

    def __init__(self, database: Database, session: Session) -> None:
        super().__init__(session.id, database, session.layout, session.rows)
        self.session = session

    def patches(self, changes: Sequence[Change]) -> list[RowPatch]:
        return row_patches(Reordering(self.database, self.session.layout.table, "id"), self.rows, changes, _CODEC)


class Branch(History):
    """The rows that its structure entries list. Branches share rows, so a shared one is copied before it changes."""

    def __init__(self, database: Database, session: Session, name: str, entries: list[Row], uses: Counter[int]) -> None:
        super().__init__(database, session)
        by_id = {row["id"]: row for row in session.rows}
        self.id = session.id if name == "main" else f"{session.id}#{name}"
        self.entries = [entry for entry in entries if entry["message_id"] in by_id]
        self.rows = [by_id[entry["message_id"]] for entry in self.entries]
        self.uses = uses

    def patches(self, changes: Sequence[Change]) -> list[RowPatch]:
        changed = {r.row["id"]: (r, what) for r, what in by_record(changes).items() if isinstance(r, RowRecord)}
        plan = _BranchPlan(self)
        for entry, row in zip(self.entries, self.rows, strict=True):
            if row["id"] in changed:
                plan.add_changed(entry, *changed[row["id"]])
            else:
                plan.entries.append(PlannedRow(entry, {}))
        listed = {entry["message_id"] for entry, _ in plan.entries if entry}
        unused = [row for row in self.rows if row["id"] not in listed and self.uses[row["id"]] == 1]
        relisted = self._relisted(plan.entries)
        return [*plan.row_patches, *relisted, *(self.database.delete(self.layout.table, row) for row in unused)]

    def _relisted(self, wanted: Sequence[PlannedRow]) -> list[RowPatch]:
        patches = Reordering(self.database, _STRUCTURE, "sequence_number").patches(self.entries, wanted)
        return [patch._replace(note=_NOTE) for patch in patches]

    def unlisted_item_damage(self, items: Sequence[Message]) -> Iterator[Damage]:
        """Report a call or an output that no branch lists, although this branch lists its other half."""
        unlisted = [row for row in self.session.rows if row["id"] not in self.uses]
        if not unlisted:
            return
        listed = {(part.kind, part.id) for item in items for part in item.parts}
        for row in unlisted:
            value = try_loads(row["message_data"])
            kind, call_id = dig(value, ("type",)), dig(value, ("call_id",))
            if kind not in ("function_call", "function_call_output") or not isinstance(call_id, str):
                continue
            own, other = ("call", "result") if kind == "function_call" else ("result", "call")
            if (other, call_id) in listed and (own, call_id) not in listed:
                where = RowRecord(self.database, self.session.layout.table, row, value).locate()
                fix = Fix("list it in the branch again", partial(self._listing, row))
                problem = f"this {own} has no row in {_STRUCTURE}, so the SDK leaves it out but loads its {other}"
                yield Damage("dangling", "fatal" if own == "call" else "lossy", where, problem, fix)
                return  # Two fixes could take the same free sequence number, so the next waits for another round.

    def _listing(self, row: Row) -> list[Mend]:
        wanted = [PlannedRow(entry, {}) for entry in self.entries]
        index = max((i + 1 for i, other in enumerate(self.rows) if other["id"] < row["id"]), default=0)
        wanted.insert(index, PlannedRow(None, {**self.entries[max(index - 1, 0)], **_entry_for(row)}))
        return [Mend(self._relisted(wanted))]


class _BranchPlan:
    """The structure entries that a branch is to have, and the patches to the rows of its messages."""

    def __init__(self, branch: Branch) -> None:
        self.entries: list[PlannedRow] = []
        self.row_patches: list[RowPatch] = []
        self._branch = branch
        self._table = branch.layout.table
        self._entry_of = {entry["message_id"]: entry for entry in branch.entries}

    def add_changed(self, entry: Row, record: RowRecord, changes: RecordChanges) -> None:
        for value in changes.before:
            self._add_beside(record, value)
        if not changes.tree.cut:
            self._add_edited(entry, record, changes.tree)
        for value in changes.after:
            self._add_beside(record, value)

    def _add_edited(self, entry: Row, record: RowRecord, tree: ChangeTree) -> None:
        cells = _CODEC.edited(record, tree) if tree.edited else {}
        new_row = {**record.row, **cells}
        if cells and self._branch.uses[record.row["id"]] > 1:  # Another branch shares the row, so a copy is changed.
            self.entries.append(PlannedRow(entry, self._insert(new_row)))
            return
        if cells:
            self.row_patches.append(self._branch.database.update(self._table, record.row, cells))
        self.entries.append(PlannedRow(entry, _entry_for(new_row) if tree.replaced else {}))

    def _add_beside(self, neighbour: RowRecord, value: Json) -> None:
        if isinstance(value, Moved) and isinstance(value.record, RowRecord):
            self.entries.append(PlannedRow(self._entry_of[value.record.row["id"]], {}))
        else:
            own_columns = self._insert(_CODEC.created(neighbour, value))
            self.entries.append(PlannedRow(None, {**self._entry_of[neighbour.row["id"]], **own_columns}))

    def _insert(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Add a row for a message, and return the columns of its structure entry."""
        database = self._branch.database
        row = {**cells, "id": database.fresh_integer(self._table, "id")}
        self.row_patches.append(database.insert(self._table, row))
        return _entry_for(row)


def _entry_for(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns of a structure entry that describe its message."""
    item = try_loads(row["message_data"])
    role, kind, name = (dig(item, (key,)) for key in ("role", "type", "name"))
    message_type = role if role in ("user", "assistant") else str(kind or "other")
    return {"message_id": row["id"], "message_type": message_type, "tool_name": name if isinstance(name, str) else None}


def histories_of(database: Database, session: Session) -> list[History]:
    """A session with no structure entries was written by the plain class, even in a file that has the table."""
    table = database.tables.get(_STRUCTURE)
    if not session.rows or not table or not table.has("session_id", "message_id", "branch_id", "sequence_number"):
        return [History(database, session)]
    ids = {row["id"] for row in session.rows}
    entries = database.rows(_STRUCTURE, {"session_id": session.rows[0]["session_id"]}, ["sequence_number"])
    branches: dict[str, list[Row]] = {}
    uses: Counter[int] = Counter()
    for entry in entries:
        if entry["message_id"] in ids:
            branches.setdefault(str(entry["branch_id"]), []).append(entry)
            uses[entry["message_id"]] += 1
    if not branches:
        return [History(database, session)]
    return [Branch(database, session, name, own, uses) for name, own in branches.items()]
