import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.questions.binding import queries_of
from tests.questions.random_questions import enumerated, ordered_net, random_question


def random_tables(net, rng):
    return net.layout.normalize(rng.gamma(2, size=net.layout.size) * net.allowed)


@pytest.mark.parametrize("seed", range(25))
def test_random_questions_match_enumeration_and_finite_differences(seed):
    net, rng = ordered_net(seed), np.random.default_rng(seed)
    text, answer = random_question(net, rng, depth=seed % 4)
    (question,), theta = queries_of(net, text), random_tables(net, rng)
    step = 1e-6 * (random_tables(net, rng) - theta)
    draws = np.array([theta, theta + step, theta - step])
    here, up, down = (answer(net.unflatten(draw)) for draw in draws)
    assert question.values(net, draws) == pytest.approx([here, up, down])
    assert question.gradient(net, theta) @ step == pytest.approx((up - down) / 2, rel=1e-5)
    assert queries_of(net, str(question)) == [question]


@pytest.mark.parametrize("seed", range(3))
def test_ranges_may_name_a_variable_again_among_structural_zeros(seed):
    net = ordered_net(seed, zeros=True)
    theta, v = net.flatten(net.tables), max(net.variables, key=lambda v: len(net.states[v]))
    states = set(range(len(net.states[v])))
    found = queries_of(net, f"P({v}, {v} >= s0 | {v} != s1)")[::2]
    for state, question in zip(sorted(states)[::2], found, strict=True):
        truth = enumerated(net, net.tables, [(v, {state})], [(v, states - {1})])
        assert question.value(net, theta) == pytest.approx(truth)
        assert np.isfinite(question.gradient(net, theta)).all()


def test_an_intervention_needs_nothing_from_the_table_that_it_cuts():
    net = bdl.BeliefNet(
        dict.fromkeys("ZXYW", (0, 1)),
        {"X": ["Z"], "Y": ["X", "Z"], "W": ["Y"]},
        {"X": [1, 0]},  # nobody takes X=1 unless made to
    )
    theta = random_tables(net, np.random.default_rng(0))
    (effect,) = queries_of(net, "P(Y=1 | do(X=1)) - P(Y=1 | do(X=0))")
    tables = net.unflatten(theta)
    by_stratum = tables["Y"][1, :, 1] - tables["Y"][0, :, 1]
    assert effect.value(net, theta) == pytest.approx(tables["Z"] @ by_stratum)
    used = net.unflatten(effect.depends_on(net, theta))
    assert [v for v in used if used[v].any()] == ["Z", "Y"]


@pytest.fixture(scope="module")
def idata():
    states = {"A": ["a", "b", "never"], "B": ["x", "y"], "C": [0, 1]}
    net = bdl.BeliefNet(states, {"B": ["A"]}, {"A": [1, 2, 0]})
    return bdl.fit(net, method="exact", draws=50, random_seed=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 - P(B=x | A=never)", "rule out its condition, A=never"),
        ("P(B=x) / P(A=never)", r"divides by P\(A=never\), which is zero"),
        ("1 / (P(B=x | C=1) - P(B=x | C=0))", "which is zero"),
        ("P(B=x) / 0", "divides by 0"),
        ("odds(A in {a, b})", "is 1, so its odds divide by zero"),
        ("log(P(B=x) - 0.5)", r"zero or negative in \d+ of the 200 draws"),
        ("P(B=x) * 1e300 * 1e300", "too large"),
    ],
)
def test_an_undefined_answer_is_named(idata, text, message):
    with pytest.raises(bdl.BDLError, match=message):
        bdl.query(idata, text)


def test_a_divisor_of_either_sign_brings_a_warning(idata):
    with pytest.warns(bdl.BDLWarning, match="either side of zero"):
        bdl.query(idata, "1 / (P(B=x | A=a) - P(B=x | A=b))")


@pytest.mark.parametrize(
    ("text", "is_ratio"),
    [
        ("odds(B=x)", True),
        ("100 * (P(B=x | A=a) / P(B=x | A=b))", True),
        ("P(B=x) / (1 - P(B=x))", True),
        ("P(B=x) / 2", False),
        ("1 - P(B=x | A=a) / P(B=x | A=b)", False),
        ("(P(B=x) - P(B=x | A=b)) / P(B=x)", False),
        ("log(odds(B=x))", False),
    ],
)
def test_only_a_positive_quotient_is_a_ratio(idata, text, is_ratio):
    assert queries_of(bdl.posterior_mean(idata), text)[0].is_ratio == is_ratio


def test_an_answer_by_do_prints_its_caveat(idata):
    for ask in (bdl.query, bdl.query_summary):
        assert "arcs are causal" in repr(ask(idata, "2 * P(B=x | do(A=a))"))
        assert "causal" not in repr(ask(idata, "2 * P(B=x | A=a)"))
