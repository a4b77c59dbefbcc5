"""pi has no variable for a base URL, but an extension can change a provider's."""

from __future__ import annotations

import json
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.model.providers import ANTHROPIC, GEMINI, OPENAI, OPENROUTER
from convdoctor.wire.launching.launch import Launch, origin_of
from convdoctor.wire.launching.settings import Settings, merged, read_settings, section

_BUILT_IN = {
    "anthropic": ANTHROPIC.origin,
    "google": GEMINI.versioned_url,
    "openai": OPENAI.versioned_url,
    "openai-codex": "https://chatgpt.com/backend-api",
    "openrouter": OPENROUTER.versioned_url,
}
# It goes by the address that pi has resolved, since another extension may have changed what the files say.
_EXTENSION = """\
const { proxies, given } = %s;

export default function (pi) {
  const point = (_event, { model, modelRegistry }) => {
    if (!model?.baseUrl) return;
    const origin = Object.keys(proxies).find((each) => `${model.baseUrl}/`.startsWith(`${each}/`));
    const siblings = modelRegistry.getAll().filter((each) => each.provider === model.provider);
    const isShared = siblings.every((each) => each.baseUrl === model.baseUrl);
    const proxied = origin && isShared && proxies[origin] + model.baseUrl.slice(origin.length);
    const baseUrl = given[model.provider] ?? proxied;
    if (baseUrl && baseUrl !== model.baseUrl) pi.registerProvider(model.provider, { baseUrl });
  };
  pi.on("session_start", point);
  pi.on("model_select", point);
}
"""


def point(launch: Launch) -> None:
    folder = folder_from("PI_CODING_AGENT_DIR", ".pi", "agent")
    providers = section(read_settings(folder / "models.json"), "providers")
    configured = {name: _base_url(name, section(providers, name)) for name in {**_BUILT_IN, **providers}}
    settings = merged(map(read_settings, [folder / "settings.json", Path(".pi/settings.json")]))
    model = launch.arguments.value("--model") or ""
    chosen = launch.arguments.value("--provider") or (
        model.partition("/")[0] if "/" in model else None if model else settings.get("defaultProvider")
    )
    addresses = launch.addresses(configured, chosen)
    if chosen and chosen not in addresses:
        raise launch.cannot_tell(f"no one baseUrl is known for the provider {chosen}")
    given = {name: launch.proxied(each) for name, each in addresses.items() if each != configured.get(name)}
    proxies = {origin_of(each): origin_of(launch.proxied(each)) for each in addresses.values()}
    extension = _EXTENSION % json.dumps({"proxies": proxies, "given": given})
    launch.arguments.append("--extension", launch.overlay("convdoctor.js", extension))


def _base_url(name: str, provider: Settings) -> str:
    """Empty unless all its models share it."""
    own = provider.get("baseUrl") or _BUILT_IN.get(name, "")
    models = [model for model in provider.get("models") or () if isinstance(model, dict)]
    addresses = {str(model.get("baseUrl") or own) for model in models} or {str(own)}
    return addresses.pop() if len(addresses) == 1 else ""
