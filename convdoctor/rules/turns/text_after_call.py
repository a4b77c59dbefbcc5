"""No text follows the last tool call of an assistant turn, where the provider requires that."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, Insert, Move
from convdoctor.rules.fixes import call_named, flattening
from convdoctor.rules.rule import Hit, Rule, Verdicts


def find(conversation: Conversation) -> Iterator[Hit]:
    if conversation.dialect != "anthropic":
        return
    for exchange in conversation.pairing.exchanges:
        message, last_call = conversation.messages[exchange.end], exchange.calls[-1]
        if message.parts[-1] is last_call:
            continue
        after = message.parts[message.parts.index(last_call) + 1 :]
        texts = [part for part in after if part.kind == "text" and part.slot and not part.blank]
        if not texts or any(part.kind == "server_result" for part in after):
            continue
        fixes = [
            Fix("move the text ahead of the call", [Move(text, exchange.calls[0]) for text in texts]),
            Fix("move the text into a message ahead of the call", [Insert(message, "assistant", texts, before=True)]),
            flattening(conversation, exchange.calls),
        ]
        yield Hit(texts[0], f"text follows {call_named(last_call)} in the same turn", fixes)


RULE = Rule(
    "text-after-tool-call",
    "An assistant turn has text after its last tool call.",
    "The host stored the turn's blocks in a different order from the one in which they arrived. Anthropic then "
    "reports that the result is missing, although it is there. The evidence is one recorded request to Haiku 4.5. "
    "Text between calls, and text after a server tool's result, is not reported.",
    "The text is moved before the call. Nothing is lost.",
    find,
    Verdicts(rejects=("anthropic+dialect:anthropic",), warns=("unknown-target+dialect:anthropic",), otherwise=None),
    reported_as=("missing-tool-result",),
)
