"""What all the agents have in common: a home folder, a provider, and taking one turn in a new process."""

import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import convdoctor
from tests.helpers.cases import lost_from
from tests.helpers.tmux import Tmux
from tests.provider import Provider, call, strictly

PROMPT = "Check the tide tables"
SLOW = "touch started; sleep 3; echo slack water"
MODELS = {"responses": "gpt-5", "chat": "gpt-4.1", "anthropic": "claude-sonnet-4-5", "gemini": "gemini-2.5-pro"}
REASONING_MODELS = {**MODELS, "chat": "glm-5"}


def installed(folder, program):
    """Return the path of a program in HOSTS_DIR, or skip the test."""
    path = Path(os.environ.get("HOSTS_DIR", ""), folder, program)
    if not (os.environ.get("HOSTS_DIR") and path.exists()):
        pytest.skip(f"needs the real {folder} in HOSTS_DIR")
    return path


class Agent:
    """`api` is a dialect, and may be changed between turns. With `reasons`, every reply has reasoning."""

    host = version = ""
    folder = ""
    """Its folder in HOSTS_DIR, if that is not named after the host."""
    program = ""
    read_tool = ("", "")
    """The name of the tool that reads a file, and of its argument for the path."""
    tables = ()
    """The tables that hold the conversation, if the store is a database."""

    def __init__(self, home, api, model=None, reasons=False):
        self.binary = installed(self.folder or self.host, self.program)
        self.home, self.api, self.chosen_model, self.reasons = home, api, model, reasons
        self.project = home / "project"
        self.project.mkdir()
        (self.project / "tides.txt").write_text("high 06:40\nlow 12:55\n")
        self.attachments = []
        """Files for the next prompt, if the agent's command line takes any."""
        self.provider = Provider(strictly, reasons=reasons, turns_have_tools=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.provider.close()

    @property
    def store(self):
        raise NotImplementedError

    def command(self, prompt):
        """Write the agent's settings, and return the arguments and variables that start or resume the conversation."""
        raise NotImplementedError

    @property
    def model(self):
        return self.chosen_model or (REASONING_MODELS if self.reasons else MODELS)[self.api]

    @property
    def url(self):
        """Return the base URL as the dialect's own SDK takes it."""
        return self.provider.url + {"anthropic": "", "gemini": "/v1beta"}.get(self.api, "/v1")

    @property
    def output(self):
        path = self.home / "output.txt"
        return path.read_text(errors="replace")[-2000:] if path.exists() else ""

    def stored_files(self):
        """Return the files of a store that is no database, by their paths in a fixture."""
        return {self.store.name: self.store}

    def reading(self, id, file="tides.txt"):
        name, argument = self.read_tool
        return call(id, name, **{argument: str(self.project / file)})

    def save(self, path, settings):
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).write_text(settings if isinstance(settings, str) else json.dumps(settings))

    def environment(self, variables):
        usual = {"HOME": str(self.home), "PATH": os.environ["PATH"], "TERM": "xterm", "LANG": "C.UTF-8"}
        # Update checks that have no switch end at the provider, which is no proxy.
        proxies = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), self.provider.url)
        return {**usual, **proxies, "NO_PROXY": "127.0.0.1", "DO_NOT_TRACK": "1", **variables}

    def in_terminal(self, words, variables):
        return Tmux(self.home / "tmux", [self.binary, *words], self.project, self.environment(variables))

    def turn(self, prompt, *script, kill=False):
        """Return the last request, if it was accepted. With `kill`, kill the agent once `SLOW` has started."""
        self.provider.script, self.provider.turns = list(script), []
        self.run(prompt, kill)
        self.attachments = []
        return self.accepted()

    def run(self, prompt, kill):
        words, variables = self.command(prompt)
        with open(self.home / "output.txt", "ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            env = self.environment(variables)
            process = subprocess.Popen([self.binary, *words], cwd=self.project, env=env, **streams)
        wait_for(lambda: process.poll() is not None or (kill and (self.project / "started").exists()))
        kill_tree(process)

    def accepted(self):
        if not self.provider.turns or self.provider.turns[-1].error:
            return None
        return self.provider.turns[-1].body

    def why_not_accepted(self):
        return self.provider.turns[-1].error if self.provider.turns else self.output

    def resumes_after(self, cure=convdoctor.repair, keeps=(), fails=True):
        """Check that a bare scan finds the store, and that the agent goes on from the cured one."""
        assert not (fails and self.turn("Go on"))
        report = convdoctor.scan(at_rest=0)
        assert not report.failures and {f.host for f in report.findings if f.severity == "error"} == {self.host}
        assert cure(self.store, at_rest=0).exit_status() == 0
        request = self.turn("And the moon?")
        assert request, self.why_not_accepted()
        assert lost_from(request, [PROMPT, "And the moon?", *keeps]) == []
        assert convdoctor.scan(at_rest=0).exit_status() == 0

    def works_unrepaired(self):
        assert convdoctor.scan(at_rest=0).exit_status() == 0
        assert self.turn("Go on")
        assert convdoctor.scan(at_rest=0).exit_status() == 0


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def kill_tree(process):
    if process.poll() is None:
        for each in [process, *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()
