"""One transcript as a conversation: what is sent, and what the records say of its model, times and failures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice

from convdoctor.hostkit.host import version_of
from convdoctor.hosts.claude_code.chain import Chain
from convdoctor.hosts.claude_code.damage import damage_of
from convdoctor.hosts.claude_code.log import Entry
from convdoctor.hosts.claude_code.merging import messages_of
from convdoctor.hosts.claude_code.sending import sent_messages
from convdoctor.model.conversation import About, Behaviour, Conversation, Rejection
from convdoctor.model.messages import Message
from convdoctor.model.model_names import claude_version
from convdoctor.model.records import Json, dig
from convdoctor.options import Options
from convdoctor.stores.source import Source
from convdoctor.syntax.jsontext import try_loads

_SYNTHETIC = "<synthetic>"
_REFUSALS = (400, 413, 422)
_TAKES_SYSTEM_TURNS = (4, 8)
_LINES_TO_FIRST_PROMPT = 40


def conversation_of(id: str, chain: Chain, options: Options, is_running: Callable[[], object]) -> Conversation:
    entries = chain.sent
    replies = (e for e in reversed(entries) if e.kind == "assistant" and e.model != _SYNTHETIC)
    last_reply = next(replies, None)
    model = last_reply.model if last_reply else None
    project = chain.leaf.value.get("cwd") if chain.leaf else None
    conversation = Conversation(
        id,
        [],
        "anthropic",
        grouped_as_dialect="anthropic",
        model=model,
        provider=None if model or options.model else "anthropic",
        damage=damage_of(chain, is_running),
        host_state=chain,
        about=About(
            compacted=chain.compacted,
            rejection=_rejection(entries),
            last_worked=last_reply.time if last_reply else None,
            updated=chain.leaf.time if chain.leaf else None,
            host_version=chain.version.text,
            project=project if isinstance(project, str) else None,
            first_prompt=_first_prompt(chain.log.source),
            secondary=chain.secondary and bool(entries),
        ),
        behaviour=Behaviour(recovers=chain.version.recovers, open_call="sent"),
    )
    system_turns = (claude_version(options.model or model or "") or (0, 0)) >= _TAKES_SYSTEM_TURNS
    conversation.messages, conversation.unhealed = sent_messages(chain, _next_model(model, options), system_turns)
    is_same_model = options.model in (None, model)
    if (
        last_reply
        and is_same_model
        and not conversation.about.rejection
        and _proves_history_accepted(last_reply, chain)
    ):
        conversation.behaviour.last_accepted_reply = _sent_reply(conversation.messages, last_reply)
    if options.unsent:
        conversation.about.unsent = _unsent(chain)
    return conversation


def _next_model(stored: str | None, options: Options) -> str | None:
    """Return the model whose thinking is sent. An alias, or the name with or without its date, changes nothing."""
    named = options.model
    if not named or not stored or not named.startswith("claude-"):
        return stored
    return stored if named.startswith(stored) or stored.startswith(named) else named


def _proves_history_accepted(reply: Entry, chain: Chain) -> bool:
    """Whether this untested version itself got the reply, and for the history that is still stored."""
    version, first = chain.version, chain.sent[0]
    begins_in_mid_exchange = first.parent is not None and bool(first.results)
    is_preserved = reply in chain.preserved
    if version.fully_tried or begins_in_mid_exchange or is_preserved:
        return False
    return version_of(str(reply.value.get("version"))) == version.number


def _sent_reply(messages: Sequence[Message], last: Entry) -> Message | None:
    """The message of that reply, or if the host leaves it out, of the one before."""
    for message in reversed(messages):
        record = message.slots[0].record if message.role == "assistant" and message.slots else None
        if isinstance(record, Entry) and record.offset <= last.offset:
            return message
    return None


def _rejection(entries: Sequence[Entry]) -> Rejection | None:
    """The errors since the last good turn. A compaction counts as one, as does the host's removal of rejected media."""
    failures: list[tuple[Entry, str]] = []
    for entry in reversed(entries):
        if entry.kind == "error":
            value = entry.value
            if value.get("apiError") == "media_removed":
                break
            if text := _rejection_text(value, "\n".join(part.text for part in entry.parts or ())):
                failures.append((entry, text))
        elif entry.offset < entries[0].offset or (entry.kind == "assistant" and entry.model != _SYNTHETIC):
            break
    failures = [(entry, text) for entry, text in failures if entry.offset >= entries[0].offset]
    if not failures:
        return None
    latest, text = failures[0]
    return Rejection(text, failures[-1][0].time, len(failures), latest.locate())


def _rejection_text(value: dict[str, Json], shown: str) -> str | None:
    """The provider's words, if it refused the request. Outages, rate limits and logins say nothing of the history."""
    said = [dig(value, ("apiErrorParams", "server_message")), value.get("errorDetails")]
    words = next((text for text in said if isinstance(text, str) and text), "")
    refused = value.get("apiErrorStatus") in _REFUSALS or value.get("error") == "invalid_request"
    if not refused and not shown.startswith(("Prompt is too long", *(f"API Error: {code}" for code in _REFUSALS))):
        return None
    return shown if words in shown else words


def _first_prompt(source: Source) -> str | None:
    """What the user typed first, even if a compaction has replaced it. The host's own notices begin with a tag."""
    for _, line in islice(source.lines(), _LINES_TO_FIRST_PROMPT):
        value: Json = try_loads(line) if b'"user"' in line else None
        if dig(value, ("type",)) == "user" and not value.get("isMeta") and not value.get("isCompactSummary"):
            content = dig(value, ("message", "content"))
            texts = [dig(block, ("text",)) for block in content] if isinstance(content, list) else [content]
            if typed := [text for text in texts if isinstance(text, str) and text.strip() and text[0] != "<"]:
                return typed[0]
    return None


def _unsent(chain: Chain) -> list[Message]:
    chain.log.read_all()
    sent = set(chain.sent)
    return messages_of(e for e in reversed(chain.log.entries.values()) if e.slot and e not in sent)
