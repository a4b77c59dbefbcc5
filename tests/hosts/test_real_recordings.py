"""Each real coding agent still sends what `export` prints. With RECORD_FIXTURES=1, this rewrites the recordings."""

import pytest

import convdoctor
from tests.helpers.agents import PROMPT
from tests.helpers.cases import copy_case, read_case
from tests.helpers.pictures import blank
from tests.recorded.comparing import difference
from tests.recorded.known_faults import KNOWN_FAULTS
from tests.recorded.saving import Scrubber, dump_tables, is_recording, save_case
from tests.recorded.scenarios import ADDITIONS, SCENARIOS

NEXT_PROMPT = "And the moon?"


def take_first_turn(agent, scenario):
    second_file = "ports.txt"
    (agent.project / second_file).write_text("Brest, Zürich, 東京\n")
    if scenario.has_image:
        second_file = "chart.png"
        (agent.project / second_file).write_bytes(blank())
        (agent.project / "photo.png").write_bytes(blank(12, 12))
        agent.attachments = [agent.project / "photo.png"]
    calls = [agent.reading("call1"), agent.reading("call2", second_file)]
    assert agent.turn(PROMPT, calls), agent.why_not_accepted()
    if scenario.damage:
        scenario.damage(agent.store)


def scrubbed_store(agent, scrubber):
    """Return the store's name in a fixture, and the text of each of its files."""
    if agent.tables:
        return f"{agent.store.stem}.db", {f"{agent.store.stem}.sql": dump_tables(agent.store, agent.tables, scrubber)}
    files = {name: scrubber.stored(path.read_bytes().decode()) for name, path in agent.stored_files().items()}
    first = next(iter(files))
    return first.partition("/")[0] if agent.store.is_dir() else first, files


def describe(scenario):
    """Return the keys of case.json that are known before the agent runs."""
    case = {
        "origin": f"host-written ({scenario.agent.version})" + (", then edited" if scenario.damage else ""),
        "keep": [PROMPT, "high 06:40"],
        "prompt": NEXT_PROMPT,
        **ADDITIONS.get(scenario.agent, {}),
    }
    if scenario.injected:
        case["injected"] = [*case.get("injected", ()), *scenario.injected]
    if scenario.options:
        case["options"] = scenario.options
    if scenario.name in KNOWN_FAULTS:
        case["known_fault"] = KNOWN_FAULTS[scenario.name]
    return case


def record(name, files, case, sent, folder):
    save_case(name, files, case, sent)
    if "known_fault" in case:
        exported = convdoctor.export(copy_case(name, folder), at_rest=0, **case.get("options", {}))
        save_case(name, files, {**case, "known_difference": difference(exported, sent, case)}, sent)


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_the_agent_sends_what_is_exported(scenario, home, tmp_path):
    case, scrubber = describe(scenario), Scrubber(home)
    with scenario.agent(home, scenario.api, reasons=scenario.reasons) as agent:
        take_first_turn(agent, scenario)
        exported = convdoctor.export(agent.store, at_rest=0, **scenario.options)
        findings = convdoctor.scan(agent.store, at_rest=0, **scenario.options).findings
        store, files = scrubbed_store(agent, scrubber)
        agent.api, agent.chosen_model = scenario.resumed_api or scenario.api, scenario.resumed_model
        sent = agent.turn(NEXT_PROMPT)
        assert sent, agent.why_not_accepted()
    if is_recording():
        if warnings := sorted({finding.rule for finding in findings if finding.severity == "warning"}):
            case["warnings"] = warnings
        record(scenario.name, files, {"store": store, **case}, scrubber.sent(sent), tmp_path)
    assert [finding for finding in findings if finding.severity == "error"] == []
    # Ids and times differ from run to run, so the lines of a known fault are only counted.
    found = difference(exported, sent, case)
    assert len(found) == len(read_case(scenario.name).get("known_difference", ())), "\n".join(found)
