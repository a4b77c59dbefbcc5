"""The base for opencode and its forks: a row for each message and a row for each of its parts, in SQLite."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from convdoctor.dialects.dialect import string
from convdoctor.errors import Declined
from convdoctor.formats.opencode.metadata import refused_metadata
from convdoctor.formats.opencode.reasoning import dialect_shown_by
from convdoctor.formats.opencode.sending import is_left_out, messages_of, on_the_wire
from convdoctor.formats.opencode.session import Session, Turn, since_compaction
from convdoctor.hostkit.databases import DatabaseHost
from convdoctor.hostkit.host import Unchecked, folder_from, matching, version_of
from convdoctor.hostkit.json_rows import edited_cell
from convdoctor.hostkit.recorded import last_reply_in, rejection_among
from convdoctor.hostkit.routes import MODELS_DEV, KnownProvider, Route
from convdoctor.model.changes import Change, Patch, by_record
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Moment
from convdoctor.model.records import Json, Record, dig
from convdoctor.stores.database import RowRecord, like_cell
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import dumps, try_loads


class OpencodeTables(DatabaseHost):
    program: ClassVar[str]
    """The name of its data folder, of its database and, in capitals, of its environment variables."""
    seen_version: ClassVar[tuple[int, ...]]
    """The version whose healing was seen."""
    requires: ClassVar = {
        "session": ("id", "project_id", "directory"),
        "message": ("id", "session_id", "time_created", "data"),
        "part": ("id", "message_id", "session_id", "data"),
    }
    conversations_by = ("session", "id")
    owns_database = True
    tables: Collection[str] = ("message", "part")

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        folder = folder_from("XDG_DATA_HOME", ".local", "share") / cls.program  # on macOS and Windows too
        if name := os.environ.get(f"{cls.program.upper()}_DB"):
            yield folder / name
        yield from matching(folder, f"{cls.program}*.db")

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        database = view.database(self.store)
        unchecked = Unchecked(self.store)
        for row in list(database.rows("session", self.in_share("id"), ["id"])):
            if only is not None and str(row["id"]) not in only:
                continue
            session = Session(database, row, self.is_sent)
            if cause := _why_unread(session):
                unchecked.add(str(row["id"]), cause)
            else:
                yield self._conversation(session)
        unchecked.raise_if_any()

    def is_sent(self, part: Json) -> bool:
        """False for a part that a fork stores only to show it."""
        return True

    def _conversation(self, session: Session) -> Conversation:
        row, live = session.row, session.live()
        turns, route = since_compaction(live), self._route(session, live)
        named = self.options.host_version or string(row.get("version"))
        seen = self.seen_version
        version = found if any(found := version_of(named) or ()) else seen  # a build from source is 0.0.0 or "local"
        messages = on_the_wire(turns, route._replace(heals=version >= seen))
        conversation = route.conversation(str(row["id"]), messages, MODELS_DEV.get(route.provider))
        conversation.behaviour.open_call = "sent"
        conversation.about.compacted = bool(turns) and turns[0] is not live[0]
        conversation.damage = [*session.damage, *refused_metadata(turns, route)]
        conversation.about.updated, conversation.about.secondary = row.get("time_updated"), bool(row.get("parent_id"))
        conversation.about.project = string(row["directory"]) or None
        conversation.about.host_version = named or None
        prompts = (m.text for turn in live if turn.get("role") == "user" for m in messages_of(turn, route))
        conversation.about.first_prompt = next(prompts, None)
        failures, conversation.about.last_worked = _failures(live, route)
        conversation.about.rejection = rejection_among(failures)
        if version >= seen and (self.options.error or conversation.about.rejection):  # only an error consults it
            conversation.unhealed = on_the_wire(turns, route._replace(heals=False))
        if version != seen and named == row.get("version") and not conversation.about.rejection:
            conversation.behaviour.last_accepted_reply = _last_good_reply(messages, turns, route)
        if self.options.unsent:
            sent = {turn.id for turn in turns if not is_left_out(turn)}
            conversation.about.unsent = [
                m for turn in session.turns if turn.id not in sent for m in messages_of(turn, route)
            ]
        return conversation

    def _route(self, session: Session, turns: Sequence[Turn]) -> Route:
        chosen = next((turn.get("model") for turn in reversed(turns) if turn.get("model", "modelID")), None)
        chosen = chosen or try_loads(session.row.get("model"))
        provider = string(dig(chosen, ("providerID",)))
        model = string(dig(chosen, ("modelID",)) or dig(chosen, ("id",)))
        dialect = self.options.dialect or _dialect(provider, model, turns)
        return Route(provider, self.options.model or model, dialect)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        """Only parts change. A message left without any is not sent, and others may refer to it, so it stays."""
        database, patches = view.database(self.store), []
        for record, (tree, before, after) in by_record(changes).items():
            adds_message = any(dig(value, ("type",)) != "reasoning" for value in after)
            if before or adds_message or not isinstance(record, RowRecord):
                raise Declined(f"messages are not added to the database of {self.name} or moved in it")
            for value in after:  # parts are ordered by id, so this one follows its neighbour
                cells = {"id": f"{record.row['id']}r", "data": like_cell(record.row["data"], dumps(value))}
                patches.append(database.insert("part", {**record.row, **cells}))
            if tree.cut:
                patches.append(database.delete("part", record.row))
            elif tree.edited:
                patches.append(database.update("part", record.row, {"data": edited_cell(record.row["data"], tree)}))
        return patches


def _dialect(provider: str, model: str, turns: Sequence[Turn]) -> str:
    """The store does not name the API. For a provider of the user's own, the metadata of its replies shows it."""
    known, dialect = MODELS_DEV.get(provider, KnownProvider())
    if known or dialect != "chat":
        return "anthropic" if dialect == "gemini" and "claude" in model else dialect
    replies = (turn for turn in reversed(turns) if (turn.get("providerID"), turn.get("modelID")) == (provider, model))
    described = (part.value for turn in replies for part in turn.parts if "metadata" in part.value)
    if shown := next(filter(None, map(dialect_shown_by, described)), None):
        return shown
    return "anthropic" if provider == "opencode" and "claude" in model else "chat"


def _failures(turns: Sequence[Turn], route: Route) -> tuple[list[tuple[str, Moment, Record]], Moment]:
    """The errors that this model gave since the last good turn, and the time of that turn."""
    failures: list[tuple[str, Moment, Record]] = []
    for turn in reversed(turns):
        time = turn.record.row["time_created"]
        if turn.get("role") == "assistant" and turn.get("finish") and not turn.get("error"):
            return failures[::-1], time
        error = turn.get("error", "data")
        if turn.get("error", "name") != "MessageAbortedError" and error and turn.get("modelID") == route.model:
            said = string(dig(error, ("responseBody",)) or dig(error, ("message",)))
            failures.append((f"{string(dig(error, ('statusCode',)))} {said}".strip(), time, turn.record))
    return failures[::-1], None


def _last_good_reply(messages: Sequence[Message], turns: Sequence[Turn], route: Route) -> Message | None:
    good = (turn for turn in reversed(turns) if turn.get("finish") and not turn.get("error"))
    last = next((turn for turn in good if turn.get("modelID") == route.model and not turn.get("summary")), None)
    return last_reply_in(messages, last.parts) if last else None


def _why_unread(session: Session) -> str | None:
    database, table = session.database, session.database.tables.get("session_message")
    if len(session.damage) > sum(1 + len(turn.parts) for turn in session.turns):
        return "most of its rows are not messages or parts"
    if session.turns or not table or not table.has("session_id", "type"):
        return None
    row = database.first(table.name, {"session_id": session.row["id"], "type": "user"})
    return "it keeps its messages in the table session_message, whose layout is not read" if row else None
