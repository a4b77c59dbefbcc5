"""Every attachment has a type and a source that the provider accepts."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Part
from convdoctor.rules.attachments import address_of, as_note, at_position, attachments, file_id_of
from convdoctor.rules.error_text import squashed
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule

_FROM_S3 = r"s3(uri|location)|extraneous key \[toolresult\]|(document|image)\.source\.type: field required"
_BY_FILE_ID = r"source: input tag file found"
_STATED_TYPE = r"mime_?type:?(?P<type>[a-z]+/[\w.+-]*\w)|butgot(?P<ending>\.[a-z0-9]+)"


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    error, every = squashed(clue.text), attachments(conversation)
    if re.search(_FROM_S3.replace(" ", ""), error):
        refused, what = [part for part in every if part.url.startswith("s3://")], "from S3"
    elif re.search(_BY_FILE_ID.replace(" ", ""), error):
        refused, what = [part for part in every if file_id_of(part)], "by its id"
    else:
        refused, what = _of_stated_type(error, every), "of this type"
        unknown = [part for part in every if not part.media_type and part.kind != "image"]
        candidates = [] if refused else at_position(conversation, clue, every) or unknown
        if len({address_of(part) or part for part in candidates}) > 1:
            problem = f"the provider refuses the type of one of {len(candidates)} files, and does not say which"
            yield Hit(candidates[0], f"{problem}; `convdoctor repair --replay` finds it")
            return
        refused = refused or candidates
    for part in refused:
        yield Hit(
            part,
            f"the provider does not accept a file {what}",
            [as_note(part, "is a file that the model does not take")],
        )


def _of_stated_type(error: str, among: list[Part]) -> list[Part]:
    """Squashing joins the type to the next word, so the stored type is matched against its start."""
    stated = list(re.finditer(_STATED_TYPE, error))
    types = [found["type"] for found in stated if found["type"] and "unsupported" in error[: found.start()][-12:]]
    endings = tuple(found["ending"] for found in stated if found["ending"])
    return [
        part
        for part in among
        if (part.media_type and any(said.startswith(part.media_type.lower()) for said in types))
        or (part.kind != "image" and (part.name or part.url.partition("?")[0]).lower().endswith(endings))
    ]


UNSUPPORTED = Rule(
    "unsupported-file",
    "The provider does not accept an attached file's type or source.",
    "In recorded traffic, OpenAI rejects audio or an image that is attached as a file. Anthropic rejects a file id "
    "if the request does not enable its Files API. Some models on Bedrock reject an S3 location. convdoctor needs "
    "the provider's error to detect this.",
    "The file is replaced with a text note that keeps its address or id. If the error could be about any of several "
    "files, none is changed. Use `convdoctor repair --replay` to find the right one.",
    verdicts=NEVER,
    errors=(
        _FROM_S3,
        _BY_FILE_ID,
        r"invalid file data\S{0,400}unsupported mime type",
        r"unsupported mime_? type:? (application|text|audio|video)/",
        r"file type to be a supported format",
        r"file type (you uploaded )?is not supported",
    ),
    suspect=suspect,
)
