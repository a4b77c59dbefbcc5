"""Where `export` differs from what a real coding agent sends. Remove an entry when its fault is fixed."""

_REMINDERS = (
    "Claude Code joins a reminder to the result before it, and ends the one before a prompt with a line break. "
    "A reminder is text that is never blank, and it is valid in both places."
)
_JOINED_TEXT = (
    "goose joins a prompt and its turn context into one text, and export keeps two blocks in the one message, so that "
    "each can be repaired. The content is the same, and a string is valid wherever a list is."
)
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
    "codex/recorded-healed-orphan": (
        "Codex gives an output that it makes up an item id, and export does not. "
        "That id is well formed and is not stored."
    ),
    "copilot-cli/recorded-image-anthropic": (
        "export lacks the line that names an attached image. That line is short text which is never blank."
    ),
    "copilot-cli/recorded-responses": (
        "Copilot CLI makes up an item id for a reply's text, and export has none. "
        "That id is well formed, differs for each reply, and is not stored."
    ),
    "crush/recorded-anthropic": (
        "Crush sends a reply's text before its thinking, and export the other way round. "
        "The real order is judged when the provider's error names it. It is no finding otherwise, because Crush "
        "sends every reply so, and no repair of the store could stop that."
    ),
    "crush/recorded-responses": (
        "Crush encodes a call's arguments as JSON twice on Responses, and export once, with bad ones inside an object. "
        "Both forms are always valid JSON, so neither is a finding."
    ),
    "goose/recorded-anthropic-to-chat": _JOINED_TEXT,
    "goose/recorded-chat": _JOINED_TEXT,
    "goose/recorded-gemini": (
        "goose wraps a result in `content.text` on Gemini, and export in `output`. Gemini takes any object there."
    ),
    "goose/recorded-image-chat": (
        f"export words the note on a tool's image in another way. The image is in the same place. {_JOINED_TEXT}"
    ),
    "kilo-code/recorded-anthropic-to-chat": "Kilo Code joins the texts of a reply on Chat, and export lists them.",
    "openclaw/recorded-anthropic-to-chat": "OpenClaw sends another model's thinking as text, and export leaves it out.",
    "openclaw/recorded-responses": "OpenClaw rewrites these call ids on Responses, and export keeps the stored ones.",
    "opencode/recorded-gemini": f"{_GEMINI_IDS} It wraps a result in `output`, and opencode in `content`.",
    "pi/recorded-gemini": _GEMINI_IDS,
    "qwen-code/recorded-healed-orphan": "export has only the start of Qwen Code's answer to an open call.",
}
