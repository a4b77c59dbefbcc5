"""pi has no variable for a base URL, but an extension can change the base URL of a provider."""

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
# The extension starts from the address that pi has resolved, because another extension may have changed it.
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
    chosen = _chosen_provider(launch, folder)
    addresses = launch.addresses(configured, chosen)
    if chosen and chosen not in addresses:
        raise launch.cannot_tell(f"the provider {chosen} has no single known baseUrl")
    given = {name: launch.proxied(each) for name, each in addresses.items() if each != configured.get(name)}
    proxies = {origin_of(each): origin_of(launch.proxied(each)) for each in addresses.values()}
    extension = _EXTENSION % json.dumps({"proxies": proxies, "given": given})
    launch.arguments.append("--extension", launch.overlay("convdoctor.js", extension))


def _chosen_provider(launch: Launch, folder: Path) -> str | None:
    """Return the provider that pi starts with, if the command or the settings name it."""
    settings = merged(map(read_settings, [folder / "settings.json", Path(".pi/settings.json")]))
    if provider := launch.arguments.value("--provider"):
        return provider
    if model := launch.arguments.value("--model"):
        return model.partition("/")[0] if "/" in model else None
    return settings.get("defaultProvider")


def _base_url(name: str, provider: Settings) -> str:
    """Return the provider's base URL, or an empty string if its models have different ones."""
    own = provider.get("baseUrl") or _BUILT_IN.get(name, "")
    models = [model for model in provider.get("models") or () if isinstance(model, dict)]
    addresses = {str(model.get("baseUrl") or own) for model in models} or {str(own)}
    return addresses.pop() if len(addresses) == 1 else ""
