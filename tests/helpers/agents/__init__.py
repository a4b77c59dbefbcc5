"""Real coding agents from HOSTS_DIR, each in a home folder of its own, against the test provider.

tests/hosts/install_agents.sh installs them.
"""

from tests.helpers.agents.agent import PROMPT, SLOW, Agent
from tests.helpers.agents.with_databases import Crush, Goose, Hermes, KiloCode, OpenClaw, Opencode, OpencodeOnOpenRouter
from tests.helpers.agents.with_files import (
    ClaudeCode,
    Cline,
    Codex,
    Copilot,
    Gemini,
    OldCodex,
    OldPi,
    OpenHands,
    Pi,
    Qwen,
)

__all__ = [
    "PROMPT",
    "SLOW",
    "Agent",
    "ClaudeCode",
    "Cline",
    "Codex",
    "Copilot",
    "Crush",
    "Gemini",
    "Goose",
    "Hermes",
    "KiloCode",
    "OldCodex",
    "OldPi",
    "OpenClaw",
    "OpenHands",
    "Opencode",
    "OpencodeOnOpenRouter",
    "Pi",
    "Qwen",
]
