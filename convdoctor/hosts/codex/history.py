"""The items that Codex holds after loading a thread: those since the last compaction, without rolled-back turns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from convdoctor.dialects.shape import put_key
from convdoctor.hostkit.json_log import too_deep
from convdoctor.hosts.codex.items import Items, is_context
from convdoctor.hosts.codex.lineage import FileRange
from convdoctor.hosts.codex.lines import is_utf8, line_damage, moves_boundary, undecodable_lines, whole_records
from convdoctor.hosts.codex.rollout import Release
from convdoctor.hosts.codex.turns import LastTurns
from convdoctor.model.changes import Put
from convdoctor.model.conversation import Damage, Effect
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.messages import Message, Slot
from convdoctor.model.records import Json, JsonPath
from convdoctor.stores.spans import LineRecord
from convdoctor.syntax.jsontext import TooDeep, loads

_PAYLOAD: JsonPath = ("payload",)
_NUMBERED = ("response_item", "event_msg", "compacted", "turn_context", "world_state", "token_usage_record")
_KEPT_PROMPT_CHARACTERS = 80_000
"""A compaction that stores only its summary keeps about 20,000 tokens of the latest prompts."""


class Compaction(NamedTuple):
    replacement: list[Message] | None
    summary: str


class History:
    """This reads backwards to the last compaction that stores its own history, and then replays the records since."""

    def __init__(self, lineage: Sequence[FileRange], release: Release, unsent: bool) -> None:
        self.messages: list[Message] = []
        self.unsent: list[Message] = []
        self.damage: list[Damage] = []
        self.model: str | None = None
        self.compacted = False
        self.records_read = 0
        self.lost_lines = 0
        """How many lines were read from which no record can be recovered."""
        self.turns = LastTurns()
        self._items = Items(release)
        self._release = release
        self._wants_unsent = unsent
        self._events: list[Message | Compaction | int] = []
        """Newest first. A number says how many turns were rolled back."""
        self._context: set[Message] = set()
        self._has_whole_history = False
        self._replying_model: str | None = None
        """The model of the last turn that got a reply."""
        self._unnumbered: list[LineRecord] | None = (
            [] if lineage[0].rollout.paginated and release.is_0_177_or_later else None
        )
        for file_range in lineage:
            self._read_back(file_range)
        self.damage.reverse()
        self._replay()
        self.model = self.model or lineage[0].rollout.text("base_instructions", "provenance", "model")

    @property
    def first_prompt(self) -> str | None:
        prompts = (message for message in self.messages if self._begins_turn(message))
        texts = (part.text for message in prompts for part in message.of("text") if not part.blank)
        return next((text for text in texts if not text.startswith(("<image", "</image"))), None)

    def last_reply(self, sent: Sequence[Message], model: str | None) -> Message | None:
        """Return the first item of the last response, if this model gave it. No request has held its later items."""
        if self._replying_model != (model or self.model):
            return None
        first = None
        for message in reversed(sent):
            if message.role == "assistant" and message.slots and message.slots[0].path == _PAYLOAD:
                first = message
            elif first and message.role != "other":
                break
        return first

    def _read_back(self, file_range: FileRange) -> None:
        unread_end = self._read_records(file_range) if self._needs_earlier_records else file_range.end
        self.damage += reversed(undecodable_lines(file_range.rollout.source, unread_end))
        self._unnumbered = None
        if not self._release.is_0_177_or_later and file_range.rollout.in_home:
            self._check_final_line_break(file_range)

    def _read_records(self, file_range: FileRange) -> int:
        """Read backwards for as long as earlier records are needed, and return the offset that was reached."""
        source = file_range.rollout.source
        reached = file_range.end
        for offset, line in source.lines_backward():
            if offset + len(line) > file_range.end:
                continue
            reached = offset
            try:
                value = orjson.loads(line)
            except orjson.JSONDecodeError:
                value = self._report_damaged_line(file_range, offset, line) if line.strip() else None
            if type(value) is dict:
                self.records_read += 1
                self._add_record(LineRecord(source, offset, len(line), value), value)
                if not self._needs_earlier_records:
                    break
        return reached

    @property
    def _needs_earlier_records(self) -> bool:
        return not self._has_whole_history or self._wants_unsent

    def _report_damaged_line(self, file_range: FileRange, offset: int, line: bytes) -> Json:
        """Report a line that does not parse. Return its record if it must be replayed in spite of the damage."""
        source = file_range.rollout.source
        error = ValueError()
        try:
            loads(line)
        except TooDeep as deep:
            raise too_deep(source, offset, deep) from None
        except ValueError as cause:
            error = cause
        records = whole_records(line)
        self.lost_lines += not records
        effect: Effect | None = None
        if offset == file_range.rollout.header.offset:
            if not file_range.rollout.text("id"):
                return None  # It is reported as a fault of the header.
            effect = "fatal"
        elif not line.endswith(b"\n") and not self._release.is_0_177_or_later:
            effect = "lossy"
        blocks_loading = effect == "fatal" or not is_utf8(line)
        if blocks_loading or not self._has_whole_history:
            self.damage.append(line_damage(source, offset, line, error, effect))
        # Nothing is sent until this line is mended, and what it cuts off will not be sent then either.
        boundaries = list(filter(moves_boundary, records)) if blocks_loading else []
        return loads(boundaries[-1]) if boundaries else None

    def _add_record(self, record: LineRecord, value: dict[str, Json]) -> None:
        kind = value.get("type")
        payload = value.get("payload")
        if self._unnumbered is not None and (kind in _NUMBERED or kind == "session_meta"):
            self._check_ordinal(record, self._unnumbered)
        if self.turns.last_worked is None:
            self.turns.note(record, kind, payload)
        if kind == "response_item":
            if message := self._item(record, _PAYLOAD, payload):
                for part in message.parts:
                    part.unload()
                record.unload()
                self._events.append(message)
        elif type(payload) is not dict:
            return
        elif kind == "event_msg":
            if payload.get("type") == "thread_rolled_back" and type(turns := payload.get("num_turns")) is int:
                self._events.append(turns)
        elif kind == "turn_context":
            self._note_model(payload.get("model"))
        elif kind == "compacted":
            self._add_compaction(record, payload)

    def _note_model(self, model: Json) -> None:
        if self._replying_model is None and isinstance(model, str):
            self.model = self.model or model
            if self.turns.last_worked:
                self._replying_model = model

    def _item(self, record: LineRecord, path: JsonPath, item: Json) -> Message | None:
        if not self._items.is_sent(item):
            return None
        slot = Slot(record, path, self._items)
        if flaw := self._items.flaw(item):
            changes = put_key(slot, flaw.path[:-1], str(flaw.path[-1]), flaw.value) if flaw.path else []
            fix = Fix("store the same content in the form that Codex reads", [Mend(changes=changes)])
            self._report_skipped(record, path, f"Codex skips this item, as {flaw.problem}", fix if changes else None)
            return None
        message = self._items.decode(item, slot)
        message.time = record.value.get("timestamp")
        if message.role in ("user", "developer") and is_context(item):
            self._context.add(message)
        return message

    def _report_skipped(self, record: LineRecord, path: JsonPath, problem: str, fix: Fix | None = None) -> None:
        if not self._has_whole_history:
            self.damage.append(Damage("malformed", "lossy", record.locate(path), problem, fix))

    def _add_compaction(self, record: LineRecord, payload: dict[str, Json]) -> None:
        items = payload.get("replacement_history")
        summary = payload.get("message")
        if not isinstance(items, list):
            if isinstance(summary, str):
                self._events.append(Compaction(None, summary))
            return
        metadata = payload.get("replacement_history_metadata")
        flaws = [flaw.problem for item in items if self._items.is_sent(item) and (flaw := self._items.flaw(item))]
        if self._release.is_0_177_or_later and isinstance(metadata, list) and len(metadata) != len(items):
            flaws.append("their list of metadata has a different length")
        if flaws:
            problem = f"Codex skips this compaction and sends the history from before it; of its items, {flaws[0]}"
            self._report_skipped(record, _PAYLOAD, problem)
            return
        decoded = (self._item(record, (*_PAYLOAD, "replacement_history", i), item) for i, item in enumerate(items))
        self._events.append(Compaction([message for message in decoded if message], ""))
        self._has_whole_history = True

    def _check_ordinal(self, record: LineRecord, unnumbered: list[LineRecord]) -> None:
        """Report missing ordinals at the end, from which Codex numbers new records. Earlier gaps do no harm."""
        ordinal = record.value.get("ordinal")
        if type(ordinal) is not int and record.value["type"] != "session_meta":
            unnumbered.append(record)
            return
        self._unnumbered = None
        if unnumbered:
            numbered = enumerate(reversed(unnumbered), ordinal + 1 if type(ordinal) is int else 1)
            changes = [Put(other, ("ordinal",), number) for number, other in numbered]
            problem = "the last record has no ordinal, so Codex cannot resume the thread"
            fix = Fix("continue the numbering from the last record that has an ordinal", [Mend(changes=changes)])
            self.damage.append(Damage("sequence", "fatal", unnumbered[0].locate(), problem, fix))

    def _check_final_line_break(self, file_range: FileRange) -> None:
        source = file_range.rollout.source
        offset, line = next(source.lines_backward(), (0, b"\n"))
        record = LineRecord(source, offset, len(line), line)
        if not line.endswith(b"\n") and line.strip() and all(d.location != record.locate() for d in self.damage):
            problem = "the last line has no line break, so Codex will lose it together with the next prompt"
            fix = Fix("end the line", [Mend([record.replaced(line + record.ending)])])
            self.damage.insert(0, Damage("torn", "lossy", record.locate(), problem, fix))

    def _begins_turn(self, message: Message) -> bool:
        return message.role == "user" and message not in self._context

    def _replay(self) -> None:
        for event in reversed(self._events):
            if isinstance(event, Message):
                self.messages.append(event)
            elif isinstance(event, Compaction):
                kept = self._history_after_summary(event.summary) if event.replacement is None else event.replacement
                self._replace_from(0, kept)
                self.compacted = True
            elif event > 0:
                self._replace_from(self._start_of_last_turns(event), [])

    def _replace_from(self, start: int, replacement: list[Message]) -> None:
        if self._wants_unsent:
            kept = {message.slots for message in replacement}
            self.unsent += [message for message in self.messages[start:] if message.slots not in kept]
        self.messages[start:] = replacement

    def _start_of_last_turns(self, count: int) -> int:
        """Find where the last turns begin. Each turn but the first includes the context that Codex put before it."""
        messages = self.messages
        start = len(messages)
        for index in range(len(messages) - 1, -1, -1):
            if self._begins_turn(messages[index]):
                if not count:
                    while messages[start - 1] in self._context:
                        start -= 1
                    break
                start = index
                count -= 1
        return start

    def _history_after_summary(self, summary: str) -> list[Message]:
        """Rebuild the history after a compaction that stored only a summary: opening context, prompts, summary."""
        opening = next((i + 1 for i, m in enumerate(self.messages[:4]) if m.role == "user" and m in self._context), 0)
        while opening < len(self.messages) and self.messages[opening] in self._context:
            opening += 1
        prompts = []
        room = _KEPT_PROMPT_CHARACTERS
        for message in reversed(self.messages[opening:]):
            if self._begins_turn(message) and message.slots and room > 0:
                texts = message.of("text")
                room -= sum(part.size for part in texts)
                prompts.append(message.with_parts(texts) if texts else _user_item(""))
        return [*self.messages[:opening], *reversed(prompts), _user_item(summary)]


def _user_item(text: str) -> Message:
    message = Message.made_up("user", text)
    message.extra = {"type": "message"}
    return message
