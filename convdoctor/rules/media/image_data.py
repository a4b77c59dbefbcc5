"""An image's bytes are a complete image, in a supported format, of the type that is declared."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from convdoctor.media.encoding import Blob, standardised
from convdoctor.media.images import COMMON_TYPES, ImageFacts
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Edit, Fix, Set
from convdoctor.model.messages import Part
from convdoctor.rules.attachments import UNREADABLE, as_note, at_position, guessing_hit, images, shrinking
from convdoctor.rules.fixes import quoted
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule, Verdicts

_CHECKS_TYPE = Verdicts(rejects=("anthropic",), usually=("anthropic", "bedrock"), otherwise=None)
_FOUR_FORMATS = Verdicts(rejects=("anthropic", "openai", "bedrock"), usually=("anthropic", "responses"))
_SVG_VERDICTS = _FOUR_FORMATS._replace(usually=("anthropic", "responses", "chat"))
_HEIC = _FOUR_FORMATS._replace(accepts=("gemini", "gemini-model"))
_RASTER = _FOUR_FORMATS._replace(accepts=("self-hosted",))
_LOOSE_BASE64 = _CHECKS_TYPE._replace(accepts=("dialect:gemini",), warns=("openai",))
_SVG = "image/svg+xml"


def _rewritten(part: Part, media_type: str) -> list[Edit]:
    return [Set(part, "media", (media_type, standardised(part.content)[0]))]


def _relabelling(part: Part, media_type: str) -> list[Fix]:
    return [Fix(f"declare it as {media_type}", partial(_rewritten, part, media_type)), as_note(part, UNREADABLE)]


def find_mismatches(conversation: Conversation) -> Iterator[Hit]:
    for part, facts in images(conversation).items():
        actual = facts.media_type or ""
        if actual in COMMON_TYPES and part.media_type in COMMON_TYPES and actual != part.media_type and not facts.flaw:
            yield Hit(part, f"this image is declared as {part.media_type} but is {actual}", _relabelling(part, actual))


def _uncommon_type(part: Part, facts: ImageFacts) -> str | None:
    """Return the image's type, if it is not a common one. For bytes of an unknown format, the declared type counts."""
    claimed = part.size and part.media_type.startswith("image/") and part.media_type != "image/jpg"
    media_type = facts.media_type or (part.media_type if claimed else None)
    return None if media_type in COMMON_TYPES else media_type


def find_unsupported(conversation: Conversation) -> Iterator[Hit]:
    for part, facts in images(conversation).items():
        if media_type := _uncommon_type(part, facts):
            fixes = [as_note(part, "is in a format that the model does not take")]
            if facts.media_type not in (None, _SVG, "image/heic"):
                fixes.insert(0, Fix("convert it to PNG or JPEG", partial(shrinking, part), keeps_content=True))
            verdicts = {_SVG: _SVG_VERDICTS, "image/heic": _HEIC, "image/heif": _HEIC}.get(media_type, _RASTER)
            yield Hit(part, f"this image is {quoted(media_type)}, not JPEG, PNG, GIF or WebP", fixes, verdicts)
        elif facts.media_type and not facts.flaw and part.media_type not in COMMON_TYPES:
            verdicts = _CHECKS_TYPE if part.media_type.startswith("image/") else _RASTER
            message = f"this {facts.media_type} is declared as {quoted(part.media_type)}"
            yield Hit(part, message, _relabelling(part, facts.media_type), verdicts if part.fields else NEVER)
    for part in conversation.parts("image"):
        if part.url.startswith(f"data:{_SVG}"):
            fixes = [as_note(part, "is in a format that the model does not take")]
            yield Hit(part, f'this image is "{_SVG}", not JPEG, PNG, GIF or WebP', fixes, _SVG_VERDICTS)


def find_corrupt(conversation: Conversation) -> Iterator[Hit]:
    for part, facts in images(conversation).items():
        if _uncommon_type(part, facts):
            continue
        if facts.flaw:
            yield Hit(part, f"this image {facts.flaw}", [as_note(part, UNREADABLE)])
        elif facts.spelling == "loose" and facts.media_type:
            fixes = [Fix("write the same bytes in standard base64", partial(_rewritten, part, facts.media_type))]
            yield Hit(part, "this image is not in standard base64", [*fixes, as_note(part, UNREADABLE)], _LOOSE_BASE64)


def suspect_unreadable(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """Decode the pixels. That is slow, and worth it only now that an image with a sound header was rejected."""
    from convdoctor.media.pixels import is_broken

    every = conversation.parts("image")
    broken = [part for part in images(conversation) if is_broken(Blob(standardised(part.content)[0]).whole())]
    if broken:
        suspects, message = broken, "this image's data is corrupt"
    elif named := at_position(conversation, clue, every):
        suspects, message = named, "this image looks valid, but the provider cannot read it"
    else:
        message = "the provider cannot read an image and does not say which; all look valid, and this is the newest"
        yield from guessing_hit(conversation, every, message)
        return
    for part in suspects:
        yield Hit(part, message, [as_note(part, UNREADABLE)])


TYPE_MISMATCH = Rule(
    "image-type-mismatch",
    "An image's declared media type does not match its data.",
    "The host took the type from the file name, or converted the image and kept the old type. Anthropic is reported "
    "to reject that, also on Bedrock.",
    "The declared type is corrected. The image is untouched.",
    find_mismatches,
    _CHECKS_TYPE,
    errors=(
        r"(image|data|content) does not match the (provided|specified|declared) (media|mime)_? type",
        r"image appears to be an? ",
        r"mime type\S{0,40}does not match",
    ),
    needs="image",
)

UNSUPPORTED = Rule(
    "unsupported-image-format",
    "An image is not JPEG, PNG, GIF or WebP, or is not declared as one.",
    "An SVG, BMP, TIFF or HEIC file was attached, or was read by a tool. According to their error messages in public "
    "reports, Anthropic, OpenAI and Bedrock accept only JPEG, PNG, GIF and WebP.",
    "A wrong media type is corrected, and a bitmap is converted. An SVG or HEIC image is replaced with a text note. "
    "The original is kept in the quarantine.",
    find_unsupported,
    _FOUR_FORMATS._replace(otherwise="warning"),
    errors=(
        r"media_type:? input should be image/",
        r"supported (image )?(formats|types)\S{0,20}(jpe?g|png|gif|webp)",
        r"unsupported (image|mime_? type:? image)(?!_url|input)",
        r"image\S{0,30}format\S{0,10}(not supported|unsupported)",
        r"image\.format\S{0,60}enum value set",
        r"invalid_image_format|only image types are supported",
    ),
    suspect=suspect_unreadable,
    reported_as=("corrupt-image", "image-type-mismatch"),
    needs="image",
)

CORRUPT = Rule(
    "corrupt-image",
    "An image is empty, truncated or not really an image.",
    "A download failed and its error page was saved, or a screenshot was read before it was fully written. Anthropic "
    "and OpenAI are reported to reject it, and no model could read it. A scan checks the encoding and the start and "
    "end of the file. convdoctor checks the rest of the file only if the provider's error names this fault.",
    "The image is replaced with a text note, and the original is kept in the quarantine. If the base64 only has line "
    "breaks or lacks padding, it is re-encoded and nothing is lost.",
    find_corrupt,
    errors=(
        r"(could not|couldnt|cannot|unable to|failed to) (process|decode|read|load|parse|identify) (the |input )?image",
        r"image (data )?(cannot be|must not be|is) empty",
        r"empty base64-? encoded bytes",
        r"invalid_? base64",
        r"does not represent a valid image",
        r"(provided )?image (data )?is (not valid|invalid|corrupt)",
        r"image_parse_error|invalid image data",
        r"image\.source\.base64\S{0,40}(ascii|padding)",
    ),
    suspect=suspect_unreadable,
    reported_as=("unsupported-image-format", "image-type-mismatch"),
    needs="image",
)
