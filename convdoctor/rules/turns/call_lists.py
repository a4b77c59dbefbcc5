"""A Chat message's `tool_calls` is neither empty nor longer than the provider allows."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, Edit, Fix, Insert, SetKey
from convdoctor.model.pairing import Exchange
from convdoctor.rules.calls.limits import CALLS_PER_TURN
from convdoctor.rules.error_text import squashed
from convdoctor.rules.fixes import exchanges_as_text
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts


def find_empty(conversation: Conversation) -> Iterator[Hit]:
    if conversation.dialect != "chat":
        return
    for message in conversation.messages:
        if message.extra and message.extra.get("tool_calls") == []:
            fix = Fix("delete the key", [SetKey(message, "tool_calls", REMOVE)])
            yield Hit(message, "tool_calls is an empty list", [fix])


def find_too_many(conversation: Conversation) -> Iterator[Hit]:
    for limit in CALLS_PER_TURN:
        if conversation.target.is_any(limit.selector):
            yield from _more_calls_than(conversation, limit.most, Verdicts(otherwise=limit.severity))
            return


def suspect_too_many(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    stated = re.search(r"maximumlength(?:of)?([1-9]\d{0,5})", squashed(clue.text))
    return _more_calls_than(conversation, int(stated[1]) if stated else 128 if "toolong" in squashed(clue.text) else 1)


def _more_calls_than(conversation: Conversation, most: int, verdicts: Verdicts | None = None) -> Iterator[Hit]:
    if conversation.dialect != "chat":
        return
    for exchange in conversation.pairing.exchanges:
        if len(exchange.calls) > most:
            fixes = [
                Fix(
                    "split it into several rounds of calls and results",
                    split_into_rounds(conversation, exchange, most),
                ),
                Fix("turn the calls and their results into text", exchanges_as_text(conversation, exchange.calls)),
            ]
            message = f"this turn makes {len(exchange.calls)} tool calls, and the limit is {most}"
            yield Hit(conversation.messages[exchange.first], message, fixes, verdicts)


def split_into_rounds(conversation: Conversation, exchange: Exchange, most: int) -> list[Edit]:
    """The results stay where they are, and each later batch of calls moves ahead of its first result."""
    pairing, messages = conversation.pairing, conversation.messages
    result_at = {
        call: conversation.position(result) or 0
        for call in exchange.calls
        if (result := pairing.result_of.get(call)) and result not in pairing.misplaced
    }
    end = max(result_at.values(), default=exchange.end)
    calls = sorted(exchange.calls, key=lambda call: result_at.get(call, end + 1))
    batches = [calls[start : start + most] for start in range(most, len(calls), most)]
    return [Insert(messages[result_at.get(b[0], end)], "assistant", b, before=b[0] in result_at) for b in batches]


EMPTY = Rule(
    "empty-tool-calls",
    "A message has an empty list of tool calls.",
    "The host stored `tool_calls: []` on a plain reply. OpenAI is reported to reject it. Mistral accepts it in "
    "recorded traffic, and vLLM drops it.",
    "The key is deleted. Nothing is lost.",
    find_empty,
    Verdicts(rejects=("openai+dialect:chat",), warns=("unknown-target", "deepseek"), otherwise=None),
    errors=(
        r"tool_calls:? (is an )?empty array",
        r"\[\] is too short\W{0,3} messages\.\d+\.tool_calls",
        r"empty tool_calls",
        r"tool_calls\W{0,3} (must not be|cannot be|should not be) empty",
        r"tool_calls: list should have at least 1",
    ),
)

TOO_MANY = Rule(
    "too-many-tool-calls",
    "One turn makes more tool calls than the provider allows.",
    "OpenAI's Chat Completions API lets a model make more than 128 calls at once, but is reported to reject them "
    "when they are sent back. In a test, the Llama 3.1 template allowed only one call in each turn.",
    "The turn is split into several rounds of calls and results. Nothing is lost.",
    find_too_many,
    Verdicts(rejects=tuple(limit.selector for limit in CALLS_PER_TURN), otherwise=None),
    errors=(
        r"tool_calls: array too long",
        r"only supports? (a )?single tool-?calls?",
        r"too many tool_?calls",
        r"(does not|doesnt) support multiple tool (calls|results)",
        r"is too long\W{0,3} messages\.\d+\.tool_calls(?![.\[]\d)",
    ),
    suspect=suspect_too_many,
)
