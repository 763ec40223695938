import bdl_pymc as bdl
from tests import oracles


def test_the_pairwise_check_names_age_by_relapse(wilms_trace):
    pairs = bdl.checks.pairwise_fit(wilms_trace, random_seed=0)
    assert pairs.loc[pairs["unexplained"], ["first", "second"]].to_numpy().tolist() == [
        ["age", "relapse"]
    ]


def test_the_pairwise_check_passes_the_true_graph_under_a_selective_design():
    net = oracles.lopsided_net(4)
    frame = net.sample(3000, random_seed=0)
    frame.loc[frame["v0"] == "s0", "v1"] = None
    idata = bdl.fit(net, frame, draws=500, random_seed=0, progressbar=False)
    assert not bdl.checks.pairwise_fit(idata, random_seed=0)["unexplained"].any()
