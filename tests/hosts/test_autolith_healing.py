"""What each of Autolith's healing steps does to the request, and how its dialect is chosen."""

import json

import pytest

import convdoctor
from tests.hosts.test_autolith import call, grown, install, output, user, wire

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAAAsealed"}


def exported(folder, *records, **options):
    return convdoctor.export(install(folder, grown(*records)), **options)


def last_call(request):
    return [message for message in request["messages"] if "tool_calls" in message][-1]["tool_calls"][0]["function"]


def test_an_open_call_gets_an_error(tmp_path):
    messages = exported(tmp_path, call("x"), user("well?"))["messages"]
    assert messages[-2]["tool_call_id"] == "x" and "interrupted" in json.dumps(messages[-2])


@pytest.mark.parametrize(("version", "roles"), [("0.58", ["tool", "user"]), ("0.59", ["user", "tool"])])
def test_an_output_is_moved_to_its_call_until_0_59(version, roles, tmp_path):
    request = exported(tmp_path, call("x"), user("well?"), output("x", "done"), host_version=version)
    assert [message["role"] for message in request["messages"][-2:]] == roles


@pytest.mark.parametrize(("next_model", "is_sent"), [("gpt-5.1", True), ("grok-4", False)])
def test_reasoning_is_sent_only_to_the_same_family_of_models(next_model, is_sent, tmp_path):
    request = exported(
        tmp_path,
        ':CONFIGURATION {} :MODEL "gpt-5"',
        f":PROVIDER-ITEM {{}} :WIRE-JSON {wire(REASONING)}",
        call("x"),
        output("x", "done"),
        f':CONFIGURATION {{}} :MODEL "{next_model}"',
        dialect="responses",
    )
    assert ("gAAAAAsealed" in json.dumps(request)) == is_sent


@pytest.mark.parametrize(
    ("version", "stored", "sent"), [("0.36.2", None, "{}"), ("0.46.0", "[1", "[1"), ("0.46.1", "[1", "{}")]
)
def test_arguments_are_replaced(version, stored, sent, tmp_path):
    request = exported(tmp_path, call("x", stored), output("x", "done"), host_version=version)
    assert last_call(request)["arguments"] == sent


@pytest.mark.parametrize(("version", "name"), [("0.44", "ac2hlbGwAcnVu"), ("0.45", "t_5_shell__run")])
def test_the_namespace_is_encoded_into_the_name(version, name, tmp_path):
    assert last_call(exported(tmp_path, call("x"), output("x", "done"), host_version=version))["name"] == name


@pytest.mark.parametrize(
    ("options", "dialect"),
    [
        ({}, "chat"),
        ({"provider": "openai"}, "chat"),
        ({"provider": "gemini"}, "chat"),
        ({"provider": "anthropic"}, "anthropic"),
        ({"provider": "anthropic", "dialect": "chat"}, "chat"),
    ],
)
def test_the_provider_chooses_the_dialect(options, dialect, tmp_path):
    path = install(tmp_path, grown())
    (conversation,) = convdoctor.scan(path, **options).conversations
    assert (conversation.dialect, conversation.wedged) == (dialect, False)
    assert ("tool_use_id" in json.dumps(convdoctor.export(path, **options))) == (dialect == "anthropic")
