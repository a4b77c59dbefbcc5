"""What each real framework is made to do for a recording: one turn with two calls, and then a resumed turn."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.helpers.cases import query

MODELS = {
    "anthropic": "claude-sonnet-4-5",
    "bedrock": "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "chat": "gpt-4.1",
    "gemini": "gemini-3-pro-preview",
    "responses": "gpt-5",
}
CALL_IDS = {"anthropic": "toolu_0", "bedrock": "tooluse_0"}
"""How each provider's call ids begin, since some stores show their provider in no other way."""


@dataclass
class Framework:
    host: str
    variable: str
    """The environment variable that names its folder. See install.sh."""
    driver: str
    package: str
    """The package whose version is recorded."""
    store: str
    tables: tuple[str, ...] = ()
    settings: dict = field(default_factory=dict)
    """What the driver is given with every turn."""


@dataclass
class Scenario:
    framework: Framework
    what: str
    api: str
    resumed_api: str | None = None
    """The dialect of the resumed turn, if it is another."""
    model: str | None = None
    reasons: bool = False
    attachments: tuple[str, ...] = ()
    call_id: str | None = None
    """How the call ids begin, if not as usual for the provider."""
    damage: Callable | None = None
    """Edits the store between the turns, in a way that the framework heals by itself."""
    settings: dict = field(default_factory=dict)
    case: dict = field(default_factory=dict)
    """More keys for case.json."""

    @property
    def name(self):
        return f"{self.framework.host}/recorded-{self.what}"


def plain(framework, api, what=None, settings=None, **case):
    """OpenAI's Chat Completions API returns no reasoning. The other four do."""
    return Scenario(framework, what or api, api, reasons=api != "chat", settings=settings or {}, case=case)


def deepseek(framework, **case):
    return Scenario(framework, "deepseek", "chat", model="deepseek-reasoner", reasons=True, case=case)


def attached(framework, api, what="attachments", kinds=("picture", "pdf"), settings=None, **case):
    return Scenario(framework, f"{what}-{api}", api, attachments=kinds, settings=settings or {}, case=case)


def switch(framework, api, resumed_api, **case):
    """The store cannot show where the next turn will go, so the options say it."""
    options = {"dialect": resumed_api, "model": MODELS[resumed_api]}
    case = {"options": options, **case}
    return Scenario(framework, f"{api}-to-{resumed_api}", api, resumed_api, reasons=api != "chat", case=case)


def healed(framework, api, what, damage, settings=None, **case):
    return Scenario(framework, f"healed-{what}", api, damage=damage, settings=settings or {}, case=case)


def running(sql):
    def damage(store):
        assert query(store, f"{sql} RETURNING 1")

    return damage


def editing(change, file=""):
    """Make damage that gives a JSON file of the store to `change`."""

    def damage(store):
        (path,) = store.rglob(file) if file else [store]
        document = json.loads(path.read_bytes())
        change(document)
        path.write_text(json.dumps(document))

    return damage


LANGGRAPH = Framework(
    "langgraph", "LANGCHAIN_DIR", "langchain_turns.py", "langgraph", "checkpoints.db", ("checkpoints", "writes"),
    {"graph": True},
)  # fmt: skip
LANGCHAIN_SQL = Framework(
    "langchain-sql", "LANGCHAIN_DIR", "langchain_turns.py", "langchain-community", "history.db", ("message_store",)
)
LANGCHAIN_JS = Framework(
    "langchain-js", "LANGCHAIN_JS_DIR", "langchain_js.mjs", "@langchain/community", "memory.db", ("n8n_chat_histories",)
)
AGENTS = Framework(
    "openai-agents", "OPENAI_AGENTS_DIR", "openai_agents_turns.py", "openai-agents", "sessions.db",
    ("agent_sessions", "agent_messages"),
)  # fmt: skip
PYDANTIC_AI = Framework("pydantic-ai", "PYDANTIC_AI_DIR", "pydantic_ai_turns.py", "pydantic-ai-slim", "history.json")
ADK = Framework(
    "google-adk", "GOOGLE_ADK_DIR", "google_adk_turns.py", "google-adk", "sessions.db", ("sessions", "events")
)
STRANDS = Framework("strands", "STRANDS_DIR", "strands_turns.py", "strands-agents", "sessions")
VERCEL_AI = Framework("vercel-ai", "VERCEL_AI_DIR", "vercel_ai.mjs", "ai", "chat.json")
AGNO = Framework("agno", "AGNO_DIR", "agno_turns.py", "agno", "agno.db", ("agno_runs",))
LLAMAINDEX = Framework(
    "llamaindex", "LLAMAINDEX_DIR", "llamaindex_turns.py", "llama-index-core", "memory.db", ("llama_index_memory",)
)
AGENT_FRAMEWORK = Framework(
    "agent-framework", "AGENT_FRAMEWORK_DIR", "agent_framework_turns.py", "agent-framework-core", "s1.jsonl"
)
AUTOGEN = Framework("autogen", "AUTOGEN_DIR", "autogen_turns.py", "autogen-agentchat", "state.json")

V1_BLOCKS = {"output_version": "v1"}
MODEL_MESSAGES = {"layout": "model"}
NOT_STORED = {"openai": {"store": False}}

SCENARIOS = [
    *(plain(framework, api) for framework in (AGNO, LLAMAINDEX, AGENT_FRAMEWORK) for api in ("chat", "anthropic")),
    switch(AGNO, "chat", "anthropic"),
    attached(AGNO, "anthropic"),
    switch(LLAMAINDEX, "anthropic", "chat"),
    attached(LLAMAINDEX, "chat"),
    attached(AGENT_FRAMEWORK, "anthropic", "picture", ("picture",)),
    plain(AUTOGEN, "chat"),
    Scenario(AUTOGEN, "anthropic", "anthropic"),
    attached(AUTOGEN, "chat", "picture", ("picture",)),
    *(plain(LANGGRAPH, api) for api in MODELS),
    switch(LANGGRAPH, "anthropic", "chat"),
    switch(LANGGRAPH, "responses", "anthropic"),
    attached(LANGGRAPH, "anthropic"),
    Scenario(
        LANGGRAPH, "healed-call-ids", "chat", "anthropic", call_id="functions.look_up:",
        case={"options": {"provider": "anthropic"}},
    ),
    *(plain(LANGCHAIN_SQL, api) for api in MODELS),
    *(plain(LANGCHAIN_SQL, api, f"v1-{api}", V1_BLOCKS) for api in ("anthropic", "responses")),
    plain(LANGCHAIN_SQL, "responses", "responses-not-stored", {"store_at_openai": False}),
    switch(LANGCHAIN_SQL, "chat", "gemini"),
    switch(LANGCHAIN_SQL, "anthropic", "responses"),
    attached(LANGCHAIN_SQL, "chat"),
    healed(LANGCHAIN_SQL, "anthropic", "blank-text", running(
        "UPDATE message_store SET message = replace(message, 'Working on it.', ' ') WHERE message LIKE '%Working%'"
    )),
    *(plain(LANGCHAIN_JS, api) for api in ("anthropic", "chat", "responses")),
    switch(LANGCHAIN_JS, "chat", "anthropic"),
    attached(LANGCHAIN_JS, "chat", kinds=("picture",)),
    *(plain(AGENTS, api) for api in ("chat", "responses")),
    plain(AGENTS, "anthropic", options={"dialect": "anthropic"}),
    deepseek(AGENTS),
    switch(AGENTS, "responses", "chat"),
    switch(AGENTS, "chat", "responses"),
    attached(AGENTS, "responses"),
    attached(AGENTS, "chat"),
    healed(AGENTS, "responses", "lost-result", running(
        "DELETE FROM agent_messages WHERE message_data LIKE '%function_call_output%' AND message_data LIKE '%call_02%'"
    )),
    *(plain(PYDANTIC_AI, api) for api in MODELS),
    deepseek(PYDANTIC_AI),
    switch(PYDANTIC_AI, "chat", "gemini"),
    switch(PYDANTIC_AI, "responses", "anthropic"),
    attached(PYDANTIC_AI, "anthropic"),
    healed(PYDANTIC_AI, "chat", "orphan", editing(
        lambda messages: messages[2]["parts"][1].update(tool_call_id="lost")
    )),
    healed(PYDANTIC_AI, "chat", "arguments", editing(lambda messages: messages[1]["parts"][2].update(args='{"da'))),
    *(plain(ADK, api) for api in ("anthropic", "gemini")),
    switch(ADK, "gemini", "anthropic", errors=["unsigned-thinking"]),
    switch(ADK, "anthropic", "gemini"),
    attached(ADK, "gemini"),
    attached(ADK, "anthropic"),
    healed(ADK, "anthropic", "orphan", running(
        "UPDATE events SET event_data = replace(event_data, 'toolu_02', 'lost') "
        "WHERE event_data LIKE '%function_response%'"
    )),
    *(plain(STRANDS, api) for api in ("anthropic", "bedrock", "chat")),
    plain(STRANDS, "gemini", options={"provider": "gemini"}),
    plain(STRANDS, "bedrock", "snapshot", {"snapshots": True}),
    switch(STRANDS, "bedrock", "chat"),
    attached(STRANDS, "bedrock"),
    healed(STRANDS, "bedrock", "lost-result", editing(lambda file: file["message"]["content"].pop(), "message_2.json")),
    healed(STRANDS, "bedrock", "blank-reply", editing(
        lambda file: file["message"].update(content=[{"text": ""}]), "message_3.json"
    )),
    *(plain(VERCEL_AI, api) for api in MODELS),
    plain(VERCEL_AI, "responses", "responses-not-stored", NOT_STORED),
    plain(VERCEL_AI, "anthropic", "model-messages", MODEL_MESSAGES),
    switch(VERCEL_AI, "responses", "anthropic"),
    switch(VERCEL_AI, "anthropic", "gemini"),
    attached(VERCEL_AI, "anthropic"),
    attached(VERCEL_AI, "chat", "model-attachments", settings=MODEL_MESSAGES),
    healed(VERCEL_AI, "anthropic", "empty-reply", editing(
        lambda messages: messages.append({"id": "failed", "role": "assistant", "parts": []})
    )),
]  # fmt: skip

_LANGCHAIN_ON_GEMINI = (
    "export adds call ids and placeholder signatures that are not sent, and lacks thoughts and the signatures of texts."
)
_ADK_CALL_IDS = "export has the call ids that ADK makes up for itself and does not send to Gemini."
_RESULT_KEY = "export wraps a result for Gemini in `output`, where the framework uses other keys."
KNOWN_FAULTS = {
    "google-adk/recorded-attachments-gemini": _ADK_CALL_IDS,
    "google-adk/recorded-gemini": _ADK_CALL_IDS,
    "langchain-sql/recorded-chat-to-gemini": "export adds call ids and placeholder signatures that are not sent.",
    "langchain-sql/recorded-gemini": _LANGCHAIN_ON_GEMINI,
    "langchain-sql/recorded-responses-not-stored": "export has message ids, which are not sent with `store=False`.",
    "langgraph/recorded-anthropic-to-chat": "export lacks the redacted thinking that LangChain sends on to OpenAI.",
    "langgraph/recorded-gemini": _LANGCHAIN_ON_GEMINI,
    "openai-agents/recorded-anthropic": "export keeps parallel calls together, which the SDK splits for Claude.",
    "pydantic-ai/recorded-chat-to-gemini": f"{_RESULT_KEY} Its placeholder signature is not in base64.",
    "pydantic-ai/recorded-gemini": f"{_RESULT_KEY} It lacks thoughts and the signatures of texts.",
    "pydantic-ai/recorded-responses-to-anthropic": "export lacks the thinking that is sent as tagged user text.",
    "strands/recorded-gemini": "export lacks thoughts, and has a result as text where Strands sends blocks.",
    "strands/recorded-healed-lost-result": "export has the made-up result first, and Strands sends it last.",
    "vercel-ai/recorded-anthropic-to-gemini": f"{_RESULT_KEY} It lacks thoughts.",
    "vercel-ai/recorded-gemini": f"{_RESULT_KEY} It lacks thoughts, and signs a second call that is sent unsigned.",
    "vercel-ai/recorded-responses": "export has a reply's text, where the SDK sends a reference to OpenAI's copy.",
}
"""What `export` still gets wrong. Each saved case lists the exact lines, and any other difference fails."""
