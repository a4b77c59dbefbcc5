"""ShareGPT data: pairing without ids, and repairs that keep the file's own layout."""

import json

import pytest

import convdoctor
from tests.helpers import judge
from tests.helpers.command import convdoctor as run
from tests.hosts.captures.samples import alarms, line_of, rules, saved

ONE = '{"name": "weather", "arguments": {"city": "Zürich"}}'
HUMAN, CALL, SEEN, GPT = ("human", "How warm?"), ("function_call", ONE), ("observation", "18 °C"), ("gpt", "Mild.")


def example(*turns):
    return {"id": "same", "conversations": [{"from": speaker, "value": said} for speaker, said in turns]}


def turns_in(path):
    return [(turn["from"], turn["value"]) for turn in json.loads(path.read_bytes())[0]["conversations"]]


SOUND = {
    "parallel calls with one observation": [HUMAN, ("function_call", f"[{ONE}, {ONE}]"), SEEN, GPT],
    "parallel calls with one each": [HUMAN, ("function_call", f"[{ONE}, {ONE}]"), SEEN, SEEN, GPT],
    "calls in a row": [HUMAN, CALL, CALL, SEEN, SEEN, GPT],
    "a call to be learnt": [("system", "Be brief."), HUMAN, CALL],
    "a thought first": [HUMAN, ("function_call", f"<think>Look it up.</think>\n{ONE}"), SEEN, GPT],
    "tags": [HUMAN, ("function_call", f"One moment. <tool_call>{ONE}</tool_call>"), SEEN, GPT],
    "arguments as text": [HUMAN, ("function_call", '{"name": "weather", "arguments": "{}"}'), SEEN, GPT],
    "the call in the reply": [HUMAN, ("gpt", f"<tool_call>{ONE}</tool_call>"), ("tool", "18 °C"), GPT],
    "the call in prose": [HUMAN, ("gpt", 'I ask for the weather: {"city": "Zürich"}'), SEEN, GPT],
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_examples(name, tmp_path):
    path = saved(tmp_path, [example(*SOUND[name])])
    assert convdoctor.scan(path).findings == []
    assert judge.objections(convdoctor.export(path)) == []


def test_a_lost_observation_is_added_in_the_files_own_words(tmp_path):
    path = saved(tmp_path, [example(HUMAN, CALL, ("tool", "18 °C"), CALL, GPT)])
    (finding,) = alarms(path)
    assert finding.location.pointer == "/0/conversations/3/value" and "weather" in line_of(finding)
    convdoctor.repair(path)
    assert [speaker for speaker, _ in turns_in(path)] == [
        "human",
        "function_call",
        "tool",
        "function_call",
        "tool",
        "gpt",
    ]


def test_only_the_broken_call_of_several_changes(tmp_path):
    both = f'<think>é</think> [{ONE},  {{"name": "weather", "arguments": "{{\\"ci"}}]'
    path = saved(tmp_path, [example(HUMAN, ("function_call", both), SEEN, GPT)])
    assert rules(path) == ["invalid-tool-arguments"]
    convdoctor.repair(path)
    calls = turns_in(path)[1][1]
    assert calls.startswith(f"<think>é</think> [{ONE},  ")
    assert json.loads(json.loads(calls.partition("</think>")[2])[1]["arguments"]) == {"_invalid_arguments": '{"ci'}


def test_a_call_without_a_name_is_not_guessed_at(tmp_path):
    path = saved(tmp_path, [example(HUMAN, ("function_call", "weather(Zürich)"), SEEN, GPT)])
    before = path.read_bytes()
    assert convdoctor.repair(path).exit_status() == 1 and path.read_bytes() == before


def test_a_damaged_line_leaves_the_other_lines_as_they_are(tmp_path):
    sound, path = json.dumps(example(HUMAN, GPT)), tmp_path / "data.jsonl"
    path.write_text(f"{sound}\n{sound[:40]}\n{json.dumps(example(HUMAN, CALL, GPT))}\n{sound}\n")
    assert sorted(rules(path)) == ["missing-tool-result", "unreadable-record"]
    assert convdoctor.repair(path).exit_status() == 0
    assert path.read_text().splitlines()[::2] == [sound, sound]


def test_mail_is_no_sharegpt(tmp_path):
    saved(tmp_path, [example(("ann@example.com", "Hello"))])
    saved(tmp_path, [example(HUMAN, GPT)], "data.json")
    assert convdoctor.scan(tmp_path).stores == 1


@pytest.mark.parametrize(
    "broken",
    [
        '<tool_call>\n{"name": "weather", "arguments": {"city": "Zü\n</tool_call>',
        '<tool_call>{"name": "weather", "arguments": {"city": "Zürich"}}}</tool_call>',
        '<tool_call>{"name": "weather", "arguments": "{\\"ci"}</tool_call>',
        '<tool_call>\n{"name": "weather", "argu',
    ],
)
@pytest.mark.parametrize("after", [[("tool", "18 °C"), GPT], [("human", "<tool_response>1</tool_response>"), GPT], []])
def test_a_broken_call_in_a_reply_is_found_and_the_rest_of_the_reply_stays(broken, after, tmp_path):
    opening = f"One moment. <tool_call>{ONE}</tool_call>\n"
    path = saved(tmp_path, [example(HUMAN, ("gpt", opening + broken), *after)])
    assert [(finding.rule, finding.severity) for finding in alarms(path)] == [("invalid-tool-arguments", "error")]
    assert convdoctor.repair(path).exit_status() == 0
    _, (_, said), *rest = turns_in(path)
    mended = said.removeprefix(opening).removeprefix("<tool_call>").removesuffix("</tool_call>")
    assert said.startswith(opening) and json.loads(mended)["name"] == "weather" and rest == after


@pytest.mark.parametrize(
    "said",
    [
        "<tool_call>\n{'name': 'weather', 'arguments': {'hourly': True}}\n</tool_call>",
        "<tool_call>\n<function=weather>\n</function>\n</tool_call>",
        '<tool_call>{"name": "write", "arguments": {"text": "</tool_call>"}}</tool_call>',
        "I put calls in <tool_call></tool_call> tags.",
        'Like this:\n```\n<tool_call>{"name": NAME}</tool_call>\n```',
        '<think>Maybe <tool_call>{"name": …</think>It is mild.',
    ],
)
def test_other_uses_of_the_tag_are_no_broken_calls(said, tmp_path):
    assert convdoctor.scan(saved(tmp_path, [example(HUMAN, ("gpt", said))])).findings == []


def test_an_example_in_another_layout_is_named_and_the_others_are_repaired(tmp_path):
    other = {"conversations": [{"role": "user", "content": "Hello"}]}
    path = saved(tmp_path, [example(HUMAN, GPT), other, example(HUMAN, CALL, GPT)])
    done = run("repair", path)
    assert done.returncode == 2 and "conversation 2 was not checked" in done.stderr
    assert [len(each["conversations"]) for each in json.loads(path.read_bytes())] == [2, 1, 4]
