"""Real coding agents from HOSTS_DIR, each in a home folder of its own, against the test provider."""

import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import convdoctor
from tests.helpers.cases import lost_from, query
from tests.helpers.tmux import Tmux
from tests.provider import Provider, strictly

PROMPT = "Check the tide tables"
SLOW = "touch started; sleep 3; echo slack water"


class Agent:
    """`api` is `anthropic` or `chat`, and may be changed between turns."""

    host = program = ""

    def __init__(self, home, api):
        self.binary = Path(os.environ.get("HOSTS_DIR", ""), self.host, self.program)
        if not (os.environ.get("HOSTS_DIR") and self.binary.exists()):
            pytest.skip(f"needs the real {self.host} in HOSTS_DIR")
        self.home, self.api, self.project = home, api, home / "project"
        self.project.mkdir()
        self.provider = Provider(strictly, turns_have_tools=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.provider.close()

    @property
    def model(self):
        return "claude-sonnet-4-5" if self.api == "anthropic" else "gpt-4o"

    def environment(self):
        # Update checks that have no switch end at the provider, which is no proxy.
        proxies = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), self.provider.url)
        return {"HOME": str(self.home), "PATH": os.environ["PATH"], "TERM": "xterm", "LANG": "C.UTF-8", **proxies}

    def start(self, prompt):
        words, variables = self.command(prompt)
        with open(self.home / "output.txt", "ab") as output:
            return subprocess.Popen(
                [self.binary, *words],
                cwd=self.project,
                env={**self.environment(), **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def turn(self, prompt, *script, kill=False):
        """The last request, if it was accepted. With `kill`, the agent is killed once the slow tool has started."""
        self.provider.script, self.provider.turns = list(script), []
        process = self.start(prompt)
        wait_for(lambda: process.poll() is not None or (kill and (self.project / "started").exists()))
        kill_tree(process)
        return self.accepted()

    def accepted(self):
        if not self.provider.turns or self.provider.turns[-1].error:
            return None
        return self.provider.turns[-1].body

    def resumes_after(self, cure=convdoctor.repair, keeps=(), fails=True):
        """A bare scan finds the store, and the agent goes on from the cured one."""
        assert not (fails and self.turn("Go on"))
        report = convdoctor.scan(at_rest=0)
        assert not report.failures and {f.host for f in report.findings if f.severity == "error"} == {self.host}
        assert cure(self.store, at_rest=0).exit_status() == 0
        request = self.turn("And the moon?")
        assert request, self.provider.turns[-1:] or (self.home / "output.txt").read_text()[-2000:]
        assert lost_from(request, [PROMPT, "And the moon?", *keeps]) == []
        assert convdoctor.scan(at_rest=0).exit_status() == 0

    def works_unrepaired(self):
        assert convdoctor.scan(at_rest=0).exit_status() == 0
        assert self.turn("Go on")
        assert convdoctor.scan(at_rest=0).exit_status() == 0


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def kill_tree(process):
    if process.poll() is None:
        for each in [process, *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class OpenHands(Agent):
    host, program = "openhands", "bin/openhands"

    def __exit__(self, *_):
        super().__exit__()
        for socket in self.home.glob("tmux-*/openhands"):  # its terminal tool leaves a server behind
            subprocess.run(["tmux", "-S", socket, "kill-server"], capture_output=True)

    @property
    def store(self):
        return next(self.home.glob(".openhands/conversations/*"), None)

    def command(self, prompt):
        resume = ["--resume", self.store.name] if self.store else []
        return ["--headless", "--override-with-envs", *resume, "-t", prompt], {
            "LLM_MODEL": f"{'openai' if self.api == 'chat' else 'anthropic'}/{self.model}",
            "LLM_BASE_URL": self.provider.url + ("/v1" if self.api == "chat" else ""),
            "LLM_API_KEY": "none",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            "GIT_ALLOW_PROTOCOL": "file",
            "TMUX_TMPDIR": str(self.home),
        }


class Goose(Agent):
    host, program = "goose", "node_modules/@aaif/goose-binary-linux-x64/bin/goose"

    @property
    def store(self):
        return self.home / ".local/share/goose/sessions/sessions.db"

    def command(self, prompt):
        provider = "openai" if self.api == "chat" else "anthropic"
        resume = (
            ["--resume", "--session-id", *query(self.store, "SELECT id FROM sessions")[0]]
            if self.store.exists()
            else []
        )
        return ["run", *resume, "--provider", provider, "--model", self.model, "-t", prompt], {
            f"{provider.upper()}_HOST": self.provider.url,
            f"{provider.upper()}_API_KEY": "none",
            "GOOSE_TELEMETRY_OFF": "1",
            "GOOSE_DISABLE_KEYRING": "1",
            "GOOSE_DISABLE_SESSION_NAMING": "true",
            "GOOSE_PROVIDER_SKIP_BACKOFF": "true",
            "GOOSE_MODE": "auto",
        }


class Crush(Agent):
    """Version 0.46.1 resumes only in its terminal interface."""

    host, program = "crush", "bin/crush"

    @property
    def store(self):
        return self.project / ".crush/crush.db"

    def command(self, prompt):
        id, kind = ("anthropic", "anthropic") if self.api == "anthropic" else ("local", "openai-compat")
        model = {"id": self.model, "name": self.model, "context_window": 200000, "default_max_tokens": 900}
        provider = {"type": kind, "api_key": "sk-ant-none", "models": [{**model, "supports_attachments": True}]}
        provider["base_url"] = self.provider.url + ("/v1" if self.api == "chat" else "")
        chosen = {size: {"provider": id, "model": self.model} for size in ("large", "small")}
        (self.project / "crush.json").write_text(json.dumps({"providers": {id: provider}, "models": chosen}))
        return ["run", "-q", prompt], {"CRUSH_DISABLE_METRICS": "1", "CRUSH_DISABLE_PROVIDER_AUTO_UPDATE": "1"}

    def turn(self, prompt, *script, kill=False):
        if not self.store.exists():
            return super().turn(prompt, *script, kill=kill)
        self.provider.script, self.provider.turns = list(script), []
        (self.store.parent / "init").touch()
        environment = {**self.environment(), **self.command(prompt)[1]}
        with Tmux(self.home / "tmux", [self.binary, "--yolo"], self.project, environment) as tmux:
            tmux.press("C-s", once_shown="ctrl+p")
            tmux.press("Enter", once_shown="Sessions")
            tmux.enter(prompt, once_shown="ctrl+p")
            deadline = time.monotonic() + 12  # it sends nothing if it cannot load the session
            tmux.wait_for(lambda: self.provider.turns or time.monotonic() > deadline)
            time.sleep(1)
        return self.accepted()


class Opencode(Agent):
    host, program = "opencode", "node_modules/opencode-linux-x64/bin/opencode"
    name = "opencode"

    @property
    def store(self):
        return self.home / f".local/share/{self.name}/{self.name}.db"

    def command(self, prompt):
        model = {"limit": {"context": 200000, "output": 900}}
        provider = {
            "npm": "@ai-sdk/anthropic" if self.api == "anthropic" else "@ai-sdk/openai-compatible",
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
        return words, {**variables, "npm_config_offline": "true"}


class KiloCode(Opencode):
    host, program = "kilo-code", "node_modules/@kilocode/cli-linux-x64/bin/kilo"
    name = "kilo"
