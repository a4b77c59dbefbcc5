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
    """Convert a part of one provider's own, or return None if it is left out. Other parts are returned as they are."""
    if part.kind in ("server_call", "server_result"):
        if dialect == "responses":  # one reference stands for the call and its result
            return part.sent_as(kind="opaque", name="item_reference") if part.kind == "server_result" else None
        return _anthropic_tool(part) if dialect == "anthropic" else None
    if part.kind == "opaque" and part.name == "compaction":
        return part if dialect == "responses" and metadata_value(part.raw, "itemId") else None
    if part.kind == "text" and dialect == "anthropic" and part.size and _is_compaction(part):
        signature = metadata_value(part.raw, "signature")
        block = {"type": "compaction", "content": part.text, **({"signature": signature} if signature else {})}
        return part.sent_as(kind="opaque", name="compaction", content=block, fields={})
    return part


def _is_compaction(text: Part) -> bool:
    return type(text.raw) is dict and metadata_value(text.raw, "type") == "compaction"


def _anthropic_tool(part: Part) -> Part | None:
    """The application chooses a tool's name, so Anthropic's tools are known only under their usual ones."""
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
