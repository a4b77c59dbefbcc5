"""The entries that are sent, as the healing steps pass them on. A step returns a new branch and changes no entry."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct

from convdoctor.hosts.claude_code.log import Entry
from convdoctor.model.messages import Part


class Branch(Struct, frozen=True):
    entries: Sequence[Entry]
    entries_to_heal: Sequence[Entry]
    """The entries that may need healing. In a large file they are few, and most steps look at no others."""

    def with_parts(self, new_parts: Mapping[Entry, list[Part] | None]) -> Branch:
        """Return a branch in which these entries have other parts. With no such entry, return this same branch."""
        if not new_parts:
            return self
        copies = {entry: entry.with_parts(parts) for entry, parts in new_parts.items()}
        return Branch(
            [copies.get(entry, entry) for entry in self.entries],
            [copies.get(entry, entry) for entry in self.entries_to_heal],
        )

    def without_parts(self, among: Iterable[Entry], is_unwanted: Callable[[Part], bool]) -> Branch:
        """Return a branch in which the entries `among` have lost their unwanted parts."""
        new_parts = {}
        for entry in among:
            if entry.parts and any(map(is_unwanted, entry.parts)):
                new_parts[entry] = [part for part in entry.parts if not is_unwanted(part)]
        return self.with_parts(new_parts)
