"""opencode reads its database on every turn, so a repaired conversation carries on at once. Tried with 1.19.5."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from convdoctor.hooks.curing import FailedTurn, Outcome, cure
from convdoctor.hooks.installation import Installation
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
  const handle = async ({ sessionID, error }) => {
    const path = { id: sessionID }
    const session = (await client.session.get({ path })).data
    const messages = (await client.session.messages({ path })).data?.map((message) => message.info)
    const actions = JSON.parse(await ask({ sessionID, error, session, messages, argv: process.argv }))
    if (actions.print) console.error(actions.print)
    if (actions.toast) await client.tui.showToast({ body: actions.toast })
    if (actions.prompt) await client.session.promptAsync({ path, body: actions.prompt })
  }
  let pending = Promise.resolve()
  return {
    event: async ({ event }) => {
      // Nothing that goes wrong here may reach opencode.
      if (event.type === "session.error") pending = pending.then(() => handle(event.properties)).catch(() => {})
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
        next_step="Restart opencode if it is running.",
    )


def answer(event: dict[str, Any]) -> dict[str, Any] | None:
    error = _error_text(event.get("error"))
    outcome = error and cure(FailedTurn("opencode", event["sessionID"], error=error, reads_store_again=True))
    if not outcome:
        return None
    is_repaired = outcome.kind == "repaired"
    if dig(event, ("session", "parentID")):
        # The parent has been told that its subagent failed, and decides itself whether to resume it.
        return _tell(event, outcome, "In a subagent's session: ") if is_repaired else None
    actions = _tell(event, outcome)
    if is_repaired and not _is_single_run(event) and (prompt := _next_prompt(event.get("messages") or [])):
        actions["prompt"] = prompt
    return actions


def _error_text(error: Json) -> str:
    """Word the error as it is read from the database, where it may not have arrived yet."""
    if dig(error, ("name",)) in _NOT_ABOUT_THE_HISTORY:
        return ""
    text = dig(error, ("data", "responseBody")) or dig(error, ("data", "message")) or ""
    return f"{dig(error, ('data', 'statusCode')) or ''} {text}".strip()


def _is_single_run(event: dict[str, Any]) -> bool:
    """`opencode run` exits when its turn fails, so it would cut off another turn, and it shows no toasts."""
    words = set(event.get("argv") or ())
    return "run" in words and words.isdisjoint(("-i", "--interactive"))


def _tell(event: dict[str, Any], outcome: Outcome, prefix: str = "") -> dict[str, Any]:
    line = prefix + outcome.line
    if _is_single_run(event):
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
