"""One session's rows: which of them the next request is made from, and which stop it from loading."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from convdoctor.dialects.dialect import string
from convdoctor.errors import Declined
from convdoctor.hostkit.json_rows import decoded_row
from convdoctor.hostkit.routes import Route
from convdoctor.model.changes import Cut
from convdoctor.model.conversation import Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.messages import Moment
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.stores.database import Database, Row, RowRecord, like_cell
from convdoctor.syntax.jsontext import dumps, try_loads

_EVENT_LOG_KEYS = ("id", "sessionID", "messageID")
"""The keys that the event log adds to its copy of a row's data."""


class Turn(NamedTuple):
    """A message row with its part rows."""

    id: str
    record: RowRecord
    parts: list[RowRecord]

    def get(self, *path: str) -> Json:
        return dig(self.record.value, path)

    def is_from(self, route: Route) -> bool:
        """Tell whether the model of the next request wrote this turn."""
        return (self.get("providerID"), self.get("modelID")) == (route.provider, route.model)

    @property
    def time(self) -> Moment:
        time: Moment = self.record.row["time_created"]
        return time

    @property
    def is_good_reply(self) -> bool:
        return self.get("role") == "assistant" and bool(self.get("finish")) and not self.get("error")

    @property
    def is_left_out(self) -> bool:
        """Whether it is not sent. A failed reply is sent only if it was aborted after it had said or done something."""
        role = self.get("role")
        if role != "assistant" or not self.get("error"):
            return role not in ("user", "assistant")
        has_content = any(part.value.get("type") not in ("step-start", "reasoning") for part in self.parts)
        return not (self.get("error", "name") == "MessageAbortedError" and has_content)

    @property
    def compaction(self) -> Json:
        return next((part.value for part in self.parts if part.value.get("type") == "compaction"), None)


class Session:
    def __init__(self, database: Database, row: Row, is_sent: Callable[[Json], bool]) -> None:
        self.database = database
        self.row = row
        self.damage: list[Damage] = []
        where = {"session_id": row["id"]}
        parts: dict[str, list[RowRecord]] = {}
        for part in database.rows("part", where, ["id"]):
            if (record := self._record("part", part)) and is_sent(record.value):
                parts.setdefault(part["message_id"], []).append(record)
        self.turns = [
            Turn(message["id"], record, parts.get(message["id"], []))
            for message in database.rows("message", where, ["time_created", "id"])
            if (record := self._record("message", message))
        ]

    def _record(self, table: str, row: Row) -> RowRecord | None:
        record, problem = decoded_row(self.database, table, "data", row)
        if problem:
            self._report(table, row, problem.replace("this row", "its data"), malformed=False)
            return None
        if not _is_sound(record.value):
            self._report(table, row, f"its data is not a valid {table}", malformed=True)
            return None
        return record

    def _report(self, table: str, row: Row, problem: str, malformed: bool) -> None:
        if (copy := self._event_log_copies.get(row["id"])) is not None:
            data = dumps({key: value for key, value in copy.items() if key not in _EVENT_LOG_KEYS})
            patch = self.database.update(table, row, {"data": like_cell(row["data"], data)})
            fix = Fix("restore it from the last copy in the event log", [Mend([patch])])
        else:
            fix = Fix("move the row to the quarantine", partial(self._removal, table, row))
        where = RowRecord(self.database, table, row, None).locate()
        message = f"{problem}, so the session does not load"
        self.damage.append(Damage("malformed" if malformed else "unreadable", "fatal", where, message, fix))

    @cached_property
    def _event_log_copies(self) -> dict[str, dict[str, Json]]:
        """The latest version of each message and part that the event log holds."""
        events = self.database.tables.get("event")
        if not events or not events.has("aggregate_id", "seq", "type", "data"):
            return {}
        copies = {}
        for event in self.database.rows("event", {"aggregate_id": self.row["id"]}, ["seq"]):
            if string(event["type"]).startswith(("message.updated", "message.part.updated")):
                data = try_loads(event["data"])
                if _is_sound(copy := dig(data, ("part",)) or dig(data, ("info",))):
                    copies[string(copy.get("id"))] = copy
        return copies

    def _removal(self, table: str, row: Row) -> list[Mend]:
        if table == "part":
            return [Mend([self.database.delete(table, row)])]
        if any(row["id"] in (turn.get("parentID"), dig(turn.compaction, ("tail_start_id",))) for turn in self.turns):
            raise Declined("other messages refer to this one, and the event log holds no copy to restore it from")
        parts = self.database.rows("part", {"message_id": row["id"]})
        return [Mend([*(self.database.delete("part", part) for part in parts), self.database.delete(table, row)])]

    def live(self) -> list[Turn]:
        """Return the turns without what the user has undone, which the next prompt deletes."""
        revert = try_loads(self.row.get("revert"))
        index = next((i for i, turn in enumerate(self.turns) if turn.id == dig(revert, ("messageID",))), None)
        if index is None:
            return self.turns
        first_undone_part = string(revert.get("partID"))
        if not first_undone_part:
            return self.turns[:index]
        turn = self.turns[index]
        kept_parts = [part for part in turn.parts if string(part.row["id"]) < first_undone_part]
        return [*self.turns[:index], turn._replace(parts=kept_parts)]


def _is_sound(value: Json) -> bool:
    return isinstance(value, dict) and (value.get("type") != "tool" or isinstance(value.get("state"), dict))


def since_compaction(turns: Sequence[Turn]) -> list[Turn]:
    """Return the last finished compaction and its summary, then the turns that it keeps, then those that follow."""
    summaries: dict[str, int] = {}
    for index in reversed(range(len(turns))):
        turn = turns[index]
        if turn.get("summary") and turn.is_good_reply:
            summaries[string(turn.get("parentID"))] = index
        elif turn.id in summaries and (compaction := turn.compaction):
            tail = compaction.get("tail_start_id")
            end = summaries[turn.id] + 1
            start = next((i for i in range(index + 1) if turns[i].id == tail), None) if tail else index
            if start is None:
                break  # opencode does not find the first kept turn either, and then sends everything.
            return [*turns[index:end], *turns[start:index], *turns[end:]]
    return list(turns)


def refused_metadata(turns: Sequence[Turn], route: Route) -> Iterator[Damage]:
    """Report the metadata that the AI SDK refuses. It accepts only an object for each provider.

    The metadata of another model's replies is not passed to it.
    """
    for turn in turns:
        if turn.get("role") != "assistant" or turn.is_left_out or not turn.is_from(route):
            continue
        for part in turn.parts:
            if paths := _refused_paths(part.value):
                message = "this part's metadata has a value that is not an object, so the AI SDK refuses the request"
                fix = Fix("move that value to the quarantine", [Mend(changes=[Cut(part, path) for path in paths])])
                yield Damage("malformed", "fatal", part.locate(paths[0]), message, fix)


def _refused_paths(part: Json) -> list[JsonPath]:
    kind, metadata = part.get("type"), part.get("metadata")
    if metadata is None or kind not in ("text", "reasoning", "tool") or part.get("ignored"):
        return []
    if not isinstance(metadata, dict):
        return [("metadata",)]
    own = "providerExecuted" if kind == "tool" else None
    return [("metadata", key) for key, value in metadata.items() if key != own and not isinstance(value, dict)]
