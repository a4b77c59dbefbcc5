"""What hosts are made of. `__all__` is what a plug-in may rely on; docs/host-kit.md describes it."""

from typing import TYPE_CHECKING

from convdoctor.support.lazy import lazy_names

__all__ = [
    "ANTHROPIC",
    "BEDROCK",
    "CHAT",
    "GEMINI",
    "RESPONSES",
    "Conversation",
    "DatabaseHost",
    "Declined",
    "DocumentHost",
    "Host",
    "LogHost",
    "Message",
    "NestedRecord",
    "NotUnderstood",
    "OneOf",
    "Part",
    "Range",
    "Record",
    "Rejection",
    "RowsHost",
    "Sample",
    "SessionTable",
    "Shape",
    "Slot",
    "answer_open_calls",
    "drop_blank_text",
    "drop_open_calls",
    "drop_orphan_results",
    "drop_repeated_results",
    "each_part",
    "folder_from",
    "matching",
    "replace_bad_arguments",
]

if TYPE_CHECKING:
    from convdoctor.dialects import ANTHROPIC, BEDROCK, CHAT, GEMINI, RESPONSES
    from convdoctor.dialects.shape import Shape
    from convdoctor.errors import Declined, NotUnderstood
    from convdoctor.hostkit.databases import DatabaseHost
    from convdoctor.hostkit.files import DocumentHost, LogHost
    from convdoctor.hostkit.healing import (
        answer_open_calls,
        drop_blank_text,
        drop_open_calls,
        drop_orphan_results,
        drop_repeated_results,
        each_part,
        replace_bad_arguments,
    )
    from convdoctor.hostkit.host import Host, Sample, folder_from, matching
    from convdoctor.hostkit.layouts import SessionTable
    from convdoctor.hostkit.tables import RowsHost
    from convdoctor.model.conversation import Conversation, Rejection
    from convdoctor.model.messages import Message, Part, Slot
    from convdoctor.model.records import Record
    from convdoctor.stores.conditions import OneOf, Range
    from convdoctor.stores.nested import NestedRecord
else:
    __getattr__ = lazy_names(
        globals(),
        {
            "dialects": "ANTHROPIC BEDROCK CHAT GEMINI RESPONSES",
            "dialects.shape": "Shape",
            "errors": "Declined NotUnderstood",
            "hostkit.databases": "DatabaseHost",
            "hostkit.layouts": "SessionTable",
            "hostkit.tables": "RowsHost",
            "hostkit.files": "DocumentHost LogHost",
            "hostkit.healing": "answer_open_calls drop_blank_text drop_open_calls drop_orphan_results "
            "drop_repeated_results each_part replace_bad_arguments",
            "hostkit.host": "Host Sample folder_from matching",
            "model.conversation": "Conversation Rejection",
            "model.messages": "Message Part Slot",
            "model.records": "Record",
            "stores.conditions": "OneOf Range",
            "stores.nested": "NestedRecord",
        },
    )
