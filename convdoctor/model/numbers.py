"""JSON numbers that keep every digit when they are shown, exported or written back."""

from __future__ import annotations

import json
import math
import os
import re
from typing import Any

import orjson

from convdoctor.model.records import Json


class ExactNumber(float):
    """A number with more digits than a float holds. It is written as it was stored."""

    text: str

    def __new__(cls, text: str) -> ExactNumber:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[type[ExactNumber], tuple[str]]:
        return ExactNumber, (self.text,)


def exact_float(text: str) -> float:
    number = float(text)
    return ExactNumber(text) if (len(text) > 16 and repr(number) != text) or math.isinf(number) else number


def to_text(value: Json, ensure_ascii: bool = False, **layout: Any) -> str:
    """Serialise like `json.dumps`, but keep every digit of an `ExactNumber`."""
    try:
        orjson.dumps(value, default=_reject_exact_number)
    except TypeError:
        mark = os.urandom(8).hex()
        text = json.dumps(_marked(value, mark), ensure_ascii=ensure_ascii, default=str, **layout)
        return re.sub(rf'"{mark}([^"]+)"', r"\1", text)
    return json.dumps(value, ensure_ascii=ensure_ascii, default=str, **layout)


def _reject_exact_number(value: object) -> None:
    if isinstance(value, ExactNumber):
        raise TypeError


def _marked(value: Json, mark: str) -> Json:
    """Replace each exact number with a marked string, because the standard encoder cannot write raw text."""
    if isinstance(value, dict):
        return {key: _marked(item, mark) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_marked(item, mark) for item in value]
    return mark + value.text if isinstance(value, ExactNumber) else value
