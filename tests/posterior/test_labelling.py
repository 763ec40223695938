import itertools
import warnings

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import bdl_pymc as bdl
from bdl_pymc.data.cases import encode_cases
from bdl_pymc.posterior.labelling import Labelling, aligned, symmetries
from bdl_pymc.posterior.sweep import Run, draw_prior, sample_gibbs
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.program import compile_cases
from bdl_pymc.validation import generator
from tests.tolerances import FALSE_ALARM, is_calibrated

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
QUIET = {"random_seed": 1, "progressbar": False}
TESTS = ["a", "b", "c"]


def three_tests(hidden=("no", "yes"), shown=("no", "yes"), accuracy=0.9, size=300):
    rows = [[accuracy, 1 - accuracy], [1 - accuracy, accuracy]]
    net = bdl.BeliefNet(
        {"ill": hidden} | dict.fromkeys(TESTS, shown),
        {test: ["ill"] for test in TESTS},
        costs={"ill": np.inf},
        tables={"ill": [0.8, 0.2]} | dict.fromkeys(TESTS, rows),
    )
    return net, net.sample(size, 0).assign(ill=None)


def warnings_of(*arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        idata = bdl.fit(*arguments, **QUIET, **options)
    return idata, " ".join(str(own.message) for own in caught)


@pytest.mark.parametrize(
    "hidden, shown, rare, rule",
    [
        (["no", "yes"], ["no", "yes"], "yes", "namesake"),
        (["b", "a"], ["a", "b"], "b", "namesake"),
        (["yes", "no"], ["negative", "positive"], "yes", "namesake"),
        (["first", "second"], ["low", "high"], "second", "later states"),
    ],
)
def test_every_chain_gets_the_stated_labelling(hidden, shown, rare, rule, tmp_path):
    idata, said = warnings_of(*three_tests(hidden, shown), chains=6, draws=300)
    bdl.write_trace(idata, tmp_path / "study.nc")
    found = bdl.query_summary(bdl.read_trace(tmp_path / "study.nc"), f"ill={rare}")
    share = (three_tests()[0].sample(300, 0)["ill"] == "yes").mean()  # before it was hidden
    assert 0.1 < found["lower"].item() < share < found["upper"].item() < 0.4
    assert rule in found.attrs["caveats"][0] and rule in bdl.summary(idata).attrs["caveats"][0]
    assert said == ""


def test_useless_tests_bring_a_warning():
    assert "classes of ill overlap" in warnings_of(*three_tests(accuracy=0.5), draws=300)[1]


def test_a_prior_that_separates_the_states_is_left_alone():
    net, cases = bdl.load_example("strongyloides")
    idata, said = warnings_of(net, cases)
    assert said == "" and "labelling" not in idata["study"].attrs
    prevalence = bdl.query(idata, "infection=positive").quantile([0.025, 0.5, 0.975])
    assert prevalence.to_numpy() == pytest.approx([0.52, 0.76, 0.91], abs=0.03)
    assert prevalence[1].item() == pytest.approx(0.76, abs=0.02)


def test_the_anaesthetists_prevalences_are_the_published_ones():
    idata, said = warnings_of(*bdl.load_example("anaesthetists"))
    found = bdl.query_summary(idata, "grade")["mean"].to_numpy()
    assert found == pytest.approx([0.376, 0.407, 0.143, 0.074], abs=0.005)
    assert "label" not in said


def test_a_prior_that_barely_separates_them_is_named_as_the_cause():
    net, cases = three_tests()
    said = warnings_of(net.replace(prior={"ill": [1.1, 1]}), cases, chains=8, draws=100)[1]
    assert "different labellings of ill" in said


def test_one_verified_case_ends_the_alignment():
    net, cases = three_tests()
    cases.loc[0, "ill"] = "no"
    assert not Labelling(net, encode_cases(net, cases).codes).rules


def test_only_the_states_that_the_prior_treats_alike_are_swapped():
    net = bdl.BeliefNet(dict.fromkeys("HX", ("a", "b", "c")), {"X": ["H"]})
    net = net.replace(prior={"H": [1, 5, 1]})
    draws = draw_prior(net, 50, np.random.default_rng(0))
    after = net.unflatten(Labelling(net, np.array([[-1, 0]])).align(draws))
    assert np.array_equal(after["X"][:, 1], net.unflatten(draws)["X"][:, 1])
    table = after["X"]
    assert (table[:, 0, 0] + table[:, 2, 2] >= table[:, 0, 2] + table[:, 2, 0]).all()


@pytest.mark.parametrize("states, orders", [(list("wxyz"), 24), (bdl.Ordered(list("wxyz")), 2)])
def test_renaming_keeps_the_likelihood_the_ties_and_the_regression(states, orders):
    net = bdl.BeliefNet(
        {"Z": [0, 1, 2], "H": states, "G": states, "X": [0, 1, 2], "Y": [0, 1, 2]},
        {"H": ["Z"], "G": ["H"], "X": ["Z", "H"], "Y": ["Z", "G"]},
        dict.fromkeys("ZHGX", bdl.Pooled()) | {"Y": bdl.SameAs("X")},
    )
    (symmetry,) = symmetries(net, np.array([0, 1, 1, 0, 0], dtype=bool))
    kept = [o for o in map(np.array, itertools.permutations(range(4))) if symmetry.keeps_prior(o)]
    assert symmetry.variables == ("H", "G") and len(kept) == orders

    def with_rows_at_their_centres(states):
        tables, values = net.unflatten(states[0, : net.layout.size]), states[0, net.layout.size :]
        for name, places in net.hyperparameter_places.items():
            kind = net.prior[name]
            slopes = values[places][: kind.groups.size].reshape(kind.groups.shape)
            tables[name] = softmax(kind.design @ slopes @ kind.contrasts, axis=1)
        return np.append(net.flatten(tables | {"Y": tables["X"]}), values)[None]

    before = with_rows_at_their_centres(draw_prior(net, 1, np.random.default_rng(0)))
    program = compile_cases(net.layout, np.array([[0, -1, -1, 1, 2], [2, -1, -1, 0, 0]]))
    for order in kept:
        after = symmetry.renamed(before, order)
        np.testing.assert_allclose(after, with_rows_at_their_centres(after), atol=1e-12)
        likelihoods = case_log_likelihoods(
            program, np.vstack([before, after])[:, : net.layout.size]
        )
        np.testing.assert_allclose(likelihoods[:, 0], likelihoods[:, 1])


def test_a_net_with_no_hidden_variable_keeps_its_draws():
    net, cases = bdl.load_example("crime")
    posterior = sample_gibbs(net, encode_cases(net, cases), Run(generator(0), 5))
    assert aligned(posterior) is posterior


@pytest.mark.usefixtures("rare_false_alarms")
def test_the_checks_on_samplers_compare_one_labelling():
    net, cases = three_tests(size=12)
    assert bdl.crosscheck(net, cases, ["exact", "gibbs"], **QUIET)["agrees"].all()
    net, cases = three_tests(size=200)
    assert is_calibrated(bdl.checks.calibrate(net, cases, replicates=100, thin=60, **QUIET))


def test_a_simulated_study_is_scored_in_one_labelling():
    net, _ = three_tests()
    options = {"truth": "tables", "queries": "ill=yes", "draws": 400, "cores": 1}
    race = bdl.simulate(net, ["round_robin"], 900, 3, checkpoints=[900], **options, **QUIET)
    # Over 400 such studies, the width is 0.108 (sd 0.011) and the divergence is 0.0165 times a
    # chi-square on 6 degrees of freedom over 6. One study with both labellings has a width of 0.6.
    assert race["interval_width"].mean() < 0.108 + 5 * 0.011 / np.sqrt(3)  # 5, for its skew
    assert race["true_kl"].mean() < 0.0165 * stats.chi2.isf(FALSE_ALARM, 3 * 6) / (3 * 6)


def test_a_study_in_progress_keeps_one_labelling():
    net, cases = three_tests()
    result = bdl.run_study(
        net,
        lambda case, name: cases.loc[int(case.removeprefix("new-")), name],
        600,
        "round_robin",
        **QUIET,
    )
    assert bdl.query(result.trace, "ill=yes").max() < 0.5
