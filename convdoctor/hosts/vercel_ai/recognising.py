"""Telling the SDK's messages from those of other programs, several of which have `parts` too."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.model.records import Json

_ROLES = ("user", "assistant", "system", "tool")


def blocks_of(message: Json) -> list[Json]:
    blocks = message.get("parts", message.get("content")) if type(message) is dict else None
    return blocks if type(blocks) is list else []


def is_message(value: Json) -> bool:
    if type(value) is not dict or value.get("role") not in _ROLES:
        return False
    is_typed = all(type(block) is dict and type(block.get("type")) is str for block in blocks_of(value))
    if "parts" in value:
        return is_typed and type(value["parts"]) is list and value["role"] != "tool"
    return is_typed and type(value.get("content")) in (str, list)


def are_own(values: Sequence[Json]) -> bool:
    """Tell whether some message has a part that only this SDK writes, or all are its plain `UIMessage`s."""
    messages = [value for value in values if is_message(value)]
    blocks = [block for message in messages for block in blocks_of(message)]
    if any(map(_is_peculiar_to_sdk, blocks)):
        return True
    return bool(blocks) and all(map(_is_text_or_file, blocks)) and all(map(_is_ui_message, messages))


def _is_peculiar_to_sdk(block: dict[str, Json]) -> bool:
    kind: str = block["type"]
    return kind == "step-start" or ("toolCallId" in block and kind.startswith(("tool-", "dynamic-tool")))


def _is_text_or_file(block: dict[str, Json]) -> bool:
    return "text" in block or (block["type"] == "file" and "mediaType" in block)


def _is_ui_message(message: dict[str, Json]) -> bool:
    return "id" in message and "parts" in message and "content" not in message


def why_unread(values: Sequence[Json]) -> str | None:
    """Return the reason why these messages cannot be checked, if there is one."""
    if not all(map(is_message, values)):
        return "it holds something that is neither a UIMessage nor a ModelMessage"
    for block in (block for value in values for block in blocks_of(value)):
        is_tool = block["type"] in ("tool-call", "tool-result", "tool-invocation")
        if is_tool and block.keys() & {"args", "result", "toolInvocation"}:
            return "its tool calls are in the layout of AI SDK 4, which convdoctor cannot read"
    return None
