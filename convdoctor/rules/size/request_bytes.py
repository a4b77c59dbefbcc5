"""The request has no more bytes than the provider takes. They are estimated, so a scan only warns."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from convdoctor.errors import Declined
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Edit, Fix, Set
from convdoctor.model.messages import MEDIA, Part
from convdoctor.rules import ceilings
from convdoctor.rules.attachments import note_for, shrinking
from convdoctor.rules.ceilings import MIB, ceiling, megabytes, quoted_number
from convdoctor.rules.fixes import every_part
from convdoctor.rules.rule import Clue, Hit, Rule
from convdoctor.rules.size import estimate
from convdoctor.rules.size.totals import ESTIMATED, FILL, latest_parts, shortening_hit

_WORTH_SHRINKING = MIB // 2
_SMALL_REQUEST = MIB // 2
_BATCHES = 10
"""Media is reduced by a tenth of the limit at a time."""


def _shrink_or_replace(media: list[Part], saving: int) -> list[Edit]:
    """Shrink large images. If that is not enough, replace the largest of what remains with a note."""
    edits: dict[Part, Edit] = {}
    sizes = {part: part.size for part in media}
    for part in media:
        if saving > 0 and part.kind == "image" and part.size > _WORTH_SHRINKING:
            try:
                (edit,) = shrinking(part, max_length=part.size // 2)
            except Declined:
                continue
            if isinstance(edit, Set):
                edits[part], sizes[part] = edit, len(edit.value[1])
                saving -= part.size - sizes[part]
    return list((edits | _notes_for_largest(sizes, saving)).values())


def _notes_for_largest(sizes: dict[Part, int], saving: int) -> dict[Part, Edit]:
    notes: dict[Part, Edit] = {}
    for part in sorted(sizes, key=lambda part: -sizes[part]):
        if saving > 0:
            notes[part] = note_for(part, "made the request too large")
            saving -= sizes[part]
    return notes


def _recent(conversation: Conversation, size: int) -> set[Part]:
    """Return the parts that lie wholly within the last `size` bytes of the request."""
    recent = set()
    for part in reversed([part for part in every_part(conversation) if part.kind in estimate.IN_REQUEST]):
        if (size := size - part.size) < 0:
            break
        recent.add(part)
    return recent


def _too_large(conversation: Conversation, saving: int, message: str, batch: int = 1) -> Hit:
    """Reduce media in whole batches of bytes, chosen from the history as it was when the last batch was needed.

    So the cure stays the same until the request has grown by another batch.
    """
    media = [part for kind in MEDIA for part in conversation.parts(kind) if part.slot and part.size]
    if estimate.size_of(media) < saving:
        return shortening_hit(conversation, saving, message)
    media.sort(key=lambda part: -part.size)
    answered = {part: part.size for part in media if conversation.was_answered(part)}
    can_spare_new_media = len(answered) < len(media) and sum(answered.values()) >= saving
    largest, growth = media[0], (saving - 1) % batch
    recent = _recent(conversation, growth)
    older = [part for part in media if part not in recent]
    if estimate.size_of(older) >= (rounded := saving - 1 - growth + batch):
        media, saving = older, rounded
    fixes = [
        Fix(
            "shrink the largest images, then replace the largest media with notes",
            partial(_shrink_or_replace, media, saving),
        ),
        Fix(
            "replace the largest media with notes",
            lambda: [*_notes_for_largest({p: p.size for p in media}, saving).values()],
        ),
    ]
    if can_spare_new_media:
        description = "replace the largest media that the model has already seen with notes"
        fixes.append(Fix(description, lambda: [*_notes_for_largest(answered, saving).values()]))
    return Hit(largest, f"{message}; the largest {largest.kind} is {megabytes(largest.size)}", fixes)


def find_too_large(conversation: Conversation) -> Iterator[Hit]:
    limit = ceiling(ceilings.REQUEST_BYTES, conversation.target)
    if not limit or (size := estimate.request_bytes(conversation)) <= limit.value:
        return
    if size - estimate.size_of(latest_parts(conversation)) <= limit.value:
        message = f"the request is about {megabytes(size)}, and the limit is {megabytes(limit.value)}"
        yield _too_large(conversation, size - int(limit.value * FILL), message, limit.value // _BATCHES)


def suspect_too_large(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    size = estimate.request_bytes(conversation)
    stated = quoted_number(clue, r"(limit|max\D{0,20})\D{0,9}# bytes", r"bytes: \d+ > #")
    stated = stated or (quoted_number(clue, r"(limit|max|exceeds)\D{0,30}#(\.\d+)? mi?b") or 0) * MIB
    known = ceiling(ceilings.REQUEST_BYTES, conversation.target)
    limit = stated or (known.value if known else 0)
    if size > _SMALL_REQUEST or size > limit > 0:
        # A request that is under the limit as we know it met a gateway's, or grew in encoding.
        goal, batch = (int(limit * FILL), limit // _BATCHES or 1) if size > limit * FILL > 0 else (size // 2, 1)
        yield _too_large(conversation, size - goal, f"the provider refuses a request of about {megabytes(size)}", batch)


REQUEST = Rule(
    "request-too-large",
    "The request has more bytes than the provider allows.",
    "Images and documents accumulate. According to its documentation, Anthropic answers 413 above 32 MB. Gateways "
    "often have lower limits. The size is an estimate, so a scan gives only a warning.",
    "The largest images are shrunk. If that is not enough, the largest attachments are replaced with text notes. If "
    "the request is mostly text, the largest tool outputs are shortened. The originals are kept in the quarantine.",
    find_too_large,
    ESTIMATED,
    errors=(
        r"request (body |payload )?(size )?exceeds the (max|limit)",
        r"request_too_large",
        r"(request|payload|entity|body) (is |was )?too (large|big)(?!for)",
        r"request body: length limit exceeded|too many total text bytes",
    ),
    suspect=suspect_too_large,
    quotes_limit=True,
    cumulative=True,
    removable=False,
)
