"""The whole of one run: recognise the command, point it at the proxies, and wait for its end."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from convdoctor.errors import UsageError
from convdoctor.wire.healer import Healer
from convdoctor.wire.launching.agents import Agent, recognise
from convdoctor.wire.launching.arguments import Arguments
from convdoctor.wire.launching.copies import SavedSettings, remove_scratch
from convdoctor.wire.launching.launch import NOT_STARTED, Launch, is_address, origin_of, without_proxy_for_loopback
from convdoctor.wire.launching.process import Child
from convdoctor.wire.launching.proxies import Proxies
from convdoctor.wire.launching.wrappers import apply_env, program_index


@dataclass(frozen=True, kw_only=True)
class Finished:
    agent: Agent
    arguments: Arguments
    started: datetime
    status: int
    """The exit status, which is negative for a signal."""
    base_urls: list[str]
    """The base URLs whose upstream got a request."""
    settings: list[SavedSettings]
    """What became of the settings that the agent saved."""


def run_behind_proxy(command: list[str], upstream: str | None, provider: str | None, healer: Healer) -> Finished:
    if upstream is not None and not is_address(upstream):
        advice = "Give the provider's base URL with no user or password, such as https://api.openai.com/v1."
        raise UsageError("--upstream", "is no http:// or https:// address", advice, NOT_STARTED)
    words = apply_env(command)
    end = program_index(words) + 1
    agent, started = recognise(words[end - 1]), datetime.now(UTC)
    # The child comes first, so that no signal ends us while there is a file with keys to remove.
    with Child() as child, Proxies(healer, agent.needs_websocket_refusal) as proxies:
        launch = Launch(
            name=words[end - 1],
            program=words[:end],
            arguments=Arguments(words[end:]),
            upstream=upstream,
            provider=provider,
            serve=proxies.serve,
            scratch=Path(tempfile.mkdtemp(prefix="convdoctor-run-")),
        )
        saved: list[SavedSettings] = []
        try:
            agent.point(launch)
            variables = without_proxy_for_loopback() | launch.variables
            status = child.run([*launch.program, *launch.arguments.words], variables)
            saved = launch.copies.carry_back(launch.upstreams)
        finally:
            remove_scratch(launch.scratch, saved)
    used = [address for address in dict.fromkeys(launch.base_urls) if origin_of(address) in proxies.used]
    arguments = Arguments(words[end:])
    return Finished(agent=agent, arguments=arguments, started=started, status=status, base_urls=used, settings=saved)
