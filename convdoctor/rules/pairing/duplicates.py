"""No two calls share an id, and no call has two results."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Drop, Fix
from convdoctor.model.messages import Part
from convdoctor.rules.fixes import flattening, quoted, result_as_text, take_out, with_new_id
from convdoctor.rules.pairing.answers import LENIENT_TEMPLATES
from convdoctor.rules.rule import Hit, Rule, Verdicts

_ACROSS_TURNS = Verdicts(warns=("dialect:bedrock", "dialect:responses"), otherwise=None)
"""Kimi and Mistral reuse ids by design, and Anthropic accepts that in recorded traffic."""


def _content_of(part: Part) -> tuple[object, ...]:
    return part.name, part.text, [(child.url, child.digest) for child in part.children]


def _same(one: Part, other: Part) -> bool:
    return _content_of(one) == _content_of(other)


def find_calls(conversation: Conversation) -> Iterator[Hit]:
    calls = conversation.parts("call")
    taken = {call.id for call in calls}
    if len(taken) == len(calls):
        return
    taken.update(result.id for result in conversation.parts("result"))
    earlier: set[str] = set()
    for exchange in conversation.pairing.exchanges:
        first: dict[str, Part] = {}
        for call in exchange.calls:
            twin = first.setdefault(call.id, call)
            if call.id and (twin is not call or call.id in earlier):
                where = "twice in one turn" if twin is not call else "again in a later turn"
                fixes = _fixes_for_call(conversation, call, twin, taken)
                verdicts = None if twin is not call else _ACROSS_TURNS
                yield Hit(call, f"the call id {quoted(call.id)} is used {where}", fixes, verdicts)
        earlier.update(first)


def _fixes_for_call(conversation: Conversation, call: Part, twin: Part, taken: set[str]) -> list[Fix]:
    result, twin_result = conversation.pairing.result_of.get(call), conversation.pairing.result_of.get(twin)
    result = result if result and result.slot else None

    rename = Fix(
        "give this call a new id" + (", and its result too" if result else ""),
        partial(with_new_id, conversation, call, taken),
    )
    as_text = flattening(conversation, [call])
    is_copy = twin is not call and _same(call, twin) and (not result or (twin_result and _same(result, twin_result)))
    if is_copy:
        return [
            Fix("drop this identical copy", take_out(conversation, call).edits, keeps_content=True),
            rename,
            as_text,
        ]
    return [rename, as_text]


def find_results(conversation: Conversation) -> Iterator[Hit]:
    for result, first in conversation.pairing.repeats:
        as_text = Fix("keep its output as text", result_as_text(conversation, result, ", recorded a second time"))
        if _same(result, first):
            fixes = [Fix("drop this identical copy", [Drop(result)], keeps_content=True), as_text]
        else:
            fixes = [as_text, Fix("move it to the quarantine", [Drop(result)])]
        yield Hit(result, f"the call {quoted(result.id)} already has a result", fixes)


CALL_ID = Rule(
    "duplicate-tool-call-id",
    "Two tool calls share an id.",
    "Within one turn, Anthropic and Mistral reject a repeated id, and Gemini accepts it. Kimi and Mistral reuse ids "
    "in later turns by design. Anthropic accepts that in recorded traffic, so for Anthropic it is reported only if "
    "the provider's error names it. Some hosts refuse to load a conversation with either kind of duplicate.",
    "An identical copy is dropped. Otherwise the later call and its result get a new id.",
    find_calls,
    Verdicts(rejects=("anthropic", "mistral"), accepts=("dialect:gemini",), usually=("anthropic", "bedrock")),
    errors=(
        r"tool_?use ids must be unique",
        r"duplicate (tool_?call|tool_?use|call)_?id(?!\S{0,80} in tool results)",
        r"tool_?call_? ids?\S{0,60} (must be unique|is duplicated)",
        r"tool_?use blocks\S{0,40} contain duplicate ids",
        r"repeats tool call",
    ),
    reported_as=("duplicate-tool-result",),
    demand="unique-call-ids",
)

RESULT = Rule(
    "duplicate-tool-result",
    "A tool call has more than one result.",
    "A retry or a resumed run stored the result again. Anthropic and Mistral reject it. Other providers treat the "
    "second one as a result without a call.",
    "An identical copy is dropped. A result that differs is kept in the conversation as text.",
    find_results,
    Verdicts(accepts=LENIENT_TEMPLATES, otherwise="error", if_accepted="note"),
    errors=(
        r"must have a single result",
        r"multiple tool_?result blocks",
        r"duplicate tool call id\S{0,80} in tool results",
        r"tool_?result blocks\S{0,40} contain duplicate ids",
        r"duplicate (value for tool_call_id|tool_?(result|response|output)|function_call_output)",
    ),
    reported_as=("orphan-tool-result",),
    demand="single-results",
)
