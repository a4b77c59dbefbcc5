import json
import os
import re
from contextlib import ExitStack
from unittest import mock

import pytest

from convdoctor.wire.launching.agents import recognise
from convdoctor.wire.launching.arguments import Arguments
from convdoctor.wire.launching.launch import Launch
from tests.provider import Provider, vaguely

OF_AGENTS = re.compile(
    r"_?(ANTHROPIC|AZURE|CLAUDE|CLINE|CLOUD_ML|COPILOT|CRUSH|DEEPSEEK|GOOSE|KILO|LLM|MISTRAL|OPEN\w+|QWEN|VERTEX)_"
)


@pytest.fixture(autouse=True)
def project(home, monkeypatch):
    """The current folder. A launch changes the environment, so that is put back."""
    folder = home / "project"
    (folder / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder)
    with mock.patch.dict(os.environ, {k: v for k, v in os.environ.items() if not OF_AGENTS.match(k)}, clear=True):
        yield folder


@pytest.fixture
def write(home):
    def write(name, content):
        path = home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return path

    return write


@pytest.fixture
def point(tmp_path, home):
    """Points a command with no proxy running: `https://HOST` becomes `http://via.HOST`, and nothing is sent."""

    def files():
        return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}

    def point(command, upstream=None, provider=None, **variables):
        program, *words = command.split() if isinstance(command, str) else command
        os.environ.update(variables)
        launch = Launch(
            name=program,
            program=[program],
            arguments=Arguments(words),
            upstream=upstream,
            provider=provider,
            serve=lambda origin: "http://via." + origin.partition("://")[2],
            scratch=tmp_path,
        )
        before = files()
        recognise(program).point(launch)
        assert files() == before
        return launch

    return point


@pytest.fixture
def start_provider():
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Provider(vaguely))
