"""opencode merges OPENCODE_CONFIG_CONTENT over the user's files, so each provider can be given a `baseURL` there."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from convdoctor.hostkit.host import folder_from
from convdoctor.model.providers import ANTHROPIC, GEMINI, OPENAI
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.settings import (
    down_from,
    merged,
    named_by,
    parse_settings,
    read_settings,
    repository_root,
    section,
)

# The catalogue has no address for these: the key's variable, the base URL's variable, and the SDK's default.
_BUILT_IN = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", ANTHROPIC.versioned_url),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL", OPENAI.versioned_url),
    "google": ("GOOGLE_GENERATIVE_AI_API_KEY", "", GEMINI.versioned_url),
}


class Layout(NamedTuple):
    """The names of the files, folders and variables, which a fork of opencode changes."""

    name: str
    file_stems: tuple[str, ...]
    project_folders: tuple[str, ...]

    def variable(self, ending: str) -> str:
        return f"{self.name.upper()}_{ending}"


class Setup:
    """The configuration that a launch would read."""

    def __init__(self, launch: Launch, layout: Layout) -> None:
        self._launch = launch
        self._variable = layout.variable("CONFIG_CONTENT")
        self._content = parse_settings(os.environ.get(self._variable, ""), self._variable)
        self._config = merged([*map(read_settings, _files(launch, layout)), self._content])
        self._auth = read_settings(folder_from("XDG_DATA_HOME", ".local", "share") / layout.name / "auth.json")
        self._catalogue = read_settings(folder_from("XDG_CACHE_HOME", ".cache") / layout.name / "models.json")
        model = launch.arguments.value("-m", "--model") or self._config.get("model") or ""
        self.chosen = _with_variables_expanded(str(model)).partition("/")[0]
        """The provider that it starts with, if the command or the configuration names one."""

    def point(self) -> None:
        """Point every provider that is in use at the proxy, because a resumed session keeps its own provider."""
        launch = self._launch
        if launch.arguments.has("attach", "--attach"):
            raise launch.cannot_point("the server that it attaches to makes the requests", "Run that server instead.")
        names = self._providers_in_use()
        chosen = self.chosen or (names[0] if len(names) == 1 else "")
        if self._sign_in_type(chosen) == "oauth":
            raise launch.cannot_point(f"the sign-in to {chosen} fixes its address")
        configured = {name: self._base_url(name) for name in names if self._sign_in_type(name) != "oauth"}
        addresses = launch.addresses(configured, chosen)
        if chosen not in addresses and (chosen or not addresses):
            raise launch.cannot_tell(f"no single baseURL is known for {chosen or 'any provider'}")
        changes = {name: {"options": {"baseURL": launch.proxied(address)}} for name, address in addresses.items()}
        launch.variables[self._variable] = json.dumps(merged([self._content, {"provider": changes}]))

    def _providers_in_use(self) -> list[str]:
        """List the providers that are set up. Naming any other in the configuration would switch it on."""
        keys = {name: section(self._catalogue, name).get("env") or [] for name in self._catalogue}
        keys |= {name: [*keys.get(name, ()), key] for name, (key, _, _) in _BUILT_IN.items()}
        with_keys = [name for name, variables in keys.items() if any(map(os.environ.get, variables))]
        names = [self.chosen, *section(self._config, "provider"), *self._auth, *with_keys]
        return list(dict.fromkeys(filter(None, names)))

    def _sign_in_type(self, name: str) -> object:
        return section(self._auth, name).get("type")

    def _base_url(self, name: str) -> str:
        configured = section(self._config, "provider", name)
        if address := section(configured, "options").get("baseURL"):
            return _with_variables_expanded(str(address))
        if "wellknown" in map(self._sign_in_type, self._auth):  # An organisation's server adds settings.
            return ""
        provider = merged([section(self._catalogue, name), configured])
        models = section(provider, "models")
        if any(section(models, model, "provider").get("api") not in (None, provider.get("api")) for model in models):
            return ""
        if provider.get("api") or "npm" in configured or name not in _BUILT_IN:
            return _with_variables_expanded(str(provider.get("api") or ""))
        _, variable, default = _BUILT_IN[name]
        address = os.environ.get(variable) or default
        return default if f"{address.rstrip('/')}/v1" == default else address


def point(launch: Launch) -> None:
    Setup(launch, Layout("opencode", ("opencode",), (".opencode",))).point()


def _files(launch: Launch, layout: Layout) -> Iterator[Path]:
    """Yield the configuration files. Later ones override earlier ones."""
    names = [f"{stem}.{suffix}" for stem in layout.file_stems for suffix in ("json", "jsonc")]
    own = folder_from("XDG_CONFIG_HOME", ".config") / layout.name
    yield from (own / name for name in ("config.json", *names))
    yield from named_by(layout.variable("CONFIG"))
    project = launch.arguments.value("--dir") or next(filter(os.path.isdir, launch.arguments.words[:1]), ".")
    here = Path(project).resolve()
    folders = down_from(repository_root(here) or Path(here.anchor), here)
    if os.environ.get(layout.variable("DISABLE_PROJECT_CONFIG"), "").lower() in ("1", "true"):
        folders = []
    hidden = [folder / name for folder in (*reversed(folders), Path.home()) for name in layout.project_folders]
    for folder in (*folders, *hidden, *named_by(layout.variable("CONFIG_DIR"))):
        yield from (folder / name for name in names)


def _with_variables_expanded(text: str) -> str:
    return re.sub(r"\{env:([^}]+)\}", lambda found: os.environ.get(found[1], ""), text)
