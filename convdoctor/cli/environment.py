"""Options from environment variables: `CONVDOCTOR_PORT` stands for `--port`. A mistake in one names the variable."""

from __future__ import annotations

import os
import sys
from difflib import get_close_matches
from typing import Any

import typer

from convdoctor.cli.help import GroupedHelp
from convdoctor.errors import UsageError
from convdoctor.output.lines import print_lines

_PREFIX = "CONVDOCTOR_"
_NOT_STARTED = "Nothing was started."


class WithEnvironment(GroupedHelp):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for parameter in self.params:
            parameter.envvar = _PREFIX + parameter.opts[0].removeprefix("--").replace("-", "_").upper()

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._given = {word.partition("=")[0] for word in args}
        self._refuse_misspelt_variables()
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            if error.param and (variable := self._variable_behind(error.param.opts[0])):
                cause = error.message.replace("int range", "whole number").replace("float range", "number")
                raise UsageError(variable, cause, "Correct it, or unset it.", _NOT_STARTED) from None
            raise

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            error.place = self._variable_behind(error.place) or error.place
            error.written = _NOT_STARTED
            raise

    def _variable_behind(self, option: str) -> str | None:
        """Return the variable from which an option has its value, if it was not on the command line."""
        variables = (str(parameter.envvar) for parameter in self.params if option in parameter.opts)
        return next((name for name in variables if os.environ.get(name) and option not in self._given), None)

    def _refuse_misspelt_variables(self) -> None:
        """Others only get a warning, because Kubernetes sets some for a service that is named convdoctor."""
        known = [str(parameter.envvar).removeprefix(_PREFIX) for parameter in self.params]
        for name in (name.removeprefix(_PREFIX) for name in os.environ if name.startswith(_PREFIX)):
            if name in (*known, "DEBUG"):
                continue
            if nearest := get_close_matches(name, known, 1, 0.7):
                advice = f"Did you mean {_PREFIX}{nearest[0]}?"
                raise UsageError(_PREFIX + name, "is not a variable that convdoctor reads", advice, _NOT_STARTED)
            print_lines(
                [[f"convdoctor: {_PREFIX}{name} is not a variable of the proxy, and has no effect."]], sys.stderr
            )
