"""Launching Claude Code. A variable sets its base URL, but `env` in its settings files overrides the environment."""

from __future__ import annotations

import os
import re
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.wire.launching.launch import Launch, share_network_settings, without_proxy_for_loopback
from convdoctor.wire.launching.sdks import (
    ANTHROPIC,
    anthropic_profiles,
    bedrock_address,
    refuse_other_company,
    require_aws_signing,
)
from convdoctor.wire.launching.settings import (
    Settings,
    merged,
    parse_settings,
    read_settings,
    repository_root,
    section,
    system_folders,
)

_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode", r"C:\Program Files\ClaudeCode")
_PLATFORMS = {
    "CLAUDE_CODE_USE_BEDROCK": "ANTHROPIC_BEDROCK_BASE_URL",
    "CLAUDE_CODE_USE_VERTEX": "ANTHROPIC_VERTEX_BASE_URL",
    "CLAUDE_CODE_USE_FOUNDRY": "ANTHROPIC_FOUNDRY_BASE_URL",
    "CLAUDE_CODE_USE_MANTLE": "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "ANTHROPIC_AWS_BASE_URL",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "ANTHROPIC_GOOGLE_CLOUD_BASE_URL",
}
_ROUTING = re.compile(r"ANTHROPIC_\w*BASE_URL|\w*REGION\w*|(?i:(https?|all)_proxy)|" + "|".join(_PLATFORMS))


def point(launch: Launch) -> None:
    given = _given_settings(launch)
    managed = _managed_variables()
    variables = {**os.environ, **_file_variables(launch), **_variables(given), **managed}
    variable = next((url for switch, url in _PLATFORMS.items() if _is_on(variables, switch)), "ANTHROPIC_BASE_URL")
    if variable in managed:
        raise launch.cannot_point(f"its managed settings fix {variable}")
    if variables.get("ANTHROPIC_UNIX_SOCKET") or _is_on(variables, "CLAUDE_CODE_USE_GATEWAY"):
        raise launch.cannot_point("it is set to use a socket or a gateway sign-in")
    if variable == "ANTHROPIC_BEDROCK_BASE_URL" and not _is_on(variables, "CLAUDE_CODE_SKIP_BEDROCK_AUTH"):
        require_aws_signing(launch, variables)
    if not variables.get(variable) and not launch.is_in_doubt:
        refuse_other_company(launch, ANTHROPIC)
    usual_path = "/v1" if variable == "ANTHROPIC_VERTEX_BASE_URL" else ""
    base_url = launch.address(variables.get(variable), usual_path) or _default(launch, variable, variables)
    share_network_settings(variables)
    launch.point(variable, base_url)
    if base_url.rstrip("/") == ANTHROPIC.default:
        # Otherwise it would treat the proxy as another provider, and leave fields out of its requests.
        launch.variables["_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"] = "1"
    overlay = merged([given, {"env": without_proxy_for_loopback() | launch.variables}])
    launch.arguments.remove("--settings")
    launch.arguments.prepend("--settings", launch.overlay("settings.json", overlay))


def uses_base_url(variables: dict[str, str]) -> bool:
    """Tell whether an agent with these variables sends its requests to ANTHROPIC_BASE_URL, or to its default."""
    switches = (*_PLATFORMS, "CLAUDE_CODE_USE_GATEWAY")
    return not variables.get("ANTHROPIC_UNIX_SOCKET") and not any(_is_on(variables, name) for name in switches)


def _default(launch: Launch, variable: str, variables: dict[str, str]) -> str:
    if variable == "ANTHROPIC_BASE_URL":
        ANTHROPIC.doubt_default(launch, anthropic_profiles(variables))
        return ANTHROPIC.default
    if variable == "ANTHROPIC_BEDROCK_BASE_URL":
        region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
        if variables.get("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION") not in (None, "", region):
            raise launch.cannot_tell("its models are in several regions")
        return bedrock_address(launch, variables)
    if variable == "ANTHROPIC_VERTEX_BASE_URL":
        region = variables.get("CLOUD_ML_REGION", "")
        if any(value not in ("", region) for name, value in variables.items() if name.startswith("VERTEX_REGION_")):
            raise launch.cannot_tell("its models are in several regions")
        if not re.fullmatch(r"[a-z\d-]+", region):
            raise launch.cannot_tell("CLOUD_ML_REGION names no region")
        host = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
        return f"https://{host.get(region, f'{region}-aiplatform')}.googleapis.com/v1"
    raise launch.cannot_tell(f"{variable} is not set")


def _file_variables(launch: Launch) -> dict[str, str]:
    """Read `env` from the state file, then from the user's, the project's and the local settings."""
    state = read_settings(folder_from("CLAUDE_CONFIG_DIR") / ".claude.json")
    chosen = launch.arguments.value("--setting-sources")
    sources = ["user", "project", "local"] if chosen is None else [name.strip() for name in chosen.split(",")]
    here = Path.cwd()
    root = repository_root(here) or here

    def read(source: str, path: Path) -> dict[str, str]:
        return _variables(read_settings(path)) if source in sources else {}

    own = _variables(state) | read("user", folder_from("CLAUDE_CONFIG_DIR", ".claude") / "settings.json")
    project = read("project", here / ".claude/settings.json") | read("local", here / ".claude/settings.local.json")
    # Version 2.1 reads this file from a subfolder too, and 2.0 does not.
    doubtful = read("local", root / ".claude/settings.local.json") if root != here else {}
    trusted = (section(state, "projects", each.as_posix()).get("hasTrustDialogAccepted") for each in (here, root))
    if not (launch.arguments.has("-p", "--print") or any(trusted)):  # It asks before it applies the project's settings.
        doubtful = project | doubtful
        project = {}
    known = {**os.environ, **own, **project}
    changed = [name for name, value in doubtful.items() if _ROUTING.fullmatch(name) and known.get(name) != value]
    if changed:
        launch.doubt(f"the project's settings set {changed[0]}, and may or may not be applied")
    return own | project


def _given_settings(launch: Launch) -> Settings:
    values = launch.arguments.values("--settings")
    if len(values) > 1:
        raise launch.cannot_point("versions differ in which --settings counts", "Give it once.")
    if not values or values[0].lstrip().startswith("{"):
        return parse_settings("".join(values), "--settings")
    if not os.path.exists(values[0]):
        raise launch.cannot_point("the file given to --settings is not there", "Check its path.")
    return read_settings(Path(values[0]))


def _managed_variables() -> dict[str, str]:
    files = [folder_from("CLAUDE_CONFIG_DIR", ".claude") / "remote-settings.json"]
    for folder in system_folders(*_MANAGED):
        files += [folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/*.json"))]
    return _variables(merged(map(read_settings, files)))


def _variables(settings: Settings) -> dict[str, str]:
    return {name: str(value) for name, value in section(settings, "env").items()}


def _is_on(variables: dict[str, str], name: str) -> bool:
    return variables.get(name, "").strip().lower() in ("1", "true", "yes", "on")
