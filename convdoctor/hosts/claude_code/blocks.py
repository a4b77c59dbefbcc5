"""How Claude Code mends single blocks before it sends them."""

from __future__ import annotations

import json
from collections.abc import Collection

from convdoctor.hosts.claude_code.branch import Branch
from convdoctor.hosts.claude_code.log import LONGEST_NAME, Entry
from convdoctor.hosts.claude_code.versions import Version
from convdoctor.model.messages import Part
from convdoctor.model.records import Json
from convdoctor.syntax.jsontext import SURROGATE

NO_CONTENT = "(no content)"


def with_mended_blocks(
    branch: Branch, with_surrogates: Collection[Part], model: str | None, version: Version
) -> Branch:
    """Mend or drop each faulty block. `model` is the one that the next request goes to."""
    new_parts = {}
    for entry in branch.entries_to_heal:
        if entry.parts:
            mended = _mended_parts(entry, with_surrogates, model, version)
            if mended != entry.parts:
                new_parts[entry] = mended
        elif _is_stored_as_empty_reply(entry) and version.does("fills-empty-replies"):
            new_parts[entry] = [Part("text", content=NO_CONTENT)]
    return branch.with_parts(new_parts)


def _is_stored_as_empty_reply(entry: Entry) -> bool:
    return entry.kind == "assistant" and entry.parts is not None and entry.value["message"]["content"] == []


def _mended_parts(entry: Entry, with_surrogates: Collection[Part], model: str | None, version: Version) -> list[Part]:
    mended = []
    for part in entry.parts or ():
        kind = part.kind
        if kind == "opaque" and not isinstance(part.content, dict) and version.does("skips-non-blocks"):
            continue
        if kind == "reasoning" and entry.model and entry.model != model and version.does("drops-foreign-thinking"):
            continue
        if part in with_surrogates and version.does("mends-surrogates"):
            part = _well_formed_part(part)
        if kind == "call":
            part = _mended_call(part, version)
        elif kind == "result":
            part = _mended_result(part, version)
        mended.append(part)
    return mended


def _mended_call(call: Part, version: Version) -> Part:
    if not call.is_unloaded and not isinstance(call.content, dict) and version.does("wraps-input"):
        raw = json.dumps(call.content, ensure_ascii=False, separators=(",", ":"))
        call = call.sent_as(content={"__unparsedToolInput": {"raw": raw, "len": len(raw)}})
    is_cut = len(call.name) > LONGEST_NAME and version.does("cuts-names")
    return call.sent_as(name=call.name[:LONGEST_NAME]) if is_cut else call


def _mended_result(result: Part, version: Version) -> Part:
    if result.failed and any(child.kind != "text" for child in result.children):
        if version.does("keeps-failed-media"):
            notice = Part("text", content="This tool call failed.\n")
            return result.sent_as(failed=False, children=[notice, *result.children])
        if version.does("mends-failed-results"):
            return result.sent_as(children=[child for child in result.children if child.kind == "text"])
    if not result.is_unloaded and not isinstance(result.content, str | None) and version.does("reads-object-output"):
        return result.sent_as(content=json.dumps(result.content, ensure_ascii=False, separators=(",", ":")))
    return result


def _well_formed_part(part: Part) -> Part:
    fields = {name: _well_formed(getattr(part, name)) for name in ("content", "id", "name", "extra")}
    return part.sent_as(children=list(map(_well_formed_part, part.children)), **fields)


def _well_formed(value: Json) -> Json:
    return json.loads(SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
