"""What hosts are made of. `__all__` is what a plug-in may rely on; docs/host-kit.md describes it."""

from typing import TYPE_CHECKING

from convdoctor.support.lazy import lazy_names

__all__ = [
    "ANTHROPIC",
    "BEDROCK",
    "CHAT",
    "GEMINI",
    "RESPONSES",
    "Change",
    "Conversation",
    "Database",
    "DatabaseHost",
    "Declined",
    "DocumentHost",
    "Host",
    "KnownProvider",
    "LogHost",
    "Message",
    "NestedRecord",
    "NotUnderstood",
    "OnWire",
    "OneOf",
    "Options",
    "Part",
    "Patch",
    "Range",
    "Record",
    "Rejection",
    "Rewrite",
    "Route",
    "RowRecord",
    "RowsHost",
    "Sample",
    "Session",
    "SessionTable",
    "Shape",
    "Slot",
    "Speaks",
    "Step",
    "TablesHost",
    "Transcript",
    "TranscriptStep",
    "View",
    "answer_open_calls",
    "drop_blank_text",
    "drop_open_calls",
    "drop_orphan_results",
    "drop_repeated_results",
    "drop_unsigned_reasoning",
    "each_part",
    "folder_from",
    "matching",
    "move_late_results",
    "not_understood",
    "replace_bad_arguments",
    "rewrites",
]

if TYPE_CHECKING:
    from convdoctor.dialects import ANTHROPIC, BEDROCK, CHAT, GEMINI, RESPONSES
    from convdoctor.dialects.shape import Shape
    from convdoctor.errors import Declined, NotUnderstood, not_understood
    from convdoctor.hostkit.databases import DatabaseHost
    from convdoctor.hostkit.files import DocumentHost, LogHost
    from convdoctor.hostkit.healing import (
        answer_open_calls,
        drop_blank_text,
        drop_open_calls,
        drop_orphan_results,
        drop_repeated_results,
        drop_unsigned_reasoning,
        each_part,
        move_late_results,
        replace_bad_arguments,
    )
    from convdoctor.hostkit.host import Host, Sample, folder_from, matching
    from convdoctor.hostkit.rewriting import Rewrite, rewrites
    from convdoctor.hostkit.routes import KnownProvider, Route, Speaks
    from convdoctor.hostkit.table_layouts import SessionTable
    from convdoctor.hostkit.tables import RowsHost, Session, TablesHost
    from convdoctor.hostkit.transcript import OnWire, Step, Transcript, TranscriptStep
    from convdoctor.model.changes import Change, Patch
    from convdoctor.model.conversation import Conversation, Rejection
    from convdoctor.model.messages import Message, Part, Slot
    from convdoctor.model.records import Record
    from convdoctor.options import Options
    from convdoctor.stores.conditions import OneOf, Range
    from convdoctor.stores.database import Database, RowRecord
    from convdoctor.stores.nested import NestedRecord
    from convdoctor.stores.view import View
else:
    __getattr__ = lazy_names(
        globals(),
        {
            "dialects": "ANTHROPIC BEDROCK CHAT GEMINI RESPONSES",
            "dialects.shape": "Shape",
            "errors": "Declined NotUnderstood not_understood",
            "hostkit.databases": "DatabaseHost",
            "hostkit.files": "DocumentHost LogHost",
            "hostkit.healing": "answer_open_calls drop_blank_text drop_open_calls drop_orphan_results "
            "drop_repeated_results drop_unsigned_reasoning each_part move_late_results replace_bad_arguments",
            "hostkit.host": "Host Sample folder_from matching",
            "hostkit.table_layouts": "SessionTable",
            "hostkit.rewriting": "Rewrite rewrites",
            "hostkit.routes": "KnownProvider Route Speaks",
            "hostkit.tables": "RowsHost Session TablesHost",
            "hostkit.transcript": "OnWire Step Transcript TranscriptStep",
            "model.changes": "Change Patch",
            "model.conversation": "Conversation Rejection",
            "model.messages": "Message Part Slot",
            "model.records": "Record",
            "options": "Options",
            "stores.conditions": "OneOf Range",
            "stores.database": "Database RowRecord",
            "stores.nested": "NestedRecord",
            "stores.view": "View",
        },
    )
