"""What reading through a layout is like for every kind of store."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from convdoctor.dialects import CHAT
from convdoctor.dialects.dialect import Dialect
from convdoctor.dialects.histories import conversation_at, conversation_of, stored_dialect
from convdoctor.errors import Declined, not_understood
from convdoctor.hostkit.host import Host
from convdoctor.hostkit.routes import Route, Speaks, choose_route, dialect_by_call_ids, dialect_by_model_name
from convdoctor.hostkit.transcript import Sending, Transcript
from convdoctor.layouts.choosing import fact_in, holds, is_paused, rejection_in, sent_sources, without_abandoned_calls
from convdoctor.layouts.habits import apply_habits
from convdoctor.layouts.healing import HEALING_STEPS, join_parallel_calls
from convdoctor.layouts.misreading import (
    why_all_are_skipped,
    why_misread,
    why_nothing_is_found,
    why_paths_miss,
    why_results_are_misread,
    why_roles_are_unknown,
)
from convdoctor.layouts.model import Field, Layout
from convdoctor.layouts.own_keys import changes_the_list
from convdoctor.layouts.projecting import Projector
from convdoctor.layouts.replies import credit_last_reply
from convdoctor.layouts.shape import PROJECTED_CHAT
from convdoctor.layouts.stored import Projected, Source, values_of
from convdoctor.layouts.tool_output import ToolOutput
from convdoctor.layouts.unread import why_results_lack_calls, why_unread
from convdoctor.model.changes import Change
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Slot
from convdoctor.model.records import Json, JsonPath, Record, dig

if TYPE_CHECKING:
    from convdoctor.layouts.writing import Writer

_FUNCTION_IS_TOOL = (
    'If it is a result, set roles = { function = "tool" }, and give message.role and the other paths in place of json.'
)
_NAME_THE_ROLE = (
    'Add the role to roles, as "skip" if it is not sent. For a record without one, such as a header, set skip to a key '
    "that only such records have."
)
_DESCRIBE_IT = "Describe that in the layout. If it is not sent, name it in message.ignore."


@dataclass(slots=True, eq=False, repr=False)
class State:
    """What a repair needs of a conversation that was read through a layout."""

    projector: Projector
    messages: Sequence[Projected]
    """It is empty if one record holds the whole history as it is sent, which is then changed directly."""
    store: Any = None
    """What the kind of store needs besides."""
    writer: Writer | None = None
    tool_output: ToolOutput | None = None


class LayoutHost(Host[State]):
    name = "layout"
    is_shipped: ClassVar[bool] = False
    """The layout was tried with the real program, so nothing is inferred from the store about how it sends."""
    described_by: Layout

    def use(self, layout: Layout) -> None:
        self.described_by = layout
        vars(self).update(read_only=layout.write.allow == "nothing", speaks=Speaks(layout.dialects))

    @property
    def layout_text(self) -> str | None:
        return None if self.is_shipped else self.described_by.text or None

    def healing_steps(self, transcript: Transcript) -> Sending:
        heals = self.described_by.heals
        steps = [HEALING_STEPS[name] for name in (*heals.get("all", ()), *heals.get(transcript.route.dialect, ()))]
        return [join_parallel_calls, *steps] if self.described_by.message.is_one_call else steps

    def conversation_from(
        self,
        id: str,
        projector: Projector,
        sources: list[Source],
        content_of: Callable[[Json, str], Json] | None = None,
    ) -> Conversation:
        """Read the records of one conversation. Raises `NotUnderstood`."""
        layout = projector.layout
        sources = _live_branch(layout, sources) if layout.parent else sources
        model = _fact(layout, "model", sources)
        sent = sent_sources(layout, sources)
        if not sent and not self.is_shipped and (cause := why_all_are_skipped(layout, sources)):
            raise not_understood(
                self.store, cause, "Any value counts as a mark there. To skip by a value, use roles or where."
            )
        likely = dialect_by_model_name(model) or _dialect_by_error(self.options.error)
        route = self._route(layout, model, likely)
        messages = projector.projected(projector.stored_messages(sent), content_of, _sends_thinking(route))
        conversation = self.decoded(id, layout, messages)
        if not likely and len(layout.dialects) > 1:
            assumed, route = route, self._route(layout, model, _dialect_by_latest_calls(conversation))
            if layout.message.reasoning and _sends_thinking(route) != _sends_thinking(assumed):
                messages = projector.projected(projector.stored_messages(sent), content_of, _sends_thinking(route))
                conversation = self.decoded(id, layout, messages)
        conversation.model = model
        self._check_is_understood(projector, sent, messages, conversation)
        if layout.paused:
            conversation.messages = without_abandoned_calls(layout, conversation.messages, sources)
        if layout.heals or layout.dialects or layout.message.is_one_call:
            conversation = self._as_sent(conversation, route if layout.dialects else None)
        self.add_facts(projector, sources, conversation)
        self._judge_by_replies(layout, conversation)
        conversation.host_state = State(projector, messages)
        return conversation

    def decoded(self, id: str, layout: Layout, messages: Sequence[Projected]) -> Conversation:
        values = values_of(messages)
        dialect: Dialect = PROJECTED_CHAT if layout.message.attachments or layout.message.reasoning else CHAT
        if not layout.message.has_pieces:
            dialect = stored_dialect(values, self.options)
        slots = map(Slot, messages, repeat(()), repeat(dialect))
        conversation = conversation_of(id, dialect, map(dialect.decode, values, slots))
        if time := layout.message.time or (layout.facts.get("time") and layout.facts["time"]._replace(in_record=True)):
            for message, projected in zip(conversation.messages, messages, strict=True):
                message.time = found[1] if (found := projected.stored.first(time)) else None
        return conversation

    def _route(self, layout: Layout, model: str | None, likely: str | None) -> Route:
        fitting = ("chat", "responses") if likely == "chat" else (likely,)  # OpenAI's two have the same models and ids.
        dialect = next((each for each in layout.dialects if each in fitting), next(iter(layout.dialects), "chat"))
        return choose_route(self.speaks, Route("", model or "", dialect, dialect_is_guessed=True), self.options)

    def _as_sent(self, stored: Conversation, route: Route | None) -> Conversation:
        transcript = self.transcript(stored.id)
        transcript.messages = stored.messages
        transcript.grouped_as = stored.dialect
        transcript.damage = stored.damage
        transcript.route = route or Route("", stored.model or "", stored.dialect)
        return transcript.conversation()

    def add_facts(self, projector: Projector, sources: Sequence[Source], conversation: Conversation) -> None:
        layout = projector.layout
        conversation.window = layout.window
        conversation.behaviour.open_call = "pending" if is_paused(layout, sources) else layout.open_call
        about = conversation.about
        about.owner = _fact(layout, "owner", sources)
        about.project = _fact(layout, "project", sources)
        about.rejection = rejection_in(projector, sources)

    def _judge_by_replies(self, layout: Layout, conversation: Conversation) -> None:
        """A reply shows that whatever the program made of the earlier messages was accepted."""

        def own_fields() -> list[Any]:
            records = [message.slots[0].record if message.slots else None for message in conversation.messages]
            values = [record.stored.value if isinstance(record, Projected) else None for record in records]
            return [value if isinstance(value, dict) else {} for value in values]

        has_failed = conversation.about.rejection or (self.is_shipped and _has_retried(conversation))
        is_told_of_failure = self.options.error and layout.text  # A guess is too unsure of what is sent.
        if not layout.exact and not layout.window and not has_failed and not is_told_of_failure:
            credit_last_reply(conversation, own_fields(), self.options)
        is_said_to_be_exact = layout.exact and layout.text
        if not self.is_shipped and not layout.message.has_pieces and not is_said_to_be_exact:
            apply_habits(conversation, own_fields(), self.options.error)

    def _check_is_understood(
        self, projector: Projector, sources: Sequence[Source], messages: Sequence[Projected], conversation: Conversation
    ) -> None:
        layout = projector.layout
        next_step = "" if self.is_shipped else _DESCRIBE_IT
        for reason, mark in layout.refusals.items():
            if any(holds(mark, source) for source in sources):
                raise not_understood(self.store, reason)
        if cause := why_unread(projector, messages):
            raise not_understood(self.store, cause, next_step)
        if cause := why_roles_are_unknown(layout, messages):
            raise not_understood(self.store, cause, next_step and _NAME_THE_ROLE)
        if not self.is_shipped and (cause := why_results_are_misread(conversation, values_of(messages))):
            raise not_understood(self.store, cause, _FUNCTION_IS_TOOL)
        cause = why_nothing_is_found(layout, sources, messages)
        if not cause and not self.is_shipped:
            as_stored = () if layout.message.has_pieces else (message.value for message in messages)
            cause = why_paths_miss(layout, messages) or why_misread(conversation, as_stored, self.store)
        if not cause and not self.is_shipped and layout.text:
            cause = why_results_lack_calls(projector, conversation, messages)
        if cause:
            raise not_understood(
                self.store, cause, next_step and "Correct the layout: docs/layouts.md describes each key."
            )

    def history_at(self, id: str, record: Record, path: JsonPath) -> Conversation:
        """Read a whole list of messages that is stored as it is sent. Raises `NotUnderstood`."""
        conversation = conversation_at(id, record, path, self.options)
        if self.is_shipped:
            return conversation
        values = dig(record.value, path)
        if cause := why_results_are_misread(conversation, values):
            raise not_understood(self.store, cause, _FUNCTION_IS_TOOL)
        if cause := why_misread(conversation, values, self.store):
            raise not_understood(self.store, cause, "In place of message.json, give a path for each piece.")
        if not self.described_by.exact and not self.described_by.window:
            credit_last_reply(conversation, [each if isinstance(each, dict) else {} for each in values], self.options)
        return conversation

    def stored_changes(self, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Change]:
        """Return the changes of the store's own records that make these changes of the messages. Raises `Declined`."""
        state = self.state_of(conversation)
        if self.read_only:
            raise self.only_read()
        changes = self.within_limits(conversation, changes)
        if not state.messages:
            if changes_the_list(conversation, changes):
                state.projector.layout.check_may_change_records()
            return changes
        from convdoctor.layouts.writing import Writer  # A scan never needs it.

        state.writer = state.writer or Writer(state.projector, state.messages, self.is_shipped)
        return state.writer.stored_changes(changes)

    def as_stored(self, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Change]:
        if not (self.described_by.message.has_pieces or self.described_by.roles):
            return changes
        try:
            return self.stored_changes(conversation, changes)
        except Declined:  # Writing will decline it too, and give the reason.
            return changes

    def within_limits(self, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Change]:
        """Return the changes as this kind of store may take them. Raises `Declined`."""
        if self.medium == "file" or self.is_shipped:
            return changes
        state = self.state_of(conversation)
        state.tool_output = state.tool_output or ToolOutput(conversation, self.options.removal_asked)
        return state.tool_output.kept_from_the_user(changes)

    def only_read(self) -> Declined:
        return Declined("its layout allows no writing; `convdoctor run` heals the program's requests instead")

    def advice(self, conversation: Conversation) -> str | None:
        return self.described_by.program.advice

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return [word.replace("{id}", conversation.id) for word in self.described_by.program.resume] or None


def _dialect_by_error(error: str | None) -> str | None:
    """Anthropic's API gives the place of a block in this form."""
    return "anthropic" if error and re.search(r"messages\.\d+\.content\.\d+(:|\.[a-z_]+[.:])", error) else None


def _dialect_by_latest_calls(conversation: Conversation) -> str | None:
    """Try each call of the latest reply that has any, since a repair may have given one of them another id."""
    for message in reversed(conversation.messages):
        if calls := message.of("call"):
            return next(filter(None, (dialect_by_call_ids([message.with_parts([call])]) for call in calls)), None)
    return None


def _sends_thinking(route: Route) -> bool:
    return route.dialect in ("anthropic", "bedrock")


def _has_retried(conversation: Conversation) -> bool:
    """Tell whether it ends in several prompts. In a program that stores no errors, that is what a rejection leaves."""
    last_two = conversation.messages[-2:]
    return len(last_two) == 2 and all(message.role == "user" and not message.of("result") for message in last_two)


def _fact(layout: Layout, name: str, sources: Sequence[Source]) -> str | None:
    """Return the latest value that the records have for a fact."""
    field = layout.facts.get(name)
    if field is None or field.always:
        return field and field.always
    return next(filter(None, (fact_in(field, source) for source in reversed(sources))), None)


def _live_branch(layout: Layout, sources: list[Source]) -> list[Source]:
    """Return the newest record and its ancestors, oldest first."""
    assert layout.id is not None and layout.parent is not None
    by_id = {_text_at(layout.id, source): source for source in sources}
    parents = {_text_at(layout.parent, source) for source in sources}
    leaves = [source for source in sources if _text_at(layout.id, source) not in parents]
    branch: dict[Source, None] = {}
    current = leaves[-1] if leaves else None
    while current is not None and current not in branch:
        branch[current] = None
        parent = _text_at(layout.parent, current)
        if parent is not None and parent not in by_id:
            place = current.record.locate(current.path).place
            raise not_understood("", f"the parent of {place} is not among the conversation's records")
        current = by_id.get(parent) if parent is not None else None
    if current is not None or (sources and not leaves):
        raise not_understood("", "its parent links form a circle")
    return list(reversed(branch))


def _text_at(field: Field, source: Source) -> str | None:
    found = field.first(source.value)
    return None if found is None or found[1] in (None, "") else str(found[1])


def location_from(pattern: str) -> Path:
    """Expand `~`, and `${NAME:-DEFAULT}` as a shell does."""
    text = re.sub(r"\$\{(\w+):-([^}]*)\}", lambda found: os.environ.get(found[1]) or found[2], pattern)
    return Path(text).expanduser()
