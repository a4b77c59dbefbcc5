from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.rules.fixes import call_as_text, call_named, result_as_text
from convdoctor.rules.pairing.answers import LENIENT_TEMPLATES, answer
from convdoctor.rules.rule import Hit, Rule, Verdicts


def find(conversation: Conversation) -> Iterator[Hit]:
    pairing = conversation.pairing
    for exchange in pairing.exchanges if pairing.misplaced else ():
        pairs = [(c, pairing.result_of[c]) for c in exchange.calls if pairing.result_of.get(c) in pairing.misplaced]
        if not pairs:
            continue
        as_text = [edit for c, result in pairs for edit in (call_as_text(c), *result_as_text(conversation, result))]
        fixes = [
            Fix("move the result directly behind its call", [answer(conversation, exchange, pairs)]),
            Fix("turn the call and its result into text", as_text),
        ]
        for call, result in pairs:
            early = (conversation.position(result) or 0) < exchange.first
            problem = "comes before the call" if early else "does not directly follow the call"
            yield Hit(result, f"the result of {call_named(call)} {problem}", fixes)


RULE = Rule(
    "misplaced-tool-result",
    "A tool result exists, but does not directly follow its call.",
    "A notification or a user's message was stored between a call and its result, or the records are out of order. "
    "Providers report it as a missing result. Anthropic also needs results to lead their message. "
    "The Responses API takes a result anywhere after its call.",
    "The real result is moved directly behind its call. Nothing is lost or made up.",
    find,
    Verdicts(accepts=LENIENT_TEMPLATES, otherwise="error", if_accepted="note"),
    errors=(r"tool (call )?result does not follow (the |its )?tool call",),
    reported_as=("missing-tool-result", "orphan-tool-result"),
)
