"""The fsck of LLM conversations. What `__all__` names is the library; every module beneath is internal."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convdoctor.api import export, repair, scan, undo
    from convdoctor.errors import ConvdoctorError
    from convdoctor.in_memory import check, heal, window
    from convdoctor.model.findings import ConversationReport, Finding, Report
    from convdoctor.model.records import Location
    from convdoctor.version import __version__

__all__ = [
    "ConvdoctorError",
    "ConversationReport",
    "Finding",
    "Location",
    "Report",
    "__version__",
    "check",
    "export",
    "heal",
    "repair",
    "scan",
    "undo",
    "window",
]

_HOMES = ("version", "errors", "model.records", "model.findings", "in_memory", "api")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Each name is loaded at its first use, so that a command pays only for what it runs."""
        for home in _HOMES if name in __all__ else ():
            if name in vars(module := import_module(f"{__name__}.{home}")):
                globals()[name] = vars(module)[name]
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
