"""An agent on the OpenAI Agents SDK, with LiteLLM for Claude. Each line of input is a turn; its outcome is printed."""

import asyncio
import json
import sys

import agents
import litellm
from agents.extensions.models.litellm_model import LitellmModel
from openai import AsyncOpenAI

litellm.suppress_debug_info = True  # It would print to standard output.


@agents.function_tool
def look_up() -> str:
    """Say whether the kiln is free."""
    return "The kiln is free."


def model_on(url, api, name):
    if api == "anthropic":
        return LitellmModel(f"anthropic/{name}", base_url=url.removesuffix("/v1"), api_key="not-a-key")
    kind = agents.OpenAIResponsesModel if api == "responses" else agents.OpenAIChatCompletionsModel
    return kind(name, AsyncOpenAI(base_url=url, api_key="not-a-key", max_retries=0))


async def turn(url, store, prompt, api, model, picture=None, pdf=None):
    files = [{"type": "input_image", "image_url": f"data:image/png;base64,{picture}"}] if picture else []
    if pdf:
        files.append({"type": "input_file", "file_data": f"data:application/pdf;base64,{pdf}", "filename": "plan.pdf"})
    question = [{"role": "user", "content": [{"type": "input_text", "text": prompt}, *files]}] if files else prompt
    # The SDK gives Claude its thinking back only when an effort is set.
    settings = {"reasoning": {"effort": "low"}} if api == "anthropic" else {}
    if api == "responses":
        settings = {"store": False, "response_include": ["reasoning.encrypted_content"]}
    agent = agents.Agent(
        "potter", model=model_on(url, api, model), tools=[look_up], model_settings=agents.ModelSettings(**settings)
    )
    session = agents.SQLiteSession("s1", store)
    try:
        await agents.Runner.run(agent, question, session=session)
    except Exception as error:
        return repr(error)
    finally:
        session.close()
    return "ok"


with asyncio.Runner() as runner:
    for line in sys.stdin:
        print(json.dumps(runner.run(turn(**json.loads(line)))), flush=True)
