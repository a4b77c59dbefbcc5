"""The fsck of LLM conversations. What `__all__` names is the library; every module beneath is internal."""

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
