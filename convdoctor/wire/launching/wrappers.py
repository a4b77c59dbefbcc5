"""Finding the program behind a path, `env`, or a package runner such as `npx`."""

from __future__ import annotations

import os
import re
from pathlib import PureWindowsPath

from convdoctor.errors import UsageError
from convdoctor.wire.launching.launch import NOT_STARTED

_RUNNERS = (
    "npx", "pnpx", "bunx", "uvx", "node", "pnpm dlx", "pnpm exec", "yarn dlx", "bun x", "uv tool run", "uv run",
    "pipx run", "nice", "nohup", "caffeinate", "winpty",
)  # fmt: skip
_RUNNER_OPTIONS_WITH_VALUE = frozenset(
    {"-p", "--package", "--prefix", "--registry", "--cache", "--from", "--with", "--python", "--spec", "--index",
     "--index-url", "--project", "--env-file", "-n"}
)  # fmt: skip


def program_name(word: str) -> str:
    """Normalise a command's name.

    `C:\\npm\\Codex.cmd` gives `codex`, and `@openai/codex@latest` gives `@openai/codex`.
    """
    if found := re.fullmatch(r"(@[\w.-]+/[\w.-]+|[\w.-]+)(@|==)[^/\\]+|(@[\w.-]+/[\w.-]+)", word):
        return (found[1] or found[3]).lower()
    if found := re.search(r"node_modules/(@[\w.-]+/[\w.-]+)/(?:\w+/)*(?:cli|index)\.m?js$", word.replace("\\", "/")):
        return found[1]
    return re.sub(r"\.(cmd|bat|exe|ps1|m?js)$", "", PureWindowsPath(word).name.lower())


def program_index(words: list[str]) -> int:
    """Return the position of the program that the runners at the start of the command lead to."""
    for runner in map(str.split, _RUNNERS):
        if [program_name(words[0]), *words[1 : len(runner)]] == runner:
            index = len(runner)
            while index < len(words) and words[index].startswith("-"):
                index += 2 if words[index] in _RUNNER_OPTIONS_WITH_VALUE else 1
            return index + program_index(words[index:]) if index < len(words) else 0
    return 0


def apply_env(words: list[str]) -> list[str]:
    """Do to this process what a leading `env` would do, and return the command after it.

    Left in place, its assignments would hide the command's configuration and overrule the proxy's address.
    """
    while words and program_name(words[0]) == "env":
        words = words[1:]
        while words and (words[0].startswith("-") or "=" in words[0]):
            words = _apply_env_argument(words)
    if not words:
        raise UsageError("env", "is given no command", "Name one after it.", NOT_STARTED)
    return words


def _apply_env_argument(words: list[str]) -> list[str]:
    word, *rest = words
    if option := re.fullmatch(r"(-u|-C|--unset|--chdir)=?(.*)", word):
        value = option[2] or (rest.pop(0) if rest else "")
        if option[1] in ("-u", "--unset"):
            os.environ.pop(value, None)
        else:
            try:
                os.chdir(value)
            except OSError as error:
                raise UsageError(value, f"cannot be entered ({error.strerror})", "", NOT_STARTED) from None
    elif word in ("-", "-i", "--ignore-environment"):
        os.environ.clear()
    elif word[0] not in "-=":
        name, _, value = word.partition("=")
        os.environ[name] = value
    elif word != "--":
        raise UsageError("env", "has an option that is not understood", "Put `env` ahead of convdoctor.", NOT_STARTED)
    return rest
