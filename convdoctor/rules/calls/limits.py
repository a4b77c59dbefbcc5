"""What providers demand of call ids, tool names and the number of calls, each with its source."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from convdoctor.model.findings import Severity
from convdoctor.model.target import Target

WORD = "a-zA-Z0-9_-"


class Spelling(Struct, frozen=True):
    selector: str
    """The providers that it applies to, as a selector of `Target.is_any`."""
    source: str
    characters: str | None = None
    """The inside of a character class. None allows any."""
    longest: int | None = None
    shortest: int = 1
    severity: Severity = "error"

    def problem(self, text: str) -> str | None:
        if not text:
            return "is empty"
        if self.longest and not self.shortest <= len(text) <= self.longest:
            allowed = f"exactly {self.longest}" if self.shortest == self.longest else f"at most {self.longest}"
            return f"has {len(text)} characters, but must have {allowed}"
        if self.characters and re.search(f"[^{self.characters}]", text):
            return f"has characters outside [{self.characters}]"
        return None

    def allows_all(self, texts: set[str]) -> bool:
        """Tell whether all texts are allowed.

        For speed, search them together, and then check one text of each length.
        """
        if self.characters and re.search(f"[^{self.characters}]", "".join(texts)):
            return False
        return not any(map(self.problem, {len(text): text for text in texts}.values()))


@lru_cache(maxsize=64)
def limits_for(table: tuple[Spelling, ...], target: Target) -> list[Spelling]:
    return [limit for limit in table if target.is_any(limit.selector)]


def problems(limits: Sequence[Spelling], texts: set[str]) -> dict[str, tuple[str, Severity]]:
    """Return the first limit that each text breaks, for those that break one."""
    found: dict[str, tuple[str, Severity]] = {}
    for limit in limits:
        if not (limit.allows_all(texts)):
            for text in texts:
                if problem := limit.problem(text):
                    found.setdefault(text, (problem, limit.severity))
    return found


class Count(Struct, frozen=True):
    selector: str
    source: str
    most: int
    severity: Severity = "error"


# In each table the errors come first, since the first limit that is broken gives the finding.

CALL_IDS = (
    Spelling("anthropic", "Anthropic's error text; ids over 40 characters pass in recorded traffic", WORD),
    Spelling("openai+dialect:chat", "OpenAI's error text", longest=40),
    Spelling("openai+dialect:responses", "OpenAI's error text", longest=64),
    Spelling("bedrock", "the service model in botocore 1.45", "a-zA-Z0-9_.:-", 64),
    Spelling("nine-character-ids", "mistral-common 1.13.1 and mistralai/mistral-vibe#1075", "a-zA-Z0-9", 9, shortest=9),
    Spelling("mistral", "mistral-common 1.13.1, from tokenizer v13 on"),
    Spelling("unknown-target+dialect:anthropic", "as Anthropic", WORD),
    # Only a warning, because a server may be given another template, such as vLLM's, which shortens ids.
    Spelling("own-template+mistral-short-ids", "the chat templates and mistral-common", "a-zA-Z0-9", 9, 9, "warning"),
    Spelling("unknown-target+dialect:chat", "as OpenAI", longest=40, severity="warning"),
    Spelling("unknown-target+dialect:responses", "as OpenAI", longest=64, severity="warning"),
)

TOOL_NAMES = (
    Spelling("anthropic", "Anthropic's error text", longest=200),
    Spelling("openai", "OpenAI's error text", WORD),
    Spelling("bedrock", "the service model in botocore 1.45", WORD, 64),
    Spelling("mistral", "mistral-common 1.13.1", WORD, 64),
    Spelling("unknown-target+dialect:anthropic", "as Anthropic", longest=200),
    Spelling("anthropic", "Anthropic's rule for declarations; not confirmed for history", WORD, severity="warning"),
    Spelling("gemini", "google-genai 3.12, for declarations only", "a-zA-Z0-9_.:-", 128, 1, "warning"),
    Spelling("unknown-target", "as OpenAI, Bedrock and Mistral", WORD, severity="warning"),
)

CALLS_PER_TURN = (
    Count("own-template+llama3.1", "the Llama 3.1 chat template, run", 1),
    Count("openai+dialect:chat", "OpenAI's error text", 128),
    Count("unknown-target+dialect:chat", "as OpenAI", 128, "warning"),
)


def stated_in(error: str) -> Spelling | None:
    """Return the limit that a provider's error spells out. `error` must be squashed."""
    if re.search(r"(?<!maximum)length(of|>=)?9(?!\d)|(be|exactly)9(alphanumeric|char)", error):
        return Spelling("", "the error", "a-zA-Z0-9", 9, shortest=9)
    longest = re.search(r"(?:maximumlength(?:of)?|atmost|lessthanorequalto|\{1,)([1-9]\d{0,3})", error)
    characters = None
    if re.search(r"pattern|a-z,a-z,0-9|invalidcharacter", error):
        characters = "a-zA-Z0-9_.:-" if "_.:-]" in error else WORD
    if not longest and not characters:
        return Spelling("", "the error") if re.search("empty|atleast1|tooshort|required|missing", error) else None
    return Spelling("", "the error", characters, int(longest[1]) if longest else None)
