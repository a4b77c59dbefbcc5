"""Each image is within the provider's limits on pixels and bytes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from convdoctor.media.images import USEFUL_EDGE, ImageFacts
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix
from convdoctor.model.messages import Part
from convdoctor.rules import ceilings
from convdoctor.rules.attachments import SHRUNK_LENGTH, as_note, at_position, images, shrinking
from convdoctor.rules.ceilings import MIB, ceiling, megabytes, quoted_number
from convdoctor.rules.media import image_patches
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule, Verdicts


def _shrinking_fixes(
    part: Part, facts: ImageFacts, edge: int = USEFUL_EDGE, max_length: int = SHRUNK_LENGTH
) -> list[Fix]:
    note = as_note(part, "was too large")
    if facts.flaw:
        return [note]
    edge = min(edge, USEFUL_EDGE)
    what = f"shrink it to {edge} px" if facts.edge > edge else "compress it"
    return [Fix(what, partial(shrinking, part, edge, max_length), keeps_content=True), note]


def _wider_than(
    conversation: Conversation, limit: int, why: str = "", verdicts: Verdicts | None = None
) -> Iterator[Hit]:
    for part, facts in images(conversation).items():
        if facts.edge > limit:
            message = f"this image is {facts.width}x{facts.height} px, and the limit is {limit}{why}"
            yield Hit(part, message, _shrinking_fixes(part, facts, limit), verdicts)


def find_wide(conversation: Conversation) -> Iterator[Hit]:
    count = len(conversation.parts("image"))
    if count > ceilings.MANY_IMAGES and (limit := ceiling(ceilings.IMAGE_EDGE_AMONG_MANY, conversation.target)):
        why = f" once a request has more than {ceilings.MANY_IMAGES} images (this has {count})"
        yield from _wider_than(conversation, limit.value, why, limit.verdicts)
    elif count and (limit := ceiling(ceilings.IMAGE_EDGE, conversation.target)):
        yield from _wider_than(conversation, limit.value, verdicts=limit.verdicts)
    else:
        yield from image_patches.find(conversation)


def suspect_wide(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    limit = quoted_number(clue, r"(max|limit|exceed)\D{0,60}#(x\d+)? (px|pixels)", r"# (px|pixels)")
    if patches := quoted_number(clue, r"patches\D{0,60}(limit|maximum) (of|is)? #"):
        yield from image_patches.suspect(conversation, patches)
    elif limit:
        yield from _wider_than(conversation, limit, ", as the provider's error says")
    elif (inline := images(conversation)) and not any(find_wide(conversation)):
        part = max(at_position(conversation, clue, list(inline)) or inline, key=lambda image: inline[image].edge)
        if (facts := inline[part]).edge > USEFUL_EDGE:
            message = f"the provider says that an image is too wide, and this one is {facts.width}x{facts.height} px"
            yield Hit(part, message, _shrinking_fixes(part, facts))


def suspect_small(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    sides = {part: min(facts.width, facts.height) for part, facts in images(conversation).items() if facts.edge}
    least = quoted_number(clue, r"(larger|greater) than #", r"(at least|minimum\D{0,30})#")
    for part, side in sides.items():
        if least and side < least + ("than" in clue.text):
            message = f"this image is {side} px on its shorter side, and the provider's limit is {least}"
            yield Hit(part, message, [as_note(part, "was too small")])


def _larger_than(conversation: Conversation, limit: int, verdicts: Verdicts | None = None) -> Iterator[Hit]:
    for part, facts in images(conversation).items():
        if part.size > limit:
            message = f"this image is {megabytes(part.size)} as base64, and the limit is {megabytes(limit)}"
            yield Hit(part, message, _shrinking_fixes(part, facts, max_length=limit), verdicts)


def find_heavy(conversation: Conversation) -> Iterator[Hit]:
    if conversation.parts("image") and (limit := ceiling(ceilings.IMAGE_BASE64, conversation.target)):
        yield from _larger_than(conversation, limit.value, limit.verdicts)


def suspect_heavy(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    in_megabytes = quoted_number(clue, r"(exceeds?|than|below|under|max\D{0,20}|limit\D{0,9}) (the )?#(\.\d+)? mi?b")
    if limit := quoted_number(clue, r"> # bytes") or (in_megabytes or 0) * MIB:
        yield from _larger_than(conversation, limit)
    elif (inline := images(conversation)) and not any(find_heavy(conversation)):
        part = max(at_position(conversation, clue, list(inline)) or inline, key=lambda image: image.size)
        message = f"the provider says that an image is too large, and this one is {megabytes(part.size)}"
        yield Hit(part, message, _shrinking_fixes(part, inline[part], max_length=part.size // 2))


DIMENSIONS = Rule(
    "image-dimensions",
    "An image is too wide or too tall.",
    "Anthropic and Bedrock allow 8000 px on a side. According to Anthropic's documentation, its limit drops to 2000 "
    "px when a request has more than 20 images. The rejected image may therefore be an old one that used to be "
    "accepted. OpenAI allows 30,000 patches of 32x32 px, which is about 30 megapixels. That limit matters only from "
    "GPT-5.6 on, and only if the image's `detail` is `original`, `auto` or absent, because OpenAI resizes every other "
    "image. For GPT-6 it is documented but not confirmed by a report, so exceeding it is a warning.",
    f"The image is rotated upright and shrunk to {USEFUL_EDGE} px, since the provider would scale a larger one down "
    "anyway. For OpenAI's limit it is shrunk just enough to fit, and an image behind a link gets `detail: high`. If "
    "it cannot be decoded, or has over 128 million pixels, it is replaced with a text note. The original is kept in "
    "the quarantine.",
    find_wide,
    errors=(
        r"image\S{0,20}dimensions?\S{0,20}(exceed|too large)",
        r"image\S{0,40}exceeds? the (max\S{0,12})?(dimension|resolution|pixel)",
        r"many-? image requests",
        r"\d patches\S{0,40}exceed",
        r"image\S{0,40}(exceed|larger than|too large)\S{0,40}\d (px|pixels)",
    ),
    suspect=suspect_wide,
    exact_suspect=True,
    quotes_limit=True,
    cumulative=True,  # the limit falls as images add up
    needs="image",
)

TOO_SMALL = Rule(
    "image-too-small",
    "An image is too small.",
    "A tool read an icon or a one-pixel placeholder. According to one public report, DashScope requires more than 10 "
    "px on each side. convdoctor takes the limit from the provider's error.",
    "The image is replaced with a text note. The original is kept in the quarantine.",
    verdicts=NEVER,
    errors=(r"(height|width):\S{0,30}must be (larger|greater) than", r"image\S{0,40}too small"),
    suspect=suspect_small,
    exact_suspect=True,
)

BYTES = Rule(
    "image-bytes",
    "An image's data is larger than the provider allows.",
    "The limit applies to the base64 text, which is a third larger than the file. According to Anthropic's "
    "documentation, it is 10 MB on Anthropic's own API (it was still 5 MB in May 2026), and 5 MB on Bedrock and "
    "Google Cloud. If the provider's error gives a lower limit, convdoctor uses that. OpenAI's limit is not "
    "confirmed, so exceeding it is only a warning.",
    f"The image is rotated upright, shrunk to {USEFUL_EDGE} px and compressed. If it cannot be decoded, it is "
    "replaced with a text note. The original is kept in the quarantine.",
    find_heavy,
    errors=(
        r"image\S{0,40}(exceeds?|larger than|over)\S{0,40}\d (mi?b|bytes)",
        r"image (file |size )?(is |was )?too (large|big)",
        r"image_too_large",
        r"image_url(\.url)?: string too long",
    ),
    suspect=suspect_heavy,
    quotes_limit=True,
    needs="image",
)
