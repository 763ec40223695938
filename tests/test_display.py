import pandas as pd
import pytest

import bdl_pymc as bdl

NAME = "<b>dose</b>"
NET = bdl.BeliefNet({NAME: ["<5", "5+"], "B": ["no", "yes"]}, {"B": [NAME]}, costs={"B": 7})
CASES = pd.DataFrame({NAME: ["<5", "5+"] * 20, "B": ["no", "yes"] * 20})


@pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: NET,
        lambda: bdl.expected_kl(bdl.fit(NET, CASES, "exact", random_seed=0)),
        lambda: bdl.learn_structure(CASES),
        lambda: bdl.checks.calibrate(NET, 5, replicates=20, random_seed=0, progressbar=False),
        lambda: bdl.run_study(NET, lambda case, v: NET.states[v][0], 16, "round_robin"),
    ],
    ids=["net", "J", "structure", "calibration", "study"],
)
def test_a_notebook_shows_a_table_in_which_names_stay_text(make):
    shown = make()._repr_html_()
    assert "<table" in shown and "&lt;b&gt;dose&lt;/b&gt;" in shown and NAME not in shown
