"""Refusing the JSON messages of an unknown program if their layout is only partly understood."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from convdoctor.dialects.histories import ROLES
from convdoctor.errors import NotUnderstood, not_understood
from convdoctor.formats.thread_keys import (
    TURN,
    is_named,
    parent_link,
    why_not_one_list,
    why_order_is_reversed,
    why_threads_are_nested,
)
from convdoctor.formats.understanding import (
    ResultsNotStored,
    check_results_are_stored,
    has_result,
    why_calls_are_unread,
    why_guess_fails,
    why_not_understood,
    why_partner_is_elsewhere,
)
from convdoctor.hostkit.host import Unchecked
from convdoctor.hosts.general.guessing.lookalikes import containers, dialogue_in, is_dialogue, items_of
from convdoctor.hosts.general.guessing.message_lists import MessageList, describe_layout
from convdoctor.hosts.general.unread import program_of, unread
from convdoctor.layouts.habits import apply_habits
from convdoctor.layouts.replies import credit_last_reply, is_marked_failed
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, dig
from convdoctor.options import Options

_MESSAGES_SAMPLED = 50


def accept(found: MessageList, options: Options) -> Conversation:
    """Check the list, and return its conversation with its `JsonLayout` in `host_state`. Raise `NotUnderstood`."""
    check_understood(found)
    conversation = found.conversation
    conversation.host_state = describe_layout(found)
    if found.is_guessed:
        conversation.about.guessed = True
        credit_last_reply(conversation, found.fields, options)
        apply_habits(conversation, found.fields, options.error)
    return conversation


def check_understood(found: MessageList) -> None:
    """Raise `NotUnderstood` at the first check that objects."""
    checks = _CHECKS_OF_GUESSED_LAYOUTS if found.is_guessed else _CHECKS
    for check in checks:
        if cause := check(found):
            raise not_understood(found.place, cause)


def _check_is_not_one_message(found: MessageList) -> str | None:
    role = found.parent.get("role")
    if isinstance(role, str) and role in ROLES:
        return f"{found.key} is the content of one message, in a layout that is not known"
    return None


def _check_is_no_unread_program(found: MessageList) -> None:
    if not found.is_request:
        refuse_other_layouts(found.place, [*found.unusual[:_MESSAGES_SAMPLED], found.parent])


def _check_has_no_tree(found: MessageList) -> str | None:
    if not found.is_request and any(_is_tree(value) for value in found.parent.values() if isinstance(value, dict)):
        return "a tree of messages lies beside the list, which may be a copy for display"
    return None


def _check_messages(found: MessageList) -> str | None:
    return why_not_understood(found.conversation, found.unusual, found.is_request)


def _check_results_are_stored(found: MessageList) -> None:
    check_results_are_stored(found.conversation, found.place)


def _check_guess_holds(found: MessageList) -> str | None:
    return why_guess_fails(found.conversation)


def _check_is_one_list(found: MessageList) -> str | None:
    explained = [key for key in (found.thread_key, found.wrapper) if key]
    objection = why_not_one_list(found.conversation.messages, found.fields, explained)
    return objection.cause if objection else None


def _check_no_thread_is_nested(found: MessageList) -> str | None:
    if found.is_known_to_be_one_thread:
        return None
    return why_threads_are_nested(found.conversation.messages, found.fields)


def _check_order(found: MessageList) -> str | None:
    return why_order_is_reversed(found.conversation.messages, found.fields)


def _check_calls_are_read(found: MessageList) -> str | None:
    return why_calls_are_unread(found.conversation.messages, found.fields)


def _check_is_no_failed_run(found: MessageList) -> str | None:
    if is_marked_failed(found.parent) and any(is_named(TURN, key) for key in found.parent):
        return "it is a single run that failed, and convdoctor cannot tell whether later runs send it again"
    return None


def _check_no_partner_is_elsewhere(found: MessageList) -> str | None:
    return why_partner_is_elsewhere(found.conversation.messages, found.fields, found.siblings)


def _check_has_no_copy(found: MessageList) -> str | None:
    for key, value in found.siblings.items():
        if isinstance(value, list) and (prompt := _first_prompt(value)) and prompt == _first_prompt(found.values):
            return f"{found.key} and {key} hold one conversation, and which is sent is not known"
    return None


Check: TypeAlias = Callable[[MessageList], str | None]
"""A check returns its objection. If it needs a particular kind of `NotUnderstood`, it raises that itself."""

_CHECKS: tuple[Check, ...] = (
    _check_is_not_one_message,
    _check_is_no_unread_program,
    _check_has_no_tree,
    _check_messages,
)
_CHECKS_OF_GUESSED_LAYOUTS: tuple[Check, ...] = (
    *_CHECKS,
    _check_results_are_stored,
    _check_guess_holds,
    _check_is_one_list,
    _check_no_thread_is_nested,
    _check_order,
    _check_calls_are_read,
    _check_is_no_failed_run,
    _check_no_partner_is_elsewhere,
    _check_has_no_copy,
)


def _first_prompt(messages: Sequence[Json]) -> Json:
    return next((message.get("content") for message in messages if dig(message, ("role",)) == "user"), None)


def _is_tree(value: Json) -> bool:
    nodes = (list(found.values()) for found in containers(value, 1) if isinstance(found, dict))
    return any(is_dialogue(own) and parent_link([n for n in own if isinstance(n, dict)]) for own in nodes)


def refuse_other_layouts(place: str, values: Sequence[Json]) -> None:
    """Refuse the messages of a program that convdoctor recognises but cannot read yet."""
    if program := program_of(values):
        raise unread(place, program)


def refuse_lookalike(place: str, values: Sequence[Json]) -> None:
    """Refuse a file in which no list of messages was found, if it still seems to hold a conversation."""
    if (dialogue := dialogue_in(list(values))) is not None:
        refuse_other_layouts(place, list(containers(list(values))))
        nodes = [node for node in items_of(dialogue) if isinstance(node, dict)]
        if link := parent_link(nodes):
            raise not_understood(place, f"its messages form a tree, linked by {link}, in a layout that is not known")
        raise not_understood(place, "it holds a conversation in a layout that is not known")


class Refusals(Unchecked):
    """This refuses conversations one by one, or the whole store if the program seems never to store a result."""

    def __init__(self, store: str) -> None:
        super().__init__(store)
        self._lacks_results: NotUnderstood | None = None
        self._has_seen_result = False

    def accept(self, conversation: Conversation) -> None:
        self._has_seen_result = self._has_seen_result or has_result(conversation.messages)

    def refuse(self, conversation: str, refusal: NotUnderstood) -> None:
        super().refuse(conversation, refusal)
        if isinstance(refusal, ResultsNotStored):
            self._lacks_results = refusal

    def raise_if_any(self) -> None:
        if self._lacks_results and not self._has_seen_result:
            raise self._lacks_results
        super().raise_if_any()
