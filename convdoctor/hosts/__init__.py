"""The programs whose stores are understood. No host imports another, and none knows a rule."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import Literal, TypeAlias

from convdoctor.hostkit.host import Host

Kind: TypeAlias = Literal["file", "messages", "database", "any"]
"""What a host is asked about. `messages` is a file host whose files may also look like plain wire messages.

`any` is asked about every file and database.
"""

# Each host's class, in the entry of this folder that has its name. They are asked in this order.
HOSTS: dict[str, tuple[str, Kind]] = {
    "autolith": ("Autolith", "file"),
    "qwen-code": ("QwenCode", "messages"),
    "claude-code": ("ClaudeCode", "file"),
    "codex": ("Codex", "file"),
    "pi": ("Pi", "file"),
    "gemini": ("GeminiCli", "file"),
    "copilot-cli": ("CopilotCli", "any"),
    "cline": ("Cline", "messages"),
    "openhands": ("OpenHands", "file"),
    "pydantic-ai": ("PydanticAi", "file"),
    "clawith": ("Clawith", "database"),
    "langgraph": ("LangGraph", "database"),
    "langchain-sql": ("LangChainSql", "database"),
    "openai-agents": ("OpenAiAgents", "database"),
    "goose": ("Goose", "database"),
    "crush": ("Crush", "database"),
    "kilo-code": ("KiloCode", "database"),
    "opencode": ("Opencode", "database"),
    "openclaw": ("OpenClaw", "database"),
    "hermes": ("Hermes", "database"),
    "langchain-js": ("LangChainJs", "database"),
    "google-adk": ("GoogleAdk", "database"),
    "open-webui": ("OpenWebUi", "database"),
    "vercel-ai": ("VercelAi", "any"),
    "strands": ("Strands", "file"),
    "recording": ("Recording", "file"),
    "trace": ("Trace", "file"),
    "sharegpt": ("ShareGpt", "file"),
    "request": ("Request", "messages"),
    "table": ("MessageTables", "database"),
}
GENERAL_HOSTS = ("request", "table")
"""They read the stores of unknown programs, and get what no other host claims."""


def host_class(name: str) -> type[Host]:
    module = f"general.{name}" if name in GENERAL_HOSTS else name.replace("-", "_")
    found: type[Host] = getattr(import_module(f"{__name__}.{module}"), HOSTS[name][0])
    return found


def specific_hosts(*kinds: Kind, name: str | None = None) -> Iterator[type[Host]]:
    """The built-in hosts of known programs. Each is imported only when its turn comes."""
    for host, (_, kind) in HOSTS.items():
        if kind in (*kinds, "any") and name in (None, host) and host not in GENERAL_HOSTS:
            yield host_class(host)
