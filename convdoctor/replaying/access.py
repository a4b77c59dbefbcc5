"""What the user says about reaching the provider."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from convdoctor.errors import UsageError
from convdoctor.options import Options
from convdoctor.replaying.urls import dialect_at, parse_url


@dataclass(frozen=True, kw_only=True)
class Access:
    base_url: str | None = field(default=None, repr=False)
    api_key_env: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float = 120.0
    max_requests: int = 60

    def __post_init__(self) -> None:
        if not 0 < self.timeout < math.inf:
            raise UsageError("--timeout", "must be a number of seconds above 0")
        if self.max_requests < 1:
            raise UsageError("--max-requests", "must be at least 1")

    def applied_to(self, options: Options) -> Options:
        """Return a full path says which dialect the host speaks."""
        spoken = dialect_at(parse_url(self.base_url, "--base-url")) if self.base_url is not None else None
        if spoken and options.dialect not in (None, spoken):
            cause = f"is an endpoint for the {spoken} dialect, not for {options.dialect}"
            raise UsageError("--base-url", cause, "Drop --dialect, or give the address without its last part.")
        return replace(options, dialect=spoken or options.dialect)


def access_from(
    base_url: str | None,
    api_key_env: str | None,
    headers: Mapping[str, str] | None,
    timeout: float | None,
    max_requests: int | None,
) -> Access:
    """Collect the options. None stands for one that was not given."""
    limits: dict[str, Any] = {"timeout": timeout, "max_requests": max_requests}
    given = {name: value for name, value in limits.items() if value is not None}
    return Access(base_url=base_url, api_key_env=api_key_env, headers=headers or {}, **given)


def check_unused(access: Access) -> None:
    """Refuse endpoint options without `--replay`. A user who names an endpoint expects it to be asked."""
    if access != Access():
        cause = "is missing, and the options for an endpoint are of no use without it"
        raise UsageError("--replay", cause, "Add it, or drop them.")


def both_replay_and_simplify() -> UsageError:
    advice = "Give only --replay, which tries the same steps and writes the first that the provider accepts."
    return UsageError("--simplify", "cannot be used with --replay", advice)
