"""Undoing in a table that has changed since: it has new turns or new tenants, or it is a copy or another database."""

import json
import shutil
from pathlib import Path

import pytest

import convdoctor
from tests.helpers import command
from tests.helpers.cases import make_database, query
from tests.helpers.postgres import running_server
from tests.repairing.test_shared_database import script_for, wedged_in

CALL = json.dumps([{"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}])
OLD = [("user", "Hi"), ("assistant", "Hello"), ("user", "Old 1"), ("user", "Old 2")]
NEW = [("user", "New"), ("assistant", "Done")]


def create(path, constraint="", position="seq int,"):
    columns = f"id text PRIMARY KEY, tenant_id text, conversation_id text, {position} role text, content text"
    return make_database(path, f"CREATE TABLE messages({columns}, tool_calls text, tool_call_id text{constraint})")


def add(store, turns, first=None, tenant="acme", conversation="1"):
    for offset, (role, content, *more) in enumerate(turns):
        row = {"id": f"{tenant}{conversation}{content}", "tenant_id": tenant, "conversation_id": conversation}
        row |= {"role": role, "content": content, **(more[0] if more else {})}
        if first is not None:
            row["seq"] = first + offset
        query(store, f"INSERT INTO messages({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", *row.values())


def texts(store, order="seq"):
    rows = query(store, f"SELECT content FROM messages WHERE tenant_id = 'acme' ORDER BY {order}")
    return [text for (text,) in rows]


def rewound(path, constraint=""):
    store = create(path, constraint)
    add(store, OLD, 1)
    assert command.convdoctor("rewind", store).returncode == 0
    return store


@pytest.mark.parametrize("constraint", ["", ", UNIQUE(tenant_id, conversation_id, seq)"])
@pytest.mark.parametrize("first", [3, 4])
def test_rows_are_not_put_back_among_later_turns(first, constraint, tmp_path):
    store = rewound(tmp_path / "app.db", constraint)
    add(store, NEW, first)
    done = command.convdoctor("undo", store)
    assert done.returncode == 2 and "old and new turns would be mixed" in done.stderr and "isable" not in done.stderr
    assert texts(store) == ["Hi", "Hello", "New", "Done"]


def test_rows_are_put_back_before_later_turns(tmp_path):
    store = rewound(tmp_path / "app.db")
    add(store, NEW, 5)
    convdoctor.undo(store)
    assert texts(store) == [text for _, text in OLD + NEW]


@pytest.mark.parametrize(("first", "status"), [(3, 2), (5, 0)])
def test_positions_are_checked_after_a_redo(first, status, tmp_path):
    store = rewound(tmp_path / "app.db")
    redo = convdoctor.undo(convdoctor.undo(store).run).run
    add(store, NEW, first)
    assert command.convdoctor("undo", redo).returncode == status


@pytest.mark.parametrize(("first", "status"), [(3, 2), (5, 0)])
def test_positions_are_checked_when_another_tenant_has_begun_to_use_the_id(first, status, tmp_path):
    store = rewound(tmp_path / "app.db")
    add(store, OLD, 1, tenant="globex")
    add(store, NEW, first)
    assert command.convdoctor("undo", store).returncode == status


def test_rows_in_the_order_of_insertion_are_not_shuffled(tmp_path):
    store = create(tmp_path / "app.db", position="")
    add(store, OLD)
    command.convdoctor("rewind", store)
    add(store, NEW[:1], tenant="globex", conversation="2")
    assert command.convdoctor("undo", store).returncode == 2 and texts(store, "rowid") == ["Hi", "Hello"]
    query(store, "DELETE FROM messages WHERE tenant_id = 'globex'")
    convdoctor.undo(store)
    assert texts(store, "rowid") == [text for _, text in OLD]


@pytest.mark.parametrize(("provider", "status"), [("mistral", 2), ("openai", 0)])
def test_an_undo_causes_no_error_that_was_never_there(provider, status, tmp_path):
    """Mistral rejects a system message directly after a reply."""
    store = create(tmp_path / "app.db")
    add(store, OLD[:2], 1)
    assert command.convdoctor("rewind", store, "--to", "messages:acme1Hello", "--provider", provider).returncode == 0
    add(store, [("system", "Be brief"), *NEW], 10)
    done = command.convdoctor("undo", store)
    assert done.returncode == status and ("would cause a new error" in done.stderr) == bool(status)


@pytest.mark.parametrize("words", [["--conversation", "acme/1"], ["--conversation", "1"]])
def test_an_id_is_found_after_another_tenant_has_begun_to_use_it(words, tmp_path):
    store = rewound(tmp_path / "app.db")
    add(store, OLD, 1, tenant="globex")
    assert "no repair to undo" in command.convdoctor("undo", store, "--conversation", "globex/1").stderr
    assert command.convdoctor("undo", store, *words).returncode == 0 and len(texts(store)) == 4


def test_an_id_needs_its_tenant_only_while_it_is_shared(tmp_path):
    store = create(tmp_path / "app.db")
    for tenant in ("acme", "globex"):
        add(store, OLD, 1, tenant)
    command.convdoctor("rewind", store, "--conversation", "acme/1")
    assert "2 tenants use this id" in command.convdoctor("undo", store, "--conversation", "1").stderr
    query(store, "DELETE FROM messages WHERE tenant_id = 'globex'")
    assert command.convdoctor("undo", store, "--conversation", "1").returncode == 0 and len(texts(store)) == 4


@pytest.mark.parametrize("is_copied_first", [False, True])
def test_a_copy_is_undone_whether_it_was_made_before_or_after_a_partial_undo(is_copied_first, tmp_path):
    store, volume = make_database(tmp_path / "app.db", script_for(["a", "b", "c"])), tmp_path / "volume"
    for ids in (["a"], ["b", "c"]):
        convdoctor.repair(store, conversation=ids, backup_dir=volume)
    copy = shutil.copy(store, tmp_path / "copy.db")
    convdoctor.undo(store, conversation="b")
    if not is_copied_first:
        shutil.copy(store, copy)
    for wedged in (["b", "c"], ["a", "b", "c"]):
        assert command.convdoctor("undo", volume, "--store", copy).returncode == 0
        assert wedged_in(copy) == wedged


def test_a_list_with_an_unknown_id_does_not_deny_what_was_written(tmp_path):
    store = make_database(tmp_path / "app.db", script_for(["a"]))
    convdoctor.repair(store)
    alone = command.convdoctor("undo", store, "--conversations-from", "-", stdin=b"nope\n")
    assert "Nothing was written" in alone.stderr
    done = command.convdoctor("undo", store, "--conversations-from", "-", stdin=b"a\nnope\n")
    assert done.returncode == 2 and "Nothing was written" not in done.stderr and wedged_in(store) == ["a"]


def test_a_table_that_is_gone_is_named(tmp_path):
    store = rewound(tmp_path / "app.db")
    query(store, "DROP TABLE messages")
    assert "has no table messages" in command.convdoctor("undo", store).stderr


def test_another_cluster_at_the_same_url_is_written_only_on_purpose():
    with running_server("trust") as first, running_server("trust") as second:
        name = first.create(script_for(["a"]))
        assert second.create(script_for(["a"])) == name
        socket = Path(first.folder, "link")
        url = f"postgresql://owner@/{name}?host={socket}"

        def point_at(server):
            socket.unlink(missing_ok=True)
            socket.symlink_to(server.folder)

        point_at(first)
        run = convdoctor.repair(url).run
        ((calls,),) = first.run(name, "SELECT tool_calls FROM messages WHERE id = 2")
        second.run(name, "UPDATE messages SET tool_calls = %s WHERE id = 2", calls)
        point_at(second)
        for words in ([url], [run]):
            done = command.convdoctor("undo", *words)
            assert done.returncode == 2 and "another PostgreSQL database" in done.stderr
            assert f"undo {run} --store URL" in done.stderr and wedged_in(url) == []
        assert command.convdoctor("undo", run, "--store", url).returncode == 0 and wedged_in(url) == ["a"]
        point_at(first)
        assert command.convdoctor("undo", url).returncode == 0 and wedged_in(url) == ["a"]
