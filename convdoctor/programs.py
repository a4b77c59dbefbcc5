"""The registry: one entry names everything that belongs to one program.

An entry holds only names and cheap signs, so that a program's modules are imported only when they are needed.
"""

from __future__ import annotations

from typing import NamedTuple


class FileSign(NamedTuple):
    """What a file must show before the host is imported and asked about it. Any one match is enough."""

    words: tuple[bytes, ...] = ()
    """Bytes that occur in the start of the file."""
    path: str = ""
    """A pattern for its absolute path, written with forward slashes."""
    nearby_folder: str = ""
    """The name of a folder beside the file, or beside the file's own folder."""
    may_be_bare: bool = False
    """The file may begin like a plain request or list of messages. Other hosts are not asked about such files."""


class SignsOfFailure(NamedTuple):
    """What shows at a glance whether a log may be this project's failing conversation. Such logs are read first."""

    error: bytes
    """A pattern for a recorded error, which is looked for near the end."""
    project_key: bytes = b"cwd"
    """The key under which one of the first records names the project's folder."""


class Launcher(NamedTuple):
    """How `convdoctor run` recognises the program and points it at the proxy."""

    module: str
    """The module in `wire/launching/agents`, which has a function `point`."""
    commands: tuple[str, ...]
    """The names of the program's commands and packages."""
    store_options: tuple[str, ...] = ()
    """Its options that may name a file or folder of conversations."""
    needs_websocket_refusal: bool = False
    """It uses HTTP, which can be healed, only after its WebSocket for `/responses` was answered with 426."""


ANY_TABLE = ("*",)
"""This stands for the tables of a program whose users choose their names."""


class Program(NamedTuple):
    name: str
    """The name that `--host` takes."""
    title: str
    host: str
    """The host's module in `convdoctor.hosts` and its class, which also says in which folders the stores are."""
    files: FileSign | None = None
    tables: tuple[str, ...] = ()
    """The host is asked about a database that has any of these tables."""
    launcher: Launcher | None = None
    side_files: str = ""
    """A pattern for the paths of its logs and display copies. They hold messages, but it never resumes from them."""
    session_variable: str = ""
    """The environment variable in which it gives the conversation's id to the commands that it runs."""
    has_hooks: bool = False
    """`setup` has an adapter for it, in the module of its name in `hooks/agents`."""
    signs_of_failure: SignsOfFailure | None = None


_CHECKPOINT_TABLES = ("checkpoints", "checkpoint_blobs")

KNOWN_PROGRAMS = (
    Program("autolith", "Autolith", "autolith:Autolith", FileSign((b"(:",), r"\.sexp$")),
    Program(
        "qwen-code",
        "Qwen Code",
        "qwen_code:QwenCode",
        FileSign((b'"provenance"', b'"systemPayload"', b'"parts"'), r"/\.qwen/|/openai-\d{4}-", may_be_bare=True),
        launcher=Launcher("qwen_code", ("qwen", "@qwen-code/qwen-code")),
        side_files=r"/\.qwen/",
    ),
    Program(
        "claude-code",
        "Claude Code",
        "claude_code:ClaudeCode",
        FileSign(
            (b'"parentUuid"', b'"leafUuid"', b'"file-history-snapshot"', b'"queue-operation"', b'"api-request'),
            r"/subagents/model-calls/",
        ),
        launcher=Launcher("claude_code", ("claude", "@anthropic-ai/claude-code"), ("--resume",)),
        session_variable="CLAUDE_CODE_SESSION_ID",
        has_hooks=True,
        signs_of_failure=SignsOfFailure(rb'"isApiErrorMessage": ?true'),
    ),
    Program(
        "codex",
        "Codex",
        "codex:Codex",
        FileSign((b'"session_meta"', b'"response_item"', b'"event_msg"', b'"turn_context"')),
        launcher=Launcher("codex", ("codex", "@openai/codex"), needs_websocket_refusal=True),
        session_variable="CODEX_THREAD_ID",
        has_hooks=True,
        signs_of_failure=SignsOfFailure(rb'"error": ?\{'),
    ),
    Program(
        "pi",
        "pi",
        "pi:Pi",
        FileSign((b'"session"', b'"parentId"')),
        launcher=Launcher(
            "pi",
            ("pi", "@earendil-works/pi-coding-agent", "@mariozechner/pi-coding-agent"),
            ("--session", "--session-dir"),
            needs_websocket_refusal=True,
        ),
        signs_of_failure=SignsOfFailure(rb'"stopReason": ?"error"'),
    ),
    Program(
        "gemini",
        "Gemini CLI",
        "gemini:GeminiCli",
        FileSign((b'"projectHash"', b'"gemini"')),
        launcher=Launcher("gemini", ("gemini", "@google/gemini-cli")),
        has_hooks=True,
    ),
    Program(
        "copilot-cli",
        "Copilot CLI",
        "copilot_cli:CopilotCli",
        FileSign((b'"session.start"', b'"parentId"'), r"\.backup-before-recovery-", may_be_bare=True),
        tables=("turns",),
        launcher=Launcher("copilot_cli", ("copilot", "@github/copilot")),
        side_files=r"/\.copilot/",
    ),
    Program(
        "cline",
        "Cline",
        "cline:Cline",
        FileSign(
            (b'"sessionId"', b'"source_message_count"', b'"enable_spawn"'),
            r"/([^/]+)/\1(\.messages|\.compaction)?\.json$|/\.cline/",
            may_be_bare=True,
        ),
        launcher=Launcher("cline", ("cline",), ("--data-dir",)),
        side_files=r"/\.cline/",
    ),
    Program(
        "openhands",
        "OpenHands",
        "openhands:OpenHands",
        FileSign(nearby_folder="events"),
        launcher=Launcher("openhands", ("openhands",)),
        side_files=r"/\.openhands/",
    ),
    Program("agno", "Agno", "shipped:Agno", tables=("agno_runs",)),
    Program("llamaindex", "LlamaIndex", "shipped:LlamaIndex", tables=("llama_index_memory",)),
    Program("mastra", "Mastra", "shipped:Mastra", tables=("mastra_messages",)),
    Program("nanobot", "nanobot", "shipped:Nanobot", tables=("storage_meta",)),
    Program("llm", "llm", "shipped:Llm", tables=("_llm_migrations",)),
    Program("agent-framework", "Microsoft Agent Framework", "shipped:AgentFramework", FileSign((b'"contents"',))),
    Program("autogen", "AutoGen", "shipped:AutoGen", FileSign((b'"llm_context"', b'"agent_states"'))),
    Program(
        "continue-cli", "Continue CLI", "shipped:ContinueCli", FileSign((b'"workspaceDirectory"',), may_be_bare=True)
    ),
    Program(
        "gptme",
        "gptme",
        "gptme:Gptme",
        FileSign((b'"pinned": true', b'"call_id": '), r"/conversation\.jsonl$", may_be_bare=True),
    ),
    Program("pydantic-ai", "pydantic-ai", "pydantic_ai:PydanticAi", FileSign((b'"part_kind"', b'"parts"'))),
    Program("clawith", "Clawith", "clawith:Clawith", tables=("chat_messages", *_CHECKPOINT_TABLES)),
    Program("langgraph", "LangGraph", "langgraph:LangGraph", tables=_CHECKPOINT_TABLES),
    Program("langchain-sql", "LangChain", "langchain_sql:LangChainSql", tables=ANY_TABLE),
    Program("openai-agents", "OpenAI Agents SDK", "openai_agents:OpenAiAgents", tables=ANY_TABLE),
    Program(
        "goose",
        "goose",
        "goose:Goose",
        tables=("sessions",),
        launcher=Launcher("goose", ("goose",)),
        side_files=r"/\.local/(state|share)/goose/|/llm_request\.[\w-]+\.jsonl$",
    ),
    Program(
        "crush",
        "Crush",
        "crush:Crush",
        tables=("sessions",),
        launcher=Launcher("crush", ("crush", "@charmland/crush"), ("--data-dir", "-D")),
    ),
    Program(
        "kilo-code",
        "Kilo Code",
        "kilo_code:KiloCode",
        tables=("part",),
        launcher=Launcher("kilo_code", ("kilo", "kilocode", "@kilocode/cli")),
    ),
    Program(
        "opencode",
        "opencode",
        "opencode:Opencode",
        tables=("part",),
        launcher=Launcher("opencode", ("opencode", "opencode-ai")),
        has_hooks=True,
    ),
    Program(
        "openclaw",
        "OpenClaw",
        "openclaw:OpenClaw",
        tables=("transcript_events",),
        launcher=Launcher("openclaw", ("openclaw",)),
    ),
    Program(
        "hermes",
        "Hermes",
        "hermes:Hermes",
        tables=("sessions",),
        launcher=Launcher("hermes", ("hermes", "hermes-agent")),
    ),
    Program("langchain-js", "LangChain.js", "langchain_js:LangChainJs", tables=ANY_TABLE),
    Program("google-adk", "Google ADK", "google_adk:GoogleAdk", tables=("events",)),
    Program("open-webui", "Open WebUI", "open_webui:OpenWebUi", tables=("chat",)),
    Program(
        "vercel-ai",
        "Vercel AI SDK",
        "vercel_ai:VercelAi",
        FileSign((b'"toolCallId"', b'"parts"'), may_be_bare=True),
        tables=ANY_TABLE,
    ),
    Program(
        "strands",
        "Strands Agents",
        "strands:Strands",
        FileSign((b'"schema_version"',), r"/(agent|message_\d+)\.json$"),
    ),
    Program("recording", "HTTP recordings", "recording:Recording", FileSign((b"interactions", b"log", b'"scope"'))),
    Program(
        "trace",
        "tracers' exports",
        "trace:Trace",
        FileSign(
            (
                b"GENERATION", b"generation-create", b"parentObservationId", b"parent_observation_id",
                b"completionStartTime", b"completion_start_time", b"run_type", b"dotted_order", b"child_run_ids",
                b"resourceSpans", b"resource_spans", b"scopeSpans", b"scope_spans",
            )
        ),
    ),
    Program("sharegpt", "ShareGPT datasets", "sharegpt:ShareGpt", FileSign((b'"from"',))),
    Program(
        "langchain-json",
        "LangChain's messages in JSON",
        "langchain_json:LangChainJson",
        FileSign((b'"human"', b'"ai"', b'"HumanMessage', b'"AIMessage')),
    ),
)  # fmt: skip
"""Their hosts are asked about a store in this order."""

GENERAL_PROGRAMS = (
    Program("request", "any other program's JSON", "general.request:Request", FileSign()),
    Program("table", "any other program's tables", "general.table:MessageTables", tables=ANY_TABLE),
)
"""Their hosts get what no other host claims."""

PROGRAMS = {program.name: program for program in (*KNOWN_PROGRAMS, *GENERAL_PROGRAMS)}
