"""Dividing one file's conversations among workers. Each parses the file for itself, and checks only its share."""

from __future__ import annotations

from typing import NamedTuple


class Share(NamedTuple):
    number: int = 0
    of: int = 1

    def bounds(self, total: int) -> tuple[int, int]:
        """Its range of `total` conversations or bytes."""
        return total * self.number // self.of, total * (self.number + 1) // self.of

    @property
    def is_last(self) -> bool:
        """The last one sees the whole file, and reports what belongs to no conversation."""
        return self.number == self.of - 1
