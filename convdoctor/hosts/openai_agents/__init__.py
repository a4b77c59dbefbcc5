"""The OpenAI Agents SDK's SQLite and SQLAlchemy sessions. Mirrors openai-agents 0.28.0 and 0.3.3.

Each row is a Responses input item, whichever API the model speaks. A branch other than `main` has the id
`SESSION#BRANCH`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from convdoctor.dialects import RESPONSES, detect_dialect
from convdoctor.errors import not_understood as not_understood
from convdoctor.hostkit.column_guessing import column_like as column_like
from convdoctor.hostkit.column_guessing import guess_json_layout as guess_json_layout
from convdoctor.hostkit.host import Unchecked as Unchecked
from convdoctor.hostkit.host import check_mostly_readable
from convdoctor.hostkit.json_rows import decoded_row, unreadable_row
from convdoctor.hostkit.layouts import Layout, SessionTable
from convdoctor.hostkit.tables import Session, TablesHost
from convdoctor.hosts.openai_agents.branches import Branch, History, histories_of
from convdoctor.hosts.openai_agents.sending import ITEMS, conversation_of
from convdoctor.model.changes import Change, Cut, Patch
from convdoctor.model.conversation import Conversation, Damage, Effect
from convdoctor.model.messages import Message, Slot
from convdoctor.options import Options
from convdoctor.stores.database import Database
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads


class OpenAiAgents(TablesHost[History]):
    name = "openai-agents"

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

    def sessions(self, database: Database, layout: Layout, only: Collection[str] | None) -> Iterator[History]:
        for history in self._histories(database, layout, None if only is None else _possible_sessions(only)):
            if only is None or history.id in only:
                yield history

    def _histories(self, database: Database, layout: Layout, sessions: Collection[str] | None) -> Iterator[History]:
        for session in super().sessions(database, layout, sessions):
            yield from histories_of(database, session)

    def read_session(self, session: Session) -> Conversation:
        assert isinstance(session, History)
        items, damage = _items(session)
        readable = sum(map(_is_item, items))
        check_mostly_readable(self, unreadable=len(session.rows) - readable, readable=readable)
        return self._conversation(session, items, damage)

    def _conversation(self, history: History, items: list[Message], damage: list[Damage]) -> Conversation:
        conversation = conversation_of(history.id, items, self.options)
        conversation.damage += damage
        if isinstance(history, Branch):
            conversation.damage += history.unlisted_halves(items)
        conversation.about.secondary = history.id != history.session.id
        conversation.about.host_version, conversation.host_state = self.options.host_version, history
        return conversation

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return self.state_of(conversation).patches(changes)

    def advice(self, conversation: Conversation) -> str:
        return "The Agents SDK reads the session again for every run, so the application needs no restart."


def _possible_sessions(ids: Collection[str]) -> set[str]:
    """Return the sessions that these ids may name, or name branches of. A session's own name may hold a `#`."""
    return {id[:end] for id in ids for end, letter in enumerate(f"{id}#") if letter == "#"}


def _holds_items(database: Database, table: str) -> bool:
    """Others have copied the column names for Chat or Anthropic messages."""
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
            item = ITEMS.decode(record.value, Slot(record, (), ITEMS))
            item.time = row["created_at"]
            items.append(item)
            continue
        effect: Effect = "lossy"
        problem = f"{problem or 'this row holds null'}, so the SDK skips it"
        if record.value is not None:
            effect, problem = "fatal", "this row is JSON but not an item, and the SDK does not skip it"
        damage.append(unreadable_row(record, problem, effect, partial(history.patches, [Cut(record, ())])))
    return items, damage
