"""The provider and model that a request is sent to."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple


class Target(NamedTuple):
    provider: str | None = None
    model: str | None = None
    tags: frozenset[str] = frozenset()
    """The provider, the model's families, and the dialect as `dialect:chat`. See `convdoctor.model.model_names`."""

    def is_any(self, *selectors: str) -> bool:
        """Tell whether any selector holds. A selector is a tag, or several joined with `+`, as in `bedrock+llama`."""
        return _any_holds(self.tags, selectors)


@lru_cache(maxsize=4096)
def _any_holds(tags: frozenset[str], selectors: tuple[str, ...]) -> bool:
    """This is cached, because every rule asks it of every conversation, and a store has few targets."""
    return any(tags.issuperset(selector.split("+")) for selector in selectors)
