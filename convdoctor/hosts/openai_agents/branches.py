"""Which rows make up a history, and how they change: all of a plain session's, or one branch of an advanced one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from convdoctor.hostkit.json_rows import JsonColumn, row_patches
from convdoctor.hostkit.tables import Session
from convdoctor.model.changes import Change, Moved, RowPatch, by_record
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
        database, table = self.database, self.session.layout.table
        changed = {r.row["id"]: (r, what) for r, what in by_record(changes).items() if isinstance(r, RowRecord)}
        entry_of = {entry["message_id"]: entry for entry in self.entries}
        written: list[RowPatch] = []
        wanted: list[PlannedRow] = []

        def stored(values: Mapping[str, Any]) -> dict[str, Any]:
            row = {**values, "id": database.fresh_integer(table, "id")}
            written.append(database.insert(table, row))
            return _entry_for(row)

        def spawned(neighbour: RowRecord, value: Json) -> PlannedRow:
            if isinstance(value, Moved) and isinstance(value.record, RowRecord):
                return PlannedRow(entry_of[value.record.row["id"]], {})
            return PlannedRow(None, {**entry_of[neighbour.row["id"]], **stored(_CODEC.created(neighbour, value))})

        for entry, row in zip(self.entries, self.rows, strict=True):
            if row["id"] not in changed:
                wanted.append(PlannedRow(entry, {}))
                continue
            record, (tree, before, after) = changed[row["id"]]
            wanted += [spawned(record, value) for value in before]
            if not tree.cut:
                values = _CODEC.edited(record, tree) if tree.edited else {}
                if values and self.uses[row["id"]] > 1:
                    wanted.append(PlannedRow(entry, stored({**row, **values})))
                else:
                    written += [database.update(table, row, values)] if values else []
                    wanted.append(PlannedRow(entry, _entry_for({**row, **values}) if tree.replaced else {}))
            wanted += [spawned(record, value) for value in after]
        listed = {entry["message_id"] for entry, _ in wanted if entry}
        gone = [row for row in self.rows if row["id"] not in listed and self.uses[row["id"]] == 1]
        return [*written, *self._relisted(wanted), *(database.delete(table, row) for row in gone)]

    def _relisted(self, wanted: Sequence[PlannedRow]) -> list[RowPatch]:
        patches = Reordering(self.database, _STRUCTURE, "sequence_number").patches(self.entries, wanted)
        return [patch._replace(note=_NOTE) for patch in patches]

    def unlisted_halves(self, items: Sequence[Message]) -> Iterator[Damage]:
        """Calls and outputs that are stored but in no branch, while their other half is in this one."""
        unlisted = [row for row in self.session.rows if row["id"] not in self.uses]
        listed = {(part.kind, part.id) for item in items for part in item.parts} if unlisted else set()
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
                return  # two listings could take the same free number, so the next waits for another round

    def _listing(self, row: Row) -> list[Mend]:
        wanted = [PlannedRow(entry, {}) for entry in self.entries]
        index = max((i + 1 for i, other in enumerate(self.rows) if other["id"] < row["id"]), default=0)
        wanted.insert(index, PlannedRow(None, {**self.entries[max(index - 1, 0)], **_entry_for(row)}))
        return [Mend(self._relisted(wanted))]


def _entry_for(row: Mapping[str, Any]) -> dict[str, Any]:
    """The columns of a structure entry that describe its message."""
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
    return [Branch(database, session, name, own, uses) for name, own in branches.items()] or [
        History(database, session)
    ]
