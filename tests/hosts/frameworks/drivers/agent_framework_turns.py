"""A Microsoft Agent Framework agent with a file history. Each line of input is a turn; its outcome is printed."""

import asyncio
import json
import sys
from base64 import b64decode
from pathlib import Path

from agent_framework import Agent, AgentSession, Content, FileHistoryProvider, Message, tool
from agent_framework.anthropic import AnthropicClient
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from anthropic import AsyncAnthropic


@tool
def look_up(day: str = "") -> str:
    """Says whether the kiln is free."""
    return "The kiln is free."


@tool(approval_mode="always_require")
def book() -> str:
    """Books the kiln."""
    return "Booked."


@tool
async def fire() -> str:
    """Is cancelled while it runs."""
    running.cancel()
    await asyncio.sleep(60)


def client_on(url, api, name):
    if api == "anthropic":
        sdk = AsyncAnthropic(api_key="not-a-key", base_url=url.removesuffix("/v1"))
        return AnthropicClient(model=name, anthropic_client=sdk)
    client = OpenAIChatClient if api == "responses" else OpenAIChatCompletionClient
    return client(model=name, api_key="not-a-key", base_url=url)


async def turn(
    url, store, prompt, api="chat", model="gpt-4.1", picture=None, pdf=None, approves=False, streaming=False, **more
):
    global running
    running = asyncio.current_task()
    agent = Agent(
        client_on(url, api, model),
        tools=[look_up, book, fire],
        context_providers=[FileHistoryProvider(Path(store).parent)],
        default_options={"store": False} if api == "responses" else {},
        **more,
    )
    session = AgentSession(session_id=Path(store).stem)

    async def send(contents):
        started = agent.run(Message("user", contents), session=session, stream=streaming)
        return await (started.get_final_response() if streaming else started)

    attached = [(picture, "image/png"), (pdf, "application/pdf")]
    try:
        response = await send([prompt, *(Content.from_data(b64decode(data), kind) for data, kind in attached if data)])
        if approves:
            response = await send([each.to_function_approval_response(True) for each in response.user_input_requests])
    except (Exception, asyncio.CancelledError) as error:
        return repr(error)
    return "paused" if response.user_input_requests else "ok"


with asyncio.Runner() as loop:
    for line in sys.stdin:
        print(json.dumps(loop.run(turn(**json.loads(line)))), flush=True)
