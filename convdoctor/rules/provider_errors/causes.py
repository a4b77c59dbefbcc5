"""Errors for which the history is not at fault. Patterns are written as the rules' are."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple


class Cause(NamedTuple):
    subject: str
    """Completes "the error is about …"."""
    advice: str
    words: str
    root: str = ""
    """A pattern for a JSON path into the request. A match overrides the patterns of every rule."""


_OPTIONS = (
    r"temperature|top_[pk]|max_(completion_|output_)?tokens|maxoutputtokens|budget_tokens|tool_choice|stop_sequences"
    r"|context_management|output_config|output_format|response_format|reasoning[._](effort|summary)|service_tier"
    r"|parallel_tool_calls|stream_options|(frequency|presence)_penalty|generation_?config|inferenceconfig"
    r"|prompt_cache_\w{3,9}|anthropic[-_]beta|anthropic[-_]version|safety_?settings|enable_thinking|text\.verbosity"
    r"|logprobs|logit_bias"
    r"|thinking[._]?(type|budget|level|config|enabled|adaptive)|metadata\.user_id"
)
_BEFORE_AN_ECHO = r"(failed to parse messages:[^{]*|(?:invalid|in the same) (?:assistant )?message[:.]? (?=role=))"
_IN_HISTORY = r"content[.\[,]\d|tool_calls|tool_use|tool_result|reasoning_(content|details)|messages"

TOOLS = Cause(
    "the definitions of the tools",
    "Fix or disable the tool that the error names. Such a tool often comes from an MCP server.",
    r"tool names must be unique|input_?schema|invalid (json )?schema|schema (is )?(too|invalid|conversion)"
    r"|too many (states|tools|(strict|optional) )|grammar|duplicate (function|tool) (declaration|name|definition)"
    r"|(does not|doesnt) support (tools|tool use|function calling)|tool (use|calling) is not supported"
    r"|support tool use|function calling is not enabled|invalid tool schema|maximum tools limit|without tools= param"
    r"|must be defined when using tooluse",
    r"(?<!available)tools(\.\d|\.?\[\d|,\d|: (array|empty|tool names|list should|input should))|tool_?config"
    r"|(?<![a-z_])functions\[\d|function_?declarations|tools\.function\.|invalid schema for",
)
SYSTEM_PROMPT = Cause(
    "the system prompt",
    "Fix the system prompt in the host's settings or instruction files.",
    r"instructions (are|is) (required|not valid)",
    r"system(\.\d+[.:]|\[\d|: text content)|system_?instruction[.:]|invalid instructions:|system field cant be",
)
OPTIONS = Cause(
    "an option of the request",
    "Change or remove that option, update the host, or choose a model that supports it.",
    rf"{_OPTIONS}|(thinking|reasoning|effort|streaming|caching)( mode)? is not (supported|enabled|available)"
    r"|(does not|doesnt) support (adaptive |extended )?(thinking|reasoning|effort|streaming|the effort|parameter)"
    r"|effort level|(unsupported|unknown|unrecognized|(?<!\.)invalid) (request )?(parameter:|argument supplied|beta)"
    r"|unsupported value|beta (flag|header)|stream must be|store must be|only works in thinking mode"
    r"|response mime type|penalty is not enabled|web_search_options|tool choice is required"
    r"|invalid thinking_mode|response format (type|json)",
    rf"({_OPTIONS})[\w.]{{0,40}}: (extra inputs|input (should|tag)|field required|string|invalid|array)"
    r"|(?<!\.)thinking: input tag",
)
MODEL = Cause(
    "the model's name",
    "Choose a model that this provider has and that the account may use.",
    r"model\S{0,100} (does not exist|not found|not exist|is not available|deprecated|decommissioned|retired)"
    r"|(invalid|unknown|unsupported|no such) model|model identifier is invalid|model_not_found|not a valid model"
    r"|not_found_error\S{0,20} model:|model (is )?not supported|on-demand throughput|no endpoints found"
    r"|(access to|issue with) the (selected )?model|not a chat model|deploymentnotfound"
    r"|message: model:\S{0,100}not_found_error",
)
CREDIT = Cause(
    "the account's credit or quota",
    "Add credit, raise the limit, or wait until it is reset.",
    r"credit balance|(insufficient|out of|more|no) (credits?|balance|funds|extra usage)|insufficient_quota|billing"
    r"|(usage|spend(ing)?|budget|weekly|monthly|daily) (limit|cap)|exceeded your (current )?quota|quota exceeded"
    r"|payment required|budget (has been )?exceeded|hit your limit|arrearage|wallet|allowance",
)
CREDENTIALS = Cause(
    "the credentials",
    "Log in again, or check the key and the address that it is sent to.",
    # A status says nothing, nor do its names: filters and stale item ids are answered with 401 and 403 too.
    r"api[-_]?key|authentication(?!error)|(oauth|security|access|refresh|bearer|auth) token|credential"
    r"|(invalid|expired|missing|revoked) (key|token)(?!s|count|limit)|(key|token) (has |is |was )?(expired|revoked)"
    r"|(organization|account|subscription) (has been |is |was )?(disabled|suspended|deactivated|must be verified)"
    r"|your (account|organization|plan|subscription)|not authori[sz]ed to perform|user not found"
    r"|please run /login|not logged in|location is not supported",
)
RATE_LIMIT = Cause(
    "a rate limit",
    "Wait and try again. If a single request exceeds the per-minute limit, compact the conversation.",
    r"rate[-_]?limit|too many requests|(tokens|requests) per (min|day)|resource_?(has been)? exhausted|throttl"
    r"|too many tokens, please wait|(error|status|code|http):? 429(?!\d)",
)
OUTAGE = Cause(
    "the provider or the network",
    "Try again later. If only this conversation keeps failing, `convdoctor replay --bisect` looks for the cause.",
    r"overloaded|service (is )?(temporarily )?_?unavailable|bad gateway|gateway time-?out"
    r"|internal (server )?error(?!\.algo)"
    r"|server had an error|connection (error|refused|reset|closed)|econn(reset|refused)|etimedout|enotfound"
    r"|out of memory|(worker|runner|engine)( process| #?\d{1,6})? (has )?(crashed|died|terminated)"
    r"|request timed out|fetch failed|stream disconnected|socket hang up|(error|status|code|http):? 5(0[234]|29)(?!\d)",
)
DOWNLOAD = Cause(
    "a download that timed out",
    "Try again. If the link keeps timing out, remove it with `convdoctor repair --record PLACE`.",
    "",
)
OUTPUT_LIMIT = Cause(
    "the request's limit on output",
    "Lower max_tokens, or the host's setting for it. The history itself fits the model.",
    "",
)

CAUSES = (CREDIT, RATE_LIMIT, CREDENTIALS, TOOLS, SYSTEM_PROMPT, OPTIONS, MODEL, OUTAGE, DOWNLOAD, OUTPUT_LIMIT)


def _matches(pattern: str, error: str) -> bool:
    return bool(pattern) and re.search(pattern.replace(" ", ""), error) is not None


def _first(among: Iterable[Cause], error: str) -> Cause | None:
    return next((cause for cause in among if _matches(cause.words, error)), None)


def without_echo(error: str) -> str:
    """Cut off the message that a self-hosted server quotes back. Its words may look like those of any other error."""
    return re.sub(_BEFORE_AN_ECHO.replace(" ", "") + ".*", r"\1", error)


def is_from_rendering(error: str) -> bool:
    """Tell whether a chat template or a server's message parser refused the request.

    That is no outage, although servers and gateways often label it as an internal error.
    """
    in_template = r"jinja exception|templateerror|while executing \w{1,40} at line \d"
    return _matches(rf"{in_template}|{_BEFORE_AN_ECHO}", error)


def by_request_path(error: str) -> Cause | None:
    """Return the cause that a JSON path in a squashed error points to, if the path is not into the history."""
    if cause := next((cause for cause in CAUSES if _matches(cause.root, error)), None):
        return cause
    stray_key = (
        r"(?<!error)(?<!message)(?<!provider)(?<!request)(?<!exception)(?<!msg): extra (inputs|fields)"
        r"|not permitted, field:|loc: [\[(]body,|property\S{0,80} is unsupported|extraneous key|additional properties"
    )
    return OPTIONS if _matches(stray_key, error) and not _matches(_IN_HISTORY, error) else None


def by_wording(error: str) -> Cause | None:
    return _first(CAUSES, error)


def by_account_limit(error: str) -> Cause | None:
    """A request can be too large for the account's allowance and still fit the model."""
    return _first((RATE_LIMIT, CREDIT), error)


def is_timeout(error: str) -> bool:
    """Tell whether a download timed out. The word `timeout` in a link or a traceback's arguments does not count."""
    return _matches(r"timed? out (while|when|downloading|fetching)|(download|fetch)[a-z:]{0,40}timed? out", error)


def advice_for(subject: str) -> str:
    return next(cause.advice for cause in CAUSES if cause.subject == subject)
