"""Codex CLI's rollouts, as versions 0.80.0 and 0.177.3 read them.

A rollout is a log of Responses items in file order. Forks and a display index hold byte offsets into it,
so a repair keeps each line's length, and corrects those offsets where a line has to grow.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from convdoctor.hostkit.host import Host, Sample, check_mostly_readable, folder_from
from convdoctor.hostkit.routes import mark_custom_provider
from convdoctor.hosts.codex import home
from convdoctor.hosts.codex.history import History
from convdoctor.hosts.codex.items import replies_like_openai
from convdoctor.hosts.codex.lineage import FileRange, lineage_of
from convdoctor.hosts.codex.offsets import with_offsets_kept, with_offsets_restored
from convdoctor.hosts.codex.rollout import Rollout
from convdoctor.hosts.codex.sending import add_instructions, healed
from convdoctor.hosts.codex.writing import line_patches
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import About, Conversation
from convdoctor.model.records import dig
from convdoctor.options import Options
from convdoctor.stores import locks
from convdoctor.stores.view import View
from convdoctor.support.system import SEES_LOCK_OWNERS, pids_with_open, running_programs

_RECORD_START = rb'(?m)^\0*\{"timestamp": ?"[^"]*", ?("ordinal": ?\d+, ?)?"type": ?"(session_meta|response_item)"'
_OWN_TYPES = ("session_meta", "response_item", "event_msg", "turn_context")
_PROVIDERS = {"openai": "openai", "ollama": "self-hosted", "lmstudio": "self-hosted", "oss": "self-hosted"}


class Codex(Host[Sequence[FileRange]]):
    name = "codex"
    reload_command = "/fork"
    only_appends = True

    def __init__(self, store: str, options: Options) -> None:
        super().__init__(store, options)
        self._relatives: set[str] = set()
        """Other threads whose files a planned repair changes. Their locks are needed too."""

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        own = any(record.get("type") in _OWN_TYPES and "payload" in record for record in sample.objects)
        return cls(sample.path, options) if own or re.search(_RECORD_START, sample.head) else None

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        return [folder_from("CODEX_HOME", ".codex") / name for name in home.ROLLOUT_FOLDERS]

    def ids(self, view: View, prefix: str = "") -> list[str]:
        thread = Rollout(view.file(self.store)).id
        return [thread] if thread.startswith(prefix) else []

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        rollout = Rollout(view.file(self.store))
        if only is not None and rollout.id not in only:
            return
        version = self.options.host_version or rollout.version
        release = rollout.release(self.options.host_version)
        lineage, damage = lineage_of(view, rollout)
        history = History(lineage, release, self.options.unsent)
        check_mostly_readable(self, unreadable=history.lost_lines, readable=max(history.records_read, 1))
        messages, unhealed = healed(history.messages, release)
        conversation = Conversation(
            rollout.id,
            messages,
            "responses",
            grouped_as_dialect="responses",
            model=history.model,
            provider=_PROVIDERS.get(rollout.text("model_provider") or ""),
            settings={"store": False},
            unhealed=unhealed,
            damage=damage + history.damage,
            host_state=lineage,
            about=About(
                unsent=history.unsent,
                compacted=history.compacted,
                rejection=history.turns.rejection,
                last_worked=history.turns.last_worked,
                updated=history.turns.updated,
                host_version=version,
                project=rollout.text("cwd"),
                first_prompt=history.first_prompt,
                forked_from=[(parent.source.address, parent.id) for parent, _ in lineage[1:]],
                secondary=self._is_secondary(rollout),
            ),
        )
        if not conversation.provider:
            mark_custom_provider(
                conversation, rollout.text("model_provider") or "", replies_like_openai(history.messages)
            )
        if rollout.replies_prove_acceptance(self.options.host_version) and not conversation.about.rejection:
            conversation.behaviour.last_accepted_reply = history.last_reply(messages, self.options.model)
        add_instructions(conversation, rollout.text("base_instructions", "text"), release)
        yield conversation

    def _is_secondary(self, rollout: Rollout) -> bool:
        """Tell whether it is a subagent's thread, or a parent that was only copied here together with its fork."""
        if rollout.text("parent_thread_id") or dig(rollout.meta, ("source", "subagent")):
            return True
        return rollout.is_file and not home.home_of(self.store) and rollout.id in home.parents_beside(self.store)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        lineage = self.state_of(conversation)
        patches = with_offsets_kept(view, lineage, line_patches(lineage, changes))
        files = {patch.address for patch in patches} & view.files.keys()
        self._relatives |= {Rollout(view.files[address]).id for address in files}
        return patches

    def undoing(self, view: View, inverse: Sequence[Patch]) -> Sequence[Patch]:
        return with_offsets_restored(view, inverse)

    def writer(self, conversation: str) -> str | None:
        held = [path for path in self._lock_files(conversation) if path.exists()]
        return next(iter(locks.holders(held)), None) if held else None

    def is_shared_index(self, address: str) -> bool:
        """The background server outlives the interface. A version that has the server also locks its threads."""
        has_locks = home.lock_file(self.store, home.id_in_name(self.store) or "") is not None
        return has_locks and Path(address) in home.index_files(self.store)

    def forks(self, view: View) -> Sequence[Self]:
        paths = [self.store]
        for path in paths:  # The list grows, so that the forks of forks are found too.
            paths += [fork for fork in home.forks_of(path, Rollout(view.file(path)).id) if fork not in paths]
        return [type(self)(path, self.options) for path in paths[1:]]

    def lingering_writer(self, conversation: str) -> str | None:
        """The server holds a thread for as long as a terminal interface is open, and for a minute after that."""
        holders = set(pids_with_open([path for path in self._lock_files(conversation) if path.exists()], False))
        servers = {each.pid for each in running_programs(lambda words: "app-server" in words)} if holders else set()
        if not holders or not holders <= servers:
            return None
        for interface in running_programs(_is_interface):
            if _home_of_process(interface.environment) == home.home_of(self.store):
                return None
        return "Codex's background server (app-server) keeps a thread for a minute after you quit"

    def is_stopped(self, conversation: str) -> bool:
        """Tell whether the lock file exists and is not locked. Only Linux shows who holds a lock."""
        path = home.lock_file(self.store, conversation)
        return SEES_LOCK_OWNERS and path is not None and path.exists() and not locks.byte_range_holder(path, 0)

    @contextmanager
    def lock(self, conversation: str) -> Iterator[bool]:
        with ExitStack() as held:
            yield all(held.enter_context(_thread_lock(path)) for path in self._lock_files(conversation))

    def _lock_files(self, conversation: str) -> list[Path]:
        paths = (home.lock_file(self.store, thread) for thread in sorted({conversation, *self._relatives}))
        return [path for path in paths if path]

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return ["codex", "resume", conversation.id] if home.is_thread_id(conversation.id) else None


def _is_interface(words: list[str]) -> bool:
    return bool(words) and Path(words[0]).stem == "codex" and not {"app-server", "exec"}.intersection(words)


def _home_of_process(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("CODEX_HOME") or Path(environment.get("HOME", ""), ".codex")).resolve()


_held: set[Path] = set()


@contextmanager
def _thread_lock(path: Path) -> Iterator[bool]:
    """Lock a thread once per process. One run may repair a parent and its fork, and a second `flock` would fail."""
    if path in _held:
        yield True
        return
    with locks.locked(path) as free:
        if free:
            _held.add(path)
        try:
            yield free
        finally:
            _held.discard(path)
