"""What `convertToModelMessages` and the provider's package make of the stored messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from convdoctor.dialects import CHAT
from convdoctor.hostkit.healing import with_each_part, without
from convdoctor.hostkit.host import version_of
from convdoctor.hostkit.likely_dialect import named_dialect
from convdoctor.hostkit.routes import dialect_by_call_ids
from convdoctor.hosts.vercel_ai.metadata import METADATA_KEYS, is_item, responses_items
from convdoctor.hosts.vercel_ai.provider_parts import for_provider
from convdoctor.hosts.vercel_ai.recognising import blocks_of
from convdoctor.hosts.vercel_ai.shapes import ModelMessages, UiMessages
from convdoctor.media.images import inspect_image
from convdoctor.model.conversation import Conversation, Demand
from convdoctor.model.messages import MEDIA, Message, Moment, Part
from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.options import Options

ADVICE = "Reload the chat's page: a browser that still has the old messages can save them again."
_UI, _MODEL = UiMessages(), ModelMessages()
_DIALECTS = {
    "anthropic": "anthropic", "bedrock": "bedrock", "amazonBedrock": "bedrock", "google": "gemini", "vertex": "gemini",
    "openai": "chat", "azure": "chat",
}  # fmt: skip
_DETECTED_TYPES = [f"image/{name}" for name in ("gif", "png", "jpeg", "webp", "bmp", "tiff", "avif", "heic")]
_DEMANDS: tuple[Demand, ...] = ("answered-calls",)
"""The SDK raises `AI_MissingToolResultsError` before it sends, whatever the provider accepts."""


def message_at(record: Record, path: JsonPath, time: Moment = None) -> Message:
    value = dig(record.value, path)
    message = (_UI if "parts" in value else _MODEL).read(record, path)
    message.time = time or value.get("createdAt") or dig(value, ("metadata", "createdAt"))
    return message


def conversation_of(id: str, stored: Sequence[Message], options: Options) -> Conversation:
    blocks = [block for message in stored for block in blocks_of(message.slots[0].value)]
    package, model = _latest_provider(blocks)
    dialect = named_dialect(options, model) or _DIALECTS.get(package) or dialect_by_call_ids(stored) or "chat"
    if dialect == "chat" == _DIALECTS.get(package) and not options.dialect and any(map(is_item, blocks)):
        dialect = "responses"
    is_old = _is_before_7(blocks, options)
    messages = []
    for step in (step for message in stored for step in _steps(message)):
        parts = [own for part in step.parts if _is_sent(part, dialect, is_old) and (own := for_provider(part, dialect))]
        if not is_old:
            parts = _mended(parts, step.role, dialect)
        if step.form == "list" and (is_old or step.role != "assistant") and not parts:
            parts = step.of("text")  # the message is sent empty, and these are why
        if parts or step.role == "user":
            messages.append(step.with_parts(parts))
    if dialect == "anthropic" and not is_old:
        messages = _without_superseded_results(with_each_part(messages, _with_object_arguments))
    conversation = Conversation(id, messages, dialect, model=model)
    if dialect == "responses":
        conversation.messages, conversation.grouped_as_dialect = responses_items(messages), dialect
    elif dialect == "chat" and "deepseek" in (options.provider, *(options.model or "").lower().split("-")):
        conversation.messages, conversation.grouped_as_dialect = _with_reasoning_content(messages), dialect
    conversation.behaviour.demands = _DEMANDS
    # An aborted run and a tool that the browser is still to run are stored alike.
    last = blocks_of(stored[-1].slots[0].value) if stored else []
    conversation.behaviour.open_call = "pending" if any(map(_is_about_approval, last)) else "unclear"
    conversation.about.host_version = options.host_version
    conversation.about.updated = stored[-1].time if stored else None
    conversation.about.last_worked = next((m.time for m in reversed(messages) if m.role == "assistant"), None)
    return conversation


def _is_about_approval(block: dict[str, Json]) -> bool:
    return block["type"].startswith("tool-approval-") or str(block.get("state")).startswith("approval-")


def _latest_provider(blocks: Sequence[dict[str, Json]]) -> tuple[str, str | None]:
    """The provider's package that last left metadata, and the model, if one is named."""
    found = [own for block in blocks for key in METADATA_KEYS if type(own := block.get(key)) is dict and own]
    package = next((name for own in reversed(found) for name in own if name in _DIALECTS), "")
    models = (dig(own, (package, "model")) for own in reversed(found))
    return package, next((model for model in models if type(model) is str), None)


def _is_before_7(blocks: Sequence[dict[str, Json]], options: Options) -> bool:
    """No version is stored, but only 7 writes `custom` parts, and only 6 keeps bad arguments in `rawInput` alone."""
    if given := version_of(options.host_version):
        return given < (7,)
    has_raw_input = any("rawInput" in block and block.get("input") is None for block in blocks)
    return has_raw_input and not any(block["type"] == "custom" for block in blocks)


def _steps(message: Message) -> Iterator[Message]:
    """A stored reply is a whole turn. Each of its steps is sent as a reply, followed by its results."""
    if message.role != "assistant" or message.slots[0].shape is not _UI:
        yield message
        return
    kinds = [block["type"] for block in message.slots[0].value["parts"]]
    step_of = list(accumulate(kind in ("step-start", "steering-message") for kind in kinds))
    for (_, is_steering), run in groupby(message.parts, lambda p: (step_of[int(p.path[1])], len(p.path) > 2)):
        parts = list(run)
        yield message.with_parts([p for p in parts if p.kind != "result"], "user" if is_steering else "assistant")
        yield from (message.with_parts([part], "tool") for part in parts if part.kind == "result")


def _is_sent(part: Part, dialect: str, is_old: bool) -> bool:
    if part.kind == "call":
        return is_old or part.raw.get("state") != "approval-requested"
    if part.kind == "reasoning":
        if dialect in ("chat", "responses"):
            return True
        # Each package sends only the reasoning that it signed.
        return "signature" in part.fields and _DIALECTS.get(str(part.fields["signature"][1])) == dialect
    return part.kind != "text" or part.size > 0 or part.path == ("content",)


def _mended(parts: list[Part], role: str, dialect: str) -> list[Part]:
    """Apply what version 7 and its packages correct as they send."""
    if role == "user":
        return [_with_detected_type(part) for part in parts]
    if dialect == "gemini":
        unsigned = [part for part in parts if part.kind == "call" and not part.signature]
        return [part.sent_as(signature=GEMINI_PLACEHOLDER_SIGNATURE) if part in unsigned else part for part in parts]
    if dialect == "anthropic":  # calls go behind the text, but never past reasoning
        runs = groupby(parts, lambda part: part.kind == "reasoning")
        return [part for _, run in runs for part in sorted(run, key=lambda part: part.kind == "call")]
    return parts


def _with_detected_type(part: Part) -> Part:
    """The SDK tells a picture by its bytes, whatever type is declared."""
    if part.kind not in MEDIA or type(part.content) is not str:
        return part
    found = inspect_image(part.content).media_type
    is_corrected = found in _DETECTED_TYPES and (part.kind, part.media_type) != ("image", found)
    return part.sent_as(kind="image", media_type=found) if is_corrected else part


def _with_reasoning_content(messages: list[Message]) -> list[Message]:
    """DeepSeek's package sends each step's reasoning back."""
    sent = []
    for message in messages:
        for piece in CHAT.arrange([message]):
            if thought := "".join(part.text for part in message.of("reasoning")):
                piece.extra = {"reasoning_content": thought}
            sent.append(piece)
    return sent


def _without_superseded_results(messages: list[Message]) -> list[Message]:
    """A `running` result is not sent if a later one for its call comes before the next reply."""
    running: dict[str, Part] = {}
    superseded = []
    for message in messages:
        if message.role == "assistant":
            running.clear()
        for result in message.of("result"):
            if earlier := running.pop(result.id, None):
                superseded.append(earlier)
            if dig(result.extra, ("status",)) == "running":
                running[result.id] = result
    return without(messages, superseded) if superseded else messages


def _with_object_arguments(part: Part) -> Part:
    is_unfit = part.kind == "call" and type(part.content) is not dict
    return part.sent_as(content={"rawInvalidInput": part.content}) if is_unfit else part
