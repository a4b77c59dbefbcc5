"""On Bedrock, every document has a well-formed name that no other in the request has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, Set
from convdoctor.model.messages import Part
from convdoctor.rules.fixes import quoted
from convdoctor.rules.rule import Hit, Rule, Verdicts

_CONVERSE = Verdicts(usually=("bedrock",), otherwise=None)
_MAX_NAME = 200


def _bedrock_documents(conversation: Conversation) -> list[Part]:
    return list(conversation.parts("document")) if conversation.dialect == "bedrock" else []


def _renaming(part: Part, name: str) -> list[Fix]:
    return [Fix(f"rename it to {quoted(name)}", [Set(part, "name", name)])]


def find_duplicate_names(conversation: Conversation) -> Iterator[Hit]:
    documents = _bedrock_documents(conversation)
    taken, seen = {part.name for part in documents}, Counter[str]()
    for part in documents:
        seen[part.name] += 1
        if seen[part.name] > 1 and part.name and part.name == _well_formed(part.name):
            while (name := f"{part.name[: _MAX_NAME - 10].rstrip()} ({seen[part.name]})") in taken:
                seen[part.name] += 1
            taken.add(name)
            yield Hit(part, f"an earlier document is called {quoted(part.name)} too", _renaming(part, name))


def _well_formed(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_()\[\]-]+", " ", name)[:_MAX_NAME]


def find_invalid_names(conversation: Conversation) -> Iterator[Hit]:
    for part in _bedrock_documents(conversation):
        if "name" in part.fields and (not part.name.strip() or part.name != _well_formed(part.name)):
            message = f"the document name {quoted(part.name)} is not 1 to 200 letters, digits, single spaces and _-()[]"
            yield Hit(part, message, _renaming(part, _well_formed(part.name).strip() or "document"))


DUPLICATE = Rule(
    "duplicate-document-name",
    "Two documents have the same name.",
    "A file was attached twice. Bedrock is reported to require a unique name for every document in a request.",
    "The later one gets a number after its name. Nothing is lost.",
    find_duplicate_names,
    _CONVERSE,
    errors=(r"duplicate document names?", r"document names? must be unique"),
    needs="document",
)

INVALID = Rule(
    "invalid-document-name",
    "A document's name has characters that Bedrock refuses.",
    "A file name was used as the document's name. According to its API reference, Bedrock allows up to 200 letters, "
    "digits, single spaces and -()[], so it does not allow a dot. Underscores are accepted in recorded traffic.",
    "Other characters are replaced with spaces. The document's content is not changed.",
    find_invalid_names,
    _CONVERSE,
    errors=(
        r"document (file )?name\S{0,20}(only contain|invalid|cant contain)",
        r"document\.name\S{0,9}failed to satisfy",
    ),
    needs="document",
)
