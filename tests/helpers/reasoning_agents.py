"""Real agents from HOSTS_DIR against a provider whose replies have reasoning."""

import json
from pathlib import Path

from tests.helpers import real_agents
from tests.provider import accept_all, call

MODELS = {"responses": "gpt-5", "chat": "glm-5", "anthropic": "claude-sonnet-4-5", "gemini": "gemini-2.5-pro"}
_PI_APIS = {
    "responses": "openai-responses",
    "chat": "openai-completions",
    "anthropic": "anthropic-messages",
    "gemini": "google-generative-ai",
}


class Agent(real_agents.Agent):
    """`tool` is the name of a tool that reads a file, and of its argument for the path."""

    model = ""

    def __init__(self, home, api, model=None):
        super().__init__(home, api)
        self.provider.rule, self.provider.reasons = accept_all, True
        self.model = model or MODELS[api]
        (self.project / "tides.txt").write_text("high 06:40\n")

    @property
    def url(self):
        return self.provider.url + {"anthropic": "", "gemini": "/v1beta"}.get(self.api, "/v1")

    def reading(self, id):
        name, argument = self.tool
        return call(id, name, **{argument: str(self.project / "tides.txt")})

    def save(self, path, settings):
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).write_text(json.dumps(settings))


class Opencode(Agent, real_agents.Opencode):
    tool = ("read", "filePath")
    package = None

    def command(self, prompt):
        words, variables = super().command(prompt)
        key = f"{self.name.upper()}_CONFIG_CONTENT"
        config = json.loads(variables[key])
        (provider,) = config["provider"].values()
        packages = {"responses": "@ai-sdk/openai", "gemini": "@ai-sdk/google"}
        provider["npm"] = self.package or packages.get(self.api, provider["npm"])
        provider["models"][self.model]["reasoning"] = True
        return words, {**variables, key: json.dumps(config)}


class OpencodeOnOpenRouter(Opencode):
    package = "@openrouter/ai-sdk-provider"


class KiloCode(Opencode, real_agents.KiloCode):
    pass


class Pi(Agent):
    host, program, tool = "pinew", "node_modules/.bin/pi", ("read", "path")

    @property
    def store(self):
        return self.home / "session.jsonl"

    def provider_settings(self):
        model = {"id": self.model, "name": self.model, "reasoning": True, "contextWindow": 200000, "maxTokens": 9000}
        return {"local": {"baseUrl": self.url, "api": _PI_APIS[self.api], "apiKey": "none", "models": [model]}}

    def command(self, prompt):
        self.save(".pi/agent/models.json", {"providers": self.provider_settings()})
        words = ["--provider", "local", "--model", self.model, "--session", self.store, "-p", prompt]
        return words, {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}


class OldPi(Pi):
    host = "pi"


class OpenClaw(Pi):
    host, program = "openclaw", "node_modules/.bin/openclaw"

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
            "models": {"mode": "replace", "catalogRefresh": {"enabled": False}, "providers": self.provider_settings()},
        }
        self.save(".openclaw/openclaw.json", settings)
        variables = dict.fromkeys(("OPENCLAW_OFFLINE", "OPENCLAW_NO_AUTO_UPDATE", "OPENCLAW_DISABLE_BONJOUR"), "1")
        words = ["agent", "--local", "--session-key", "agent:main:main", "--message", prompt]
        return words, {**variables, "TMPDIR": str(self.home)}


class Hermes(Agent):
    """Its Python classes are used, because the `hermes` command's update check cannot be turned off."""

    host, program, tool = "hermes", "bin/python", ("read_file", "path")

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


class Copilot(Agent):
    host, program, tool = "copilot-cli", "node_modules/.bin/copilot", ("view", "path")
    attachments = ()

    @property
    def store(self):
        return next(self.home.glob(".copilot/session-state/*/events.jsonl"), None)

    def command(self, prompt):
        words = [f"--resume={self.store.parent.name}"] if self.store else []
        words += [word for path in self.attachments for word in ("--attachment", path)]
        return ["--allow-all-tools", "--disable-client-telemetry", "-s", "-p", prompt, *words], {
            "XDG_CACHE_HOME": str(self.home.parents[1] / "cache"),  # it unpacks itself there, which takes long
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_MODEL": self.model,
            "COPILOT_PROVIDER_TYPE": "anthropic" if self.api == "anthropic" else "openai",
            "COPILOT_PROVIDER_WIRE_API": "responses" if self.api == "responses" else "completions",
            "COPILOT_PROVIDER_BASE_URL": self.url,
            "COPILOT_PROVIDER_API_KEY": "none",
        }


class OpenHands(Agent, real_agents.OpenHands):
    def reading(self, id):
        path = str(self.project / "tides.txt")
        return call(id, "file_editor", command="view", path=path, security_risk="LOW")

    def command(self, prompt):
        words, variables = super().command(prompt)
        route = self.api if self.api in ("anthropic", "gemini") else "openai"
        return words, {**variables, "LLM_MODEL": f"{route}/{self.model}", "LLM_BASE_URL": self.url}


class Goose(Agent, real_agents.Goose):
    def reading(self, id):
        return call(id, "shell", command="cat tides.txt")

    def command(self, prompt):
        words, variables = super().command(prompt)
        provider = {"anthropic": "anthropic", "gemini": "google"}.get(self.api, "openai")
        words[words.index("--provider") + 1] = provider
        variables |= {f"{provider.upper()}_HOST": self.provider.url, f"{provider.upper()}_API_KEY": "none"}
        return words, variables


class Gemini(Agent):
    host, program, tool = "gemini", "node_modules/.bin/gemini", ("read_file", "file_path")

    @property
    def store(self):
        return max(self.home.glob(".gemini/tmp/*/chats/*.jsonl"), key=lambda path: path.stat().st_size, default=None)

    def command(self, prompt):
        settings = {
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "tools": {"useRipgrep": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        self.save(".gemini/settings.json", settings)
        words = ["-m", self.model, "--yolo", *(["--resume", "latest"] if self.store else [])]
        variables = {"GEMINI_API_KEY": "none", "GOOGLE_GEMINI_BASE_URL": self.provider.url}
        variables |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "NO_PROXY": "127.0.0.1"}
        return [*words, *(["-p", prompt] if prompt else [])], variables
