"""The fields of a tool call."""

from convdoctor.rules.calls import arguments

RULES = (arguments.INVALID, arguments.NOT_OBJECT)
