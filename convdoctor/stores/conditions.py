"""The conditions other than equality that a query can put on a column."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class OneOf:
    """The column has one of these values."""

    values: Collection[Any]

    def holds(self, value: Any) -> bool:
        return value in self.values

    def sql(self, column: str, placeholder: Callable[[Any], str]) -> str:
        return f"{column} IN ({', '.join(map(placeholder, self.values)) or 'NULL'})"


@dataclass(frozen=True, slots=True)
class Range:
    """The values from `low` up to but not including `high`. None leaves that end open. NULL is below every value."""

    low: Any = None
    high: Any = None

    def holds(self, value: Any) -> bool:
        key = sort_key(value)
        return (self.low is None or key >= sort_key(self.low)) and (self.high is None or key < sort_key(self.high))

    def sql(self, column: str, placeholder: Callable[[Any], str]) -> str:
        below = "1 = 1" if self.high is None else f"{column} < {placeholder(self.high)}"
        return (
            f"({below} OR {column} IS NULL)" if self.low is None else f"{below} AND {column} >= {placeholder(self.low)}"
        )


CONDITIONS = (OneOf, Range)


def sort_key(value: Any) -> tuple[int, Any]:
    """Order values of different types as SQLite does."""
    if value is None:
        return (0, 0)
    return (1 if isinstance(value, int | float) else 3 if isinstance(value, bytes) else 2, value)
