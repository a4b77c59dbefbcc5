"""Faults of the transcript file itself: broken links, damaged lines and malformed records."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator

from msgspec import Struct

from convdoctor.hostkit.json_log import line_damage
from convdoctor.hosts.claude_code.chain import Break, Chain
from convdoctor.hosts.claude_code.log import CONTENT, BadLine, Entry
from convdoctor.hosts.claude_code.writing import patches_for
from convdoctor.model.changes import Change, Cut, Moved, Put
from convdoctor.model.conversation import Damage, Effect
from convdoctor.model.edits import AsText, Drop, Fix, Mend, Set
from convdoctor.model.messages import Part
from convdoctor.model.records import JsonPath, dig

_CONTENT: JsonPath = ("message", "content")
_LINKED = b'"parentUuid"'


def damage_of(chain: Chain, is_running: Callable[[], object]) -> list[Damage]:
    bad_lines = [bad for bad in reversed(chain.log.bad_lines) if _is_in_live_history(bad, chain)]
    orphans = _by_missing_parent(chain) if bad_lines else {}
    in_lines = []
    fix_by_uuid: dict[str, Fix | None] = {}  # A link to a record on a damaged line is repaired with that line.
    for bad in bad_lines:
        damage = _line_damage(bad, chain, is_running)
        uuids = [str(value.get("uuid")) for value in bad.unread]
        links = None if bad.found.records else _links_of_garbled(bad, chain)
        if links and links.uuid in orphans:
            damage = damage._replace(fix=_relink_around(bad, orphans.pop(links.uuid), links.parent, chain))
            uuids = [links.uuid]
        in_lines.append(damage)
        fix_by_uuid |= dict.fromkeys(uuids, damage.fix)
    in_links = [_link_damage(each, chain, fix_by_uuid.get(each.entry.parent or "")) for each in reversed(chain.breaks)]
    return [*in_links, *in_lines, *_stale_list(chain), *_malformed_records(chain)]


def _is_in_live_history(bad: BadLine, chain: Chain) -> bool:
    """Tell whether a damaged line matters. One before a compaction does not, unless the compaction preserves it."""
    since = chain.start if chain.compacted else 0
    return bad.record.offset >= since or any(value.get("uuid") in chain.stale for value in bad.unread)


def _line_damage(bad: BadLine, chain: Chain, is_running: Callable[[], object]) -> Damage:
    if bad.found.kind == "torn":
        return line_damage(bad.record, bad.found, "harmless" if is_running() else "lossy")
    read = len(bad.found.records) - len(bad.unread)
    raw = bad.record.raw
    # The host often writes a record again that it could not read back.
    copies = sum("parentUuid" in value and str(value.get("uuid")) in chain.log.entries for value in bad.unread)
    loses = raw.count(_LINKED) > copies + sum(_LINKED in text for text in bad.found.records[:read]) or b"\0" in raw
    return line_damage(bad.record, bad.found, "lossy" if loses else "harmless")


def _by_missing_parent(chain: Chain) -> dict[str, list[Entry]]:
    orphans: dict[str, list[Entry]] = {}
    for entry in chain.in_file_order:
        if entry.parent and entry.parent not in chain.log.entries and entry.uuid not in chain.relinked:
            orphans.setdefault(entry.parent, []).append(entry)
    return orphans


class _Links(Struct, frozen=True):
    uuid: str
    parent: str


def _links_of_garbled(bad: BadLine, chain: Chain) -> _Links | None:
    """Recover the uuid of a garbled record and that of its parent.

    Its own uuid comes late in the line. If that part is lost, the next record names it as its parent.
    """
    own, parent = (re.search(rb'"%s": ?"([\w-]+)"' % key, bad.record.raw) for key in (b"uuid", b"parentUuid"))
    entries = chain.in_file_order
    following = bisect_right(entries, bad.record.offset, key=lambda entry: entry.offset)
    uuid = None
    if own:
        uuid = own[1].decode()
    elif following < len(entries):
        uuid = entries[following].parent
    earlier = chain.log.entries.get(parent[1].decode()) if parent else None
    return _Links(uuid, earlier.uuid) if uuid and earlier and earlier.offset < bad.record.offset else None


def _relink_around(bad: BadLine, children: list[Entry], parent: str, chain: Chain) -> Fix:
    """Relink a damaged line's children to its parent, since nothing else tells which branch they belong to."""

    def edits() -> list[Mend]:
        relinks = patches_for(chain, [Put(child, ("parentUuid",), parent) for child in children])
        noted = (
            patch._replace(note="the record after a garbled line is linked to that line's parent") for patch in relinks
        )
        return [Mend([bad.record.replaced(b""), *noted])]

    return Fix("move the line to the quarantine, and link what followed it to its parent", edits)


def _link_damage(broken: Break, chain: Chain, line_fix: Fix | None) -> Damage:
    entry = broken.entry
    parent = broken.parent
    description = f"link it to the record on line {parent.locate().line}" if parent else "make it the first record"
    fix = line_fix or _fix(description, Put(entry, ("parentUuid",), parent.uuid if parent else None))
    effect: Effect = "lossy"
    outcome = "the host sends nothing that comes before it"
    if broken.kind == "cycle" and not chain.version.does("survives-cycles"):
        effect = "fatal"
        outcome = "the host hangs when it resumes"
    elif broken.bridged or parent is None:
        effect = "harmless"
        outcome = "this version of the host loses nothing by it"
    problem = "links back into its own chain" if broken.kind == "cycle" else "links to one that cannot be found"
    return Damage(broken.kind, effect, entry.locate(("parentUuid",)), f"this record {problem}; {outcome}", fix)


def _stale_list(chain: Chain) -> Iterator[Damage]:
    boundary = chain.boundary
    if not chain.stale or boundary is None:
        return
    path = ("compactMetadata", "preservedMessages")
    value = boundary.value
    cuts = [
        Cut(boundary, (*path, key, index))
        for key in ("uuids", "allUuids")
        if isinstance(listed := dig(value, (*path, key)), list)
        for index, uuid in enumerate(listed)
        if uuid in chain.stale
    ]
    on_bad_line = any(v.get("uuid") in chain.stale for bad in chain.log.bad_lines for v in bad.unread)
    message = "the compaction preserves a record that cannot be found, so the host sends none that it preserves"
    fix = None if on_bad_line else _fix("take the missing record off the list", *cuts)
    yield Damage("dangling", "lossy", boundary.locate(path), message, fix)


def _malformed_records(chain: Chain) -> Iterator[Damage]:
    version = chain.version
    for entry in chain.entries_to_heal:
        if entry.parts is None:
            if entry.slot and entry.kind != "error" and not version.is_newer_than_known:
                yield _no_content(entry, version.does("skips-null-content"))
            continue
        for part in entry.parts:
            if part.kind == "result":
                if not part.is_unloaded and not isinstance(part.content, str | None):
                    yield _no_output(entry, part, version.does("reads-object-output"))
            elif part.kind == "opaque" and not isinstance(part.content, dict):
                yield _no_block(entry, part, version.does("skips-non-blocks"))
            elif part.path is CONTENT and entry.kind == "assistant" and not version.does("reads-string-replies"):
                block = {"type": "text", "text": Moved(entry, _CONTENT)}
                fix = _fix("make it a text block", Put(entry, _CONTENT, [block]))
                problem = "the reply is a string, not a list of blocks"
                yield _malformed(entry, _CONTENT, problem, fix, heals=False, loses=False)


def _no_content(entry: Entry, heals: bool) -> Damage:
    content = dig(entry.value, _CONTENT)
    if isinstance(content, dict) and "type" in content:
        fix = _fix("put the block in a list", Put(entry, _CONTENT, [Moved(entry, _CONTENT)]))
    else:
        fix = _fix("move the record to the quarantine", Cut(entry, ()))
    return _malformed(entry, _CONTENT, "the message's content is neither text nor a list", fix, heals, bool(content))


def _no_block(entry: Entry, part: Part, heals: bool) -> Damage:
    path = ("message", *part.path)
    is_text = isinstance(part.content, str) and not part.blank
    if is_text:
        fix = Fix("make it a text block", [AsText(part, part.text)])
    else:
        fix = Fix("move it to the quarantine", [Drop(part)])
    return _malformed(entry, path, "this item of the content is not a block", fix, heals, is_text)


def _no_output(entry: Entry, result: Part, heals: bool) -> Damage:
    path = ("message", *result.path, "content")
    fix = Fix(
        "store the same JSON as text", lambda: [Set(result, "content", entry.verbatim(path).decode("utf-8", "replace"))]
    )
    outcome = "has to turn it into text each time" if heals else "cannot resume, or sends a request that is rejected"
    message = f"the tool's output is neither text nor a list, so the host {outcome}"
    return Damage("malformed", "lossy" if heals else "fatal", entry.locate(path), message, fix)


def _malformed(entry: Entry, path: JsonPath, problem: str, fix: Fix, heals: bool, loses: bool) -> Damage:
    effect: Effect = "fatal"
    outcome = "cannot resume the conversation"
    if heals:
        effect = "lossy" if loses else "harmless"
        outcome = "leaves it out"
    return Damage("malformed", effect, entry.locate(path), f"{problem}, so the host {outcome}", fix)


def _fix(description: str, *changes: Change) -> Fix:
    return Fix(description, [Mend(changes=changes)])
