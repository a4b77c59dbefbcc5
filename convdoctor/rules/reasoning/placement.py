"""For Claude, thinking opens a reply and never ends one, and the final turn has it exactly if thinking is on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, Fix, Insert, SetOption
from convdoctor.model.messages import Part
from convdoctor.model.model_names import claude_version
from convdoctor.model.records import Json, dig
from convdoctor.rules.fixes import flattening
from convdoctor.rules.reasoning.thinking import (
    final_turn,
    is_not_claude,
    is_thinking,
    removals,
    thinking_blocks,
    thinking_in,
    thinking_messages,
)
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule, Verdicts

_CLAUDE = Verdicts(rejects=("anthropic",), usually=("anthropic",), otherwise=None)
_UNCERTAIN = Verdicts()
TURN_ENDED = "[This turn was interrupted here.]"


def _mode(conversation: Conversation) -> Json:
    """Return the thinking mode (`enabled`, `adaptive` or `disabled`), if the store says."""
    settings = conversation.settings
    return dig(settings, ("thinking", "type")) or dig(settings, ("additionalModelRequestFields", "thinking", "type"))


def _version(conversation: Conversation) -> tuple[int, int]:
    return claude_version((conversation.model or "").lower()) or (0, 0)


def find_trailing(conversation: Conversation) -> Iterator[Hit]:
    verdicts = NEVER if is_not_claude(conversation) else None
    for message in thinking_messages(conversation):
        if not is_thinking(message.parts[-1]) or (message is conversation.messages[-1] and conversation.is_running()):
            continue
        blocks = list(takewhile(is_thinking, reversed(message.parts)))
        problem = "holds nothing but thinking" if len(blocks) == len(message.parts) else "ends on a thinking block"
        yield Hit(blocks[0], f"this reply {problem}", removals(conversation, blocks), verdicts)


def find_order(conversation: Conversation) -> Iterator[Hit]:
    mode = _mode(conversation)
    adaptive = mode == "adaptive" or (mode != "enabled" and _version(conversation) >= (4, 6))
    for message in thinking_messages(conversation):
        if is_thinking(message.parts[0]):
            continue
        ahead = list(takewhile(lambda part: not is_thinking(part), message.parts))
        verdicts = _UNCERTAIN if adaptive else None
        # Blocks such as a compaction or a tool listing are sent back where the provider put them.
        unknown = any(part.kind == "opaque" for part in ahead)
        if unknown or is_not_claude(conversation) or (adaptive and _may_precede_thinking(ahead)):
            verdicts = NEVER
        blocks = thinking_in(message)
        yield Hit(
            blocks[0], "this reply has thinking, but does not begin with it", removals(conversation, blocks), verdicts
        )


def _may_precede_thinking(ahead: list[Part]) -> bool:
    """A model that chooses when to think may first emit a line break, or run a tool on the provider's side."""
    return any(part.kind == "server_call" for part in ahead) or all(part.blank for part in ahead)


def _calls_without_thinking(conversation: Conversation) -> Iterator[Hit]:
    """DeepSeek wants thinking in every reply that calls a tool, also in turns that have ended."""
    bare = [message for message in conversation.messages if message.of("call") and not thinking_in(message)]
    if bare:
        fix = flattening(conversation, [call for message in bare for call in message.of("call")])
        yield Hit(bare[0], "this reply calls a tool, and has no thinking to pass back", [fix])


def suspect_missing(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    if conversation.dialect not in ("anthropic", "bedrock"):
        return
    turn = final_turn(conversation)
    is_open = bool(turn) and bool(conversation.messages[-1].of("result")) and not thinking_in(turn[0])
    if not is_open and not conversation.settings_at and re.search(r"passed\s+back", clue.text):
        yield from _calls_without_thinking(conversation)
        return
    if not turn or thinking_in(turn[0]):
        return
    fixes, last = [], conversation.messages[-1]
    if "thinking" in conversation.settings and conversation.settings_at:
        fixes.append(Fix("turn thinking off in this request", [SetOption("thinking", REMOVE)]))
    if last.of("result"):
        fixes.append(
            Fix("close the turn with a short note from the assistant", [Insert(last, "assistant", [TURN_ENDED])])
        )
        fixes.append(flattening(conversation, [call for message in turn for call in message.of("call")]))
    if fixes:
        yield Hit(turn[0], "thinking is on, but this unfinished turn did not begin with any", fixes)


def _final_thinking(conversation: Conversation, verdicts: Verdicts | None = None) -> Iterator[Hit]:
    if blocks := [block for message in final_turn(conversation) for block in thinking_in(message)]:
        yield Hit(
            blocks[0],
            "the final turn holds thinking, but the request has it off",
            removals(conversation, blocks),
            verdicts,
        )


def find_while_disabled(conversation: Conversation) -> Iterator[Hit]:
    """Only a whole stored request is sent as it stands. In any other store the next user message ends the turn."""
    if not conversation.settings_at or not thinking_blocks(conversation) or is_not_claude(conversation):
        return
    mode = _mode(conversation)
    if mode == "disabled":
        yield from _final_thinking(conversation)
    elif mode is None and "max_tokens" in conversation.settings and (0, 0) < _version(conversation) < (5, 0):
        yield from _final_thinking(conversation, None if conversation.messages[-1].role == "assistant" else _UNCERTAIN)


def suspect_while_disabled(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    return _final_thinking(conversation)


TRAILING = Rule(
    "trailing-thinking",
    "A reply ends with a thinking block.",
    "The reply was interrupted while the model was thinking, or its text was filtered out. Anthropic rejects an "
    "assistant message whose last block is thinking (public reports).",
    "That thinking is removed, and the message too if nothing else is in it.",
    find_trailing,
    _CLAUDE,
    errors=(
        r"(final|last) (content )?block\S{0,40}(cannot|can not|cant|must not) be (an? )?(redacted_)?thinking",
        r"(cannot|must not) end with (an? )?(redacted_)?thinking",
    ),
    reported_as=("trailing-assistant",),
    needs="reasoning",
)

ORDER = Rule(
    "thinking-block-order",
    "A reply has a thinking block, but does not begin with it.",
    "The host merged two replies or reordered the blocks of one. Anthropic rejected that in reports of January 2026. "
    "For models that choose when to think (Claude 4.6 and later) the evidence is unclear, so it is a warning.",
    "The reply's thinking is removed, because moving a signed block would also be rejected. Its text and tool calls "
    "are kept.",
    find_order,
    _CLAUDE,
    errors=(r"first (content )?block must be (an? )?(thinking|reasoning)", r"thinking blocks? must (come|be) first"),
    removable=False,
    needs="reasoning",
)

MISSING = Rule(
    "missing-thinking",
    "Thinking is on, but the unfinished tool loop did not begin with a thinking block.",
    "Thinking was switched on in the middle of a turn, or the turn's thinking blocks were dropped. Anthropic "
    "rejected that until January 2026, but accepted it in a test in July 2026. convdoctor therefore reports it only "
    "if the provider's error names it.",
    "Turn thinking off for one request. If the request's settings are stored, the repair does that. Otherwise it "
    "ends the turn with a short note from the assistant. If DeepSeek requires the missing thinking of earlier turns, "
    "their calls and results are converted to text. Nothing is lost.",
    verdicts=NEVER,
    errors=(
        r"expected thinking or redacted_thinking",
        r"must (start|begin) with a thinking block",
        r"content\[\]\.thinking\S{0,40}must be passed back",
    ),
    suspect=suspect_missing,
    removable=False,
)

WHILE_DISABLED = Rule(
    "thinking-while-disabled",
    "The final turn holds thinking, but the request has thinking off.",
    "Anthropic is reported to reject thinking in the final turn of such a request. It accepts thinking in finished "
    "turns in recorded traffic. convdoctor can detect this only if the request's settings are stored.",
    "Turn thinking on again, or let a repair remove the final turn's thinking.",
    find_while_disabled,
    _CLAUDE,
    errors=(r"when thinking is (disabled|off|not enabled)\S{0,80}(contain|include)",),
    suspect=suspect_while_disabled,
    removable=False,
    needs="reasoning",
)
