"""A conversation's media, inspected once for all rules, and the fixes that they share."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Iterator, Sequence

from convdoctor.media.images import USEFUL_EDGE, ImageFacts, inspect_image
from convdoctor.media.pdf import PdfFacts, inspect_pdf
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Edit, Fix, Set
from convdoctor.model.losses import loss_in_key
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.model.records import dig
from convdoctor.rules.fixes import every_part
from convdoctor.rules.remembering import once_per_conversation
from convdoctor.rules.rule import Clue, Hit

SHRUNK_LENGTH = 2_000_000
UNREADABLE = "could not be read"
_MOST_GUESSES = 9
"""Each guess costs the healer one of its requests."""


def _data_of(part: Part) -> str | None:
    """Return the media's data, or None if it is behind a link or in a file that the host reads while sending."""
    held = not part.url and (part.size or "content" in part.fields or "data_url" in part.fields)
    return data if held and isinstance(data := part.content, str) else None


@once_per_conversation
def images(conversation: Conversation) -> dict[Part, ImageFacts]:
    parts = conversation.parts("image")
    return {part: inspect_image(data) for part in parts if (data := _data_of(part)) is not None}


@once_per_conversation
def pdfs(conversation: Conversation) -> dict[Part, PdfFacts]:
    parts = [part for part in conversation.parts("document") if part.media_type == "application/pdf"]
    return {part: inspect_pdf(data) for part in parts if (data := _data_of(part)) is not None}


def attachments(conversation: Conversation) -> list[Part]:
    """Return all stored media, with those that are given by a file id or in some other form that is not decoded."""
    return [part for part in every_part(conversation) if part.slot and is_attachment(part)]


def is_attachment(part: Part) -> bool:
    if part.kind != "opaque":
        return part.kind in MEDIA
    return bool(part.path) and loss_in_key(part.name) == "attachment"


def file_id_of(part: Part) -> str:
    paths = (("file_id",), ("file", "file_id"), ("source", "file_id")) if part.kind == "opaque" else ()
    return next((id for path in paths if isinstance(id := dig(part.content, path), str)), "")


def address_of(part: Part) -> str:
    """Return the media's URL or file id, if the history does not hold its bytes."""
    return file_id_of(part) if not part.url or part.url.startswith("data:") else part.url


def note_for(part: Part, why: str) -> AsText:
    """Write the note that replaces media. `why` completes "it …". A URL or file id stays, so the media can be found."""
    what = {"image": "An image", "audio": "A recording", "video": "A video", "document": "A document"}
    name = f" ({part.name[:100]})" if part.name and part.kind in MEDIA else ""
    address = f" It was at {address} " if (address := address_of(part)) else ""
    return AsText(part, f"[{what.get(part.kind, 'A file')}{name} was removed here because it {why}.{address}]")


def as_note(part: Part, why: str) -> Fix:
    return Fix("replace it with a text note", [note_for(part, why)])


def in_place_of(part: Part, why: str) -> Fix:
    return written_out(part) or as_note(part, why)


def written_out(part: Part) -> Fix | None:
    """Return the fix that writes a text file into its message, where any model can read it."""
    text = _text_in(part)
    if not text:
        return None
    name = (part.name if part.kind in MEDIA else "") or dig(part.raw, ("title",))
    label = f"[The attached file {name}]" if name else "[An attached file]"
    lines = filter(None, [label, dig(part.raw, ("context",)), text, "[End of the attached file]"])
    return Fix("write its text into the message", [AsText(part, "\n".join(map(str, lines)))], keeps_content=True)


def _text_in(part: Part) -> str | None:
    if part.kind == "opaque":  # Anthropic's documents can have text as their source.
        text = dig(part.content, ("source", "data")) if dig(part.content, ("source", "type")) == "text" else None
        return text if isinstance(text, str) else None
    data = _data_of(part) if part.kind == "document" and part.media_type != "application/pdf" else None
    try:
        text = b64decode(data or "", validate=True).decode()
    except ValueError:
        return None
    return None if "\0" in text or text.startswith("%PDF") else text


def shrinking(part: Part, edge: int = USEFUL_EDGE, max_length: int = SHRUNK_LENGTH) -> list[Edit]:
    """Shrink an image. This is slow, and raises `Declined` if the image cannot be decoded."""
    from convdoctor.media.pixels import shrunk

    return [Set(part, "media", shrunk(part.content or "", min(edge, USEFUL_EDGE), min(max_length, SHRUNK_LENGTH)))]


def at_position(conversation: Conversation, clue: Clue, parts: Sequence[Part]) -> list[Part]:
    """Return the `parts` at the error's position: in its block if any is, else in its message."""
    held = [part for part in parts if clue.position is not None and conversation.position(part) == clue.position]
    if not held or clue.block is None:
        return held
    blocks = conversation.message_of(held[0]).parts[clue.block :][:1]
    return [part for part in held if any(part is block or part in block.children for block in blocks)] or held


def guessing_hit(conversation: Conversation, parts: Sequence[Part], message: str) -> Iterator[Hit]:
    """Blame the newest of several attachments that all look sound. The earlier ones were accepted when they were new.

    The further fixes replace others instead, for a caller that can ask the provider about each guess.
    """
    if not parts:
        return
    newest = [part for part in parts if conversation.position(part) == conversation.position(parts[-1])]
    size = -(-len(parts) // _MOST_GUESSES)
    groups = [parts[max(end - size, 0) : end] for end in range(len(parts), 0, -size)]
    answered = [part for part in parts if conversation.was_answered(part)]
    guesses = dict.fromkeys(tuple(group) for group in (newest, *groups, answered, parts) if group)
    yield Hit(newest[0], message, [_notes_for_guess(group) for group in guesses])


def _notes_for_guess(parts: Sequence[Part]) -> Fix:
    if len(parts) == 1:
        return as_note(parts[0], UNREADABLE)
    notes = [note_for(part, "or another attachment could not be read") for part in parts]
    return Fix(f"replace {len(parts)} attachments with text notes", notes)


def by_message(conversation: Conversation, parts: Sequence[Part]) -> dict[Message, list[Part]]:
    grouped: dict[Message, list[Part]] = {}
    for part in parts:
        grouped.setdefault(conversation.message_of(part), []).append(part)
    return grouped


def in_whole_batches(excess: int, limit: int) -> int:
    """Return how much to evict from a request that is `excess` over `limit`: the next multiple of a fifth of the limit.

    The amount then stays the same for several turns, so early messages do not change and the prompt cache holds.
    """
    return -(-excess // batch_size(limit)) * batch_size(limit)


def batch_size(limit: int) -> int:
    return -(-limit // 5)
