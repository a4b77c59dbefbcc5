"""A PostgreSQL server of the tests' own, which listens only on a socket in a private folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import quote

import pytest

PASSWORD = "s3cr@t/pa:ss#word"


def _programs():
    on_path = [Path(found).parent for found in [shutil.which("initdb")] if found]
    return next(iter([*on_path, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]), None)


class Server:
    def __init__(self, folder):
        self.folder, self._numbers = folder, count()

    def url(self, database, user="owner", password=PASSWORD, driver=""):
        secret = f":{quote(password, safe='')}" if password else ""
        return f"postgresql{driver}://{user}{secret}@/{database}?host={self.folder}"

    def connect(self, database):
        import psycopg

        return psycopg.connect(host=self.folder, user="owner", password=PASSWORD, dbname=database, autocommit=True)

    def run(self, database, sql, *parameters):
        with self.connect(database) as connection:
            cursor = connection.execute(sql, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def create(self, script):
        name = f"test{next(self._numbers)}"
        self.run("postgres", f"CREATE DATABASE {name}")
        self.run(name, script)
        return name

    def snapshot(self, database):
        """Every row, constraint and identity setting."""
        own = "relkind = 'r' AND relnamespace::regnamespace::text !~ '^(pg_|information_schema)'"
        with self.connect(database) as connection:
            tables = [name for (name,) in connection.execute(f"SELECT oid::regclass::text FROM pg_class WHERE {own}")]
            queries = {name: f"SELECT t::text FROM {name} t" for name in tables} | {
                "constraints": "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f'",
                "identities": "SELECT attname, attidentity FROM pg_attribute WHERE attidentity <> ''",
            }
            return {name: sorted(connection.execute(sql)) for name, sql in queries.items()}


@contextmanager
def running_server(authentication="scram-sha-256"):
    pytest.importorskip("psycopg", reason="psycopg is not installed (the extra `postgres`)")
    programs = _programs()
    if programs is None or os.name == "nt":
        pytest.skip("no PostgreSQL server is installed (initdb was not found)")
    # The server refuses to run as root. Its folder is not pytest's, since a socket's path must be short.
    user = "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="pg-") as folder:
        data, secret = Path(folder, "data"), Path(folder, "password")
        secret.write_text(PASSWORD)
        for path in (folder, secret) if user else ():
            shutil.chown(path, user)

        def run(program, *words):
            subprocess.run([programs / program, "-D", data, *words], user=user, cwd=folder, check=True, timeout=120)

        run("initdb", "-U", "owner", "-A", authentication, f"--pwfile={secret}", "-E", "UTF8", "--no-locale", "-N")
        settings = f"-c listen_addresses='' -k {folder} -c fsync=off -c timezone=Asia/Tokyo"
        run("pg_ctl", "-w", "-l", Path(folder, "log"), "-o", settings, "start")
        try:
            yield Server(folder)
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")
