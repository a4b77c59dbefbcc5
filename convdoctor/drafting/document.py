"""A layout that is about to be printed, and its TOML."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from typing import Any

import tomli_w

from convdoctor.drafting.messages import MessageDraft
from convdoctor.hostkit.routes import dialect_by_model_name
from convdoctor.output.lines import visible

_MOST_UNEXPLAINED = 40
_EXACT = (
    "Add exact = true here if your program sends these messages unchanged. Otherwise a fault that a reply has "
    "followed is only a note."
)
_WRITING = (
    'A repair may change values. With allow = "records" it may also add and remove records, and with "nothing" the '
    "store is only read."
)


@dataclass
class Document:
    top: dict[str, Any]
    message: dict[str, Any]
    joins: dict[str, Any] = field(default_factory=dict)
    allow: str = "values"
    is_example: bool = False
    remarks: list[str] = field(default_factory=list)
    """Paragraphs for the comment at the top."""
    unexplained: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def of_draft(cls, top: dict[str, Any], draft: MessageDraft, explained: set[str]) -> Document:
        """`explained` holds the paths that `top` reads."""
        document = cls({**top, "roles": draft.roles}, draft.keys)
        if "model" not in top and (model := draft.model_place()):
            draft.use(model)
            document.top["model"] = draft.keys.get("each", "$") + "".join(model.seen_from(draft.start).steps)
            dialect = dialect_by_model_name(model.strings[-1])
            if dialect != "chat" and "text" in draft.keys:
                document.top["dialects"] = [dialect, "chat"]
        document.is_example = draft.is_example
        if draft.is_example:
            document.remarks.append(
                "No key that names the speaker was found, so role and text below are only examples."
            )
        document.unexplained = [each for each in draft.unexplained() if each[0] not in explained]
        if draft.unknown_roles:
            names = ", ".join(draft.unknown_roles[:_MOST_UNEXPLAINED])
            document.remarks.append(f'Add these to roles, as "skip" if they are not sent: {names}.')
        return document

    def toml(self) -> str:
        lines = [line for remark in self.remarks for line in _comment(remark)]
        lines += _assignments(self.top)
        if "exact" not in self.top:
            lines += _comment(_EXACT)
        if self.joins:
            lines += ["", "[join]", *_assignments(self.joins)]
        lines += ["", "[message]", *_assignments(self.message)]
        if self.unexplained:
            lines += ["", "# A message also has these values, which are not read:"]
            lines += [_one_line(f"#   {path}: {what}") for path, what in self.unexplained[:_MOST_UNEXPLAINED]]
            lines += ["#   …"] * (len(self.unexplained) > _MOST_UNEXPLAINED)
        lines += ["", "[write]", *_comment(_WRITING), *_assignments({"allow": self.allow})]
        return "\n".join(lines) + "\n"


def _comment(paragraph: str) -> list[str]:
    return textwrap.wrap(_one_line(paragraph), 100, initial_indent="# ", subsequent_indent="# ", break_long_words=False)


def _one_line(text: str) -> str:
    """A name from the store must not end a comment, and so become a key of the layout."""
    return visible(" ".join(text.split()))


def _assignments(values: dict[str, Any]) -> list[str]:
    return [f"{_key(key)} = {_inline(value)}" for key, value in values.items() if value not in (None, {}, [], ())]


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def _inline(value: Any) -> str:
    """The library would give each inner table a heading of its own, and each item of a list a line."""
    if isinstance(value, dict):
        return "{ " + ", ".join(_assignments(value)) + " }"
    if isinstance(value, list | tuple):
        return _inline(value[0]) if len(value) == 1 else "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").removesuffix("\n")
