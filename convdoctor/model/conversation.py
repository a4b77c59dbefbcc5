"""A conversation as its host will send it, and what the host knows about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from convdoctor.model.edits import Fix
from convdoctor.model.findings import Severity
from convdoctor.model.messages import Kind, Message, Moment, Part, Slot
from convdoctor.model.pairing import Pairing, pair
from convdoctor.model.records import Json, JsonPath, Location, Record
from convdoctor.model.target import Target
from convdoctor.model.tools import Tool

DamageKind: TypeAlias = Literal[
    "unreadable", "torn", "unclosed", "joined", "encoding", "malformed",
    "header", "sequence", "dangling", "cycle", "missing",
]  # fmt: skip

Effect: TypeAlias = Literal["fatal", "lossy", "harmless"]
"""What damage does to the host.

With `fatal` it cannot load the store, or is about to destroy it. With `lossy` it carries on without some content.
"""

Demand: TypeAlias = Literal[
    "unique-call-ids", "single-results", "call-ids", "answered-calls", "short-tool-names", "one-system-prompt"
]
"""What a host's own loader insists on, whatever the provider accepts."""


OpenCall: TypeAlias = Literal["sent", "pending", "unclear", "unknown"]
"""What becomes of a call that is left open at the very end.

With `sent` the host sends it unanswered, and with `pending` it awaits approval. With `unclear` the host stores a killed
turn and a paused one alike. `unknown` is for a program that we do not know.
"""

_SEARCHES = 8


class Damage(NamedTuple):
    """A fault of the store itself, below the level of messages."""

    kind: DamageKind | Demand
    """This is a `Demand` if the host reacts to the breach before it sends, so that the messages no longer show it."""
    effect: Effect
    location: Location
    message: str
    fix: Fix | None = None


class Rejection(NamedTuple):
    """The latest provider error that the host recorded since the last good turn."""

    text: str
    since: Moment = None
    """When the first of these failures happened."""
    failures: int = 1
    location: Location | None = None


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class About:
    """What the store tells of a conversation besides what is sent."""

    project: str | None = None
    first_prompt: str | None = None
    """The user's first question. A host sets it if the first user message is the host's own preamble."""
    owner: str | None = None
    """The user or customer whose conversation it is, in a store that many share."""
    host_version: str | None = None
    updated: Moment = None
    last_worked: Moment = None
    rejection: Rejection | None = None
    secondary: bool = False
    """It is a subagent's conversation, or some other one that a user who names the store does not mean."""
    forked_from: Sequence[tuple[str, str]] = ()
    """The store and the id of each conversation whose history this one has inherited."""
    compacted: bool = False
    guessed: bool = False
    """The layout was inferred from the store's contents, so a rescan cannot verify what its program will send."""
    has_stopped: bool = False
    """The store proves that the last turn is not running, however recent it is."""
    unsent: list[Message] = field(default_factory=list)
    """Abandoned branches and what precedes a compaction, oldest first. It is filled only with `Options.unsent`."""


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Behaviour:
    """How the host deals with faults, which decides how grave they are and how they are best cured."""

    open_call: OpenCall = "unknown"
    demands: Collection[Demand] = ()
    recovers: Collection[Kind] = ()
    """Kinds of part that the host drops by itself once they are rejected. Their errors are warnings."""
    window_cut: Literal["splits", "may-split", "mended"] = "splits"
    """Whether the host's version is known to send a result whose call the window cut off."""
    last_accepted_reply: Message | None = None
    """The last real reply that this version of the program got from the current model.

    It is set only for a version that was never tested. The provider has accepted what precedes that reply, so none of
    it is an error without other evidence.
    """
    max_severity: Severity | None = "error"
    """The highest severity that a finding can have without a provider's error.

    It is `note` for a request that is known to have been accepted, and None if the store does not show what was sent.
    """
    read_only: bool = False
    """The store is a record of what happened, so no repair is offered."""
    is_verbatim: bool = False
    """The messages are a request, or a list to pass to an SDK, so any form that the provider takes will do."""
    is_valid_unicode: bool = False
    """The parser of its messages would have refused half a surrogate pair."""
    is_being_sent: bool = False
    """No user message is still to come."""
    host_fixes: dict[Slot, Fix] = field(default_factory=dict)
    """Fixes that are tried before any rule's own, for stored messages that the host knows why it sends wrongly."""
    has_kept_result: Callable[[Part], bool] | None = None
    """Tells whether the store holds a call's real result outside the history. If so, `Shape.new_result` returns it."""


@dataclass(eq=False, repr=False)
class Conversation:
    """One conversation, as its host will send it. A host fills in what it knows.

    The indexes are cached, so make a copy with `dataclasses.replace` to change the messages.
    """

    id: str
    messages: list[Message]
    """What is sent: the live branch, after compaction and the host's own healing."""
    dialect: str
    """The wire format in which the host sends it."""
    grouped_as_dialect: str | None = None
    """The dialect whose message boundaries `messages` already has. For any other, they are rearranged."""
    model: str | None = None
    provider: str | None = None
    """It is set only if the store says who is called. Otherwise the provider is inferred from the model's name."""
    resold: bool = False
    """The provider's models are reached through a cloud, gateway or subscription, and not at its own address."""
    tools: Sequence[Tool] | None = None
    settings: dict[str, Json] = field(default_factory=dict)
    """The other top-level keys of the request, in the sent dialect."""
    settings_at: tuple[Record, JsonPath] | None = None
    window: int | None = None
    """The host sends only this many messages, the new user message among them."""
    unhealed: list[Message] | None = None
    """The messages before the host healed them, or None if healing changed nothing.

    A fault in them is a warning if it explains a loss of content, and an error if a provider's error names it.
    """
    damage: list[Damage] = field(default_factory=list)
    about: About = field(default_factory=About)
    behaviour: Behaviour = field(default_factory=Behaviour)
    host_state: object = None
    """What the host needs when it is asked to write. `Host.state_of` gives it back with its type."""

    # Filled in after the host has read it.
    target: Target = field(default_factory=Target)
    whole: list[Message] = field(default_factory=list)
    """`messages` before the window cut them."""
    is_running: Callable[[], bool | None] = bool
    """Tells whether the last turn may still be running, by the host's own sign or else by its age. None is unknown."""
    edited_from: int | None = None
    """During a repair, the number of `stored_parts` that precede the first edit."""
    _searched: dict[Part | Message, int | None] = field(default_factory=dict, init=False)

    @cached_property
    def _by_kind(self) -> dict[Kind, list[Part]]:
        index: dict[Kind, list[Part]] = defaultdict(list)
        for message in self.messages:
            for part in message.parts:
                index[part.kind].append(part)
                if part.children:
                    for child in part.children:
                        index[child.kind].append(child)
        return index

    @property
    def kinds(self) -> Collection[Kind]:
        """The kinds of part that it has."""
        return self._by_kind.keys()

    def parts(self, kind: Kind) -> Sequence[Part]:
        """Return every part of one kind, in order, those inside results too."""
        return self._by_kind.get(kind, ())

    @cached_property
    def stored_parts(self) -> list[Part]:
        """The top-level parts that have a record, in order, including those that the window cuts off."""
        return [part for message in self.whole or self.messages for part in message.parts if part.slot]

    @cached_property
    def _positions(self) -> dict[Part | Message, int]:
        positions: dict[Part | Message, int] = {}
        for index, message in enumerate(self.messages):
            positions[message] = index
            for part in message.parts:
                positions[part] = index
                if part.children:
                    positions.update(dict.fromkeys(part.children, index))
        return positions

    def position(self, target: Part | Message) -> int | None:
        """Return the index in the request of a message, or of the message that holds a part."""
        # Most conversations have one fault or none, and an index would add a fifth to their memory.
        if target not in self._searched and len(self._searched) < _SEARCHES:
            self._searched[target] = self._search(target)
        return self._searched[target] if target in self._searched else self._positions.get(target)

    def _search(self, target: Part | Message) -> int | None:
        for index in reversed(range(len(self.messages))):
            if (message := self.messages[index]) is target:
                return index
            for part in message.parts:
                if part is target or target in part.children:
                    return index
        return None

    def message_of(self, part: Part) -> Message:
        if (index := self.position(part)) is None:
            raise KeyError(part)
        return self.messages[index]

    @cached_property
    def _last_reply_position(self) -> int:
        positions = reversed(range(len(self.messages)))
        return next((position for position in positions if self.messages[position].role == "assistant"), -1)

    def was_answered(self, subject: Part | Message) -> bool:
        """Tell whether a message of the model follows the subject, so that the model has read it."""
        position = self.position(subject)
        return position is not None and position < self._last_reply_position

    @property
    def uncut(self) -> Conversation:
        """The same conversation without its window."""
        return self._without_window if self.whole else self

    @cached_property
    def _without_window(self) -> Conversation:
        return replace(self, messages=self.whole, whole=[], window=None)

    @cached_property
    def pairing(self) -> Pairing:
        return pair(self.messages, self.dialect)
