"""A conversation laid out for reading. It is plain data, because the store is closed before anyone pages through it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from convdoctor.model.findings import ConversationReport, Finding
from convdoctor.model.records import Location

Fate: TypeAlias = Literal["sent", "unsent", "outside-window"]
Cut: TypeAlias = Literal["compaction", "window"]


@dataclass(slots=True)
class Item:
    """One part of a message."""

    kind: str
    location: Location | None
    """It is None for what the host makes up while sending."""
    text: str = ""
    """The start of its text, or all of it if that was asked for. It never holds the bytes of media."""
    characters: int = 0
    lines: int = 0
    name: str = ""
    id: str = ""
    boilerplate: bool = False
    """The host put this text there, not a person."""
    failed: bool = False
    media_type: str = ""
    bytes: int = 0
    pixels: tuple[int, int] | None = None
    url: str = ""
    media: list[Item] = field(default_factory=list)
    """The media inside a result."""
    result: Item | None = None
    """A call's result, if it directly follows the call. Any other result is shown where it is stored."""
    findings: list[Finding] = field(default_factory=list)


@dataclass(slots=True)
class Entry:
    role: str
    location: Location | None
    time: datetime | None
    fate: Fate
    items: list[Item]
    findings: list[Finding]
    cuts: list[Cut]
    """What cuts the history just before this message."""
    sought: bool = False
    """Whether it holds the place that `--around` asked for."""


class ToolUse(NamedTuple):
    name: str
    calls: int
    failures: int
    offered: bool | None
    """The tools on offer, or None if the store does not list them."""
    description: str = ""


class Shorthand(NamedTuple):
    """The file and record that all sent messages share, which a place may therefore omit."""

    file: str | None
    record: str | None
    """Set for a row with a long key. A pointer alone then names a place in it."""

    def place(self, location: Location) -> str:
        """Return the shortest form that `--around` and `--record` take."""
        if self.record and location.pointer and location.place == self.record + location.pointer:
            return location.pointer
        if location.file and location.line and location.file != self.file:
            return f"{os.path.basename(location.file)}:{location.place}"
        return location.place


@dataclass(slots=True, kw_only=True)
class ShownConversation:
    report: ConversationReport
    host_version: str | None
    bytes: int
    tokens: int
    """The size in bytes and in tokens are both estimates, for the history that is sent."""
    shares: list[tuple[str, int]]
    """The estimated tokens of each source, the largest first."""
    tools: list[ToolUse]
    tools_listed: bool
    shorthand: Shorthand
    window: int | None
    outside_window: int
    compacted: bool
    entries: list[Entry]
    earlier: int
    later: int
    """`earlier` and `later` count the messages that are left out before and after `entries`."""
    elsewhere: list[Finding]
    """The findings that none of `entries` carries."""
