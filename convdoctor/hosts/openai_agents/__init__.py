"""The OpenAI Agents SDK's SQLite and SQLAlchemy sessions. Mirrors openai-agents 0.28.0 and 0.3.3.

Each row is a Responses input item, whichever API the model speaks. A branch other than `main` has the id
`SESSION#BRANCH`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from convdoctor.dialects import RESPONSES, detect_dialect
from convdoctor.dialects.dialect import string
from convdoctor.dialects.responses import Responses
from convdoctor.hostkit.host import check_mostly_readable, version_of
from convdoctor.hostkit.json_rows import decoded_row, unreadable_row
from convdoctor.hostkit.routes import KnownProvider, Route, Speaks
from convdoctor.hostkit.table_layouts import SessionTable, TableLayout
from convdoctor.hostkit.tables import Session, TablesHost
from convdoctor.hostkit.transcript import OnWire, Sending, Step, Transcript
from convdoctor.hosts.openai_agents.branches import Branch, History, histories_of
from convdoctor.hosts.openai_agents.chat_conversion import (
    attach_gemini_signatures,
    for_chat,
    thinking_blocks,
    with_reasoning_keys,
)
from convdoctor.hosts.openai_agents.healing import (
    FAKE_ID,
    drop_open_calls,
    drop_open_calls_of_last_turn,
    drop_private_keys,
    merge_items_with_one_id,
    reused_id_damage,
)
from convdoctor.model.changes import Change, Cut, Patch
from convdoctor.model.conversation import Conversation, Damage, Effect
from convdoctor.model.messages import Message, Slot
from convdoctor.model.records import Json, dig
from convdoctor.options import Options
from convdoctor.stores.database import Database
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads

_HEALS_SINCE = (0, 28)
"""The first version that was seen to heal. 0.3.3 sends what is stored."""
_THROUGH_LITELLM = {name: KnownProvider(name, "chat") for name in ("anthropic", "gemini", "bedrock")}


class _Items(Responses):
    def text_message(self, role: str, text: str) -> Json:
        """Use the one form that the SDK's converter to Chat accepts for any role."""
        return {"role": role, "content": text}


_ITEMS = _Items()


class _State(NamedTuple):
    history: History
    heals: bool
    """The session was written by a version that takes the healing steps."""


class OpenAiAgents(TablesHost[_State]):
    name = "openai-agents"
    speaks = Speaks(("responses", "chat"), _THROUGH_LITELLM)
    sending = (
        Step(drop_private_keys, only=("responses",), is_routine=True),
        Step(drop_open_calls_of_last_turn, is_routine=True),  # They may await approval, which is not stored.
        drop_open_calls,
        Step(merge_items_with_one_id, is_routine=True),  # `reused_id_damage` reports what this loses.
    )

    @classmethod
    def layouts_in(cls, database: Database, options: Options) -> Sequence[SessionTable]:
        return [
            SessionTable(table.name, "session_id", "message_data", "id")
            for table in database.tables.values()
            if table.has("id", "session_id", "message_data", "created_at") and options.table in (None, table.name)
            if options.host or _holds_items(database, table.name)
        ]

    def ids(self, view: View, prefix: str = "") -> list[str]:
        if found := super().ids(view, prefix):
            return found
        database = view.database(self.store)
        found = []
        for layout in self.layouts:
            histories = self._histories(database, layout, _possible_sessions([prefix]))
            found += [history.id for history in histories if history.id.startswith(prefix)]
        return found

    def sessions(self, database: Database, layout: TableLayout, only: Collection[str] | None) -> Iterator[History]:
        for history in self._histories(database, layout, None if only is None else _possible_sessions(only)):
            if only is None or history.id in only:
                yield history

    def _histories(
        self, database: Database, layout: TableLayout, sessions: Collection[str] | None
    ) -> Iterator[History]:
        for session in super().sessions(database, layout, sessions):
            yield from histories_of(database, session)

    def read_session(self, session: Session) -> Conversation:
        assert isinstance(session, History)
        items, damage = _items(session)
        readable = sum(map(_is_item, items))
        check_mostly_readable(self, unreadable=len(session.rows) - readable, readable=readable)
        transcript = self.transcript(session.id)
        transcript.messages = items
        reply = _last_reply_keys(items)
        dialect = transcript.goes_to(self._stored_route(items, reply)).dialect
        if dialect == "chat":
            attach_gemini_signatures(items)
        version = version_of(transcript.version)
        # A version that heals writes `provider_data` on every reply that came over Chat.
        heals = version >= _HEALS_SINCE if version else reply.get("id") != FAKE_ID or "provider_data" in reply
        transcript.state = _State(session, heals)
        if heals:
            transcript.damage += reused_id_damage(items, dialect)
            # An error may show that an older version sent a result without its call after all.
            transcript.behaviour.window_cut = "may-split" if self.options.error and not version else "mended"
        transcript.damage += damage
        if isinstance(session, Branch):
            transcript.damage += session.unlisted_item_damage(items)
        transcript.about.secondary = session.id != session.session.id
        return transcript.conversation()

    def _stored_route(self, items: list[Message], reply: Mapping[str, Json]) -> Route:
        dialect = "chat" if reply.get("id") == FAKE_ID else "responses"
        if dialect == "chat" and self.options.error and any(map(thinking_blocks, items)):
            dialect = "anthropic"  # The error is about the request that LiteLLM made for Claude.
        return Route("", string(dig(reply, ("provider_data", "model"))), dialect)

    def healing_steps(self, transcript: Transcript) -> Sending:
        return self.sending if transcript.state.heals else ()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        route = transcript.route
        if route.dialect == "responses":
            return OnWire(messages, is_grouped=True)
        converted = for_chat(messages, keeps_thinking=route.dialect == "anthropic")
        return (
            with_reasoning_keys(converted, transcript.messages, route) if route.dialect == "chat" else OnWire(converted)
        )

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return self.state_of(conversation).history.patches(changes)

    def advice(self, conversation: Conversation) -> str:
        return "The Agents SDK reads the session again for every run, so the application needs no restart."


def _last_reply_keys(items: list[Message]) -> Mapping[str, Json]:
    """Return the other keys of the last item of a reply that has an id."""
    replies = (item.extra for item in reversed(items) if item.role == "assistant" and item.extra)
    return next((keys for keys in replies if "id" in keys), {})


def _possible_sessions(ids: Collection[str]) -> set[str]:
    """Return the sessions that these ids may name, or name branches of. A session's own name may hold a `#`."""
    return {id[:end] for id in ids for end, letter in enumerate(f"{id}#") if letter == "#"}


def _holds_items(database: Database, table: str) -> bool:
    """Check the rows too, because other programs use the same column names for Chat or Anthropic messages."""
    values = [try_loads(row["message_data"]) for row in database.rows(table, columns=["message_data"], limit=50)]
    return detect_dialect(values) in (None, RESPONSES)


def _is_item(item: Message) -> bool:
    return item.role != "other" or "type" in item.slots[0].value


def _items(history: History) -> tuple[list[Message], list[Damage]]:
    database, table = history.database, history.layout.table
    items, damage = [], []
    for row in history.rows:
        record, problem = decoded_row(database, table, "message_data", row)
        if type(record.value) is dict:
            item = _ITEMS.decode(record.value, Slot(record, (), _ITEMS))
            item.time = row["created_at"]
            items.append(item)
            continue
        effect: Effect = "lossy"
        problem = f"{problem or 'this row holds null'}, so the SDK skips it"
        if record.value is not None:
            effect, problem = "fatal", "this row is JSON but not an item, and the SDK does not skip it"
        damage.append(unreadable_row(record, problem, effect, partial(history.patches, [Cut(record, ())])))
    return items, damage
