import json
import os
import subprocess
import sys

import httpx
import pytest

import convdoctor
from tests.helpers.cases import ROOT
from tests.provider import Provider, vaguely
from tests.wire.histories import PATHS


@pytest.fixture
def provider():
    with Provider(vaguely, any_path=True) as server:
        yield server


@pytest.fixture
def client(provider):
    """Makes a function that sends one body through a transport. The response has what the provider saw as `sent`."""

    def make(**options):
        http = httpx.Client(transport=convdoctor.HealingTransport(**options), base_url=provider.url)

        def send(body, dialect="chat", **headers):
            provider.seen.clear()
            raw = body if isinstance(body, bytes) else json.dumps(body).encode()
            response = http.post(PATHS.get(dialect, dialect), content=raw, headers=headers)
            response.sent = list(provider.seen)
            return response

        return send

    return make


@pytest.fixture
def proxy(home):
    """Starts `convdoctor proxy` and gives its address. Its standard error is in the home folder."""
    started = []

    def start(upstream, *options, **variables):
        words = [sys.executable, "-m", "convdoctor", "proxy", "--upstream", upstream, "--port", "0", *map(str, options)]
        with (home / "stderr").open("ab") as log:
            env = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
            started.append(subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True, env=env))
        return started[-1].stdout.readline().strip()

    start.processes = started
    yield start
    for process in started:
        process.kill()
        process.communicate(timeout=20)
