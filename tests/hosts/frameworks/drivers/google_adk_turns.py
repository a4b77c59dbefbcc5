"""An ADK agent on Anthropic's API. Each line of input is a turn; its outcome is printed."""

import asyncio
import json
import os
import sys

from google.adk.agents import LlmAgent
from google.adk.models.anthropic_llm import AnthropicLlm
from google.adk.runners import Runner
from google.adk.sessions import DatabaseSessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import LongRunningFunctionTool
from google.genai import types


def look_up() -> str:
    """Says whether the kiln is free."""
    return "The kiln is free."


def start_firing() -> None:
    """Its result comes hours later."""


async def turn(url, store, prompt):
    os.environ.update(ANTHROPIC_BASE_URL=url.removesuffix("/v1"), ANTHROPIC_API_KEY="not-a-key")
    sessions = DatabaseSessionService(store) if "://" in store else SqliteSessionService(store)
    tools = [look_up, LongRunningFunctionTool(start_firing)]
    agent = LlmAgent(name="potter", model=AnthropicLlm(model="claude-sonnet-4-5"), tools=tools)
    runner = Runner(app_name="studio", agent=agent, session_service=sessions, auto_create_session=True)
    try:
        message = types.Content(role="user", parts=[types.Part(text=prompt)])
        events = [event async for event in runner.run_async(user_id="ada", session_id="s1", new_message=message)]
        return events[-1].error_message or "ok"
    except Exception as error:
        return repr(error)
    finally:
        if "://" in store:
            await sessions.close()


for line in sys.stdin:
    print(json.dumps(asyncio.run(turn(**json.loads(line)))), flush=True)
