"""Plans for a parameter, against Fisher information that is written out.

The traces are made here, from the normal approximation to the posterior.
"""

import json

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.data.cases import encode_cases
from bdl_pymc.posterior.trace import store_study

COIN = bdl.BeliefNet({"X": [0, 1]})


def trace_of(share, x, log_likelihoods, **parameters):
    """From draws (S, ...) of P(X=1), of the evidence and of the parameters."""
    variables = {"theta_X": (("chain", "draw", "X"), np.c_[1 - share, share][None])}
    for name, draws in parameters.items():
        variables[name] = (("chain", "draw", f"{name}_dim")[: draws.ndim + 1], draws[None])
    coords = {"X": ["0", "1"], "chain": [0], "draw": np.arange(len(share))}
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)})
    cases = encode_cases(COIN, pd.DataFrame({"X": x}))
    store_study(idata, COIN, cases, {("X",): log_likelihoods.astype("f4")}, is_drawn=False)
    return idata


class Regression:
    """y on X and on a number z. The parameters are logit P(X=1), a, beta and z's coefficient."""

    def __init__(self, is_logistic, size=600, seen=120, draws=2000):
        rng, truth = np.random.default_rng(2), np.array([-0.8, -0.5, 1.0, 1.0])
        x, self.z = rng.random(size) < special.expit(truth[0]), rng.normal(size=size)
        mean, self.is_logistic = truth[1] + truth[2] * x + truth[3] * self.z, is_logistic
        self.y = rng.random(size) < special.expit(mean) if is_logistic else rng.normal(mean)
        self.x = np.where(np.arange(size) < seen, x, np.nan)

        def log_joint(at):
            return self.evidence(at[None])[0] + special.log_expit([-at[0], at[0]])

        steps = 1e-5 * np.eye(4)
        scores = np.stack([log_joint(truth + h) - log_joint(truth - h) for h in steps], -1) / 2e-5
        chances = special.softmax(log_joint(truth), axis=1)
        chances[:seen] = np.eye(2)[x[:seen].astype(int)]
        means = np.einsum("nk,nkp->np", chances, scores)
        centred = scores - means[:, None]
        self.of_cells = np.einsum("nk,nkp,nkq->npq", chances, centred, centred)
        self.information = means.T @ means
        at = rng.multivariate_normal(truth, np.linalg.inv(self.information), draws)
        named = {"beta": at[:, 2], "others": at[:, [1, 3]], "noise": rng.normal(size=draws)}
        self.idata = trace_of(special.expit(at[:, 0]), self.x, self.evidence(at), **named)

    def evidence(self, at):
        _, a, beta, slope = at.T[..., None, None]
        mean, y = a + beta * np.arange(2) + slope * self.z[:, None], self.y[:, None]
        return (
            special.log_expit(np.where(y, mean, -mean))
            if self.is_logistic
            else -((y - mean) ** 2) / 2
        )

    def variance(self, rows=()):
        return np.linalg.inv(self.information + self.of_cells[list(rows)].sum(axis=0))[2, 2]

    def greedy(self, count):
        rows = []
        for _ in range(count):
            now = self.information + self.of_cells[rows].sum(axis=0)
            after = np.linalg.inv(now + self.of_cells)[:, 2, 2]
            after[rows] = np.inf
            rows.append(after.argmin())
        return rows


@pytest.fixture(scope="module")
def normal():
    return Regression(is_logistic=False)


@pytest.mark.parametrize("is_logistic", [False, True])
def test_a_plan_matches_that_from_exact_information(is_logistic):
    study = Regression(is_logistic)
    plan = bdl.plan_probes(study.idata, 60, target="beta", random_seed=1)
    start, reached = study.variance(), study.variance(plan["case"])
    assert start - reached > 0.9 * (start - study.variance(study.greedy(60)))
    assert abs(plan["predicted_kl"].iloc[-1] - reached) < 3 * plan["mcse"].iloc[-1]
    assert (plan.attrs["loss"], plan["cost"].sum(), plan.attrs["caveats"]) == ("variance", 60, [])


def test_a_cells_gain_is_the_variance_of_the_mean_that_it_leaves(normal):
    ranking = bdl.rank_probes(normal.idata, new_cases=False, target="beta").head(20)
    posterior, beta = normal.idata["posterior"], normal.idata["posterior"]["beta"][0].to_numpy()
    joint = (
        np.log(posterior["theta_X"][0].to_numpy())[:, None]
        + normal.idata["evidence/piece_0"][0].to_numpy()
    )
    chances = special.softmax(joint, axis=2)[:, ranking["case"], 1]
    share = chances.mean(axis=0)
    gains = ((beta - beta.mean()) @ chances / len(beta)) ** 2 / (share * (1 - share))
    assert (abs(ranking["gain"] - gains) < ranking["mcse"] / 4).all()


def test_noise_is_not_taken_for_gain_among_thousands_of_cells():
    rng = np.random.default_rng(0)
    drawn = np.where(rng.integers(2, size=(600, 3000, 1)) == np.arange(2), 0, -np.inf)
    idata = trace_of(rng.beta(50, 50, 600), np.full(3000, np.nan), drawn, f=rng.normal(size=600))
    with pytest.warns(bdl.BDLWarning, match="noise"):
        assert not bdl.rank_probes(idata, target="f")["gain"].any()
    plan = bdl.plan_probes(idata, 100, target="f", random_seed=1)
    start = bdl.expected_kl(idata, target="f").mean
    assert start - plan["predicted_kl"].iloc[-1] < 2 * plan["mcse"].iloc[-1]
    assert "noise" in plan.attrs["caveats"][-1]


def test_every_way_to_name_a_parameter_gives_its_variance(normal):
    idata, others = normal.idata, normal.idata["posterior"]["others"]
    first, second = others.var(["chain", "draw"], ddof=1).to_numpy()
    for target, variance in [
        ("others", first + second),
        ("others[1]", second),
        (["others[0]", others[..., 1]], first + second),
        (2 * others[..., 0].to_numpy(), 4 * first),
        (others[0, :, 0].to_numpy(), first),
        (az.extract(idata, var_names="others"), first + second),
    ]:
        found = bdl.expected_kl(idata, target=target)
        assert abs(found.mean - variance) < found.mcse / 4
    for target, message in [
        ("bta", "beta"),
        ("others[2]", "no element '2'"),
        (np.ones(7), "one for each"),
        (np.full(2000, np.nan), "finite"),
    ]:
        with pytest.raises(bdl.BDLError, match=message):
            bdl.plan_probes(idata, 5, target=target)


def test_curves_meet_once_everything_is_bought(normal):
    curve = bdl.budget_curve(normal.idata, [0, 60, 480], new_cases=False, target="beta")
    rng = np.random.default_rng(0)
    random = np.mean([normal.variance(120 + rng.permutation(480)[:60]) for _ in range(20)])
    assert abs(curve["random"][60] - random) < 3 * curve["random_mcse"][60]
    assert curve["planned"][60] < curve["random"][60]
    assert abs(curve["planned"][480] - curve["random"][480]) < curve["random_mcse"][480] / 4
    with pytest.raises(bdl.BDLError, match="simulation"):
        bdl.budget_curve(normal.idata, [10], target="beta", method="simulation")


@pytest.mark.parametrize("target", [None, "P(X=1)", "log(P(X=1))", ["beta", "P(X=1)"]])
def test_no_target_buys_what_the_evidence_has_settled(target):
    rng = np.random.default_rng(0)
    evidence = np.zeros((500, 60, 2))
    evidence[:, ::2, 0] = -40
    share = rng.beta(30, 30, 500)
    idata = trace_of(share, np.full(60, np.nan), evidence, beta=share**2)
    plan = bdl.plan_probes(idata, 20, new_cases=False, target=target)
    assert (plan["case"] % 2 == 1).all() and np.allclose(plan["probability"], 20 / 30)
    # Twenty more flips of a coin that has had sixty.
    start = bdl.expected_kl(idata, target=target).mean
    assert abs(plan["predicted_kl"].iloc[-1] - start * 60 / 80) < 2 * plan["mcse"].iloc[-1]


def test_the_rules_of_purchase_hold_for_a_parameter_of_our_own():
    net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1, 2]}, {"B": ["A"]}, 5, costs={"A": 1, "B": 2})
    cases = pd.DataFrame({"A": [0, 1, None, None, 1, None], "B": [None, 1, 2, None, None, None]})
    idata = bdl.fit(net, cases, "exact", random_seed=1)
    rules = {"enrolment_cost": 1, "unavailable": [(4, "B")], "new_cases": 30, "random_seed": 1}
    plan = bdl.plan_probes(idata, 60, target="theta_B[1, 2]", **rules)
    assert 58 <= plan["cost"].sum() <= 60 and not plan.duplicated(["case", "variable"]).any()
    assert 4 not in plan["case"].tolist()
    peer = bdl.plan_probes(idata, 60, target="1 * P(B=2 | A=1)", **rules)
    assert (
        abs(plan["predicted_kl"].iloc[-1] - peer["predicted_kl"].iloc[-1])
        < 4 * plan["mcse"].iloc[-1]
    )
    explored = bdl.plan_probes(idata, 6, new_cases=False, target="theta_A", explore=0.5)
    assert explored["cost"].sum() <= 6 and explored["probability"].min() < 1


def test_a_regressions_coefficient_is_a_target():
    rng = np.random.default_rng(0)
    age = rng.normal(size=200)
    x = np.where(np.arange(200) < 60, rng.random(200) < special.expit(age / 2), np.nan)
    net, cases = (
        COIN.replace(prior={"X": bdl.Regression(["age"])}),
        pd.DataFrame({"X": x, "age": age}),
    )
    idata = bdl.fit(net, cases, chains=2, random_seed=1, progressbar=False)
    term = idata["posterior"]["coefficients[X][term]"].to_numpy()[0]
    plan = bdl.plan_probes(idata, 20, target=f"coefficients[X][{term}]")
    assert abs(age[plan["case"].astype(int)]).mean() > 1.5 * abs(age).mean()


def test_the_command_line_plans_for_a_saved_parameter(normal, tmp_path, capsys):
    bdl.write_trace(normal.idata, path := str(tmp_path / "own.nc"))
    assert main(["next", path, "--target", "beta", "--budget", "10", "--json"]) == 0
    found = [line["case"] for line in json.loads(capsys.readouterr().out)["plan"]]
    assert found == bdl.plan_probes(normal.idata, 10, target="beta")["case"].tolist()
    assert main(["next", path, "--target", "others[0]", "--budget", "10"]) == 0
    assert main(["next", path, "--target", "beta"]) == 0


def test_a_protocol_refuses_to_ignore_the_evidence(normal):
    with pytest.raises(bdl.BDLError, match="rest of your PyMC model"):
        bdl.design_protocol(normal.idata, 50)
