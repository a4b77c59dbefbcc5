"""The part of a request that is not its history: as stored, but asking for little and setting nothing in motion."""

from __future__ import annotations

import re
from dataclasses import replace

from convdoctor.dialects import DIALECTS, render_request
from convdoctor.errors import UsageError
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, dig
from convdoctor.model.tools import Tool
from convdoctor.providers import claude_version

LEAST_OUTPUT = 16
"""The Responses API refuses less, and so do the gateways in front of it."""
_LEAST_THINKING = 1024

_FOR_THE_CLIENT = (
    "api_key", "apiKey", "base_url", "baseURL", "baseUrl", "api_base", "url", "endpoint", "headers", "extra_headers",
    "extra_query", "extra_body", "timeout", "betas", "modelId", "config", "anthropic_version",
)  # fmt: skip
_BOOKKEEPING = (
    "id", "title", "name", "created", "created_at", "createdAt", "updated", "updated_at", "updatedAt", "timestamp",
    "session_id", "conversation_id", "version", "usage", "tags",
)  # fmt: skip
_MORE_OUTPUT = ("stream", "stream_options", "n", "best_of", "min_tokens", "background", "prediction")
_SERVER_SIDE = ("mcp_servers", "container", "web_search_options", "search_parameters", "plugins")
_CLIENT_TOOL = r"function|custom|namespace|local_shell|apply_patch|(bash|text_editor|memory|computer)(_.*)?"
_CLIENT_TOOL_KEYS = ("functionDeclarations", "function_declarations", "toolSpec", "cachePoint")


class Settings:
    """Worked out once from the whole conversation, so that probes differ in nothing but their history."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self.caveats: list[str] = []
        """How the request differs from the host's in ways that could change the verdict."""
        stored = conversation.settings
        self.as_stored = conversation.settings_at is not None and bool({"model", "modelId"} & stored.keys())
        """The store holds a whole request, and its system prompt and tools are sent as they are."""
        if conversation.dialect == "responses" and stored.get("conversation"):
            cause = "it continues a conversation that the provider keeps, to which a replay would add"
            raise UsageError(conversation.id, cause, "`convdoctor scan` checks it offline.", "Nothing was sent.")
        request = render_request(replace(conversation, messages=[])) | _mapping(stored.get("extra_body"))
        unsent = {*_FOR_THE_CLIENT, *_BOOKKEEPING, *_MORE_OUTPUT, DIALECTS[conversation.dialect].history_key}
        self.values = {key: value for key, value in request.items() if key not in unsent}
        if not self.as_stored and conversation.tools is None:
            self.caveats.append("The store lacks the host's tools and settings, and perhaps its system prompt.")
        self._drop_server_tools()
        self._declare_what_history_needs()
        self._limit_output()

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
        """Whether the latest turn has thinking. Claude wants the setting to agree with a turn still under way."""
        answered = False
        for message in reversed(self._conversation.messages):
            if message.of("reasoning"):
                return True
            answered = answered or message.role == "assistant"
            if answered and message.role == "user" and not message.of("result"):
                break
        return False

    def _leans_on_stored_items(self) -> bool:
        """With `store: false` such a history would fail for that reason alone."""
        conversation = self._conversation
        references = any(part.name == "item_reference" for part in conversation.parts("opaque"))
        bare = any(not part.signature for part in conversation.parts("reasoning"))
        return references or bare or bool(self.values.get("previous_response_id"))


def _mapping(value: Json) -> dict[str, Json]:
    return dict(value) if isinstance(value, dict) else {}


def _client_part(tool: Json) -> Json:
    """A declaration less what the provider would run, or None if that is all of it."""
    if not isinstance(tool, dict):
        return tool
    if tool.keys().isdisjoint(("type", "name", "function")):  # Gemini and Bedrock tell tools apart by their key
        return {key: value for key, value in tool.items() if key in _CLIENT_TOOL_KEYS} or None
    runs_here = re.fullmatch(_CLIENT_TOOL, str(tool.get("type") or "function"))
    # A deferred tool is found through a search that the provider runs.
    return {key: value for key, value in tool.items() if key != "defer_loading"} if runs_here else None
