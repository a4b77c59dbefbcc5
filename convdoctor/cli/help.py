"""Help with the options in groups. typer has them only with rich, which is slow to load."""

from __future__ import annotations

from typing import Any

from typer.core import TyperCommand, TyperGroup

READING = "How to read the store (detected if left out)"
CHOOSING = "Which conversations"
ASKING = "Asking the provider"
COMMAND_GROUPS = {
    "Cure a conversation": {
        "setup": "Let your agents cure a failed turn by themselves",
        "scan": "Find the records that get a request rejected",
        "repair": "Repair a store, with a diff and a backup",
        "undo": "Take a repair back",
        "run": "Start an agent, and heal its requests as they are sent",
    },
    "Look closer": {
        "list": "List conversations, newest first",
        "show": "Read a conversation, with its findings",
        "explain": "Explain a provider's error",
        "export": "Print the request that the agent would send",
    },
    "If that does not help": {
        "replay": "Send a conversation to its provider",
        "rewind": "Remove the turns after the last reply",
        "report": "Print a request without your content, for a bug report",
    },
    "For services": {
        "proxy": "Heal the requests of any program",
        "layout": "Describe a table or file of your own",
    },
    "Reference": {
        "rules": "List the checks",
        "hosts": "List the programs whose stores can be read",
        "backups": "List or delete backups",
    },
}


class GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(len(name) for group in COMMAND_GROUPS.values() for name in group)
        for title, group in COMMAND_GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in group.items()])


class GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if record := parameter.get_help_record(ctx):
                groups.setdefault(getattr(parameter, "rich_help_panel", None) or usual, []).append(record)
        for title, records in groups.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
