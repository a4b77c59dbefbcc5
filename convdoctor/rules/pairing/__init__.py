"""Each call needs exactly one result, directly behind it."""

from convdoctor.rules.pairing import duplicates, misplaced, missing, orphan

RULES = (duplicates.CALL_ID, duplicates.RESULT, misplaced.RULE, missing.RULE, orphan.RULE)
