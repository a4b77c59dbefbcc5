"""The one pipeline from stored messages to the conversation that is sent.

A host notes facts in a `Transcript`. `Transcript.conversation` applies the host's healing steps and draws the
conclusions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from convdoctor.hostkit.healing import HealingStep
from convdoctor.hostkit.recorded import Failure, rejection_among
from convdoctor.hostkit.routes import Route, Speaks, choose_route, note_provider
from convdoctor.model.conversation import About, Behaviour, Conversation, Damage
from convdoctor.model.messages import Message, Moment, Slot
from convdoctor.model.records import Json, JsonPath, Record
from convdoctor.options import Options


class Step(NamedTuple):
    """A healing step that the program does not always take."""

    heal: HealingStep
    only: tuple[str, ...] = ()
    """If any are named, the step is taken only in these dialects."""
    unless: tuple[str, ...] = ()
    """The dialects in which it is not taken."""
    when: Callable[[Transcript], bool] | None = None
    """A further condition, such as the program's version."""
    is_routine: bool = False
    """Sound conversations need the step too, so what it drops is not reported as lost, except under `--error`."""

    def is_taken(self, transcript: Transcript) -> bool:
        dialect = transcript.route.dialect
        if (self.only and dialect not in self.only) or dialect in self.unless:
            return False
        return self.when is None or self.when(transcript)


class TranscriptStep(NamedTuple):
    """A healing step that needs more than the messages, such as the route or `Transcript.state`."""

    heal: Callable[[list[Message], Transcript], list[Message]]


Sending: TypeAlias = Sequence[HealingStep | Step | TranscriptStep]


class OnWire(NamedTuple):
    """Messages in the form in which the program hands them to the provider."""

    messages: list[Message]
    is_grouped: bool = False
    """They already have the message boundaries of the route's dialect. Otherwise convdoctor regroups them."""


class Sender(Protocol):
    """The part of a host that a transcript uses."""

    options: Options
    speaks: ClassVar[Speaks]

    def healing_steps(self, transcript: Transcript) -> Sending: ...

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire: ...


class _Reply(NamedTuple):
    slot: Slot | None
    model: str | None
    version: str | None


_NO_ROUTE = Route("", "", "chat")


class Transcript:
    """What a store says about one conversation. A host fills it in, oldest fact first."""

    def __init__(self, id: str, host: Sender) -> None:
        self.id = id
        self.options = host.options
        self.messages: list[Message] = []
        """The live messages as they are stored, before any healing."""
        self.grouped_as: str | None = None
        """The dialect whose message boundaries they have. With None, each result must be in a tool message."""
        self.route = _NO_ROUTE
        """Where the next request goes. Set it with `goes_to`."""
        self.model: str | None = None
        """The model that the store names last."""
        self.version = host.options.host_version
        """The program's version: that of `--host-version`, or else the one that the store names last."""
        self.is_tested_version = True
        """Set it to False if the host was never tried with this version or provider of the program.

        The store is then the evidence: a record is no error if the program got a real reply after it.
        """
        self.about = About()
        self.behaviour = Behaviour()
        self.damage: list[Damage] = []
        self.state: Any = None
        """Whatever the host's steps and its `write` need. `Host.state_of` gives it back."""
        self._host = host
        self._stored_version: str | None = None
        self._failures: list[Failure] = []
        self._last_reply: _Reply | None = None

    def uses(self, model: Json = None, version: Json = None) -> None:
        """Note the model or the program's version that a record names. A value that is not text is ignored."""
        if model and isinstance(model, str):
            self.model = model
        if version and isinstance(version, str):
            self._stored_version = version
            self.version = self.options.host_version or version

    def goes_to(self, stored: Route) -> Route:
        """Note the route that the store shows, and return the one that the user's options make of it."""
        self.route = choose_route(self._host.speaks, stored, self.options)
        return self.route

    def replied(self, time: Moment, slot: Slot | None = None) -> None:
        """Note a real reply from the model that `uses` named last. `slot` is where the reply is stored."""
        self.about.last_worked = time
        self._last_reply = _Reply(slot, self.model, self._stored_version)
        self._failures.clear()

    def failed(self, text: Json, time: Moment, record: Record, path: JsonPath = (), is_rejection: bool = False) -> None:
        """Note a provider's error that the store recorded at `path` in `record`.

        An error that reads like an outage is ignored, unless the host knows that it `is_rejection`.
        """
        if text and isinstance(text, str):
            self._failures.append(Failure(text, time, record, path, is_rejection))

    def forget_failures(self) -> None:
        """Forget the errors so far. They were about another request, as after a compaction or a change of model."""
        self._failures.clear()

    @property
    def has_provider_error(self) -> bool:
        """Whether the store or `--error` gives a rejection to explain."""
        return bool(self.options.error or rejection_among(self._failures))

    def left_out(self, messages: Iterable[Message]) -> None:
        """Note stored messages that are not sent. Pass a generator: it is only read for `show --all`."""
        if self.options.unsent:
            self.about.unsent += messages

    def conversation(self) -> Conversation:
        """Build the conversation that the program would send."""
        stored, route = self.messages, self.route
        steps = self._host.healing_steps(self)
        healed, has_mended_fault = self._after(steps)
        was_healed = healed != stored
        on_wire = self._host.to_wire(healed, self)
        conversation = Conversation(
            self.id,
            on_wire.messages,
            route.dialect,
            model=route.model or None,
            damage=self.damage,
            about=self.about,
            behaviour=self.behaviour,
            host_state=self.state,
        )
        if on_wire.is_grouped:
            conversation.grouped_as_dialect = route.dialect
        elif not was_healed and on_wire.messages is healed:
            # A step or a conversion may add a message of its own, which only some dialects send as such.
            conversation.grouped_as_dialect = self.grouped_as
        if was_healed and has_mended_fault:
            unhealed, _ = self._after(filter(self._is_routine, steps))
            conversation.unhealed = self._host.to_wire(unhealed, self).messages
        note_provider(conversation, route, self._host.speaks)
        self.about.host_version = self.version
        if self._failures:
            self.about.rejection = rejection_among(self._failures)
        if not self.is_tested_version and not self.about.rejection:
            self.behaviour.last_accepted_reply = self._last_accepted_reply(conversation.messages)
        return conversation

    def _after(self, steps: Iterable[HealingStep | Step | TranscriptStep]) -> tuple[list[Message], bool]:
        """Return the messages after these steps, and whether a step that is not routine changed them."""
        messages = self.messages
        grouping = self.grouped_as or "chat"
        has_mended_fault = False
        for step in steps:
            before = messages
            if isinstance(step, TranscriptStep):
                messages = step.heal(messages, self)
            elif not isinstance(step, Step):
                messages = step(messages, grouping)
            elif step.is_taken(self):
                messages = step.heal(messages, grouping)
            if messages is not before and not has_mended_fault and not self._is_routine(step):
                has_mended_fault = messages != before
        return messages, has_mended_fault

    def _is_routine(self, step: HealingStep | Step | TranscriptStep) -> bool:
        # An error that the user quotes may show that the program did not take the step after all.
        return isinstance(step, Step) and step.is_routine and not self.options.error

    def _last_accepted_reply(self, sent: list[Message]) -> Message | None:
        """Return the last reply, if the next request goes to the same model from the same version of the program."""
        reply = self._last_reply
        if not reply or (reply.model or "", reply.version) != (self.route.model, self.version):
            return None
        return next((message for message in sent if message.role == "assistant" and reply.slot in message.slots), None)
