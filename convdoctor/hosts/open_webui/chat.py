"""One chat, which has up to three copies of each message: in the tree, in a flat list beside it, and as a row."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.errors import Declined, not_understood
from convdoctor.hostkit.json_rows import edited_cell
from convdoctor.model.changes import Change, ChangeTree, RowPatch, by_record
from convdoctor.model.records import Json, JsonPath, Location, Record, dig
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.syntax.jsontext import try_loads

ROWS_TABLE = "chat_message"
NODES: JsonPath = ("history", "messages")
CURRENT: JsonPath = ("history", "currentId")
_JSON_COLUMNS = ("content", "output", "files", "error")
_TEXT_COLUMNS = {"role": "role", "parentId": "parent_id", "model": "model_id", "contextSummary": "context_summary"}


class Node(Record):
    """A message as the server sees it: its row, if it has one, laid over its node of the tree."""

    __slots__ = ("chat", "id", "row")

    def __init__(self, chat: Chat, id: str, row: Row | None) -> None:
        self.chat = chat
        self.id = id
        self.row = row
        self._value = dict(chat.tree.get(id) or {})
        if row:
            # PostgreSQL's JSON strings come without their quotes.
            self._value.update({key: try_loads(row[key], default=row[key]) for key in _JSON_COLUMNS if key in row})
            self._value.update({key: row[column] for key, column in _TEXT_COLUMNS.items() if row.get(column)})
            self._value.setdefault("timestamp", row.get("created_at"))

    def locate(self, path: JsonPath = ()) -> Location:
        if self.row:
            return RowRecord(self.chat.database, ROWS_TABLE, self.row, None).locate(path)
        return self.chat.record.locate((*NODES, self.id, *path))


class Chat:
    def __init__(self, database: Database, row: Row) -> None:
        self.database = database
        self.id = row["id"]
        self.record = RowRecord(database, "chat", row, try_loads(row["chat"]), "chat")
        self.tree = self._checked_tree()
        rows = self._message_rows()
        self.nodes = {id: Node(self, id, rows.get(id)) for id in {**self.tree, **rows}}
        if not all(_is_readable(node.value) for node in self.nodes.values()):
            raise not_understood(database.name, "one of its messages is not in Open WebUI's layout")
        self.listed_by = {child: id for id, node in self.tree.items() for child in dig(node, ("childrenIds",)) or ()}
        """For each node, the node that lists it among its children."""

    def _checked_tree(self) -> dict[str, Json]:
        value = self.record.value
        if type(value) is not dict or (not dig(value, NODES) and value.get("messages")):
            raise not_understood(self.database.name, "it holds no tree of messages")
        tree = dig(value, NODES) or {}
        if type(tree) is not dict or any(type(node) not in (dict, type(None)) for node in tree.values()):
            raise not_understood(self.database.name, "its tree holds something that is not a message")
        return tree

    def _message_rows(self) -> dict[str, Row]:
        if ROWS_TABLE not in self.database.tables:
            return {}
        rows = self.database.rows(ROWS_TABLE, {"chat_id": self.id})
        return {row["id"].removeprefix(f"{self.id}-"): row for row in rows}

    def parent_of(self, id: str) -> str | None:
        node = self.nodes[id].value
        return node["parentId"] if "parentId" in node else self.listed_by.get(id)

    @property
    def current(self) -> str | None:
        """The node from which the chat continues. If the named one is missing or a stray fragment, the newest leaf."""
        named = dig(self.record.value, CURRENT)
        if type(named) is str and self.tree.get(named) and (self.tree[named].get("role") or named in self.listed_by):
            return named
        parents = set(map(self.parent_of, self.nodes))
        leaves = [id for id, node in self.tree.items() if node and node.get("role") and id not in parents]
        return max(reversed(leaves), key=lambda id: self.tree[id].get("timestamp") or 0, default=None)

    def live_branch(self) -> list[Node]:
        branch: dict[str, Node] = {}
        id = self.current
        while id and id in self.nodes and id not in branch:
            branch[id] = self.nodes[id]
            id = self.parent_of(id)
        return list(branch.values())[::-1]

    def patches(self, changes: Sequence[Change]) -> list[RowPatch]:
        """Make each change in every copy of the message that has the same value at that place."""
        entries = by_record(changes)
        if any(tree.cut or tree.replaced or before or after for tree, before, after in entries.values()):
            raise Declined("convdoctor does not add messages to the chat's tree or remove them from it")
        whole = entries[self.record].tree if self.record in entries else ChangeTree()
        patches = []
        for node, (tree, _, _) in entries.items():
            if isinstance(node, Node):
                self._change_copies(whole, node, tree)
                if node.row and (cells := _changed_cells(node.row, tree)):
                    patches.append(self.database.update(ROWS_TABLE, node.row, cells))
        if whole.edited:
            patches.append(
                self._chat_patch(whole, "the same change in the tree that the page loads" if patches else "")
            )
        return patches

    def _chat_patch(self, tree: ChangeTree, note: str) -> RowPatch:
        row = self.record.row
        cells = {"chat": edited_cell(row["chat"], tree)}
        if "current_message_id" in row and tree.at(CURRENT).replaced:
            cells["current_message_id"] = tree.at(CURRENT).value
        return self.database.update(self.record.table, row, cells, note)

    def _change_copies(self, whole: ChangeTree, node: Node, tree: ChangeTree) -> None:
        """Add a node's changes to those of the chat's JSON, for its copies in the tree and in the flat list."""
        flat = enumerate(self.record.value.get("messages") or ())
        paths: list[JsonPath] = [("messages", index) for index, copy in flat if dig(copy, ("id",)) == node.id]
        for path in [(*NODES, node.id), *paths]:
            copy = dig(self.record.value, path)
            if type(copy) is not dict:
                continue
            for key, change in tree.below.items():
                if copy.get(key) == node.value.get(key) or key == "parentId":
                    whole.at(path).below[key] = change


def _changed_cells(row: Row, tree: ChangeTree) -> Row:
    cells = {column: tree.below[key].value for key, column in _TEXT_COLUMNS.items() if key in tree.below}
    for key in _JSON_COLUMNS:
        if change := tree.below.get(key):
            cells[key] = edited_cell("null" if change.replaced else row[key], change)
    return cells


def _is_readable(node: dict[str, Json]) -> bool:
    def is_list_of(kind: type, value: Json) -> bool:
        return not value or (type(value) is list and all(type(item) is kind for item in value))

    return (
        is_list_of(str, node.get("childrenIds"))
        and is_list_of(dict, node.get("output"))
        and is_list_of(dict, node.get("files"))
        and type(node.get("parentId") or "") is str
        and type(node.get("timestamp") or 0) in (int, float)
    )
