"""No image is far larger than the model uses, and no few parts fill most of the context."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from convdoctor.media.images import USEFUL_EDGE
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA, Part
from convdoctor.rules.attachments import images
from convdoctor.rules.ceilings import megabytes
from convdoctor.rules.fixes import quoted
from convdoctor.rules.rule import NOTE, Hit, Rule
from convdoctor.rules.size import estimate

_FAR_TOO_MANY_PIXELS = 7_000_000
_FEW = 5
_WORTH_A_NOTE = 20_000
"""The number of tokens from which a size is worth a note."""


def find_oversized(conversation: Conversation) -> Iterator[Hit]:
    for part, facts in images(conversation).items():
        if facts.width * facts.height > _FAR_TOO_MANY_PIXELS and not facts.flaw:
            size = f"{facts.width}x{facts.height} px and adds {megabytes(part.size)} to every request"
            yield Hit(part, f"this image is {size}; models use about {USEFUL_EDGE} px on the long edge")


def _by_source(conversation: Conversation) -> dict[str, list[Part]]:
    sources: dict[str, list[Part]] = defaultdict(list)
    for message in conversation.messages:
        for part in message.parts:
            if part.kind == "result":
                call = conversation.pairing.call_of.get(part)
                source = f"output of {quoted(call.shown_name if call else part.name or 'a tool', 40)}"
            else:
                said = "replies" if message.role == "assistant" else f"{message.role} messages"
                source = "tool calls" if part.kind in ("call", "server_call") else said
            for piece in part.children or (part,):
                sources[f"{piece.kind}s" if piece.kind in MEDIA else source].append(piece)
    return sources


def shares(conversation: Conversation) -> list[tuple[str, int, list[Part]]]:
    """Return what fills the context, the largest first: each source, its estimated tokens, and its parts."""
    sources = _by_source(conversation).items()
    weighed = [(source, estimate.tokens_of(conversation, parts), parts) for source, parts in sources]
    return sorted((share for share in weighed if share[1]), key=lambda share: -share[1])


def find_crowded(conversation: Conversation) -> Iterator[Hit]:
    """Many ordinary outputs are normal for an agent, so only a few huge parts give a note."""
    if (total := estimate.tokens(conversation)) < _WORTH_A_NOTE:
        return
    source, _, parts = shares(conversation)[0]
    parts = sorted(parts, key=lambda part: -part.size)
    few = parts if parts[0].kind in MEDIA else parts[: 1 if source.endswith(("messages", "replies")) else _FEW]
    if (tokens := estimate.tokens_of(conversation, few)) > max(_WORTH_A_NOTE, total // 2):
        alone = estimate.tokens_of(conversation, few[:1])
        share = f"about {tokens:,} of its {total:,} tokens" + (f", {alone:,} in this part alone" if few[1:] else "")
        yield Hit(few[0], f"the context is mostly {source}: {share}")


OVERSIZED_IMAGE = Rule(
    "oversized-image",
    "An image is far larger than the model uses.",
    "The image has more than seven million pixels. The provider scales it down, but it is uploaded at full size with "
    "every request. That is slow, and brings the request closer to its size limits.",
    f"Nothing is repaired unless the image exceeds a limit. Have the host shrink images to {USEFUL_EDGE} px.",
    find_oversized,
    NOTE,
    hint=True,
)

CROWDED = Rule(
    "crowded-context",
    "One source fills most of the context.",
    "A few outputs of one tool, the images or one message take up over half of the history, and over "
    f"{_WORTH_A_NOTE:,} estimated tokens. You pay for them on every turn, and they make the host compact the history "
    "sooner.",
    "Nothing is repaired. Limit that tool's output, or remove the largest record with `repair --record`.",
    find_crowded,
    NOTE,
    hint=True,
)
