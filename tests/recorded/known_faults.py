"""Where `export` differs from what a real coding agent sends. Remove an entry when its fault is fixed."""

_REMINDERS = (
    "Claude Code joins a reminder to the result before it, and ends the one before a prompt with a line break. "
    "A reminder is text that is never blank, and it is valid in both places."
)
_TURN_CONTEXT = "goose joins its stored turn context to the prompt, and export sends it as a message of its own."
_GEMINI_IDS = "export gives calls and results ids on Gemini, and the host sends none."

KNOWN_FAULTS = {
    "claude-code/recorded-anthropic": _REMINDERS,
    "claude-code/recorded-healed-orphan": _REMINDERS,
    "claude-code/recorded-image-anthropic": (
        "Claude Code puts the line that introduces an @ file in a user message of its own. "
        f"The provider joins consecutive user messages, as export does. {_REMINDERS}"
    ),
    "claude-code/recorded-other-model": _REMINDERS,
    "cline/recorded-image-anthropic": "Cline sends the text beside an image as a string, and export as a block.",
    "codex/recorded-healed-orphan": "Codex gives an output that it makes up an item id, and export does not.",
    "copilot-cli/recorded-anthropic-to-chat": "Copilot CLI sends Claude's thinking as reasoning_content on Chat.",
    "copilot-cli/recorded-image-anthropic": "export lacks the line that names an attached image.",
    "copilot-cli/recorded-responses": "Copilot CLI makes up item ids for replies and calls, and export has none.",
    "crush/recorded-anthropic": "Crush sends a reply's text before its thinking, and export the other way round.",
    "crush/recorded-responses": "Crush encodes a call's arguments as JSON twice on Responses, and export once.",
    "goose/recorded-anthropic-to-chat": f"export has a reasoning_content that goose does not send. {_TURN_CONTEXT}",
    "goose/recorded-chat": f"goose sends the calls of one reply in one message, and export in two. {_TURN_CONTEXT}",
    "goose/recorded-gemini": "goose wraps a result in `content.text` on Gemini, and export in `output`.",
    "goose/recorded-image-chat": f"export words the note on a tool's image in another way. {_TURN_CONTEXT}",
    "goose/recorded-responses": _TURN_CONTEXT,
    "kilo-code/recorded-anthropic-to-chat": "Kilo Code joins the texts of a reply on Chat, and export lists them.",
    "openclaw/recorded-anthropic-to-chat": "OpenClaw sends another model's thinking as text, and export leaves it out.",
    "openclaw/recorded-responses": "OpenClaw rewrites these call ids on Responses, and export keeps the stored ones.",
    "opencode/recorded-gemini": f"{_GEMINI_IDS} It wraps a result in `output`, and opencode in `content`.",
    "pi/recorded-gemini": _GEMINI_IDS,
    "qwen-code/recorded-healed-orphan": "export has only the start of Qwen Code's answer to an open call.",
}
