"""Rebuilding a request from the allow-list. Every other string is replaced by one that has only its shape."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import count

from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE
from convdoctor.model.records import Json
from convdoctor.reproducing import vocabulary as allowed
from convdoctor.reproducing.blank_media import blank_for
from convdoctor.syntax.jsontext import SURROGATE

_LONGEST_SHAPE = 300
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89abAB]\w\w(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]\w\w)\\u[dD][c-fC-F]")


class Detail(IntEnum):
    """How much of the sizes is kept. The least that shows the fault is used."""

    NONE = 0
    MEASUREMENTS = 1
    LENGTHS = 2


class Scrubber:
    """Replaces strings. Equal ids and names get equal stand-ins, and different ones get different stand-ins."""

    def __init__(self, detail: Detail) -> None:
        self._detail = detail
        self.stand_ins: dict[str, str] = {}
        self._taken: set[str] = set()

    def request(self, body: dict[str, Json]) -> dict[str, Json]:
        model = {key: public_model(body[key]) for key in ("model", "modelId") if key in body}
        kept = (key for key in body if key in allowed.SETTINGS)
        return model | {key: self._value(body[key], "content" if key == "input" else key) for key in kept}

    def _value(self, value: Json, key: str) -> Json:
        if isinstance(value, str):
            return self._string(value, key)
        if isinstance(value, dict | list) and key in allowed.FREE_KEYS:
            return self._free(value, key)
        if isinstance(value, list):
            return [self._value(item, key) for item in value]
        if isinstance(value, dict):
            is_binary = value.get("type") != "text"  # a plain-text document has `data` too
            return {
                self._key(name): self._value(item, name if is_binary or name != "data" else "text")
                for name, item in value.items()
            }
        is_kept = value is None or isinstance(value, bool) or (type(value) is int and key in allowed.NUMBER_KEYS)
        return value if is_kept else 0

    def _key(self, name: str) -> str:
        return name if name in allowed.KEYS else self.stand_ins.setdefault(name, f"key_{len(self.stand_ins) + 1}")

    def _free(self, value: dict[str, Json] | list[Json], key: str) -> Json:
        if key in ("input_schema", "parameters", "inputSchema"):
            return {"json": {"type": "object"}} if key == "inputSchema" else {"type": "object"}
        text = json.dumps(value, ensure_ascii=False, default=str)
        filler = [self._text(text)] if self._detail == Detail.LENGTHS or SURROGATE.search(text) else []
        return filler if isinstance(value, list) else dict.fromkeys(["key"] * len(filler), *filler)

    def _string(self, text: str, key: str) -> str:
        if not text.strip():
            return text and " "
        if key in allowed.LABEL_KEYS:
            return text if text in allowed.LABELS else self._shape(text)
        if key in allowed.MEDIA_TYPE_KEYS:
            return _media_type(text)
        if key in allowed.ID_KEYS or key in allowed.NAME_KEYS:
            return self._shape(text)
        if key in allowed.SIGNATURE_KEYS:
            opening = "gAAAA" * text.startswith("gAAAA")
            return text if text == GEMINI_PLACEHOLDER_SIGNATURE else f"{opening}c2lnbmF0dXJl"
        if key in allowed.URL_KEYS or key in allowed.BINARY_KEYS:
            return self._media(text, key)
        return self._arguments(text) if key in ("arguments", "input", "args") else self._text(text)

    def _text(self, text: str) -> str:
        marks = "\ud83d" * bool(SURROGATE.search(text)) + "\0" * ("\0" in text) + " " * text[-1].isspace()
        return "text".ljust(len(text) - len(marks) if self._detail == Detail.LENGTHS else 0, "x") + marks

    def _shape(self, text: str) -> str:
        """Keep a known prefix, the length and the separators. Replace letters and digits with a serial number."""
        if text not in self.stand_ins:
            prefix = found[0] if (found := allowed.ID_PREFIX.match(text)) else ""
            pattern = re.sub(r"[^-_.:|/ #]", "?", re.sub("[A-Za-z0-9]", "#", text.replace("#", "?")[len(prefix) :]))
            numbered = (prefix + _numbered(pattern[:_LONGEST_SHAPE], number) for number in count(len(self._taken) + 1))
            self.stand_ins[text] = next(candidate for candidate in numbered if candidate not in self._taken)
            self._taken.add(self.stand_ins[text])
        return self.stand_ins[text]

    def _arguments(self, text: str) -> str:
        try:
            value = json.loads(text, parse_constant=int)
        except (ValueError, RecursionError):
            return _invalid_json_like(text)
        if _ESCAPED_SURROGATE.search(text) and isinstance(value, dict):
            return '{"key": "\\ud83d"}'
        stand_in = self._free(value, "") if isinstance(value, dict | list) else self._value(value, "")
        return json.dumps(stand_in, ensure_ascii=False)

    def _media(self, text: str, key: str) -> str:
        if key in allowed.URL_KEYS and not text.startswith("data:"):
            scheme = re.match(r"(https?|s3|gs|file)://", text)
            return f"{scheme[0] if scheme else ''}example.invalid/{self._shape(text[-12:]).replace('?', 'x')}"
        found = re.match(r"data:([^,;]{0,200})[^,]{0,200},", text)
        opening = f"data:{_media_type(found[1])};base64," if found else ""
        data = text[found.end() if found else 0 :]
        return opening + blank_for(data, self._detail >= Detail.MEASUREMENTS, self._detail >= Detail.LENGTHS)


def _media_type(text: str) -> str:
    if text in allowed.MEDIA_TYPES or not text:
        return text
    kind = text.partition("/")[0]
    return f"{kind if kind in ('image', 'audio', 'video', 'text') else 'application'}/x-other"


def _numbered(pattern: str, number: int) -> str:
    """Replace each # in `pattern`: the last ones with the number, and the others with x."""
    digits = str(number).rjust(pattern.count("#"), "x")
    filling = iter(digits)
    return re.sub("#", lambda _: next(filling), pattern) + "".join(filling)


def _invalid_json_like(text: str) -> str:
    """Return the text's punctuation, if that is short and is still not JSON."""
    skeleton = re.sub(r'[^{}\[\]":,\\\n]+', "x", text.replace(" ", ""))
    try:
        json.loads(skeleton)
    except (ValueError, RecursionError):
        if len(skeleton) <= 80:
            return skeleton
    return '{"x":"x'


def public_model(name: Json) -> str:
    """Keep the parts of a model's name that are public words or version numbers. A fine-tune's own name is removed."""

    def public(word: re.Match[str]) -> str:
        pieces = re.findall(r"[a-z]+|\d+", word[0].lower())
        is_public = all(re.fullmatch(r"\d{1,4}|20\d{6}", piece) or piece in allowed.MODEL_WORDS for piece in pieces)
        return word[0] if is_public and len(pieces) <= 3 else "x"

    return re.sub("[A-Za-z0-9]+", public, re.sub("[^A-Za-z0-9./:_-]", "-", str(name)[:100]))


def strings_in(value: Json) -> Iterator[str]:
    """Yield all the strings in a value, including its keys."""
    pending = [value]
    for item in pending:
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict | list):
            pending += [*item, *item.values()] if isinstance(item, dict) else item
