"""A LlamaIndex agent with a Memory. Each line of input is a turn; its outcome is printed."""

import asyncio
import json
import sys
from base64 import b64decode

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage, DocumentBlock, ImageBlock, TextBlock
from llama_index.core.memory import Memory
from llama_index.llms.anthropic import Anthropic
from llama_index.llms.openai import OpenAI, OpenAIResponses
from sqlalchemy.ext.asyncio import create_async_engine


def look_up(day: str = "") -> str:
    """Says whether the kiln is free."""
    return "The kiln is free."


def model_on(url, api, name):
    if api == "anthropic":
        return Anthropic(model=name, api_key="not-a-key", base_url=url.removesuffix("/v1"), max_retries=0)
    client = OpenAIResponses if api == "responses" else OpenAI
    return client(model=name, api_key="not-a-key", api_base=url, max_retries=0)


async def turn(url, store, prompt, api="chat", model="gpt-4.1", picture=None, pdf=None, streaming=True, **more):
    address = store.replace("postgresql:", "postgresql+asyncpg:") if "://" in store else f"sqlite+aiosqlite:///{store}"
    engine = create_async_engine(address)
    memory = Memory.from_defaults(session_id="s1", async_engine=engine, **more)
    blocks = [TextBlock(text=prompt)]
    if picture:
        blocks.append(ImageBlock(image=b64decode(picture)))
    if pdf:
        blocks.append(DocumentBlock(data=b64decode(pdf), title="plan.pdf", document_mimetype="application/pdf"))
    agent = FunctionAgent(llm=model_on(url, api, model), tools=[look_up], streaming=streaming)
    try:
        await agent.run(ChatMessage(role="user", blocks=blocks), memory=memory)
    except Exception as error:
        return repr(error)
    finally:
        await engine.dispose()
    return "ok"


with asyncio.Runner() as loop:
    for line in sys.stdin:
        print(json.dumps(loop.run(turn(**json.loads(line)))), flush=True)
