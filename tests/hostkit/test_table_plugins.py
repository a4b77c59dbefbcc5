"""What a plug-in for a table gets without asking: tenants kept apart, merged patches, and errors that can be traced."""

import json

import pytest

import convdoctor
from convdoctor.errors import Declined, NotUnderstood, UnrecognisedStore
from convdoctor.hostkit import CHAT, Route, RowRecord, SessionTable, TablesHost, View, rewrites
from convdoctor.reading import choices, plugins
from convdoctor.repairing.row_patches import merged_by_row
from tests.helpers import command
from tests.helpers.cases import make_database, query, snapshot

SCHEMA = """
CREATE TABLE entry(uuid text PRIMARY KEY, thread text, seq int, speaker text, txt text);
CREATE TABLE invocation(uuid text PRIMARY KEY, entry text REFERENCES entry, ref text, outcome text);
"""
ROLES = {"customer": "user", "bot": "assistant"}


class Shop(TablesHost):
    """A call and its result share a row of `invocation`."""

    name = "shop"
    layout = SessionTable("entry", session="thread", message="txt", order="seq")
    requires = {"invocation": ["ref", "outcome"]}  # noqa: RUF012

    def read_session(self, session):
        transcript, database = self.transcript(session.id), session.database
        transcript.goes_to(Route("openai", "gpt-4o", "chat"))
        for row in session.rows:
            value = {"role": ROLES[row["speaker"]], "content": row["txt"]}
            call = database.first("invocation", {"entry": row["uuid"]})
            if call:
                function = {"name": "f", "arguments": "{}"}
                value["tool_calls"] = [{"id": call["ref"], "type": "function", "function": function}]
            transcript.messages.append(CHAT.read(RowRecord(database, "entry", row, value)))
            if call and call["outcome"]:
                result = {"role": "tool", "tool_call_id": call["ref"], "content": call["outcome"]}
                transcript.messages.append(CHAT.read(RowRecord(database, "invocation", call, result)))
        return transcript.conversation()

    def write(self, view, conversation, changes):
        database, patches = view.database(self.store), []
        for record, new, before, after in rewrites(changes):
            if before or after:
                raise Declined("nothing can be added")
            if record.table == "invocation":
                cells = {"ref": new["tool_call_id"]} if new else {"outcome": None}
                patches.append(database.update("invocation", record.row, cells))
                continue
            if record.row["txt"] == "odd":
                raise KeyError("odd")
            call = database.first("invocation", {"entry": record.row["uuid"]})
            if new and new.get("tool_calls"):
                patches.append(database.update("invocation", call, {"ref": new["tool_calls"][0]["id"]}))
                continue
            patches.append(database.delete("invocation", call, "its call is removed"))
            if new:
                patches.append(database.update("entry", record.row, {"txt": new["content"]}))
            else:
                patches.append(database.delete("entry", record.row))
        return patches


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    for module in (plugins, choices):
        monkeypatch.setattr(module, "entry_points", lambda: {"shop": None})
    monkeypatch.setattr(plugins, "load", lambda name: plugins.Plugin(name, "shop", Shop))


def thread(id, ref="c1", outcome="'Found it.'", key=None, first=1):
    key = key or id
    return f"""INSERT INTO entry(uuid, thread, seq, speaker, txt) VALUES
        ('{key}1', '{id}', {first}, 'customer', 'Look.'), ('{key}2', '{id}', {first + 1}, 'bot', NULL),
        ('{key}3', '{id}', {first + 2}, 'customer', 'Well?');
        INSERT INTO invocation VALUES ('{key}', '{key}2', '{ref}', {outcome});"""


def ids_in(store, **options):
    return [conversation.id for conversation in convdoctor.scan(store, **options).conversations]


def shared(path, column, first=1, other="42"):
    script = SCHEMA + thread("42", key="a") + thread(other, key="g", first=first)
    return make_database(
        path, f"{script} ALTER TABLE entry ADD {column}; UPDATE entry SET {column} = substr(uuid, 1, 1)"
    )


@pytest.mark.parametrize("column", ["tenant_id", "shop_id"])
def test_tenants_that_share_an_id_are_kept_apart(column, tmp_path):
    assert ids_in(shared(tmp_path / "shared.db", column)) == ["a/42", "g/42"]
    assert ids_in(shared(tmp_path / "own.db", column, other="43")) == ["42", "43"]


def test_a_column_that_may_name_tenants_is_never_ignored(tmp_path):
    store = shared(tmp_path / "shop.db", "shop_id", first=7)
    with pytest.raises(NotUnderstood, match="--host shop --table entry --column author=shop_id"):
        convdoctor.scan(store)
    assert ids_in(store, host="shop", table="entry", columns={"author": "shop_id"}) == ["42"]
    assert ids_in(store, host="shop", table="entry", columns={"tenant": "shop_id"}) == ["a/42", "g/42"]


def test_a_plugin_can_name_its_tenants_or_have_none(tmp_path, monkeypatch):
    store = shared(tmp_path / "shop.db", "brand", first=7)
    monkeypatch.setattr(Shop, "layout", Shop.layout._replace(tenant="brand"))
    assert ids_in(store) == ["a/42", "g/42"]
    monkeypatch.setattr(Shop, "may_have_tenants", False)
    assert ids_in(store) == ["42"]


@pytest.mark.parametrize(("ref", "options"), [("c" * 80, {}), ("c1", {"record": "c1", "conversation": "a"})])
def test_two_patches_of_one_row_are_written_as_one(ref, options, tmp_path):
    store = make_database(tmp_path / "shop.db", SCHEMA + thread("a", ref) + thread("b", "c2"))
    before = snapshot(tmp_path)
    result = convdoctor.repair(store, **options)
    assert result.written and result.exit_status() == 0
    assert ref not in [found for (found,) in query(store, "SELECT ref FROM invocation")]
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


def test_patches_are_merged_unless_they_conflict_or_follow_each_other(tmp_path):
    with View() as view:
        database = view.database(make_database(tmp_path / "shop.db", SCHEMA + thread("a")))
        row = database.first("invocation")
        renamed = database.update("invocation", row, {"ref": "x"})
        (both,) = merged_by_row(view, [renamed, database.update("invocation", row, {"outcome": "y"})])
        assert (both.before, both.after) == (row, row | {"ref": "x", "outcome": "y"})
        in_turn = [renamed, database.update("invocation", renamed.after, {"ref": "z"})]
        assert merged_by_row(view, in_turn) == in_turn
        for other in (database.update("invocation", row, {"ref": "z"}), database.delete("invocation", row)):
            with pytest.raises(Declined):
                merged_by_row(view, [renamed, other])


@pytest.mark.parametrize(("referred", "wedged"), [("a2", ["a"]), ("a1", []), ("long gone", [])])
def test_a_foreign_key_holds_back_only_its_conversation(referred, wedged, tmp_path):
    feedback = f"CREATE TABLE stars(entry REFERENCES Entry ON DELETE CASCADE); INSERT INTO stars VALUES ('{referred}')"
    store = make_database(tmp_path / "shop.db", SCHEMA + "".join(thread(id, outcome="NULL") for id in "ab") + feedback)
    result = convdoctor.repair(store, quarantine=True)
    assert result.written and result.exit_status() == 2 * len(wedged)
    assert all("a row of stars refers to a row of entry" in failure.cause for failure in result.failures)
    assert [conversation.id for conversation in convdoctor.scan(store).wedged] == wedged
    assert query(store, "SELECT * FROM stars") == [(referred,)]


@pytest.mark.parametrize("debug", ["", "1"])
def test_an_odd_row_refuses_only_its_conversation(debug, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CONVDOCTOR_DEBUG", debug)
    odd = "UPDATE entry SET speaker = 'agent' WHERE uuid = 'a3'"
    report = convdoctor.scan(make_database(tmp_path / "shop.db", SCHEMA + thread("a") + thread("b") + odd))
    assert [conversation.id for conversation in report.conversations] == ["b"]
    assert "conversation a was not checked: the plug-in shop failed (KeyError: 'agent')" in str(report.failures[0])
    assert ("in read_session" in capsys.readouterr().err) == bool(debug)


def test_an_exception_in_write_holds_back_only_its_conversation(tmp_path):
    script = SCHEMA + "".join(thread(id, outcome="NULL") for id in "ab")
    store = make_database(tmp_path / "shop.db", script + "UPDATE entry SET txt = 'odd' WHERE uuid = 'a2'")
    held, _ = convdoctor.repair(store).conversations
    assert "the plug-in shop failed (KeyError: 'odd')" in held.declined[0]
    assert [conversation.id for conversation in convdoctor.scan(store).wedged] == ["a"]


def test_naming_the_host_names_what_the_database_lacks(tmp_path):
    store = make_database(tmp_path / "shop.db", SCHEMA.replace("outcome", "output") + thread("a"))
    with pytest.raises(UnrecognisedStore, match=r"lacks the column invocation\.outcome"):
        convdoctor.export(store, host="shop")


@pytest.mark.parametrize(("words", "is_removed"), [([], False), (["--quarantine"], True)])
def test_the_diff_mentions_an_emptied_message_only_if_one_is_removed(words, is_removed, tmp_path):
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turns = [("user", "Look.", None), ("assistant", None, json.dumps([call])), ("user", "Well?", None)]
    columns = "id integer PRIMARY KEY, role text, content text, tool_calls text, tool_call_id text"
    store = make_database(tmp_path / "app.db", f"CREATE TABLE messages({columns})")
    for turn in turns:
        query(store, "INSERT INTO messages(role, content, tool_calls) VALUES (?, ?, ?)", *turn)
    done = command.convdoctor("repair", store, "-v", *words)
    assert done.returncode == 0 and len(query(store, "SELECT * FROM messages")) == 3 - is_removed
    assert ("leaves empty is removed" in done.stdout) == is_removed
