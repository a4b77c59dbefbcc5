"""A command that is about to start, and the means to point it at the proxy."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from convdoctor.errors import UsageError
from convdoctor.launching.arguments import Arguments
from convdoctor.launching.copies import Copies
from convdoctor.model.records import Json

NOT_STARTED = "Nothing was started."

_LOOPBACK = ("127.0.0.1", "localhost")
_NETWORK_VARIABLE = re.compile(r"(?i:(https?|all|no)_proxy)|AWS_\w+|NODE_EXTRA_CA_CERTS|SSL_CERT_FILE")


@dataclass(kw_only=True)
class Launch:
    name: str
    """The program, as messages call it."""
    program: list[str]
    """The words that start it, such as `npx -y @openai/codex`."""
    arguments: Arguments
    upstream: str | None
    """The value of `--upstream`."""
    provider: str | None = None
    """The value of `--provider`."""
    serve: Callable[[str], str]
    """Given an upstream's origin, returns the origin of the proxy in front of it."""
    scratch: Path
    """An owner-only folder that is removed when the command has ended."""
    variables: dict[str, str] = field(default_factory=dict)
    """What the command's environment gets on top of ours."""
    base_urls: list[str] = field(default_factory=list)
    """The addresses that have a proxy in front of them."""
    upstreams: dict[str, str] = field(default_factory=dict)
    """The upstream's origin for the origin of each proxy."""

    @cached_property
    def copies(self) -> Copies:
        return Copies(self.scratch)

    def proxied(self, base_url: str) -> str:
        """The address to give to the program. It keeps the path, from which some programs tell the dialect."""
        if not is_address(base_url):
            raise self.cannot_tell("its base URL is no plain http:// or https:// address")
        self.base_urls.append(base_url)
        origin = origin_of(base_url)
        proxy = self.serve(origin)
        self.upstreams[proxy] = origin
        return proxy + base_url[len(origin) :]

    def point(self, variable: str, base_url: str) -> None:
        self.variables[variable] = self.proxied(base_url)

    def given(self, usual_path: str = "") -> str | None:
        """`--upstream` in the form that the program's setting takes, which is with or without `/v1`."""
        if self.upstream is None:
            return None
        address = self.upstream.rstrip("/")
        if not usual_path:
            return address.removesuffix("/v1")
        return address + usual_path if address == origin_of(address) else address

    def overlay(self, name: str, content: Json | str) -> str:
        """Write a temporary file, as JSON unless it is text, and return its path. It may hold keys."""
        path = self.scratch / name
        path.touch(0o600)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return str(path)

    def cannot_tell(self, why: str) -> UsageError:
        cause = f"where it sends its requests cannot be told: {why}"
        return UsageError(self.name, cause, "Give its provider's base URL with --upstream.", NOT_STARTED)

    def cannot_point(self, why: str, next_step: str = "") -> UsageError:
        next_step = next_step or "`convdoctor repair` cures the stored conversation instead."
        return UsageError(self.name, f"cannot be pointed at the proxy: {why}", next_step, NOT_STARTED)


def is_address(text: object) -> bool:
    """Whether it is an HTTP address with no password and no placeholder left in it."""
    return isinstance(text, str) and bool(
        re.fullmatch(r"(?i)https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?([/?][^\s${}]*)?", text)
    )


def origin_of(address: str) -> str:
    parts = urlsplit(address)
    return f"{parts.scheme}://{parts.netloc}"


def path_of(address: object) -> str:
    """The path of a configured base URL. Where there is no usable one, the commonest."""
    return urlsplit(str(address)).path.rstrip("/") if is_address(address) else "/v1"


def share_network_settings(variables: Mapping[str, str]) -> None:
    """The proxy makes the connections now, so it needs what the agent's own settings say about them."""
    os.environ.update({name: value for name, value in variables.items() if _NETWORK_VARIABLE.fullmatch(name)})


def without_proxy_for_loopback() -> dict[str, str]:
    """The variables that keep an HTTP proxy from being asked for our address. Programs differ in the case they read."""
    variables = {}
    for name in ("NO_PROXY", "no_proxy"):
        hosts = os.environ.get(name) or os.environ.get(name.swapcase()) or ""
        # A star means every host only while it stands alone.
        variables[name] = hosts if hosts.strip() == "*" else ",".join(filter(None, [hosts, *_LOOPBACK]))
    return variables
