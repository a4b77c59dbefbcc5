"""Turning a plug-in's exception into an error that names the plug-in, so that other stores are still read."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from convdoctor.errors import ConvdoctorError, Declined, PluginFailed, UnreadableStore

_NEEDED = ("ids", "split", "write", "undoing", "writer", "is_stopped", "lock")
_OPTIONAL = ("advice", "resume_command")
"""These are called after a repair has been written, so their failure must not make it look as if it had failed."""


def wrap_methods(host: type[Any]) -> None:
    """Wrap a plug-in's methods. This is done when the class is defined, so that worker processes get it too."""
    for name in ("read", *_NEEDED, *_OPTIONAL):
        wrap = _generator if name == "read" else _optional if name in _OPTIONAL else _needed
        setattr(host, name, wrap(vars(host).get(name) or _inherited(host, name)))


def plugin_failure(name: str, store: str, error: Exception) -> PluginFailed:
    print_traceback_if_asked(error)
    cause = f"the plug-in {name} failed ({type(error).__name__}: {error})"
    return PluginFailed(store, cause, "CONVDOCTOR_DEBUG=1 shows where. Tell the plug-in's author, or uninstall it.")


def print_traceback_if_asked(error: BaseException) -> None:
    """Print it at once, because the command goes on, and an exception loses it on its way out of a worker process."""
    if os.environ.get("CONVDOCTOR_DEBUG"):
        import traceback

        traceback.print_exception(error)


def _inherited(host: type[Any], name: str) -> Callable[..., Any]:
    return lambda self, *args, **keywords: getattr(super(host, self), name)(*args, **keywords)


@contextmanager
def _naming(host: Any) -> Iterator[None]:
    try:
        yield
    except (ConvdoctorError, Declined):
        raise
    except Exception as error:
        raise plugin_failure(host.name, host.store, error) from error


def _generator(method: Callable[..., Any]) -> Callable[..., Any]:
    def wrapped(self: Any, *args: Any, **keywords: Any) -> Iterator[Any]:
        with _naming(self):
            yield from method(self, *args, **keywords)

    return wrapped


def _needed(method: Callable[..., Any]) -> Callable[..., Any]:
    def wrapped(self: Any, *args: Any, **keywords: Any) -> Any:
        with _naming(self):
            return method(self, *args, **keywords)

    return wrapped


def _optional(method: Callable[..., Any]) -> Callable[..., Any]:
    def wrapped(self: Any, *args: Any, **keywords: Any) -> Any:
        try:
            return _needed(method)(self, *args, **keywords)
        except UnreadableStore as error:
            import logging

            logging.getLogger("convdoctor").warning("convdoctor: %s.", error.cause)
            return None

    return wrapped
