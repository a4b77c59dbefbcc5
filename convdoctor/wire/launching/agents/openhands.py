"""OpenHands is given a copy of its settings, unless --override-with-envs makes it take its model from variables.

LLM_BASE_URL would outlast a change of provider in its settings screen, and send the new key to the old address.
"""

from __future__ import annotations

import os
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.wire.launching.launch import Launch, path_of
from convdoctor.wire.launching.sdks import ANTHROPIC, OPENAI, Api
from convdoctor.wire.launching.settings import merged, nested, read_dotenv, read_settings, section

_FLAG = "--override-with-envs"
_APIS = {
    "anthropic": Api(("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"), ANTHROPIC.default),  # in LiteLLM's order
    "openai": OPENAI,
    "openhands": Api((), "https://llm-proxy.app.all-hands.dev"),
}


def point(launch: Launch) -> None:
    if launch.arguments.words[:1] in (["serve"], ["cloud"]):
        raise launch.cannot_point("a container or another machine makes the requests")
    file = folder_from("OPENHANDS_PERSISTENCE_DIR", ".openhands") / "agent_settings.json"
    saved = read_settings(file)
    dotenv = Path(".env").absolute()
    variables = {**read_dotenv(dotenv), **os.environ}
    overrides = variables if launch.arguments.has(_FLAG) else {}
    llm, condenser = section(saved, "llm"), section(saved, "condenser", "llm")
    model = overrides.get("LLM_MODEL") or llm.get("model")
    if not model:
        raise launch.cannot_point("it has no model yet", "Start it once by itself, and choose one.")
    configured = overrides.get("LLM_BASE_URL") or llm.get("base_url")
    if not configured and (api := _APIS.get(str(model).partition("/")[0])):
        configured = api.configured(launch, [dotenv]) or api.default
    if not (base_url := launch.address(configured, path_of(configured))):
        raise launch.cannot_tell(f"the model {model} has no base URL")
    shares_address = condenser.get("base_url") == llm.get("base_url") and condenser.get("model") == llm.get("model")
    if overrides.get("LLM_BASE_URL") or overrides.get("LLM_MODEL"):
        if condenser and condenser.get("base_url") != llm.get("base_url") and not overrides.get("LLM_BASE_URL"):
            raise launch.cannot_point("its condenser has another base URL, and one variable sets both")
        launch.point("LLM_BASE_URL", base_url)
        return
    places = [("llm", "base_url"), *([("condenser", "llm", "base_url")] if shares_address else [])]
    content = merged([saved, *(nested(place, launch.proxied(base_url)) for place in places)])
    copy = launch.copies.make(file, content, ["mcp.json", "cloud/*"])
    launch.variables["OPENHANDS_PERSISTENCE_DIR"] = str(copy.parent)
    if not variables.get("OPENHANDS_CONVERSATIONS_DIR"):  # it would keep them beside the copy
        launch.variables["OPENHANDS_CONVERSATIONS_DIR"] = str(file.absolute().parent / "conversations")
