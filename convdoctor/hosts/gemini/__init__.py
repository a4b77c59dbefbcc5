"""Gemini CLI's sessions, as version 0.72.0 reads them: a log of operations, or the older single object."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.host import Sample, folder_from, matching
from convdoctor.hostkit.overwriting import OverwritingHost
from convdoctor.hosts.gemini.log import Session, Stored
from convdoctor.hosts.gemini.running import folder_of_project, gemini_using, project_root
from convdoctor.hosts.gemini.sending import as_sent
from convdoctor.hosts.gemini.turns import text_of, turns_of
from convdoctor.hosts.gemini.writing import session_patches
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import About, Behaviour, Conversation, Rejection
from convdoctor.options import Options
from convdoctor.stores.view import View

_HEADER = rb'\s*\{\s*"sessionId"\s*:\s*"[^"]*",\s*"projectHash"'
_QWEN_REPLY = rb'"type": ?"qwen"'


class GeminiCli(OverwritingHost[Session]):
    name = "gemini"

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        own = re.match(_HEADER, sample.head) or any(
            {"sessionId", "projectHash"} <= record.keys() or (record.get("type") == "gemini" and "id" in record)
            for record in sample.objects
        )
        return cls(sample.path, options) if own and not re.search(_QWEN_REPLY, sample.head) else None

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        return matching(folder_from("GEMINI_CLI_HOME") / ".gemini" / "tmp", "*/chats")

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        session = Session(view.file(self.store))
        if only is not None and session.id not in only:
            return
        stored = list(session.messages.values())
        self._refuse_forks(stored)
        messages, unhealed = as_sent(stored, session.damage)
        replies = [message.value for message in stored if message.type == "gemini"]
        prompts = (
            part.text for message in messages if message.role == "user" for part in message.of("text") if part.slot
        )
        yield Conversation(
            session.id,
            messages,
            "gemini",
            grouped_as_dialect="gemini",
            model=next((reply["model"] for reply in reversed(replies) if isinstance(reply.get("model"), str)), None),
            unhealed=unhealed,
            damage=session.damage,
            host_state=session,
            about=About(
                unsent=list(turns_of(session.removed, [])) if self.options.unsent else [],
                rejection=_rejection(stored),
                last_worked=replies[-1].get("timestamp") if replies else None,
                updated=session.metadata.get("lastUpdated"),
                project=project_root(folder_of_project(self.store)),
                first_prompt=next(prompts, None),
                secondary=session.metadata.get("kind") == "subagent",
            ),
            behaviour=Behaviour(open_call="sent"),
        )

    def _refuse_forks(self, stored: Sequence[Stored]) -> None:
        """Programs that were forked from Gemini CLI keep its layout, but give replies a type of their own."""
        for message in stored:
            if message.type not in ("gemini", "user") and message.value.keys() & {"toolCalls", "model"}:
                cause = f"is laid out like a Gemini CLI session, but has replies of type {str(message.type)[:40]!r}"
                raise UnrecognisedStore(self.store, cause, "Export the request that its program sends, and scan that.")

    def writer(self, conversation: str) -> str | None:
        return gemini_using(self.store)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return session_patches(self.state_of(conversation), changes)

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        known = re.fullmatch(r"\w[\w-]*", conversation.id) and not conversation.about.secondary
        return ["gemini", "--resume", conversation.id] if known else None


def _rejection(stored: Sequence[Stored]) -> Rejection | None:
    errors: list[Stored] = []
    for message in reversed(stored):
        if message.type == "gemini":
            break
        if message.type == "error" and "API Error" in text_of(message.value.get("content")):
            errors.append(message)
    if not errors:
        return None
    record, path = errors[0].origin
    return Rejection(
        text_of(errors[0].value["content"]), errors[-1].value.get("timestamp"), len(errors), record.locate(path)
    )
