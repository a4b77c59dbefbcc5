"""What a path of entries says about its conversation: who is called, and how the last turns went."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.formats.pi.tree import Author, Entry, last_boundary
from convdoctor.hostkit.recorded import rejection_among
from convdoctor.hostkit.routes import MODELS_DEV, KnownProvider, Route
from convdoctor.model.conversation import Conversation
from convdoctor.options import Options

_DIALECTS = {"anthropic": "anthropic", "responses": "responses", "google": "gemini", "bedrock": "bedrock"}


def dialect_of(author: Author) -> str:
    if not author.api:
        return MODELS_DEV.get(author.provider, KnownProvider()).dialect
    return next((dialect for word, dialect in _DIALECTS.items() if word in author.api), "chat")


def route_for(path: Sequence[Entry], options: Options) -> Route:
    # OpenClaw signs the copies of what it delivered with its own name.
    authors = [entry.author for entry in reversed(path) if entry.author and entry.author.provider != "openclaw"]
    author = authors[0] if authors else Author()
    if not author.api:  # a change of model does not name the API
        known = (other.api for other in authors if other.api and other._replace(api="") == author)
        author = author._replace(api=next(known, ""))
    dialect = options.dialect or dialect_of(author)
    api = author.api if dialect == dialect_of(author) else ""
    return Route(author.provider, options.model or author.model, dialect, api)


def empty_conversation(id: str, path: Sequence[Entry], route: Route) -> Conversation:
    """A conversation with its model, times and recorded errors, but no messages yet."""
    conversation = route.conversation(id, [], MODELS_DEV.get(route.provider))
    conversation.behaviour.open_call = "sent"
    conversation.about.compacted = last_boundary(path) is not None
    conversation.about.updated = path[-1].time if path else None
    conversation.about.first_prompt = next((e.message.text for e in path if e.role == "user" and e.message), None)
    failures: list[Entry] = []
    for entry in path:
        if entry.error:
            failures.append(entry)
        elif entry.author and entry.role and not entry.failed and entry.author.provider != "openclaw":
            failures, conversation.about.last_worked = [], entry.time
        elif entry.type in ("compaction", "reset", "model_change"):
            failures = []  # they were about another request
    conversation.about.rejection = rejection_among((entry.error, entry.time, entry.record) for entry in failures)
    return conversation


def unsent_among(entries: Sequence[Entry], context: Sequence[Entry]) -> list[Entry]:
    sent = {entry for entry in context if not entry.failed}
    return [entry for entry in entries if entry not in sent]
