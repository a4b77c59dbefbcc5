"""Every tool result answers a call that comes before it in the request."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.dialects import RESPONSES
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Drop, Fix
from convdoctor.model.messages import Part
from convdoctor.model.provider_state import held_by_provider
from convdoctor.model.records import dig
from convdoctor.rules.fixes import quoted, result_as_text, stored_as_sent
from convdoctor.rules.pairing.answers import LENIENT_TEMPLATES
from convdoctor.rules.pairing.unknown_blocks import UnknownBlocks
from convdoctor.rules.pairing.window import cut_off_results, window_hits
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts

_WITHOUT_CALL_ID = Verdicts(rejects=("deepseek",), otherwise="note")
"""OpenAI takes such an output as a notice from a tool."""


def find(conversation: Conversation) -> Iterator[Hit]:
    yield from outputs_without_call_id(conversation)
    if not conversation.pairing.orphans or held_by_provider(conversation):
        return
    yield from window_hits(conversation)
    cut_off, unknown_blocks = cut_off_results(conversation), UnknownBlocks(conversation)
    turn_start = _turn_starts(conversation)
    for result in conversation.pairing.orphans:
        if result not in cut_off and not _lacks_call_id(conversation, result):
            index = conversation.position(result) or 0
            verdicts, caveat = unknown_blocks.verdicts_for(result, turn_start[index], turn_start[index])
            yield _hit(conversation, result, caveat)._replace(verdicts=verdicts)


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """Where the provider holds earlier turns, only the result that it names is known to lack a call."""
    return (_hit(conversation, result) for result in conversation.pairing.orphans if result.id in clue.ids)


def _turn_starts(conversation: Conversation) -> list[int]:
    """Return, for each message, the index of the last earlier one that holds no result. Its call would be there."""
    starts, latest = [], -1
    for index, message in enumerate(conversation.messages):
        starts.append(latest)
        latest = latest if message.of("result") else index
    return starts


def _hit(conversation: Conversation, result: Part, caveat: str = "") -> Hit:
    fixes = [
        Fix("keep its output as text", result_as_text(conversation, result, ", whose call is not on record")),
        Fix("move it to the quarantine", [Drop(result)]),
    ]
    return Hit(result, f"the result for {quoted(result.id or result.name)} has no matching call{caveat}", fixes)


def _lacks_call_id(conversation: Conversation, result: Part) -> bool:
    if conversation.dialect != "responses" or result.id or not stored_as_sent(conversation, result):
        return False
    return dig(result.raw, ("type",)) == "function_call_output" and result.raw.get("call_id") is None


def outputs_without_call_id(conversation: Conversation) -> Iterator[Hit]:
    """Yield responses outputs with no `call_id`, including those that a host passes on as opaque parts."""
    unread = conversation.parts("opaque") if conversation.dialect == "responses" else ()
    for part in (*conversation.pairing.orphans, *(part for part in unread if part.name == "function_call_output")):
        if part.slot and _lacks_call_id(conversation, part):
            result = part if part.kind == "result" else RESPONSES.decode(part.raw, part.slot).parts[0]
            fix = Fix("keep its output as text", result_as_text(conversation, result))
            origin = f" of {quoted(result.name)}" if result.name else ""
            yield Hit(part, f"this output{origin} has no call_id, which some providers need", [fix], _WITHOUT_CALL_ID)


RULE = Rule(
    "orphan-tool-result",
    "A tool result has no call before it.",
    "Pruning, compaction or a message window removed the call and kept the result. Anthropic, OpenAI, Gemini, "
    "Bedrock, Mistral and gpt-oss reject it. The Qwen, Gemma 4 and Llama 3.1 templates accept it. If the host sends "
    "only the last N messages (a window), the store is valid and the host causes the fault when it trims the "
    "history, so the permanent fix is in the host. A Responses output with no call_id at all is only a note, because "
    "OpenAI accepts it. DeepSeek and some relays are reported to reject it.",
    "The output is kept in the conversation as text. With a window, calls and results are converted to text if the "
    "window would separate them during the next five turns, assuming that those turns use no tools.",
    find,
    Verdicts(accepts=LENIENT_TEMPLATES, otherwise="error", if_accepted="note"),
    errors=(
        r"unexpected tool_use_id(\(s\))? found in tool_result",
        r"must be a response to a prec\w+ message",
        r"no tool call found",
        r"exceeds the number of tool_?use blocks",
        r"unexpected role tool after",
        r"no previous assistant message with a tool call",
        r"tool_?result (block)?s? (without|must have|has no) an? (matching|corresponding) tool_?(use|call)",
        r"tool_result block\(s\) provided when previous message",
        r"function response turn comes immediately after",
        r"tool_call_id\S{0,80} (is )?not found",
        r"unexpected tool call id",
        r"tool results tool id\S{0,80} not found",
        r"tool_?result blocks? must have a corresponding tool_?use",
        r"unexpected tool_use_id found in(?!\w+_tool_result)",
        r"more tool responses than tool calls",
        r"no function call found",
        r"missing corresponding tool call",
        r"tool message\S{0,30} no matching tool_?call",
        r"role tool must (be a response|follow|be preceded)",
        r"not found in tool_calls of previous message",
        r"orphan(ed)? (tool|function)_?\w{0,5}(result|message|output|response)",
        r"function_?call_?output\S{0,30}(requires|must (have|include)) (an? )?call_id",
    ),
    suspect=suspect,
    reported_as=("misplaced-tool-result",),
)
