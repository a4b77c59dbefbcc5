"""The coding agents that can be pointed at the proxy. Each has a module with the function `point`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from convdoctor.wire.launching.agents import (
    claude_code,
    cline,
    codex,
    copilot_cli,
    crush,
    gemini,
    goose,
    hermes,
    kilo_code,
    openclaw,
    opencode,
    openhands,
    pi,
    qwen_code,
)
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.unknown import point_unknown
from convdoctor.wire.launching.wrappers import program_name


class Agent(NamedTuple):
    host: str | None
    """The name of the host that reads its store. That host need not exist."""
    names: tuple[str, ...]
    """Its commands and packages."""
    point: Callable[[Launch], None]
    """Changes the launch so that requests go through the proxy, or raises one of the launch's two refusals."""
    store_options: tuple[str, ...] = ()
    """Its options that may name a file or folder of conversations."""
    needs_websocket_refusal: bool = False
    """Whether it uses HTTP, which can be healed, only after its WebSocket for `/responses` was answered with 426."""


AGENTS = (
    Agent("claude-code", ("claude", "@anthropic-ai/claude-code"), claude_code.point, ("--resume",)),
    Agent("cline", ("cline",), cline.point, ("--data-dir",)),
    Agent("codex", ("codex", "@openai/codex"), codex.point, needs_websocket_refusal=True),
    Agent("copilot-cli", ("copilot", "@github/copilot"), copilot_cli.point),
    Agent("crush", ("crush", "@charmland/crush"), crush.point, ("--data-dir", "-D")),
    Agent("gemini", ("gemini", "@google/gemini-cli"), gemini.point),
    Agent("goose", ("goose",), goose.point),
    Agent("hermes", ("hermes", "hermes-agent"), hermes.point),
    Agent("kilo-code", ("kilo", "kilocode", "@kilocode/cli"), kilo_code.point),
    Agent("openclaw", ("openclaw",), openclaw.point),
    Agent("opencode", ("opencode", "opencode-ai"), opencode.point),
    Agent("openhands", ("openhands",), openhands.point),
    Agent(
        "pi",
        ("pi", "@earendil-works/pi-coding-agent", "@mariozechner/pi-coding-agent"),
        pi.point,
        ("--session", "--session-dir"),
        needs_websocket_refusal=True,
    ),
    Agent("qwen-code", ("qwen", "@qwen-code/qwen-code"), qwen_code.point),
)
UNKNOWN = Agent(None, (), point_unknown)


def recognise(program: str) -> Agent:
    name = program_name(program)
    return next((agent for agent in AGENTS if name in agent.names), UNKNOWN)
