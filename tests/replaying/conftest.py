import json
import sys
from types import SimpleNamespace

import pytest

from convdoctor import cli
from tests.replaying.endpoint import Endpoint


@pytest.fixture
def provider():
    """Starts test providers, and stops them afterwards."""
    started = []

    def start(rule=None, **options):
        started.append(Endpoint(rule, **options))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that the client would have slept."""
    import time

    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=time.monotonic, time=time.time)
    monkeypatch.setattr("convdoctor.replaying.client.time", clock)
    return slept


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the command line in this process, where pauses cost nothing."""

    def command(*words):
        monkeypatch.setenv("CONVDOCTOR_DEBUG", "1")
        monkeypatch.setattr(sys, "argv", ["convdoctor", *map(str, words)])
        monkeypatch.setattr(cli.gc, "set_threshold", lambda *_: None)
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code, out=out, err=err, text=out + err)

    return command


@pytest.fixture
def replay(run):
    """The JSON report of replaying a store against a test provider, with the exit status as `exit`."""

    def command(store, server, *words):
        done = run("replay", store, "--base-url", server.url, "--format", "json", *words)
        return SimpleNamespace(**json.loads(done.out), exit=done.status, err=done.err)

    return command
