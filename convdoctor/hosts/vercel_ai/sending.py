"""What `convertToModelMessages` and the provider's package make of the stored messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from convdoctor.dialects import CHAT
from convdoctor.hostkit.healing import each_part, with_each_part, without
from convdoctor.hostkit.host import Host, State, version_of
from convdoctor.hostkit.routes import Route, Speaks, dialect_by_call_ids, dialect_by_model_name
from convdoctor.hostkit.transcript import OnWire, Step, Transcript
from convdoctor.hosts.vercel_ai.metadata import METADATA_KEYS, is_item, responses_items
from convdoctor.hosts.vercel_ai.provider_parts import for_provider
from convdoctor.hosts.vercel_ai.recognising import blocks_of
from convdoctor.hosts.vercel_ai.shapes import ModelMessages, UiMessages
from convdoctor.media.images import inspect_image
from convdoctor.model.conversation import Conversation, Demand
from convdoctor.model.messages import MEDIA, Message, Moment, Part
from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE
from convdoctor.model.records import Json, JsonPath, Record, dig

_UI_MESSAGES = UiMessages()
_MODEL_MESSAGES = ModelMessages()
_DIALECTS = {
    "anthropic": "anthropic", "bedrock": "bedrock", "amazonBedrock": "bedrock", "google": "gemini", "vertex": "gemini",
    "openai": "chat", "azure": "chat",
}  # fmt: skip
"""By the name under which a provider's package keeps its metadata."""
_DEMANDS: tuple[Demand, ...] = ("answered-calls",)
"""The SDK raises `AI_MissingToolResultsError` before it sends, whatever the provider accepts."""
_DETECTED_TYPES = [f"image/{name}" for name in ("gif", "png", "jpeg", "webp", "bmp", "tiff", "avif", "heic")]


def _drop_calls_awaiting_approval(messages: list[Message], dialect: str) -> list[Message]:
    calls = (part for message in messages for part in message.parts if part.kind == "call")
    return without(messages, [call for call in calls if call.raw.get("state") == "approval-requested"])


def _is_empty_block(part: Part) -> bool:
    """Content that is a plain string is no block, and is sent even if it is empty."""
    return not part.size and part.kind == "text" and part.path != ("content",)


def _drop_empty_text(messages: list[Message], dialect: str) -> list[Message]:
    """Drop empty text blocks. A message with nothing else is sent empty, and keeps them for a fix to find."""
    empty = {part for message in messages for part in message.parts if not part.size and _is_empty_block(part)}
    if not empty:
        return messages
    mixed = (message for message in messages if not empty.issuperset(message.parts))
    return without(messages, [part for message in mixed for part in message.parts if part in empty])


def _drop_empty_replies(messages: list[Message], dialect: str) -> list[Message]:
    return [message for message in messages if message.role != "assistant" or _is_real_reply(message)]


def _correct_image_types(messages: list[Message], dialect: str) -> list[Message]:
    """Give each image in a user message the type that its bytes show, whatever type is declared."""
    corrected = []
    for message in messages:
        if message.role == "user" and (parts := list(map(_with_detected_type, message.parts))) != message.parts:
            message = message.with_parts(parts)
        corrected.append(message)
    return corrected


def _with_detected_type(part: Part) -> Part:
    if part.kind not in MEDIA or type(part.content) is not str:
        return part
    found = inspect_image(part.content).media_type
    is_corrected = found in _DETECTED_TYPES and (part.kind, part.media_type) != ("image", found)
    return part.sent_as(kind="image", media_type=found) if is_corrected else part


def _with_placeholder_signature(part: Part) -> Part:
    return part.sent_as(signature=GEMINI_PLACEHOLDER_SIGNATURE) if part.kind == "call" and not part.signature else part


def _put_calls_behind_text(messages: list[Message], dialect: str) -> list[Message]:
    """Move a reply's calls behind its text, but never past reasoning."""
    ordered = []
    for message in messages:
        if len(message.parts) > 1 and any(part.kind == "call" for part in message.parts[:-1]):
            runs = groupby(message.parts, lambda part: part.kind == "reasoning")
            parts = [part for _, run in runs for part in sorted(run, key=lambda part: part.kind == "call")]
            if parts != message.parts:
                message = message.with_parts(parts)
        ordered.append(message)
    return ordered


def _wrap_invalid_arguments(messages: list[Message], dialect: str) -> list[Message]:
    calls = (part for message in messages for part in message.parts if part.kind == "call")
    invalid = {call for call in calls if type(call.content) is not dict}
    if not invalid:
        return messages
    return with_each_part(messages, lambda p: p.sent_as(content={"rawInvalidInput": p.content}) if p in invalid else p)


def _drop_superseded_results(messages: list[Message], dialect: str) -> list[Message]:
    """Drop a `running` result if another result of its call comes before the next reply."""
    running: dict[str, Part] = {}
    superseded = []
    for message in messages:
        if message.role == "assistant":
            running.clear()
        if message.role != "tool":
            continue
        for result in message.of("result"):
            if earlier := running.pop(result.id, None):
                superseded.append(earlier)
            if dig(result.extra, ("status",)) == "running":
                running[result.id] = result
    return without(messages, superseded)


def _is_version_7(transcript: Transcript) -> bool:
    return bool(transcript.state)


class AiSdkHost(Host[State]):
    """What is the same whether the application keeps its messages in a file or in a table."""

    name = "vercel-ai"
    speaks = Speaks()
    # Every step is routine, because the SDK writes the history that it then cleans.
    sending = (
        Step(_drop_calls_awaiting_approval, when=_is_version_7, is_routine=True),
        Step(_drop_empty_text, is_routine=True),
        Step(_drop_empty_replies, when=_is_version_7, is_routine=True),
        Step(_correct_image_types, when=_is_version_7, is_routine=True),
        Step(each_part(_with_placeholder_signature), only=("gemini",), when=_is_version_7, is_routine=True),
        Step(_put_calls_behind_text, only=("anthropic",), when=_is_version_7, is_routine=True),
        Step(_wrap_invalid_arguments, only=("anthropic",), when=_is_version_7, is_routine=True),
        Step(_drop_superseded_results, only=("anthropic",), when=_is_version_7, is_routine=True),
    )

    def conversation_from(self, id: str, stored: Sequence[Message]) -> Conversation:
        blocks = [block for message in stored for block in blocks_of(message.slots[0].value)]
        transcript = self.transcript(id)
        dialect = transcript.goes_to(_stored_route(stored, blocks)).dialect
        transcript.state = not _is_before_version_7(blocks, transcript.version)
        transcript.messages = list(_messages_for(dialect, stored))
        if reply := next(filter(_is_real_reply, reversed(transcript.messages)), None):
            transcript.replied(reply.time)
        transcript.behaviour.demands = _DEMANDS
        # An aborted run is stored in the same way as a tool that the browser has yet to run.
        transcript.behaviour.open_call = "unclear"
        if stored:
            transcript.about.updated = stored[-1].time
            if any(map(_is_about_approval, blocks_of(stored[-1].slots[0].value))):
                transcript.behaviour.open_call = "pending"
        if transcript.behaviour.open_call == "pending" and _is_version_7(transcript):
            # The user can still approve the call, so it is not reported as lost even under `--error`.
            transcript.messages = _drop_calls_awaiting_approval(transcript.messages, dialect)
        return transcript.conversation()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        dialect = transcript.route.dialect
        if dialect == "responses":
            return OnWire(responses_items(messages), is_grouped=True)
        named_model = (self.options.model or "").lower()
        if dialect == "chat" and (self.options.provider == "deepseek" or "deepseek" in named_model.split("-")):
            return OnWire(_for_deepseek(messages), is_grouped=True)
        return OnWire(messages)

    def advice(self, conversation: Conversation) -> str:
        return "Reload the chat's page, because a browser that still has the old messages can save them again."


def message_at(record: Record, path: JsonPath, time: Moment = None) -> Message:
    value = dig(record.value, path)
    shape = _UI_MESSAGES if "parts" in value else _MODEL_MESSAGES
    message = shape.read(record, path)
    message.time = time or value.get("createdAt") or dig(value, ("metadata", "createdAt"))
    return message


def _is_real_reply(message: Message) -> bool:
    return message.role == "assistant" and not all(map(_is_empty_block, message.parts))


def _is_about_approval(block: dict[str, Json]) -> bool:
    return block["type"].startswith("tool-approval-") or str(block.get("state")).startswith("approval-")


def _stored_route(stored: Sequence[Message], blocks: Sequence[dict[str, Json]]) -> Route:
    package, model = _latest_package(blocks)
    dialect = dialect_by_model_name(model) or _DIALECTS.get(package) or dialect_by_call_ids(stored) or "chat"
    if dialect == "chat" and package in ("openai", "azure") and any(map(is_item, blocks)):
        dialect = "responses"
    return Route("", model, dialect, dialect_is_guessed=True)


def _latest_package(blocks: Sequence[dict[str, Json]]) -> tuple[str, str]:
    """Return the provider's package that last left metadata, and the model that it named last. Either may be empty."""
    values = (block.get(key) for block in blocks for key in METADATA_KEYS)
    newest_first = [metadata for metadata in values if type(metadata) is dict][::-1]
    package = next((name for metadata in newest_first for name in metadata if name in _DIALECTS), "")
    models = (dig(metadata, (package, "model")) for metadata in newest_first)
    return package, next((model for model in models if type(model) is str), "")


def _is_before_version_7(blocks: Sequence[dict[str, Json]], version: str | None) -> bool:
    """No version is stored, but only 7 writes `custom` parts, and only 6 keeps bad arguments in `rawInput` alone."""
    if given := version_of(version):
        return given < (7,)
    has_raw_input = any("rawInput" in block and block.get("input") is None for block in blocks)
    return has_raw_input and not any(block["type"] == "custom" for block in blocks)


def _messages_for(dialect: str, stored: Sequence[Message]) -> Iterator[Message]:
    """Yield the messages with only the parts that the package for this dialect can send."""
    for message in stored:
        is_whole_turn = message.role == "assistant" and message.slots[0].shape is _UI_MESSAGES
        for piece in _split_into_steps(message) if is_whole_turn else [message]:
            parts = [sent for part in piece.parts if (sent := _part_for(dialect, part))]
            if parts or piece.role == "user":
                yield piece if parts == piece.parts else piece.with_parts(parts)


def _part_for(dialect: str, part: Part) -> Part | None:
    if part.kind != "reasoning" or dialect in ("chat", "responses"):
        return for_provider(part, dialect)
    # Each of the other packages sends only the reasoning that it signed.
    is_own = "signature" in part.fields and _DIALECTS.get(str(part.fields["signature"][1])) == dialect
    return part if is_own else None


def _split_into_steps(turn: Message) -> Iterator[Message]:
    """Yield each step of a stored turn as a reply, followed by its results. A steering message is the user's."""
    blocks = turn.slots[0].value["parts"]
    step_numbers = list(accumulate(block["type"] in ("step-start", "steering-message") for block in blocks))

    def step_of(part: Part) -> tuple[int, str]:
        is_in_steering_message = len(part.path) > 2
        return step_numbers[int(part.path[1])], "user" if is_in_steering_message else "assistant"

    for (_, role), run in groupby(turn.parts, step_of):
        parts = list(run)
        yield turn.with_parts([part for part in parts if part.kind != "result"], role)
        yield from (turn.with_parts([part], "tool") for part in parts if part.kind == "result")


def _for_deepseek(messages: list[Message]) -> list[Message]:
    """Group the messages for Chat Completions, with each step's reasoning as `reasoning_content`."""
    sent = []
    for message in messages:
        for piece in CHAT.arrange([message]):
            if thought := "".join(part.text for part in message.of("reasoning")):
                piece.extra = {"reasoning_content": thought}
            sent.append(piece)
    return sent
