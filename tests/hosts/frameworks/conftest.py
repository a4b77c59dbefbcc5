import json
import os
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pytest

from tests.helpers.postgres import running_server
from tests.provider import Provider, strictly

PACKAGES = {
    "langgraph": ("langgraph", "langgraph-checkpoint-sqlite", "langchain", "langchain-openai"),
    "langgraph-postgres": ("langgraph", "langgraph-checkpoint-postgres", "langchain", "langchain-openai"),
    "agents": ("openai-agents",),
}
# The frameworks see nothing of the caller's environment, and upload no traces.
OFFLINE = {"OPENAI_API_KEY": "not-a-key", "OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}


@pytest.fixture
def provider():
    with Provider(strictly) as server:
        yield server


@pytest.fixture(scope="module")
def server():
    with running_server() as running:
        yield running


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture(scope="module")
def application(request, tmp_path_factory):
    """The process of the framework that the test module names in `FRAMEWORK`."""
    for package in PACKAGES[request.module.FRAMEWORK]:
        try:
            version(package)
        except PackageNotFoundError:
            pytest.skip(f"needs the real framework: pip install {' '.join(PACKAGES[request.module.FRAMEWORK])}")
    command = [sys.executable, "-W", "ignore", Path(__file__).with_name("applications.py"), request.module.FRAMEWORK]
    environment = OFFLINE | dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path_factory.mktemp("home")))
    environment |= {name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ}  # Windows' sockets
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield process


@pytest.fixture
def turn(application, provider, store, tmp_path):
    """Runs one turn, and gives `ok`, `killed` or the exception."""

    def run(prompt, **settings):
        place = {"store": str(store), "folder": str(tmp_path), "url": f"{provider.url}/v1"}
        print(json.dumps({**place, "prompt": prompt, **settings}), file=application.stdin)
        application.stdin.flush()
        return json.loads(application.stdout.readline())

    return run
