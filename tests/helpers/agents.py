"""Real coding agents in a temporary home, against a strict provider on loopback. It imports nothing of ours."""

import json
import os
import re
import select
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.helpers.tmux import Tmux
from tests.provider import ANSWER, Provider, Reply, accept_all, call, strictly

MODELS = {"openai": "gpt-4.1", "anthropic": "claude-sonnet-4-5"}


class Agent:
    """`say` takes one turn, in a new process. It returns whether the provider was asked and accepted the history."""

    is_strict = True

    def __init__(self, folder):
        self.program = Path(os.environ.get("HOSTS_DIR", "/none"), self.name, "node_modules/.bin", self.command)
        if not self.program.exists():
            pytest.skip(f"HOSTS_DIR has no {self.name}")
        self.home, self.project = folder / "home", folder / "project"
        for path in (self.home, self.project):
            path.mkdir(parents=True, exist_ok=True)
        (self.project / "tides.txt").write_text("high 06:40\nlow 12:55\n")
        self.request, self.refusal, self.output = None, None, ""

    @property
    def store(self):
        return next(self.home.glob(self.pattern), None)

    def say(self, text, api="openai", calls=(), thought="", words=()):
        with self._provider() as provider:
            provider.script = [Reply(calls=calls, thought=thought)] if calls else []
            provider.script.append(Reply(ANSWER, thought=thought))
            self._turn(text, api, provider.url, words)
        if not provider.turns:
            self.request = None
            return False
        self.request, self.refusal = provider.turns[-1].body, provider.turns[-1].error
        return not self.refusal

    def _provider(self):
        return Provider(strictly if self.is_strict else accept_all, turns_have_tools=True)

    def sent(self, text):
        return text in json.dumps(self.request["messages"], ensure_ascii=False)

    def _environment(self, variables):
        return {"HOME": str(self.home), "PATH": os.environ["PATH"], "TERM": "xterm", "DO_NOT_TRACK": "1", **variables}

    def _start(self, words, variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE):
        env = self._environment(variables)
        streams = {"stdin": stdin, "stdout": stdout, "stderr": subprocess.STDOUT}
        return subprocess.Popen([self.program, *words], cwd=self.project, env=env, start_new_session=True, **streams)

    def _run(self, words, variables):
        with self._start(words, variables) as process:
            try:
                self.output = process.communicate(timeout=180)[0].decode()
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, 9)
                raise


class Copilot(Agent):
    name, command, pattern = "copilot-cli", "copilot", ".copilot/session-state/*/events.jsonl"

    def read(self, id, file="tides.txt"):
        return call(id, "view", path=str(self.project / file))

    def _turn(self, text, api, url, words):
        variables = {
            "XDG_CACHE_HOME": str(self.home.parents[1] / "cache"),  # it unpacks itself there, which takes long
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_MODEL": MODELS[api],
            "COPILOT_PROVIDER_TYPE": api,
            "COPILOT_PROVIDER_BASE_URL": url if api == "anthropic" else f"{url}/v1",
            "COPILOT_PROVIDER_API_KEY": "none",
        }
        resume = [f"--resume={self.store.parent.name}"] if self.store else []
        self._run(["--allow-all-tools", "--disable-client-telemetry", "-s", "-p", text, *resume, *words], variables)


class Qwen(Agent):
    name, command, pattern = "qwen-code", "qwen", ".qwen/projects/*/chats/*.jsonl"

    def read(self, id, file="tides.txt"):
        return call(id, "read_file", file_path=str(self.project / file))

    def _set_up(self, api, url):
        """Write the settings, and return the arguments and variables of every start."""
        memory = {"enableManagedAutoMemory": False, "enableManagedAutoDream": False}
        (self.home / ".qwen").mkdir(exist_ok=True)
        settings = {"general": {"enableAutoUpdate": False}, "memory": memory}
        (self.home / ".qwen/settings.json").write_text(json.dumps(settings))
        variables = {"API_KEY": "none", "MODEL": MODELS[api], "BASE_URL": url if api == "anthropic" else f"{url}/v1"}
        variables = {f"{api.upper()}_{key}": value for key, value in variables.items()}
        resume = ["--resume", self.store.stem] if self.store else []
        return ["--auth-type", api, "--yolo", *resume], {**variables, "QWEN_USAGE_STATISTICS_ENABLED": "false"}

    def _turn(self, text, api, url, words):
        usual, variables = self._set_up(api, url)
        self._run([*usual, "-p", text, *words], variables)

    @contextmanager
    def left_running(self):
        """Run the terminal interface in tmux, yield a function that takes one turn there, and quit."""
        with self._provider() as provider:
            words, variables = self._set_up("openai", provider.url)
            environment = self._environment(variables)
            with Tmux(self.home / "tmux", [self.program, *words], self.project, environment) as tmux:

                def say(text, calls=()):
                    provider.script = [Reply(calls=calls)] if calls else []
                    tmux.enter(text, once_shown="YOLO mode")
                    answered = f'(?s){text}.*"text":"{ANSWER}'
                    tmux.wait_for(lambda: self.store and re.search(answered, self.store.read_text()))
                    time.sleep(2)

                yield say
                tmux.enter("/quit", once_shown="YOLO mode")
                tmux.wait_for_exit()


class Cline(Agent):
    name, command, pattern = "cline", "cline", ".cline/data/sessions/*/*.messages.json"

    def read(self, id, file="tides.txt"):
        return call(id, "read_files", files=[{"path": str(self.project / file)}])

    def _turn(self, text, api, url, words):
        provider = "openai-compatible" if api == "openai" else api
        catalog = {"loadLatestOnInit": False, "loadPrivateOnAuth": False}
        settings = {"provider": provider, "apiKey": "none", "baseUrl": f"{url}/v1", "modelCatalog": catalog}
        entry = {"updatedAt": "2026-01-01T00:00:00.000Z", "tokenSource": "manual", "settings": settings}
        file = self.home / ".cline/data/settings/providers.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"version": 1, "providers": {provider: entry}}))
        variables = {
            "CLINE_NO_AUTO_UPDATE": "1",
            "CLINE_TELEMETRY_DISABLED": "1",
            "CLINE_SESSION_BACKEND_MODE": "local",
        }
        words = ["--act", "-P", provider, "-m", MODELS[api], *words]
        with socket.create_server(("127.0.0.1", 0)) as free:  # its usual port may be that of the user's own hub
            variables["CLINE_HUB_PORT"] = str(free.getsockname()[1])
        try:
            if self.store:
                self._type(text, [*words, "--id", self.store.parent.name], variables)
            else:
                self._run([*words, text], variables)
        finally:
            self._stop_hub()

    def _stop_hub(self):
        """The turn started one for this project, which outlives it and may not have recorded its pid yet."""
        for process in psutil.process_iter(["cmdline"]):
            if {"--cline-hub-daemon", str(self.project)} <= set(process.info["cmdline"] or ()):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        shutil.rmtree(self.home / ".cline/data/locks", ignore_errors=True)

    def _type(self, text, words, variables):
        """A session resumes only in the terminal interface. The turn is over when its last message is stored."""
        import pty
        import termios

        def shown(seconds, done=lambda: False):
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline and not done():
                if select.select([ours], [], [], 0.1)[0]:
                    self.output += os.read(ours, 65536).decode(errors="replace")

        def is_stored():
            with suppress(ValueError, OSError):
                *_, last = json.loads(self.store.read_bytes())["messages"]
                return last["role"] == "assistant" and last["ts"] > started and last["content"][-1]["type"] == "text"

        (ours, theirs), self.output, started = pty.openpty(), "", time.time() * 1000
        termios.tcsetwinsize(theirs, (40, 120))
        with self._start(words, variables, theirs, theirs) as process:
            try:
                shown(90, lambda: "Plan" in self.output)
                shown(3)
                os.write(ours, text.encode())
                shown(1)
                os.write(ours, b"\r")
                shown(25, is_stored)
                shown(0.5)
            finally:
                os.killpg(process.pid, 9)
                os.close(ours)
                os.close(theirs)
