"""Reading a file with a message on each line. One pass finds each thread's lines, and then each thread is read."""

from __future__ import annotations

import io
import re
from array import array
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice, starmap

from convdoctor.dialects import DIALECTS
from convdoctor.dialects.dialect import Dialect
from convdoctor.dialects.histories import THREAD_KEYS, conversation_of, is_message, stored_dialect
from convdoctor.errors import NotUnderstood, not_understood
from convdoctor.formats.understanding import CALLS_UNKNOWN, is_call_role, is_ordinary
from convdoctor.hostkit.host import Host
from convdoctor.hostkit.json_log import line_damage, unreadable_line
from convdoctor.hosts.general.guessing.checks import accept, refuse_other_layouts
from convdoctor.hosts.general.guessing.message_lists import MessageList
from convdoctor.hosts.general.request.documents import is_item
from convdoctor.hosts.general.request.found import Found, Share, file_id, refused
from convdoctor.model.conversation import About, Conversation, Damage
from convdoctor.model.messages import Message, Slot
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.stores.source import Source
from convdoctor.stores.spans import LineRecord
from convdoctor.support.limits import LARGE_FILE, MIB
from convdoctor.syntax.jsonlines import Salvage
from convdoctor.syntax.jsontext import SURROGATE, loads

UNREADABLE = "unreadable lines"
"""The id of the conversation that holds the damage of lines which belong to no known conversation."""
_WRAPPER = "message"
"""The key under which a log's line may hold its message, beside a time and the like."""
_TIME_KEYS = ("timestamp", "created_at", "ts", "time")
_LINES_SAMPLED = 50
_shared = lru_cache(maxsize=256)(str)
"""It returns one string object for equal strings, to save memory."""


def message_path(line: Json) -> JsonPath | None:
    if is_message(line):
        return ()
    wraps = isinstance(line, dict) and is_message(line.get(_WRAPPER))
    return (_WRAPPER,) if wraps else None


def thread_keys(line: Json) -> Iterator[str]:
    """Yield the keys of the line that may name its thread, the likeliest first."""
    return (key for pattern in THREAD_KEYS for key in line if re.fullmatch(pattern, key.lower()))


class _Index:
    """This finds the lines of each thread, by the likeliest thread key that is not ruled out."""

    def __init__(self, source: Source, name: str, ruled_out: Collection[str] = ()) -> None:
        self.threads: dict[str, array[int]] = {}
        """The start and the end of each run of a thread's lines."""
        self.damaged: list[tuple[LineRecord, Salvage]] = []
        self.others: list[LineRecord] = []
        self.key: str | None = None
        self.total = 0
        self.lacks_key_at = 0
        self.is_complete = self._read(source, name, ruled_out)

    def _read(self, source: Source, name: str, ruled_out: Collection[str]) -> bool:
        """Fill in the index. Return False if a line lacks the thread key, so that another key must be tried."""
        threads = self.threads
        for offset, line in source.lines():
            try:
                value = loads(line)
            except ValueError as error:
                if line.strip():
                    self.total += 1
                    self.damaged.append(unreadable_line(source, offset, line, error))
                continue
            self.total += 1
            if not is_message(value) and message_path(value) is None and not is_item(value):
                self.others.append(LineRecord(source, offset, len(line)))
                continue
            if not threads:
                self.key = next((key for key in thread_keys(value) if key not in ruled_out), None)
            if (thread := value.get(self.key) if self.key else name) is None:
                self.lacks_key_at = offset
                return False
            runs = threads.get(str(thread))
            if runs is None:
                threads[str(thread)] = array("Q", (offset, offset + len(line)))
            elif runs[-1] == offset and offset - runs[-2] < MIB:
                runs[-1] += len(line)
            else:
                runs.extend((offset, offset + len(line)))
        return True


def read_message_lines(host: Host, source: Source, share: Share) -> Iterator[Found]:
    """Find one conversation, or several if every line names its thread."""
    ruled_out: set[str] = set()
    gap = ""
    while not (index := _Index(source, file_id(host.store), ruled_out)).is_complete:
        ruled_out.add(index.key or "")
        gap = gap or f"line {source.line_at(index.lacks_key_at)} has no {index.key}"
    refused_threads = _check_lines(host, index)
    damage = [line_damage(record, found, "fatal") for record, found in index.damaged]
    damage_has_no_thread = bool(index.key and damage)
    if other := next((record for record in index.others if dig(record.value, ("role",)) is not None), None):
        problem = "this line has an unknown role, and lines with such a role were not checked"
        damage.append(Damage("malformed", "harmless", other.locate(("role",)), problem))
    threads = index.threads or {file_id(host.store): array("Q")}
    last = None if damage_has_no_thread else next(reversed(threads))
    for name, runs in islice(threads.items(), *share.bounds(len(threads))):
        if name not in refused_threads:
            own_damage = damage if name == last else []
            read = partial(_conversation, host, source, name, runs, index.key, own_damage)
            yield Found(name, partial(_naming_gap, read, gap) if gap and not index.key else read)
    if share.is_last:
        yield from starmap(refused, refused_threads.items())
    if damage_has_no_thread and share.is_last:
        yield Found(
            UNREADABLE, lambda: Conversation(UNREADABLE, [], "chat", damage=damage, about=About(secondary=True))
        )


def _naming_gap(read: Callable[[], Conversation], gap: str) -> Conversation:
    """A file is read as one conversation if a line lacks the thread key. If that fails, say which line."""
    try:
        return read()
    except NotUnderstood as refusal:
        refusal.next_step = f"The lines were not divided into threads, because {gap}. {refusal.next_step}"
        raise


def _check_lines(host: Host, index: _Index) -> dict[str, NotUnderstood]:
    """Return the refusal of each thread that has a line of another kind. Raise it if that line names no thread."""
    check_damage(host.store, index.damaged, index.total)
    refuse_other_layouts(host.store, [record.value for record in index.others[:_LINES_SAMPLED]])
    if 2 * len(index.others) > index.total:
        raise mixed_lines(host.store, index.others[0], "a message")
    refused_threads: dict[str, NotUnderstood] = {}
    for record in index.others:
        role = dig(value := record.value, ("role",))
        if not isinstance(role, str) or "content" not in value:
            refusal = mixed_lines(host.store, record, "a message")
        elif is_call_role(role):
            refusal = not_understood(host.store, f"{CALLS_UNKNOWN} (lines of the role {role})")
        else:
            continue
        if not index.key or (thread := dig(value, (index.key,))) is None:
            raise refusal
        refused_threads.setdefault(str(thread), refusal)
    return refused_threads


def _records(source: Source, runs: array[int]) -> Iterator[LineRecord]:
    for offset, end in zip(runs[::2], runs[1::2], strict=True):
        for line in io.BytesIO(source.read(offset, end - offset)):
            yield LineRecord(source, offset, len(line), loads(line))
            offset += len(line)


def _conversation(
    host: Host, source: Source, name: str, runs: array[int], thread_key: str | None, damage: list[Damage]
) -> Conversation:
    is_large = sum(runs[1::2]) - sum(runs[::2]) >= LARGE_FILE
    held = None if is_large else list(_records(source, runs))
    values = (record.value for record in held or _records(source, runs))
    unwrapped = (value[_WRAPPER] if _WRAPPER in value and message_path(value) else value for value in values)
    dialect = stored_dialect(unwrapped, host.options)
    messages = _messages(host, iter(held or _records(source, runs)), dialect, is_large)
    conversation = conversation_of(name, dialect, messages)
    conversation.damage += damage
    return accept(MessageList(conversation, host.store, thread_key=thread_key), host.options)


def _messages(host: Host, records: Iterator[LineRecord], dialect: Dialect, unloads: bool) -> Iterator[Message]:
    is_wrapped = None
    numbers: dict[int, int] = {}  # One object serves for equal lengths, to save memory.
    for record in records:
        value = record.value
        path = () if is_message(value) else message_path(value)
        if is_wrapped is None:
            is_wrapped = bool(path)
        if (path is None and dialect is not DIALECTS["responses"]) or bool(path) != is_wrapped:
            raise mixed_lines(host.store, record, "a message like the others")
        message = dialect.decode(value[_WRAPPER] if path else value, Slot(record, path or (), dialect))
        if unloads and is_ordinary(value):
            message.role = _shared(message.role)
            record.length = numbers.setdefault(record.length, record.length)
            for part in message.parts:
                part.size = numbers.setdefault(part.size, part.size)
                if part.id:  # A result is stored soon after its call, so the call's id is still in the cache.
                    part.id = _shared(part.id)
                    part.name = _shared(part.name)
                if type(part.content) is str and (part.content.isascii() or not SURROGATE.search(part.content)):
                    part.unload()
            record.unload()
        else:
            for key in _TIME_KEYS:
                if key in value:
                    message.time = value[key]
                    break
        yield message


def check_damage(place: str, damaged: Sequence[tuple[LineRecord, Salvage]], total: int) -> None:
    """Refuse a file whose lines are not meant to be JSON, so that they are not removed as damage."""
    lost = [record for record, damage in damaged if not damage.records and damage.kind != "encoding"]
    end = None
    for record in lost:
        adjoins = end is not None and record.offset - end < 8
        if adjoins and not re.match(rb'\0*\{\s*"', record.raw):
            line = record.source.line_at(record.offset)
            advice = "Put each message on a line of its own, then scan it again."
            raise not_understood(f"{place}:{line}", "a record seems to run over several lines", advice)
        end = record.offset + record.length
    if len(lost) > 1 and 2 * len(lost) > total:
        raise not_understood(place, f"{len(lost)} of its {total} lines are not JSON", "Restore it from a backup.")


def mixed_lines(place: str, record: LineRecord, expected: str) -> NotUnderstood:
    line = record.source.line_at(record.offset)
    return not_understood(place, f"the lines are of mixed kinds: line {line} is not {expected}")
