"""What each real coding agent is made to do for a recording: one turn with two calls, and then a resumed turn."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tests.helpers import agents
from tests.helpers.agents.agent import REASONING_MODELS
from tests.helpers.cases import query


@dataclass
class Scenario:
    agent: type[agents.Agent]
    what: str
    api: str
    resumed_api: str | None = None
    """The dialect of the resumed turn, if it is another."""
    resumed_model: str | None = None
    reasons: bool = True
    has_image: bool = False
    """The second call reads an image. Another is attached to the prompt, where the command line allows that."""
    damage: Callable | None = None
    """Edits the store between the turns, in a way that the agent heals by itself."""

    injected: tuple[str, ...] = ()
    """Patterns of text that the agent adds here, besides those in `ADDITIONS`."""

    @property
    def name(self):
        return f"{self.agent.host}/recorded-{self.what}"

    @property
    def options(self):
        """Say where the resumed turn goes, since the store cannot show a change."""
        if self.resumed_api:
            return {"dialect": self.resumed_api, "model": REASONING_MODELS[self.resumed_api]}
        return {"model": self.resumed_model} if self.resumed_model else {}


def plain(agent, *apis):
    return [Scenario(agent, api, api) for api in apis]


def image(agent, api):
    return Scenario(agent, f"image-{api}", api, reasons=False, has_image=True)


def switch(agent, api, resumed_api, injected=()):
    return Scenario(agent, f"{api}-to-{resumed_api}", api, resumed_api, injected=injected)


def healed(agent, api, what, damage):
    return Scenario(agent, f"healed-{what}", api, reasons=False, damage=damage)


def replacing(pattern, replacement):
    def damage(store):
        text, count = re.subn(pattern, replacement, store.read_text())
        assert count
        store.write_text(text)

    return damage


def running(sql):
    return lambda store: query(store, sql)


def store_first_result_last(store):
    """Give Copilot CLI's log the order that it has when the first tool is the slower one."""
    lines = store.read_text().splitlines(keepends=True)
    first, second = (number for number, line in enumerate(lines) if '"tool.execution_complete"' in line)
    if '"call1"' in lines[first]:
        lines.insert(second, lines.pop(first))
    store.write_text("".join(lines))


def orphan_last_result(store):
    """Claude Code's two tools finish in either order, and what it sends depends on the result that is last."""
    last = re.findall(r'"tool_use_id":"call\d"', store.read_text())[-1]
    replacing(last, '"tool_use_id":"lost"')(store)


CODEX_ORPHAN = replacing(r'("function_call_output".*?"call_id":)"call2"', r'\1"lost2"')
GOOSE_ORPHAN = running("UPDATE messages SET content_json = replace(content_json, 'call2', 'lost') WHERE role = 'user'")
HERMES_ORPHAN = running("UPDATE messages SET tool_call_id = 'lost' WHERE tool_call_id = 'call2'")
STILL_RUNNING = running("""
    UPDATE part
    SET data = json_remove(json_set(data, '$.state.status', 'running'), '$.state.output', '$.state.time.end')
    WHERE data ->> 'callID' = 'call2'""")

SCENARIOS = [
    *plain(agents.ClaudeCode, "anthropic"),
    Scenario(agents.ClaudeCode, "other-model", "anthropic", resumed_model="claude-opus-4-5"),
    image(agents.ClaudeCode, "anthropic"),
    healed(agents.ClaudeCode, "anthropic", "orphan", orphan_last_result),
    *plain(agents.Cline, "anthropic", "chat"),
    switch(agents.Cline, "chat", "anthropic"),
    image(agents.Cline, "anthropic"),
    *plain(agents.Codex, "responses"),
    Scenario(agents.OldCodex, "old-version", "responses"),
    image(agents.Codex, "responses"),
    healed(agents.Codex, "responses", "orphan", CODEX_ORPHAN),
    *plain(agents.Copilot, "anthropic", "chat", "responses"),
    switch(agents.Copilot, "anthropic", "chat"),
    image(agents.Copilot, "anthropic"),
    healed(agents.Copilot, "chat", "lost-result", replacing(r'.*"tool.execution_complete".*"call2".*\n', "")),
    healed(agents.Copilot, "chat", "result-order", store_first_result_last),
    *plain(agents.Crush, "anthropic", "chat", "responses"),
    switch(agents.Crush, "chat", "anthropic"),
    image(agents.Crush, "anthropic"),
    *plain(agents.Gemini, "gemini"),
    image(agents.Gemini, "gemini"),
    *plain(agents.Goose, "anthropic", "chat", "gemini", "responses"),
    switch(agents.Goose, "chat", "anthropic"),
    switch(agents.Goose, "anthropic", "chat"),
    image(agents.Goose, "anthropic"),
    image(agents.Goose, "chat"),
    healed(agents.Goose, "anthropic", "orphan", GOOSE_ORPHAN),
    *plain(agents.Hermes, "chat", "responses"),
    switch(agents.Hermes, "responses", "chat"),
    healed(agents.Hermes, "chat", "orphan", HERMES_ORPHAN),
    *plain(agents.KiloCode, "responses"),
    switch(agents.KiloCode, "anthropic", "chat"),
    image(agents.KiloCode, "anthropic"),
    healed(agents.KiloCode, "chat", "running-call", STILL_RUNNING),
    *plain(agents.OpenClaw, "anthropic", "responses"),
    switch(agents.OpenClaw, "anthropic", "chat", injected=(r"\n\nRuntime: agent=.*",)),
    image(agents.OpenClaw, "anthropic"),
    *plain(agents.Opencode, "anthropic", "chat", "gemini", "responses"),
    switch(agents.Opencode, "responses", "anthropic"),
    image(agents.Opencode, "chat"),
    healed(agents.Opencode, "anthropic", "running-call", STILL_RUNNING),
    *plain(agents.OpenHands, "anthropic", "responses"),
    switch(agents.OpenHands, "anthropic", "chat"),
    image(agents.OpenHands, "anthropic"),
    *plain(agents.Pi, "anthropic", "chat", "gemini", "responses"),
    Scenario(agents.OldPi, "old-version", "responses"),
    switch(agents.Pi, "responses", "anthropic"),
    switch(agents.Pi, "anthropic", "chat"),
    image(agents.Pi, "chat"),
    healed(agents.Pi, "anthropic", "lost-result", replacing(r'.*"toolCallId":"call2"(.*\n)+', "")),
    *plain(agents.Qwen, "anthropic", "chat"),
    switch(agents.Qwen, "anthropic", "chat"),
    image(agents.Qwen, "anthropic"),
    healed(agents.Qwen, "chat", "orphan", replacing(r'("functionResponse":\{"id":)"call2"', r'\1"lost"')),
]

ADDITIONS = {
    agents.ClaudeCode: {"beside_prompt": [r"<system-reminder>.*</system-reminder>\n?"]},
    agents.Copilot: {"injected": [r"<current_datetime>.*</current_datetime>\n\n"]},
    agents.Crush: {"injected": ["<system_reminder>.*</system_reminder>"]},
    agents.Goose: {"beside_prompt": [r"\n?<turn-context>.*</turn-context>"]},
    agents.KiloCode: {"injected": [r"\n\n<environment_details>.*</environment_details>"]},
    agents.OpenClaw: {"injected": [r"^\[\w+ [\d: -]+ UTC\] "]},
    agents.Qwen: {"injected": ["<system-reminder>.*</system-reminder>"]},
}
"""The keys of case.json that declare the text which each agent adds to a request."""
