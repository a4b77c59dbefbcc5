"""The real Agents SDK's `SQLAlchemySession` is wedged, and resumes after the repair, on SQLite and PostgreSQL."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

import convdoctor
from tests.helpers.cases import lost_from
from tests.helpers.postgres import running_server
from tests.provider import Provider, Reply

# It takes a prompt on each line, and answers `ok` or the exception.
APPLICATION = """
import asyncio, sys
import agents, openai
from agents.extensions.memory import SQLAlchemySession

@agents.function_tool
def read_file(path: str) -> str:
    return f"contents of {path}"

async def main(database, provider):
    model = agents.OpenAIResponsesModel("gpt-4.1", openai.AsyncOpenAI(base_url=provider, max_retries=0))
    agent = agents.Agent(name="reader", model=model, tools=[read_file])
    session = SQLAlchemySession.from_url("chat", url=database, create_tables=True)
    for prompt in sys.stdin:
        try:
            await agents.Runner.run(agent, prompt.strip(), session=session)
            print("ok", flush=True)
        except Exception as error:
            print(repr(error), flush=True)
    await session.engine.dispose()

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture(params=["aiosqlite", "asyncpg"])
def database(request, tmp_path):
    """The application's URL, and the store's name for convdoctor."""
    if not all(map(find_spec, ("agents", "sqlalchemy", "greenlet", request.param))):
        pytest.skip(f"needs the real framework: pip install openai-agents 'sqlalchemy[asyncio]' {request.param}")
    if request.param == "aiosqlite":
        yield f"sqlite+aiosqlite:///{tmp_path / 'a.db'}", tmp_path / "a.db"
        return
    with running_server() as server:
        url = server.url(server.create("SELECT 1"), driver="+asyncpg")
        yield url, url


def test_truncated_arguments_are_repaired_without_a_restart(database):
    url, store = database
    force = url.startswith("sqlite")  # the application has the file open
    env = {**os.environ, "OPENAI_API_KEY": "not-a-key", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
    with (
        Provider() as provider,
        subprocess.Popen([sys.executable, "-c", APPLICATION, url, f"{provider.url}/v1"], **pipes) as app,
    ):

        def turn(prompt):
            print(prompt, file=app.stdin, flush=True)
            return app.stdout.readline().strip()

        provider.script.append(Reply(calls=[("call_a", "read_file", '{"path": "a.txt"}')]))
        assert turn("First question") == "ok"
        provider.script.append(Reply(calls=[("call_b", "read_file", '{"path": "b.t')]))
        turn("Second question")
        assert "400" in turn("Third question")
        assert [(f.host, f.rule) for f in convdoctor.scan(store).findings] == [
            ("openai-agents", "invalid-tool-arguments")
        ]

        assert convdoctor.repair(store, force=force).exit_status() == 0

        assert turn("Fourth question") == "ok"
        assert not lost_from(provider.turns[-1].body, ["First question", "contents of a.txt", "Second question", "b.t"])
        convdoctor.undo(store, force=force)
        assert "400" in turn("Fifth question")
        assert not lost_from(provider.turns[-1].body, ["Fourth question"])
