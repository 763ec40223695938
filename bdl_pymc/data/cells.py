"""What the writer of a cell meant: the rules for tables and worklists alike.

What is plain is read so. What is uncertain is a `Doubt`, which the user settles by one of the
study's settings: `missing`, `spellings` or `literal`. A declared state is always just that state.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bdl_pymc.data.labels import find_state, folded, is_missing, label, number, one_slip_apart
from bdl_pymc.data.words import IN_BETWEEN, MAY_BE_NO_VALUE, NO_VALUE, PENDING, SHORT_FOR, YES_OR_NO

_CODE = re.compile(r"-[1-9]|[789]|-?(7{2,}|8{2,}|9{2,})(\.9+)?|-?9+[5-8]")
_FAR = 1.5  # a code lies this many times the other values' range outside them
_FEW_NUMBERS = 7  # as on a rating scale
_RARE = 0.2  # a slip is at most this common, beside the word that was meant


def is_pending(value: object) -> bool:
    """Say whether a cell says that its result is on the way."""
    return isinstance(value, str) and bool(PENDING.fullmatch(_words(value)))


def says_no_value(value: object) -> bool:
    """Say whether a cell says in words that it has no value, or none yet."""
    return isinstance(value, str) and (is_pending(value) or bool(NO_VALUE.fullmatch(_words(value))))


def lacks_value(value: object) -> bool:
    return is_missing(value) or says_no_value(value)


def may_lack_value(text: str) -> bool:
    return lacks_value(text) or bool(MAY_BE_NO_VALUE.fullmatch(_words(text)))


def _words(text: str) -> str:
    return folded(text).replace(".", "").replace("_", " ").strip("()[] ")


def in_full(text: str) -> str:
    """Give the form that the plain spellings of a word share, as "yes" for "Y" and "YES"."""
    word = folded(text).removesuffix(".")
    return SHORT_FOR.get(word, word)


def state_meant(value: object, states: Sequence[str]) -> int | None:
    """Return the position of the one state that a value names, in full or for short."""
    if (position := find_state(value, states)) is not None:
        return position
    word = in_full(label(value))
    found = [position for position, state in enumerate(states) if in_full(state) == word]
    return found[0] if len(found) == 1 else None


def opposite(state: str) -> str:
    """Name the other state of a variable of which only one has been seen."""
    others = {pair.yes: pair.no for pair in YES_OR_NO} | {pair.no: pair.yes for pair in YES_OR_NO}
    other = others.get(folded(state), f"not {state}")
    if state.isupper():
        return other.upper()
    if state.istitle():
        return other.capitalize()
    return other.capitalize() if state.istitle() else other


def plain_spellings(counts: Mapping[str, int], preferred: Collection[str]) -> dict[str, str]:
    """Return the state behind each text that is plainly another spelling of it.

    A state is spelled as is `preferred`, or else as it most often is.
    """
    groups = defaultdict(list)
    for text in sorted(counts, key=lambda text: -counts[text]):
        groups[in_full(text) if _is_word(text) else (text,)].append(text)
    states: dict[str, str] = {}
    for word, texts in groups.items():
        named = [spelling for spelling in preferred if in_full(spelling) == word]
        state = next((text for text in texts if not named or find_state(text, named) == 0), None)
        states |= dict.fromkeys(texts, state or named[0])
    return {text: state for text, state in states.items() if text != state}


def _is_word(text: str) -> bool:
    """Tell a word, whose letter case means nothing, from a code such as Aa or AA."""
    has_usual_case = len(text) > 2 and text in (text.lower(), text.upper(), text.capitalize())
    is_title = text.istitle() and " " in text
    return has_usual_case or is_title or in_full(text) in SHORT_FOR.values()


class Doubt(NamedTuple):
    """A value that may not be what it seems."""

    value: str
    alike: str = ""  # the state that it may be a spelling of
    among_numbers: bool = False  # whether it is a word where a number should be

    def cures(self, column: str, can_stay: bool = True) -> list[str]:
        """Return each thing that it may mean, with the flag and the argument that say so."""
        cures = []
        if self.among_numbers:
            option = _option("spellings", column, "<LIMIT", self.value)
            cures.append(f"if it is a number, or is beyond a limit, say which: {option}")
        elif self.alike or number(self.value) is None:  # n.d. may well mean not detected
            option = _option("spellings", column, self.alike or "STATE", self.value)
            meaning = repr(self.alike) if self.alike else "a state"
            cures.append(f"if it means {meaning}: {option}")
        if not self.alike or may_lack_value(self.value):
            option = _option("missing", column, self.value)
            cures.append(f"only if it says nothing of the true value: {option}")
        if can_stay:
            cures.append(f"if it is a value of its own: {_option('literal', column, self.value)}")
        return cures


def _option(setting: str, column: str, *values: str) -> str:
    listed = ",".join(f'"{value}"' if "," in value else value for value in values)
    flag = shlex.quote(f"{column}={listed}")
    return f"--{setting} {flag} ({setting}={{{column!r}: {list(values)}}})"


def suspected_codes(counts: Mapping[float, int]) -> list[float]:
    """Find the numbers, such as -9 or 999, that stand apart, given the count of each number."""
    codes = [amount for amount in counts if _CODE.fullmatch(label(amount))]
    others = sorted(counts.keys() - codes)
    if not others:
        return []
    if len(others) == 1:  # there is no range to go by, so only 99 or more beside a digit will do
        is_small = 10 * abs(others[0]) < 99
        return [code for code in codes if is_small and abs(code) >= 99]
    # Those that merely carry on from the others, as 7, 8 and 9 do from 6, are no codes.
    low, high = others[0], others[-1]
    for code in sorted(codes):
        if high < code <= high + 2:
            high = code
    reach = _FAR * (high - low)
    is_scale = len(others) <= _FEW_NUMBERS and not any(amount % 1 for amount in others)
    is_symmetric = high > 1 and min(counts) == -high
    is_two_sided = low < 0 or is_symmetric

    def stands_apart(code: float) -> bool:
        if code < low:
            return code < 0 and (code < low - reach or not is_two_sided)
        is_heaped = counts[code] > 2 and code > high + 0.05 * (high - low) and code >= 99
        return code > high and (is_scale or is_heaped or (code > high + reach and code > 9))

    return sorted(filter(stands_apart, codes))


def doubts_about_words(counts: Mapping[str, int], named: Iterable[str] = ()) -> Iterator[Doubt]:
    """Find the uncertain words in a column of states, given the count of each.

    `named` holds the states that a question names.
    """
    texts = sorted(counts, key=lambda text: -counts[text])
    sides = {text: _side(text) for text in texts}
    has_both_sides = {0, 1} <= {sides[text] for text in texts if text[0].isalpha()}
    is_yes_or_no = has_both_sides and sum(side is None for side in sides.values()) <= 2
    has_numbers = any(text[0].isdigit() and not _CODE.fullmatch(text) for text in texts)
    for place, text in enumerate(texts):
        alike = [
            other
            for other in texts[:place]
            if _letters(text) == _letters(other)
            or (sides[text] is not None and sides[text] == sides[other])
            or (counts[text] <= _RARE * counts[other] and _is_slip(text, other))
        ]
        if len(texts) == 1:
            alike = [state for state in named if _is_slip(text, state)]
        is_code = not has_numbers and _CODE.fullmatch(text) and not all(map(_CODE.fullmatch, texts))
        is_third = is_yes_or_no and sides[text] is None and folded(text) not in IN_BETWEEN
        is_sign = text == "-" and "+" in counts
        may_be_empty = may_lack_value(text) and text != "None" and not is_sign
        if alike or is_code or is_third or may_be_empty:
            yield Doubt(text, alike[0] if alike else "")


def _letters(text: str) -> str:
    return re.sub(r"(?<=\w)[\s_.-]+(?=[^\W\d])|\.$", "", folded(text))


def _side(text: str) -> int | None:
    """Give 0 for a word that means yes, 1 for one that means no, and None for any other."""
    word = folded(text)
    return next((pair.index(word) for pair in YES_OR_NO if word in pair), None)


def _is_slip(first: str, second: str) -> bool:
    words = folded(first), folded(second)
    are_words = all(word.isalpha() for word in words) and max(map(len, words)) >= 4
    return are_words and one_slip_apart(*words)
