"""Step 4: each turn has one tool call, with an ordinary id, and its result comes right after it and alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import MOVED_FROM_RESULT, Edit, Fix, Insert, Set
from convdoctor.model.messages import Message, Part
from convdoctor.model.pairing import Exchange
from convdoctor.rules.attachments import is_attachment
from convdoctor.rules.calls.names import sanitised
from convdoctor.rules.fixes import call_named, is_in_memory, quoted, with_new_id
from convdoctor.rules.pairing import misplaced, missing
from convdoctor.rules.rule import NEVER, Clue, Hit
from convdoctor.rules.turns.call_lists import split_into_rounds

_PLAIN_ID = re.compile(r"[A-Za-z0-9]{9}")


def invalid_names(conversation: Conversation) -> Iterator[Hit]:
    """Find calls that have no name, or an unusual one that the request does not declare."""
    declared = {tool.name for tool in conversation.tools or ()}
    for call in conversation.parts("call"):
        if "name" in call.fields and call.name not in declared and sanitised(call.name) != call.name:
            named = [result for result in conversation.pairing.results(call) if result.name]
            name = sanitised(call.name or (named[0].name if named else ""))
            edits = [Set(part, "name", name) for part in (call, *named) if "name" in part.fields]
            yield Hit(
                call, f"the tool name {quoted(call.name)} is unusual", [Fix(f"change it to {quoted(name)}", edits)]
            )


def separated_results(conversation: Conversation) -> Iterator[Hit]:
    """Find the results that only the strictest provider calls misplaced, which allows nothing after the call."""
    return misplaced.suspect(conversation, Clue(""))


def missing_results(conversation: Conversation) -> Iterator[Hit]:
    """Find calls without a result, apart from those that may still be running or that the provider holds one for."""
    for hit in missing.find(conversation):
        if hit.verdicts is not NEVER and hit.why_warning != missing.MAY_BE_WAITING:
            yield hit


def content_beside_results(conversation: Conversation) -> Iterator[Hit]:
    for message in conversation.messages:
        if message.role == "user" and len(message.parts) > 1 and message.parts[0].kind == "result":
            others = [part for part in message.parts if part.kind != "result" and part.name != "cachePoint"]
            if others and all(part.slot is message.parts[0].slot for part in others):
                fix = Fix("move it to a user message of its own", [Insert(message, "user", others)])
                yield Hit(others[0], "this content shares its turn with tool results", [fix])


def parallel_calls(conversation: Conversation) -> Iterator[Hit]:
    pairing = conversation.pairing
    for exchange in pairing.exchanges:
        results = [pairing.result_of.get(call) for call in exchange.calls]
        if len(results) > 1 and all(result and result not in pairing.misplaced for result in results):
            fix = Fix("split it into one call a turn", partial(_one_call_a_turn, conversation, exchange))
            yield Hit(exchange.calls[0], f"this turn makes {len(results)} tool calls", [fix])


def _one_call_a_turn(conversation: Conversation, exchange: Exchange) -> list[Edit]:
    result_of = conversation.pairing.result_of
    first, *later = exchange.calls
    holder = conversation.message_of(result_of[first])
    if holder.role == "tool":  # each result is a message of its own, and can stay where it is
        return split_into_rounds(conversation, exchange, 1)
    edits: list[Edit] = []
    for call in later:
        edits += [Insert(holder, "assistant", [call]), Insert(holder, "user", [result_of[call]])]
    return edits


def media_in_results(conversation: Conversation) -> Iterator[Hit]:
    """Many models take an attachment from the user, and not from a tool."""
    for result in conversation.parts("result"):
        media = [child for child in result.children if is_attachment(child)]
        if media and _can_give_up_media(result) and _ends_its_turn(conversation, result):
            call = conversation.pairing.call_of.get(result)
            label = f"{MOVED_FROM_RESULT} the tool {call.shown_name if call else result.id}]"
            edits: list[Edit] = [Insert(conversation.message_of(result), "user", [label, *media])]
            if len(media) == len(result.children) and result.content is None:
                edits.append(Set(result, "content", "[The output is attached to the next user message.]"))
            yield Hit(media[0], "this attachment is inside a tool result", [Fix("move it to a user message", edits)])


def _can_give_up_media(result: Part) -> bool:
    return result.slot is not None and (result.slot.shape.media_joins_text or is_in_memory(result))


def _ends_its_turn(conversation: Conversation, result: Part) -> bool:
    """A message after any other result would separate the later ones from their calls."""
    index = conversation.position(result) or 0
    following: list[Message] = conversation.messages[index + 1 : index + 2]
    return not any(message.of("result") for message in following)


def unusual_ids(conversation: Conversation) -> Iterator[Hit]:
    calls = conversation.parts("call")
    taken = {part.id for part in (*calls, *conversation.parts("result"))}
    seen: set[str] = set()
    for call in calls:
        is_usual = _PLAIN_ID.fullmatch(call.id) and call.id not in seen
        seen.add(call.id)
        needs_none = not call.id and "content" in call.fields and conversation.dialect in ("gemini", "chat")
        # A result that the store lacks may yet arrive, and would then name the old id.
        if not is_usual and not needs_none and call in conversation.pairing.result_of:
            fix = Fix("give the call and its result a new id", partial(with_new_id, conversation, call, taken))
            yield Hit(call, f"the id of {call_named(call)} is not nine letters and digits, or is used twice", [fix])
