"""A tool result directly follows the turn that made its call."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Answer, Fix, Insert
from convdoctor.model.messages import Part
from convdoctor.model.pairing import Exchange, Pairing, pair
from convdoctor.rules.fixes import call_named, flattening
from convdoctor.rules.pairing.answers import LENIENT_TEMPLATES, answer
from convdoctor.rules.pairing.unknown_blocks import BESIDE_UNKNOWN, UNSURE, UnknownBlocks
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts


def find(conversation: Conversation) -> Iterator[Hit]:
    yield from _misplaced_results(conversation, conversation.pairing)
    if conversation.target.is_any("deepseek+dialect:responses"):
        yield from _items_between(conversation)


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """Find the fault for a provider that is stricter about the order than the one that defined the dialect."""
    if clue.ids and not any(call.id in clue.ids for call in conversation.parts("call")):
        return
    if conversation.dialect == "responses":
        yield from _items_between(conversation)
    else:
        yield from _misplaced_results(
            conversation, pair(conversation.messages, conversation.dialect, merge_roles=False)
        )


def _misplaced_results(conversation: Conversation, pairing: Pairing) -> Iterator[Hit]:
    unknown_blocks = UnknownBlocks(conversation)
    if not (pairing.misplaced):
        return
    for exchange in pairing.exchanges:
        pairs = [(c, pairing.result_of[c]) for c in exchange.calls if pairing.result_of.get(c) in pairing.misplaced]
        if not pairs:
            continue
        fixes = [
            Fix("move the result directly after its call", [answer(conversation, exchange, pairs)]),
            flattening(conversation, [call for call, _ in pairs]),
        ]
        unknown_ahead = _behind_unknown_blocks(conversation, exchange, unknown_blocks)
        for call, result in pairs:
            early = (conversation.position(result) or 0) < exchange.first
            problem = "comes before the call" if early else "does not directly follow the call"
            verdicts, caveat = (UNSURE, BESIDE_UNKNOWN) if result in unknown_ahead else (None, "")
            yield Hit(result, f"the result of {call_named(call)} {problem}{caveat}", fixes, verdicts)


def _behind_unknown_blocks(conversation: Conversation, exchange: Exchange, unknown_blocks: UnknownBlocks) -> set[Part]:
    """Return the results that are separated from their turn only by blocks of an unknown type, which may be results
    too.
    """
    messages, found = conversation.messages, set[Part]()
    unknown_seen = False
    for index in range(exchange.end + 1, len(messages)):
        if messages[index].role == "assistant":
            break
        for part in messages[index].parts:
            if unknown_blocks.is_unknown(part):
                unknown_seen = True
            elif part.kind != "result":
                return found
            elif unknown_seen:
                found.add(part)
    return found


def _items_between(conversation: Conversation) -> Iterator[Hit]:
    """Find other items among a run of calls and their outputs, which some providers reject."""
    messages, pairing = conversation.messages, conversation.pairing
    for exchange in pairing.exchanges:
        end = conversation.position(exchange.calls[-1]) or 0
        as_text = flattening(conversation, exchange.calls)
        if texts := [part for message in messages[exchange.first : end] for part in message.of("text") if part.slot]:
            move = Insert(messages[exchange.first], "assistant", texts, before=True)
            fixes = [Fix("move the message ahead of the calls", [move]), as_text]
            yield Hit(texts[0], f"this message separates {call_named(exchange.calls[0])} from its result", fixes)
        while end + 1 < len(messages) and messages[end + 1].role == "tool":
            end += 1
        answered = [(call, pairing.result_of[call]) for call in exchange.calls if call in pairing.result_of]
        late = [(call, result) for call, result in answered if (conversation.position(result) or 0) > end]
        fixes = [Fix("move the result directly after its call", [Answer(late, messages[end])]), as_text]
        for call, result in late:
            yield Hit(result, f"the result of {call_named(call)} does not directly follow the call", fixes)


RULE = Rule(
    "misplaced-tool-result",
    "A tool result exists, but does not directly follow its call.",
    "A notification or a user's message was stored between a call and its result, or the records are out of order. "
    "Providers report this as a missing result. Anthropic also requires results to come first in their turn, and "
    "treats consecutive messages of one role as one turn. OpenAI's Responses API accepts a result anywhere after its "
    "call. DeepSeek's Responses API rejects an assistant message between two calls in recorded traffic, and is "
    "reported to reject any item between a call and its output.",
    "The result is moved directly after its call. If it cannot be moved, both are converted to text. Nothing is lost.",
    find,
    Verdicts(accepts=LENIENT_TEMPLATES, otherwise="error", if_accepted="note"),
    reported_as=("missing-tool-result", "orphan-tool-result", "mixed-tool-result-turn"),
)
