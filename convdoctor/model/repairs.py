"""A repair's steps and differences, as reports show them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from convdoctor.model.changes import Add, BytePatch, Change, Cut, Patch, Put, resolve
from convdoctor.model.findings import Finding
from convdoctor.model.losses import LossKind
from convdoctor.model.records import Json, Location, dig

NOTHING: Final = object()
"""The side of a difference on which there is no value."""


class Difference(NamedTuple):
    """Decoded values, or bytes where a record could not be decoded."""

    location: Location
    before: Json = NOTHING
    after: Json = NOTHING


@dataclass
class Step:
    findings: list[Finding]
    fix: str
    differences: list[Difference]
    lost: tuple[LossKind, ...] = ()
    """What the model is no longer sent after this step."""
    call_ids: list[str] = field(default_factory=list)
    """The calls that its findings are about."""
    purpose: str | None = None
    """For an edit of a fallback, a clause that says what holds once the whole fallback is made."""
    passed_over: list[str] = field(default_factory=list)
    """Why the store did not take the fixes that the rule prefers."""


@dataclass(slots=True)
class ConversationRepair:
    store: str
    host: str
    id: str
    found: list[Finding]
    """The findings before the repair."""
    remaining: list[Finding]
    steps: list[Step] = field(default_factory=list)
    bookkeeping: list[str] = field(default_factory=list)
    """What else changes to keep the store consistent, with one note for each record."""
    also_removed: list[str] = field(default_factory=list)
    """Text that goes with the changed records, beyond what the steps show."""
    guessed: bool = False
    """The store's layout was inferred, so a rescan does not show what its program will send."""
    config: str | None = None
    project: str | None = None
    not_simplified: tuple[str, ...] = ()
    """What a fallback would have changed, each with the reason why the store could not take that."""
    postponed: bool = False
    """It was left for a later run, by `--limit` or because it changed meanwhile."""
    declined: list[str] = field(default_factory=list)
    """The reasons why the remaining faults were not repaired."""
    is_simplest: bool = False
    """`--simplify` found no further step that its store can take."""
    advice: str | None = None
    resume_command: list[str] | None = None
    reload_command: str | None = None
    rereads_store: bool = False

    @property
    def rules_used(self) -> set[str]:
        return {finding.rule for step in self.steps for finding in step.findings}


def differences(changes: Iterable[Change], patches: Iterable[Patch], where: Location) -> list[Difference]:
    return [*map(_of_change, changes), *(_of_patch(patch, where) for patch in patches if not patch.is_bookkeeping)]


def _of_change(change: Change) -> Difference:
    record, path = change.record, change.path
    if isinstance(change, Cut):
        return Difference(record.locate(path), dig(record.value, path))
    if isinstance(change, Put):
        parent = dig(record.value, path[:-1])
        is_new = bool(path) and isinstance(parent, dict) and path[-1] not in parent
        return Difference(record.locate(path), NOTHING if is_new else dig(record.value, path), resolve(change.value))
    return Difference(record.locate(path if isinstance(change, Add) else ()), after=resolve(change.value))


def _of_patch(patch: Patch, where: Location) -> Difference:
    if isinstance(patch, BytePatch):
        return Difference(where, patch.before or NOTHING, patch.after or NOTHING)
    if patch.before is None or patch.after is None:
        return Difference(where, *(dict(row) if row else NOTHING for row in (patch.before, patch.after)))
    changed = [column for column, value in patch.after.items() if patch.before.get(column) != value]
    return Difference(where, *({column: row.get(column) for column in changed} for row in (patch.before, patch.after)))
