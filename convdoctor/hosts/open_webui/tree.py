"""Damage to the tree of a chat, which the browser cannot load or loads in part."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.hosts.open_webui.chat import CURRENT, NODES, Chat, Node
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.conversation import Damage, Effect
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import Json, dig


def tree_damage(chat: Chat, mends_tree: bool) -> Iterator[Damage]:
    """Report the damage. `mends_tree` says that this version rebuilds a damaged node in memory as it loads the chat."""
    branch = chat.live_branch()
    live = {node.id for node in branch}
    for id, node in chat.tree.items():
        if node is None or not (node.get("id") and node.get("role")):
            effect: Effect = "fatal" if id in live else "lossy"
            yield _damaged_node(chat, id, "harmless" if mends_tree else effect)

    if chat.tree and chat.current and chat.current != dig(chat.record.value, CURRENT):
        fix = _fix("point it at the latest message", Put(chat.record, CURRENT, chat.current))
        problem = "the chat's current message is not in its tree"
        yield Damage("dangling", "harmless" if mends_tree else "fatal", chat.record.locate(CURRENT), problem, fix)

    if branch and chat.parent_of(branch[0].id):
        yield _broken_start(chat, branch)


def _damaged_node(chat: Chat, id: str, effect: Effect) -> Damage:
    path = (*NODES, id)
    node = chat.tree[id]
    if node is None:
        fix = _fix("remove it", Cut(chat.record, path))
        return Damage("malformed", effect, chat.record.locate(path), "this node of the chat's tree is null", fix)
    # A root's `parentId` and a leaf's `childrenIds` are empty without being lost.
    lost = {
        key: value
        for key, value in _links(chat, id).items()
        if key not in node or (not node[key] and node[key] != value)
    }
    changes = [Put(chat.record, (*path, key), value) for key, value in lost.items()]
    problem = f"this message has lost its {', '.join(lost)}"
    if effect == "fatal":
        problem += ", so the chat does not load"
    fix = _fix("rebuild them from its key and its parent", *changes)
    return Damage("malformed", effect, chat.record.locate(path), problem, fix)


def _broken_start(chat: Chat, branch: list[Node]) -> Damage:
    """Report a live branch whose first node has a parent. That parent is missing, or is itself on the branch."""
    live = {node.id for node in branch}
    is_cycle = chat.parent_of(branch[0].id) in live
    first = min(branch, key=lambda node: node.value.get("timestamp") or 0) if is_cycle else branch[0]
    parent = chat.listed_by.get(first.id)
    if parent and parent not in live:
        fix = _fix("link it to the message that lists it as a child", Put(first, ("parentId",), parent))
    else:
        fix = _fix("make it the first message", Put(first, ("parentId",), None))
    if is_cycle:
        return Damage("cycle", "lossy", first.locate(), "the parents of this message lead back to it", fix)
    problem = "the parent of this message is missing, so nothing earlier is shown or sent"
    return Damage("dangling", "lossy", first.locate(), problem, fix)


def _fix(description: str, *changes: Change) -> Fix:
    return Fix(description, [Mend(changes=changes)])


def _links(chat: Chat, id: str) -> dict[str, Json]:
    children = [other for other in chat.tree if chat.parent_of(other) == id]
    return {"id": id, "parentId": chat.parent_of(id), "childrenIds": children, "role": role_of(chat, id)}


def role_of(chat: Chat, id: str) -> str:
    """A node that has lost its role gets the one that Open WebUI's own mending gives it."""
    node = chat.nodes[id].value
    parent = chat.nodes.get(chat.parent_of(id) or "")
    if node.get("role"):
        return str(node["role"])
    if parent and parent.value.get("role") in ("user", "assistant"):
        return "assistant" if parent.value["role"] == "user" else "user"
    return "assistant" if node.keys() & {"model", "usage", "done"} else "user"
