"""The files of one round, and a learned net, as the release with formats 4 stored them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.data.design import Status
from bdl_pymc.posterior.trace import from_trace

FORMATS = Path(__file__).parents[1] / "formats"
ROUND = FORMATS / "round_v4"


def test_a_learned_net_is_still_one():
    net = bdl.read_network(FORMATS / "network_v4.toml")
    assert net.study.learned and net.study.corrected is None
    assert list(net.undecided) == [("A", "B")]


def test_a_worklist_records_with_its_design():
    net = bdl.read_network(ROUND / "study_v4.toml")
    table = bdl.record(ROUND / "worklist_v4_cases.csv", ROUND / "worklist_v4.csv", net=net)
    expected = pd.read_csv(ROUND / "recorded_v4.csv", dtype=str, keep_default_na=False)
    for column in ("ill", "bdl_design"):
        assert table[column].tolist() == expected[column].tolist()


def test_a_recorded_table_and_its_trace_hold_the_same_round():
    net = bdl.read_network(ROUND / "study_v4.toml")
    cases = bdl.read_cases(ROUND / "recorded_v4.csv", net)
    fitted = bdl.fit(net, cases, chains=2, random_seed=1, progressbar=False)
    for idata in (fitted, bdl.read_trace(ROUND / "trace-4.nc")):
        (recorded,) = from_trace(idata).cases.rounds
        drawn = np.flatnonzero(recorded.status == Status.DRAWN)
        assert drawn.tolist() == [20, 25, 26, 32, 45, 50, 51, 52]
        assert recorded.inclusion[20] == pytest.approx(0.185627)


@pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")
def test_a_trace_keeps_its_answer():
    idata = bdl.read_trace(ROUND / "trace-4.nc")
    assert float(idata["posterior"]["answer"].mean()) == pytest.approx(0.412623, abs=1e-6)
    found = bdl.query_summary(idata, "P(ill=yes)").iloc[0]
    assert found["estimator"] == "AIPW"
    assert found["mean"] == pytest.approx(0.412623, abs=4 * found["mcse_mean"])
