"""A Strands agent on Bedrock's Converse API. Each line of input is a turn; its outcome is printed."""

import json
import sys

import boto3
from strands import Agent, tool
from strands.models import BedrockModel
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage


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


def turn(url, store, prompt, picture=None, pdf=None, snapshots=False):
    session = boto3.Session("not-a-key", "not-a-secret", region_name="us-east-1")
    model_id = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    model = BedrockModel(boto_session=session, endpoint_url=url.removesuffix("/v1"), model_id=model_id, streaming=False)
    sessions = (
        SnapshotSessionManager("s1", storage=LocalFileStorage(store)) if snapshots else FileSessionManager("s1", store)
    )
    tools = [look_up, say_nothing, fail_silently]
    images = [{"image": {"format": "jpeg", "source": {"bytes": bytes.fromhex(picture)}}}] if picture else []
    images += [{"document": {"format": "pdf", "name": "plan", "source": {"bytes": bytes.fromhex(pdf)}}}] if pdf else []
    try:
        Agent(model=model, tools=tools, session_manager=sessions, callback_handler=None)([{"text": prompt}, *images])
    except Exception as error:
        return repr(error)
    return "ok"


for line in sys.stdin:
    print(json.dumps(turn(**json.loads(line))), flush=True)
