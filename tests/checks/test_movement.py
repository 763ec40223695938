import pandas as pd

import bdl_pymc as bdl


def test_rows_without_data_are_reported_as_unmoved():
    net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["low", "high"]}, {"B": ["A"]})
    idata = bdl.fit(net, pd.DataFrame({"A": ["no"], "B": ["low"]}), "exact", random_seed=0)
    rows = bdl.checks.prior_movement(idata)
    assert rows.index[rows["unmoved"]].tolist() == ["P(B | A=yes)"]
    assert abs(rows.at["P(A)", "contraction"] - 1 / 3) < 4 * rows.at["P(A)", "mcse_contraction"]
