import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.questions.applicability import cannot_be_bought

QUICK = {"draws": 300, "tune": 50, "chains": 2, "random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")
QUESTIONS = [
    "P(lead >= 2)",
    "P(lead >= 0.3)",
    "mean(lead)",
    "mean(log(lead))",
    "quantile(lead, 0.15)",
    "linear(log(lead) ~ pipes)[pipes]",
    "linear(score ~ log(lead) + pipes)[log(lead)]",
]


@pytest.mark.slow
@pytest.mark.parametrize("tested", [1, 0.5])
def test_a_third_censored_gives_what_the_numbers_themselves_do(tested, tmp_path):
    rng = np.random.default_rng(0)
    pipes = rng.normal(size=1200)
    lead = np.exp(pipes + rng.normal(size=1200))
    whole = pd.DataFrame({"pipes": pipes, "score": rng.normal(np.log(lead)), "lead": lead})
    whole["lead"] = whole["lead"].where(
        rng.random(1200) < tested + 0.2 * (tested < 1) * np.sign(pipes)
    )
    cells = whole["lead"].astype(object).mask(whole["lead"] < 0.5, "<0.5")
    tables = []
    for frame in (whole, whole.assign(lead=cells.mask(whole["lead"] > 12, "> 12"))):
        net = bdl.net_for(QUESTIONS, frame)
        bdl.write_trace(
            bdl.fit(net, bdl.read_cases(frame, net), **QUICK), tmp_path / "a.nc", overwrite=True
        )
        idata = bdl.read_trace(tmp_path / "a.nc")
        tables.append(bdl.query_summary(idata, QUESTIONS))
    truth, found = tables
    assert (abs(found["mean"] - truth["mean"]) < 2 * found["sd"]).all()
    assert (found["sd"] / truth["sd"]).between(0.7, 2.5).all()
    assert abs(found["mean"] - truth["mean"]).iloc[0] < 0.3 * truth["sd"].iloc[0]
    for question, rests in zip(QUESTIONS, [False, *[True] * 6], strict=True):
        assert ("inside" in bdl.query(idata, question).attrs.get("caveats", "")) == rests


@pytest.mark.parametrize("unknown", [0, 0.2])
def test_a_follow_up_item_is_about_those_to_whom_it_applies(unknown):
    rng = np.random.default_rng(0)
    age = rng.normal(size=1500)
    smokes, tried = (
        rng.random(1500) < 0.2 + 0.4 * (age > 0),
        rng.random(1500) < 0.2 + 0.6 * (age > 0),
    )
    is_known = rng.random(1500) >= unknown
    frame = pd.DataFrame({"age": age, "smoker": np.where(smokes, "yes", "no"), "tried": tried * 1})
    frame["smoker"] = frame["smoker"].where(is_known)
    frame["tried"] = frame["tried"].where(smokes & is_known & (rng.random(1500) < 0.6))
    net = bdl.net_for("P(tried=1)", frame, applies={"tried": "smoker=yes"})
    idata = bdl.fit(net, frame, **QUICK)
    draws = bdl.query(idata, "P(tried=1)")
    assert (
        abs(draws.mean() - tried[smokes].mean())
        < 2 * draws.std()
        < abs(draws.mean() - tried.mean())
    )
    assert "cases in which smoker is yes" in draws.attrs["caveats"]
    mask = cannot_be_bought(net, from_trace(idata).cases)
    assert (mask[:, net.index("tried")] == (is_known & ~smokes)).all()


@pytest.mark.parametrize(
    ("applies", "message"),
    [
        ({"y": "x=maybe"}, "no state 'maybe'"),
        ({"why": "x=no"}, "no column 'why'"),
        ({"y": "y=1"}, "itself"),
        ({"y": "P(x=no) + 1"}, "condition such as"),
    ],
)
def test_a_condition_is_checked(applies, message):
    frame = pd.DataFrame({"x": ["no", "yes"] * 6, "y": [0, 1, None] * 4})
    with pytest.raises(bdl.BDLError, match=message):
        bdl.net_for("P(y=1)", frame, applies=applies)
