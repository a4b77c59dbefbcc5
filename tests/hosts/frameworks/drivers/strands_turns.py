"""A Strands agent. Each line of input is a turn; its outcome is printed."""

import json
import sys
from base64 import b64decode

import boto3
from strands import Agent, tool
from strands.models import BedrockModel
from strands.models.anthropic import AnthropicModel
from strands.models.gemini import GeminiModel
from strands.models.openai import OpenAIModel
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


@tool
def look_up() -> str:
    """Says whether the kiln is free."""
    return "The kiln is free."


@tool
def say_nothing() -> str:
    """Has no output."""
    return ""


@tool
def fail_silently() -> dict:
    """Fails, and gives no reason."""
    return {"status": "error", "content": []}


def model_on(url, api, name):
    root = url.removesuffix("/v1")
    if api == "anthropic":
        return AnthropicModel(client_args={"api_key": "not-a-key", "base_url": root}, model_id=name, max_tokens=4096)
    if api == "gemini":
        return GeminiModel(client_args={"api_key": "not-a-key", "http_options": {"base_url": root}}, model_id=name)
    if api == "chat":
        return OpenAIModel(client_args={"api_key": "not-a-key", "base_url": url}, model_id=name)
    session = boto3.Session("not-a-key", "not-a-secret", region_name="us-east-1")
    return BedrockModel(boto_session=session, endpoint_url=root, model_id=name, streaming=False)


def turn(
    url, store, prompt, api="bedrock", model=CLAUDE, picture=None, picture_format="png", pdf=None, snapshots=False
):
    sessions = (
        SnapshotSessionManager("s1", storage=LocalFileStorage(store)) if snapshots else FileSessionManager("s1", store)
    )
    tools = [look_up, say_nothing, fail_silently]
    question = [{"text": prompt}]
    if picture:
        question.append({"image": {"format": picture_format, "source": {"bytes": b64decode(picture)}}})
    if pdf:
        question.append({"document": {"format": "pdf", "name": "plan", "source": {"bytes": b64decode(pdf)}}})
    try:
        Agent(model=model_on(url, api, model), tools=tools, session_manager=sessions, callback_handler=None)(question)
    except Exception as error:
        return repr(error)
    return "ok"


for line in sys.stdin:
    print(json.dumps(turn(**json.loads(line))), flush=True)
