"""Which upstream a request is for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple, Self

from convdoctor.errors import UsageError
from convdoctor.wire.proxy.upstream import Upstream

_NAMED = re.compile(r"([^=:/]*)=(.*)", re.DOTALL)
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_FIRST_STEP = re.compile(r"/([^/?]*)(.*)", re.DOTALL)


class Route(NamedTuple):
    name: str | None
    upstream: Upstream
    target: str
    """The request's path and query, without the name."""

    @property
    def url(self) -> str:
        return self.upstream.url_for(self.target)


class Upstreams(AsyncExitStack):
    """One upstream that gets every request, or several, each under `/NAME`."""

    def __init__(self, given: Sequence[str]) -> None:
        """Each is a URL, or `NAME=URL`."""
        super().__init__()
        self.by_name: dict[str | None, Upstream] = {}
        for text in given:
            named = _NAMED.fullmatch(text)
            name, address = named.groups() if named else (None, text)
            if name is not None and not _NAME.fullmatch(name):
                raise _mistake("has a name that is not valid", "Use letters, digits, dots and dashes before the =.")
            if re.search(r",([\w.-]*=?https?://|$)", address):
                raise _mistake(
                    "has several addresses with commas between them", "Separate them with spaces, or repeat the option."
                )
            if name is None and len(given) > 1:
                raise _mistake("is given several times, and one has no name", "Give each as NAME=URL.")
            if name in self.by_name:
                raise _mistake(f"has the name {name} twice", "Give each upstream a name of its own.")
            self.by_name[name] = Upstream(address)

    async def __aenter__(self) -> Self:
        for upstream in self.by_name.values():
            await self.enter_async_context(upstream)
        return self

    def route(self, target: str) -> Route | None:
        if None in self.by_name:
            return Route(None, self.by_name[None], target)
        found = _FIRST_STEP.fullmatch(target)
        return Route(found[1], self.by_name[found[1]], found[2]) if found and found[1] in self.by_name else None


def _mistake(cause: str, advice: str) -> UsageError:
    return UsageError("--upstream", cause, advice, "Nothing was sent.")
