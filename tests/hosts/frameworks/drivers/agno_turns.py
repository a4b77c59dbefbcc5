"""An Agno agent or team. Each line of input is a turn; its outcome is printed."""

import json
import logging
import sys
from base64 import b64decode

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.media import File, Image
from agno.models.anthropic import Claude
from agno.models.openai import OpenAIChat, OpenAIResponses
from agno.team import Team
from agno.tools import tool


def look_up(day: str = "") -> str:
    """Says whether the kiln is free."""
    return "The kiln is free."


@tool(requires_confirmation=True)
def book() -> str:
    """Books the kiln."""
    return "Booked."


def model_on(url, api, name):
    if api == "anthropic":
        return Claude(id=name, api_key="not-a-key", client_params={"base_url": url.removesuffix("/v1")})
    return (OpenAIResponses if api == "responses" else OpenAIChat)(id=name, api_key="not-a-key", base_url=url)


def database_at(store):
    if "://" not in store:
        return SqliteDb(db_file=store)
    from agno.db.postgres import PostgresDb

    return PostgresDb(db_url=store.replace("postgresql:", "postgresql+psycopg:"))


def turn(url, store, prompt, api="chat", model="gpt-4.1", picture=None, pdf=None, approves=False, team=False, **more):
    shared = {"model": model_on(url, api, model), "telemetry": False}
    remembering = {"db": database_at(store), "add_history_to_context": True, **shared, **more}
    if team:
        runner = Team(id="studio", members=[Agent(id="potter", tools=[look_up], **shared)], **remembering)
    else:
        runner = Agent(id="potter", tools=[look_up, book], **remembering)
    images = picture and [Image(content=b64decode(picture))]
    files = pdf and [File(content=b64decode(pdf), mime_type="application/pdf", filename="plan.pdf")]
    run = runner.run(prompt, session_id="s1", images=images, files=files)
    if approves:
        for requirement in run.active_requirements:
            requirement.confirm()
        run = runner.continue_run(run, requirements=run.requirements)
    runner.db.close()
    return {"COMPLETED": "ok", "PAUSED": "paused"}.get(run.status.value, run.content)


logging.disable()  # Agno logs to standard output.
for line in sys.stdin:
    print(json.dumps(turn(**json.loads(line))), flush=True)
