"""The sampler, the answers, J and the gains, on studies whose posterior can be listed."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma

import bdl_pymc as bdl
from bdl_pymc.structure.mcmc import kernels, sampler
from tests.unknown_graph import enumeration

Z = 4.5
THREE = {"wet": ["a", "b"], "cloud": ["a", "b", "c"], "rain": ["a", "b"]}
FOUR = {"wet": ["a", "b"], "cloud": ["a", "b"], "rain": ["a", "b", "c"], "mud": ["a", "b"]}


def study(states, gaps, graph, size=24):
    """Each variable tends to follow the one before it. The last case is empty, as a new one is."""
    net, rng = bdl.BeliefNet(states, graph), np.random.default_rng(3)
    codes = rng.integers(net.cards, size=(size, len(states)))
    for v in range(1, len(states)):
        follows = rng.random(size) < 0.6
        codes[follows, v] = codes[follows, v - 1] % net.cards[v]
    codes[*np.transpose(gaps)] = -1
    codes[-1] = -1
    return net, codes


def allowed(net):
    def has(dag, arc):
        return net.index(arc[0]) in dag[net.index(arc[1])]

    return [
        dag
        for dag in enumeration.graphs(len(net.variables), net.graph.max_parents)
        if all(has(dag, arc) for arc in net.graph.required)
        and not any(has(dag, arc) for arc in net.graph.forbidden)
    ]


STUDIES = {
    "three": lambda: study(THREE, [(0, 0), (0, 1), (1, 1), (2, 2), (3, 0)], bdl.UnknownGraph()),
    "four": lambda: study(FOUR, [(0, 0), (0, 1), (1, 3)], bdl.UnknownGraph(strength=2)),
    "constrained": lambda: study(
        FOUR,
        [(0, 2), (1, 1), (1, 3)],
        bdl.UnknownGraph([("mud", "wet")], [("cloud", "rain")], max_parents=2, strength=8),
    ),
}


@pytest.fixture(scope="module", params=STUDIES)
def fitted(request):
    net, codes = STUDIES[request.param]()
    exact = enumeration.mixture(tuple(net.cards), codes, allowed(net), net.graph.strength)
    idata = bdl.fit(net, net.decode(codes[:-1]), draws=2000, random_seed=1, progressbar=False)
    return net, codes, exact, idata


def assert_arcs_match(net, idata, exact):
    arcs = bdl.arcs(idata)
    parent, child = (arcs[end].map(net.index).to_numpy() for end in ("parent", "child"))
    assert arcs["mcse"].max() < 0.025
    assert (abs(arcs["probability"] - exact[parent, child]) < Z * arcs["mcse"]).all()
    assert (abs(arcs["joined"] - (exact + exact.T)[parent, child]) < Z * arcs["mcse"]).all()


def test_the_arcs_have_their_exact_probabilities(fitted):
    net, _, exact, idata = fitted
    assert_arcs_match(net, idata, exact.arc_probabilities())


def test_every_draw_obeys_the_constraints(fitted):
    net, _, _, idata = fitted
    drawn = np.unique(idata["posterior"]["arc"].to_numpy().reshape(8000, -1), axis=0)
    possible = {enumeration.matrix(dag).astype(np.int8).tobytes() for dag in allowed(net)}
    assert {graph.tobytes() for graph in drawn} <= possible


def test_the_strength_has_its_exact_mean(fitted):
    _, _, exact, idata = fitted
    means = np.log(idata["posterior"]["strength"].to_numpy()).reshape(20, -1).mean(axis=1)
    expected = exact.weights.sum(axis=1) @ exact.log_strengths
    assert means.mean() == pytest.approx(expected, abs=Z * stats.sem(means) + 1e-9)


@pytest.mark.parametrize("cases_are_listed", [True, False])
def test_j_and_the_gains_are_exact(fitted, monkeypatch, cases_are_listed):
    net, codes, exact, idata = fitted
    if not cases_are_listed:  # as in a larger net
        monkeypatch.setattr("bdl_pymc.buying.losses.graphs._MOST_LISTED", 0)
    kl = bdl.expected_kl(idata)
    assert kl.mcse < 0.03 * kl.mean
    assert kl.mean == pytest.approx(exact.expected_kl(), abs=Z * kl.mcse)
    ranking = bdl.rank_probes(idata)
    assert len(ranking) == (codes < 0).sum()
    for cell in ranking.itertuples():
        gain = exact.gain(-1 if cell.case == "new" else cell.case, net.index(cell.variable))
        assert cell.gain == pytest.approx(gain, abs=5.5 * cell.mcse)  # t with 9 degrees of freedom


def test_the_gains_for_an_arc_are_exact(fitted):
    net, _, exact, idata = fitted
    is_joined = (exact.arcs + exact.arcs.mT)[:, net.index("wet"), net.index("rain")]
    for cell in bdl.rank_probes(idata, target="joined(wet, rain)").itertuples():
        outcomes = exact.outcomes(-1 if cell.case == "new" else cell.case, net.index(cell.variable))
        shares = np.array([(w.sum(), w.sum(axis=1) @ is_joined) for w in outcomes])
        gain = (shares[:, 1] ** 2 / shares[:, 0]).sum() - shares[:, 1].sum() ** 2
        # The square of a covariance near zero has a skewed error, which the second term allows for.
        assert cell.gain == pytest.approx(gain, abs=5.5 * cell.mcse + 2e-5)


def test_the_empty_cells_have_their_exact_probabilities(fitted):
    net, codes, exact, idata = fitted
    cells = bdl.missing_cells(idata)
    assert len(cells) == ((codes[:-1] < 0) @ net.cards).sum()
    for cell in cells.itertuples():
        outcomes = exact.outcomes(cell.case, net.index(cell.variable))
        expected = outcomes[net.state_index(cell.variable, cell.state)].sum()
        assert cell.probability == pytest.approx(expected, abs=Z * cell.mcse)


def test_probabilities_and_effects_average_over_the_graphs(fitted):
    net, _, exact, idata = fitted
    # The variables are wet, cloud, rain and perhaps mud.
    cut = np.delete(exact.factors, net.index("cloud"), axis=2).prod(axis=2)
    expected = {
        "P(wet=a, cloud in {a, b})": exact.mean(exact.joints)[0, :2].sum(),
        "P(rain=b | do(cloud=a))": exact.mean(cut)[:, 0, 1].sum(),
        "P(wet=b | do(cloud=b))": exact.mean(cut)[1, 1].sum(),
        "arc(wet -> cloud)": exact.arc_probabilities()[0, 1],
    }
    found = bdl.query_summary(idata, list(expected))
    assert (abs(found["mean"] - list(expected.values())) < Z * found["mcse_mean"]).all()


def test_a_j_far_above_the_logarithm_of_the_draws_is_right():
    net = bdl.BeliefNet({f"v{k}": range(4) for k in range(40)}, bdl.UnknownGraph((), (), 0, 4))
    idata = bdl.fit(net, draws=50, tune=0, random_seed=1, progressbar=False)
    kl = bdl.expected_kl(idata)
    assert kl.mean == pytest.approx(40 * (digamma(2) - digamma(5) + np.log(4)), abs=Z * kl.mcse)
    with pytest.warns(bdl.BDLWarning, match="overstate"):
        bdl.rank_probes(idata)


def test_with_no_cases_the_draws_are_of_the_prior():
    net = bdl.BeliefNet(FOUR, bdl.UnknownGraph())
    dags = allowed(net)
    weights = np.exp(list(map(enumeration.log_prior, dags)))
    idata = bdl.fit(net, random_seed=1, progressbar=False)
    assert_arcs_match(net, idata, np.average(list(map(enumeration.matrix, dags)), 0, weights))
    logarithms = np.log(idata["posterior"]["strength"].to_numpy() / 4).ravel()[::50]
    assert stats.kstest(logarithms, "norm").pvalue > 1e-4


@pytest.mark.slow
def test_joint_moves_alone_keep_the_posterior():
    """Here no other move changes the graph, so none can hide a fault in these."""
    gaps = [(0, 0), (0, 1), (1, 1), (1, 2), (2, 0), (3, 0), (3, 1), (3, 2), (4, 3), (5, 1)]
    net, codes = study(FOUR, gaps, bdl.UnknownGraph(max_parents=2, strength=1), size=11)
    codes, rng = codes[:-1], np.random.default_rng(1)
    exact = enumeration.mixture(tuple(net.cards), codes, allowed(net), 1).arc_probabilities()
    rules = net.graph.constraints(net.variables)
    model = sampler._model(net.cards, rules, codes, learns_strength=False)
    chain = sampler._Chain(model, rules, codes, 1.0, rng).state
    guide = sampler._guide(rules, rng.random((4, 4)), rng.random(2**kernels.KEY_BITS) ** 2)
    guide.log_frequency[:] = rng.normal(size=len(guide.log_frequency))  # any guide must do
    drawn = []
    for _ in range(60_000):
        kernels.draw_cells(model, chain, rng)
        kernels.joint_moves(model, chain, guide, rng)
        drawn.append(chain.parents.copy())
    means = sampler._matrices(np.array(drawn)).reshape(40, -1, 4, 4).mean(axis=1).mT
    assert stats.sem(means).max() < 0.01
    assert (abs(means.mean(axis=0) - exact) <= Z * stats.sem(means)).all()


@pytest.mark.slow
def test_simulation_based_calibration():
    """Graphs, strengths and tables come from the prior, by code that is not the package's."""
    rng, net = np.random.default_rng(1), bdl.BeliefNet(FOUR, bdl.UnknownGraph())
    dags, names = enumeration.graphs(4), net.variables
    weights = np.exp(list(map(enumeration.log_prior, dags)))
    ranks, misses = [], []
    for seed in range(200):
        dag, strength = (
            dags[rng.choice(len(dags), p=weights / weights.sum())],
            rng.lognormal(np.log(4)),
        )
        parents = {names[v]: [names[p] for p in dag[v]] for v in range(4)}
        shapes = {names[v]: net.cards[[*dag[v], v]] for v in range(4)}
        tables = {
            v: rng.dirichlet([strength / s.prod()] * s[-1], s[:-1]) for v, s in shapes.items()
        }
        cases = bdl.BeliefNet(FOUR, parents, tables=tables).sample(40, rng)
        cases = cases.mask(rng.random(cases.shape) < 0.35)
        idata = bdl.fit(
            net, cases, draws=39, tune=40, thin=12, chains=1, random_seed=seed, progressbar=False
        )
        arcs, true = idata["posterior"]["arc"].to_numpy()[0], enumeration.matrix(dag)
        operands = [x for v in range(4) for x in (tables[names[v]], [*dag[v], v])]
        pairs = [
            (idata["posterior"]["strength"].to_numpy(), strength),
            (arcs.sum(axis=(1, 2)) + rng.random(39), true.sum() + rng.random()),
            (bdl.query(idata, "P(wet=a, mud=b)").to_numpy(), np.einsum(*operands, [0, 3])[0, 1]),
        ]
        ranks.append([(draws < truth).sum() for draws, truth in pairs])
        # If the probabilities are calibrated, their misses are unrelated to them.
        probabilities = arcs[:20].mean(axis=0)
        misses.append(((true - arcs[20:].mean(axis=0)) * (probabilities - 0.3)).sum())
    for of_quantity in np.transpose(ranks):
        assert stats.chisquare(np.bincount(of_quantity // 5, minlength=8)).pvalue > 0.001
    assert abs(np.mean(misses)) < 3.5 * stats.sem(misses)
