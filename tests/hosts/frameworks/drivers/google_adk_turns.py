"""An ADK agent on Anthropic's or Gemini's API. Each line of input is a turn; its outcome is printed."""

import asyncio
import json
import os
import sys
from base64 import b64decode

from google.adk.agents import LlmAgent
from google.adk.models.anthropic_llm import AnthropicLlm
from google.adk.models.google_llm import Gemini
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


def model_on(url, api, name):
    root = url.removesuffix("/v1")
    os.environ.update(ANTHROPIC_BASE_URL=root, ANTHROPIC_API_KEY="not-a-key", GOOGLE_API_KEY="not-a-key")
    return Gemini(model=name, base_url=root) if api == "gemini" else AnthropicLlm(model=name)


async def turn(url, store, prompt, api="anthropic", model="claude-sonnet-4-5", picture=None, pdf=None):
    attached = {"image/png": picture, "application/pdf": pdf}
    files = [types.Part.from_bytes(data=b64decode(data), mime_type=kind) for kind, data in attached.items() if data]
    sessions = DatabaseSessionService(store) if "://" in store else SqliteSessionService(store)
    tools = [look_up, LongRunningFunctionTool(start_firing)]
    agent = LlmAgent(name="potter", model=model_on(url, api, model), tools=tools)
    runner = Runner(app_name="studio", agent=agent, session_service=sessions, auto_create_session=True)
    try:
        message = types.Content(role="user", parts=[types.Part(text=prompt), *files])
        events = [event async for event in runner.run_async(user_id="ada", session_id="s1", new_message=message)]
        return events[-1].error_message or "ok"
    except Exception as error:
        return repr(error)
    finally:
        if "://" in store:
            await sessions.close()


for line in sys.stdin:
    print(json.dumps(asyncio.run(turn(**json.loads(line)))), flush=True)
