"""A chat template's demands apply only to a model that is likely to be served with that template."""

import pytest

import convdoctor


def say(role):
    return {"role": role, "content": "Hello"}


def errors(model, messages):
    return {f.rule for f in convdoctor.check(messages, model=model) if f.severity == "error"}


@pytest.mark.parametrize(
    ("model", "is_original"),
    [
        ("meta-llama/Meta-Llama-3.1-8B-Instruct", True),
        ("hugging-quants/Meta-Llama-3.1-70B-Instruct-AWQ-INT4", True),
        ("/models/Llama-3.1-8B-Instruct-Q4_K_M.gguf", True),
        ("NousResearch/Hermes-3-Llama-3.1-8B", False),
        ("nvidia/Llama-3.1-Nemotron-70B-Instruct-HF", False),
        ("allenai/Llama-3.1-Tulu-3-8B", False),
    ],
)
def test_a_fine_tune_may_take_parallel_calls(model, is_original):
    ids = ("aaaaaaaaa", "bbbbbbbbb")
    calls = [{"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}} for id in ids]
    results = [{"role": "tool", "tool_call_id": id, "content": "Found"} for id in ids]
    messages = [say("user"), {"role": "assistant", "content": "", "tool_calls": calls}, *results]
    assert errors(model, messages) == ({"too-many-tool-calls"} if is_original else set())


@pytest.mark.parametrize(
    ("model", "is_original"),
    [
        ("Qwen/Qwen3.5-122B-A10B-FP8", True),
        ("qwen3.5", True),
        ("unsloth/Qwen3.5-9B-GGUF:UD-Q4_K_XL", True),
        ("Qwen_Qwen3.6-35B-A3B-IQ4_XS.gguf", True),
        ("qwen3.5:9b", False),
        ("hf.co/unsloth/Qwen3.5-9B-GGUF:Q4_K_M", False),
        ("someone/Qwen3.5-9B-Roleplay", False),
    ],
)
def test_only_qwens_own_template_needs_a_user_and_a_leading_system_message(model, is_original):
    found = errors(model, [say("system"), say("assistant")]) | errors(model, [say("user"), say("system"), say("user")])
    assert found == ({"no-user-message", "misplaced-system-message"} if is_original else set())


@pytest.mark.parametrize(
    ("model", "is_original"), [("Qwen/Qwen3.5-9B", True), ("qwen3.5:9b", False), ("someone/Qwen3.5-9B-Roleplay", False)]
)
def test_only_qwens_own_template_needs_arguments_to_be_an_object(model, is_original):
    call = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "[1]"}}
    result = {"role": "tool", "tool_call_id": "call_1", "content": "Found"}
    messages = [say("user"), {"role": "assistant", "content": "", "tool_calls": [call]}, result]
    assert errors(model, messages) == ({"tool-arguments-not-object"} if is_original else set())


def exchange(id):
    call = {"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": "Found"},
    ]


@pytest.mark.parametrize(
    ("model", "needs_short_ids", "counts_turns"),
    [
        ("mistralai/Mistral-Small-3.2-24B-Instruct-2506", True, True),
        ("mistralai/Mistral-7B-Instruct-v0.3", True, True),
        ("Mistral-Nemo-Instruct-2407-Q4_K_M.gguf", True, True),
        ("mistralai/Ministral-8B-Instruct-2410", True, False),
        ("mistralai/Ministral-3-14B-Reasoning-2512", False, True),
        ("unsloth/Devstral-Small-2-24B-Instruct-2512-GGUF", False, True),
        ("mistralai/Mistral-Medium-3.5-128B", False, False),
        ("mistralai/Mistral-Large-4-1T-A52B", False, False),
        ("someone/Dolphin-Mistral-Nemo-Instruct-2407", False, False),
        ("mistral-nemo:12b", False, False),
    ],
)
def test_mistrals_templates_differ_by_model(model, needs_short_ids, counts_turns):
    def found(*messages):
        return [(f.rule, f.severity) for f in convdoctor.check(list(messages), model=model, provider="self-hosted")]

    user, alternation = say("user"), [("roles-not-alternating", "warning")] * counts_turns
    assert found(say("system"), user, *exchange("a" * 9), *exchange("b" * 9), say("assistant"), user) == []
    assert found(user, *exchange("call_0123456789")) == [("invalid-tool-call-id", "warning")] * needs_short_ids
    assert found(user, user) == alternation
    assert found(user, *exchange("a" * 9), user) == alternation
