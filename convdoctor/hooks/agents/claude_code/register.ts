// Written by `convdoctor setup`. To take it out, run `convdoctor setup --remove`.
// It hands each failed turn to convdoctor, and carries out the actions that come back.

import type { EngineInterface, On } from "claude-code"

// convdoctor's actions.py describes these.
type Actions = {
  variables?: Record<string, string>
  proxy?: unknown
  resume?: boolean
  line?: string
  line_on_failure?: string
  prompt?: string
}

const COMMAND: string[] = []
const TIMEOUT_MS = 60_000
const TIME_TO_SAVE_MS = 400

let isInteractive = false
let isBusy = false
let hasUnsavedTurn = false
let timesCarriedOn = 0
let proxy: unknown

async function ask($: EngineInterface, e: object): Promise<Actions> {
  const event = {
    ...e,
    is_interactive: isInteractive,
    times_carried_on: timesCarriedOn,
    base_url: await $.env.get("ANTHROPIC_BASE_URL"),
    proxy,
  }
  const { stdout } = await $.process.run(COMMAND, { stdin: JSON.stringify(event), timeoutMs: TIMEOUT_MS })
  return JSON.parse(stdout || "{}")
}

// Claude Code accepts only a literal as the name of a variable.
async function setVariables($: EngineInterface, variables: Record<string, string>) {
  if ("NO_PROXY" in variables) await $.env.set("NO_PROXY", variables.NO_PROXY)
  if ("no_proxy" in variables) await $.env.set("no_proxy", variables.no_proxy)
  const firstParty = variables._CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL
  if (firstParty) await $.env.set("_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL", firstParty)
  const result = await $.env.set("ANTHROPIC_BASE_URL", variables.ANTHROPIC_BASE_URL)
  if (result?.deny) throw new Error(result.deny)
}

async function resume($: EngineInterface, sessionId: string) {
  const draft = await $.prompt.read() // A command empties the prompt box.
  // Claude Code saves its records in batches, and runs a queued command as soon as a turn ends. So a reload can miss
  // a prompt that was sent during the cure, and is then repeated.
  do {
    if (hasUnsavedTurn) {
      hasUnsavedTurn = false
      await new Promise<void>((done) => $.clock.after(TIME_TO_SAVE_MS, done))
    }
    await $.command.run({ command: "resume", args: sessionId })
  } while (hasUnsavedTurn)
  if (draft.text && !(await $.prompt.read()).text) await $.prompt.fill({ text: draft.text })
}

async function carryOut($: EngineInterface, sessionId: string, actions: Actions) {
  try {
    if (!actions.line) return
    if ((await $.session.id()) !== sessionId) throw new Error("The user has moved to another conversation.")
    if (actions.variables) {
      await setVariables($, actions.variables)
      proxy = actions.proxy
    }
    if (actions.resume) await resume($, sessionId)
  } catch {
    $.ui.log(actions.line_on_failure ?? actions.line ?? "")
    return
  } finally {
    isBusy = false
  }
  $.ui.log(actions.line) // Resuming draws the screen anew, so the line comes after it.
  if (actions.prompt) {
    timesCarriedOn += 1
    await $.prompt.submit({ text: actions.prompt })
  }
}

export function register(on: On) {
  on("session.start", async ($, e, next) => {
    isInteractive = e.isInteractive
    await $.env.set("CONVDOCTOR_HOOK_MODULE", "1") // This tells the shell hook that its advice is not needed.
    return next(e)
  })

  on("classic.Stop", ($, e, next) => {
    timesCarriedOn = 0
    return next(e)
  })

  on("classic.StopFailure", async ($, e, next) => {
    if (!e.agent_id) hasUnsavedTurn = isBusy
    const result = await next(e)
    // A subagent's failure is reported to its parent. A turn that fails during a cure is cured with it.
    if (e.agent_id || isBusy) return result
    isBusy = true
    // The hook returns without waiting, because Claude Code refuses to run a command while it is still running.
    const answer = ask($, e).catch(() => ({}))
    $.clock.after(0, () => answer.then((actions) => carryOut($, e.session_id, actions)).catch(() => {}))
    $.session.waitUntil(answer) // With -p, Claude Code would otherwise exit before the store is repaired.
    return result
  })
}
