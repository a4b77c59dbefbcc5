"""What the limits on a whole request, in tokens and in bytes, have in common."""

from __future__ import annotations

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.messages import Part
from convdoctor.rules.rule import Hit, Verdicts
from convdoctor.rules.size.shortening import common_length, long_outputs, shortening

ESTIMATED = Verdicts()
FILL = 0.8
"""A repair aims this far below a limit, leaving room for the system prompt, the tools and the next turn."""
_NO_CURE = "; shortening tool output would not be enough, so compact the conversation"


def shortening_hit(conversation: Conversation, saving: int, message: str) -> Hit:
    """Offer to shorten the largest tool outputs, or else only those that the model has already read."""
    outputs = long_outputs(conversation)
    fix = _shortening_fix(outputs, saving, "tool output")
    if fix is None:
        return Hit(conversation.messages[-1], message + _NO_CURE)
    answered = [output for output in outputs if conversation.was_answered(output)]
    sparing = _shortening_fix(answered, saving, "earlier tool output") if len(answered) < len(outputs) else None
    fixes = [fix, sparing] if sparing else [fix]
    return Hit(outputs[0], f"{message}; the largest tool output has {outputs[0].size:,} characters", fixes)


def _shortening_fix(outputs: list[Part], saving: int, noun: str) -> Fix | None:
    length = common_length(outputs, max(1, saving))
    if length is None:
        return None
    cut = [output for output in outputs if output.size > length]
    which = f"this {noun}" if len(cut) == 1 else f"the {len(cut)} largest {noun}s"
    return Fix(
        f"shorten {which} to {length:,} characters, and mark the cut", lambda: [shortening(o, length) for o in cut]
    )


def latest_parts(conversation: Conversation) -> list[Part]:
    """Return the parts from the third last reply on.

    If the rest alone is over a limit and replies still came, then the host trims, or the limit is not what we think.
    """
    parts: list[Part] = []
    replies = 0
    for message in reversed(conversation.messages):
        parts += [piece for part in message.parts for piece in part.children or (part,)]
        replies += message.role == "assistant"
        if replies == 3:
            break
    return parts
