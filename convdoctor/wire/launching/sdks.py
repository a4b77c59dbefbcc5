"""The providers' APIs, with the variables from which SDKs and frameworks take their base URL."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from convdoctor.errors import UsageError
from convdoctor.model import providers
from convdoctor.wire.launching.launch import NOT_STARTED, Launch, is_same_address, origin_of, path_of
from convdoctor.wire.launching.settings import named_by, read_dotenv, read_settings


class FileAddress(NamedTuple):
    """A base URL in a file that a program may or may not load. Setting `variable` would overrule it."""

    file: Path
    variable: str
    address: str


class Api(NamedTuple):
    variables: tuple[str, ...]
    """They all take the address in the same form, so one can be given the value of another."""
    default: str = ""

    @property
    def exported(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.variables if os.environ.get(name)}

    def in_dotenv(self, files: Iterable[Path]) -> list[FileAddress]:
        found = (FileAddress(file, name, value) for file in files for name, value in read_dotenv(file).items())
        return [each for each in found if each.variable in self.variables]

    def configured(self, launch: Launch, dotenv_files: Iterable[Path] = ()) -> str | None:
        """Return the value of the first variable that is exported. None if there is none."""
        if self.exported:
            return next(iter(self.exported.values()))
        self.doubt_default(launch, self.in_dotenv(dotenv_files))
        return None

    def doubt_default(self, launch: Launch, in_files: Iterable[FileAddress]) -> None:
        """Ask for --upstream if a file names another address than the default."""
        for each in in_files:
            if not is_same_address(each.address, self.default):
                launch.doubt(f"{each.file} names a base URL, and may or may not be loaded")

    def base_url(self, launch: Launch, dotenv_files: Iterable[Path] = ()) -> str:
        """Return where an agent sends that uses only this API, and reads these variables and perhaps these files."""
        if not (configured := self.configured(launch, dotenv_files)) and not launch.is_in_doubt:
            refuse_other_company(launch, self)
        return launch.address(configured, path_of(self.default)) or self.default


def _api_of(provider: providers.Provider) -> Api:
    return Api(provider.url_variables, provider.base_url)


OPENAI = _api_of(providers.OPENAI)
ANTHROPIC = _api_of(providers.ANTHROPIC)
GEMINI = _api_of(providers.GEMINI)
BEDROCK = _api_of(providers.BEDROCK)
MISTRAL = _api_of(providers.MISTRAL)
DEEPSEEK = _api_of(providers.DEEPSEEK)
AZURE = Api(("AZURE_OPENAI_ENDPOINT",))


def refuse_other_company(launch: Launch, own: Api) -> None:
    """Refuse an `--upstream` that would replace an agent's built-in default with another company's own API."""
    others = (api for api in (OPENAI, ANTHROPIC, GEMINI, MISTRAL, DEEPSEEK) if api != own)
    if launch.upstream and (origin := origin_of(launch.upstream)) in (origin_of(api.default) for api in others):
        cause = f"it is not set to use {origin}, and --upstream would send another provider's key there"
        raise UsageError(launch.name, cause, "Drop --upstream, or change the agent's own settings.", NOT_STARTED)


def anthropic_profiles(variables: Mapping[str, str]) -> list[FileAddress]:
    """Return the base URLs in the Anthropic CLI's profiles, which Claude Code and Anthropic's SDKs read."""
    usual = [Path.home() / ".config/anthropic", *(folder / "Anthropic" for folder in named_by("APPDATA"))]
    own = variables.get("ANTHROPIC_CONFIG_DIR")
    folders = [Path(own)] if own else [*usual, *(folder / "anthropic" for folder in named_by("XDG_CONFIG_HOME"))]
    files = (file for folder in folders for file in sorted(folder.glob("configs/*.json")))
    addresses = {file: read_settings(file).get("base_url") for file in files}
    return [FileAddress(file, "ANTHROPIC_BASE_URL", str(address)) for file, address in addresses.items() if address]


def bedrock_address(launch: Launch, variables: Mapping[str, str]) -> str:
    """Return Bedrock's address in the region that the variables name."""
    region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
    if not re.fullmatch(r"(?!cn-)[a-z]{2}(-gov)?-[a-z]+-\d+", region or ""):
        raise launch.cannot_tell("AWS_REGION does not name a region of amazonaws.com")
    if any(name.startswith(("AWS_ENDPOINT_URL", "AWS_USE_FIPS")) for name in variables):
        raise launch.cannot_tell("an AWS variable changes the endpoint")
    return providers.bedrock_origin(str(region))


def require_aws_signing(launch: Launch, variables: Mapping[str, str]) -> None:
    """Refuse if requests to Bedrock are signed and the proxy cannot sign them for their real address."""
    if not variables.get("AWS_BEARER_TOKEN_BEDROCK") and not find_spec("botocore"):
        raise launch.cannot_point("its requests to Bedrock have to be signed again", "Install convdoctor[aws].")
