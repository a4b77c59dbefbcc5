"""Recognising that a table holds conversations, although its layout cannot be read."""

from __future__ import annotations

import re
from functools import partial

from convdoctor.formats.thread_keys import is_named, snake_case
from convdoctor.hostkit.json_rows import json_in
from convdoctor.hosts.general.guessing.lookalikes import ASSISTANTS, USERS, dialogue_in, is_dialogue
from convdoctor.hosts.general.unread import program_of
from convdoctor.model.records import Json
from convdoctor.stores.database import Database, Row, Table

_SAMPLE_ROWS = 20
_CONTENT = r"(.*_)?(content|text|body|message|msg|parts|blocks|output|said|utterance)(_json)?|data|payload"
_QUESTION = r"(user_)?(prompt|query|question)|user_(message|input|text)"
_ANSWER = r"((ai|bot|assistant|model|llm)_)?(response|answer|reply|completion)|(ai|bot|assistant)_(message|text)"
_THREAD = r"(conversation|session|thread|chat)_id"
_FROM_USER = r"is_(from_|created_by_)?(user|human|bot|ai|assistant)|from_(user|bot)"
_HISTORY = r"messages|(chat|message|conversation)_history|transcript"
_PARENT = r"(parent|previous)_\w+"
_OF_MESSAGES = r"(.*_)?(messages?|msgs?|turns?|utterances?)"
_OF_CONVERSATIONS = (
    rf"{_OF_MESSAGES}|(.*_)?(chats?|conversations?|transcripts?|checkpoints?)(_(history|histories|logs?))?"
)
_OF_A_MODEL = r"role|(tool|function)_calls?(_id)?|model(_id|_name)?|(\w+_)?tokens|token_count"
_NON_TEXT_TYPE = r"INT|BOOL|TIME|DATE|REAL|FLOAT|DOUBLE|UUID"


def _sample(database: Database, table: Table) -> list[Row]:
    return list(database.rows(table.name, limit=_SAMPLE_ROWS))


def program_in(database: Database, table: Table) -> str | None:
    """Name the program that cannot be read yet, if the first rows hold its messages."""
    columns = [name for name in table.columns if re.fullmatch(f"{_CONTENT}|{_HISTORY}|chat|history", snake_case(name))]
    if not columns:
        return None
    values: list[Json] = []
    for row in database.rows(table.name, columns=columns, limit=_SAMPLE_ROWS):
        for value in map(json_in, row.values()):
            values += value if isinstance(value, list) else [value]
            if table.has("role"):  # The cell may hold only the parts of a message.
                values.append({"role": "", "parts": value})
    return program_of(values)


def _has_column(table: Table, pattern: str) -> bool:
    return any(is_named(pattern, name) for name in table.columns)


def _is_called(table: Table, pattern: str) -> bool:
    return is_named(pattern, table.name.rpartition(".")[2])


def may_hold_conversations(table: Table) -> bool:
    """Judge a table whose rows cannot be seen, by its name and its columns."""
    texts = {name: kind for name, kind in table.columns.items() if not re.search(_NON_TEXT_TYPE, kind)}
    has_content = any(is_named(_CONTENT, name) or re.search("JSON|BYTEA", kind) for name, kind in texts.items())
    if any(is_named(f"{_HISTORY}|tool_calls|checkpoint", name) for name in texts):
        return True
    if _has_column(table, _QUESTION) and _has_column(table, _ANSWER):
        return True
    has_speakers = _has_column(table, "role") and any(is_named("content|text|body|parts", name) for name in texts)
    return has_speakers or (has_content and (_is_called(table, _OF_CONVERSATIONS) or _has_column(table, _THREAD)))


def looks_like_conversations(database: Database, table: Table, in_json: bool, is_alone: bool) -> bool:
    """Tell whether a table that no host reads seems to hold conversations.

    With `in_json`, weaker signs and the JSON in its cells count too. `is_alone` says that no host reads this database,
    so the table cannot be a mere index of messages that were checked.
    """
    if all(re.search(_NON_TEXT_TYPE, kind) for kind in table.columns.values()):
        return False
    rows = _sample(database, table)
    if not rows:
        return False
    cells = {name: [row[name] for row in rows] for name in table.columns}
    if any(map(_names_speakers, cells.values())) and _speakers_are_of_messages(table, is_alone):
        return True
    if _has_columns_of_dialogue(table):
        return True
    if not in_json:
        return False
    return _has_columns_of_model_messages(table) or any(_holds_history(table, *column) for column in cells.items())


def _speakers_are_of_messages(table: Table, is_alone: bool) -> bool:
    """Tell whether a table with a column of speakers holds messages. Their text may be in any column or table."""
    if _has_column(table, _CONTENT) or _is_called(table, _OF_MESSAGES):
        return True
    is_of_people = _has_column(table, "e?mail|(user_?)?name")
    return is_alone and (_has_column(table, _THREAD) or (_has_column(table, _PARENT) and not is_of_people))


def _has_columns_of_dialogue(table: Table) -> bool:
    has = partial(_has_column, table)
    if has(_CONTENT) and has(_FROM_USER):
        return True
    return has(_QUESTION) and has(_ANSWER) and (has(_THREAD) or has(_OF_A_MODEL))


def _has_columns_of_model_messages(table: Table) -> bool:
    """Recognise messages whose speakers are numbers or the program's own names. A chat between people has no model."""
    has_all = all(_has_column(table, pattern) for pattern in (_CONTENT, _THREAD, _OF_A_MODEL))
    return has_all and _is_called(table, _OF_MESSAGES)


def _holds_history(table: Table, column: str, cells: list[object]) -> bool:
    """Tell whether the cells hold a dialogue as JSON, or are binary in a column that is named like a history."""
    values = [json_in(cell) for cell in cells]
    if is_dialogue(values) or any(dialogue_in(value) is not None for value in values):
        return True
    is_binary = any(cell and isinstance(cell, bytes) for cell in cells) and not any(values)
    is_named_like_history = is_named(_HISTORY, column) or (column == "message" and _has_column(table, _THREAD))
    return is_binary and is_named_like_history


def _names_speakers(cells: list[object]) -> bool:
    names = {cell.lower() for cell in cells if isinstance(cell, str) and len(cell) < 20}
    return bool(names & USERS and names & ASSISTANTS)
