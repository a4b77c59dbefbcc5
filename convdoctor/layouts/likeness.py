"""Making a new message or result look like the program's own, so that the program can load it."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.errors import Declined
from convdoctor.formats.thread_keys import is_named
from convdoctor.model.records import Json

_EMPTY: tuple[Json, ...] = (None, False, "", [], {})


def like_the_others(new: Json, others: Sequence[Json], layout_key: str) -> Json:
    """Add the keys that all the others have. Raises `Declined` for one whose value would have to be made up."""
    if not isinstance(new, dict) or not others or not all(isinstance(other, dict) for other in others):
        return new
    completed = dict(new)
    for key in (key for key in others[0] if all(key in other for other in others)):
        values = [other[key] for other in others]
        if key in new:
            completed[key] = like_the_others(new[key], values, layout_key)
        elif empty := [value for value in values if value in _EMPTY]:
            completed[key] = empty[0]
        elif len(values) > 1 and values.count(values[0]) == len(values) and not _is_of_one_call(key, values[0]):
            completed[key] = values[0]
        else:
            raise Declined(f"the program may need the key {key} in what is added, and {layout_key} gives it no value")
    return completed


def _is_of_one_call(key: str, value: Json) -> bool:
    """Some programs repeat a call's arguments in its result. They are the same in other results only by chance."""
    if is_named(r"(.*_)?(arguments|args|params|parameters|input)", key):
        return True
    return isinstance(value, dict) and any(_is_of_one_call(*item) for item in value.items())
