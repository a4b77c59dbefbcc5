"""The part of a request that is not its history. It is as stored, but asks for little output and runs no tools."""

from __future__ import annotations

import re
from dataclasses import replace

from convdoctor.dialects import DIALECTS, render_request
from convdoctor.errors import UsageError
from convdoctor.model.conversation import Conversation
from convdoctor.model.model_names import claude_version
from convdoctor.model.provider_state import held_by_provider
from convdoctor.model.records import Json, dig
from convdoctor.model.tools import Tool

LEAST_OUTPUT = 16
"""The Responses API refuses less, and so do the gateways in front of it."""
_LEAST_THINKING = 1024
ANTHROPIC_HEADERS = {"workspace_id": "anthropic-workspace-id", "user_profile_id": "anthropic-user-profile-id"}
"""Arguments that Anthropic's SDK sends as headers."""

_FOR_THE_CLIENT = (
    "api_key", "apiKey", "base_url", "baseURL", "baseUrl", "api_base", "url", "endpoint", "headers", "extra_headers",
    "extra_query", "extra_body", "timeout", "betas", "modelId", "config", "anthropic_version", *ANTHROPIC_HEADERS,
)  # fmt: skip
_BOOKKEEPING = (
    "id", "title", "name", "created", "created_at", "createdAt", "updated", "updated_at", "updatedAt", "timestamp",
    "session_id", "conversation_id", "version", "usage", "tags",
)  # fmt: skip
_MORE_OUTPUT = (
    "stream",
    "stream_options",
    "n",
    "best_of",
    "min_tokens",
    "background",
    "background_options",
    "prediction",
)
_SERVER_SIDE = ("mcp_servers", "container", "web_search_options", "search_parameters", "plugins")
_CLIENT_TOOL = (
    r"function|custom|namespace|local_shell|apply_patch|(bash|text_editor|memory|computer|browser|wait)(_.*)?"
)
_CLIENT_TOOL_KEYS = ("functionDeclarations", "function_declarations", "toolSpec", "cachePoint")
_EARLIER_TURNS = ("previous_response_id", "thread")

# Where google-genai puts the keys of its `config`, in camelCase. Any other belongs to `generationConfig`.
_GEMINI_TOP_LEVEL = (
    "systemInstruction", "tools", "toolConfig", "safetySettings", "cachedContent", "cacheControl", "labels",
    "serviceTier", "modelArmorConfig",
)  # fmt: skip
_GEMINI_UNSENT = (
    "httpOptions", "automaticFunctionCalling", "shouldReturnHttpResponse", "automaticContinuation",
    "continuationToken", "generationOutputConfig", "store",
)  # fmt: skip


class Settings:
    """The settings of the probes. They are worked out once, so that probes differ in nothing but their history."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self.caveats: list[str] = []
        """How the request differs from the host's in ways that could change the verdict."""
        stored = conversation.settings
        self.as_stored = conversation.settings_at is not None and bool({"model", "modelId"} & stored.keys())
        """The store holds a whole request, and its system prompt and tools are sent as they are."""
        if conversation.dialect == "responses" and stored.get("conversation"):
            cause = "it continues a conversation that the provider keeps, and a replay would add to that"
            raise UsageError(conversation.id, cause, "`convdoctor scan` checks it offline.", "Nothing was sent.")
        request = render_request(replace(conversation, messages=[])) | _mapping(stored.get("extra_body"))
        if conversation.dialect == "gemini":
            request |= _from_gemini_config(_mapping(stored.get("config")))
        if not dig(request, ("thread", "previous_message_id")):
            request.pop("thread", None)  # it would only make the provider start one
        unsent = {*_FOR_THE_CLIENT, *_BOOKKEEPING, *_MORE_OUTPUT, DIALECTS[conversation.dialect].history_key}
        self.values = {key: value for key, value in request.items() if key not in unsent}
        self.held_by_provider = any(self.values.get(key) for key in _EARLIER_TURNS)
        """The request continues turns that the provider holds, so its history cannot be bisected."""
        if not self.as_stored and conversation.tools is None:
            self.caveats.append("The store lacks the host's tools and settings, and perhaps its system prompt.")
        self._drop_server_tools()
        self._declare_what_history_needs()
        self._limit_output()

    @property
    def on_their_own(self) -> dict[str, Json]:
        """The values for a request that continues nothing, such as the one-message control."""
        return {key: value for key, value in self.values.items() if key not in _EARLIER_TURNS}

    def use_newer_limit(self) -> bool:
        """OpenAI's later models refuse `max_tokens`, and a deployment's name can hide which model it is."""
        if self._conversation.dialect != "chat" or "max_tokens" not in self.values:
            return False
        self.values["max_completion_tokens"] = self.values.pop("max_tokens")
        return True

    def _drop_server_tools(self) -> None:
        values = self.values
        dropped = [key for key in _SERVER_SIDE if values.pop(key, None) is not None]
        holder = values
        if self._conversation.dialect == "bedrock" and "toolConfig" in values:
            holder = values["toolConfig"] = _mapping(values["toolConfig"])
        tools = holder.get("tools")
        if isinstance(tools, list) and (kept := [t for t in map(_client_part, tools) if t is not None]) != tools:
            dropped.append("tools")
            holder["tools"] = kept
            for key in ("tool_choice", "toolChoice"):  # it may name one of those that went
                holder.pop(key, None)
            if not kept:
                for key in ("tools", "toolConfig", "tool_config", "parallel_tool_calls"):
                    values.pop(key, None)
        if dropped:
            self.as_stored = False
            self.caveats.append("Tools that run on the provider's side were left out.")

    def _declare_what_history_needs(self) -> None:
        """Bedrock takes tool blocks, and Anthropic a tool reference, only from a request that offers tools."""
        conversation = self._conversation
        if conversation.tools is not None or {"tools", "toolConfig"} & self.values.keys():
            return
        names: list[Json] = []
        if conversation.dialect == "bedrock" and (conversation.parts("call") or conversation.parts("result")):
            names = ["tool", *(call.name for call in conversation.parts("call"))]
        elif conversation.dialect == "anthropic":
            names = [dig(p.content, ("tool_name",)) for p in conversation.parts("opaque") if p.name == "tool_reference"]
        valid = {name for name in names if isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)}
        if valid:
            self.values |= DIALECTS[conversation.dialect].declare([Tool(name) for name in sorted(valid)])

    def _limit_output(self) -> None:
        values, conversation = self.values, self._conversation
        holder, limit = values, LEAST_OUTPUT
        if conversation.dialect == "anthropic":
            key, limit = "max_tokens", self._limit_thinking(values)
        elif conversation.dialect == "bedrock":
            own = _mapping(values.get("additionalModelRequestFields"))
            key, limit = "maxTokens", self._limit_thinking(own)
            values |= {"additionalModelRequestFields": own} if own else {}
            holder = values["inferenceConfig"] = _mapping(values.get("inferenceConfig"))
        elif conversation.dialect == "gemini":
            values.pop("model", None)
            config = _mapping(values.pop("generation_config", None)) | _mapping(values.get("generationConfig"))
            more = ("candidateCount", "candidate_count", "max_output_tokens")
            holder = values["generationConfig"] = {name: value for name, value in config.items() if name not in more}
            key = "maxOutputTokens"
        elif conversation.dialect == "responses":
            key = "max_output_tokens"
            if not self._leans_on_stored_items():
                values["store"] = False
        else:
            values.pop("store", None)
            by_default = "max_tokens" not in values and "gpt" in conversation.target.tags
            newer = by_default or "max_completion_tokens" in values
            key = "max_completion_tokens" if newer else "max_tokens"
            if newer:
                values.pop("max_tokens", None)
        if type(holder.get(key)) is int and holder[key] > limit:
            self.caveats.append(f"The limit on output was {limit:,} tokens, not the stored {holder[key]:,}.")
        holder[key] = limit

    def _limit_thinking(self, holder: dict[str, Json]) -> int:
        """Give Claude the least thinking, and return the output limit, which must exceed it."""
        version = claude_version((self._conversation.model or "").lower())
        if "thinking" not in holder and not self.as_stored and version and self._was_thinking():
            holder["thinking"] = {"type": "adaptive" if version >= (4, 6) else "enabled"}
        if dig(holder, ("thinking", "type")) != "enabled":
            return LEAST_OUTPUT
        holder["thinking"] = {**holder["thinking"], "budget_tokens": _LEAST_THINKING}
        return _LEAST_THINKING + 1

    def _was_thinking(self) -> bool:
        """Tell whether the latest turn has thinking. Claude wants the setting to agree with a turn still under way."""
        answered = False
        for message in reversed(self._conversation.messages):
            if message.of("reasoning"):
                return True
            answered = answered or message.role == "assistant"
            if answered and message.role == "user" and not message.of("result"):
                break
        return False

    def _leans_on_stored_items(self) -> bool:
        """Tell whether the history refers to items that the provider stores. With `store: false` it would then fail."""
        conversation = self._conversation
        bare = any(not part.signature for part in conversation.parts("reasoning"))
        return bare or held_by_provider(conversation)


def _mapping(value: Json) -> dict[str, Json]:
    return dict(value) if isinstance(value, dict) else {}


def _from_gemini_config(config: dict[str, Json]) -> dict[str, Json]:
    """Convert what google-genai takes as `config` to a request's keys."""
    named = {re.sub(r"_(\w)", lambda found: found[1].upper(), key): value for key, value in config.items()}
    given = {key: value for key, value in named.items() if value is not None and key not in _GEMINI_UNSENT}
    request = {key: given.pop(key) for key in _GEMINI_TOP_LEVEL if key in given}
    prompt = request.get("systemInstruction")
    if prompt is not None and not (isinstance(prompt, dict) and "parts" in prompt):
        parts = prompt if isinstance(prompt, list) else [prompt]
        request["systemInstruction"] = {"parts": [{"text": p} if isinstance(p, str) else p for p in parts]}
    return request | ({"generationConfig": given} if given else {})


def _client_part(tool: Json) -> Json:
    """Return a declaration less what the provider would run, or None if that is all of it."""
    if not isinstance(tool, dict):
        return tool
    if tool.keys().isdisjoint(("type", "name", "function")):  # Gemini and Bedrock tell tools apart by their key
        return {key: value for key, value in tool.items() if key in _CLIENT_TOOL_KEYS} or None
    runs_here = (
        re.fullmatch(_CLIENT_TOOL, str(tool.get("type") or "function"))
        or tool.get("execution") == "client"
        or (tool.get("type") == "shell" and dig(tool, ("environment", "type")) in (None, "local"))
    )
    # A deferred tool is found through a search that the provider runs.
    return {key: value for key, value in tool.items() if key != "defer_loading"} if runs_here else None
