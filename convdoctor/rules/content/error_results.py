"""A tool result that is flagged as an error has text, and no media."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, Insert, Move, Set, SetKey
from convdoctor.model.messages import MEDIA, Part
from convdoctor.rules.attachments import note_for
from convdoctor.rules.fixes import quoted
from convdoctor.rules.rule import NEVER, Hit, Rule, Verdicts

NO_OUTPUT = "The tool failed and gave no output."
_DIALECTS_WITH_ERROR_FLAG = ("anthropic", "bedrock")
"""The dialects that send the flag."""


def _failures(conversation: Conversation) -> list[Part]:
    results = conversation.parts("result") if conversation.dialect in _DIALECTS_WITH_ERROR_FLAG else ()
    return [result for result in results if result.failed and result.slot]


def find_empty(conversation: Conversation) -> Iterator[Hit]:
    for result in _failures(conversation):
        if result.blank and not result.children:
            fix = Fix("add a short error text", [Set(result, "content", NO_OUTPUT)])
            yield Hit(
                result, f"the error result for {quoted(result.id)} is empty", [fix], NEVER if result.size else None
            )


def find_media(conversation: Conversation) -> Iterator[Hit]:
    for result in _failures(conversation):
        # Media that is given by a file id is opaque, and known by its type alone.
        media = [child for child in result.children if child.kind in MEDIA or child.name in ("image", "document")]
        if not media:
            continue
        message = conversation.message_of(result)
        last = next(part for part in reversed(message.parts) if part.kind == "result" and part.slot)
        fixes = [
            Fix("move the media after the results", [Move(part, last, before=False) for part in media]),
            Fix("move the media into a message after the results", [Insert(message, "user", media)]),
        ]
        if conversation.dialect == "anthropic":
            fixes.append(Fix("clear the result's error flag", [SetKey(result, "is_error", False)]))
        fixes.append(Fix("replace the media with a note", [note_for(part, "was part of an error") for part in media]))
        yield Hit(media[0], f"the error result for {quoted(result.id)} holds media", fixes)


EMPTY = Rule(
    "empty-error-result",
    "A tool result is flagged as an error and has no content.",
    "A command failed without printing anything. Anthropic and Bedrock are reported to reject the result. They "
    "accept an empty result that is not flagged as an error.",
    f'The content is set to "{NO_OUTPUT}"',
    find_empty,
    Verdicts(usually=_DIALECTS_WITH_ERROR_FLAG, otherwise=None),
    errors=(r"cannot be empty if is_?error", r"(cannot|cant|must not) be empty when status( value)? is error"),
)

MEDIA_INSIDE = Rule(
    "media-in-error-result",
    "A tool result is flagged as an error and holds an image or a document.",
    "This happens when a browser tool fails and attaches a screenshot. Anthropic is reported to accept only text in "
    "an error result.",
    "The media is moved after the turn's results. If that is not possible, the error flag is cleared, or the media "
    "is replaced with a note.",
    find_media,
    Verdicts(rejects=("anthropic",), warns=("dialect:anthropic",), otherwise=None),
    errors=(r"must be (of )?type text (if|when) is_?error",),
)
