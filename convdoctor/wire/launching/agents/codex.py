"""Launching Codex. TOML files choose its provider, and `-c` overrides them. A project's own file has no say."""

from __future__ import annotations

import base64
import json
import os
import tomllib
from contextlib import suppress
from pathlib import Path

from convdoctor.errors import UsageError
from convdoctor.hostkit.host import folder_from
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.sdks import OPENAI, refuse_other_company
from convdoctor.wire.launching.settings import (
    Settings,
    merged,
    nested,
    read_dotenv,
    read_settings,
    section,
    system_folders,
)

_SYSTEM = ("/etc/codex", r"C:\ProgramData\OpenAI\Codex")
_LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}
_CHATGPT = "https://chatgpt.com/backend-api/codex"
_PERSONAL_PLANS = ("free", "go", "plus", "pro")


def point(launch: Launch) -> None:
    if launch.arguments.has("--remote", "--cloud"):
        raise launch.cannot_point("with --remote or --cloud, another machine makes the requests")
    home = folder_from("CODEX_HOME", ".codex")
    managed = merged(read_settings(folder / "managed_config.toml") for folder in (*system_folders(*_SYSTEM), home))
    config = merged([_config(launch, home), managed])
    name = str(config.get("model_provider", "openai"))
    if launch.arguments.has("--oss"):
        name = launch.arguments.value("--local-provider") or config.get("oss_provider") or ""
    if name in _LOCAL_PORTS or not name:
        launch.point("CODEX_OSS_BASE_URL", _local_base_url(launch, name))
        return
    if obstacle := _obstacle(name, config, managed):
        raise launch.cannot_point(obstacle)
    addresses = launch.addresses(_base_urls(launch, name, config, home), name)
    if name not in addresses:
        raise launch.cannot_tell(f"the base_url of the provider {name} is missing or is not a plain URL")
    for provider, address in addresses.items():
        if not _obstacle(provider, config, managed):
            _point_provider(launch, provider, address, config)


def _base_urls(launch: Launch, chosen: str, config: Settings, home: Path) -> dict[str, object]:
    """Find the base URL of every provider, because a resumed thread keeps the provider that it began with."""
    base_urls = {name: _base_url_in(config, name) for name in ("openai", *section(config, "model_providers"))}
    if chosen == "openai":
        exported = os.environ.get("OPENAI_BASE_URL", "")
        if launch.is_upstream(exported):
            # Version 0.80.0 takes the built-in provider's address only from this variable.
            launch.point("OPENAI_BASE_URL", exported)
            base_urls[chosen] = base_urls[chosen] or exported
        if not base_urls[chosen]:
            refuse_other_company(launch, OPENAI)
    if not base_urls[chosen] and not launch.upstream:
        base_urls[chosen] = _default(launch, config, home)
    if chosen != "openai" and not base_urls["openai"]:
        with suppress(UsageError):
            base_urls["openai"] = _default(launch, config, home)
    return base_urls


def _point_provider(launch: Launch, name: str, address: str, config: Settings) -> None:
    # The last -c wins. The value is not quoted: Codex reads invalid TOML as text, and a .cmd file would lose quotes.
    launch.arguments.append("-c", f"{'.'.join(_key_of(name))}={launch.proxied(address)}")
    # Only HTTP can be healed. The built-in provider has no such setting, and falls back on the proxy's status 426.
    if section(config, "model_providers", name).get("supports_websockets"):
        launch.arguments.append("-c", f"model_providers.{name}.supports_websockets=false")


def _key_of(name: str) -> tuple[str, ...]:
    return ("openai_base_url",) if name == "openai" else ("model_providers", name, "base_url")


def _base_url_in(config: Settings, name: str) -> object:
    *tables, key = _key_of(name)
    return section(config, *tables).get(key)


def _obstacle(name: str, config: Settings, managed: Settings) -> str | None:
    """Return why `-c` cannot give this provider a base URL, if it cannot."""
    if _base_url_in(managed, name):
        return f"its managed configuration fixes {_key_of(name)[-1]}"
    provider = section(config, "model_providers", name)
    if "." in name or "aws" in provider or not (provider or name == "openai"):
        return f"-c cannot give the provider {name} a base URL"
    return None


def _config(launch: Launch, home: Path) -> Settings:
    files = [folder / "config.toml" for folder in system_folders(*_SYSTEM)]
    if not launch.arguments.has("--ignore-user-config"):
        files.append(home / "config.toml")
    if profile := launch.arguments.value("-p", "--profile"):
        files.append(home / f"{profile}.config.toml")
    config = merged([*map(read_settings, files), *map(_override, launch.arguments.values("-c", "--config"))])
    # Earlier versions keep their profiles in tables.
    return merged([config, section(config, "profiles", profile or str(config.get("profile")))])


def _override(assignment: str) -> Settings:
    key, _, text = assignment.partition("=")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        value = text.strip().strip("\"'")
    return nested(key.strip().split("."), value)


def _local_base_url(launch: Launch, name: str) -> str:
    port = os.environ.get("CODEX_OSS_PORT") or _LOCAL_PORTS.get(name)
    configured = os.environ.get("CODEX_OSS_BASE_URL") or (port and f"http://localhost:{port}/v1")
    if address := launch.address(configured, "/v1"):
        return address
    raise launch.cannot_tell("--oss is given without --local-provider")


def _default(launch: Launch, config: Settings, home: Path) -> str:
    """Return the built-in provider's address, which depends on how the user is signed in."""
    variables = {**os.environ, **read_dotenv(home / ".env")}
    if variables.get("OPENAI_BASE_URL", OPENAI.default).rstrip("/") not in ("", OPENAI.default):
        raise launch.cannot_tell("OPENAI_BASE_URL is set, which only some versions use")
    if config.get("cli_auth_credentials_store", "file") != "file" or variables.get("CODEX_ACCESS_TOKEN"):
        raise launch.cannot_tell("its sign-in is not kept in auth.json")
    if variables.get("CODEX_API_KEY") and launch.arguments.has("exec", "e"):
        return OPENAI.default
    auth = read_settings(home / "auth.json")
    mode = _sign_in_mode(auth)
    if mode == "apikey":
        return OPENAI.default
    if mode != "chatgpt":
        raise launch.cannot_tell("it is signed in neither with an API key nor with ChatGPT")
    if "chatgpt_base_url" in config or _plan(auth) not in _PERSONAL_PLANS:
        raise launch.cannot_tell(f"a ChatGPT workspace may have another address than {_CHATGPT}")
    return _CHATGPT


def _sign_in_mode(auth: Settings) -> object:
    if auth.get("auth_mode"):
        return auth["auth_mode"]
    if auth.get("OPENAI_API_KEY"):
        return "apikey"
    return "chatgpt" if auth else None


def _plan(auth: Settings) -> object:
    try:
        claims = json.loads(base64.urlsafe_b64decode(auth["tokens"]["id_token"].split(".")[1] + "=="))
        return claims["https://api.openai.com/auth"]["chatgpt_plan_type"]
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
