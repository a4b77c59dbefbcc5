"""OpenClaw has no option or variable for a base URL, but can be given a copy of its configuration."""

from __future__ import annotations

import json
import os
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.settings import Settings, merged, nested, read_settings, section


def point(launch: Launch) -> None:
    if not launch.arguments.has("--local"):
        raise launch.cannot_point("its gateway makes the requests", "Add --local, or use `convdoctor proxy`.")
    if launch.arguments.has("--profile", "--dev") or os.environ.get("OPENCLAW_PROFILE"):
        raise launch.cannot_point("a profile decides which files it reads", "Set OPENCLAW_STATE_DIR instead.")
    state = folder_from("OPENCLAW_STATE_DIR", ".openclaw")
    file = Path(os.environ.get("OPENCLAW_CONFIG_PATH") or state / "openclaw.json")
    config = read_settings(file)
    if '"$include"' in json.dumps(config):
        raise launch.cannot_point("its configuration uses $include, which a copy would not find")
    name = _chosen_provider(launch, config)
    providers = section(config, "models", "providers")
    if not section(providers, name):
        raise launch.cannot_point("the provider of its model is not in models.providers")
    configured = {each: os.path.expandvars(str(section(providers, each).get("baseUrl", ""))) for each in providers}
    if not (base_url := launch.addresses(configured, name).get(name)):
        raise launch.cannot_tell(f"the baseUrl of the provider {name} is missing or is not a plain URL")
    copy = merged([config, nested(["models", "providers", name, "baseUrl"], launch.proxied(base_url))])
    launch.variables |= {
        "OPENCLAW_CONFIG_PATH": str(launch.copies.make(file, copy)),
        "OPENCLAW_CONFIG_READONLY": "1",  # The original may be JSON5, so changes could not be merged back.
        "OPENCLAW_STATE_DIR": str(state),
    }


def _chosen_provider(launch: Launch, config: Settings) -> str:
    default = section(config, "agents", "defaults").get("model")
    if isinstance(default, dict):
        default = default.get("primary")
    model = launch.arguments.value("--model") or default or ""
    return str(model).partition("/")[0]
