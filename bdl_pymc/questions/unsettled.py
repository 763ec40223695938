"""The refusal of a question about a covariate whose cells nobody has settled.

`net_for` stops at the uncertain values of the columns that it is asked about, and keeps their
ranges. The other columns only predict, so they are read leniently. A later question about one of
those is answered only if `net_for` would have read the column as it stands.
"""

from collections.abc import Iterator

from bdl_pymc.data.cases import Cases
from bdl_pymc.data.cells import Doubt
from bdl_pymc.data.doubts import Use, Values
from bdl_pymc.data.settling import doubts_about_codes, is_literal, plain_changes
from bdl_pymc.data.table import counted
from bdl_pymc.data.typed_cells import as_typed
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.confounders import columns_behind
from bdl_pymc.questions.outline import Outline, outline, use_of
from bdl_pymc.questions.question import Question


class Unsettled:
    """The covariates of one study's cases. Each is examined once, when a question needs it."""

    def __init__(self, net: BeliefNet, cases: Cases) -> None:
        self._net, self._cases = net, cases
        self._columns: dict[str, tuple[Values, dict[str, str]]] = {}

    def refuse(self, question: Question) -> None:
        """Refuse a question that names, or adjusts for, a covariate with an unsettled value."""
        if self._cases.covariates is None:
            return
        asked = {name for estimand in question.estimands for name in estimand.columns}
        faults = []
        for name in columns_behind(self._net, [question]):
            if name in self._net.covariates:
                faults += self._faults(name, self._use(name, question) if name in asked else None)
        if faults:
            raise BDLError(
                f"{question} rests on cells that were read only as predictors: "
                f"{listing(faults, 5)}. Run `bdl init` (`net_for`) on the original table again, "
                "with this question, and then fit again. It settles such values, by the study's "
                "`missing`, `spellings` and `literal`."
            )

    def _use(self, name: str, question: Question) -> Use:
        """Say what the study would do with a column, if the question were one of its own."""
        study = self._net.study
        own = use_of(name, list(self._outlines([*study.question, *study.applies.values()])))
        later = use_of(name, list(self._outlines([question.formula()])))
        # P(sex) has become one question for each level, so its levels do not count as meant.
        return Use(
            own.named,
            own.has_threshold or later.has_threshold,
            own.is_of_numbers or later.is_of_numbers,
        )

    def _outlines(self, texts: list[str]) -> Iterator[Outline]:
        for text in texts:
            try:
                yield outline(text, self._net.variables + self._net.covariates)
            except BDLError:  # a fault in one of the study's questions is told when it is asked
                continue

    def _faults(self, name: str, use: Use | None) -> list[str]:
        """Describe a column's unsettled values. It has no `use` if it is only adjusted for."""
        if name not in self._columns:
            assert self._cases.covariates is not None
            counts, behind = as_typed(self._cases.covariates[name], self._cases.typed)
            self._columns[name] = Values.of(counts), behind
        (values, behind), study = self._columns[name], self._net.study
        if use is None:
            doubts, found = doubts_about_codes(values.counts), {}
        else:
            is_number = values.is_number(use)
            doubts = values.doubts(use.named, behind, is_number)
            found = dict.fromkeys(values.ranges if is_number else (), "is a range")
            words = {text: values.counts[text] for text in values.words}
            for text, meant in plain_changes(words, name, study).items():
                found[text] = f"is a spelling of {meant!r}" if meant else "stands for a gap"
        for doubt in doubts:
            if not is_literal(study, name, doubt.value):
                found.setdefault(doubt.value, _in_words(doubt))
        return [
            f"{text!r} in {name} ({counted(values.counts[text], 'cell')}) {fault}"
            for text, fault in found.items()
        ]


def _in_words(doubt: Doubt) -> str:
    if doubt.alike:
        return f"may be a spelling of {doubt.alike!r}"
    return "is no number" if doubt.among_numbers else "may stand for a gap"
