"""An image that OpenAI reads at its original size is within its limit on patches."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import ceil, isqrt

from convdoctor.media.images import ImageFacts
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Edit, Fix, Set, SetKey
from convdoctor.model.messages import Part
from convdoctor.model.records import dig
from convdoctor.rules import ceilings
from convdoctor.rules.attachments import SHRUNK_LENGTH, address_of, as_note, attachments, images
from convdoctor.rules.fixes import stored_as_sent
from convdoctor.rules.rule import Hit, Verdicts

_PATCH_EDGE = 32
_LONGEST_EDGE = 65_535
"""OpenAI scales a longer image down to this before it counts the patches."""
_LONGEST_DATA = 10 * ceilings.MIB
_MAY_BE_RESIZED = Verdicts(otherwise="warning")
"""For a store that does not show the `detail` with which its host sends the image."""


def find(conversation: Conversation) -> Iterator[Hit]:
    if limit := ceilings.ceiling(ceilings.IMAGE_PATCHES, conversation.target):
        for part, facts in _over(conversation, limit.value).items():
            if not _is_resized(part):
                verdicts = limit.verdicts if stored_as_sent(conversation, part) else _MAY_BE_RESIZED
                yield _hit(part, facts, limit.value)._replace(verdicts=verdicts)


def suspect(conversation: Conversation, limit: int) -> list[Hit]:
    """Find the images over the limit that an error states. If there is none, blame those that cannot be measured."""
    over = _over(conversation, limit)
    parts = [part for part in over if not _is_resized(part)]
    if not parts and (linked := list(_linked_images(conversation))):
        return linked
    return [_hit(part, over[part], limit) for part in parts or over]


def _over(conversation: Conversation, limit: int) -> dict[Part, ImageFacts]:
    measured = images(conversation).items()
    return {part: facts for part, facts in measured if facts.edge and _patches(facts, _LONGEST_EDGE) > limit}


def _patches(facts: ImageFacts, edge: int) -> int:
    """Count the patches that cover the image once it fits within `edge` pixels."""
    edge = min(edge, facts.edge)
    short_side = ceil(min(facts.width, facts.height) * edge / facts.edge)
    return ceil(edge / _PATCH_EDGE) * ceil(short_side / _PATCH_EDGE)


def _is_resized(part: Part) -> bool:
    """Tell whether the image's `detail` makes OpenAI resize it. `auto`, the default, means `original` here."""
    block = part.raw
    return (dig(block, ("detail",)) or dig(block, ("image_url", "detail"))) in ("low", "high")


def _hit(part: Part, facts: ImageFacts, limit: int) -> Hit:
    # The model reads every pixel that it is given, so the image stays as large as it may be.
    edge = isqrt(limit) * _PATCH_EDGE
    while edge + _PATCH_EDGE < facts.edge and _patches(facts, edge + _PATCH_EDGE) <= limit:
        edge += _PATCH_EDGE
    shrink = Fix(f"shrink it to {edge} px", partial(_shrinking, part, edge), keeps_content=True)
    note = as_note(part, "was too large")
    count = _patches(facts, _LONGEST_EDGE)
    message = f"this image is {facts.width}x{facts.height} px, which is {count:,} patches, and the limit is {limit:,}"
    return Hit(part, message, [note] if facts.flaw else [shrink, note])


def _shrinking(part: Part, edge: int) -> list[Edit]:
    from convdoctor.media.pixels import shrunk

    max_length = min(max(part.size, SHRUNK_LENGTH), _LONGEST_DATA)
    return [Set(part, "media", shrunk(part.content or "", edge, max_length))]


def _linked_images(conversation: Conversation) -> Iterator[Hit]:
    """Yield the images that are given by a URL or a file id. Only the provider can shrink those."""
    for part in attachments(conversation):
        is_image = part.kind == "image" or part.name == "input_image"
        if not is_image or not address_of(part) or _is_resized(part) or not stored_as_sent(conversation, part):
            continue
        if conversation.dialect == "responses":
            edit = SetKey(part, "detail", "high")
        elif isinstance(link := dig(part.raw, ("image_url",)), dict):
            edit = SetKey(part, "image_url", {**link, "detail": "high"})
        else:
            continue
        fix = Fix("set its detail to high, so that the provider resizes it", [edit], keeps_content=True)
        yield Hit(part, "the provider says that an image has too many patches, and this one is not resized", [fix])
