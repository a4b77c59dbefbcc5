"""The agents that keep their conversations in SQLite."""

import json
import time
from pathlib import Path

from tests.helpers.agents.agent import Agent, wait_for
from tests.helpers.agents.with_files import pi_providers
from tests.helpers.cases import query
from tests.provider import call


class Goose(Agent):
    host, version, program = "goose", "1.52.0", "node_modules/@aaif/goose-binary-linux-x64/bin/goose"
    tables = ("schema_version", "sessions", "messages")

    @property
    def store(self):
        return self.home / ".local/share/goose/sessions/sessions.db"

    def reading(self, id, file="tides.txt"):
        if file.endswith(".png"):
            return call(id, "read_image", source=file)
        return call(id, "shell", command=f"cat {file}")

    def command(self, prompt):
        provider = {"anthropic": "anthropic", "gemini": "google"}.get(self.api, "openai")
        words = ["run", "--provider", provider, "--model", self.model, "-t", prompt]
        if self.store.exists():
            words += ["--resume", "--session-id", *query(self.store, "SELECT id FROM sessions")[0]]
        return words, {
            f"{provider.upper()}_HOST": self.provider.url,
            f"{provider.upper()}_API_KEY": "none",
            "GOOSE_TELEMETRY_OFF": "1",
            "GOOSE_DISABLE_KEYRING": "1",
            "GOOSE_DISABLE_SESSION_NAMING": "true",
            "GOOSE_PROVIDER_SKIP_BACKOFF": "true",
            "GOOSE_MODE": "auto",
        }


class Crush(Agent):
    host, version, program = "crush", "0.46.1", "bin/crush"
    read_tool = ("view", "file_path")
    tables = ("goose_db_version", "sessions", "messages")

    @property
    def store(self):
        return self.project / ".crush/crush.db"

    def command(self, prompt):
        kind = {"anthropic": "anthropic", "responses": "openai", "chat": "openai-compat"}[self.api]
        id = "local" if self.api == "chat" else kind
        model = {"id": self.model, "name": self.model, "context_window": 200000, "default_max_tokens": 900}
        model["supports_attachments"] = True
        provider = {"type": kind, "api_key": "sk-ant-none", "base_url": self.url, "models": [model]}
        chosen = {size: {"provider": id, "model": self.model} for size in ("large", "small")}
        self.save("project/crush.json", {"providers": {id: provider}, "models": chosen})
        return ["run", "-q", prompt], {"CRUSH_DISABLE_METRICS": "1", "CRUSH_DISABLE_PROVIDER_AUTO_UPDATE": "1"}

    def run(self, prompt, kill):
        """Resume in the terminal interface, since this version cannot do so elsewhere."""
        if not self.store.exists():
            super().run(prompt, kill)
            return
        (self.store.parent / "init").touch()
        _, variables = self.command(prompt)
        with self.in_terminal(["--yolo"], variables) as tmux:
            tmux.press("C-s", once_shown="ctrl+p")
            tmux.press("Enter", once_shown="Sessions")
            tmux.enter(prompt, once_shown="ctrl+p")
            wait_for(lambda: self.provider.turns, seconds=12)  # it sends nothing if it cannot load the session
            time.sleep(1)


class Opencode(Agent):
    host, version, program = "opencode", "1.19.5", "node_modules/opencode-linux-x64/bin/opencode"
    read_tool = ("read", "filePath")
    tables = ("session", "message", "part")
    name = "opencode"
    chat_package = "@ai-sdk/openai-compatible"

    @property
    def store(self):
        return self.home / f".local/share/{self.name}/{self.name}.db"

    def command(self, prompt):
        packages = {"anthropic": "@ai-sdk/anthropic", "responses": "@ai-sdk/openai", "gemini": "@ai-sdk/google"}
        model = {"limit": {"context": 200000, "output": 900}, "reasoning": self.reasons}
        model["modalities"] = {"input": ["text", "image"], "output": ["text"]}
        provider = {
            "npm": packages.get(self.api, self.chat_package),
            "options": {"baseURL": f"{self.provider.url}/v1", "apiKey": "none"},
            "models": {self.model: model},
        }
        id = "anthropic" if self.api == "anthropic" else "local"
        config = {"provider": {id: provider}, "enabled_providers": [id], "permission": "allow", "snapshot": False}
        config |= {"share": "disabled", "autoupdate": False, "experimental": {"openTelemetry": False}}
        off = "AUTOUPDATE MODELS_FETCH LSP_DOWNLOAD DEFAULT_PLUGINS CLAUDE_CODE EXTERNAL_SKILLS SESSION_INGEST SHARE"
        settings = {f"DISABLE_{name}": "1" for name in [*off.split(), "PRESENCE", "CODEBASE_INDEXING"]}
        settings |= {"CONFIG_CONTENT": json.dumps(config), "PURE": "1", "NO_DAEMON": "1", "TELEMETRY_LEVEL": "off"}
        variables = {f"{self.name.upper()}_{key}": value for key, value in settings.items()}
        session = ["--session", *query(self.store, "SELECT id FROM session")[0]] if self.store.exists() else []
        words = ["run", "-m", f"{id}/{self.model}", *(session or ["--title", "Tides"]), *prompt.split()]
        words += [f"--file={path}" for path in self.attachments]
        return words, {**variables, "npm_config_offline": "true"}


class OpencodeOnOpenRouter(Opencode):
    chat_package = "@openrouter/ai-sdk-provider"


class KiloCode(Opencode):
    host, version, program = "kilo-code", "7.7.9", "node_modules/@kilocode/cli-linux-x64/bin/kilo"
    tables = (*Opencode.tables, "kilo_board")
    name = "kilo"


class OpenClaw(Agent):
    host, version, program = "openclaw", "2026.9.6", "node_modules/.bin/openclaw"
    read_tool = ("read", "path")
    tables = (
        "session_nodes",
        "session_transcript_active_events",
        "session_transcript_index_state",
        "transcript_events",
    )

    @property
    def store(self):
        return self.home / ".openclaw/agents/main/agent/openclaw-agent.sqlite"

    def command(self, prompt):
        defaults = {"workspace": str(self.project), "skipBootstrap": True, "skills": []}
        settings = {
            "update": {"checkOnStart": False},
            "telemetry": {"enabled": False},
            "plugins": {"enabled": False},
            "memory": {"search": {"enabled": False}},
            "tools": {"allow": ["read"], "toolSearch": False},
            "agents": {"defaults": {**defaults, "model": {"primary": f"local/{self.model}"}}},
            "models": {"mode": "replace", "catalogRefresh": {"enabled": False}, "providers": pi_providers(self)},
        }
        self.save(".openclaw/openclaw.json", settings)
        variables = dict.fromkeys(("OPENCLAW_OFFLINE", "OPENCLAW_NO_AUTO_UPDATE", "OPENCLAW_DISABLE_BONJOUR"), "1")
        words = ["agent", "--local", "--session-key", "agent:main:main", "--message", prompt]
        return words, {**variables, "TMPDIR": str(self.home)}


class Hermes(Agent):
    """Its Python classes are used, because the `hermes` command's update check cannot be turned off."""

    host, version, program = "hermes", "0.19.0", "bin/python"
    read_tool = ("read_file", "path")
    tables = ("sessions", "messages", "compression_locks")

    @property
    def store(self):
        return self.home / ".hermes/state.db"

    def command(self, prompt):
        model = {"provider": "custom", "default": self.model, "base_url": self.url, "api_key": "none"}
        settings = {
            "model": {**model, "context_length": 200000, "supports_vision": True},
            "model_catalog": {"enabled": False},
            "compression": {"enabled": False},
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        }
        self.save(".hermes/config.yaml", settings)
        mode = {"responses": "codex_responses", "chat": "chat_completions"}[self.api]
        driver = Path(__file__).with_name("hermes_turn.py")
        return ["-P", driver, self.store, self.url, self.model, mode, prompt], {"HERMES_DISABLE_LAZY_INSTALLS": "1"}
