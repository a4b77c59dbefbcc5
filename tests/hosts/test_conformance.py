"""What every built-in host must do alike, checked on its healthy fixture."""

import copy
import pickle
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from convdoctor.model.providers import PROVIDERS
from convdoctor.options import Options
from convdoctor.programs import PROGRAMS
from convdoctor.reading.conversations import one_conversation
from convdoctor.stores.view import View
from tests.helpers.cases import copy_case, read_case, snapshot

HISTORY_KEYS = {
    "anthropic": "messages",
    "chat": "messages",
    "responses": "input",
    "gemini": "contents",
    "bedrock": "messages",
}
KEEP_THEIR_DIALECT = {
    "claude-code", "clawith", "codex", "gemini", "open-webui",
    "recording", "request", "sharegpt", "table", "trace",
}  # fmt: skip
"""Their programs speak one API to every provider, or their stores hold the request as it was sent."""


class Healthy:
    def __init__(self, host, folder):
        case = read_case(f"{host}/healthy")
        self.host = host
        self.folder = folder
        self.store = copy_case(f"{host}/healthy", folder)
        self.options = {"conversation": case.get("conversation"), "at_rest": 0, **case.get("options", {})}

    def scan(self, **options):
        return convdoctor.scan(self.store, **{**self.options, **options})

    def main(self, **options):
        """Return the report of the conversation that `export` prints."""
        return next(each for each in self.scan(**options).conversations if not each.secondary)

    def opened(self):
        with View() as view:
            return one_conversation(view, str(self.store), Options(**self.options)).store.host

    def export(self, **options):
        return convdoctor.export(self.store, **{**self.options, **options})


@pytest.fixture(params=PROGRAMS)
def healthy(request, tmp_path):
    return Healthy(request.param, tmp_path)


def test_it_is_recognised_without_its_name_and_with_it(healthy):
    assert healthy.main(host=None).host == healthy.main(host=healthy.host).host == healthy.host
    assert healthy.export(host=None) == healthy.export(host=healthy.host)


def test_reading_changes_neither_the_store_nor_the_host(healthy):
    before = snapshot(healthy.folder)
    with View() as view:
        host = one_conversation(view, str(healthy.store), Options(**healthy.options)).store.host
        facts = {name: copy.copy(value) for name, value in vars(host).items() if isinstance(value, str | int | set)}
        ids = [conversation.id for conversation in host.read(view)]
        assert {name: vars(host)[name] for name in facts} == facts
        assert ids and set(ids) <= {found for id in ids for found in host.ids(view, id)}
        assert [conversation.id for conversation in host.read(view, ids[:1])] == ids[:1]
        assert list(host.read(view, ["no such conversation"])) == []
    assert snapshot(healthy.folder) == before


@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini", "mistral"])
def test_a_named_provider_gets_a_dialect_that_it_speaks(healthy, provider):
    stored = healthy.main(provider=None).dialect
    report = healthy.main(provider=provider)
    assert report.provider == provider
    if healthy.host in KEEP_THEIR_DIALECT:
        assert report.dialect == stored
    elif spoken := set(healthy.opened().speaks.dialects) & set(PROVIDERS[provider].dialects):
        assert report.dialect in spoken
    else:  # the program reaches that provider through a gateway
        assert report.dialect == "chat"
    assert healthy.export(provider=provider)[HISTORY_KEYS[report.dialect]]


@pytest.mark.parametrize("dialect", HISTORY_KEYS)
def test_a_named_dialect_outranks_the_provider(healthy, dialect):
    assert healthy.main(dialect=dialect, provider="anthropic").dialect == dialect
    assert healthy.export(dialect=dialect)[HISTORY_KEYS[dialect]]


def test_a_named_model_replaces_the_stored_one(healthy):
    assert healthy.main(model="another-model").model == "another-model"


@pytest.mark.parametrize("version", ["0.0.1", "999.0.0", "not a version"])
def test_any_host_version_gives_a_verdict(healthy, version):
    if (healthy.host, version) == ("clawith", "999.0.0"):  # its newer versions read other tables
        with pytest.raises(ConvdoctorError, match="and later send checkpoints"):
            healthy.scan(host_version=version)
        return
    report = healthy.scan(host_version=version)
    assert report.conversations and not report.failures


def test_since_leaves_out_only_what_is_older(healthy):
    everything = healthy.scan(conversation=None).conversations
    recent = healthy.scan(conversation=None, since=datetime(2001, 1, 2, tzinfo=UTC)).conversations
    assert [each.id for each in recent] == [each.id for each in everything]
    future = datetime.now(UTC) + timedelta(days=2)
    left = healthy.scan(conversation=None, since=future).conversations
    assert [each.id for each in left if each.updated and each.updated < future] == []


def seal_most_records(store):
    """Replace all but the first of the stored records with text that looks encrypted."""
    sealed = "gAAAAABsealed-by-another-program"
    if store.is_dir():
        files = sorted(path for path in store.rglob("*") if path.is_file())
        if len(files) == 1:
            seal_most_records(files[0])
        for file in files[2:]:
            file.write_text(sealed)
    elif not store.read_bytes().startswith(b"SQLite"):
        first, *others = store.read_bytes().splitlines(keepends=True)
        store.write_bytes(first + f"{sealed}\n".encode() * max(len(others), 3))
    else:
        seal_cells(store, sealed)


def seal_cells(store, sealed):
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("PRAGMA ignore_check_constraints = ON")
        for (trigger,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            database.execute(f'DROP TRIGGER "{trigger}"')
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE '%fts%'")
        for (table,) in tables.fetchall():
            for _, column, *_ in database.execute(f'PRAGMA table_info("{table}")').fetchall():
                is_encoded = f"""typeof("{column}") = 'blob' OR substr("{column}", 1, 1) IN ('{{', '[')"""
                database.execute(f'UPDATE OR IGNORE "{table}" SET "{column}" = ? WHERE {is_encoded}', [sealed])


PLAIN_TEXT_HOSTS = ("clawith", "hermes", "table")
"""Their messages are plain text in columns, so any text is a message."""


@pytest.mark.parametrize("host", [host for host in PROGRAMS if host not in PLAIN_TEXT_HOSTS])
def test_a_store_that_is_mostly_unreadable_is_neither_clean_nor_emptied(host, tmp_path):
    healthy = Healthy(host, tmp_path)
    seal_most_records(healthy.store)
    before = snapshot(healthy.folder)
    try:
        assert healthy.scan().exit_status(strict=True) != 0
        convdoctor.repair(healthy.store, **healthy.options)
    except ConvdoctorError:
        pass
    assert snapshot(healthy.folder) == before


@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini"])
def test_a_repair_for_a_named_provider_is_undone_without_naming_it_again(healthy, provider):
    before = snapshot(healthy.store.parent)
    options = {**healthy.options, "provider": provider}
    if (
        healthy.host not in ("recording", "trace")
        and convdoctor.repair(healthy.store, simplify=True, **options).written
    ):
        convdoctor.undo(healthy.store)
    assert snapshot(healthy.store.parent) == before


def test_a_host_that_has_read_can_be_sent_to_a_worker(healthy):
    host = healthy.opened()
    with View() as view:
        assert pickle.loads(pickle.dumps(host)).ids(view) == host.ids(view)
