import numpy as np
import pytest
from scipy import optimize

import bdl_pymc as bdl
from tests import oracles
from tests.model_based.fisher.protocols.designs import Judge

QUIET = {"random_seed": 1, "progressbar": False}
WILMS = {"age": 1, "stage": 2, "local": 5, "central": 40, "relapse": 3}, 5
ASIA = dict(asia=1, tub=20, smoke=1, lung=10, bronc=5, either=2, xray=2, dysp=1), 2  # noqa: C408
RELAPSE = "P(relapse=yes | central=unfavourable)"


def question(event, given):
    if event is None:
        return None
    event, given = (", ".join(map("=".join, own.items())) for own in (event, given))
    return f"P({event} | {given})" if given else f"P({event})"


def sure_trace(net, cases=1e6):
    return bdl.fit(net.with_prior(cases, "tables"), None, "exact", **QUIET)


@pytest.fixture(scope="module")
def wilms():
    return bdl.posterior_mean(bdl.fit(*bdl.load_example("wilms_complete"), **QUIET))


@pytest.fixture(scope="module")
def asia(shared):
    net = bdl.read_network(shared / "networks" / "asia.bif")
    return net.replace(tables={v: np.clip(own, 0.03, 0.97) for v, own in net.tables.items()})


def pilot(size, prior=1):
    net, cases = bdl.load_example("wilms_complete")
    return bdl.fit(net.replace(prior=prior), cases.sample(size, random_state=1), **QUIET)


@pytest.mark.parametrize(
    ("study", "event", "given", "lead"),
    [
        ("wilms", None, None, 2.22),
        ("wilms", {"central": "unfavourable"}, {}, 1.77),
        ("wilms", {"relapse": "yes"}, {"central": "unfavourable"}, 3.00),
        ("asia", None, None, 1.72),
        ("asia", {"lung": "yes"}, {"smoke": "yes"}, 7.17),
        ("asia", {"dysp": "yes"}, {"lung": "yes"}, 6.21),
    ],
)
@pytest.mark.slow
@pytest.mark.may_skip  # the fixture for asia is asked for by name, and needs the shared folder
def test_the_reference_protocols_reach_their_asymptotic_leads(request, study, event, given, lead):
    net, (costs, fee) = request.getfixturevalue(study), WILMS if study == "wilms" else ASIA
    protocol = bdl.design_protocol(sure_trace(net), 1e11, costs, question(event, given), fee)
    judge = Judge(net, costs, fee)
    information, cost = judge.per_money(judge.followed(protocol))
    curvature, whole = judge.curvature(event, given), judge.whole / (sum(costs.values()) + fee)
    ours, theirs = (
        np.trace(np.linalg.solve(own + 1e-6 * whole, curvature)) for own in (information, whole)
    )
    assert theirs / ours == pytest.approx(lead, rel=0.03) and protocol.gap < 0.01
    assert protocol.lead == pytest.approx(theirs / ours, rel=0.01)
    assert protocol.cost_per_case == pytest.approx(cost, rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("aimed", [False, True])
def test_a_tiny_case_matches_brute_force_over_all_decision_trees(seed, aimed):
    net = oracles.lopsided_net(seed, size=3, most_states=2)
    costs, known, budget = dict(zip(net.variables, [1, 12, 3], strict=True)), 1e4, 1e6
    aim = ({"v1": "s0"}, {"v2": "s1"}) if aimed else (None, None)
    judge = Judge(net, costs, 1)
    trees = np.array([judge.per_money(tree)[0] for tree in judge.all_trees()])
    assert len(trees) == 243

    def loss(information):
        inverse = np.linalg.inv(known * judge.whole + budget * information)
        product = judge.curvature(*aim) @ inverse
        return np.trace(product), -budget * inverse @ product

    def log_loss(roots):  # shares are squares over their sum, which needs no constraint
        shares = roots**2 / (roots @ roots)
        value, slope = loss(np.tensordot(shares, trees, 1))
        by_tree = np.tensordot(trees, slope) / value
        return np.log(value), 2 * roots * (by_tree - shares @ by_tree) / (roots @ roots)

    found = optimize.minimize(log_loss, np.full(243, 0.01), jac=True, method="L-BFGS-B", tol=1e-12)
    idata = bdl.fit(net.with_prior(known, "tables"), None, "exact", draws=10_000, **QUIET)
    for max_gap in (0.001, 0.05):
        protocol = bdl.design_protocol(idata, budget, costs, question(*aim), 1, max_gap=max_gap)
        excess = loss(judge.per_money(judge.followed(protocol))[0])[0] / np.exp(found.fun) - 1
        # The trace's covariance is within about 0.7% of the exact one, which a tie may tip.
        assert -1e-6 < excess < protocol.gap + 0.002 and protocol.gap < max_gap


def test_a_larger_gap_buys_fewer_rules(wilms):
    idata, (costs, fee) = sure_trace(wilms), WILMS
    tight, loose = (
        bdl.design_protocol(idata, 1e9, costs, None, fee, max_gap=g) for g in (0.02, 0.1)
    )
    assert len(loose.rules) < len(tight.rules) / 2 and tight.gap < loose.gap < 0.1


@pytest.mark.parametrize("prior", [1, bdl.Pooled()], ids=str)
def test_a_small_pilot_shuts_off_no_branch(prior):
    protocol = bdl.design_protocol(pilot(15, prior), 56_000, WILMS[0], RELAPSE, WILMS[1])
    judge = Judge(protocol.net, *WILMS)
    assayed = sum(
        chance * judge.mask(case) for chance, case in judge.followed(protocol) if "central" in case
    )
    assert assayed.min() >= 0.02


def test_a_branch_that_the_graph_makes_useless_is_shut_however_small_the_pilot():
    net = bdl.BeliefNet({"A": ["0", "1"], "B": ["0", "1"]}, {"B": ["A"]}, costs={"B": 30})
    protocol = bdl.design_protocol(bdl.fit(net, None, **QUIET), 5000, target="P(B=1 | A=1)")
    assert protocol.choices({}) == {"A": 1} and protocol.choices({"A": 0}) == {None: 1}


def test_tied_rows_stand_in_for_each_other_and_known_ones_need_nothing():
    states = dict.fromkeys(["grade", "first", "second", "dear"], ("low", "high"))
    parents = dict.fromkeys(["first", "second", "dear"], ("grade",))
    prior = {"grade": 40, "first": 40, "dear": bdl.SameAs("first")}
    net = bdl.BeliefNet(states, parents, prior | {"second": bdl.Known([[0.5, 0.5], [0.5, 0.5]])})
    idata = bdl.fit(net, None, **QUIET)
    protocol = bdl.design_protocol(idata, 2000, {"dear": 50}, "dear")
    assert protocol.rules["measure"].tolist() == ["grade, first"]
    # Each of two rows goes from 80 cases to 580, and J falls in proportion.
    assert protocol.predicted_kl / protocol.expected_kl == pytest.approx(81 / 581, rel=0.05)
    with pytest.raises(bdl.BDLError, match="Nothing for sale can tell"):
        bdl.design_protocol(idata, 2000, target="second")


@pytest.mark.parametrize("target", [None, RELAPSE])
def test_a_net_too_large_to_enumerate_gets_a_good_protocol_and_says_so(wilms, monkeypatch, target):
    idata, (costs, fee) = sure_trace(wilms, 1e4), WILMS
    best = bdl.design_protocol(idata, 1e7, costs, target, fee, max_gap=0.05)
    for module in ("design", "backward_induction"):
        name = f"bdl_pymc.model_based.fisher.protocols.{module}.can_enumerate"
        monkeypatch.setattr(name, lambda problem, criterion, variables: len(variables) <= 3)
    protocol = bdl.design_protocol(idata, 1e7, costs, target, fee)
    assert best.covers == "all protocols" and "screen by one variable" in protocol.covers
    assert 0.85 * best.lead < protocol.lead <= best.lead * (1 + best.gap)


def test_a_free_cell_cannot_enrol_a_case_unless_enrolment_has_a_price():
    net = bdl.BeliefNet({"A": ["0", "1"], "B": ["0", "1"]}, {"B": ["A"]}, 50, {"A": 0})
    idata, target = bdl.fit(net, None, **QUIET), "P(B=1 | A=1)"
    assert bdl.design_protocol(idata, 100, target=target).choices({}) == {"B": 1}
    screened = bdl.design_protocol(idata, 100, target=target, enrolment_cost=0.1)
    assert screened.choices({}) == {"A": 1} and screened.choices({"A": "0"}) == {None: 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": np.inf}, "finite"),
        ({"budget": 0.5}, "does not pay for one case"),
        ({"budget": 9, "max_gap": 2}, "max_gap"),
        ({"budget": 9, "costs": {"A": 0}}, "free"),
        ({"budget": 9, "costs": {"A": np.inf}}, "No variable is for sale"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(bdl.BDLError, match=message):
        bdl.design_protocol(bdl.fit(bdl.BeliefNet({"A": [0, 1]}), None, **QUIET), **arguments)
