"""What newer versions mend in single blocks before they send them."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Sequence

from convdoctor.hosts.claude_code.log import LONGEST_NAME, Entry
from convdoctor.model.messages import Part
from convdoctor.model.records import Json

NO_CONTENT = "(no content)"


def mend_blocks(entries: Sequence[Entry], with_surrogates: Collection[Part], model: str | None) -> None:
    for entry in entries:
        parts = entry.parts
        if not parts:
            if parts is not None and entry.kind == "assistant":
                entry.parts = [Part("text", content=NO_CONTENT)] if entry.value["message"]["content"] == [] else []
            continue
        mended = []
        for part in parts:
            kind = part.kind
            if kind == "opaque" and not isinstance(part.content, dict):
                continue
            if kind == "reasoning" and entry.model and entry.model != model:
                continue
            if with_surrogates and part in with_surrogates:
                part = _well_formed_part(part)
            mended.append(_mended_call(part) if kind == "call" else _mended_result(part) if kind == "result" else part)
        if mended != parts:
            entry.parts = mended


def _mended_call(call: Part) -> Part:
    if not call.is_shed and not isinstance(call.content, dict):
        raw = json.dumps(call.content, ensure_ascii=False, separators=(",", ":"))
        call = call.sent_as(content={"__unparsedToolInput": {"raw": raw, "len": len(raw)}})
    return call.sent_as(name=call.name[:LONGEST_NAME]) if len(call.name) > LONGEST_NAME else call


def _mended_result(result: Part) -> Part:
    if result.failed and any(child.kind != "text" for child in result.children):
        notice = Part("text", content="This tool call failed.\n")
        return result.sent_as(failed=False, children=[notice, *result.children])
    if not result.is_shed and not isinstance(result.content, str | None):
        return result.sent_as(content=json.dumps(result.content, ensure_ascii=False, separators=(",", ":")))
    return result


def _well_formed_part(part: Part) -> Part:
    fields = {name: _well_formed(getattr(part, name)) for name in ("content", "id", "name", "extra")}
    return part.sent_as(children=list(map(_well_formed_part, part.children)), **fields)


def _well_formed(value: Json) -> Json:
    return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False)))
