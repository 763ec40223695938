"""The cut points of a variable that stays a number.

They serve only the net's guesses at the empty cells. A study that starts with few results, or none,
lists the variable in `recut`, and each fit then chooses them from the results that it has.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from bdl_pymc.data.cases import Cases
from bdl_pymc.data.measurements import normal_cuts
from bdl_pymc.data.scales import Numbers
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.tables.pooled import Pooled
from bdl_pymc.network.tables.regression import Regression
from bdl_pymc.questions.outline import Outline, outline

BINS, FEW_BINS = 12, 6  # fewer where the net has several numbers
CASES_A_BIN = 8
_STAND_IN = 1.0  # with no result to go by, any cut will do; this one allows for log()


def bins_for(numbers: int) -> int:
    """Give the most bins that each may have, in a net with so many numbers."""
    return BINS if numbers == 1 else FEW_BINS


def thresholds(name: str, outlines: Iterable[Outline]) -> list[float]:
    """List the numbers with which some questions compare a variable."""
    return sorted({cut.number for each in outlines for cut in each.thresholds.get(name, [])})


def cut(amounts: np.ndarray, most_bins: int, asked: Sequence[float]) -> Numbers:
    """Cut at the `asked` thresholds, and into as many more bins as the `amounts` can fill."""
    amounts = amounts[~np.isnan(amounts)]
    if not len(amounts):
        return Numbers(asked or [_STAND_IN])
    bins = int(np.clip(len(amounts) // CASES_A_BIN, 2, most_bins))
    return Numbers(sorted({*asked, *normal_cuts(amounts, bins)}) or amounts[:1].tolist())


def recut(net: BeliefNet, cases: Cases) -> tuple[BeliefNet, Cases]:
    """Choose the cut points of the study's `recut` variables, and put the cases in the new bins."""
    if not net.study.recut:
        return net, cases
    numbers = [name for name, states in net.states.items() if isinstance(states, Numbers)]
    texts = [*net.study.question, *net.study.applies.values()]
    outlines = [outline(text, net.variables + net.covariates) for text in texts]
    states, prior, codes = dict(net.states), dict(net.prior), cases.codes.copy()
    # A variable that the user has since given bins, or has removed, is no longer meant.
    for name in [name for name in numbers if name in net.study.recut]:
        assert cases.numbers is not None
        amounts = cases.numbers[name].to_numpy()
        is_seen = ~np.isnan(amounts)
        bins = cut(amounts, bins_for(len(numbers)), thresholds(name, outlines))
        if not is_seen.any() or bins == states[name]:
            continue
        states[name] = bins
        codes[is_seen, net.index(name)] = bins.positions(amounts[is_seen])
        for variable in net.variables:
            if name in (variable, *net.parents[variable]):
                prior[variable] = _for_any_bins(net, variable, name)
    return net.replace(states=states, prior=prior), replace(cases, codes=codes)


def _for_any_bins(net: BeliefNet, variable: str, number: str) -> Regression | Pooled:
    """Give a variable's prior in a form that does not depend on the bins of a number."""
    kind = net.specification[variable].prior
    if isinstance(kind, Regression):
        return kind
    if isinstance(kind, Pooled) and kind.counts.all():
        return Pooled()
    raise BDLError(
        f"The prior of {variable} is for the present bins of {number}, so they cannot be chosen "
        f"afresh. Take {number} out of the study's `recut`."
    )
