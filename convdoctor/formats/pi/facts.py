"""What a branch of entries says about its conversation: which model is called, and how the last turns went."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.formats.pi.tree import Author, Entry, last_boundary
from convdoctor.hostkit.routes import MODELS_DEV, Route, Speaks
from convdoctor.hostkit.transcript import Transcript
from convdoctor.model.messages import Message, Slot

SPEAKS = Speaks(providers=MODELS_DEV)
_DIALECTS_BY_API_WORD = {"anthropic": "anthropic", "responses": "responses", "google": "gemini", "bedrock": "bedrock"}


def stored_route(path: Sequence[Entry]) -> Route:
    """Return the route of the last reply or change of model."""
    authors = [entry.author for entry in reversed(path) if entry.author and not entry.is_delivery_copy]
    author = authors[0] if authors else Author()
    if not author.api:  # A change of model does not name the API, but an earlier reply from that model does.
        apis = (other.api for other in authors if other.api and other._replace(api="") == author)
        author = author._replace(api=next(apis, ""))
    return Route(author.provider, author.model, _dialect_of(author), author.api)


def _dialect_of(author: Author) -> str:
    if not author.api:
        return SPEAKS.dialect_for(author.provider)
    return next((dialect for word, dialect in _DIALECTS_BY_API_WORD.items() if word in author.api), "chat")


def note_facts(transcript: Transcript, path: Sequence[Entry]) -> None:
    """Note the route, the times, the replies and the provider's errors of the live branch."""
    next_author = Author.of(transcript.goes_to(stored_route(path)))
    transcript.about.compacted = last_boundary(path) is not None
    transcript.about.updated = path[-1].time if path else None
    prompts = (entry.message.text for entry in path if entry.role == "user" and entry.message)
    transcript.about.first_prompt = next(prompts, None)
    transcript.uses(model=next_author.model)
    accepted: Slot | None = None  # Only a reply from the next request's model shows what that model accepts.
    for entry in path:
        if entry.error:
            transcript.failed(entry.error, entry.time, entry.record)
        elif entry.is_real_reply:
            if entry.message and entry.author == next_author:
                accepted = entry.message.slots[0]
            transcript.replied(entry.time, accepted)
        elif entry.type in ("compaction", "reset", "model_change"):
            transcript.forget_failures()


def unsent_messages(entries: Sequence[Entry], context: Sequence[Entry]) -> Iterator[Message]:
    """Yield the messages of dead branches, of summarised history and of failed replies."""
    sent = {entry for entry in context if not entry.failed}
    for entry in entries:
        if entry.message and entry not in sent:
            yield entry.message
