"""One rollout file: its header, and which release of Codex will resume it."""

from __future__ import annotations

from functools import cached_property
from itertools import islice
from pathlib import PurePath
from typing import Literal, NamedTuple, TypeAlias

from convdoctor.hostkit.host import version_of
from convdoctor.hosts.codex import home
from convdoctor.hosts.codex.lines import whole_records
from convdoctor.model.records import Json, dig
from convdoctor.stores.source import Source
from convdoctor.stores.spans import LineRecord
from convdoctor.syntax.jsontext import try_loads

_NEWEST_TESTED = (0, 177)
_TESTED = ((0, 80, 0), (0, 177, 3))
_SIGNS_OF_0_177 = (b'"internal_chat_message_metadata_passthrough":{', b'"type":"token_usage_record"')

HealingStep: TypeAlias = Literal["cuts-long-outputs", "mends-images", "drops-orphan-outputs", "answers-open-calls"]

HEALING_STEPS: dict[HealingStep, tuple[int, ...]] = {
    "cuts-long-outputs": (0,),
    "mends-images": (0, 177),
    "drops-orphan-outputs": (0,),
    "answers-open-calls": (0,),
}
"""What Codex mends in memory, with the first version that is credited with each step."""


class Release(NamedTuple):
    """The major and minor version of the Codex that will resume a thread."""

    number: tuple[int, ...]

    def does(self, step: HealingStep) -> bool:
        return step in HEALING_STEPS and self.number >= HEALING_STEPS[step]

    @property
    def is_0_177_or_later(self) -> bool:
        """Tell whether it ends a torn last line itself, and sends its instructions as the first item."""
        return self.number >= _NEWEST_TESTED

    @property
    def sends_item_ids(self) -> bool:
        """Tell whether it sends stored item ids. Versions after 0.80 store items as they send them."""
        return self.number > (0, 80)

    @property
    def is_newer_than_known(self) -> bool:
        """Tell whether it may send kinds of item that convdoctor does not know."""
        return self.number > _NEWEST_TESTED


class Rollout:
    def __init__(self, source: Source) -> None:
        self.source = source
        offset, line = next(((at, line) for at, line in source.lines() if line.strip()), (source.start, b""))
        value = try_loads(line) or try_loads(next(iter(whole_records(line)), None))
        self.header = LineRecord(source, offset, len(line), value)
        payload = dig(value, ("payload",)) if dig(value, ("type",)) == "session_meta" else None
        self.meta: dict[str, Json] = payload if isinstance(payload, dict) else {}

    def text(self, *path: str) -> str | None:
        value = dig(self.meta, path)
        return value if isinstance(value, str) else None

    @cached_property
    def id(self) -> str:
        name = self.source.name
        return self.text("id") or home.id_in_name(name) or ("stdin" if name == "-" else PurePath(name).stem)

    @property
    def is_file(self) -> bool:
        return self.source.stat is not None

    @property
    def in_home(self) -> bool:
        """Tell whether the file is in the place where Codex itself will open it."""
        return self.is_file and home.home_of(self.source.name) is not None

    @property
    def paginated(self) -> bool:
        return self.text("history_mode") == "paginated"

    @property
    def version(self) -> str | None:
        """Return the version of Codex that created the rollout."""
        return self.text("cli_version")

    def replies_prove_acceptance(self, given: str | None) -> bool:
        """Tell whether an untested version will resume the thread, and that same version got its replies."""
        written = version_of(self.version)
        return written is not None and written not in _TESTED and version_of(given or self.version) == written

    def release(self, given: str | None) -> Release:
        number = (version_of(given or self.version) or ())[:2]
        if not any(number):  # A build from source reports the version 0.0.0.
            return Release(_NEWEST_TESTED)
        if not given and number < _NEWEST_TESTED and self._was_continued_by_0_177():
            return Release(_NEWEST_TESTED)
        return Release(number)

    def _was_continued_by_0_177(self) -> bool:
        last_lines = islice(self.source.lines_backward(), 30)
        return any(mark in line for _, line in last_lines for mark in _SIGNS_OF_0_177)
