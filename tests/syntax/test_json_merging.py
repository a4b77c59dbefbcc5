"""Reverting a change by values, after a program has saved the file again."""

import json

from convdoctor.syntax.jsonmerge import without_change


def reverted(old, changed, current):
    document = without_change(*(json.dumps(each).encode() for each in (old, changed, current)))
    return document and json.loads(document)


def test_the_oldest_items_may_have_gone():
    assert reverted(list("abXcd"), list("abYcd"), list("bYcde")) == list("bXcde")


def test_a_repeat_that_follows_the_old_end_is_not_the_changed_item():
    assert reverted(list("aXbcz"), list("aYbcz"), list("zaYbcz")) is None


def test_many_changes_of_a_long_list_are_reverted():
    old = [{"number": number} for number in range(3000)]
    changed = [item for item in old if item["number"] % 100 != 50]
    assert reverted(old, changed, [*changed, "new"]) == [*old, "new"]
