"""`--last`: the newest conversation of the project that the user is in."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace

from convdoctor.errors import ConvdoctorError, UsageError
from convdoctor.model.conversation import Conversation
from convdoctor.model.prompts import is_boilerplate
from convdoctor.model.times import moment
from convdoctor.options import ExactId, Options
from convdoctor.programs import KNOWN_PROGRAMS
from convdoctor.reading.activity import Activity
from convdoctor.reading.choices import check_options
from convdoctor.reading.conversations import conversations
from convdoctor.reading.discovery import find_stores
from convdoctor.stores.addresses import is_within
from convdoctor.stores.view import View
from convdoctor.support.repositories import repository_of
from convdoctor.support.system import real_path


def is_here(project: str | None) -> bool:
    """Tell whether the current folder lies in this project.

    A session begun in the home folder is of that folder alone.
    """
    if not project:
        return False
    here, there = real_path(os.curdir), real_path(project)
    return here == there or (is_within(here, there) and not is_within(real_path(os.path.expanduser("~")), there))


def is_of_this_project(project: str | None) -> bool:
    """Do what `is_here` does, and also accept a folder below the current one in the same repository."""
    if not project or is_here(project):
        return bool(project)
    here, there = real_path(os.curdir), real_path(project)
    repository = repository_of(here) if is_within(there, here) else None
    is_home = repository is not None and str(repository) == real_path(os.path.expanduser("~"))
    return repository is not None and not is_home and repository == repository_of(there)


def started_from() -> set[str]:
    """Return the id of the conversation in whose shell this command runs, if its agent says so."""
    variables = (program.session_variable for program in KNOWN_PROGRAMS if program.session_variable)
    return set(filter(None, map(os.environ.get, variables)))


def latest_here(options: Options) -> tuple[str, str]:
    """Return the store and the id. Stores are read newest first, until none could hold a newer conversation."""
    check_options(options)
    best: tuple[float, str, str] | None = None
    with View() as view:
        for id in started_from():
            for store in find_stores(view, [], replace(options, conversation=[ExactId(id)])).stores:
                return store.host.store, id
        stores = [(Activity(view, store.host), store.host) for store in find_stores(view, [], options).stores]
        for activity, host in sorted(stores, key=lambda pair: -(pair[0].modified or 0)):
            if best and (activity.modified or 0) < best[0]:
                break
            with suppress(ConvdoctorError):
                for conversation in conversations(view, host):
                    time = activity.last_change(conversation) or moment(activity.modified)
                    if time and is_here(conversation.about.project) and _has_prompt(conversation):
                        best = max(filter(None, [best, (time.timestamp(), host.store, conversation.id)]))
            view.release()
    if best is None:
        cause = f"no known agent has a conversation whose project is {os.getcwd()}"
        raise UsageError("--last", cause, "Go to the project's folder, or find its id with `convdoctor list`.")
    return best[1:]


def _has_prompt(conversation: Conversation) -> bool:
    """Merely opening some agents stores a conversation. A subagent's prompt is not the user's."""
    if conversation.about.secondary:
        return False
    if conversation.about.rejection or any(message.role == "assistant" for message in conversation.messages):
        return True
    parts = (part for message in conversation.messages if message.role == "user" for part in message.parts)
    return any(part.slot and not part.blank and not is_boilerplate(part.text) for part in parts)
