"""Writing a real host's store and request into fixtures/, without this machine's names or the host's long texts."""

import json
import os
import platform
import re
import shutil
import socket
import sqlite3
from contextlib import closing

from tests.helpers.cases import FIXTURES

LONGEST, KEPT_AT_EACH_END = 320, 60
_JSON_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_KEYS_KEPT = ("model", "modelId", "messages", "input", "contents")


def is_recording():
    return bool(os.environ.get("RECORD_FIXTURES"))


class Scrubber:
    """Makes the same changes to a store and to the request that was sent for it. Give it the store first."""

    def __init__(self, home):
        self.names = {
            str(home).lstrip("/"): "home/dev",  # opencode also stores it without the first slash
            re.sub(r"\W", "-", str(home)): "-home-dev",  # as agents name a project's folder
            os.environ.get("HOSTS_DIR", "/hosts"): "/hosts",
            platform.release(): "6.1.0",
            socket.gethostname(): "localhost",
        }
        self.shortened = {}
        """The short form of each long text so far, since a request may quote a stored text inside another."""

    def stored(self, text):
        """Scrub text that holds JSON. All that is not scrubbed keeps its bytes."""
        return _JSON_STRING.sub(self._scrub_token, self._renamed(text))

    def sent(self, request):
        """Return the request's model and history. Its system prompt, tools and settings are left out."""
        kept = {key: request[key] for key in _KEYS_KEPT if key in request}
        return json.loads(self.stored(json.dumps(kept, ensure_ascii=False)))

    def cell(self, value):
        if not isinstance(value, str):
            return value
        return self.stored(value) if _holds_json(value) else self._shorten(self._renamed(value))

    def _renamed(self, text):
        for name, replacement in self.names.items():
            text = re.sub(rf"(?:(?<!\w)|(?<=\\n)|(?=\W)){re.escape(name)}(?!\w)", replacement, text)
        return text

    def _scrub_token(self, match):
        if len(match[0]) <= LONGEST:
            return match[0]
        text = json.loads(match[0])
        scrubbed = self.cell(text)
        return match[0] if scrubbed == text else json.dumps(scrubbed, ensure_ascii=False)

    def _shorten(self, text):
        if text in self.shortened:
            return self.shortened[text]
        short = text
        for long in sorted(self.shortened, key=len, reverse=True):
            short = short.replace(long, self.shortened[long])
        is_prose = " " in short  # and not base64
        if len(short) > LONGEST and is_prose:
            short = f"{short[:KEPT_AT_EACH_END]} [cut] {short[-KEPT_AT_EACH_END:]}"
            self.shortened[text] = short
        return short


def _holds_json(text):
    try:
        return isinstance(json.loads(text), dict | list)
    except ValueError:
        return False


def dump_tables(database, tables, scrubber):
    """Return SQL that makes these tables of a SQLite database, with their scrubbed rows."""
    statements = []
    with closing(sqlite3.connect(database)) as connection:
        for table in tables:
            statements.append(_create_table(connection, table))
            for row in connection.execute(f'SELECT * FROM "{table}"').fetchall():
                values = (connection.execute("SELECT quote(?)", [scrubber.cell(cell)]).fetchone()[0] for cell in row)
                statements.append(f'INSERT INTO "{table}" VALUES({",".join(values)})')
    return "".join(f"{statement};\n" for statement in statements)


def _create_table(connection, table):
    """Keep the columns and the key. Checks may need a newer SQLite, and references need the other tables."""
    columns, key = [], {}
    for _, name, kind, is_required, default, place_in_key in connection.execute(f'PRAGMA table_info("{table}")'):
        column = f'"{name}" {kind}'
        if is_required:
            column += " NOT NULL"
        if default is not None:
            column += f" DEFAULT ({default})"
        columns.append(column)
        if place_in_key:
            key[place_in_key] = f'"{name}"'
    if key:
        columns.append(f"PRIMARY KEY ({', '.join(key[place] for place in sorted(key))})")
    return f'CREATE TABLE "{table}" ({", ".join(columns)})'


def save_case(name, files, case, sent):
    """Replace fixtures/`name`. `files` has the text of each of the store's files, by its path in that folder."""
    folder = FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    described = {"case.json": case, "sent.json": sent}
    texts = {path: json.dumps(value, indent=1, ensure_ascii=False) + "\n" for path, value in described.items()}
    for path, text in {**files, **texts}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())
