"""Content that a provider's filter refuses. Nothing in the record or the error says which."""

from convdoctor.rules.rule import NEVER, Rule

FILTERED = Rule(
    "content-filter",
    "The provider's filter refuses something in the history.",
    "A web page or a file that a tool read trips the filter on every later request (public reports for DeepSeek). "
    "The error does not say where, and no scan can tell.",
    "`convdoctor replay --bisect` finds the record, and `convdoctor repair --record PLACE` moves it to the quarantine.",
    verdicts=NEVER,
    errors=(
        r"content exists risk",
        r"data_? inspection_? failed",
        r"(may contain|contains) (inappropriate|unsafe or sensitive) content",
        r"considered high risk",
        r"content management policy",
        r"prompt was flagged",
    ),
)
