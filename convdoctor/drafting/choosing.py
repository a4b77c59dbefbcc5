"""Choosing what `convdoctor layout` prints: the layout in use, the guess, or the first draft that reads the store."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from convdoctor.drafting import files, tables
from convdoctor.drafting.document import Document
from convdoctor.errors import ConvdoctorError, NotUnderstood, UnrecognisedStore, UsageError
from convdoctor.hostkit.host import Host
from convdoctor.hosts.general.request import Request
from convdoctor.hosts.general.table import MessageTables
from convdoctor.layouts.host import LayoutHost
from convdoctor.layouts.parsing import parse_layout
from convdoctor.options import Options
from convdoctor.reading.conversations import each_conversation
from convdoctor.reading.discovery import Search, Store, find_stores, is_database
from convdoctor.stores.addresses import from_sqlite_url, shown
from convdoctor.stores.view import View

_CONVERSATIONS_TRIED = 200
_GUESS = "This is how convdoctor guesses that the store is laid out."
_DRAFT = "This is a draft, made from the names in the store. Check each line: docs/layouts.md describes the keys."


def layout_text(view: View, store: str, options: Options) -> str:
    store = from_sqlite_url(store)
    search = find_stores(view, [store], options)
    hosts = [each.host for each in search.stores]
    for failure in () if hosts else search.failures:
        if options.has_layout or not isinstance(failure, NotUnderstood | UnrecognisedStore):
            raise failure
    for host in hosts:
        if isinstance(host, LayoutHost) and host.described_by.text:
            return host.described_by.text
    guess = next((host for host in hosts if isinstance(host, MessageTables | Request)), None)
    if hosts and not guess and not search.failures:
        raise _has_own_reader(store, hosts[0])
    if isinstance(guess, MessageTables) and not _refusal(view, Search([Store(guess, named=True)])):
        document = tables.guessed_document(view.database(store), guess)
        document.remarks.insert(0, _GUESS)
        if _is_mended_while_sending(view, guess):
            document.top.pop("exact", None)
        return document.toml()
    return _draft(view, store, options)


def _draft(view: View, store: str, options: Options) -> str:
    if is_database(store):
        drafts = tables.drafted_documents(view.database(store), options)
    else:
        drafts = files.drafted_documents(view.file(store))
    document = _first_that_reads(view, store, drafts)
    document.remarks.insert(0, _DRAFT)
    return document.toml()


def _has_own_reader(store: str, host: Host) -> UsageError:
    cause = f"is read by the host {host.name}, which needs no layout"
    return UsageError(shown(store), cause, "`convdoctor export` prints the request that is made of it.")


def _first_that_reads(view: View, store: str, drafts: Iterable[Document]) -> Document:
    """If none does, return the last, which is the easiest to complete."""
    for draft in list(drafts):
        text = draft.toml()
        try:
            parse_layout(text, "")
            refusal = _refusal(view, find_stores(view, [store], replace(Options(), layout_text=text)))
        except UsageError as mistake:
            refusal = mistake
        if refusal is None or draft.is_example:
            return draft
        draft.remarks.append(f"It does not explain everything yet: {refusal.cause.rstrip('.')}. {refusal.next_step}")
    return draft


def _is_mended_while_sending(view: View, guess: Host) -> bool:
    """The guess infers what the program changes as it sends, and `exact` in a layout would deny that."""
    read = islice(each_conversation(view, Search([Store(guess, named=True)])), _CONVERSATIONS_TRIED)
    return any(conversation.unhealed is not None for _, conversation in read)


def _refusal(view: View, search: Search) -> ConvdoctorError | None:
    """Read the first conversations, and return the reason why some could not be read."""
    try:
        for _ in islice(each_conversation(view, search), _CONVERSATIONS_TRIED):
            pass
    except ConvdoctorError as error:
        return error
    return next(iter(search.failures), None)
