"""Small applications on the real frameworks: `applications.py FRAMEWORK`, then one JSON turn a line.

Importing a framework takes seconds, so it is done once, and each turn runs in a fork which may be killed.
Windows has no fork, so there each turn imports it anew.
"""

import asyncio
import json
import multiprocessing
import os
import sys
import threading
import time
from functools import cache
from pathlib import Path
from typing import Annotated, TypedDict

TURN, FOLDER = {}, []
THREAD = {"configurable": {"thread_id": "chat"}, "metadata": {"customer": "acme"}}
STALLED, CANCELLED = threading.Event(), threading.Event()


def read_file(path: str) -> str:
    """Read a file."""
    with Path(FOLDER[0], "tool-runs.txt").open("a") as runs:
        print(path, file=runs)
    return f"contents of {path}"


def crash() -> str:
    """Die in the middle of a step."""
    _wait_until_stored()
    os.kill(os.getpid(), 9)


def stall() -> str:
    """Run until the turn is cancelled."""
    _wait_until_stored()
    STALLED.set()
    CANCELLED.wait(30)
    return "too late"


def _saver(store):
    if "://" in store:
        from langgraph.checkpoint.postgres import PostgresSaver

        return PostgresSaver.from_conn_string(store)
    from langgraph.checkpoint.sqlite import SqliteSaver

    return SqliteSaver.from_conn_string(store)


def _wait_until_stored():
    """The checkpoint that asks for the tools is written, and with it the other tool's result if it has a task."""
    deadline = time.monotonic() + 30
    with _saver(TURN["store"]) as saver:
        while time.monotonic() < deadline:
            newest = saver.get_tuple(THREAD)
            values, writes = (newest.checkpoint["channel_values"], newest.pending_writes) if newest else ({}, [])
            if writes if values.get("__pregel_tasks") else "branch:to:tools" in values and not writes:
                return
            time.sleep(0.02)


def ask_first() -> str:
    """Wait for approval."""
    from langgraph.types import interrupt

    return f"the answer was {interrupt('May I?')}"


def langgraph_application():
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.channels.delta import DeltaChannel
    from langgraph.graph import END, START, StateGraph
    from langgraph.graph.message import _messages_delta_reducer, add_messages
    from langgraph.prebuilt import ToolNode, create_react_agent
    from langgraph.types import Command

    tools = [read_file, crash, stall, ask_first]
    reducers = {
        "graph": lambda: add_messages,
        "pausing": lambda: add_messages,
        "delta": lambda: DeltaChannel(_messages_delta_reducer, snapshot_frequency=100),
        "snapshots": lambda: DeltaChannel(_messages_delta_reducer, snapshot_frequency=2),
    }

    def build(kind, channel, model, saver):
        if kind == "subgraph":  # the inner agent keeps a history of its own from turn to turn
            inner = create_agent(model, tools, checkpointer=True)
            outer = StateGraph(TypedDict("State", {"messages": list}))
            return outer.add_node("expert", inner).add_edge(START, "expert").compile(checkpointer=saver)
        if kind not in reducers:
            return {"agent": create_agent, "react": create_react_agent}[kind](model, tools, checkpointer=saver)
        graph = StateGraph(TypedDict("State", {channel: Annotated[list, reducers[kind]()]}))
        graph.add_node("model", lambda state: {channel: [model.bind_tools(tools).invoke(state[channel])]})
        graph.add_node("tools", ToolNode(tools, messages_key=channel))
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", lambda state: "tools" if state[channel][-1].tool_calls else END)
        return graph.compile(checkpointer=saver, interrupt_before=["tools"] if kind == "pausing" else None)

    async def run_async(store, graph_on, given):
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

        async with AsyncPostgresSaver.from_conn_string(store) as saver:
            await saver.setup()
            task = asyncio.create_task(graph_on(saver).ainvoke(given, THREAD))
            while not task.done() and not STALLED.is_set():
                await asyncio.sleep(0.01)
            task.cancel()
            try:
                await task
            except asyncio.CancelledError:
                raise RuntimeError("cancelled") from None
            finally:
                CANCELLED.set()

    def run(store, url, prompt, kind="agent", api="chat", channel="messages", resume=None, mode="sync"):
        model = ChatOpenAI(model="gpt-4.1", base_url=url, max_retries=0, use_responses_api=api == "responses")
        given = Command(resume=resume) if resume else prompt and {channel: [{"role": "user", "content": prompt}]}
        if mode == "async":
            asyncio.run(run_async(store, lambda saver: build(kind, channel, model, saver), given))
            return
        with _saver(store) as saver:
            saver.setup()
            build(kind, channel, model, saver).invoke(given, THREAD)

    return run


def agents_application():
    import agents
    from agents.extensions.memory import AdvancedSQLiteSession
    from openai import AsyncOpenAI

    async def run(store, url, prompt, api="responses", advanced=False, branch=None, fork_at=None, **tables):
        models = {"chat": agents.OpenAIChatCompletionsModel, "responses": agents.OpenAIResponsesModel}
        model = models[api]("gpt-4.1", AsyncOpenAI(base_url=url, max_retries=0))
        if advanced:
            session = AdvancedSQLiteSession(session_id="chat", db_path=store, create_tables=True)
        else:
            session = agents.SQLiteSession("chat", store, **tables)
        if branch:
            await (session.create_branch_from_turn(fork_at, branch) if fork_at else session.switch_to_branch(branch))
        agent = agents.Agent(name="reader", model=model, tools=[agents.function_tool(read_file)])
        await agents.Runner.run(agent, prompt, session=session)

    return lambda **turn: asyncio.run(run(**turn))


@cache
def application(framework):
    import openai.resources.responses  # noqa: F401 - loaded on first use, which would be in every fork

    if framework == "langgraph-postgres":
        import langgraph.checkpoint.postgres.aio  # noqa: F401
    return agents_application() if framework == "agents" else langgraph_application()


def take_turn(framework, settings, report):
    TURN.update(settings)
    FOLDER.append(TURN.pop("folder"))
    try:
        application(framework)(**TURN)
        report.send("ok")
    except Exception as error:
        report.send(f"{type(error).__name__}: {error}")
    os._exit(0)


def serve(framework):
    processes = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
    if hasattr(os, "fork"):
        application(framework)
    while line := sys.stdin.readline():
        outcome, report = processes.Pipe(duplex=False)
        (child := processes.Process(target=take_turn, args=(framework, json.loads(line), report))).start()
        report.close()
        try:
            said = outcome.recv() if outcome.poll(120) else "killed"
        except (EOFError, BrokenPipeError):
            said = "killed"
        child.kill()
        child.join()  # until it has ended, it holds the store open
        print(json.dumps(said), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
