"""Whether a study can be fitted: above all, no case may contradict a structural zero."""

from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.data.cases import Cases, encode_cases
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.program import MAX_GROUP_ENTRIES, compile_what_fits


def checked_net(net: object) -> BeliefNet:
    if not isinstance(net, BeliefNet):
        raise BDLError(
            f"Expected a BeliefNet, but got a {type(net).__name__}. `read_network` reads one."
        )
    return net


def checked_cases(
    net: BeliefNet,
    cases: pd.DataFrame | None,
    weight_column: str | None = None,
    uses_weights: bool = False,
    **design: Any,
) -> Cases:
    encoded = encode_cases(checked_net(net), cases, weight_column, uses_weights, **design)
    refuse_impossible_cases(net, encoded)
    return encoded


def refuse_impossible_cases(net: BeliefNet, cases: Cases) -> None:
    allowed = net.flat_prior > 0
    if allowed.all() or not len(cases.codes):
        return
    program = compile_what_fits(net.layout, cases.codes, MAX_GROUP_ENTRIES)
    even = net.layout.normalize(allowed.astype(float))
    impossible = np.flatnonzero(np.isneginf(case_log_likelihoods(program, even[None])[:, 0]))
    if not len(impossible):
        return
    row = impossible[0]
    if zeros := [entry for entry in program.case_entries[[row]].indices if not allowed[entry]]:
        cause = f"it needs {net.entry_labels()[zeros[0]]}, whose prior count is zero"
    else:
        cells = zip(net.variables, cases.codes[row], strict=True)
        seen = ", ".join(f"{v}={net.states[v][state]}" for v, state in cells if state >= 0)
        cause = f"the structural zeros allow no way to fill its empty cells, given {seen}"
    others = f" So are {len(impossible) - 1} more cases." if len(impossible) > 1 else ""
    raise BDLError(
        f"Case {cases.ids[row]} is impossible under the prior: {cause}.{others} Correct the "
        "data, or give that outcome a positive prior count."
    )
