"""The reasoning that opencode replays. The AI SDK keeps it in each part's `metadata`, under its provider's name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.hostkit.passed_reasoning import ItemKeys, summary_of
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json, JsonPath, dig

_RESPONSES_SDKS = ("openai", "azure", "copilot", "xai")
_SIGNATURES: dict[JsonPath, str] = {
    ("metadata", "anthropic", "signature"): "anthropic",
    ("metadata", "bedrock", "signature"): "bedrock",
    ("metadata", "google", "thoughtSignature"): "gemini",
    ("metadata", "vertex", "thoughtSignature"): "gemini",
}
CHAT_KEYS: dict[str, JsonPath] = {
    "reasoning_details": ("metadata", "openrouter", "reasoning_details"),
    "reasoning_opaque": ("metadata", "copilot", "reasoningOpaque"),
}
"""The keys of a Chat Completions reply that hold signed reasoning, and where any of its parts may keep them."""
_SIGNED_FORMATS = (None, "anthropic-claude-v1", "google-gemini-v1")


def signature_path(part: Json) -> JsonPath | None:
    """Find where a stored part keeps its signature."""
    return next((path for path in _SIGNATURES if dig(part, path)), None) if "metadata" in part else None


def dialect_shown_by(part: Json) -> str | None:
    """Tell from a part's metadata which API gave the reply."""
    if _of_item(part, "itemId") or _of_item(part, "reasoningEncryptedContent"):
        return "responses"
    if part.get("type") != "reasoning" and not signature_path(part):
        return None
    sdks = {path[:2]: dialect for path, dialect in _SIGNATURES.items()} | {("metadata", "openai"): "responses"}
    return next((dialect for path, dialect in sdks.items() if dig(part, path) is not None), None)


def signature_paths_of(reasoning: Json) -> list[JsonPath]:
    """Find the signature or the encrypted content without which a reasoning part is not sent."""
    paths = [("metadata", sdk, "reasoningEncryptedContent") for sdk in _RESPONSES_SDKS]
    paths += [("metadata", sdk, key) for sdk in ("anthropic", "bedrock") for key in ("signature", "redactedData")]
    return [path for path in paths if dig(reasoning, path)]


def has_lost_signature(reasoning: Json) -> bool:
    """Tell whether a repair has removed the signature. No version of the AI SDK sends such a part."""
    return any(dig(reasoning, ("metadata", sdk)) == {} for sdk in ("anthropic", "bedrock"))


def _of_item(part: Json, key: str) -> Json:
    return next(filter(None, (dig(part, ("metadata", sdk, key)) for sdk in _RESPONSES_SDKS)), None)


def item_keys(part: Part) -> ItemKeys | None:
    """Return a part's keys on Responses. opencode strips the item ids, and skips reasoning that is not encrypted."""
    if part.kind != "reasoning":
        return {"phase": _of_item(part.raw, "phase")} if part.kind == "text" else {}
    if not (encrypted := _of_item(part.raw, "reasoningEncryptedContent")):
        return None
    return {"type": "reasoning", "summary": summary_of(filter(None, [part.text])), "encrypted_content": encrypted}


def signed_chat_keys(reply: Message) -> dict[str, Json] | None:
    """Return any keys that OpenRouter's or GitHub Copilot's SDK sends in place of `reasoning_content`."""
    parts = [part for part in (*reply.of("call"), *reply.of("reasoning"), *reply.of("text")) if part.slot]
    thought = "".join(part.text for part in reply.of("reasoning"))
    if opaque := next(_stored(parts, "reasoning_opaque"), None):
        return {"reasoning_opaque": opaque, **({"reasoning_text": thought} if thought else {})}
    if not isinstance(stored := next(_stored(parts, "reasoning_details"), None), list):
        return None
    details = [detail for detail in stored if not _lacks_signature(detail)]
    return {"reasoning_details": details, **({"reasoning": thought} if thought and details else {})}


def _stored(parts: Sequence[Part], key: str) -> Iterator[Json]:
    return filter(None, (dig(part.raw, CHAT_KEYS[key]) for part in parts))


def _lacks_signature(detail: Json) -> bool:
    is_text = dig(detail, ("type",)) == "reasoning.text"
    return is_text and detail.get("format") in _SIGNED_FORMATS and not detail.get("signature")
