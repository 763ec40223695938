import numpy as np
import pytest
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.posterior.exact import exact_mixture
from tests import oracles


@pytest.fixture(scope="module")
def study():
    net = oracles.lopsided_net(2)
    frame = oracles.masked_sample(net, 8, 0.3, 2)
    return net, frame, bdl.fit(net, frame, "exact", random_seed=0)


def test_missing_cells_and_imputations_match_the_exact_mixture(study):
    net, frame, idata = study
    codes, cells = oracles.codes_of(net, frame), bdl.missing_cells(idata)
    assert len(cells.groupby(["case", "variable"])) == (codes < 0).sum()
    tables, evidence = bdl.impute(idata, 400, random_seed=0), exact_mixture(net, codes).log_evidence
    assert tables[0].notna().all(axis=None) and tables[0].where(frame.notna()).equals(frame)
    for case, variable, state, probability, mcse in cells.itertuples(index=False):
        filled = codes.copy()
        filled[case, net.index(variable)] = net.states[variable].index(state)
        truth = np.exp(exact_mixture(net, filled).log_evidence - evidence)
        assert abs(probability - truth) < 4.5 * mcse
        imputed = sum(table.at[case, variable] == state for table in tables)
        assert stats.binomtest(imputed, len(tables), truth).pvalue > 1e-4
