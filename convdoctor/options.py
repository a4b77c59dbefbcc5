"""What the user can tell us about a store, where detection would otherwise decide."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Options:
    host: str | None = None
    host_version: str | None = None
    provider: str | None = None
    model: str | None = None
    dialect: str | None = None
    conversation: str | None = None
    window: int | None = None
    tools: Sequence[Any] | None = None
    """The tools on offer, in any dialect."""
    table: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    error: str | None = None
    """A provider's rejection, as the user pasted it."""
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    unsent: bool = False
    """Hosts also decode what they would not send, into `Conversation.unsent`."""
