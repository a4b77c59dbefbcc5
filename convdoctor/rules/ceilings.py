"""Each provider's size limits, as data with their sources, and reading a limit out of an error."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from convdoctor.model.findings import Severity
from convdoctor.model.model_names import claude_version
from convdoctor.model.target import Target
from convdoctor.rules.rule import Clue, Verdicts

MIB = 1 << 20


class Ceiling(NamedTuple):
    value: int
    applies_to: Sequence[str]
    """The providers that it applies to, as selectors of `Target.is_any`. They may use the tags of `_described` too."""
    source: str
    severity: Severity = "error"

    @property
    def verdicts(self) -> Verdicts:
        return Verdicts(otherwise=self.severity)


_CLAUDE = ("anthropic", "unnamed+dialect:anthropic")
_CONVERSE = ("bedrock+dialect:bedrock",)
_CLAUDE_ON_BEDROCK = ("bedrock+claude", "bedrock+unknown-model")
_VISION = "Anthropic's vision guide"
_BOTOCORE = "the Converse API reference in botocore 1.45"
_DEPENDS_ON_MODEL = "the limit for a context of 200,000 tokens, which this model may not have"

# In each table the first row that applies decides. A limit is an error only if its source is a rejection that was
# reported or recorded. One that is only documented is a warning.
IMAGE_EDGE = (
    Ceiling(8000, (*_CLAUDE, *_CLAUDE_ON_BEDROCK), "Claude's error, in anthropics/claude-code#5147"),
    Ceiling(8000, _CONVERSE, _BOTOCORE, "warning"),
)
MANY_IMAGES = 20
IMAGE_EDGE_AMONG_MANY = (Ceiling(2000, _CLAUDE, "Claude's error, in anthropics/claude-code#59133"),)
IMAGE_PATCHES = (
    Ceiling(30_000, ("openai+gpt5.6",), "OpenAI's error, in NousResearch/hermes-agent#106337"),
    Ceiling(30_000, ("openai+gpt6",), "OpenAI's vision guide, as several public projects quote it", "warning"),
)
"""Earlier models resize every image to 10,000 patches or fewer."""
IMAGE_BASE64 = (
    Ceiling(5 * MIB, (*_CLAUDE_ON_BEDROCK, "anthropic+vertex"), "Claude's error, in earendil-works/pi#424"),
    Ceiling(5 * MIB, ("bedrock",), f"{_BOTOCORE}: 3.75 MB before encoding", "warning"),
    Ceiling(10 * MIB, _CLAUDE, "Anthropic's error; the limit was 5 MB as late as May 2026"),
    Ceiling(20 * MIB * 4 // 3, ("openai",), "the 20 MB commonly cited for OpenAI; not confirmed", "warning"),
)
MEDIA_IN_REQUEST = (
    Ceiling(600, ("anthropic+long-context",), _VISION, "warning"),
    Ceiling(100, ("anthropic+short-context",), "Claude's error, in anthropics/claude-code#30654"),
    Ceiling(100, _CLAUDE, _DEPENDS_ON_MODEL, "warning"),
)
IMAGES_IN_MESSAGE = (Ceiling(20, _CONVERSE, f"{_BOTOCORE}; AWS's API restrictions give no limit", "warning"),)
DOCUMENTS_IN_REQUEST = (Ceiling(5, _CONVERSE, "Bedrock's error, in aws-samples/generative-ai-use-cases#1685"),)
DOCUMENT_BASE64 = (Ceiling(6 * MIB, _CONVERSE, "Bedrock's error: 4.5 MB before encoding"),)
LARGE_DOCUMENT_TYPES = {
    "application/pdf": ("claude4", "nova"),
    "application/docx": ("nova",),  # from Converse's `format`
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ("nova",),
}
"""The models that AWS's API restrictions exempt from `DOCUMENT_BASE64`, for each type."""
PDF_PAGES = (
    Ceiling(600, ("anthropic+long-context",), "Anthropic's error, as several public projects quote it"),
    Ceiling(100, ("anthropic+short-context",), "Claude's error, in anthropics/claude-code#6231"),
    Ceiling(100, _CLAUDE, _DEPENDS_ON_MODEL, "warning"),
)
STRING_LENGTH = (
    Ceiling(10 * MIB, ("openai", "unnamed+dialect:responses"), "OpenAI's error"),
    Ceiling(10 * MIB, ("unnamed+dialect:chat",), "OpenAI's error", "warning"),
)
ARGUMENTS_LENGTH = (Ceiling(MIB, ("openai+dialect:responses", "unnamed+dialect:responses"), "OpenAI's error"),)
REQUEST_BYTES = (Ceiling(32 * MIB, ("anthropic",), "Anthropic's API reference", "warning"),)
CONTEXT_TOKENS = (
    Ceiling(1_000_000, ("claude+long-context", "claude+sonnet4"), "the most that Anthropic offers", "warning"),
    Ceiling(200_000, ("claude+short-context",), "Anthropic's error", "warning"),
    Ceiling(1_050_000, ("gpt",), "the most that OpenAI offers for any model", "warning"),
    Ceiling(1_048_576, ("gemini-model",), "Gemini's error", "warning"),
)


@lru_cache(maxsize=256)
def ceiling(table: tuple[Ceiling, ...], target: Target) -> Ceiling | None:
    described = _described(target)
    return next((row for row in table if described.is_any(*row.applies_to)), None)


def document_ceiling(target: Target, media_type: str) -> Ceiling | None:
    """Give the limit on a document's size, which some models do not have for some types."""
    limit, described = ceiling(DOCUMENT_BASE64, target), _described(target)
    exempt = LARGE_DOCUMENT_TYPES.get(media_type, ())
    if limit is None or described.is_any(*exempt):
        return None
    return limit._replace(severity="warning") if exempt and described.is_any("unknown-model") else limit


def _described(target: Target) -> Target:
    """Add tags that only limits need. `unnamed` marks a target of which only the dialect is known."""
    model = (target.model or "").lower()
    version = claude_version(model)
    long_context = "[1m]" in model or (version is not None and version >= (4, 6) and "haiku" not in model)
    facts = {
        "unnamed": not target.provider and not model,
        "unknown-model": not model or "application-inference-profile" in model,
        "claude4": version is not None and version >= (4, 0),
        "vertex": "@" in model,
        "long-context": long_context,
        "short-context": version is not None and version < (4, 6) and not long_context,
        "sonnet4": "sonnet-4" in model,
        "gpt5.6": "gpt-5.6" in model,
        "gpt6": "gpt-6" in model,
    }
    return target._replace(tags=target.tags | {tag for tag, holds in facts.items() if holds})


def quoted_number(clue: Clue, *patterns: str) -> int | None:
    """Return the first number that a pattern finds in the error.

    `#` stands for it. Spaces, commas and case are ignored.
    """
    plain = re.sub(r"""\\+[nrt]|[\s\\'"`,]""", "", clue.text[:20_000]).lower()
    for pattern in patterns:
        if found := re.search(pattern.replace(" ", "").replace("#", r"(?<!\d)(?P<number>\d{1,12})"), plain):
            return int(found["number"]) or None
    return None


def megabytes(size: int) -> str:
    return f"{size / MIB:.1f}".removesuffix(".0") + " MB" if size >= MIB // 10 else f"{size:,} bytes"
