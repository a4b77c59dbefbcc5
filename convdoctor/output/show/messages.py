"""Laying out the messages. Stored lines are prefixed with a bar, so none can pass for a heading or a finding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby
from typing import NamedTuple

from convdoctor.model.findings import Finding
from convdoctor.model.messages import MEDIA
from convdoctor.model.records import Location
from convdoctor.model.shown import Cut, Entry, Item, ShownConversation
from convdoctor.output.lines import SEVERITY_STYLES, Line, Span
from convdoctor.output.show.summary import finding_details, finding_title, place_of
from convdoctor.support.phrases import count, shortened, size

_ROLE_STYLES = {"user": "bold green", "assistant": "bold magenta"}
_FATES = {"unsent": "not sent", "outside-window": "outside the window"}
_MESSAGE_FOLD, _TOOL_FOLD, _SHORT_FOLD, _LINE_FOLD = (16, 1200), (4, 280), (2, 140), (1, 70)
"""The lines and characters that are shown of a text without `--full`."""
_ATTACHMENTS = 3


def message_lines(transcript: ShownConversation, full: bool) -> Iterator[Line]:
    if transcript.earlier:
        yield from ([], _mark(f"{count(transcript.earlier, 'earlier message')} not shown (--full shows all)"))
    day: date | None = None
    for entry in transcript.entries:
        for cut in entry.cuts:
            yield from ([], _mark(_cut_words(transcript, cut), "yellow"))
        if entry.time and entry.time.date() != day:
            day = entry.time.date()
            yield from ([], _mark(str(day) if transcript.report.has_zoneless_times else f"{day} (UTC)"))
        if entry.items or entry.findings or not entry.cuts:
            yield []
            yield from _Layout(transcript, full).entry(entry)
    if transcript.later:
        yield from ([], _mark(f"{count(transcript.later, 'later message')} not shown"))


def _mark(words: str, style: str = "dim") -> Line:
    return [(f"── {words} ──", style)]


def _cut_words(transcript: ShownConversation, cut: Cut) -> str:
    if cut == "compaction":
        return "compacted: what came before is not sent (see --all)"
    return f"window of {transcript.window}: {count(transcript.outside_window, 'earlier message')} not sent (see --all)"


class _Layout(NamedTuple):
    transcript: ShownConversation
    full: bool

    def entry(self, entry: Entry) -> Iterator[Line]:
        style = _ROLE_STYLES.get(entry.role, "bold") if entry.fate == "sent" else "dim"
        heading: list[Span] = [(shortened(entry.role, 30) or "(no role)", style)]
        if entry.time:
            heading.append((f"  {entry.time:%H:%M:%S}", "dim"))
        heading += place_of(self.transcript, entry.location)
        if entry.fate != "sent":
            heading.append((f"  [{_FATES[entry.fate]}]", "yellow"))
        yield [*heading, ("  ◀ here", "bold yellow")] if entry.sought else heading
        yield from self._items(entry.items, "  ", entry.location, entry.role in ("user", "assistant"))
        if not entry.items:
            yield [("  (empty)", "dim")]
        yield from _findings(entry.findings, "  ")

    def _items(self, items: Sequence[Item], indent: str, above: Location | None, is_dialogue: bool) -> Iterator[Line]:
        for item in _fold_media(items, self.full):
            if isinstance(item, int):
                yield [(f"{indent}… {count(item, 'more attachment')} (--full)", "dim")]
            elif item.kind == "text":
                if not _same_record(item.location, above):
                    yield [(f"{indent}text", "dim"), *place_of(self.transcript, item.location)]
                fold = _LINE_FOLD if item.boilerplate else _MESSAGE_FOLD if is_dialogue else _SHORT_FOLD
                yield from _quoted(item, indent, None if self.full else fold)
                yield from _findings(item.findings, indent)
            else:
                yield from self._block(item, indent, with_place=item.location != above)

    def _block(self, item: Item, indent: str, with_place: bool = True) -> Iterator[Line]:
        yield [indent, *_title(item), *(place_of(self.transcript, item.location) if with_place else ())]
        is_exchange, inner = item.kind in ("call", "result"), indent + "  "
        if item.characters or (is_exchange and not item.media):
            yield from _quoted(item, inner, None if self.full else _TOOL_FOLD if is_exchange else _SHORT_FOLD)
        yield from self._items(item.media, inner, item.location, is_dialogue=False)
        yield from _findings(item.findings, inner)
        if item.result:
            yield from self._block(item.result, indent)


def _fold_media(items: Sequence[Item], full: bool) -> Iterator[Item | int]:
    """Shorten a long run of media without findings to the first few, and say how many more there are."""
    for foldable, alike in groupby(items, lambda item: item.kind in MEDIA and not item.findings and not full):
        run = list(alike)
        folded = foldable and len(run) > _ATTACHMENTS + 1
        yield from run[: _ATTACHMENTS if folded else None]
        if folded:
            yield len(run) - _ATTACHMENTS


def _same_record(ours: Location | None, theirs: Location | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    if theirs.pointer and not f"{ours.pointer}/".startswith(f"{theirs.pointer}/"):
        return False
    # In a JSON document a message's blocks have lines of their own, and its pointer holds its index.
    listed = any(step.isdigit() for step in (theirs.pointer or "").split("/"))
    return (ours.file, ours.key) == (theirs.file, theirs.key) and (ours.line == theirs.line or listed)


def _title(item: Item) -> list[Span]:
    name = shortened(item.name, 80)
    if item.kind in ("call", "server_call"):
        return ["→ ", (name or "(no name)", "bold")]
    if item.kind in ("result", "server_result"):
        return ["← ", ("failed", "bold red") if item.failed else "result"]
    if item.kind in MEDIA:
        pixels = f"{item.pixels[0]}x{item.pixels[1]}" if item.pixels else ""
        facts = (name, shortened(item.media_type, 40), pixels, shortened(item.url, 120) or size(item.bytes))
        return [(f"[{item.kind}: {', '.join(filter(None, facts))}]", "blue")]
    return [("thinking" if item.kind == "reasoning" else f"[{name or 'unknown block'}]", "dim")]


def _quoted(item: Item, indent: str, fold: tuple[int, int] | None) -> Iterator[Line]:
    bar = (f"{indent}│ ", "dim")
    if not item.text.strip():
        yield [bar, ("(only whitespace)" if item.characters else "(empty)", "dim")]
        return
    text = item.text.rstrip()
    shown = "\n".join(text[: fold[1]].split("\n")[: fold[0]]) if fold else text
    lines = shown.split("\n")
    for line in lines:
        yield [bar, line.removesuffix("\r").expandtabs(4)] if line else [(f"{indent}│", "dim")]
    if len(shown) < len(text) or len(item.text) < item.characters:
        more = item.lines - len(lines)
        rest = count(more, "more line") if more > 0 else count(item.characters - len(shown), "more character")
        yield [(f"{indent}… {rest} (--full)", "dim")]


def _findings(findings: Sequence[Finding], indent: str) -> Iterator[Line]:
    for finding in findings:
        yield [indent, ("▲ ", SEVERITY_STYLES[finding.severity]), *finding_title(finding)]
        yield from ([f"{indent}  ", span] for span in finding_details(finding))
