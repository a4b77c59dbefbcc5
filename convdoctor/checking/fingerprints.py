"""What a finding is known by from one scan to the next: its file, its rule, and the content that it is about.

Lines and pointers are left out, so a fingerprint survives reformatting and records that move.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from convdoctor.checking.examine import Diagnosis
from convdoctor.model.conversation import Conversation
from convdoctor.model.findings import ConversationReport, Finding
from convdoctor.model.messages import Message, Part
from convdoctor.stores.addresses import is_stream, is_url, shown
from convdoctor.support.repositories import repository_of

_LOOK_BACK = 50


def with_fingerprint(stored: Conversation, diagnosis: Diagnosis) -> Finding:
    import hashlib  # Most scans have no finding.

    finding, subject = diagnosis.finding, diagnosis.subject
    parts = subject.parts if isinstance(subject, Message) else [subject] if isinstance(subject, Part) else []
    # In a file, a conversation's id is often no more than its position.
    conversation = finding.conversation if finding.location.table else ""
    content = list(map(_content_of, parts)) or re.sub(r"\d+", "", finding.message)
    facts = [
        name_in_project(finding.store, os.getcwd()),
        conversation,
        finding.rule,
        content,
        _prompt_before(stored, subject),
    ]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()
    return replace(finding, fingerprint=digest[:32])


def _prompt_before(conversation: Conversation, subject: object) -> str:
    """Faults can be alike, as empty messages are. What the user last said tells their places apart."""
    index = conversation.position(subject) if isinstance(subject, Part | Message) else None
    nearby = conversation.messages[max(index - _LOOK_BACK, 0) : index] if index else []
    return next((message.text for message in reversed(nearby) if message.role == "user" and message.text), "")


def _content_of(part: Part) -> object:
    if part.id:  # An id tells calls and results apart, and their content may be large.
        return [part.kind, part.id, part.name]
    return [part.kind, part.name, part.url, part.content]


@lru_cache(maxsize=64)
def name_in_project(store: str, current_folder: str) -> str:
    """Return the path from the root of its repository, so that it is the same in every checkout."""
    if is_url(store) or is_stream(store):
        return shown(store)
    path = Path(os.path.abspath(store))
    root = repository_of(path.parent) or Path(current_folder)
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def number_repeats(conversations: Sequence[ConversationReport]) -> None:
    """Tell apart the findings of one store that are alike, so that a further one is new."""
    seen = Counter[str | None]()
    for conversation in conversations:
        for index, finding in enumerate(conversation.findings):
            seen[finding.fingerprint] += 1
            if finding.fingerprint and (number := seen[finding.fingerprint]) > 1:
                conversation.findings[index] = replace(finding, fingerprint=f"{finding.fingerprint}-{number}")
