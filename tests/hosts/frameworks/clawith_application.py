"""Clawith's own chat intake, worker and graph: `clawith_application.py PROVIDER_PORT`, then one JSON turn a line.

It runs in Clawith's environment, from its `backend` folder. There is no web server and no Redis.
"""

import asyncio
import json
import os
import pkgutil
import sys
import traceback
import uuid
from contextlib import nullcontext
from importlib import import_module
from unittest import mock

PORT = int(sys.argv[1])


def only_the_provider(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple) and arguments[1][:2] != ("127.0.0.1", PORT):
        raise ConnectionRefusedError(f"the test allows no connection to {arguments[1]}")


async def set_up():
    import app.models
    from app.database import Base, async_session, engine
    from app.scripts.setup_langgraph_checkpoints import setup_checkpoint_tables
    from app.services.tool_seeder import seed_builtin_tools

    for module in pkgutil.iter_modules(app.models.__path__):
        import_module(f"app.models.{module.name}")
    async with engine.begin() as connection:
        await connection.exec_driver_sql("CREATE SCHEMA langgraph_checkpoint")
        await connection.run_sync(Base.metadata.create_all)
    await setup_checkpoint_tables()
    await seed_builtin_tools()
    async with async_session() as db:

        async def added(row):
            db.add(row)
            await db.commit()
            return row

        models, url = app.models, f"http://127.0.0.1:{PORT}/v1"
        tenant = (await added(models.tenant.Tenant(name="Acme", slug="acme"))).id
        user = await added(models.user.User(display_name="Ada", tenant_id=tenant))
        model = await added(
            models.llm.LLMModel(
                tenant_id=tenant, provider="custom", model="test-model", label="Test", base_url=url,
                api_key_encrypted="not-a-key", supports_vision=True, supports_tool_calling=True,
                context_window_tokens=200_000,
            )
        )  # fmt: skip
        agent = models.agent.Agent(name="Reader", creator_id=user.id, tenant_id=tenant, status="idle")
        agent.primary_model_id = model.id
        await added(agent)
    return user, agent, model


async def work_until_idle(worker):
    """As Clawith's daemon does, it goes on after an exception. The worker itself limits the attempts."""
    for _ in range(50):
        try:
            if (await worker.run_once()).status == "idle":
                return
        except Exception:
            traceback.print_exc(limit=1)


async def serve(replies):
    user, agent, model = await set_up()

    from app.database import async_session, engine
    from app.models.chat_session import ChatSession
    from app.services.agent_runtime import tool_step_service
    from app.services.agent_runtime.adapter import RuntimeCommandIntake
    from app.services.agent_runtime.chat_intake import enqueue_chat_runtime
    from app.services.agent_runtime.checkpointer import create_checkpointer
    from app.services.agent_runtime.contracts import CancelRunCommand
    from app.services.agent_runtime.worker_service import build_runtime_worker_components

    async with create_checkpointer() as saver:
        parts = build_runtime_worker_components(checkpointer=saver, session_factory=async_session, lock_engine=engine)
        run = None
        while line := await asyncio.to_thread(sys.stdin.readline):
            turn = json.loads(line)
            async with async_session() as db, db.begin():
                if not (chat := await db.get(ChatSession, uuid.UUID(turn["chat"]))):
                    chat = ChatSession(
                        id=uuid.UUID(turn["chat"]), tenant_id=user.tenant_id, agent_id=agent.id, user_id=user.id,
                        session_type="direct", source_channel="web",
                    )  # fmt: skip
                    db.add(chat)
                    await db.flush()
                if turn["prompt"] is None:
                    await RuntimeCommandIntake(db).cancel_run(CancelRunCommand(user.tenant_id, run, f"stop:{run}"))
                else:
                    started = await enqueue_chat_runtime(
                        db, agent=agent, user=user, session=chat, model=model, content=turn["prompt"]
                    )
                    run = started.handle.run_id
            outage = mock.patch.object(tool_step_service, "reserve_tool_execution", side_effect=ConnectionError)
            with outage if turn.get("outage") else nullcontext():
                await work_until_idle(parts.worker)
            newest = await saver.aget_tuple({"configurable": {"thread_id": turn["chat"]}})
            print(json.dumps(newest.checkpoint["channel_values"]["lifecycle"]), file=replies, flush=True)


if __name__ == "__main__":
    sys.addaudithook(only_the_provider)
    sys.path.insert(0, os.getcwd())
    own_output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Clawith logs to standard output
    asyncio.run(serve(own_output))
