"""What messages and their blocks hold."""

from convdoctor.rules.content import empty

RULES = (empty.MESSAGE, empty.TEXT_BLOCK)
