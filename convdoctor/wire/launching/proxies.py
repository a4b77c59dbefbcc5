"""One proxy for each upstream, all on a thread of their own, so that the main one can tend the command."""

from __future__ import annotations

from contextlib import ExitStack
from functools import cached_property

from anyio.from_thread import BlockingPortal, start_blocking_portal

from convdoctor.wire.healer import Healer
from convdoctor.wire.proxy.routing import Upstreams
from convdoctor.wire.proxy.server import Proxy


class Proxies(ExitStack):
    def __init__(self, healer: Healer, wants_responses_over_http: bool) -> None:
        super().__init__()
        self._healer = healer
        self._wants_responses_over_http = wants_responses_over_http
        self._serving: dict[str, tuple[Proxy, str]] = {}

    def serve(self, origin: str) -> str:
        """Return the address of the proxy in front of this upstream. It is started if there is none yet."""
        if origin not in self._serving:
            proxy = Proxy(Upstreams([origin]), self._healer, self._wants_responses_over_http)
            self._serving[origin] = proxy, self.enter_context(self._portal.wrap_async_context_manager(proxy.serving()))
        return self._serving[origin][1]

    @property
    def used(self) -> list[str]:
        """The upstreams that a request has come for."""
        return [origin for origin, (proxy, _) in self._serving.items() if proxy.requests]

    @cached_property
    def _portal(self) -> BlockingPortal:
        return self.enter_context(start_blocking_portal())
