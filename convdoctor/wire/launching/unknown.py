"""Pointing a command that is no known agent, through the variables of those APIs whose address is known.

A program may have a default address of its own, which a variable would overrule. So an SDK's default counts as
known only if `--provider` names it.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from convdoctor.errors import UsageError
from convdoctor.model import providers
from convdoctor.support.system import shell_quote
from convdoctor.wire.launching.launch import NOT_STARTED, Launch, is_address, is_same_address, origin_of, path_of
from convdoctor.wire.launching.sdks import (
    ANTHROPIC,
    AZURE,
    BEDROCK,
    DEEPSEEK,
    GEMINI,
    MISTRAL,
    OPENAI,
    Api,
    anthropic_profiles,
    bedrock_address,
    require_aws_signing,
)
from convdoctor.wire.launching.settings import read_dotenv, upwards

_BY_PROVIDER = {
    "openai": OPENAI,
    "anthropic": ANTHROPIC,
    "gemini": GEMINI,
    "bedrock": BEDROCK,
    "mistral": MISTRAL,
    "deepseek": DEEPSEEK,
}
_APIS = (
    *_BY_PROVIDER.values(),
    AZURE,
    Api(("CO_API_URL",)),  # Cohere
    # These take another form of address than their provider's other variables, so each stands alone.
    Api(("GOOGLE_VERTEX_BASE_URL",)),
    Api(("GEMINI_API_BASE",)),
    Api(("AZURE_API_BASE",)),
)
_OWN_KEYS = {MISTRAL: providers.MISTRAL.key_variables[0], DEEPSEEK: providers.DEEPSEEK.key_variables[0]}
_AZURE_SIGNS = ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")
_SAMPLE_SUFFIXES = (".example", ".sample", ".template", ".dist")


def point_unknown(launch: Launch) -> None:
    command = _Command(launch)
    named = command.named_api()
    for api in _APIS:
        if api == named:
            command.point_named(api)
        elif api != BEDROCK:  # the proxy needs the program's AWS credentials, so that has to be asked for
            command.point_exported(api)
    if not launch.base_urls and shutil.which(launch.program[0]):  # a mistyped name gets its own error
        raise _no_address(launch)


class _Command:
    """What the environment and the files around a command say about where it sends."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        files = list(dict.fromkeys(_dotenv_files(launch)))
        self._in_files = {api: api.in_dotenv(files) for api in _APIS}
        if ANTHROPIC.exported or launch.upstream or launch.provider == "anthropic":
            self._in_files[ANTHROPIC] += anthropic_profiles(os.environ)
        self._names_in_use = {name for name, value in os.environ.items() if value}.union(*map(read_dotenv, files))
        self._azure_sign = next((name for name in _AZURE_SIGNS if name in self._names_in_use), None)

    def named_api(self) -> Api | None:
        """Return the one API that `--provider` or `--upstream` is about."""
        launch = self._launch
        api = _BY_PROVIDER.get(launch.provider or "")
        if api == OPENAI and self._azure_sign and not OPENAI.exported:
            api = None if launch.upstream else AZURE  # Azure serves OpenAI's models
        if api is None and launch.upstream:
            api = self._api_of_upstream(launch.upstream)
        if api in _OWN_KEYS and self._names_in_use.isdisjoint([_OWN_KEYS[api], *api.variables]):
            # Without the provider's own key, the program must reach it with OpenAI's SDK.
            return OPENAI if launch.upstream else None
        return api

    def point_named(self, api: Api) -> None:
        launch, exported = self._launch, api.exported
        if api == BEDROCK:
            require_aws_signing(launch, os.environ)
        if exported and (not launch.upstream or any(map(launch.is_upstream, exported.values()))):
            if not all(map(is_address, exported.values())):
                raise launch.cannot_tell(f"{' or '.join(exported)} is not a plain http:// or https:// address")
            self.point_exported(api)
            return
        address = self._upstream_for(api) if launch.upstream else self._default_of(api)
        if self._would_redirect_azure(api) and not exported and not self._is_azure_endpoint(address):
            raise launch.cannot_point(
                f"{self._azure_sign} is set, and OpenAI's variables would send Azure's key to that address too",
                "Export OPENAI_BASE_URL if the program uses no Azure client, or else AZURE_OPENAI_ENDPOINT.",
            )
        # A variable that is exported with another address than its siblings may be for another service.
        if len(set(exported.values())) > 1:
            raise launch.cannot_point(
                f"{' and '.join(exported)} differ, and --upstream matches neither of them",
                "Change the variable that you mean instead.",
            )
        names = set(exported or api.variables[:1]) if self._would_redirect_azure(api) else set(api.variables)
        if in_files := {each.variable for each in self._in_files[api] if each.address == address}:
            names -= self._set_otherwise_in_files(api, address) - in_files - set(exported)
        for name in sorted(names):
            launch.point(name, address)

    def point_exported(self, api: Api) -> None:
        """Point each variable at its own address, and the API's other variables too where that redirects nothing."""
        addresses = api.exported
        for name, address in addresses.items():
            if is_address(address):
                self._launch.point(name, address)
        distinct = {address.rstrip("/") for address in addresses.values()}
        if len(distinct) != 1 or not is_address(address := distinct.pop()) or self._would_redirect_azure(api):
            return
        overruled = self._set_otherwise_in_files(api, address)
        for name in api.variables:
            if name not in addresses and name not in overruled:
                self._launch.point(name, address)

    def _set_otherwise_in_files(self, api: Api, address: str) -> set[str]:
        return {each.variable for each in self._in_files[api] if each.address.rstrip("/") != address.rstrip("/")}

    def _would_redirect_azure(self, api: Api) -> bool:
        """Azure's clients prefer OPENAI_BASE_URL (JavaScript) and OPENAI_API_BASE (LangChain) to their endpoint."""
        return api == OPENAI and self._azure_sign is not None

    def _is_azure_endpoint(self, address: str) -> bool:
        origins = [origin_of(each) for each in self._known(AZURE)]
        return origin_of(address) in origins if origins else _is_azure_host(address)

    def _api_of_upstream(self, upstream: str) -> Api:
        is_upstream = self._launch.is_upstream
        matches = [
            *(api for api in _APIS if any(is_same_address(upstream, each) for each in self._known(api))),
            *(api for api in _APIS if any(map(is_upstream, [*self._known(api), api.default]))),
        ]
        if "openai" not in path_of(upstream):  # Google serves OpenAI's API below its own address
            matches += [api for api in _APIS if origin_of(api.default) == origin_of(upstream)]
        if matches:
            return matches[0]
        if (urlsplit(upstream).hostname or "").startswith("bedrock-runtime") and not path_of(upstream):
            return BEDROCK
        if _is_azure_host(upstream) and not path_of(upstream):
            return AZURE
        return OPENAI

    def _known(self, api: Api) -> list[str]:
        return list(filter(is_address, [*api.exported.values(), *(each.address for each in self._in_files[api])]))

    def _upstream_for(self, api: Api) -> str:
        """Return `--upstream` in the form that the program expects, which a file or the default shows best."""
        forms = filter(self._launch.is_upstream, [*self._known(api), api.default])
        return next(forms, None) or self._launch.given(path_of(api.default) if api.default else "") or ""

    def _default_of(self, api: Api) -> str:
        in_files = self._in_files[api]
        api.doubt_default(self._launch, in_files)
        if api == BEDROCK:
            return bedrock_address(self._launch, os.environ)
        if not api.default:
            raise self._launch.cannot_tell(f"{api.variables[0]} is not exported")
        return in_files[0].address if in_files else api.default


def _is_azure_host(address: str) -> bool:
    return (urlsplit(address).hostname or "").endswith(providers.AZURE_SERVERS)


def _no_address(launch: Launch) -> UsageError:
    words = [*launch.program, *launch.arguments.words]
    # Arguments may hold a key or a prompt, so a command line with options is not repeated.
    is_plain = not any(word.startswith("-") or word != shell_quote(word) for word in words)
    command = " ".join(words) if is_plain else "COMMAND"
    provider = f"--provider {launch.provider} " if launch.provider else ""
    advice = f"Give the base URL that it uses: `convdoctor run {provider}--upstream URL -- {command}`."
    if not launch.provider:
        advice += (
            f" If it uses a provider's own API, name that instead: `convdoctor run --provider openai -- {command}`"
            " (or anthropic, gemini, bedrock)."
        )
    cause = "convdoctor cannot work out this program's API address: no variable such as OPENAI_BASE_URL is set"
    return UsageError(launch.name, cause, advice, NOT_STARTED)


def _dotenv_files(launch: Launch) -> Iterator[Path]:
    """List the `.env` files that may be loaded: above the current folder or the script, or in the command."""
    words = [word.rpartition("=")[2] for word in (*launch.program, *launch.arguments.words)]
    named = [Path(word).absolute() for word in words if os.path.isfile(word)]
    yield from (path for path in named if "env" in path.name.split("."))
    for start in (Path.cwd(), *(path.parent for path in named)):
        for folder in upwards(start):
            yield folder / ".env"
            yield from (path for path in sorted(folder.glob(".env.*")) if path.suffix not in _SAMPLE_SUFFIXES)
