"""OpenHands is given a copy of its settings, unless --override-with-envs makes it take its model from variables.

Setting LLM_BASE_URL is avoided where possible. It would still apply after the user changes the provider in the settings
screen, and the new key would then go to the old address.
"""

from __future__ import annotations

import os
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.wire.launching.launch import Launch, path_of
from convdoctor.wire.launching.sdks import ANTHROPIC, OPENAI, Api
from convdoctor.wire.launching.settings import Settings, merged, nested, read_dotenv, read_settings, section

_FLAG = "--override-with-envs"
_APIS = {
    "anthropic": Api(
        ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"), ANTHROPIC.default
    ),  # LiteLLM reads them in this order.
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
    base_url = _base_url(launch, section(saved, "llm"), overrides, dotenv)
    if overrides.get("LLM_BASE_URL"):
        launch.point("LLM_BASE_URL", base_url)
    elif overrides.get("LLM_MODEL"):
        condenser = section(saved, "condenser", "llm")
        if condenser and condenser.get("base_url") != section(saved, "llm").get("base_url"):
            raise launch.cannot_point("its condenser has another base URL, and LLM_BASE_URL would set both")
        launch.point("LLM_BASE_URL", base_url)
    else:
        copy = launch.copies.make(file, _pointed_settings(launch, saved, base_url), ["mcp.json", "cloud/*"])
        launch.variables["OPENHANDS_PERSISTENCE_DIR"] = str(copy.parent)
        if not variables.get("OPENHANDS_CONVERSATIONS_DIR"):  # Otherwise it would store them beside the copy.
            launch.variables["OPENHANDS_CONVERSATIONS_DIR"] = str(file.absolute().parent / "conversations")


def _base_url(launch: Launch, llm: Settings, overrides: Settings, dotenv: Path) -> str:
    model = overrides.get("LLM_MODEL") or llm.get("model")
    if not model:
        raise launch.cannot_point("it has no model yet", "Start it once by itself, and choose one.")
    configured = overrides.get("LLM_BASE_URL") or llm.get("base_url")
    if not configured and (api := _APIS.get(str(model).partition("/")[0])):
        configured = api.configured(launch, [dotenv]) or api.default
    base_url = launch.address(configured, path_of(configured))
    if not base_url:
        raise launch.cannot_tell(f"the model {model} has no base URL")
    return base_url


def _pointed_settings(launch: Launch, saved: Settings, base_url: str) -> Settings:
    """Point the agent's model at the proxy, and the condenser's too if it is the same model at the same address."""
    llm = section(saved, "llm")
    condenser = section(saved, "condenser", "llm")
    places = [["llm", "base_url"]]
    if condenser.get("base_url") == llm.get("base_url") and condenser.get("model") == llm.get("model"):
        places.append(["condenser", "llm", "base_url"])
    return merged([saved, *(nested(place, launch.proxied(base_url)) for place in places)])
