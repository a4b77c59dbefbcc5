"""The base for opencode and its forks: a row for each message and a row for each of its parts, in SQLite."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from convdoctor.dialects.dialect import string
from convdoctor.errors import Declined, NotUnderstood, not_understood
from convdoctor.formats.opencode.reasoning import dialect_shown_by
from convdoctor.formats.opencode.sending import (
    CLAUDE_DIALECTS,
    add_reply_after_results,
    drop_empty_text,
    drop_unsigned_thinking,
    is_claude,
    is_mistral,
    loaded_messages,
    make_ids_for_claude,
    make_ids_for_mistral,
    messages_of,
    on_the_wire,
    pad_text_beside_signed_reasoning,
    replace_lone_surrogates,
)
from convdoctor.formats.opencode.session import Session, Turn, refused_metadata, since_compaction
from convdoctor.hostkit.databases import DatabaseHost
from convdoctor.hostkit.host import Unchecked, check_mostly_readable, folder_from, matching, version_of
from convdoctor.hostkit.json_rows import edited_cell
from convdoctor.hostkit.routes import MODELS_DEV, Route, Speaks
from convdoctor.hostkit.transcript import OnWire, Sending, Step, Transcript, TranscriptStep
from convdoctor.model.changes import Change, Patch, by_record
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Slot
from convdoctor.model.records import Json, dig
from convdoctor.stores.database import RowRecord, like_cell
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import dumps, try_loads


class OpencodeTables(DatabaseHost):
    program: ClassVar[str]
    """The name of its data folder, of its database and, in capitals, of its environment variables."""
    requires: ClassVar = {
        "session": ("id", "project_id", "directory"),
        "message": ("id", "session_id", "time_created", "data"),
        "part": ("id", "message_id", "session_id", "data"),
    }
    conversations_by = ("session", "id")
    owns_database = True
    tables: Collection[str] = ("message", "part")
    speaks = Speaks(providers=MODELS_DEV)
    sending = (
        TranscriptStep(pad_text_beside_signed_reasoning),
        TranscriptStep(drop_empty_text),
        Step(drop_unsigned_thinking, only=CLAUDE_DIALECTS),
        Step(make_ids_for_mistral, when=is_mistral),
        Step(make_ids_for_claude, when=is_claude),
        replace_lone_surrogates,
        Step(add_reply_after_results, only=("chat",), when=is_mistral),
    )

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        folder = folder_from("XDG_DATA_HOME", ".local", "share") / cls.program  # Also on macOS and Windows.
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
            try:
                self._check_layout(session)
            except NotUnderstood as refusal:
                unchecked.refuse(str(row["id"]), refusal)
                continue
            yield self._conversation(session)
        unchecked.raise_if_any()

    def is_sent(self, part: Json) -> bool:
        """Return False for a part that a fork stores only for display."""
        return True

    def _check_layout(self, session: Session) -> None:
        readable = sum(1 + len(turn.parts) for turn in session.turns)
        check_mostly_readable(self, unreadable=len(session.damage), readable=readable)
        table = session.database.tables.get("session_message")
        if session.turns or not table or not table.has("session_id", "type"):
            return
        if session.database.first(table.name, {"session_id": session.row["id"], "type": "user"}):
            why = "it keeps its messages in the table session_message, which convdoctor cannot read"
            raise not_understood(self.store, why)

    def _conversation(self, session: Session) -> Conversation:
        row = session.row
        live = session.live()
        turns = since_compaction(live)
        transcript = self.transcript(str(row["id"]))
        stored = _stored_route(session, live)
        route = transcript.goes_to(stored)
        transcript.uses(model=route.model, version=string(row.get("version")))
        transcript.is_tested_version = _release_of(transcript) in (None, version_of(self.heals_since))
        transcript.state = {turn.id: turn for turn in turns}
        transcript.messages = loaded_messages(turns, route)
        transcript.left_out(_unsent_messages(session, turns, route))
        transcript.damage = [*session.damage, *refused_metadata(turns, route)]
        _note_reply_and_failures(transcript, live, route.model or stored.model)

        transcript.about.compacted = bool(turns) and turns[0] is not live[0]
        transcript.about.updated = row.get("time_updated")
        transcript.about.secondary = bool(row.get("parent_id"))
        transcript.about.project = string(row["directory"]) or None
        prompts = (message.text for turn in live if turn.get("role") == "user" for message in messages_of(turn, route))
        transcript.about.first_prompt = next(prompts, None)
        return transcript.conversation()

    def healing_steps(self, transcript: Transcript) -> Sending:
        return super().healing_steps(transcript) if _release_of(transcript) else self.sending

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return OnWire(on_the_wire(messages, transcript), is_grouped=True)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        """Change only rows of `part`. A message without parts is not sent, and stays because others may refer to it."""
        database = view.database(self.store)
        patches = []
        for record, (tree, before, after) in by_record(changes).items():
            adds_message = any(dig(value, ("type",)) != "reasoning" for value in after)
            if before or adds_message or not isinstance(record, RowRecord):
                raise Declined(f"messages are not added to the database of {self.name} or moved in it")
            for value in after:  # Parts are ordered by id, so this id puts it after its neighbour.
                cells = {"id": f"{record.row['id']}r", "data": like_cell(record.row["data"], dumps(value))}
                patches.append(database.insert("part", {**record.row, **cells}))
            if tree.cut:
                patches.append(database.delete("part", record.row))
            elif tree.edited:
                patches.append(database.update("part", record.row, {"data": edited_cell(record.row["data"], tree)}))
        return patches


def _release_of(transcript: Transcript) -> tuple[int, ...] | None:
    """Return the program's version, or None for a build from source, which calls itself 0.0.0 or "local"."""
    version = version_of(transcript.version)
    return version if version and any(version) else None


def _stored_route(session: Session, turns: Sequence[Turn]) -> Route:
    chosen = next((turn.get("model") for turn in reversed(turns) if turn.get("model", "modelID")), None)
    if not chosen:
        chosen = try_loads(session.row.get("model"))
    provider = string(dig(chosen, ("providerID",)))
    model = string(dig(chosen, ("modelID",)) or dig(chosen, ("id",)))
    route = Route(provider, model, "chat")
    return route._replace(dialect=_dialect(route, turns))


def _dialect(route: Route, turns: Sequence[Turn]) -> str:
    """Infer the API, which the store does not name. For a user's own provider, the replies' metadata shows it."""
    if known := MODELS_DEV.get(route.provider):
        return "anthropic" if known.dialect == "gemini" and "claude" in route.model else known.dialect
    own_parts = (part.value for turn in reversed(turns) if turn.is_from(route) for part in turn.parts)
    for part in own_parts:
        if "metadata" in part and (dialect := dialect_shown_by(part)):
            return dialect
    return "anthropic" if route.provider == "opencode" and "claude" in route.model else "chat"


def _unsent_messages(session: Session, context: Sequence[Turn], route: Route) -> Iterator[Message]:
    sent = {turn.id for turn in context if not turn.is_left_out}
    for turn in session.turns:
        if turn.id not in sent:
            yield from messages_of(turn, route)


def _note_reply_and_failures(transcript: Transcript, turns: Sequence[Turn], model: str) -> None:
    """Note the last good reply, and the errors that this model has given since."""
    last_good = next((index for index in reversed(range(len(turns))) if turns[index].is_good_reply), -1)
    if last_good >= 0:
        transcript.replied(turns[last_good].time, _last_accepted_slot(transcript))
    for turn in turns[last_good + 1 :]:
        error = turn.get("error", "data")
        if error and turn.get("error", "name") != "MessageAbortedError" and turn.get("modelID") == model:
            status = string(dig(error, ("statusCode",)))
            text = string(dig(error, ("responseBody",)) or dig(error, ("message",)))
            transcript.failed(f"{status} {text}".strip(), turn.time, turn.record)


def _last_accepted_slot(transcript: Transcript) -> Slot | None:
    """Find the last text or call of the last good reply from the route's model. A summary answers another request."""
    good = (turn for turn in reversed(transcript.state.values()) if turn.is_good_reply and not turn.get("summary"))
    reply = next((turn for turn in good if turn.get("modelID") == transcript.route.model), None)
    if reply is None:
        return None
    for message in reversed(transcript.messages):
        for part in reversed(message.parts):
            is_said = part.kind == "call" or (part.kind == "text" and part.size)
            if is_said and part.slot and part.slot.record in reply.parts:
                return part.slot
    return None
