"""Reading a transcript's records from its end, and only as far back as they are needed."""

from __future__ import annotations

from collections.abc import Sequence
from sys import intern

from msgspec import UNSET, Struct, UnsetType
from msgspec.json import Decoder

from convdoctor.dialects import ANTHROPIC
from convdoctor.dialects.anthropic import decode_block
from convdoctor.dialects.dialect import WHOLE, string
from convdoctor.hostkit.json_log import too_deep
from convdoctor.model.messages import Part, Slot
from convdoctor.model.numbers import exact_float
from convdoctor.model.records import Json, JsonPath
from convdoctor.stores.source import Source
from convdoctor.stores.spans import ON_DISK, LineRecord
from convdoctor.syntax.jsonlines import Salvage, appended_record, salvage
from convdoctor.syntax.jsontext import SURROGATE, TooDeep, loads

MESSAGE: JsonPath = ("message",)
CONTENT: JsonPath = ("content",)
_FIRST_BLOCK: JsonPath = ("content", 0)
LONGEST_NAME = 200
"""Newer versions cut the name of a tool to this many characters."""
_PLAIN_KINDS = ("result", "call", "text")
_OPENING = b'{"parentUuid":'
_SEARCHES = 3
"""This many missing records are searched for as raw bytes. After that, decoding the whole file once is cheaper."""


class _Message(Struct, gc=False):
    id: Json = None
    model: Json = None
    content: Json = None


class _Line(Struct, rename="camel", gc=False):
    """The keys that are decoded in every record. The other keys, half of a transcript, are only checked as JSON."""

    uuid: Json = None
    type: Json = None
    parent_uuid: Json = UNSET
    timestamp: Json = None
    message: _Message | UnsetType | None = UNSET
    is_sidechain: Json = None
    is_api_error_message: Json = None
    leaf_uuid: Json = UNSET


_skim = Decoder(_Line, float_hook=exact_float).decode


class Entry(LineRecord):
    """A record that is linked into the tree.

    `kind` is its type, or `error` for a failure that the host stored as a reply.
    `reply` is the message id that the blocks of one reply share.
    `slot` and `parts` point back at the entry, so `Log.close` clears them.
    """

    __slots__ = ("kind", "model", "needs_no_healing", "parent", "parts", "reply", "slot", "time", "uuid")

    uuid: str
    parent: str | None
    kind: str
    time: str
    reply: Json
    model: str | None
    slot: Slot | None
    parts: list[Part] | None
    """It is None unless the record has a message whose content is text or a list."""
    needs_no_healing: bool
    """It is one unloaded block of a kind that the host never alters, so most healing steps can skip it."""

    @property
    def value(self) -> Json:
        return loads(self.raw.decode("utf-8", "replace")) if self._value is ON_DISK else self._value

    @property
    def results(self) -> list[Part]:
        return [part for part in self.parts or () if part.kind == "result"]

    def with_parts(self, parts: list[Part] | None) -> Entry:
        """Return a copy that has other parts. Its slot still points at the stored record."""
        entry = Entry(self.source, self.offset, self.length, self._value)
        entry.uuid = self.uuid
        entry.parent = self.parent
        entry.kind = self.kind
        entry.time = self.time
        entry.reply = self.reply
        entry.model = self.model
        entry.slot = self.slot
        entry.parts = parts
        entry.needs_no_healing = False
        return entry


class BadLine(Struct, frozen=True):
    record: LineRecord
    found: Salvage
    unread: Sequence[dict[str, Json]]
    """The complete records on the line that the host does not read."""


class Log:
    def __init__(self, source: Source, unloads: bool, reads_joined: bool) -> None:
        self.source = source
        self.unloads = unloads
        self.reads_joined = reads_joined
        self.entries: dict[str, Entry] = {}
        """The entries by uuid, newest first. If two records have the same uuid, the host keeps the later one."""
        self.superseded: list[Entry] = []
        self.sidechain: set[str] = set()
        self.pointers: list[LineRecord] = []
        """The records that name a leaf, the newest first."""
        self.bad_lines: list[BadLine] = []
        self.with_surrogates: set[Part] = set()
        self.position = source.size
        """The file has been read from this offset to its end."""
        self._lines = source.lines_backward()
        self._searches = 0
        self._last_parent = ""

    def read_back(self, wanted: str | None = None) -> bool:
        """Read back to the record with this uuid, or else to the main chain's next root. Return False at the start."""
        sidechain = self.sidechain
        for offset, line in self._lines:
            try:
                keys = _skim(line)
            except (ValueError, RecursionError):
                entry = self._add_unparsed_line(offset, line)
            else:
                entry = self._add_record(offset, len(line), keys, self.unloads)
            if entry and (entry.uuid == wanted if wanted else entry.parent is None and entry.uuid not in sidechain):
                self.position = offset
                return True
        self.position = 0
        return False

    def read_all(self) -> None:
        while self.read_back():
            pass

    def find(self, uuid: Json) -> Entry | None:
        if not uuid or not isinstance(uuid, str):
            return None
        if uuid not in self.entries and self.position and self._may_be_unread(uuid):
            self.read_back(uuid)
        return self.entries.get(uuid)

    def _may_be_unread(self, uuid: str) -> bool:
        """Search the unread bytes for the uuid, which is cheaper than decoding a large file that lacks it."""
        if self._searches >= _SEARCHES or not (uuid.isascii() and uuid.replace("-", "").isalnum()):
            return True
        wanted = uuid.encode()
        step = 1 << 18
        for end in range(self.position, 0, -step):
            start = max(end - step - len(wanted), 0)
            if wanted in self.source.read(start, end - start):
                return True
        self._searches += 1
        return False

    def close(self) -> None:
        """Break the reference cycles, so that a conversation is freed without waiting for the garbage collector."""
        for entries in (self.entries.values(), self.superseded):
            for entry in entries:
                entry.slot = entry.parts = None
        self._lines = iter(())

    def _add_record(self, offset: int, length: int, keys: _Line, unload: bool) -> Entry | None:
        uuid = keys.uuid
        kind = keys.type
        parent = keys.parent_uuid
        message = keys.message
        if type(uuid) is not str or type(kind) is not str or (parent is UNSET and message is UNSET):
            if keys.leaf_uuid is not UNSET:
                self.pointers.append(Entry(self.source, offset, length).loaded())
            return None
        entry = Entry(self.source, offset, length)
        # The record read just before is nearly always the child, and one string can serve them both.
        entry.uuid = uuid = self._last_parent if uuid == self._last_parent else uuid
        if type(parent) is not str:
            parent = "" if parent is UNSET else string(parent)
        self._last_parent = parent
        entry.parent = parent or None
        entry.kind = intern(kind)
        entry.time = keys.timestamp if type(keys.timestamp) is str else ""
        entry.slot = entry.parts = entry.reply = entry.model = None
        entry.needs_no_healing = False
        if kind == "assistant" or kind == "user":
            _decode(entry, keys, unload)
        if self.entries.setdefault(uuid, entry) is not entry:
            self.superseded.append(entry)
            return None
        if keys.is_sidechain is True:
            self.sidechain.add(uuid)
        return entry

    def _add_unparsed_line(self, offset: int, line: bytes) -> Entry | None:
        """Add a line that msgspec refused. The host accepts lone surrogates, and reads invalid UTF-8 as U+FFFD."""
        try:
            return self._add_with_surrogates(offset, len(line), loads(line.decode("utf-8", "replace")))
        except TooDeep as error:
            raise too_deep(self.source, offset, error) from None
        except ValueError as error:
            if not line.strip():
                return None
            found = _salvage(line, error)
        values = list(map(loads, found.records))
        first_is_read = self.reads_joined and found.kind == "joined" and line.startswith(found.records[0])
        self.bad_lines.append(BadLine(LineRecord(self.source, offset, len(line), None), found, values[first_is_read:]))
        return self._add_with_surrogates(offset, len(found.records[0]), values[0]) if first_is_read else None

    def _add_with_surrogates(self, offset: int, length: int, value: Json) -> Entry | None:
        """Add a record, keeping only its blocks with a lone surrogate in memory, so that a fix affects no others."""
        entry = self._add_record(offset, length, _keys_of(value), unload=False)
        if entry is None:
            return None
        for part in entry.parts or ():
            if _holds_surrogate(part.raw):
                self.with_surrogates.add(part)
            elif self.unloads:
                part.unload()
        return entry


def _keys_of(value: Json) -> _Line:
    """Take the keys from a fully parsed record. `msgspec.convert` would refuse a key with a lone surrogate."""
    if type(value) is not dict:
        return _Line()
    keys = _Line(*map(value.get, _Line.__struct_encode_fields__, _Line.__struct_defaults__))
    if "message" in value:
        message = value["message"]
        keys.message = _Message(*map(message.get, _Message.__struct_fields__)) if type(message) is dict else None
    return keys


def _decode(entry: Entry, keys: _Line, unload: bool) -> None:
    slot = entry.slot = Slot(entry, MESSAGE, ANTHROPIC)
    message = keys.message
    if type(message) is not _Message:
        return
    if entry.kind == "assistant":
        entry.reply = message.id
        entry.model = intern(message.model) if type(message.model) is str else None
        if keys.is_api_error_message:
            entry.kind = "error"
    content = message.content
    if type(content) is str:
        entry.parts = [Part("text", slot, CONTENT, WHOLE, content)]
    elif type(content) is not list:
        return
    elif len(content) == 1:
        part = decode_block(content[0], slot, _FIRST_BLOCK)
        entry.parts = [part]
        if unload:
            part.unload()
            is_ordinary = part.kind in _PLAIN_KINDS and len(part.name) <= LONGEST_NAME
            entry.needs_no_healing = is_ordinary and part.is_unloaded and entry.kind != "error"
        return
    else:
        entry.parts = [decode_block(block, slot, ("content", index)) for index, block in enumerate(content)]
    if unload:
        for part in entry.parts:
            part.unload()


def _salvage(line: bytes, error: ValueError) -> Salvage:
    """Find the complete records on a damaged line. After a crash the host appends its next record to the torn one."""
    found = salvage(line, error)
    last = appended_record(line, _OPENING) if found.kind != "encoding" else None
    if last and last not in found.records:
        return Salvage("joined", "holds a whole record joined to a broken one", [*found.records, last])
    return found


def _holds_surrogate(value: Json) -> bool:
    pending = [value]
    for item in pending:
        if isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, str) and not item.isascii() and SURROGATE.search(item):
            return True
    return False
