"""opencode reads its database on every turn, so a repaired conversation carries on at once. Tried with 1.19.5."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from convdoctor.hooks.curing import FailedTurn, Outcome, cure
from convdoctor.hooks.installation import Installation
from convdoctor.journal.history import last_repairs
from convdoctor.model.records import Json, dig

CARRY_ON = "Continue where you left off."
_TOAST_MILLISECONDS = 30_000
_NOT_ABOUT_THE_HISTORY = ("MessageAbortedError", "ContextOverflowError", "ProviderAuthError")

_PLUGIN = """\
// Written by `convdoctor setup`, and removed by `convdoctor setup --remove`.
// It passes each failed turn to convdoctor, and carries out the actions that come back.
import { execFile } from "node:child_process"

const [program, ...words] = COMMAND

const ask = (question) =>
  new Promise((resolve) => {
    const child = execFile(program, words, { timeout: 60000, windowsHide: true }, (_, output) => resolve(output))
    child.stdin.on("error", () => {})
    child.stdin.end(JSON.stringify(question))
  })

export const Convdoctor = async ({ client }) => {
  const handle = async ({ sessionID, error }, earlier) => {
    const path = { id: sessionID }
    const session = (await client.session.get({ path })).data
    const messages = (await client.session.messages({ path })).data?.map((message) => message.info)
    await earlier // One repair at a time.
    const actions = JSON.parse(await ask({ sessionID, error, session, messages, argv: process.argv }))
    if (actions.print) console.error(actions.print)
    if (actions.toast) await client.tui.showToast({ body: actions.toast })
    if (actions.prompt) await client.session.promptAsync({ path, body: actions.prompt })
  }
  let pending = Promise.resolve()
  return {
    event: async ({ event }) => {
      // Nothing that goes wrong here may reach opencode.
      if (event.type === "session.error") pending = Promise.allSettled([pending, handle(event.properties, pending)])
    },
    dispose: () => pending,
  }
}
"""


def folder() -> str:
    return os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.join(Path.home(), ".config"), "opencode")


def installation(command: list[str]) -> Installation:
    return Installation(
        "If a turn fails because of its history, the conversation is repaired and carries on.",
        files={Path(folder(), "plugins", "convdoctor.js"): _PLUGIN.replace("COMMAND", json.dumps(command))},
    )


def answer(event: dict[str, Any]) -> dict[str, Any] | None:
    error = _error_text(event.get("error"))
    messages = event.get("messages") or []
    if not error or _was_sent_before_a_repair(event["sessionID"], messages):
        return None
    outcome = cure(FailedTurn("opencode", event["sessionID"], error=error))
    if outcome is None:
        return None
    is_repaired = outcome.kind == "repaired"
    if dig(event, ("session", "parentID")):
        # The parent has been told that its subagent failed, and decides itself whether to resume it.
        return _tell(event, outcome, "In a subagent's session: ") if is_repaired else None
    actions = _tell(event, outcome)
    if is_repaired and not _is_run_or_mini(event) and (prompt := _next_prompt(messages)):
        actions["prompt"] = prompt
    return actions


def _error_text(error: Json) -> str:
    """Word the error as it is read from the database, where it may not have arrived yet."""
    if dig(error, ("name",)) in _NOT_ABOUT_THE_HISTORY:
        return ""
    text = dig(error, ("data", "responseBody")) or dig(error, ("data", "message")) or ""
    return f"{dig(error, ('data', 'statusCode')) or ''} {text}".strip()


def _was_sent_before_a_repair(session: str, messages: list[Json]) -> bool:
    """A prompt that was typed during a repair fails on the old history, which is no reason for another repair."""
    replies = (message for message in reversed(messages) if message.get("role") == "assistant")
    sent = dig(next(replies, None), ("time", "created"))
    repairs = (by_id[session] for by_id in last_repairs().values() if session in by_id)
    return sent is not None and any(repair.time.timestamp() * 1000 > sent for repair in repairs)


def _is_run_or_mini(event: dict[str, Any]) -> bool:
    """Neither shows toasts or a turn that a plug-in starts: `run` exits, and `--mini` draws only part of it."""
    return not {"run", "--mini"}.isdisjoint(event.get("argv") or ())


def _tell(event: dict[str, Any], outcome: Outcome, prefix: str = "") -> dict[str, Any]:
    line = prefix + outcome.line
    if _is_run_or_mini(event):
        return {"print": line}
    variant = "success" if outcome.kind == "repaired" else "warning"
    return {"toast": {"message": line, "variant": variant, "duration": _TOAST_MILLISECONDS}}


def _next_prompt(messages: list[Json]) -> dict[str, Any] | None:
    """Keep the settings of the failed turn. The default agent may be allowed more than the one that the user chose."""
    last = next((message for message in reversed(messages) if message.get("role") == "user"), None)
    if last is None:
        return None
    model = dict(last["model"])
    variant = model.pop("variant", None)
    settings = {key: last.get(key) for key in ("agent", "system", "tools", "format")} | {"variant": variant}
    given = {key: value for key, value in settings.items() if value is not None}
    return {**given, "model": model, "parts": [{"type": "text", "text": CARRY_ON}]}
