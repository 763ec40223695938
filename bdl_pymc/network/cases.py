"""A table of cases, from labels to state positions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.propagation.layout import MISSING


@dataclass(frozen=True, eq=False)
class Cases:
    codes: np.ndarray  # (N, V) int16 state positions in the net's variable order, or MISSING
    ids: pd.Index  # (N,) unique, named "case"; all int64 or all text


def encode_cases(net: BeliefNet, frame: pd.DataFrame | None) -> Cases:
    """Encode a raw frame, or None for no cases. Its index gives the case ids."""
    frame = pd.DataFrame() if frame is None else frame
    codes = np.full((len(frame), len(net.variables)), MISSING, dtype=np.int16)
    for column, variable in enumerate(net.variables):
        if variable in frame:
            found, values = pd.factorize(frame[variable])
            positions = [net.state_index(variable, value) for value in values]
            codes[:, column] = np.array([*positions, MISSING])[found]
    return Cases(codes, frame.index.rename("case"))
