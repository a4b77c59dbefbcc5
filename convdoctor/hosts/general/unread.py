"""Layouts that are known and cannot be read yet. A general host would misread them, so they are refused by name."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from convdoctor.errors import DESCRIBE_THE_LAYOUT, NotUnderstood, UnrecognisedStore
from convdoctor.hostkit.host import Sample
from convdoctor.model.records import Json, dig
from convdoctor.programs import KNOWN_PROGRAMS


class UnreadProgram(NotUnderstood):
    """The store is that of a program which has no host yet."""


class Files(Struct, frozen=True):
    program: str
    opening: tuple[bytes, ...] = ()
    """Patterns that all occur at the start of one of its JSON files."""
    path: str = ""
    """A pattern for the path of one of its files."""


class Tables(Struct, frozen=True):
    program: str
    columns: Mapping[str, str]
    """The tables that must all be present, each with some of its columns."""


class Messages(Struct, frozen=True):
    program: str
    fits: Callable[[dict[str, Json]], bool]


def _is_flat_langchain(message: dict[str, Json]) -> bool:
    return message.get("type") in ("human", "ai") and "content" in message and "additional_kwargs" in message


def _is_vercel_message(message: dict[str, Json]) -> bool:
    parts = message.get("parts", message.get("content"))
    if "role" not in message or not isinstance(parts, list):
        return False
    kinds = ("step-start", "tool-invocation")
    return any(dig(part, ("type",)) in kinds or dig(part, ("toolCallId",)) for part in parts)


def _is_webui_chat(chat: dict[str, Json]) -> bool:
    return isinstance(dig(chat, ("history", "messages")), dict) and "currentId" in chat["history"]


FILES = (
    Files("Cline's editor extension or Roo Code", path=r"/api_conversation_history\.json$"),
    Files(
        "nanobot (its older form, as JSON lines)",
        (rb'"_type"\s*:\s*"metadata"', rb'"last_(consolidated|archived)"\s*:'),
    ),
)
TABLES = (
    Tables("Google ADK (its older schema, with pickled actions)", {"events": "invocation_id author actions content"}),
)
MESSAGES = (
    Messages("LangChain (flat messages, in an unusual layout)", _is_flat_langchain),
    Messages("the Vercel AI SDK (in an unusual layout)", _is_vercel_message),
    Messages("Open WebUI (outside its database)", _is_webui_chat),
)
_OPENING_BYTES = 2048


def unread(place: str, program: str, tables: Iterable[str] = ()) -> UnreadProgram:
    where = f" in {names}" if (names := ", ".join(tables)) else ""
    return UnreadProgram(
        place, f"holds conversations of {program}{where}, which cannot be read yet", DESCRIBE_THE_LAYOUT
    )


def refuse_unread_file(sample: Sample) -> None:
    opening = sample.head[:_OPENING_BYTES].lstrip()
    for files in FILES:
        by_content = files.opening and opening.startswith(b"{") and all(re.search(p, opening) for p in files.opening)
        if by_content or (files.path and re.search(files.path, sample.full_path)):
            raise unread(sample.path, files.program)


def refuse_side_file(path: str) -> None:
    """Refuse a file in which a general host found messages, if it is only a log or a copy of a known program."""
    full_path = os.path.abspath(path).replace(os.sep, "/")
    for program in KNOWN_PROGRAMS:
        if program.side_files and re.search(program.side_files, full_path):
            cause = f"is a log or a copy that {program.title} keeps, and repairing that would cure nothing"
            raise UnrecognisedStore(path, cause, "`convdoctor scan` without a store finds what it resumes from.")


def program_of(values: Iterable[Json]) -> str | None:
    """Name the program that cannot be read yet, if one of these values is a message in its layout."""
    objects = (value for value in values if isinstance(value, dict))
    return next((layout.program for value in objects for layout in MESSAGES if layout.fits(value)), None)
