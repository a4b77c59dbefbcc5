"""The agents that keep their conversations in JSON files."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import psutil

from tests.helpers.agents.agent import Agent, wait_for
from tests.provider import call

_PI_APIS = {
    "responses": "openai-responses",
    "chat": "openai-completions",
    "anthropic": "anthropic-messages",
    "gemini": "google-generative-ai",
}
_CODEX_CONFIG = """\
model = "{model}"
model_provider = "own"
check_for_update_on_startup = false
sandbox_mode = "danger-full-access"
[analytics]
enabled = false
[features]
plugins = false
apps = false
[model_providers.own]
name = "own"
base_url = "{url}"
wire_api = "responses"
env_key = "OWN_KEY"
"""


def _mentioning(prompt, attachments):
    return " ".join([prompt, *(f"@{path.name}" for path in attachments)])


class ClaudeCode(Agent):
    host, version, folder, program = "claude-code", "2.1.358", "claude-code-2.1.358", "node_modules/.bin/claude"
    read_tool = ("Read", "file_path")

    @property
    def store(self):
        return next(self.home.glob(".claude/projects/*/????????-*.jsonl"), None)

    def command(self, prompt):
        words = ["-p", _mentioning(prompt, self.attachments), "--model", self.model, "--tools", "Read"]
        if self.store:
            words += ["--resume", self.store.stem]
        quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
        variables = {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "none", "CLAUDE_CODE_TMPDIR": str(self.home)}
        return words, {**variables, **dict.fromkeys(quiet, "1")}


class Codex(Agent):
    host, version, folder, program = "codex", "0.177.3", "codex-0.177.3", "node_modules/.bin/codex"

    @property
    def store(self):
        return next(self.home.glob(".codex/sessions/**/*.jsonl"), None)

    def reading(self, id, file="tides.txt"):
        if file.endswith(".png"):
            return call(id, "view_image", path=str(self.project / file))
        return call(id, "exec_command", cmd=f"cat {file}", login=False)

    def command(self, prompt):
        self.save(".codex/config.toml", _CODEX_CONFIG.format(model=self.model, url=self.url))
        words = ["exec", "--skip-git-repo-check", *(["resume", "--last"] if self.store else []), prompt]
        return [*words, *(f"--image={path}" for path in self.attachments)], {"OWN_KEY": "none"}


class OldCodex(Codex):
    version, folder = "0.80.0", "codex-0.80.0"

    def reading(self, id, file="tides.txt"):
        return call(id, "shell", command=["cat", file])


class Gemini(Agent):
    host, version, program = "gemini", "0.72.0", "node_modules/.bin/gemini"
    read_tool = ("read_file", "file_path")

    @property
    def store(self):
        return max(self.home.glob(".gemini/tmp/*/chats/*.jsonl"), key=lambda path: path.stat().st_size, default=None)

    def command(self, prompt):
        """Without a prompt, return the command for the terminal interface."""
        settings = {
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "tools": {"useRipgrep": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        self.save(".gemini/settings.json", settings)
        words = ["-m", self.model, "--yolo", *(["--resume", "latest"] if self.store else [])]
        if prompt:
            words += ["-p", _mentioning(prompt, self.attachments)]
        variables = {"GEMINI_API_KEY": "none", "GOOGLE_GEMINI_BASE_URL": self.provider.url}
        return words, {**variables, "GEMINI_CLI_TRUST_WORKSPACE": "true"}


def pi_providers(agent):
    """Describe the test provider as pi and OpenClaw take it."""
    model = {"id": agent.model, "name": agent.model, "reasoning": True, "input": ["text", "image"]}
    model |= {"contextWindow": 200000, "maxTokens": 9000}
    return {"local": {"baseUrl": agent.url, "api": _PI_APIS[agent.api], "apiKey": "none", "models": [model]}}


class Pi(Agent):
    host, version, folder, program = "pi", "1.10.0", "pinew", "node_modules/.bin/pi"
    read_tool = ("read", "path")

    @property
    def store(self):
        return self.home / "session.jsonl"

    def command(self, prompt):
        self.save(".pi/agent/models.json", {"providers": pi_providers(self)})
        words = ["--provider", "local", "--model", self.model, "--session", self.store, "-p", prompt]
        words += [f"@{path}" for path in self.attachments]
        return words, {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}


class OldPi(Pi):
    version, folder = "0.73.1", "pi"


class OpenHands(Agent):
    host, version, program = "openhands", "1.16.0", "bin/openhands"

    def __exit__(self, *_):
        super().__exit__()
        for server in self.home.glob("tmux-*/openhands"):  # its terminal tool leaves one behind
            subprocess.run(["tmux", "-S", server, "kill-server"], capture_output=True)

    @property
    def store(self):
        return next(self.home.glob(".openhands/conversations/*"), None)

    def stored_files(self):
        files = [self.store / "base_state.json", *sorted(self.store.glob("events/*.json"))]
        # Shorter names than its own, so that a checkout on Windows stays under the limit on a path's length.
        return {f"{self.store.name[:8]}/{path.relative_to(self.store)}": path for path in files}

    def reading(self, id, file="tides.txt"):
        return call(id, "file_editor", command="view", path=str(self.project / file), security_risk="LOW")

    def command(self, prompt):
        resume = ["--resume", self.store.name] if self.store else []
        route = self.api if self.api in ("anthropic", "gemini") else "openai"
        return ["--headless", "--override-with-envs", *resume, "-t", prompt], {
            "LLM_MODEL": f"{route}/{self.model}",
            "LLM_BASE_URL": self.url,
            "LLM_API_KEY": "none",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            "GIT_ALLOW_PROTOCOL": "file",
            "TMUX_TMPDIR": str(self.home),
        }


class Copilot(Agent):
    host, version, program = "copilot-cli", "1.0.102", "node_modules/.bin/copilot"
    read_tool = ("view", "path")

    @property
    def store(self):
        return next(self.home.glob(".copilot/session-state/*/events.jsonl"), None)

    def stored_files(self):
        return {f"{self.store.parent.name}/events.jsonl": self.store}

    def command(self, prompt):
        words = [f"--resume={self.store.parent.name}"] if self.store else []
        words += [word for path in self.attachments for word in ("--attachment", path)]
        return ["--allow-all-tools", "--disable-client-telemetry", "-s", "-p", prompt, *words], {
            "XDG_CACHE_HOME": str(self.home.parent / "cache"),  # it unpacks itself there, which takes long
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_MODEL": self.model,
            "COPILOT_PROVIDER_TYPE": "anthropic" if self.api == "anthropic" else "openai",
            "COPILOT_PROVIDER_WIRE_API": "responses" if self.api == "responses" else "completions",
            "COPILOT_PROVIDER_BASE_URL": self.url,
            "COPILOT_PROVIDER_API_KEY": "none",
        }


class Qwen(Agent):
    host, version, program = "qwen-code", "0.24.4", "node_modules/.bin/qwen"
    read_tool = ("read_file", "file_path")

    @property
    def store(self):
        return next(self.home.glob(".qwen/projects/*/chats/*.jsonl"), None)

    def command(self, prompt):
        """Without a prompt, return the command for the terminal interface."""
        memory = {"enableManagedAutoMemory": False, "enableManagedAutoDream": False}
        self.save(".qwen/settings.json", {"general": {"enableAutoUpdate": False}, "memory": memory})
        kind = "openai" if self.api == "chat" else self.api
        words = ["--auth-type", kind, "--yolo", *(["--resume", self.store.stem] if self.store else [])]
        if prompt:
            words += ["-p", _mentioning(prompt, self.attachments)]
        settings = {"API_KEY": "none", "MODEL": self.model, "BASE_URL": self.url}
        variables = {f"{kind.upper()}_{key}": value for key, value in settings.items()}
        return words, {**variables, "QWEN_USAGE_STATISTICS_ENABLED": "false"}


class Cline(Agent):
    host, version, program = "cline", "3.0.76", "node_modules/.bin/cline"

    @property
    def store(self):
        return next(self.home.glob(".cline/data/sessions/*/*.messages.json"), None)

    def stored_files(self):
        folder = self.store.parent
        return {f"{folder.name}/{path.name}": path for path in (self.store, folder / f"{folder.name}.json")}

    def reading(self, id, file="tides.txt"):
        return call(id, "read_files", files=[{"path": str(self.project / file)}])

    def command(self, prompt):
        """Without a prompt, return the command that resumes in the terminal interface."""
        provider = "openai-compatible" if self.api == "chat" else self.api
        settings = {"provider": provider, "apiKey": "none", "baseUrl": f"{self.provider.url}/v1"}
        settings["modelCatalog"] = {"loadLatestOnInit": False, "loadPrivateOnAuth": False}
        entry = {"updatedAt": "2026-01-01T00:00:00.000Z", "tokenSource": "manual", "settings": settings}
        self.save(".cline/data/settings/providers.json", {"version": 1, "providers": {provider: entry}})
        with socket.create_server(("127.0.0.1", 0)) as free:  # its usual port may be that of the user's own hub
            port = free.getsockname()[1]
        words = ["--act", "-P", provider, "-m", self.model]
        words += [prompt] if prompt else ["--id", self.store.parent.name]
        return words, {
            "CLINE_NO_AUTO_UPDATE": "1",
            "CLINE_TELEMETRY_DISABLED": "1",
            "CLINE_SESSION_BACKEND_MODE": "local",
            "CLINE_HUB_PORT": str(port),
        }

    def run(self, prompt, kill):
        try:
            if self.store:
                self._resume(prompt)
            else:
                super().run(prompt, kill)
        finally:
            self._stop_hub()

    def _resume(self, prompt):
        """Resume in the terminal interface, since it cannot do so elsewhere."""
        started = time.time() * 1000

        def is_reply_stored():
            with suppress(ValueError, OSError):
                *_, last = json.loads(self.store.read_bytes())["messages"]
                return last["role"] == "assistant" and last["ts"] > started and last["content"][-1]["type"] == "text"

        with self.in_terminal(*self.command(None)) as tmux:
            tmux.wait_for(lambda: "Plan" in tmux.screen())
            time.sleep(2)
            tmux.enter(prompt, once_shown="Plan")
            wait_for(is_reply_stored, seconds=25)
            time.sleep(0.5)

    def _stop_hub(self):
        """Stop the hub that the turn started for this project. It may not have recorded its pid yet."""
        for process in psutil.process_iter(["cmdline"]):
            if {"--cline-hub-daemon", str(self.project)} <= set(process.info["cmdline"] or ()):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        shutil.rmtree(self.home / ".cline/data/locks", ignore_errors=True)
