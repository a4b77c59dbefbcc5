"""The parts that only one provider's package sends back: compactions, and tools that the provider runs itself."""

from __future__ import annotations

from convdoctor.dialects.dialect import string
from convdoctor.hosts.vercel_ai.metadata import metadata_value
from convdoctor.model.messages import Part
from convdoctor.model.records import Json, dig
from convdoctor.syntax.jsontext import try_loads

_ANTHROPIC_TOOLS = {"websearch": "web_search", "webfetch": "web_fetch"}
_ANTHROPIC_KEYS = {
    "pageAge": "page_age",
    "encryptedContent": "encrypted_content",
    "retrievedAt": "retrieved_at",
    "mediaType": "media_type",
}


def for_provider(part: Part, dialect: str) -> Part | None:
    """Convert a provider's own part, or return None if it is not sent in this dialect. Any other part is unchanged."""
    if part.kind in ("server_call", "server_result"):
        return _server_tool(part, dialect)
    if part.kind == "opaque" and part.name == "compaction":
        return part if dialect == "responses" and metadata_value(part.raw, "itemId") else None
    if part.kind == "text" and dialect == "anthropic" and part.size and _is_compaction(part):
        return _anthropic_compaction(part)
    return part


def _server_tool(part: Part, dialect: str) -> Part | None:
    if dialect == "responses" and part.kind == "server_result":  # One reference stands for the call and its result.
        return part.sent_as(kind="opaque", name="item_reference")
    return _anthropic_tool(part) if dialect == "anthropic" else None


def _anthropic_compaction(text: Part) -> Part:
    block = {"type": "compaction", "content": text.text}
    if signature := metadata_value(text.raw, "signature"):
        block["signature"] = signature
    return text.sent_as(kind="opaque", name="compaction", content=block, fields={})


def _is_compaction(text: Part) -> bool:
    return type(text.raw) is dict and metadata_value(text.raw, "type") == "compaction"


def _anthropic_tool(part: Part) -> Part | None:
    """Convert a web tool's call or result. The application names its tools, so only the usual names are recognised."""
    name = _ANTHROPIC_TOOLS.get(part.name.lower().replace("_", ""))
    if not name or metadata_value(part.raw, "type") == "mcp-tool-use":
        return None
    if part.kind == "server_call":
        return part.sent_as(name=name)
    output = _with_anthropic_keys(part.content)
    if part.failed:
        code = string(dig(try_loads(output) if type(output) is str else output, ("errorCode",)))
        output = {"type": f"{name}_tool_result_error", "error_code": code or "unavailable"}
    return part.sent_as(name=f"{name}_tool_result", content=output)


def _with_anthropic_keys(value: Json) -> Json:
    if type(value) is dict:
        return {_ANTHROPIC_KEYS.get(key, key): _with_anthropic_keys(item) for key, item in value.items()}
    return list(map(_with_anthropic_keys, value)) if type(value) is list else value
