"""The healing steps that a layout can name in `heals`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from zlib import crc32

from convdoctor.hostkit import healing
from convdoctor.hostkit.healing import HealingStep
from convdoctor.model.messages import Part

_USUAL_ID = re.compile(r"[\w-]{0,40}", re.ASCII)


def _with_usual_id(part: Part) -> Part:
    if part.kind not in ("call", "result") or _USUAL_ID.fullmatch(part.id):
        return part
    return healing.with_id(part, f"call_{crc32(ascii(part.id).encode()):08x}")


HEALING_STEPS: Mapping[str, HealingStep] = {
    "answer-open-calls": healing.answer_open_calls("No result."),
    "drop-blank-text": healing.drop_blank_text,
    "drop-open-calls": healing.drop_open_calls,
    "drop-orphan-results": healing.drop_orphan_results,
    "drop-repeated-results": healing.drop_repeated_results,
    "drop-unsigned-reasoning": healing.drop_unsigned_reasoning,
    "move-late-results": healing.move_late_results,
    "replace-bad-arguments": healing.replace_bad_arguments(),
    "replace-bad-call-ids": healing.each_part(_with_usual_id),
}
