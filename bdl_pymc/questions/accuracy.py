"""The accuracy of tests, in the words of the field. Each measure is an ordinary question."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.display import with_caveats
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.polarity import positive_states, refuse_unknown_positives
from bdl_pymc.posterior.summary import describe
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.questions.probability import Probability, Term
from bdl_pymc.questions.queries import answers, notes_on


def accuracy(
    idata: xr.DataTree,
    condition: str,
    tests: str | Sequence[str] | None = None,
    positive: Any = None,
    ci_prob: float = 0.95,
) -> pd.DataFrame:
    """A condition's prevalence, and each test's sensitivity, specificity and predictive values.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    condition
        The variable that holds the true state. It need never be observed.
    tests
        By default, its children.
    positive
        The names of the positive states, unless they are evident, as "yes" is beside "no". Several
        states of one variable may count as positive.
    ci_prob
        The probability that the equal-tailed credible interval holds.

    Returns
    -------
    pandas.DataFrame
        The columns of `summary`, in rows such as "sensitivity of stool". The column `question`
        has each row as text, for `query` or as a `target`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> idata = bdl.fit(*bdl.load_example("strongyloides"), random_seed=1, progressbar=False)
    >>> bdl.accuracy(idata, "infection", "stool")["mean"].round(1)
    prevalence of infection               0.8
    sensitivity of stool                  0.3
    specificity of stool                  1.0
    positive predictive value of stool    1.0
    negative predictive value of stool    0.3
    Name: mean, dtype: float64
    """
    posterior = from_trace(idata, uses_weights=True)
    net = posterior.net
    net.index(condition)
    if tests is None:
        tests = [child for parent, child in net.arcs if parent == condition]
    tests = [tests] if isinstance(tests, str) or not np.iterable(tests) else list(tests)
    if not tests or net.index(condition) in list(map(net.index, tests)):
        raise BDLError(f"Name the tests of {condition}: one or more other variables of the net.")
    refuse_unknown_positives(positive, [net.states[name] for name in [condition, *tests]])

    present, absent = _sides(net, condition, positive)
    measures = {f"prevalence of {condition}": Probability(present)}
    for test in tests:
        says_yes, says_no = _sides(net, test, positive)
        measures |= {
            f"sensitivity of {test}": Probability(says_yes, present),
            f"specificity of {test}": Probability(says_no, absent),
            f"positive predictive value of {test}": Probability(present, says_yes),
            f"negative predictive value of {test}": Probability(absent, says_no),
        }
    questions = list(measures.values())
    table = describe(answers(posterior, questions), list(measures), ci_prob)
    table["question"] = [question.formula() for question in questions]
    return with_caveats(table, notes_on(posterior, questions))


def _sides(net: BeliefNet, variable: str, positive: Any) -> list[tuple[Term]]:
    """That a variable is positive, and that it is not."""
    states, sides = net.states[variable], []
    is_positive = positive_states(variable, states, positive)
    for mask in (is_positive, ~is_positive):
        chosen = np.flatnonzero(mask).tolist()
        operator, words = "=" if len(chosen) == 1 else "in", tuple(states[k] for k in chosen)
        sides.append((Term(variable, frozenset(chosen), operator, words),))
    return sides
