"""The lexicon: the words by which a cell says yes, no, or that it has no value.

Every entry is in lower case. `labels.py` and `cells.py` hold the rules that use them.
"""

import re
from typing import NamedTuple


class Opposites(NamedTuple):
    yes: str
    no: str


_ANSWERS = (Opposites("yes", "no"), Opposites("true", "false"), Opposites("1", "0"))
_INITIALS = (Opposites("y", "n"), Opposites("t", "f"))
_TEST_RESULTS = (Opposites("positive", "negative"), Opposites("pos", "neg"), Opposites("+", "-"))
_DETECTIONS = (
    Opposites("present", "absent"),
    Opposites("detected", "not detected"),
    Opposites("reactive", "non-reactive"),
)
_VERDICT = Opposites("pass", "fail")
_NORMALITY = Opposites("abnormal", "normal")
_HEALTH = (Opposites("ill", "well"), Opposites("sick", "healthy"))

# One of these words is enough to name both states of a variable. An initial is not: F may be a sex.
PLAIN_OPPOSITES = (*_ANSWERS, *_TEST_RESULTS, *_DETECTIONS)
# A column of these has two states, so two words on one side may be spellings of the same state.
# "Sick" and "healthy" are absent, since they may well stand beside a third state, such as "dead".
YES_OR_NO = (*PLAIN_OPPOSITES, *_INITIALS, _VERDICT)

# These show which of two states is the positive one. For a test, that may be a pass or a fail.
_SIGNED = (*PLAIN_OPPOSITES, *_INITIALS, _NORMALITY, *_HEALTH)
POSITIVE = frozenset(pair.yes for pair in _SIGNED)
NEGATIVE = frozenset(pair.no for pair in _SIGNED)

# These can only be what a test found. "Absent" and "-" may also say that no sample was taken.
FINDINGS = frozenset({"positive", "negative", "pos", "neg", *_NORMALITY})
IN_BETWEEN = frozenset(
    {"equivocal", "borderline", "indeterminate", "inconclusive", "maybe", "sometimes"}
)
SHORT_FOR = {
    "y": "yes",
    "n": "no",
    "m": "male",
    "f": "female",
    "pos": "positive",
    "+ve": "positive",
    "neg": "negative",
    "-ve": "negative",
}

# "-" and "none" are absent on purpose: both are common results.
MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", ".", "*"})

# Each pattern is for a whole cell, without its dots and underscores.
PENDING = re.compile(
    r"(results? )?(pending|awaited|to follow)|(awaiting|pending) \w+|in progress|tbd"
)
NO_VALUE = re.compile(
    r"not (yet )?(recorded|done|tested|measured|asked|answered|available|collected|reported"
    r"|assessed|performed|stated)|no (answer|data|result|sample|information)|missing|unk|nask|asku"
)
MAY_BE_NO_VALUE = re.compile(
    r"n/?[adkr]|ni|nav|dk|tbc|-+|\?+|unknown|not (known|applicable|determined)|inapplicable"
    r"|(don'?t|do not) know|refus(ed|al)|declined|prefer not to \w+|no response|skipped|blank"
    r"|(un|not )(tested|labell?ed|reviewed)|invalid|insufficient( \w+)?|qns|ha?emoly[sz]ed|error"
)
