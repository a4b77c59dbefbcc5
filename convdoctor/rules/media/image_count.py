"""A request, and on Bedrock a message, holds no more images than the provider takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.messages import Part
from convdoctor.rules import ceilings
from convdoctor.rules.attachments import (
    by_message,
    in_whole_batches,
    note_for,
)
from convdoctor.rules.ceilings import ceiling, quoted_number
from convdoctor.rules.fixes import every_part
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts


def _evicting(parts: Sequence[Part], count: int, message: str, verdicts: Verdicts | None) -> Iterator[Hit]:
    """Make a hit whose fix replaces the first `count` stored parts with notes."""
    if oldest := [part for part in parts if part.slot][: max(0, count)]:
        what = "the oldest with a text note" if count == 1 else f"the {count} oldest with text notes"
        notes = [note_for(part, "was one too many for a request") for part in oldest]
        yield Hit(oldest[0], message, [Fix(f"replace {what}", notes)], verdicts)


def _more_than(conversation: Conversation, limit: int, verdicts: Verdicts | None = None) -> Iterator[Hit]:
    pictures, documents = conversation.parts("image"), conversation.parts("document")
    if (count := len(pictures) + len(documents)) <= limit:
        return
    # Documents are spared, unless they are so many that a batch would reach the newest images.
    kinds = ("image", "document") if 2 * len(documents) > limit else ("image",)
    candidates = [part for part in every_part(conversation) if part.kind in kinds]
    message = f"the request has {count} {'images and documents' if documents else 'images'}, and the limit is {limit}"
    yield from _evicting(candidates, in_whole_batches(count - limit, limit), message, verdicts)


def find_many(conversation: Conversation) -> Iterator[Hit]:
    pictures = conversation.parts("image")
    if pictures and (limit := ceiling(ceilings.IMAGES_IN_MESSAGE, conversation.target)):
        for held in by_message(conversation, pictures).values():
            message = f"this message has {len(held)} images, and the limit is {limit.value}"
            yield from _evicting(held, len(held) - limit.value, message, limit.verdicts)
    if limit := ceiling(ceilings.MEDIA_IN_REQUEST, conversation.target):
        yield from _more_than(conversation, limit.value, limit.verdicts)


def suspect_many(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    stated = r"(at most|up to|more than|max(imum)?|limit)\D{0,40}#"
    if limit := quoted_number(clue, r"\d > #", stated):
        yield from _more_than(conversation, limit)


COUNT = Rule(
    "too-many-images",
    "The request has more images than the provider allows.",
    "Screenshots and page images accumulate, including those in tool results. Anthropic allows 100 in a request, or "
    "600 on models with a long context. Bedrock allows 20 in a message. Only the limit of 100 is confirmed by public "
    "reports, so exceeding the others is a warning.",
    "The oldest images are replaced with text notes. They are replaced in batches of a fifth of the request's limit, "
    "to leave room for the next turns. The originals are kept in the quarantine.",
    find_many,
    errors=(
        r"too (many|much) (images|media)",
        r"(max(imum)?|at most|up to|more than) (of )?\d+ image",
        r"(max(imum)?|exceeded|exceeds)\S{0,20}number of images",
        r"number of images\S{0,40}exceed",
    ),
    suspect=suspect_many,
    exact_suspect=True,
    quotes_limit=True,
    cumulative=True,
    removable=False,
)
