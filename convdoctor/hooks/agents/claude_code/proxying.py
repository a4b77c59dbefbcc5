"""A proxy that heals the history in the agent's memory, where there is no `/resume`. It ends with the agent."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from typing import Any

import psutil

from convdoctor.support.system import IS_WINDOWS
from convdoctor.wire.launching.agents.claude_code import uses_base_url
from convdoctor.wire.launching.launch import is_address, origin_of, without_proxy_for_loopback
from convdoctor.wire.launching.sdks import ANTHROPIC, anthropic_profiles

_SECONDS_BETWEEN_CHECKS = 0.5


def start(base_url: str | None) -> dict[str, Any] | None:
    """Return the actions that point the agent at a new proxy, or None if its present address is not certain."""
    upstream = base_url or ANTHROPIC.default
    if not uses_base_url(dict(os.environ)) or not is_address(upstream):
        return None
    if not base_url and anthropic_profiles(os.environ):
        return None
    origin = origin_of(upstream)
    # It must not inherit our output, because Claude Code reads that to its end.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, origin, str(_agent_pid())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )
    assert process.stdout
    with process.stdout:
        address = process.stdout.readline().strip()
    if not address:
        return None
    variables = {**without_proxy_for_loopback(), "ANTHROPIC_BASE_URL": address + upstream[len(origin) :]}
    if upstream.rstrip("/") == ANTHROPIC.default:
        # Otherwise it would treat the proxy as another provider, and leave fields out of its requests.
        variables["_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"] = "1"
    return {"variables": variables, "proxy": {"pid": process.pid, "upstream": upstream}}


def is_running(proxy: dict[str, Any]) -> bool:
    try:
        return _is_alive(psutil.Process(proxy["pid"]))
    except psutil.NoSuchProcess:
        return False


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _agent_pid() -> int:
    parent = psutil.Process(os.getppid())
    # On Windows, a virtual environment's Python is a launcher that stands between us and the agent.
    return parent.ppid() if IS_WINDOWS and parent.cmdline()[1:] == sys.orig_argv[1:] else parent.pid


def _serve(origin: str, agent: psutil.Process) -> None:
    from convdoctor.wire.healer import Healer
    from convdoctor.wire.launching.proxies import Proxies

    with Proxies(Healer(leaves_evidence=True), wants_responses_over_http=False) as proxies:
        sys.stdout.write(proxies.serve(origin) + "\n")
        sys.stdout.flush()
        while _is_alive(agent):
            time.sleep(_SECONDS_BETWEEN_CHECKS)


if __name__ == "__main__":
    _serve(sys.argv[1], psutil.Process(int(sys.argv[2])))
