"""Which roles a history has, and in what order."""

from convdoctor.rules.roles import no_user

RULES = (no_user.RULE,)
