"""What every host provides: which stores are its own, what it would send, and how its records change."""

from __future__ import annotations

import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, TypeVar, cast

from convdoctor.errors import HEAL_ON_THE_WIRE, Declined, NotUnderstood, not_checked, not_understood
from convdoctor.hostkit.routes import Speaks
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation, OpenCall
from convdoctor.model.messages import Message
from convdoctor.model.records import Json
from convdoctor.options import Options
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads


class Sample:
    """The start of a file, by which hosts recognise it. Names and extensions prove nothing."""

    SIZE = 1 << 16

    def __init__(self, path: str, head: bytes) -> None:
        self.path = path
        self.head = head
        """Up to `SIZE` bytes as UTF-8, without a byte order mark. The last line may be cut."""

    @cached_property
    def full_path(self) -> str:
        """The absolute path, written with forward slashes on every system."""
        return os.path.abspath(self.path).replace(os.sep, "/")

    @property
    def opening(self) -> list[Json]:
        """The first line's JSON value, or the whole file's, if either can be read from the head."""
        value = try_loads(self.head.lstrip().partition(b"\n")[0]) or try_loads(self.head)
        return [value] if value else []

    @cached_property
    def objects(self) -> list[dict[str, Json]]:
        """The JSON objects among the first lines."""
        values = map(try_loads, self.head.split(b"\n", 40)[:40])
        return [value for value in values if isinstance(value, dict)]


if TYPE_CHECKING:
    import typing_extensions

    from convdoctor.hostkit.transcript import OnWire, Sending, Transcript
    from convdoctor.stores.database import Database

    State = typing_extensions.TypeVar("State", default=Any)
else:
    State = TypeVar("State")


class Host(ABC, Generic[State]):
    """One store of one program. It holds no content and no open file: both come from the `View` that it is given."""

    name: ClassVar[str]
    medium: ClassVar[Literal["file", "database"]] = "file"
    read_only: ClassVar[bool] = False
    guesses_layout: ClassVar[bool] = False
    """The program is not known, so a user can describe a store that is refused."""
    rereads_store: ClassVar[bool] = False
    """The program reads its store for every turn, so a repair takes effect while it runs."""
    only_appends: ClassVar[bool] = False
    """The program opens its file in append mode and skips blank lines, so the file can be lengthened while it runs."""
    reload_command: ClassVar[str | None] = None
    """What a user types into the running program to make it read the store again. `{id}` is the conversation's."""
    owns_database: ClassVar[bool] = False
    """The program makes its own database, so messages in the JSON of its other tables are its logs and indexes."""
    worth_a_worker: ClassVar[int] = 1000
    """With fewer conversations than this, starting a process costs more than it saves."""
    tables: Collection[str] = ()
    """In a database, the tables that hold this host's messages."""
    speaks: ClassVar[Speaks] = Speaks(dialects=())
    """The dialects and providers that the program can switch to. By default it keeps the stored dialect."""
    sending: ClassVar[Sending] = ()
    """The healing steps: what the program mends in memory before it sends, in order."""
    heals_since: ClassVar[str | None] = None
    """The first version that was seen to take those steps. An older one is credited with none of them."""
    open_call: ClassVar[OpenCall] = "sent"
    """What becomes of a call that is left open at the very end."""
    is_plugin: ClassVar[bool] = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not cls.__module__.startswith("convdoctor."):
            from convdoctor.hostkit.plugin_errors import wrap_methods

            cls.is_plugin = True
            wrap_methods(cls)

    def __init__(self, store: str, options: Options) -> None:
        self.store = store
        """The path or URL as it was given, without any password. It is the same for all files of one store."""
        self.options = options

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        """Return the store that this file belongs to, if it is this host's.

        Be lenient if `options.host` names the host.
        """
        return None

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        return None

    def has_file(self, path: str) -> bool:
        """Tell from its path alone that a file belongs to this store. A search then saves the time to open it."""
        return False

    @property
    def hides_tool_output(self) -> bool:
        """The program may show a user's rows to its customer, so a repair must put no tool output into them."""
        return False

    @property
    def layout_text(self) -> str | None:
        """The user's layout that describes this store, if there is one. The journal keeps it for `undo`."""
        return None

    def reads_table(self, name: str) -> bool:
        """Tell whether `--table` with this name means this host's messages, rather than another table beside them."""
        return name in self.tables

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        """Return the files and folders where this host keeps its stores. They need not exist."""
        return ()

    @abstractmethod
    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        """Yield the conversations, or just those with these ids. An id stays the same when the store is patched."""

    def transcript(self, id: str) -> Transcript:
        """Start the transcript of a conversation. Fill it in, and then call its `conversation`."""
        from convdoctor.hostkit.transcript import Transcript

        transcript = Transcript(id, self)
        transcript.behaviour.open_call = self.open_call
        return transcript

    def healing_steps(self, transcript: Transcript) -> Sending:
        if self.heals_since is None:
            return self.sending
        version, first = version_of(transcript.version), version_of(self.heals_since)
        is_older = version and first and (*version, 0, 0) < first  # The zeros make 1.2 the same as 1.2.0.
        return () if is_older else self.sending

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        """Convert healed messages to the form in which the program sends them in `transcript.route.dialect`."""
        from convdoctor.hostkit.transcript import OnWire

        return OnWire(messages)

    def ids(self, view: View, prefix: str = "") -> list[str]:
        """Return the ids that begin with `prefix`. Override it if that is cheaper than reading everything."""
        return [conversation.id for conversation in self.read(view) if conversation.id.startswith(prefix)]

    def other_ids(self, view: View, ids: Collection[str]) -> dict[str, list[str]]:
        """Return the further ids by which `read` may come to know these conversations, the most specific first."""
        return {}

    def split(self, view: View, count: int) -> Sequence[Self]:
        """Return at most `count` copies of this host, in order, each reading its own share of the conversations."""
        return [self]

    def state_of(self, conversation: Conversation) -> State:
        """Return what `read` left in `Conversation.host_state`."""
        return cast(State, conversation.host_state)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        """Return the patches that make these changes and keep the store consistent.

        Raises `Declined`; changes nothing.
        """
        raise self.only_read()

    def as_stored(self, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Change]:
        """Return the changes that the diff shows. They differ only if the messages' records are not the stored ones."""
        return changes

    def only_read(self) -> Declined:
        return Declined(f"a store of {self.name} is read-only; `convdoctor export` prints its request")

    def linked_ids(self, conversation: Conversation) -> Sequence[str]:
        """Return the ids on the live branch, oldest first, if the records of the log name their parents.

        A running host links its next record to the last of them, so the gate makes every repair keep that one.
        """
        return ()

    def undoing(self, view: View, inverse: Sequence[Patch]) -> Sequence[Patch]:
        """Return the patches that take a repair back, plus bookkeeping for what the host has built on it since."""
        return inverse

    def writer(self, conversation: str) -> str | None:
        """Return the live process that this host's own lock or pid file names. Open files are looked for anyway."""
        return None

    def is_shared_index(self, address: str) -> bool:
        """Tell whether the program keeps this database open for all conversations, so that only `lock` counts."""
        return False

    def forks(self, view: View) -> Sequence[Self]:
        """Return a host for each other store that inherits its history from this one, and holds no copy of it."""
        return ()

    def lingering_writer(self, conversation: str) -> str | None:
        """If a process holds the conversation only for a short while longer, return a clause that says so."""
        return None

    def reloading(self, conversation: str) -> str | None:
        return self.reload_command and self.reload_command.replace("{id}", conversation)

    def is_stopped(self, conversation: str) -> bool:
        """Tell whether the host's own lock or marker proves that the conversation is not running, however recent."""
        return False

    def lock(self, conversation: str) -> AbstractContextManager[bool]:
        """Hold the host's own lock while a repair is written. Yields False if it is taken."""
        return nullcontext(True)

    def advice(self, conversation: Conversation) -> str | None:
        """Return what to do after a repair: whether to restart the host, and where the lasting cure lies."""
        return None

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return None


class Unchecked:
    """Collects the conversations that were not understood.

    The error is raised last, so that the others are still read.
    """

    def __init__(self, store: str) -> None:
        self._store = store
        self._next_step = ""
        self._causes: dict[str, str] = {}

    def add(self, conversation: str, cause: str, next_step: str = "") -> None:
        self._causes[conversation] = cause
        self._next_step = self._next_step or next_step

    def refuse(self, conversation: str, refusal: NotUnderstood) -> None:
        self.add(conversation, refusal.why or f"it {refusal.cause}", refusal.next_step)

    def accept(self, conversation: Conversation) -> None:
        """Note a conversation that was understood. A subclass may need to know."""

    def raise_if_any(self) -> None:
        if self._causes:
            raise not_checked(self._store, self._causes, self._next_step)


def check_mostly_readable(host: Host, unreadable: int, readable: int) -> None:
    """Refuse a conversation most of whose records do not decode. It is more likely in another layout than damaged."""
    if unreadable > readable:
        why = f"most of its records are not in the layout of {host.name}, and may be encrypted or another program's"
        next_step = f"If it is damaged, restore it from a backup. Otherwise, {HEAL_ON_THE_WIRE}"
        raise not_understood(host.store, why, next_step)


def version_of(text: str | None) -> tuple[int, ...] | None:
    """Parse a version for comparison: `v1.8.3` gives (1, 8, 3). `1.9.0-beta` is above every 1.8 and below (1, 9)."""
    found = re.search(r"(\d{1,18}(?:\.\d{1,18})*)([-._]?[A-Za-z]+)?", text or "", re.ASCII)
    if not found:
        return None
    numbers = [int(number) for number in found[1].split(".")]
    if found[2] and any(numbers) and _is_prerelease(found[0]):
        while not numbers[-1]:
            numbers.pop()
        return (*numbers[:-1], numbers[-1] - 1, sys.maxsize)
    return tuple(numbers)


def _is_prerelease(text: str) -> bool:
    from packaging.version import InvalidVersion, Version

    try:
        return Version(text).is_prerelease
    except InvalidVersion:
        return False


def folder_from(variable: str, *default: str) -> Path:
    """Return the folder that an environment variable names, else that path under the user's home."""
    return Path(os.environ[variable]).expanduser() if os.environ.get(variable) else Path.home().joinpath(*default)


def matching(folder: Path, pattern: str) -> list[Path]:
    """Return the paths that match a glob pattern. If none does, the pattern itself, for `convdoctor hosts` to show."""
    return sorted(folder.glob(pattern)) or [folder / pattern]
