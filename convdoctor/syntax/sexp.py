"""Reading Common Lisp forms as SBCL prints them, with the byte span of every value. Nothing is evaluated."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple, TypeAlias

from convdoctor.support.limits import MAX_NESTING
from convdoctor.syntax.jsontext import TooDeep

_CONSTITUENT = rb"""(?:[^\s"'(),;`|\\]++|\\.|\|(?>(?:[^|\\]++|\\.)*)\|)"""
_TOKENS = {
    "open": rb"\(",
    "close": rb"\)",
    "string": rb'"[^"\\]*+(?>(?:\\.[^"\\]*+)*)"',
    "other": rb"#\\.(?>%b*)|#(?:[:*]|\d*[bBoOxXrR])(?>%b*)" % (_CONSTITUENT, _CONSTITUENT),
    "label": rb"#\d{1,9}=",
    "reference": rb"#\d{1,9}#",
    "prefix": rb"['`]|#(?:['pPsScC]|\d*[aA]|\d*(?=\())",
    "comment": rb"#\|",
    "atom": rb"(?!#)(?>%b+)" % _CONSTITUENT,
}
_BLANK = re.compile(rb"(?>(?:\s++|;[^\n]*+)*)")


class Symbol(NamedTuple):
    """A symbol as Lisp's reader interns it: in upper case unless it is quoted. A keyword keeps its colon."""

    name: str


class Other(NamedTuple):
    """A value that we do not need to decode, such as a character, a float, a vector or a path."""

    text: bytes


class Node(NamedTuple):
    """A value with its span, which includes a label such as `#1=`. For a reference, the span is that of the `#1#`."""

    value: Value
    start: int
    end: int


Value: TypeAlias = "str | int | Symbol | Other | list[Node]"
NIL = Symbol("NIL")
DOT = Other(b".")


class Unreadable(ValueError):
    """The Lisp reader signals an error here. The argument completes "the record …"."""


class Unfinished(Unreadable):
    """The text ends inside the form."""


class Form(NamedTuple):
    root: Node
    labels: dict[int, Node]
    references: list[tuple[int, Node]]
    miscounted: list[Node]
    """Strings written as `#A((3) BASE-CHAR . "abc")` with the wrong length or non-ASCII text, which SBCL refuses."""


@cache
def _token() -> re.Pattern[bytes]:
    choices = b"|".join(b"(?P<%b>%b)" % (name.encode(), pattern) for name, pattern in _TOKENS.items())
    return re.compile(choices, re.DOTALL)


def past_blank(data: bytes, offset: int) -> int:
    """Return where the next token begins, behind whitespace and comments."""
    while True:
        found = _BLANK.match(data, offset)
        offset = found.end() if found else offset
        if not data.startswith(b"#|", offset) or (end := _comment_end(data, offset)) is None:
            return offset
        offset = end


def _comment_end(data: bytes, offset: int) -> int | None:
    depth = 0
    for mark in re.compile(rb"#\||\|#").finditer(data, offset):
        depth += 1 if mark[0] == b"#|" else -1
        if not depth:
            return mark.end()
    return None


def token_ends(data: bytes) -> list[int]:
    """Return where each token ends, up to the first thing that is none."""
    ends = [0]
    while token := _token().match(data, past_blank(data, ends[-1])):
        ends.append(token.end())
    return ends[1:]


def read(data: bytes, offset: int = 0, next_form: re.Pattern[bytes] | None = None) -> Form:
    """Read the form at `offset`. A nested list that matches `next_form` shows that the form was never closed."""
    form = Form(Node(NIL, offset, offset), {}, [], [])
    unfinished: list[tuple[bytes, int, list[Node]]] = []
    match = _token().match
    while True:
        start = past_blank(data, offset)
        token = match(data, start)
        if token is None or token.lastgroup == "comment":
            raise _no_token(data, start)
        kind = token.lastgroup
        text = token[0]
        offset = token.end()
        if kind == "open" or kind == "prefix" or kind == "label":
            if unfinished and next_form and next_form.match(data, start):
                raise Unfinished("is still open where the next one begins")
            if len(unfinished) > MAX_NESTING:
                raise TooDeep
            unfinished.append((text, start, []))
            continue
        if kind == "close":
            if not unfinished or unfinished[-1][0] != b"(":
                raise Unreadable("has an extra closing bracket")
            _, start, items = unfinished.pop()
            node = Node(_checked(items), start, offset)
        elif kind == "reference":
            node = _referred(form, int(text[1:-1]), start, offset)
        else:
            value = unquoted(text) if kind == "string" else _atom(text) if kind == "atom" else Other(text)
            node = Node(value, start, offset)
        while unfinished and unfinished[-1][0] != b"(":
            prefix, start, _ = unfinished.pop()
            node = _prefixed(form, prefix, node, start, data)
        if not unfinished:
            return form._replace(root=node)
        unfinished[-1][2].append(node)


def _no_token(data: bytes, start: int) -> Unreadable:
    if re.compile(rb'["|]|#\||(?:#\d*)?\\?\Z').match(data, start):
        return Unfinished("is cut off")
    return Unreadable(f"holds {data[start : start + 2].decode('ascii', 'replace').strip()}, which the reader refuses")


def _checked(items: list[Node]) -> list[Node]:
    dots = [index for index, item in enumerate(items) if item.value is DOT]
    if dots and (dots != [len(items) - 2] or not dots[0]):
        raise Unreadable("has a misplaced dot")
    return items


def _referred(form: Form, label: int, start: int, end: int) -> Node:
    if label not in form.labels:
        raise Unreadable(f"refers to #{label}#, which it does not define")
    node = Node(form.labels[label].value, start, end)
    form.references.append((label, node))
    return node


def _prefixed(form: Form, prefix: bytes, inner: Node, start: int, data: bytes) -> Node:
    if prefix.endswith(b"="):
        node = form.labels[int(prefix[1:-1])] = Node(inner.value, start, inner.end)
        return node
    match inner.value:
        case [Node([Node(int(length))]), Node(Symbol("BASE-CHAR" | "CHARACTER" as kind)), _, Node(str(text))] if (
            prefix.upper() == b"#A"
        ):
            node = Node(text, start, inner.end)
            if length != len(text) or (kind == "BASE-CHAR" and not text.isascii()):
                form.miscounted.append(node)
            return node
    return Node(Other(data[start : inner.end]), start, inner.end)


def _atom(text: bytes) -> Value:
    if text == b".":
        return DOT
    if text[0] in b"+-.0123456789":
        if re.fullmatch(rb"[+-]?\d{1,4000}\.?", text):
            return int(text.rstrip(b"."))
        if re.fullmatch(rb"[+-]?(\d+/\d+|(\d+\.?\d*|\.\d+)([esfdlESFDL][+-]?\d+)?)", text):
            return Other(text)
    name = text.decode("utf-8", "replace")
    if "|" not in name and "\\" not in name:
        return Symbol(name.upper())
    pieces = re.findall(r"\|((?:[^|\\]|\\.)*)\||(\\.)|([^|\\]+)", name, re.DOTALL)
    return Symbol("".join(_unescaped(barred + escaped) + bare.upper() for barred, escaped, bare in pieces))


def unquoted(literal: bytes) -> str:
    """Return the text of a string literal. Bytes that are not UTF-8 become U+FFFD."""
    return _unescaped(literal[1:-1].decode("utf-8", "replace"))


def _unescaped(text: str) -> str:
    """Remove the escapes. In Lisp, a backslash only means "take the next character", so `\\n` is the letter n."""
    return "\\".join([piece.replace("\\", "") for piece in text.split("\\\\")])


def is_keyword(node: Node) -> bool:
    return isinstance(node.value, Symbol) and node.value.name.startswith(":")


def items_of(node: Node | None) -> list[Node]:
    return node.value if node and isinstance(node.value, list) else []


def properties(items: list[Node]) -> dict[str, Node]:
    """Return a property list as a dict, without the colons. If a key is repeated, the first counts, as for `getf`."""
    pairs = reversed(list(zip(items[::2], items[1::2], strict=False)))
    return {key.value.name.removeprefix(":"): value for key, value in pairs if isinstance(key.value, Symbol)}


def text_of(node: Node | None) -> str | None:
    return node.value if node and isinstance(node.value, str) else None


def integer_of(node: Node | None) -> int | None:
    return node.value if node and isinstance(node.value, int) else None
