"""A pydantic-ai agent that keeps its messages in a file. Each line of input is a turn; its outcome is printed."""

import json
import sys
from base64 import b64decode
from pathlib import Path

from pydantic_ai import Agent, BinaryContent
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.bedrock import BedrockProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider


def look_up() -> str:
    """Say whether the kiln is free."""
    return "The kiln is free."


def model_on(url, api, name):
    root = url.removesuffix("/v1")
    if api == "anthropic":
        return AnthropicModel(name, provider=AnthropicProvider(base_url=root, api_key="not-a-key"))
    if api == "gemini":
        return GoogleModel(name, provider=GoogleProvider(base_url=root, api_key="not-a-key"))
    if api == "bedrock":
        access = {"aws_access_key_id": "not-a-key", "aws_secret_access_key": "not-a-secret", "region_name": "us-east-1"}
        return BedrockConverseModel(name, provider=BedrockProvider(base_url=root, **access))
    kind = OpenAIResponsesModel if api == "responses" else OpenAIChatModel
    return kind(name, provider=OpenAIProvider(base_url=url, api_key="not-a-key"))


def turn(url, store, prompt, api, model, picture=None, pdf=None):
    attached = {"image/png": picture, "application/pdf": pdf}
    files = [BinaryContent(b64decode(data), media_type=kind) for kind, data in attached.items() if data]
    path = Path(store)
    try:
        history = ModelMessagesTypeAdapter.validate_json(path.read_bytes()) if path.exists() else None
        agent = Agent(model_on(url, api, model), tools=[look_up])
        result = agent.run_sync([prompt, *files] if files else prompt, message_history=history)
    except Exception as error:
        return repr(error)
    path.write_bytes(result.all_messages_json())
    return "ok"


for line in sys.stdin:
    print(json.dumps(turn(**json.loads(line))), flush=True)
