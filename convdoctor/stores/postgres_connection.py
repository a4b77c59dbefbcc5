"""Reaching a PostgreSQL server. The password travels apart from the URL, so that no error can quote it."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import unquote

from convdoctor.errors import UnreadableStore
from convdoctor.stores.addresses import address_of, is_keyword_string

if TYPE_CHECKING:
    import psycopg

Connection: TypeAlias = "psycopg.Connection[tuple[Any, ...]]"

LOCK_SECONDS = 5
_CONNECT_SECONDS = 10
# Cells are compared as text between a repair and its undo, so their form must not depend on the user's settings.
_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "synchronous_commit": "on",
    "jit": "off",  # compiling takes longer than any of these queries
}
_IDLE_WRITER_SECONDS = 120
"""The server ends a repair that holds locks and has been silent for this long, as after a lost connection."""
_PRISMA_OPTIONS = {
    "pgbouncer", "schema", "connection_limit", "pool_timeout", "socket_timeout", "sslaccept",
    "max_connection_lifetime", "max_idle_connection_lifetime",
}  # fmt: skip
"""Every schema is read whatever `schema` says, since other libraries of an application keep their tables elsewhere."""
_DRIVER_OPTIONS = {
    *_PRISMA_OPTIONS, "async_fallback", "prepared_statement_cache_size", "statement_cache_size",
    "search_path", "pool_max_conns", "pool_min_conns",
}  # fmt: skip


def parameters_of(url: str) -> dict[str, str]:
    """Convert a URL to libpq's keywords. It may have a driver, SQLAlchemy's or Prisma's options, and no escapes."""
    from psycopg.conninfo import conninfo_to_dict

    if is_keyword_string(url):
        return {key: str(value) for key, value in conninfo_to_dict(url).items()}
    address, _, query = address_of(url).partition("?")
    found = {}
    if user := re.match(r"postgresql://([^/]*)@", address):
        found["user"], address = unquote(user[1]), "postgresql://" + address[user.end() :]
        bare = re.sub(r"(?i)[?&]\w*password=[^&]*", "", url)
        if password := re.search(rf"://{re.escape(user[1])}:(.*)@", bare, re.DOTALL):
            found["password"] = unquote(password[1])
    pairs = [pair.partition("=")[::2] for pair in query.split("&") if pair]
    for key, value in [*pairs, *re.findall(r"(?i)[?&](\w*password)=([^&]*)", url)]:
        if key == "ssl":  # asyncpg's word for it
            key, value = "sslmode", {"true": "require", "false": "disable"}.get(value.lower(), value)
        if key not in _DRIVER_OPTIONS:
            found[key.lower()] = unquote(value)
    if "sslcert" in found and "sslkey" not in found and not _PRISMA_OPTIONS.isdisjoint(dict(pairs)):
        found["sslrootcert"] = found.pop("sslcert")  # to Prisma it is the server's certificate, not the client's
    if dict(pairs).get("sslaccept") == "strict" and found.get("sslmode") == "require":
        found = {"sslrootcert": "system", **found, "sslmode": "verify-full"}
    stated = {key: str(value) for key, value in conninfo_to_dict(address).items()}
    return {key: value for key, value in (stated | found).items() if value}


def connect(name: str, url: str, read_only: bool) -> Connection:
    """Connect and open a transaction, so that a reader sees one state of the database throughout."""
    _refuse_what_only_prisma_reaches(name, url)
    try:
        import psycopg
    except ImportError:
        advice = 'Install it: pip install "psycopg[binary]" (the extra convdoctor[postgres]).'
        raise UnreadableStore(name, "reading PostgreSQL needs psycopg, which is missing", advice) from None
    defaults = {"application_name": "convdoctor", "connect_timeout": os.getenv("PGCONNECT_TIMEOUT", _CONNECT_SECONDS)}
    if re.match(r"[^:]+://[^/@:]*:\d+/(?![\w-]*\?\w+=).*@", url):
        cause = "has a / before its @, so a user and password cannot be told from a host and port"
        raise UnreadableStore(name, cause, "Write a / in a password as %2F, or set PGPASSWORD instead.")
    try:
        keywords: dict[str, Any] = defaults | parameters_of(url) | {"client_encoding": "UTF8"}
        # No prepared statements, and settings local to the transaction: a pooler may stand between.
        connection = psycopg.connect(prepare_threshold=None, cursor_factory=psycopg.RawCursor, **keywords)
        connection.server_cursor_factory = psycopg.RawServerCursor
        if read_only:
            connection.read_only = True
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        settings = {**_SETTINGS, "lock_timeout": f"{LOCK_SECONDS}s"}
        if not read_only:
            settings["idle_in_transaction_session_timeout"] = f"{_IDLE_WRITER_SECONDS}s"
        sql = "SELECT set_config(name, value, true) FROM unnest($1::text[], $2::text[]) AS s(name, value)"
        connection.execute(sql, [list(settings), list(settings.values())])
    except (psycopg.Error, UnicodeError) as error:
        advice = "Check the URL and that the server is running."
        if "password" in str(error):
            advice = "Give the URL with its password, or set PGPASSWORD: no journal keeps it."
        # libpq quotes the words of a keyword string that it cannot parse, which may be the rest of a password.
        why = (
            "it cannot be parsed" if isinstance(error, psycopg.ProgrammingError) and "://" not in url else reason(error)
        )
        raise UnreadableStore(name, f"cannot be reached ({why})", advice) from None
    return connection


def _refuse_what_only_prisma_reaches(name: str, url: str) -> None:
    if url.startswith(("prisma://", "prisma+postgres://")):
        cause = "is the address of Prisma's own service, which speaks HTTP and not PostgreSQL's protocol"
        # Its query holds an API key.
        raise UnreadableStore(name.partition("?")[0], cause, "Give the database's direct postgres:// URL.")
    if re.search(r"[?&]sslidentity=", url):
        advice = "Convert it to PEM files, and give those as sslcert= and sslkey=, with the server's as sslrootcert=."
        raise UnreadableStore(name, "names a PKCS#12 file in sslidentity, which libpq cannot read", advice)


def reason(error: Exception) -> str:
    """Return only an error's first line, because its details quote whole rows.

    An encoding error would quote the password.
    """
    return "some text is not UTF-8" if isinstance(error, UnicodeError) else str(error).partition("\n")[0].strip()


def is_lock_conflict(error: Exception) -> bool:
    return getattr(error, "sqlstate", None) in ("55P03", "40P01")
