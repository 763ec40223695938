"""The net for a cohort whose exposure is described in words, as `bdl budget --ratio` has it."""

from collections.abc import Sequence

import pandas as pd

from bdl_pymc.data.cells import lacks_value
from bdl_pymc.data.labels import find_state
from bdl_pymc.data.scales import Numbers
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.tables.regression import Regression
from bdl_pymc.questions.outline import outline
from bdl_pymc.two_phase.rates import net_from_rates

_ANY_CUTS = (1.0,)  # a design never reads the bins of a number that has no results


def cohort_net(
    questions: Sequence[str], sheet: pd.DataFrame, rates: Sequence[str], priced: Sequence[str]
) -> tuple[BeliefNet, pd.DataFrame]:
    """The exposure has two states if it has a rate. Its column is empty, or else absent."""
    if len(questions) != 1:
        raise BDLError('Give one --question, such as "cox(years, died=yes ~ marker)[marker]".')
    states = dict(_rate_net(rates).states) if rates else {}
    read = outline(questions[0], list(dict.fromkeys([*sheet, *states, *priced]))).variables
    empty = [name for name in read if name not in sheet or all(map(lacks_value, sheet[name]))]
    if len(empty) != 1:
        raise BDLError(
            "With --ratio, just one column of the question must be empty. Here, that holds for "
            f"{listing(empty) or 'none'}. If the table holds a pilot, fit it and ask its trace."
        )
    (name,), others = empty, [column for column in read if column not in empty]
    net = BeliefNet(
        {name: states.get(name, Numbers(_ANY_CUTS))},
        prior={name: Regression(others)},
        study={"question": questions, "corrected": True},
    )
    return net, sheet[others].assign(**{name: None})


def stated_share(net: BeliefNet, rates: Sequence[str]) -> float:
    """The share of the cases in the second of a variable's states, from a rate of either."""
    stated = _rate_net(rates)
    (name,) = stated.variables
    if name not in net.states:
        raise BDLError(f"With --ratio, the rate is the empty column's, and {name} is not that.")
    assert stated.tables is not None
    if net.is_number(name) or len(net.states[name]) != 2:
        return float(stated.tables[name][1])  # `budget_needed` says why it cannot be used
    for state, share in zip(stated.states[name], stated.tables[name], strict=True):
        if (place := find_state(state, net.states[name])) is not None:
            return float(share if place == 1 else 1 - share)
    raise BDLError(f"The rate names no state of {name}, which has {listing(net.states[name])}.")


def _rate_net(rates: Sequence[str]) -> BeliefNet:
    if len(rates) > 1 or "|" in rates[0] or " to " in rates[0]:
        raise BDLError(
            "With --ratio, give one rate, with no condition and no range: the exposure's share, "
            'as in --rate "P(marker=yes)=20%". The table gives all else.'
        )
    return net_from_rates(rates)
