"""Each real framework still sends what `export` prints. With RECORD_FIXTURES=1, this rewrites the recordings."""

import json
import re
from contextlib import ExitStack
from functools import cache

import pytest

from tests.helpers import pictures
from tests.helpers.cases import make_database, query
from tests.helpers.postgres import PASSWORD
from tests.hosts.frameworks.installed import driver, version_in
from tests.hosts.frameworks.recording import NEXT_PROMPT, PROMPT, Recording
from tests.hosts.frameworks.scenarios import CALL_IDS, KNOWN_FAULTS, LANGCHAIN_JS, MODELS, SCENARIOS
from tests.provider import BEFORE_CALL, THOUGHT, Provider, Reply, Response, accept_all, call, strictly

ATTACHMENTS = {"picture": pictures.blank(), "pdf": pictures.packed_pdf(1)}


class EncryptingOnRequest(Provider):
    """Encrypt reasoning only for a request that asks for it, since the AI SDK's store shows its mode that way."""

    def respond(self, request, verdict):
        response = super().respond(request, verdict)
        if request.dialect != "responses" or "reasoning.encrypted_content" in request.body.get("include", ()):
            return response
        text = response.body if isinstance(response.body, str) else b"".join(response.body).decode()
        return Response(response.status, re.sub(r', "encrypted_content": "[^"]*"', "", text), response.headers)


@pytest.fixture
def provider():
    with EncryptingOnRequest(strictly) as provider:
        yield provider


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Start each driver only once, since importing a framework takes seconds."""
    with ExitStack() as stack:
        yield cache(lambda *named: stack.enter_context(driver(*named, tmp_path_factory.mktemp("home"))))


def first_replies(scenario):
    id = scenario.call_id or CALL_IDS.get(scenario.api, "call_0")
    calls = [call(f"{id}1", "look_up"), call(f"{id}2", "look_up")]
    thought = THOUGHT if scenario.reasons else ""
    is_redacted = scenario.reasons and scenario.api == "anthropic"
    return [Reply(BEFORE_CALL, calls, thought, has_opaque_reasoning=is_redacted), Reply("Yes.", thought=thought)]


def copy_to_sqlite(server, database, store):
    """Copy LangChain.js's table, because it writes only to PostgreSQL."""
    columns = "id INTEGER PRIMARY KEY, session_id VARCHAR(255) NOT NULL, message JSON NOT NULL"
    make_database(store, f"CREATE TABLE n8n_chat_histories ({columns})")
    for id, session, message in server.run(database, "SELECT * FROM n8n_chat_histories"):
        query(store, "INSERT INTO n8n_chat_histories VALUES (?, ?, ?)", id, session, json.dumps(message))


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_the_framework_sends_what_is_exported(scenario, start, provider, tmp_path, request):
    framework = scenario.framework
    run = start(framework.variable, framework.driver)
    store = address = tmp_path / framework.store
    if framework is LANGCHAIN_JS:
        server = request.getfixturevalue("server")
        database = server.create("SELECT 1")
        address = {"host": str(server.folder), "user": "owner", "password": PASSWORD, "database": database}

    def ask(prompt, api, **files):
        settings = {"api": api, "model": scenario.model or MODELS[api], **framework.settings, **scenario.settings}
        return run(provider, address, prompt, **settings, **files)

    provider.script = first_replies(scenario)
    files = {kind: pictures.encoded(ATTACHMENTS[kind]) for kind in scenario.attachments}
    assert ask(PROMPT, scenario.api, **files) == "ok"
    origin = f"host-written ({framework.package} {version_in(framework.variable, framework.package)})"
    if framework is LANGCHAIN_JS:
        copy_to_sqlite(server, database, store)
        origin += ", copied from PostgreSQL"
    if scenario.damage:
        scenario.damage(store)
        origin += ", then edited"
    known = {"known_fault": KNOWN_FAULTS[scenario.name]} if scenario.name in KNOWN_FAULTS else {}
    recording = Recording(scenario.name, store, framework.tables, origin=origin, **scenario.case, **known)
    provider.use(accept_all if "errors" in scenario.case else strictly)
    assert ask(NEXT_PROMPT, scenario.resumed_api or scenario.api) == "ok"
    recording.check(provider.turns[-1].body)
