"""Invented histories, and the files that recorders and tracers make of them."""

import json

import yaml

import convdoctor

OPENAI = "https://api.openai.com/v1/chat/completions"
ORPHAN = "Invalid parameter: messages with role 'tool' must be a response to a preceeding message with 'tool_calls'."
NO_RESULT = (
    "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'."
)


def user(text):
    return {"role": "user", "content": text}


def reply(text):
    return {"role": "assistant", "content": text}


def call(id, arguments='{"city": "Zürich"}'):
    made = {"id": id, "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [made]}


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": "18 °C"}


SOUND = [user("How warm is Zürich?"), call("call_1"), result("call_1"), reply("It is mild."), user("Thanks.")]
ORPHANED = [user("How warm is Zürich?"), reply("Let me see."), result("call_1"), user("Well?")]


def body(messages, model="gpt-4o"):
    return {"model": model, "messages": messages}


def interaction(request, status=400, said=ORPHAN, url=OPENAI):
    """As vcrpy writes it. `request` is a history, a body, or the stored form of one."""
    request = body(request) if isinstance(request, list) else request
    text = json.dumps(request) if isinstance(request, dict) else request
    return {
        "request": {"body": text, "headers": {}, "method": "POST", "uri": url},
        "response": {"body": {"string": said if status != 200 else "{}"}, "headers": {}, "status": {"code": status}},
    }


def cassette(folder, *interactions):
    path = folder / "cassette.yaml"
    path.write_text(yaml.safe_dump({"interactions": list(interactions), "version": 1}), encoding="utf-8")
    return path


def har(messages, status, content):
    request = {
        "method": "POST",
        "url": OPENAI,
        "postData": {"mimeType": "application/json", "text": json.dumps(body(messages))},
    }
    entry = {
        "startedDateTime": "2026-03-01T10:00:00.000Z",
        "request": request,
        "response": {"status": status, "content": content},
    }
    return {"log": {"version": "1.2", "creator": {"name": "a browser", "version": "1"}, "entries": [entry]}}


def generation(input, error=None, output=None, second=0, model="gpt-4o"):
    """An observation as Langfuse exports it."""
    return {
        "id": f"o{second}", "traceId": "t1", "type": "GENERATION", "startTime": f"2026-03-01T10:00:{second:02}.000Z",
        "parentObservationId": None, "level": "ERROR" if error else "DEFAULT", "statusMessage": error,
        "model": model, "input": input, "output": output,
    }  # fmt: skip


def saved(folder, value, name="export.json"):
    path = folder / name
    path.write_text(json.dumps(value, indent=1), encoding="utf-8")
    return path


def alarms(path, **options):
    """The errors and warnings of a scan in which nothing failed."""
    report = convdoctor.scan(path, **options)
    assert not report.failures and report.conversations
    return [finding for finding in report.findings if finding.severity != "note"]


def rules(path, **options):
    return [finding.rule for finding in alarms(path, **options)]


def line_of(finding):
    with open(finding.location.file, encoding="utf-8") as file:
        return file.readlines()[finding.location.line - 1]
