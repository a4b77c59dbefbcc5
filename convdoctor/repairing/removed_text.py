"""The gate's check that needs no reader: every string of text that a patch takes out is in the diff.

A host's reader cannot vouch for its own writer, since they share their mistakes. This looks at the raw bytes and cells.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from convdoctor.model.changes import Change, CopyNote, Patch
from convdoctor.model.records import Json
from convdoctor.model.repairs import Difference
from convdoctor.repairing.gate import GateRefusal
from convdoctor.stores.database import RowRecord
from convdoctor.syntax.jsontext import try_loads

_LITERAL = r'(?s)"((?:[^"\\]++|\\.)*+)"(\s*:(?![A-Z]))?'
_NOT_TEXT = r"[\w.:+|/=-]{0,128}|\d{4}-\d\d-\d\d[ T][\d:.+Z-]+"
"""Matches ids, names, roles and times."""


def unshown_text(patches: Sequence[Patch], changes: Sequence[Change], shown: Iterable[Difference]) -> list[str]:
    """Return the text that goes with the records being changed, and that the diff must still show.

    Raises `GateRefusal` for text that goes from any other record, unless the patch declares it as bookkeeping.
    """
    known = _strings([[patch.after for patch in patches], [difference.before for difference in shown]])
    originals = (patch for patch in patches if not isinstance(patch.note, CopyNote))
    lost = {text: patch for patch in originals for text in _each_string(patch.before) if text not in known}
    lost = {text: patch for text, patch in lost.items() if not re.fullmatch(_NOT_TEXT, text) and text.strip()}
    if undeclared := {text for text, patch in lost.items() if not patch.is_bookkeeping}:
        records = {change.record.origin for change in changes}
        if undeclared - _strings([[r.value, r.row if isinstance(r, RowRecord) else r.verbatim(())] for r in records]):
            raise GateRefusal("it would take text out of a record that the fix does not name")
    return list(lost)


def _strings(value: Json) -> set[str]:
    return set(_each_string(value))


def _each_string(value: Json) -> Iterator[str]:
    """Yield the string values at any depth, those inside JSON text, Lisp text and MessagePack too. Keys are no text."""
    pending = [value]
    for item in pending:
        if isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item
        elif isinstance(item, bytes):
            pending.append(_decoded(item))
        elif isinstance(item, str):
            inner = try_loads(item.removeprefix("\0json:")) if item[:1] in '[{"\0' else None
            if isinstance(inner, dict | list | str):
                pending.append(inner)
            else:
                yield item


def _decoded(raw: bytes) -> Json:
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        if (unpacked := _unpacked(raw)) is not None:
            return unpacked
        text = raw.decode("utf-8", "replace")
    if isinstance(value := try_loads(text), dict | list | str):
        return value
    literals = (literal for literal, is_key in re.findall(_LITERAL, text) if not is_key)
    return [try_loads(f'"{literal}"', re.sub(r"(?s)\\(.)", r"\1", literal)) for literal in literals]


def _unpacked(raw: bytes) -> Json:
    import ormsgpack

    try:
        return ormsgpack.unpackb(raw, ext_hook=lambda _, data: data, option=ormsgpack.OPT_NON_STR_KEYS)
    except (ValueError, TypeError):
        return None
