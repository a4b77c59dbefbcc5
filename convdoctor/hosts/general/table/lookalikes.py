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
_WORDS = r"(.*_)?(content|text|body|message|msg|parts|blocks|output|said|utterance)(_json)?|data|payload"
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
_NO_MESSAGES = r"INT|BOOL|TIME|DATE|REAL|FLOAT|DOUBLE|UUID"


def _sample(database: Database, table: Table) -> list[Row]:
    return list(database.rows(table.name, limit=_SAMPLE_ROWS))


def program_in(database: Database, table: Table) -> str | None:
    """The program that is not read yet, if the first rows hold its messages."""
    columns = [name for name in table.columns if re.fullmatch(f"{_WORDS}|{_HISTORY}|chat|history", snake_case(name))]
    values: list[Json] = []
    for row in database.rows(table.name, columns=columns, limit=_SAMPLE_ROWS) if columns else ():
        for value in map(json_in, row.values()):
            values += value if isinstance(value, list) else [value]
            values += [{"role": "", "parts": value}] if table.has("role") else []
    return program_of(values)


def _has(table: Table, pattern: str) -> bool:
    return any(is_named(pattern, name) for name in table.columns)


def _is_called(table: Table, pattern: str) -> bool:
    return is_named(pattern, table.name.rpartition(".")[2])


def may_hold_conversations(table: Table) -> bool:
    """Judge a table whose rows cannot be seen, by its name and its columns."""
    texts = {name: kind for name, kind in table.columns.items() if not re.search(_NO_MESSAGES, kind)}
    has_words = any(is_named(_WORDS, name) or re.search("JSON|BYTEA", kind) for name, kind in texts.items())
    if any(is_named(f"{_HISTORY}|tool_calls|checkpoint", name) for name in texts):
        return True
    if _has(table, _QUESTION) and _has(table, _ANSWER):
        return True
    has_speakers = _has(table, "role") and any(is_named("content|text|body|parts", name) for name in texts)
    return has_speakers or (has_words and (_is_called(table, _OF_CONVERSATIONS) or _has(table, _THREAD)))


def looks_like_conversations(database: Database, table: Table, in_json: bool, is_alone: bool) -> bool:
    """By a column of speakers, columns of questions and answers, or with `in_json` the messages in its cells.

    `is_alone` says that no host reads this database, so the table is no index of messages that were checked.
    """
    if all(re.search(_NO_MESSAGES, kind) for kind in table.columns.values()) or not (rows := _sample(database, table)):
        return False

    has, is_of_messages = partial(_has, table), _is_called(table, _OF_MESSAGES)
    cells = {name: [row[name] for row in rows] for name in table.columns}
    has_speakers = any(map(_names_speakers, cells.values()))
    if has(_WORDS) and (has(_FROM_USER) or has_speakers):
        return True
    # What was said may lie in another table, or in a column of any name.
    is_linked = has(_THREAD) or (has(_PARENT) and not has("e?mail|(user_?)?name"))
    if has_speakers and (is_of_messages or (is_alone and is_linked)):
        return True
    if has(_QUESTION) and has(_ANSWER) and (has(_THREAD) or has(_OF_A_MODEL)):
        return True
    # The speakers may be numbers or names of the program's own. A chat between people has no model.
    if in_json and is_of_messages and has(_WORDS) and has(_THREAD) and has(_OF_A_MODEL):
        return True
    for name, column in cells.items() if in_json else ():
        values = [json_in(cell) for cell in column]
        if is_dialogue(values) or any(dialogue_in(value) is not None for value in values):
            return True
        is_encoded = any(cell and isinstance(cell, bytes) for cell in column) and not any(values)
        if is_encoded and (re.fullmatch(_HISTORY, snake_case(name)) or (has(_THREAD) and name == "message")):
            return True
    return False


def _names_speakers(cells: list[object]) -> bool:
    names = {cell.lower() for cell in cells if isinstance(cell, str) and len(cell) < 20}
    return bool(names & USERS and names & ASSISTANTS)
