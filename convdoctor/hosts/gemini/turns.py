"""Converts stored messages to the turns of a Gemini request. A call and its result may each be stored twice."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from convdoctor.dialects import GEMINI
from convdoctor.hosts.gemini.log import Origin, StoredMessage
from convdoctor.model.conversation import Damage
from convdoctor.model.edits import Fix, Set
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json, JsonPath, Location, Record, dig

CONTEXT_TAG = "<session_context>"
DEFAULT_TOOL_NAME = "generic_tool"
_UNSENT_PREFIXES = ("/", "?", CONTEXT_TAG, "<hook_context>")
_INTERRUPTED = {"error": "Operation interrupted or cancelled."}


class Turn(Record):
    """A turn in Gemini's own layout, put together from the places where its blocks are stored."""

    __slots__ = ("caller", "interrupted", "origins", "stored")

    def __init__(
        self, role: str, blocks: Sequence[tuple[Json, Origin]], stored: StoredMessage, caller: StoredMessage | None
    ) -> None:
        super().__init__({"role": role, "parts": [block for block, _ in blocks]})
        self.origins = [origin for _, origin in blocks]
        self.stored = stored
        self.caller = caller
        """For a user turn, the reply whose `toolCalls` hold copies of its results. It may be `stored` itself."""
        self.interrupted: Sequence[tuple[int, Json]] = ()
        """The entries of `toolCalls` that have no result, each with the index in this turn where that would be."""

    def locate(self, path: JsonPath = ()) -> Location:
        if len(path) < 2 or not isinstance(path[1], int) or path[1] >= len(self.origins):
            record, message_path = self.stored.origin
            return record.locate(message_path)
        record, block_path = self.origins[path[1]]
        if not isinstance(dig(record.value, block_path), dict):
            return record.locate(block_path)
        if block_path[-2:-1] == ("toolCalls",):  # Such an entry is the call itself, with no `functionCall` around it.
            return record.locate(block_path + path[3:])
        return record.locate(block_path + path[2:])

    def message(self) -> Message:
        message = GEMINI.read(self)
        message.time = self.stored.value.get("timestamp")
        return message


def turn_of(message: Message) -> Turn | None:
    """Return the turn that a message was read from, or None if Gemini CLI makes the message up."""
    record = message.slots[0].record if message.slots else None
    return record if isinstance(record, Turn) else None


def with_interrupted_results(message: Message) -> Message:
    """Add the results that Gemini CLI makes up for the turn's interrupted calls."""
    turn = turn_of(message)
    if not turn or not turn.interrupted:
        return message
    parts = list(message.parts)
    for index, call in reversed(turn.interrupted):
        name = str(call.get("name") or "").strip() or DEFAULT_TOOL_NAME
        parts.insert(index, Part("result", content=_INTERRUPTED, id=str(call.get("id") or ""), name=name))
    return message.with_parts(parts)


def blocks_of(content: Json) -> list[Json]:
    if not content:
        return []
    items = content if isinstance(content, list) else [content]
    return [{"text": item} if isinstance(item, str) else item for item in items]


def text_of(content: Json) -> str:
    return "".join(text for block in blocks_of(content) if isinstance(text := dig(block, ("text",)), str))


def result_blocks(call: dict[str, Json]) -> list[Json]:
    result = call.get("result")
    if result and isinstance(result, str):
        return [{"functionResponse": {"id": call.get("id"), "name": call.get("name"), "response": {"output": result}}}]
    return blocks_of(result)


def content_is_whole(message: StoredMessage) -> bool:
    """Tell whether `content` is the whole reply, so that `toolCalls` adds no call to it."""
    blocks = blocks_of(message.value.get("content"))
    return any(dig(block, ("functionCall",)) or dig(block, ("thought",)) for block in blocks)


def _with_origins(blocks: list[Json], origin: Origin) -> list[tuple[Json, Origin]]:
    record, path = origin
    in_list = isinstance(dig(record.value, path), list)
    return [(block, (record, (*path, index) if in_list else path)) for index, block in enumerate(blocks)]


def _content(message: StoredMessage) -> list[tuple[Json, Origin]]:
    return _with_origins(blocks_of(message.value.get("content")), message.content_origin)


def turns_of(stored: Sequence[StoredMessage], damage: list[Damage]) -> Iterator[Message]:
    """Yield the turns. Calls that share an id are reported in `damage`."""
    reply: StoredMessage | None = None
    following: list[StoredMessage] = []
    for message in stored:
        if message.type == "user":
            following.append(message)
        elif message.type == "gemini":
            yield from _exchange(reply, following, damage)
            reply, following = message, []
    yield from _exchange(reply, following, damage)


def _exchange(reply: StoredMessage | None, following: list[StoredMessage], damage: list[Damage]) -> list[Message]:
    """Return the turn of a reply and the user turns up to the next reply."""
    user_turns = [Turn("user", _content(each), each, reply).message() for each in following if _is_sent(each)]
    if reply is None:
        return user_turns
    if reply.calls:
        _add_results_from_calls(reply, user_turns)
    blocks = _reply_blocks(reply)
    if not blocks:
        return user_turns
    model_turn = Turn("model", blocks, reply, None).message()
    calls = model_turn.of("call")
    if len({call.id for call in calls}) < len(calls):
        damage += _calls_with_shared_ids(calls, user_turns)
    return [model_turn, *user_turns]


def _reply_blocks(reply: StoredMessage) -> list[tuple[Json, Origin]]:
    blocks = _content(reply)
    if not content_is_whole(reply):
        record, path = reply.origin
        for index, call in reply.calls:
            sent = {key: call[key] for key in ("id", "name", "args") if key in call}
            blocks.append(({"functionCall": sent}, (record, (*path, "toolCalls", index))))
    return blocks


def _add_results_from_calls(reply: StoredMessage, user_turns: list[Message]) -> None:
    """Add a turn for the calls that no user turn answers. It follows the first turn with results, or else is first."""
    answered = {result.id for turn in user_turns for result in turn.of("result")}
    if turn := _turn_from_calls(reply, answered):
        first_with_results = next((index for index, each in enumerate(user_turns) if each.of("result")), -1)
        user_turns.insert(first_with_results + 1, turn.message())


def _turn_from_calls(reply: StoredMessage, answered: set[str]) -> Turn | None:
    """Collect the results that are stored only in the reply's `toolCalls`, and the calls that have none."""
    blocks: list[tuple[Json, Origin]] = []
    interrupted = []
    for index, call in reply.calls:
        if str(call.get("id") or "") in answered:
            continue
        if call.get("result"):
            blocks += _with_origins(result_blocks(call), reply.result_origin(index))
        else:
            interrupted.append((len(blocks), call))
    if not blocks and not interrupted:
        return None
    turn = Turn("user", blocks, reply, reply)
    turn.interrupted = interrupted
    return turn


def _calls_with_shared_ids(calls: list[Part], user_turns: list[Message]) -> Iterator[Damage]:
    """Gemini CLI sends one result for each id, so a second call with that id is unanswered, whatever is stored."""
    waiting: dict[str, deque[Part]] = defaultdict(deque)
    for turn in user_turns:
        for result in with_interrupted_results(turn).of("result"):
            waiting[result.id].append(result)
    used_ids: set[str] = set()
    for position, call in enumerate(calls):
        own_result = waiting[call.id].popleft() if waiting[call.id] else None
        if call.id and call.id in used_ids and (location := call.locate()):
            problem = "this call has the id of another in its turn, so Gemini CLI sends it without its result"
            yield Damage("malformed", "fatal", location, problem, _new_id_fix(call, own_result, position))
        used_ids.add(call.id)


def _new_id_fix(call: Part, result: Part | None, position: int) -> Fix:
    stored = [part for part in (call, result) if part and part.slot]
    return Fix("give it and its result a new id", [Set(part, "id", f"{call.id}_{position}") for part in stored])


def _is_sent(message: StoredMessage) -> bool:
    """Tell whether a user message is sent. Commands, stored context and blank prompts are not."""
    blocks = blocks_of(message.value.get("content"))
    if blocks and dig(blocks[0], ("text",)) is None:
        return True
    if text := text_of(blocks).strip():
        return not text.startswith(_UNSENT_PREFIXES)
    return any(dig(block, ("text",)) is None for block in blocks)
