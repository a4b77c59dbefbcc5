"""Real programs send what `export` prints, and resume a store that was repaired.

They are Mastra, Continue CLI, nanobot, llm, gptme, and LangChain with its messages in a file.
With RECORD_FIXTURES=1, this rewrites their fixtures.
"""

import json
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache

import pytest

import convdoctor
from tests.helpers import pictures
from tests.helpers.cases import FIXTURES, query
from tests.hosts.frameworks.installed import assert_cured_and_undone, driver, errors_in, version_in
from tests.hosts.frameworks.recording import NEXT_PROMPT, PROMPT, Recording
from tests.hosts.frameworks.scenarios import MODELS
from tests.provider import BEFORE_CALL, THOUGHT, Provider, Reply, accept_all, call, strictly
from tests.recorded.saving import is_recording, save_case

LONG_ID = "functions.look_up:0-" + "5e" * 32
ECHO = {"command": "echo The kiln is free."}
PICTURE = pictures.encoded(pictures.blank())


@dataclass
class Program:
    host: str
    variable: str
    driver: str
    package: str
    store: str
    tool: str = "look_up"
    arguments: dict = field(default_factory=dict)
    tables: tuple[str, ...] = ()
    case: dict = field(default_factory=dict)
    """More keys for the case.json of a recording."""


MASTRA = Program("mastra", "MASTRA_DIR", "mastra.mjs", "@mastra/core", "mastra.db", tables=("mastra_messages",))
CONTINUE = Program("continue-cli", "CONTINUE_CLI_DIR", "continue_cli.mjs", "@continuedev/cli", "sessions", "Bash", ECHO)
NANOBOT = Program(
    "nanobot", "NANOBOT_DIR", "nanobot_turns.py", "nanobot-ai", f"sessions/{'0' * 32}/sessions.sqlite3", "exec", ECHO,
    ("storage_meta", "sessions", "messages"), {"beside_prompt": [r"\s*\[Runtime Context.*"]},
)  # fmt: skip
LLM = Program(
    "llm", "LLM_DIR", "llm_turns.py", "llm", "logs.db",
    tables=("_llm_migrations", "threads", "turns", "messages", "parts", "fragments"),
)  # fmt: skip
LANGCHAIN = Program("langchain-json", "LANGCHAIN_DIR", "langchain_turns.py", "langchain-core", "messages.json")
GPTME = Program("gptme", "GPTME_DIR", "gptme_turns.py", "gptme", "logs/kiln/conversation.jsonl", "shell", ECHO)


@pytest.fixture
def provider():
    with Provider(strictly, turns_have_tools=True) as provider:
        yield provider


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    with ExitStack() as stack:
        yield cache(lambda *named: stack.enter_context(driver(*named, tmp_path_factory.mktemp("home"))))


class Session:
    """One conversation of a real program."""

    def __init__(self, program, api, start, provider, folder):
        self.program, self.api, self.provider = program, api, provider
        self.run = start(program.variable, program.driver)
        self.folder, self.address = folder, folder / program.store
        self.origin = f"host-written ({program.package} {version_in(program.variable, program.package)})"
        # Only nanobot's store does not name the model.
        self.options = {"provider": "anthropic"} if (program, api) == (NANOBOT, "anthropic") else {}

    @property
    def store(self):
        return next(self.address.glob("*-*.json")) if self.address.is_dir() else self.address

    def ask(self, prompt, **more):
        return self.run(self.provider, self.address, prompt, api=self.api, model=MODELS[self.api], **more)

    def begin(self, *calls, **more):
        """Run a first turn, in which the provider makes these calls and accepts whatever it is sent."""
        self.provider.use(accept_all)
        thought = THOUGHT if self.api != "chat" else ""
        self.provider.script = [Reply(BEFORE_CALL, calls, thought), Reply("Yes.", thought=thought)]
        assert self.ask(PROMPT, **more) == "ok"
        self.provider.use(strictly)

    def call(self, id, tool=None):
        return call(id, tool or self.program.tool, **self.program.arguments)

    def recording(self, name, **case):
        case = {"origin": self.origin, **({"options": self.options} if self.options else {}), **case}
        recording = Recording(f"{self.program.host}/{name}", self.store, self.program.tables, **case)
        if self.program.tables:  # A dump is loaded into a file with this ending.
            recording.case["store"] = f"{self.store.stem}.db"
        recording.scrubber.names[str(self.folder).lstrip("/")] = "home/dev"
        recording.files = {path: text.replace(str(self.folder), "/home/dev") for path, text in recording.files.items()}
        return recording

    def save(self, name, **case):
        """Keep the store as a fixture that has no recorded request."""
        if is_recording():
            recording = self.recording(name, **case)
            del recording.case["prompt"]
            save_case(recording.name, recording.files, recording.case, {})
            (FIXTURES / recording.name / "sent.json").unlink()


@pytest.fixture
def session(start, provider, tmp_path):
    return lambda program, api: Session(program, api, start, provider, tmp_path)


RECORDINGS = [
    (MASTRA, "chat", {"picture": PICTURE}),
    (MASTRA, "anthropic", {"picture": PICTURE}),
    (CONTINUE, "chat", {}),
    (CONTINUE, "anthropic", {}),
    (NANOBOT, "chat", {}),
    (NANOBOT, "anthropic", {}),
    (LLM, "chat", {"fragment": "The kiln has three shelves."}),
    (LANGCHAIN, "chat", {}),
    (LANGCHAIN, "anthropic", {"picture": PICTURE}),
    (GPTME, "chat", {}),
    (GPTME, "anthropic", {}),
    (GPTME, "responses", {}),
]


def name_of(value):
    return value if isinstance(value, str) else getattr(value, "host", getattr(value, "__name__", ""))


@pytest.mark.parametrize(("program", "api", "more"), RECORDINGS, ids=name_of)
def test_the_program_sends_what_is_exported(program, api, more, session, provider):
    real = session(program, api)
    real.begin(real.call("call_01"), real.call("call_02"), **more)
    if api == "chat":
        real.save("healthy")
    recording = real.recording(f"recorded-{api}", **program.case)
    assert real.ask(NEXT_PROMPT) == "ok"
    recording.check(provider.turns[0].body)


def with_picture(real):
    real.begin(real.call("call_01"), picture=PICTURE)


def with_odd_tools(real):
    real.begin(real.call("call_01", "fail"), real.call("call_02", "count"), real.call("call_03", "say_nothing"))


def with_cut_arguments(real):
    real.begin(("call_01", real.program.tool, '{"command": "ec'))


def with_foreign_id(real):
    real.begin(real.call("functions.look_up:0"))


def awaiting_approval(real):
    real.begin(real.call("call_01", "ask_first"))
    real.provider.script = []  # The turn stopped before its last reply.


ORDINARY = [
    *((MASTRA, api, with_odd_tools) for api in ("chat", "responses", "anthropic", "gemini")),
    (MASTRA, "chat", awaiting_approval),
    (MASTRA, "anthropic", with_foreign_id),
    (NANOBOT, "anthropic", with_foreign_id),
    (NANOBOT, "chat", with_picture),
    (LLM, "responses", with_picture),
    *((program, "chat", with_cut_arguments) for program in (MASTRA, CONTINUE, NANOBOT, GPTME)),
]


@pytest.mark.parametrize(("program", "api", "begin"), ORDINARY, ids=name_of)
def test_a_store_that_works_has_no_error(program, api, begin, session):
    real = session(program, api)
    begin(real)
    report = convdoctor.scan(real.store, at_rest=0, **real.options)
    assert not report.failures and report.exit_status(strict=begin is not with_cut_arguments) == 0, report.findings
    assert real.ask(NEXT_PROMPT) == "ok"


def long_call_id(real):
    real.begin(real.call(LONG_ID), real.call("call_02"))
    return "invalid-tool-call-id"


def bad_tool_name(real):
    real.begin(real.call("call_01", "kiln.look up"))
    return "invalid-tool-name"


def changed_key(real):
    real.begin(real.call("call_01"))
    real.provider.change_key()
    return "invalid-thinking-signature"


def broken_picture(real):
    real.begin(real.call("call_01"), picture=PICTURE[:40])
    return "corrupt-image"


def lost_result(real):
    real.begin(real.call("call_01"), real.call("call_02"))
    document = json.loads(real.store.read_bytes())
    del document["history"][1]["toolCallStates"][0], document["history"][2:]
    real.store.write_text(json.dumps(document, indent=2))
    real.origin += ", then edited"
    return "missing-tool-result"


WEDGES = [
    (MASTRA, "chat", long_call_id),
    (MASTRA, "anthropic", changed_key),
    (MASTRA, "anthropic", broken_picture),
    (CONTINUE, "chat", long_call_id),
    (CONTINUE, "anthropic", long_call_id),
    (CONTINUE, "chat", bad_tool_name),
    (CONTINUE, "chat", lost_result),
    (NANOBOT, "chat", long_call_id),
    (NANOBOT, "chat", bad_tool_name),
    (NANOBOT, "anthropic", changed_key),
    (LANGCHAIN, "chat", long_call_id),
    (LANGCHAIN, "anthropic", changed_key),
    (LLM, "chat", long_call_id),
    (GPTME, "chat", long_call_id),
]


def is_rejected(real):
    real.provider.use(strictly)
    real.ask("Any news?")
    return bool(real.provider.turns[-1].error)


@pytest.mark.parametrize(("program", "api", "wedge"), WEDGES, ids=name_of)
def test_the_program_resumes_a_repaired_store(program, api, wedge, session, provider):
    real = session(program, api)
    rule = wedge(real)
    assert is_rejected(real)
    # The first provider replied after the fault, so the store alone may not show it.
    real.options = options = {**real.options, "error": provider.turns[-1].error}
    assert errors_in(real.store, at_rest=0, **options) == {rule}
    is_only_read = program in (LLM, GPTME)
    real.save(
        wedge.__name__.replace("_", "-") + f"-{api}", errors=[rule], **({"declined": True} if is_only_read else {})
    )
    repaired = convdoctor.repair(real.store, at_rest=0, force=True, **options)
    if is_only_read:
        assert not repaired.written
        return
    assert repaired.exit_status() == 0
    convdoctor.undo(real.store, force=True)
    assert is_rejected(real)
    assert convdoctor.repair(real.store, at_rest=0, force=True, **options).exit_status() == 0
    # No second copy of the old id is left.
    stored = query(real.store, f"SELECT * FROM {program.tables[-1]}") if program.tables else real.store.read_text()
    assert LONG_ID not in str(stored)
    assert not is_rejected(real)
    assert PROMPT in json.dumps(provider.turns[-1].body, ensure_ascii=False)


@pytest.mark.parametrize("form", ["messages_to_dict", "dumps", "thread"])
@pytest.mark.parametrize(("lost", "rule"), [(1, "orphan-tool-result"), (2, "missing-tool-result")])
def test_langchain_loads_the_messages_that_a_repair_makes(form, lost, rule, session):
    real = session(LANGCHAIN, "chat")
    real.begin(real.call("call_01"), form=form)
    document = json.loads(real.store.read_bytes())
    del (document["values"]["messages"] if form == "thread" else document)[lost]
    real.store.write_text(json.dumps(document))
    assert_cured_and_undone(lambda prompt: real.ask(prompt, form=form), real.store, rule, force=True)
