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
from convdoctor.model.records import Json
from convdoctor.wire.launching.arguments import Arguments
from convdoctor.wire.launching.copies import Copies

NOT_STARTED = "Nothing was started."

_NOT_PLAIN = "its base URL is not an ordinary http:// or https:// address"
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
    is_in_doubt: bool = field(default=False, init=False)

    @cached_property
    def copies(self) -> Copies:
        return Copies(self.scratch)

    def proxied(self, base_url: str) -> str:
        """Return the address to give to the program. It keeps the path, from which some programs tell the dialect."""
        if not is_address(base_url):
            raise self.cannot_tell(_NOT_PLAIN)
        self.base_urls.append(base_url)
        origin = origin_of(base_url)
        proxy = self.serve(origin)
        self.upstreams[proxy] = origin
        return proxy + base_url[len(origin) :]

    def point(self, variable: str, base_url: str) -> None:
        self.variables[variable] = self.proxied(base_url)

    def addresses(
        self, configured: Mapping[str, object], chosen: str | None, usual_path: str = "/v1"
    ) -> dict[str, str]:
        """Return the base URL of each of an agent's providers that has a plain one. `chosen` is the one in use.

        `--upstream` only supplies an address that could not be worked out. It never replaces one that is known,
        because the key that the agent holds is for that address.
        """
        known = {name: str(address) for name, address in configured.items() if is_address(address)}
        if self.upstream is None or self.is_upstream(known.get(chosen or "")):
            return known
        is_settled = not chosen or (chosen in known and not self.is_in_doubt)
        if owner := next((name for name, address in known.items() if self.is_upstream(address)), None):
            if is_settled:
                return known
            cause = f"--upstream is the address of {owner}, but the agent is set to use {chosen}"
            raise UsageError(self.name, cause, f"Give the base URL of {chosen}.", NOT_STARTED)
        if not chosen:
            raise self.cannot_point("it is not clear whose address --upstream is", "Choose the agent's model first.")
        if is_settled:
            cause = f"it is set to use {origin_of(known[chosen])}, and --upstream would send its key somewhere else"
            raise UsageError(self.name, cause, "Drop --upstream, or change the agent's own settings.", NOT_STARTED)
        return known | {chosen: self.given(path_of(known[chosen]) if chosen in known else usual_path) or ""}

    def address(self, configured: object, usual_path: str = "") -> str | None:
        """Do as `addresses` for an agent with one provider. None if neither its settings nor `--upstream` give one."""
        if configured and not is_address(configured):
            self.doubt(_NOT_PLAIN)
        return self.addresses({self.name: configured}, self.name, usual_path).get(self.name)

    def doubt(self, why: str) -> None:
        """Note that the agent may not use the address that its settings seem to give. Only `--upstream` settles it."""
        if self.upstream is None:
            raise self.cannot_tell(why)
        self.is_in_doubt = True

    def is_upstream(self, address: object) -> bool:
        """Tell whether `--upstream` is this address, or the start of it."""
        if self.upstream is None or not is_address(address):
            return False
        return is_same_address(self.upstream, str(address)) or str(address).startswith(self.upstream.rstrip("/") + "/")

    def given(self, usual_path: str = "") -> str | None:
        """Return `--upstream` in the form that the program's setting takes, which is with or without `/v1`."""
        if self.upstream is None:
            return None
        address = self.upstream.rstrip("/")
        if not usual_path:
            return _without_version(address)
        return address + usual_path if address == origin_of(address) else address

    def overlay(self, name: str, content: Json | str) -> str:
        """Write a temporary file, as JSON unless it is text, and return its path. It may hold keys."""
        path = self.scratch / name
        path.touch(0o600)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return str(path)

    def cannot_tell(self, why: str) -> UsageError:
        cause = f"convdoctor cannot work out this program's API address: {why}"
        return UsageError(self.name, cause, "Give the base URL that it uses with --upstream.", NOT_STARTED)

    def cannot_point(self, why: str, next_step: str = "") -> UsageError:
        next_step = next_step or "`convdoctor repair` cures the stored conversation instead."
        return UsageError(self.name, f"cannot be pointed at the proxy: {why}", next_step, NOT_STARTED)


def is_address(text: object) -> bool:
    """Tell whether it is an HTTP address with no password and no placeholder left in it."""
    return isinstance(text, str) and bool(
        re.fullmatch(r"(?i)https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?([/?][^\s${}]*)?", text)
    )


def is_same_address(first: str, second: str) -> bool:
    """Tell whether they differ at most in a final `/v1` or `/v1beta`, which some programs add by themselves."""
    return _without_version(first).lower() == _without_version(second).lower()


def _without_version(address: str) -> str:
    return re.sub(r"/v1(beta)?$", "", address.rstrip("/"))


def origin_of(address: str) -> str:
    parts = urlsplit(address)
    return f"{parts.scheme}://{parts.netloc}"


def path_of(address: object) -> str:
    """Return the path of a configured base URL, or the commonest path if there is no usable one."""
    return urlsplit(str(address)).path.rstrip("/") if is_address(address) else "/v1"


def share_network_settings(variables: Mapping[str, str]) -> None:
    """The proxy makes the connections now, so it needs what the agent's own settings say about them."""
    os.environ.update({name: value for name, value in variables.items() if _NETWORK_VARIABLE.fullmatch(name)})


def without_proxy_for_loopback() -> dict[str, str]:
    """Return the variables that keep an HTTP proxy away from our address.

    They come in both cases, as programs differ.
    """
    variables = {}
    for name in ("NO_PROXY", "no_proxy"):
        hosts = os.environ.get(name) or os.environ.get(name.swapcase()) or ""
        # A star means every host only while it stands alone.
        variables[name] = hosts if hosts.strip() == "*" else ",".join(filter(None, [hosts, *_LOOPBACK]))
    return variables
