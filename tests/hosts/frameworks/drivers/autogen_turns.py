"""An AutoGen agent or team that saves its state. Each line of input is a turn; its outcome is printed."""

import asyncio
import json
import sys
from pathlib import Path

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import MultiModalMessage
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core import Image
from autogen_ext.models.anthropic import AnthropicChatCompletionClient
from autogen_ext.models.openai import OpenAIChatCompletionClient

ABILITIES = {"vision": True, "function_calling": True, "json_output": True, "structured_output": True}


def look_up(day: str = "") -> str:
    """Says whether the kiln is free."""
    return "The kiln is free."


async def fire() -> str:
    """Is cancelled while it runs."""
    running.cancel()
    await asyncio.sleep(60)


def client_on(url, api, name):
    settings = {"model": name, "api_key": "not-a-key", "model_info": {**ABILITIES, "family": "unknown"}}
    if api == "anthropic":
        return AnthropicChatCompletionClient(base_url=url.removesuffix("/v1"), **settings)
    return OpenAIChatCompletionClient(base_url=url, **settings)


async def turn(url, store, prompt, api="chat", model="gpt-4.1", picture=None, team=False):
    global running
    client, path = client_on(url, api, model), Path(store)
    agents = [
        AssistantAgent(name, client, tools=[look_up, fire], max_tool_iterations=5) for name in ("potter", "clerk")
    ]
    runner = RoundRobinGroupChat(agents, max_turns=2) if team else agents[0]
    if path.exists():
        await runner.load_state(json.loads(path.read_text()))
    task = MultiModalMessage(content=[prompt, Image.from_base64(picture)], source="user") if picture else prompt
    running = asyncio.create_task(runner.run(task=task))
    try:
        await running
    except (Exception, asyncio.CancelledError) as error:
        return repr(error)
    finally:
        path.write_text(json.dumps(await runner.save_state(), default=str))
        await client.close()
    return "ok"


with asyncio.Runner() as loop:
    for line in sys.stdin:
        print(json.dumps(loop.run(turn(**json.loads(line)))), flush=True)
