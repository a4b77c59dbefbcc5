"""A LangGraph agent, or a loop over a history in SQL or JSON. Each line of input is a turn; its outcome is printed."""

import json
import sys
from functools import partial
from pathlib import Path

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_aws import ChatBedrockConverse
from langchain_community.chat_message_histories import SQLChatMessageHistory
from langchain_core.load import dumpd, load
from langchain_core.messages import HumanMessage, convert_to_messages, messages_from_dict, messages_to_dict
from langchain_core.tools import tool
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver


@tool
def look_up() -> str:
    """Say whether the kiln is free."""
    return "The kiln is free."


def chat_model(url, api, name, store_at_openai=True, **settings):
    root = url.removesuffix("/v1")
    if api == "bedrock":
        access = {"aws_access_key_id": "not-a-key", "aws_secret_access_key": "not-a-secret", "region_name": "us-east-1"}
        return ChatBedrockConverse(model=name, endpoint_url=root, **access, **settings)
    settings |= {"model": name, "api_key": "not-a-key", "max_retries": 0}
    if api == "anthropic":
        return ChatAnthropic(base_url=root, max_tokens=4096, **settings)
    if api == "gemini":
        return ChatGoogleGenerativeAI(base_url=root, **settings)
    if not store_at_openai:
        settings |= {"store": False, "include": ["reasoning.encrypted_content"]}
    return ChatOpenAI(base_url=url, use_responses_api=api == "responses", **settings)


def run_graph(model, store, question):
    with SqliteSaver.from_conn_string(store) as saver:
        agent = create_agent(model, [look_up], checkpointer=saver)
        # One checkpoint a turn keeps the store small.
        agent.invoke({"messages": [question]}, {"configurable": {"thread_id": "s1"}}, durability="exit")


def run_loop(model, store, question):
    history = SQLChatMessageHistory("s1", connection=f"sqlite:///{store}")
    history.add_message(question)
    while history.messages[-1].type != "ai":
        reply = model.bind_tools([look_up]).invoke(history.messages)
        history.add_messages([reply, *(look_up.invoke(call) for call in reply.tool_calls)])
    history.engine.dispose()


FORMS = {
    "messages_to_dict": (messages_to_dict, messages_from_dict),
    "dumps": (dumpd, load),
    "thread": (
        lambda messages: {"values": {"messages": [each.model_dump() for each in messages]}, "next": []},
        lambda state: convert_to_messages(state["values"]["messages"]),
    ),
}


def run_file_loop(form, model, store, question):
    serialise, deserialise = FORMS[form]
    messages = [*(deserialise(json.loads(Path(store).read_bytes())) if Path(store).exists() else ()), question]
    while messages[-1].type != "ai":
        reply = model.bind_tools([look_up]).invoke(messages)
        messages += [reply, *(look_up.invoke(call) for call in reply.tool_calls)]
    Path(store).write_text(json.dumps(serialise(messages), indent=1))


def turn(url, store, prompt, api, model, graph=False, picture=None, pdf=None, form="messages_to_dict", **settings):
    files = [{"type": "image", "base64": picture, "mime_type": "image/png"}] if picture else []
    if pdf:
        files.append({"type": "file", "base64": pdf, "mime_type": "application/pdf", "filename": "plan.pdf"})
    question = HumanMessage([{"type": "text", "text": prompt}, *files] if files else prompt)
    run = partial(run_file_loop, form) if store.endswith(".json") else run_graph if graph else run_loop
    try:
        run(chat_model(url, api, model, **settings), store, question)
    except Exception as error:
        return repr(error)
    return "ok"


for line in sys.stdin:
    print(json.dumps(turn(**json.loads(line))), flush=True)
