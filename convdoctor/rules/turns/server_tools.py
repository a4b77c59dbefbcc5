"""A tool that runs on Anthropic's side has its call and its result in the same assistant turn."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, Move
from convdoctor.model.findings import Severity
from convdoctor.model.messages import Part
from convdoctor.model.provider_state import held_by_provider
from convdoctor.rules.fixes import call_named, is_in_memory, quoted
from convdoctor.rules.pairing.missing import MAY_BE_WAITING, open_call_severity
from convdoctor.rules.pairing.server_pairs import server_pairs, server_parts_as_text
from convdoctor.rules.pairing.unknown_blocks import UnknownBlocks
from convdoctor.rules.rule import NEVER, Hit, Rule, Verdicts


def find_orphans(conversation: Conversation) -> Iterator[Hit]:
    pairs = server_pairs(conversation)
    for call, result in pairs.result_of.items():
        if call in pairs.split:
            rejoin = Fix("move the call directly ahead of its result", [Move(call, result)])
            message = f"a user message separates the server {call_named(call)} from its result"
            yield Hit(result, message, [rejoin, *server_parts_as_text(call, result)])
    unknown_blocks = UnknownBlocks(conversation)
    if held_by_provider(conversation):
        return
    for result in pairs.orphans:
        index = conversation.position(result) or 0
        verdicts, caveat = unknown_blocks.verdicts_for(result, index, index)
        message = f"the server result for {quoted(result.id)} has no matching call{caveat}"
        yield Hit(result, message, server_parts_as_text(result), verdicts)


def find_missing(conversation: Conversation) -> Iterator[Hit]:
    pairs, unknown_blocks = server_pairs(conversation), UnknownBlocks(conversation)
    if conversation.dialect != "anthropic":
        return
    for call in conversation.parts("server_call"):
        if call in pairs.result_of:
            continue
        index = conversation.position(call) or 0
        verdicts, why = unknown_blocks.verdicts_for(call, index, index)
        max_severity: Severity | None = None
        why_warning = None
        if call in pairs.open and verdicts is not NEVER:
            age, reason = open_call_severity(conversation, call)
            if _is_paused(conversation, call):
                max_severity, why = "note", " yet: the turn is paused"
            elif age:
                verdicts = Verdicts(otherwise=age)
                why = reason
                why_warning = MAY_BE_WAITING
        yield Hit(
            call,
            f"the server {call_named(call)} has no result{why}",
            server_parts_as_text(call),
            verdicts,
            max_severity,
            why_warning,
        )


def _is_paused(conversation: Conversation, call: Part) -> bool:
    """Tell whether the request continues a paused turn: it ends on the call, or on results that it waits for."""
    last = conversation.messages[-1]
    if last.role == "user":
        return conversation.messages[-2] is conversation.message_of(call)
    return (is_in_memory(call) or conversation.settings_at is not None) and last.parts[-1:] == [call]


_ANTHROPIC = Verdicts(rejects=("anthropic",), warns=("dialect:anthropic",), otherwise=None)

ORPHAN = Rule(
    "orphan-server-tool-result",
    "A server tool's result has no call before it in the same turn.",
    "A server tool is one that the provider runs, such as web search. Either its call was pruned, or a record such "
    "as a local command was stored between the call and its result. Anthropic is reported to reject both cases.",
    "The call is moved directly before its result. If there is no call, the result is converted to text, without its "
    "encrypted parts.",
    find_orphans,
    _ANTHROPIC,
    errors=(
        r"must have a corresponding server_tool_use block",
        r"unexpected tool_use_id found in (?!tool_result)\w+_tool_result",
    ),
    reported_as=("missing-server-tool-result",),
)

MISSING = Rule(
    "missing-server-tool-result",
    "A server tool's call has no result, and its turn is over.",
    "The stream was interrupted during a web search or another tool that Anthropic runs, or the host stored only "
    "some kinds of block. Anthropic is reported to reject it. A paused turn at the very end is normal.",
    "The call is converted to text. A placeholder result cannot be added, because the provider signs these results.",
    find_missing,
    _ANTHROPIC,
    errors=(
        r"without a corresponding (?!tool_result)\w+_tool_result",
        r"server_tool_use\S{0,80} (has no|without a) result",
    ),
    needs="server_call",
)
