"""A turn with tool results holds no other content, where the provider requires that."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Edit, Fix, Insert
from convdoctor.model.messages import Message, Part
from convdoctor.rules.error_text import squashed
from convdoctor.rules.fixes import flattening
from convdoctor.rules.pairing import misplaced
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts

BRIDGE = "[Tool results received.]"
_REJECTS = ("bedrock+llama", "bedrock+mistral-model")
_NOT_FOLLOWING = "doesnotfollow"


def find(conversation: Conversation) -> Iterator[Hit]:
    return _mixed(conversation, merged=conversation.target.is_any(*_REJECTS))


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """MiniMax gives the same error for a mixed message and for a misplaced result."""
    if _NOT_FOLLOWING in squashed(clue.text):
        return misplaced.suspect(conversation, clue)
    return _mixed(conversation, merged=True)


def _mixed(conversation: Conversation, merged: bool) -> Iterator[Hit]:
    """Find mixed turns. `merged` says that a gateway joins tool messages and the next user message into one turn."""
    messages = conversation.messages
    for exchange in conversation.pairing.exchanges:
        if not (result := exchange.last_result):
            continue
        index = conversation.position(result) or 0
        message = messages[index]
        after = message.parts[message.parts.index(result) + 1 :]
        if merged and message.role == "tool" and index + 1 < len(messages) and messages[index + 1].role == "user":
            after = messages[index + 1].parts
        others = [part for part in after if part.name != "cachePoint"]
        if others and all(part.kind != "result" for part in others):
            fix = Fix("split the turn, with a short assistant turn between", _split(message, result, others))
            if conversation.target.is_any("minimax") and all(part.slot is result.slot for part in others):
                fix = Fix("move it to a user message of its own", [Insert(message, "user", others)])
            fixes = [fix, flattening(conversation, exchange.calls)]
            yield Hit(others[0], "this content shares its turn with tool results", fixes)


def _split(message: Message, result: Part, others: list[Part]) -> list[Edit]:
    if result.slot and all(part.slot is not result.slot for part in others):
        return [Insert(Message(message.role, [], (result.slot,)), "assistant", [BRIDGE])]
    return [Insert(message, "assistant", [BRIDGE]), Insert(message, "user", others)]


RULE = Rule(
    "mixed-tool-result-turn",
    "A turn holds both tool results and other content.",
    "The user sent a message while a tool was running, and the host put both in one turn. Llama and Mistral models "
    "on Bedrock are reported to reject it. Claude and Nova accept it in recorded traffic. MiniMax's Messages "
    "endpoint is reported to reject it with the same error as for misplaced-tool-result.",
    f"The turn is split in two. Except for MiniMax, an assistant turn is added between them, which says {BRIDGE}",
    find,
    Verdicts(rejects=_REJECTS, otherwise=None),
    errors=(
        r"tool result blocks cannot be provided in the same turn",
        r"conversation blocks and tool_?result blocks",
        r"unexpected role user after role tool",
        r"tool (call )?result does not follow (the |its )?tool call",
    ),
    suspect=suspect,
)
