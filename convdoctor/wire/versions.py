"""A version of a request: its body, and the faults that were cured to make it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from convdoctor.model.losses import LossKind, in_order
from convdoctor.rules.rule import Clue

HEALED_HEADER = "Convdoctor-Healed"


class Treatment(NamedTuple):
    """How to apply the rules to a rejected request."""

    clue: Clue
    choice: int = 0
    """Which of each finding's fixes to use, counting from the one that its rule prefers."""
    may_replace: bool = False
    """Attachments and tool output may be replaced with a note."""
    with_warnings: bool = False
    attachments_left: int | None = None
    """How many attachments the request still had after a fallback replaced some."""


class CuredFault(NamedTuple):
    rule: str
    position: int | None
    lost: tuple[LossKind, ...]
    treatment: Treatment | None
    """None if a search found the fault."""
    call_ids: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Version:
    raw: bytes
    cured: tuple[CuredFault, ...] = ()
    """The faults that were cured after a rejection of this very request."""
    remembered: tuple[CuredFault, ...] = ()
    """The faults that were cured from memory."""

    @property
    def faults(self) -> tuple[CuredFault, ...]:
        return (*self.remembered, *self.cured)

    @property
    def lost(self) -> tuple[LossKind, ...]:
        return in_order(kind for fault in self.faults for kind in fault.lost)

    def with_cures(self, raw: bytes, cured: list[CuredFault]) -> Version:
        return Version(raw, (*self.cured, *cured), self.remembered)

    @property
    def header(self) -> str:
        """The value of `Convdoctor-Healed`."""
        rules = dict.fromkeys(fault.rule for fault in self.faults)
        return f"rules={','.join(rules)}; lost={','.join(self.lost) or 'nothing'}"
