"""The types that define a rule and its results. Rules never print, prompt or write, and know no host."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from convdoctor.model.conversation import Conversation, Damage, Demand
from convdoctor.model.edits import Fix
from convdoctor.model.findings import Severity
from convdoctor.model.messages import Kind, Message, Part
from convdoctor.model.target import Target


class Verdicts(NamedTuple):
    """Who rejects a fault and who accepts it, as selectors of `Target.is_any`. None means no finding.

    The first that applies decides: `accepts`, `rejects`, `warns`, then `usually`, then `otherwise`.
    """

    rejects: Sequence[str] = ()
    accepts: Sequence[str] = ()
    warns: Sequence[str] = ()
    """Providers for which public reports disagree."""
    usually: Sequence[str] = ()
    """Dialects in which most providers reject it: an error there unless the target is known to accept it."""
    otherwise: Severity | None = "warning"
    if_accepted: Severity | None = None

    def severity(self, target: Target) -> Severity | None:
        if target.is_any(*self.accepts):
            return self.if_accepted
        if target.is_any(*self.rejects):
            return "error"
        if target.is_any(*self.warns):
            return "warning"
        return "error" if target.is_any(*(f"dialect:{name}" for name in self.usually)) else self.otherwise


ALWAYS = Verdicts(otherwise="error")
NEVER = Verdicts(otherwise=None)
"""Verdicts that give no finding, unless a provider's error names the rule."""
NOTE = Verdicts(otherwise="note")


class Hit(NamedTuple):
    """One fault. `subject` is None if it is the whole conversation's. `fixes` are in order of preference."""

    subject: Part | Message | Damage | None
    message: str
    fixes: Sequence[Fix] = ()
    verdicts: Verdicts | None = None
    """Less severe verdicts than the rule's, for this hit. A provider's error that names the rule overrides them."""
    max_severity: Severity | None = None
    """The highest severity that the finding may get, even with a provider's error."""
    why_warning: str | None = None
    """Why it is only a warning, if that is not because providers differ."""


class Clue(NamedTuple):
    """A provider's error, parsed."""

    text: str
    rule: str | None = None
    history: bool | None = None
    """False if the request's settings or the account are at fault, None if the text is not recognised."""
    position: int | None = None
    """The message's index in the request, from 0."""
    block: int | None = None
    ids: Sequence[str] = ()
    cause: str = ""
    """If the error is not the history's fault, this says what it is about."""
    field: str = ""
    """The key at the end of the path that it gives into the history, such as `status` for `input.status`."""


class Rule(Struct, frozen=True):
    name: str
    summary: str
    """One line: what is wrong."""
    explanation: str
    """Why it wedges a conversation, who rejects it, and on what evidence."""
    cure: str
    """What the repair does, and what that loses."""
    find: Callable[[Conversation], Iterable[Hit]] | None = None
    """Detects the fault without an error. Called only if `verdicts`, `demand` or an error would report it."""
    verdicts: Verdicts = ALWAYS
    errors: Sequence[str] = ()
    """Patterns for what providers say. See `rules.error_text` for the text that they are matched against."""
    suspect: Callable[[Conversation, Clue], Iterable[Hit]] | None = None
    """Locates the record that a provider's error is about, where `find` found nothing."""
    reported_as: Sequence[str] = ()
    """Other rules whose errors providers give for this fault too."""
    demand: Demand | None = None
    """The fault is an error for any host that lists this in `behaviour.demands`."""
    removable: bool = True
    """`--quarantine` may take the subject out instead of using the fixes."""
    quotes_limit: bool = False
    """The error states the limit that is in force, so what `suspect` finds replaces what `find` did."""
    exact_suspect: bool = False
    """The error says what kind of content is refused, so `suspect` does not guess and can be trusted on later turns."""
    cumulative: bool = False
    """A limit on the whole request, so an earlier good reply does not show that the history is within it."""
    hint: bool = False
    """A note about a failure that raises no 400. `show` looks for these; `scan` only when they are selected."""
    needs: Kind | Literal["damage"] | None = None
    """`find` is called only for a conversation that has a part of this kind, or damage if this is `damage`."""
    purpose: str | None = None
    """A fallback cures no known fault, so a person is told what it aims at instead."""
