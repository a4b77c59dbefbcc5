"""What a model's name says about its family and its provider."""

from __future__ import annotations

import re
from functools import lru_cache

from convdoctor.model.target import Target

_EARLY_MISTRAL_WITH_TOOLS = r"mistral-7b-instruct-v0\.3|mixtral-8x22b|mistral-nemo|mistral-small-3\.2"

_FAMILIES = {
    "claude": r"claude",
    "gpt": r"(^|/)(gpt-(?!oss)|chatgpt|o[134](-|$)|codex)",
    "o3-mini": r"(^|/)o3-mini",
    "gpt-oss": r"gpt-oss",
    "gemini-model": r"gemini",
    "gemini3": r"gemini-([3-9]|\d\d)",
    "mistral-model": r"(mi[sx]|mini[s]|codes|devs|magis|pix|vox)tral",
    "deepseek-model": r"deepseek",
    "kimi": r"kimi|moonshot",
    "qwen": r"qwen",
    "qwen3.5": r"qwen-?3[._][5-9]",
    "gemma": r"gemma",
    "gemma3": r"gemma-?3",
    "gemma4": r"gemma-?4",
    "llama": r"llama",
    "llama3.1": r"llama-?3[._-]1\b",
    "nova": r"nova-",
    "mistral-medium3.5": r"mistral-medium-3[._-]5",
    # The models whose templates count user and assistant turns, and those that need call ids of nine characters.
    # The present templates of Mistral 7B v0.1 and v0.2, Mixtral 8x7B, Medium 3.5 and Large 4 do neither.
    "mistral-alternating": rf"{_EARLY_MISTRAL_WITH_TOOLS}|mistral-small-3\.1|(ministral-3|devstral-small-2)-\d+b",
    "mistral-short-ids": rf"{_EARLY_MISTRAL_WITH_TOOLS}|tral\b.*-24(0[5-9]|1\d)\b",
    "vision": r"vision|-vl\b",
    "glm": r"glm-",
    "cohere": r"(^|[/.])command-",
    "grok": r"grok-",
    "minimax": r"minimax",
}

# A model's name identifies the provider only in that provider's own dialect:
# any other goes through a gateway, which may repair or reject differently.
_NATIVE_PROVIDERS = (
    ("claude", "anthropic", ("anthropic",)),
    ("gpt", "openai", ("chat", "responses")),
    ("mistral-model", "mistral", ("chat",)),
    ("deepseek-model", "deepseek", ("chat", "responses")),
    ("kimi", "deepseek", ("chat",)),
    ("qwen", "self-hosted", ("chat",)),
    ("gemma", "self-hosted", ("chat",)),
    ("llama", "self-hosted", ("chat",)),
    ("gpt-oss", "self-hosted", ("chat",)),
)

_MISTRAL_API_NAME = r"-(latest|\d{4})$|^open-|^mistral-medium-\d"
"""Mistral's API names a model with a date or `latest`. Ollama's names, such as `mistral-small3.1`, have neither."""
_MISTRAL_TAKES_ANY_ID = r"^(mistral-small|ministral-\d+b)-(latest|2[6-9]\d\d)$"
"""mistral-common takes any call id from tokenizer v13 on, and so do these models in traffic recorded in 2026."""

_ORIGINAL_NAME = (
    r"(meta[-_])?([a-z-]+_)?(qwen|gemma|llama|gpt-oss|[a-z]+tral)[-_.]?"
    r"(?:[-_. ]|[aevqfx]?\d+[bkmnx]?|instruct|it|chat|base|pt|thinking|coder|next|vl|vision|omni|turbo|scout|maverick"
    r"|small|medium|large|nemo|reasoning|latest|hf|gguf|awq|gptq|mlx|bnb|qat|ud|unsloth|dynamic|bit|int|of"
    r"|(?:mx|nv)?fp|bf|iq|w|x{0,2}[sml]|k)*+"
)
"""A model as its maker released it, or a quantised copy. Any other word in a name suggests a fine-tune."""


@lru_cache(maxsize=256)
def target_for(provider: str | None, model: str | None, dialect: str) -> Target:
    name = (model or "").lower()
    tags = {family for family, pattern in _FAMILIES.items() if name and _is_in(name, pattern)}
    # Open models are hosted by many, each with a template of its own; a repository's name suggests the model's.
    names_repository = provider or re.search(r"[A-Z]|\.gguf", model or "")
    provider = provider or _infer_provider(name, tags, dialect)
    if provider:
        tags.add(provider)
    elif not tags:
        tags.add("unknown-target")
    if _has_makers_template(name):
        tags.add("makers-template")
        if provider == "self-hosted" and (names_repository or "llama" not in tags):
            tags.add("own-template")
    if provider == "mistral" and not re.search(_MISTRAL_TAKES_ANY_ID, name):
        tags.add("nine-character-ids")
    if provider == "bedrock" and "claude" in tags:
        tags.add("anthropic")
    if (claude_version(name) or (0, 0)) >= (5, 1):
        tags.add("binds-thinking")
    return Target(provider, model, frozenset({*tags, f"dialect:{dialect}"}))


def _is_in(name: str, pattern: str) -> bool:
    """Many patterns are plain words. Compiling those too would slow the start of every scan."""
    return pattern in name if pattern.replace("-", "").isalnum() else re.search(pattern, name) is not None


def _has_makers_template(name: str) -> bool:
    """Tell whether a server that runs this model would use the chat template of the model's maker.

    A fine-tune often has its own. So has Ollama, which names its models `model:tag` or `hf.co/…`.
    llama.cpp names a model `repository-GGUF:quantisation`.
    """
    file = name.replace("\\", "/").rstrip("/").rpartition("/")[2].replace("gguf:", "gguf-")
    return not name.startswith("hf.co/") and re.fullmatch(_ORIGINAL_NAME, file) is not None


def _infer_provider(name: str, families: set[str], dialect: str) -> str | None:
    if dialect in ("gemini", "bedrock"):
        return dialect
    if "claude" in families and re.search(r"(^|\.)anthropic\.claude", name):
        return "bedrock" if dialect == "anthropic" else None
    provider = next(
        (native for family, native, dialects in _NATIVE_PROVIDERS if family in families and dialect in dialects), None
    )
    if provider == "mistral" and not re.search(_MISTRAL_API_NAME, name):
        return None
    # `vendor/model` and `model:tag` are how routers and local servers name a model; its maker's API does not.
    return None if provider in ("mistral", "deepseek") and re.search("[/:]", name) else provider


def claude_version(model: str) -> tuple[int, int] | None:
    """Return (4, 5) for `claude-sonnet-4-5-20250929`. A date at the end is not a minor version."""
    found = re.search(r"claude\D*?(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?", model) if "claude" in model else None
    return (int(found[1]), int(found[2] or 0)) if found else None
