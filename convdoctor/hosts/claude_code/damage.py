"""Faults of the transcript itself: broken links, damaged lines and ill-shaped records."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from convdoctor.hosts.claude_code.chain import Break, Chain
from convdoctor.hosts.claude_code.log import CONTENT, BadLine, Entry
from convdoctor.hosts.json_log import line_damage
from convdoctor.model.changes import Change, Cut, Moved, Put
from convdoctor.model.conversation import Damage, Effect
from convdoctor.model.edits import Fix, Mend, Set
from convdoctor.model.messages import Part
from convdoctor.model.records import Json, Steps, dig

_CONTENT: Steps = ("message", "content")
_LINKED = b'"parentUuid"'


def damage_of(chain: Chain, is_running: Callable[[], object]) -> list[Damage]:
    """Links come first: a garbled line may be all that tells where one led, so it is quarantined after."""
    lines = [bad for bad in reversed(chain.log.bad_lines) if _matters(bad, chain)]
    damaged = [_line(bad, is_running) for bad in lines]
    # A link to a record on a damaged line is cured by mending that line.
    hidden = {str(v.get("uuid")): found.fix for bad, found in zip(lines, damaged, strict=True) for v in bad.unread}
    links = [_link(broken, chain, hidden.get(broken.entry.parent or "")) for broken in reversed(chain.breaks)]
    return [*links, *damaged, *_stale_list(chain), *_ill_shaped(chain)]


def _matters(bad: BadLine, chain: Chain) -> bool:
    """What lies before a compaction is dead, unless the compaction meant to preserve it."""
    since = chain.start if chain.compacted else 0
    return bad.record.offset >= since or any(value.get("uuid") in chain.stale for value in bad.unread)


def _line(bad: BadLine, is_running: Callable[[], object]) -> Damage:
    if bad.found.kind == "torn":
        return line_damage(bad.record, bad.found, "harmless" if is_running() else "lossy")
    read = len(bad.found.records) - len(bad.unread)
    raw = bad.record.raw
    loses = raw.count(_LINKED) > sum(_LINKED in text for text in bad.found.records[:read]) or b"\0" in raw
    return line_damage(bad.record, bad.found, "lossy" if loses else "harmless")


def _link(broken: Break, chain: Chain, mending: Fix | None) -> Damage:
    entry, parent = broken.entry, broken.parent
    description = f"link it to the record on line {parent.locate().line}" if parent else "make it the first record"
    fix = mending or _fix(description, Put(entry, ("parentUuid",), parent.uuid if parent else None))
    effect: Effect = "lossy"
    outcome = "the host sends nothing that comes before it"
    if broken.kind == "cycle" and not chain.version.heals:
        effect, outcome = "fatal", "the host hangs when it resumes"
    elif broken.bridged or parent is None:
        effect, outcome = "harmless", "this version of the host copes"
    problem = "links back into its own chain" if broken.kind == "cycle" else "links to one that cannot be found"
    return Damage(broken.kind, effect, entry.locate(("parentUuid",)), f"this record {problem}; {outcome}", fix)


def _stale_list(chain: Chain) -> Iterator[Damage]:
    boundary = chain.boundary
    if not chain.stale or boundary is None:
        return
    path, value = ("compactMetadata", "preservedMessages"), boundary.value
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


def _ill_shaped(chain: Chain) -> Iterator[Damage]:
    heals = chain.version.heals
    for entry in chain.sent:
        if entry.parts is None:
            if entry.slot and entry.kind != "error":
                yield _no_content(entry, heals)
            continue
        for part in entry.parts:
            if part.kind == "result":
                if not part.is_shed and not isinstance(part.content, str | None):
                    yield _no_output(entry, part, heals)
            elif part.kind == "opaque" and not isinstance(part.content, dict):
                yield _no_block(entry, part, heals)
            elif part.path is CONTENT and entry.kind == "assistant" and not heals:
                fix = _fix("make it a text block", Put(entry, _CONTENT, [_text_block(entry, _CONTENT)]))
                yield _malformed(entry, _CONTENT, "the reply is a string, not a list of blocks", fix, heals, False)


def _no_content(entry: Entry, heals: bool) -> Damage:
    content = dig(entry.value, _CONTENT)
    if isinstance(content, dict) and "type" in content:
        fix = _fix("put the block in a list", Put(entry, _CONTENT, [Moved(entry, _CONTENT)]))
    else:
        fix = _fix("move the record to the quarantine", Cut(entry, ()))
    return _malformed(entry, _CONTENT, "the message's content is neither text nor a list", fix, heals, bool(content))


def _no_block(entry: Entry, part: Part, heals: bool) -> Damage:
    path, is_text = ("message", *part.path), isinstance(part.content, str) and not part.blank
    if is_text:
        fix = _fix("make it a text block", Put(entry, path, _text_block(entry, path)))
    else:
        fix = _fix("move it to the quarantine", Cut(entry, path))
    return _malformed(entry, path, "this item of the content is not a block", fix, heals, is_text)


def _no_output(entry: Entry, result: Part, heals: bool) -> Damage:
    path = ("message", *result.path, "content")
    fix = Fix(
        "store the same JSON as text", lambda: [Set(result, "content", entry.verbatim(path).decode("utf-8", "replace"))]
    )
    outcome = "has to turn it into text each time" if heals else "cannot resume the conversation"
    message = f"the tool's output is neither text nor a list, so the host {outcome}"
    return Damage("malformed", "lossy" if heals else "fatal", entry.locate(path), message, fix)


def _malformed(entry: Entry, path: Steps, problem: str, fix: Fix, heals: bool, loses: bool) -> Damage:
    effect: Effect = "fatal" if not heals else "lossy" if loses else "harmless"
    outcome = "leaves it out" if heals else "cannot resume the conversation"
    return Damage("malformed", effect, entry.locate(path), f"{problem}, so the host {outcome}", fix)


def _text_block(entry: Entry, path: Steps) -> Json:
    return {"type": "text", "text": Moved(entry, path)}


def _fix(description: str, *changes: Change) -> Fix:
    return Fix(description, [Mend(changes=changes)])
