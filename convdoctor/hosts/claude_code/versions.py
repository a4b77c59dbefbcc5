"""What each version of the host does on resuming. Healing is credited only from the version at which it was seen."""

from __future__ import annotations

import re
from typing import NamedTuple

from convdoctor.hosts.host import version_of
from convdoctor.model.records import dig
from convdoctor.stores.source import Source
from convdoctor.syntax.jsontext import try_loads

NEWEST_TRIED = (2, 1, 358)


class Version(NamedTuple):
    text: str | None
    number: tuple[int, ...]

    @classmethod
    def named(cls, text: str | None) -> Version:
        return cls(text, version_of(text) or NEWEST_TRIED)

    @property
    def sends_errors(self) -> bool:
        """A stored API error goes out as a reply."""
        return self.number < (2,)

    @property
    def follows_pointer(self) -> bool:
        """The leaf is the one that `last-prompt` names, else the last in the file. Before, it was the newest."""
        return self.number >= (2, 1)

    @property
    def gathers_results(self) -> bool:
        """Parallel results are fetched from beside the chain. Before, their calls were dropped."""
        return self.number >= (2, 1)

    @property
    def heals(self) -> bool:
        """Blocks and pairs are mended in memory, short gaps bridged, and rejected thinking or media dropped."""
        return self.number >= NEWEST_TRIED


def written_by(source: Source) -> str | None:
    """The version that wrote the last linked record: one file can hold several."""
    for _, line in source.lines_backward():
        if b'"version"' in line and b'"parentUuid"' in line:
            value = try_loads(line)
            if isinstance(version := dig(value, ("version",)), str):
                return version
            if value is None and (found := re.search(rb'"version": ?"(\d+\.\d+\.\d+)', line)):
                return found[1].decode()
    return None
