"""Conversations that have been located in a file but not read yet, and how workers divide them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from convdoctor.dialects.histories import conversation_at
from convdoctor.errors import NotUnderstood
from convdoctor.hostkit.host import Host
from convdoctor.hosts.general.guessing.checks import accept
from convdoctor.hosts.general.guessing.message_lists import MessageList
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import JsonPath, Record, dig


class Found(NamedTuple):
    id: str
    read: Callable[[], Conversation]
    """It raises `NotUnderstood` if this conversation cannot be read with confidence."""


class Share(NamedTuple):
    """One worker's part of a file. Each worker parses the file itself, and checks only its own conversations."""

    number: int = 0
    of: int = 1

    def bounds(self, total: int) -> tuple[int, int]:
        """Return this share's range of `total` conversations or bytes."""
        return total * self.number // self.of, total * (self.number + 1) // self.of

    @property
    def is_last(self) -> bool:
        """Tell whether this share reads to the end of the file, and so reports what belongs to no conversation."""
        return self.number == self.of - 1


def conversation_in(host: Host, name: str, record: Record, path: JsonPath, is_alone: bool = False) -> Found:
    """`is_alone` says that the keys beside the list are not its own."""

    def read() -> Conversation:
        conversation = conversation_at(name, record, path, host.options, is_alone)
        holder, at = (dig(record.value, path), ()) if is_alone else (record.value, path)
        conversation = accept(MessageList(conversation, host.store, holder, at), host.options)
        conversation.behaviour.is_verbatim = not conversation.about.guessed
        return conversation

    return Found(name, read)


def refused(name: str, refusal: NotUnderstood) -> Found:
    def read() -> Conversation:
        raise refusal

    return Found(name, read)


def file_id(store: str) -> str:
    return "stdin" if store == "-" else PurePath(store).stem
