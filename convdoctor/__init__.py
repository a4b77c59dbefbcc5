"""The fsck of LLM conversations. What `__all__` names here and in `hostkit` is public; the rest is internal."""

from convdoctor.support.lazy import lazy_names

__all__ = [
    "AsyncHealingTransport",
    "ConvdoctorError",
    "ConversationReport",
    "CureEvent",
    "Finding",
    "HealingTransport",
    "Location",
    "Report",
    "__version__",
    "check",
    "export",
    "fallbacks",
    "heal",
    "repair",
    "scan",
    "undo",
    "window",
]

TYPE_CHECKING = False  # Importing `typing` would delay the hooks that run at every prompt.
if TYPE_CHECKING:
    from convdoctor.api import export, repair, scan, undo
    from convdoctor.errors import ConvdoctorError
    from convdoctor.in_memory import check, fallbacks, heal, window
    from convdoctor.model.findings import ConversationReport, Finding, Report
    from convdoctor.model.records import Location
    from convdoctor.version import __version__
    from convdoctor.wire.events import CureEvent
    from convdoctor.wire.transport import AsyncHealingTransport, HealingTransport
else:
    __getattr__ = lazy_names(
        globals(),
        {
            "api": "export repair scan undo",
            "errors": "ConvdoctorError",
            "in_memory": "check fallbacks heal window",
            "model.findings": "ConversationReport Finding Report",
            "model.records": "Location",
            "wire.events": "CureEvent",
            "wire.transport": "AsyncHealingTransport HealingTransport",
            "version": "__version__",
        },
    )
