"""Open WebUI's database. Mirrors open-webui 0.12.4.

`chat.chat` holds a tree of messages, which the browser loads. Newer versions also keep each message as a row of
`chat_message`, and the server sends those.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from convdoctor.hostkit.healing import drop_open_calls, drop_orphan_results
from convdoctor.hostkit.host import version_of
from convdoctor.hostkit.table_layouts import TableLayout
from convdoctor.hostkit.tables import Session, TablesHost
from convdoctor.hostkit.transcript import OnWire, Step, Transcript
from convdoctor.hostkit.wire_forms import media_behind_results
from convdoctor.hosts.open_webui.chat import ROWS_TABLE, Chat
from convdoctor.hosts.open_webui.sending import drop_blank_text, fill, within_each_reply
from convdoctor.hosts.open_webui.tree import tree_damage
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message
from convdoctor.options import Options
from convdoctor.stores.database import Database
from convdoctor.stores.view import View

_MENDS_TREE_SINCE = (0, 9, 6)
_IMAGES_LABEL = "Here are the images from the tool results above. Please analyze them."
_LAYOUT = TableLayout("chat", {"conversation": "id", "message": "chat", "time": "updated_at"}, order=())


class OpenWebUi(TablesHost[Chat]):
    name = "open-webui"
    owns_database = True
    requires: ClassVar = {"chat": ("id", "user_id", "title", "chat", "created_at", "updated_at")}
    has_reliable_times = True
    # A reply that failed or was stopped leaves these faults, so the steps are routine.
    sending = (
        Step(drop_blank_text, is_routine=True),
        Step(within_each_reply(drop_orphan_results), is_routine=True),
        Step(within_each_reply(drop_open_calls), is_routine=True),
    )

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        """Claim `shared_chat` too, so that no other host judges it. It holds copies that nobody continues."""
        if not database.has_tables(cls.requires, ""):
            return None
        host = cls(database.name, options)
        host.layouts = [_LAYOUT]
        host.tables = [name for name in ("chat", ROWS_TABLE, "shared_chat") if name in database.tables]
        return host

    def read_session(self, session: Session) -> Conversation | None:
        (row,) = session.rows
        if str(row["user_id"]).startswith("shared-"):
            return None
        chat = Chat(session.database, row)
        transcript = self.transcript(session.id)
        fill(transcript, chat)
        version = version_of(transcript.version)
        # The store names no version, but this column was added after the mending.
        mends_tree = version >= _MENDS_TREE_SINCE if version else "current_message_id" in row
        transcript.damage += tree_damage(chat, mends_tree)
        transcript.about.owner = row["user_id"]
        transcript.about.updated = row["updated_at"]
        transcript.state = chat
        return transcript.conversation()

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        return OnWire(media_behind_results(messages, _IMAGES_LABEL), is_grouped=transcript.route.dialect == "chat")

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return self.state_of(conversation).patches(changes)

    def advice(self, conversation: Conversation) -> str:
        return "Reload the chat's page, because a browser that still has the old messages can save them again."
