"""Rebuilding a provider's error from the allow-list. It may quote the conversation, or name the user's account."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cache

from convdoctor.reproducing import vocabulary as allowed
from convdoctor.rules import all_rules
from convdoctor.support.masking import masked

_GAP = "…"
_LONGEST = 2000
_ADDRESS = (
    r"(?<![\w.])(?:[a-z]+://|arn:|[A-Za-z]:\\|~?/(?!(?:messages|input|contents)/\d)(?=\w+/))[^\s'\"`]+|[\w.+-]+@[\w.-]+"
)
_TERM = r"[^\s!\"#$%&'()*+,/:;<=>?@\[\\\]^`{|}~…]+"
"""A run of characters between spaces and punctuation, such as `messages.3.tool_use`. It is kept or removed whole."""
_LETTERS = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"

_NUMBER = r"\d{1,3}(?:,\d{3}){1,3}|\d{1,10}(?:\.\d{1,2})?"
_INDEX = r"(?:messages?|input|contents?|parts|tools|tool_calls|system|output|summary)(?:\.?\['?|[./]|['\"], ?)\d{1,4}"
_STATUS = r"(?:^|\b(?:code|status|error|http)\W{1,5})[45]\d\d|\b[45]\d\d(?= bad request)"
_MEASURE = (
    r"(?:\b(?:index|position|line|column|char|length|limit|max|maximum|minimum|exceeds?|allowed|count|than|least|most"
    rf"|bytes|tokens|size|window)(?: is| of| only){{0,2}}[ :(]{{1,3}}|> ?)(?:{_NUMBER})"
    rf"|(?<![\d,.-])(?<!\d )(?:{_NUMBER})(?:x\d{{1,5}})?(?= ?(?:>|(?:input |pdf )?"
    r"(?:tokens|bytes|[kmg]i?b|px|pixels|patches|pages|images|documents|blocks|characters|maximum)\b))"
)
_PUBLIC_NUMBER = rf"(?i)(?:{_INDEX}|{_STATUS}|{_MEASURE}|(?<=be )0)(?!\d|[ -]\d)"
"""A number stays only as a status, an index into the request, or a size."""


def renumbered(error: str, old: int | None, new: int | None) -> str:
    """Return with the index that its message has after the cut."""
    if old is None or new is None:
        return error
    index = rf"((?:messages?|input|contents)\W{{1,4}}|(?:index|position) ){old}\b"
    return re.sub(index, lambda found: f"{found[1]}{new}", error)


def without_content(error: str, stored: Iterable[str], stand_ins: Mapping[str, str]) -> str:
    """Keep the words that providers use and the numbers that locate or measure. Ids and names get their stand-ins."""
    error = re.sub(r"\\+[nrt]", " ", masked(error)[:_LONGEST])
    error = re.sub(r"\\+u00([2-7][0-9a-fA-F])", lambda escape: chr(int(escape[1], 16)), error)
    error = re.sub(_ADDRESS, _GAP, error)
    known = sorted((text for text in stand_ins if text in error and not _is_word(text)), key=len, reverse=True)
    pieces = re.split(rf"(?<![^\W_])({'|'.join(map(re.escape, known))})(?![^\W_])", error) if known else [error]
    quoted = _quoted_words(error, stored)
    return "".join(stand_ins[piece] if index % 2 else _allowed(piece, quoted) for index, piece in enumerate(pieces))


def _allowed(text: str, quoted: set[str]) -> str:
    numbers = {offset for found in re.finditer(_PUBLIC_NUMBER, text) for offset in range(*found.span())}

    def kept(term: re.Match[str]) -> str:
        rest = "".join(" " if c.isdigit() and at in numbers else c for at, c in enumerate(term[0], term.start()))
        words = re.findall(r"[^ ._-]+", rest)
        is_public = all(map(_is_word, words)) and quoted.isdisjoint(re.findall(r"[^\W_]+", term[0]))
        return term[0] if is_public else _GAP

    # One mark stands for a whole run, so that the number of hidden words does not show either.
    return re.sub(rf"{_GAP}(?:[\s\\,]*{_GAP})+", _GAP, re.sub(_TERM, kept, text))


def _is_word(text: str) -> bool:
    """Tell whether the allow-list has this word, or each part of one such as `BadRequestError`."""
    if text.lower() in _words():
        return True
    parts = re.findall(_LETTERS, text)
    return "".join(parts) == text and all(len(part) > 1 and part.lower() in _words() for part in parts)


def _quoted_words(error: str, stored: Iterable[str]) -> set[str]:
    """Find the allowed words that the error takes from the conversation: three in a row, or a long number."""
    words = re.findall(r"[^\W_]+", error)
    runs = {tuple(words[start : start + 3]) for start in range(len(words) - 2)}
    phrases = {run: r"[\W_]{1,8}".join(run) for run in runs if all(map(_is_word, run))}
    numbers = {word for word in words if word.isdecimal() and len(word) > 4}
    quoted: set[str] = set()
    for text in stored:
        if error[-30:] not in text:  # people paste the error into the conversation
            quoted.update(number for number in numbers if re.search(rf"{number}(?!\w)(?<!\w{number})", text))
            quoted.update(word for run, pattern in phrases.items() if re.search(pattern, text) for word in run)
    return quoted


@cache
def _words() -> frozenset[str]:
    said = [pattern for rule in all_rules() for pattern in rule.errors]
    text = " ".join([*said, *allowed.KEYS, *allowed.LABELS, *allowed.MEDIA_TYPES])
    words = re.findall(r"[a-z][a-z0-9]+", text.lower()) + re.findall(r"[a-z]{2,}", text)
    return allowed.ERROR_WORDS.union(words, map(str.lower, allowed.KEYS))
