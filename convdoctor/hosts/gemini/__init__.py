"""Gemini CLI's sessions, as version 0.72.0 reads them: a log of operations, or the older single object."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.host import Sample, folder_from, matching
from convdoctor.hostkit.overwriting import OverwritingHost
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import OnWire, Step, Transcript
from convdoctor.hosts.gemini.log import Session, StoredMessage
from convdoctor.hosts.gemini.running import folder_of_project, gemini_using, project_root
from convdoctor.hosts.gemini.sending import (
    add_interrupted_replies,
    answer_interrupted_calls,
    context_message,
    drop_empty_parts,
    drop_replies_with_empty_block,
    drop_results_with_repeated_id,
    drop_thoughts,
    joined_turns,
)
from convdoctor.hosts.gemini.turns import text_of, turns_of
from convdoctor.hosts.gemini.writing import session_patches
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message
from convdoctor.model.records import Json
from convdoctor.options import Options
from convdoctor.stores.view import View

_HEADER = rb'\s*\{\s*"sessionId"\s*:\s*"[^"]*",\s*"projectHash"'
_QWEN_REPLY = rb'"type": ?"qwen"'


class GeminiCli(OverwritingHost[Session]):
    name = "gemini"
    sending = (
        answer_interrupted_calls,
        Step(drop_results_with_repeated_id, is_routine=True),
        drop_replies_with_empty_block,
        Step(drop_thoughts, is_routine=True),
        drop_empty_parts,
        Step(add_interrupted_replies, is_routine=True),
    )

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        has_layout = re.match(_HEADER, sample.head) or any(map(_is_header_or_reply, sample.objects))
        return cls(sample.path, options) if has_layout and not re.search(_QWEN_REPLY, sample.head) else None

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        return matching(folder_from("GEMINI_CLI_HOME") / ".gemini" / "tmp", "*/chats")

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        session = Session(view.file(self.store))
        if only is not None and session.id not in only:
            return
        stored = list(session.messages.values())
        self._refuse_forks(stored)
        transcript = self.transcript(session.id)
        transcript.state = session
        transcript.damage = session.damage
        turns = list(turns_of(stored, transcript.damage))
        transcript.messages = [context_message(stored), *turns]
        transcript.left_out(turn for turn in turns_of(session.removed, []) if turn.parts)
        _note_replies_and_errors(transcript, _with_earlier_failures(stored, session.removed))
        transcript.goes_to(Route("", transcript.model or "", "gemini"))

        transcript.about.updated = session.metadata.get("lastUpdated")
        transcript.about.project = project_root(folder_of_project(self.store))
        transcript.about.first_prompt = _first_prompt(turns)
        transcript.about.secondary = session.metadata.get("kind") == "subagent"
        yield transcript.conversation()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return OnWire(joined_turns(messages), is_grouped=transcript.route.dialect == "gemini")

    def _refuse_forks(self, stored: Sequence[StoredMessage]) -> None:
        """Programs that were forked from Gemini CLI keep its layout, but give replies a type of their own."""
        for message in stored:
            if message.type not in ("gemini", "user") and message.value.keys() & {"toolCalls", "model"}:
                cause = f"is laid out like a Gemini CLI session, but has replies of type {str(message.type)[:40]!r}"
                raise UnrecognisedStore(self.store, cause, "Export the request that its program sends, and scan that.")

    def writer(self, conversation: str) -> str | None:
        return gemini_using(self.store)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return session_patches(self.state_of(conversation), changes)

    def advice(self, conversation: Conversation) -> str | None:
        return "Gemini CLI drops a prompt that failed, so send it again." if conversation.about.rejection else None

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        if conversation.about.secondary or not re.fullmatch(r"\w[\w-]*", conversation.id):
            return None
        return ["gemini", "--resume", conversation.id]


def _is_header_or_reply(record: dict[str, Json]) -> bool:
    return {"sessionId", "projectHash"} <= record.keys() or (record.get("type") == "gemini" and "id" in record)


def _with_earlier_failures(stored: list[StoredMessage], removed: Sequence[StoredMessage]) -> list[StoredMessage]:
    """Each failed prompt takes the error of the one before out of the session. Those are failed turns too."""
    errors = [index for index, message in enumerate(stored) if message.type == "error"]
    if not errors or not removed:
        return stored
    replies = (str(message.value.get("timestamp")) for message in stored if message.type == "gemini")
    last_reply = max(replies, default="")
    earlier = [each for each in removed if each.type == "error" and str(each.value.get("timestamp")) > last_reply]
    return [*stored[: errors[-1]], *earlier, *stored[errors[-1] :]]


def _note_replies_and_errors(transcript: Transcript, stored: Sequence[StoredMessage]) -> None:
    for message in stored:
        value = message.value
        if message.type == "gemini":
            transcript.uses(value.get("model"))
            transcript.replied(value.get("timestamp"))
        elif message.type == "error" and "API Error" in (text := text_of(value.get("content"))):
            record, path = message.origin
            transcript.failed(text, value.get("timestamp"), record, path)


def _first_prompt(turns: Sequence[Message]) -> str | None:
    texts = (part.text for turn in turns if turn.role == "user" for part in turn.of("text"))
    return next(filter(None, texts), None)
