"""Building the conversation of one transcript: its messages, model, times and failures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice

from convdoctor.hostkit.host import version_of
from convdoctor.hostkit.recorded import Failure, rejection_of
from convdoctor.hosts.claude_code.chain import Chain
from convdoctor.hosts.claude_code.damage import damage_of
from convdoctor.hosts.claude_code.log import Entry
from convdoctor.hosts.claude_code.merging import messages_of
from convdoctor.hosts.claude_code.sending import sent_messages
from convdoctor.model.conversation import About, Behaviour, Conversation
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
    last_reply = next(filter(_is_real_reply, reversed(chain.sent)), None)
    model = last_reply.model if last_reply else None
    damage = damage_of(chain, is_running)
    system_turns = (claude_version(options.model or model or "") or (0, 0)) >= _TAKES_SYSTEM_TURNS
    sent = sent_messages(chain, _next_model(model, options), system_turns)
    about = _about(chain, last_reply)
    # The host drops content only if the error names it. A rejection that still stands shows that it did not.
    behaviour = Behaviour(recovers=() if about.rejection else chain.version.recovers, open_call="sent")
    is_same_model = options.model in (None, model)
    if last_reply and is_same_model and not about.rejection and _proves_history_accepted(last_reply, chain):
        behaviour.last_accepted_reply = _sent_reply(sent.messages, last_reply)
    if options.unsent:
        about.unsent = _unsent(chain)
    return Conversation(
        id,
        sent.messages,
        "anthropic",
        grouped_as_dialect="anthropic",
        model=model,
        provider=None if model or options.model else "anthropic",
        unhealed=sent.unhealed,
        damage=damage,
        host_state=chain,
        about=about,
        behaviour=behaviour,
    )


def _is_real_reply(entry: Entry) -> bool:
    return entry.kind == "assistant" and entry.model != _SYNTHETIC


def _about(chain: Chain, last_reply: Entry | None) -> About:
    project = _first_folder(chain.log.source) or (chain.leaf.value.get("cwd") if chain.leaf else None)
    return About(
        compacted=chain.compacted,
        rejection=rejection_of(_failures(chain.sent)),
        last_worked=last_reply.time if last_reply else None,
        updated=chain.leaf.time if chain.leaf else None,
        host_version=chain.version.text,
        project=project if isinstance(project, str) else None,
        first_prompt=_first_prompt(chain.log.source),
        secondary=chain.secondary and bool(chain.sent),
    )


def _next_model(stored: str | None, options: Options) -> str | None:
    """Return the model whose thinking is sent. An alias, or the name with or without its date, changes nothing."""
    named = options.model
    if not named or not stored or not named.startswith("claude-"):
        return stored
    return stored if named.startswith(stored) or stored.startswith(named) else named


def _proves_history_accepted(reply: Entry, chain: Chain) -> bool:
    """Tell whether an untested version got this reply itself, and for the history that is still stored."""
    version = chain.version
    first = chain.sent[0]
    begins_in_mid_exchange = first.parent is not None and bool(first.results)
    is_preserved = reply in chain.preserved
    if version.is_fully_tested or begins_in_mid_exchange or is_preserved:
        return False
    return version_of(str(reply.value.get("version"))) == version.number


def _sent_reply(messages: Sequence[Message], last: Entry) -> Message | None:
    """Return the message of the last reply. If the host leaves that out, return the reply before it."""
    for message in reversed(messages):
        record = message.slots[0].record if message.role == "assistant" and message.slots else None
        if isinstance(record, Entry) and record.offset <= last.offset:
            return message
    return None


def _failures(entries: Sequence[Entry]) -> list[Failure]:
    """List the rejections, oldest first, since the last reply, compaction or removal of rejected media."""
    failures = []
    for entry in reversed(entries):
        is_from_before_compaction = entry.offset < entries[0].offset
        if is_from_before_compaction or _is_real_reply(entry):
            break
        if entry.kind == "error":
            value = entry.value
            if value.get("apiError") == "media_removed":
                break
            if text := _rejection_text(value, "\n".join(part.text for part in entry.parts or ())):
                failures.append(Failure(text, entry.time, entry))
    return failures[::-1]


def _rejection_text(value: dict[str, Json], shown: str) -> str | None:
    """Return the provider's error if it rejected the request. Ignore outages, rate limits and login errors."""
    said = [dig(value, ("apiErrorParams", "server_message")), value.get("errorDetails")]
    words = next((text for text in said if isinstance(text, str) and text), "")
    refused = value.get("apiErrorStatus") in _REFUSALS or value.get("error") == "invalid_request"
    if not refused and not shown.startswith(("Prompt is too long", *(f"API Error: {code}" for code in _REFUSALS))):
        return None
    return shown if words in shown else words


def _first_folder(source: Source) -> Json:
    """Return the folder in which the agent was started. Later records have the one that its shell has moved to."""
    lines = (line for _, line in islice(source.lines(), _LINES_TO_FIRST_PROMPT) if b'"cwd"' in line)
    return next(filter(None, (dig(try_loads(line), ("cwd",)) for line in lines)), None)


def _first_prompt(source: Source) -> str | None:
    """Return what the user typed first, even if it was compacted. Text that begins with a tag is the host's own."""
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
