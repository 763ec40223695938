"""A column that predicts who was tested is used, or we stop and ask."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.two_phase.question_first.selection import Selection

QUICK = {"draws": 200, "tune": 50, "chains": 2, "random_seed": 1, "progressbar": False}
QUESTION, SIZE = "P(marker=pos)", 2000
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed", "ignore:Left out")


def study(favoured):
    """The favoured are far more often tested, and positive. The tested alone give over 0.35."""
    rng = np.random.default_rng(1)
    risk = np.where(favoured, 0.6, 0.05)
    marker = pd.Series(np.where(rng.random(SIZE) < risk, "pos", "neg"))
    is_tested = rng.random(SIZE) < np.where(favoured, 0.9, 0.1)
    age = rng.normal(50, 10, SIZE).round()
    return pd.DataFrame({"age": age, "marker": marker.where(is_tested)}), risk.mean()


def assert_right(frame, truth, **options):
    net = bdl.net_for(QUESTION, frame, **options)
    found = bdl.query_summary(bdl.fit(net, frame, **QUICK), QUESTION).iloc[0]
    assert abs(found["mean"] - truth) < 3 * found["sd"] < 0.07
    return net


@pytest.fixture
def score():
    return pd.Series(np.random.default_rng(0).integers(700, size=SIZE))


def dated(form):
    return lambda day: (pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D")).dt.strftime(form)


def one_not_done(score):
    return pd.Series(np.where(score > 560, "pos", "neg")).mask(score.index == 7, "not done")


@pytest.mark.filterwarnings("ignore:Each row is read as one case")
@pytest.mark.parametrize(
    ("heading", "written"),
    [
        ("screen", one_not_done),
        ("surgery_done", lambda score: np.where(score > 560, "yes", "no")),
        ("risk_code", lambda score: (score - 1) // 4),
        ("count", lambda score: score),
        ("dose", lambda score: score.astype(str) + " mg/L"),
        ("income", lambda score: (score * 4000).map("{:,}".format)),
        ("seen", dated("%m/%d/%Y")),
        ("seen", dated("%d-%b-%Y")),
    ],
)
def test_no_heading_or_spelling_loses_the_column_that_chose(score, heading, written):
    frame, truth = study(score > 560)
    frame[heading] = written(score)
    assert heading in assert_right(frame, truth).covariates


@pytest.mark.parametrize("role", ["cluster_column", "strata_column"])
def test_clusters_and_strata_still_predict(score, role):
    frame, _ = study(score % 50 % 5 == 2)
    frame["place"] = score % 50
    net = bdl.net_for(QUESTION, frame, **{role: "place"})
    found = bdl.query_summary(bdl.fit(net, frame, **QUICK), QUESTION).iloc[0]
    assert abs(found["mean"] - 0.16) < 3 * found["sd"] < 0.15
    assert len(bdl.read_cases(frame, net)["place"].cat.categories) == 50


def test_clusters_that_were_drawn_for_testing_are_no_predictor(score):
    frame = pd.DataFrame({"age": score, "place": np.arange(SIZE) // 20})
    frame["marker"] = pd.Series(np.where(score % 3, "neg", "pos")).where(frame["place"] % 4 == 0)
    assert bdl.net_for(QUESTION, frame, cluster_column="place").covariates == ("age",)

    frame.loc[::7, "marker"] = None  # now it cannot be told how the places were chosen
    with pytest.raises(bdl.BDLError, match=r"(?s)nobody was tested.*--keep place"):
        bdl.net_for(QUESTION, frame, cluster_column="place")
    net = bdl.net_for(QUESTION, frame, cluster_column="place", leave_out=["place"])
    assert net.covariates == ("age",) and "bdl_cluster" in bdl.read_cases(frame, net)


@pytest.mark.parametrize("has_ids", [False, True])
def test_a_rank_is_not_taken_for_an_id_without_a_question(score, has_ids):
    frame, truth = study(score > 560)
    frame["rank"] = score.rank(method="first").astype(int)
    if has_ids:
        frame["id"] = np.arange(SIZE)
    with pytest.raises(bdl.BDLError, match=r"(?s)'rank' predicts who was tested.*--keep rank"):
        bdl.net_for(QUESTION, frame)
    assert assert_right(frame, truth, keep=["rank"]).study.id_column == ("id" if has_ids else None)


def test_row_numbers_that_only_follow_a_sort_stop_nothing(score):
    frame, _ = study(score > 560)
    frame = frame.assign(score=score).sort_values("score", ignore_index=True)
    frame.insert(0, "line", np.arange(SIZE))
    assert bdl.net_for(QUESTION, frame).study.id_column == "line"


def test_free_text_that_chose_is_asked_about_and_can_be_kept(score):
    frame, truth = study(score > 560)
    frame["remark"] = np.where(score > 560, "referred", [f"note {n} of many" for n in range(SIZE)])
    with pytest.raises(bdl.BDLError, match=r"(?s)'remark' predicts who.*--keep remark"):
        bdl.net_for(QUESTION, frame)
    assert_right(frame, truth, keep=["remark"])


def test_a_repeated_heading_that_chose_is_asked_about(score):
    frame, _ = study(score > 560)
    frame = pd.concat([frame, score.rename("x"), (score % 2).rename("x")], axis=1)
    with pytest.raises(bdl.BDLError, match=r"(?s)'x' predicts who.*a heading of its own"):
        bdl.net_for(QUESTION, frame)
    assert bdl.net_for(QUESTION, frame, leave_out=["x"]).covariates == ("age",)


def test_columns_that_tell_nothing_are_seldom_thought_to():
    rng = np.random.default_rng(0)
    selection = Selection(rng.random(500) < 0.1, {})
    ranks = [pd.Series(rng.permutation(500).astype(float)) for _ in range(100)]
    texts = [pd.Series(rng.integers(300, size=500).astype(str), dtype="category") for _ in ranks]
    assert sum(map(selection.is_told_by, ranks + texts)) <= 2  # 0.5 are expected


def test_a_screen_that_agrees_with_every_result_is_asked_about_and_kept(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    rapid = pd.Series(np.where(rng.random(1000) < 0.04, "pos", "neg"))
    frame = pd.DataFrame({"rapid": rapid})
    frame["marker"] = rapid.where((rapid == "pos") | (rng.random(1000) < 0.1))
    monkeypatch.chdir(tmp_path)
    frame.to_csv("cases.csv", index=False)
    init = ["init", "cases.csv", "--question", QUESTION, "-o", "study.toml"]
    assert main(init) != 0
    assert main([*init, "--keep", "rapid"]) == 0
    assert bdl.read_network("study.toml").study.keep == ("rapid",)
    assert_right(frame, 0.04, keep=["rapid"])


@pytest.fixture
def clinic():
    """A case-cohort sample: everyone who relapsed is tested, and a random fifth of all."""
    rng = np.random.default_rng(0)
    psa = rng.lognormal(size=1500)
    marker = rng.random(1500) < expit(np.log(psa) - 1)
    relapse, drawn = rng.random(1500) < 0.05 + 0.2 * marker, rng.random(1500) < 0.2
    result = pd.Series(np.where(marker, "pos", "neg")).where(relapse | drawn)
    return pd.DataFrame({"psa": psa, "relapse": relapse * 1, "marker": result}), drawn


DOUBTFUL = {
    "a flag": lambda frame, _: np.where(frame["marker"].notna(), "done", "-"),
    "a flag, with some results lost": lambda frame, _: frame["marker"].notna() | (frame.index < 30),
    "the subcohort": lambda _, drawn: drawn,
    "a formula": lambda frame, _: (frame["marker"] == "pos") * 1,
    "a code": lambda frame, _: frame["marker"].map({"pos": 1, "neg": 0}),
    "a batch": lambda frame, _: pd.Series(frame.index % 4).where(frame["marker"].notna()),
    "computed with another": lambda frame, _: (frame["marker"] == "pos") & (frame["psa"] > 1),
    "the result, or else a guess": lambda frame, _: frame["marker"].fillna(
        (frame["psa"] > 3).map({True: "pos", False: "neg"})
    ),
}


@pytest.mark.parametrize("kind", DOUBTFUL)
def test_what_may_have_been_written_after_the_test_stops_until_it_is_settled(clinic, kind):
    frame = clinic[0].assign(extra=DOUBTFUL[kind](*clinic))
    with pytest.raises(bdl.BDLError, match=r"(?s)'extra'.*--leave-out extra.*--keep extra"):
        bdl.net_for(QUESTION, frame)
    assert bdl.net_for(QUESTION, frame, leave_out=["extra"]).covariates == ("psa", "relapse")
    for way in ({"keep": ["extra"]}, {"costs": {"extra": np.inf}}):
        settled = {"keep": ["relapse", *way.get("keep", [])], "costs": way.get("costs")}
        assert "extra" in bdl.net_for(QUESTION, frame, **settled).covariates


def test_all_doubts_come_at_once(clinic):
    frame = clinic[0].assign(a=DOUBTFUL["a flag"](*clinic), b=DOUBTFUL["a batch"](*clinic))
    with pytest.raises(bdl.BDLError, match=r"(?s)(?=.*--keep a)(?=.*--keep b)"):
        bdl.net_for(QUESTION, frame)


def test_what_came_with_one_result_predicts_a_later_one(clinic):
    frame = clinic[0].assign(batch=DOUBTFUL["a batch"](*clinic))
    frame["grade"] = (frame["psa"] * 100 % 2 > 1).where(frame["marker"].notna()).iloc[::3]
    with pytest.warns(bdl.BDLWarning, match="batch is filled only where marker is"):
        net = bdl.net_for("P(grade=True | marker=pos)", frame)
    assert "batch" in net.prior["grade"].covariates
    assert "batch" not in net.prior["marker"].covariates


def test_family_sizes_stop_nothing_and_families_do(score):
    frame, _ = study(score > 560)
    assert "family" in bdl.net_for(QUESTION, frame.assign(family=score % 14 + 1)).covariates
    for name, cells in {"family": score, "family_id": score % 14, "psu": score % 2}.items():
        with pytest.raises(bdl.BDLError, match=rf"(?s)--cluster-column {name}.*--keep {name}"):
            bdl.net_for(QUESTION, frame.assign(**{name: cells}))
        assert name in bdl.net_for(QUESTION, frame.assign(**{name: cells}), keep=name).covariates


def test_a_column_named_y_respells_nothing(score):
    frame = pd.DataFrame(
        {"y": np.where(score % 2, "yes", "no"), "z": np.where(score % 3, "yes", "no")}
    )
    net = bdl.net_for("P(y=yes | z=yes)", frame)
    assert set(bdl.read_cases(frame, net)["z"]) == {"yes", "no"}


def test_a_question_names_headings_in_any_letter_case(score):
    frame, _ = study(score > 560)
    frame["Risk Score"] = score
    typed = "logistic(MARKER=pos ~ Age + risk_score)[AGE]"
    idata = bdl.fit(bdl.net_for(typed, frame), frame, **QUICK)
    exact = bdl.query_summary(idata, "logistic(marker=pos ~ age + Risk Score)[age]")
    pd.testing.assert_frame_equal(bdl.query_summary(idata, typed), exact)


def test_dates_that_do_not_show_their_order_are_asked_about(tmp_path):
    frame, _ = study(np.arange(SIZE) % 5 == 0)
    frame["seen"] = [f"{row % 12 + 1}/{row % 7 + 1}/2021" for row in range(SIZE)]
    with pytest.raises(bdl.BDLError, match=r"(?s)--dates seen=dmy.*--dates seen=mdy"):
        bdl.net_for(QUESTION, frame)
    for order, days in {"dmy": 1, "mdy": 31}.items():
        bdl.write_network(
            bdl.net_for(QUESTION, frame, dates={"seen": order}), tmp_path / f"{order}.toml"
        )
        net = bdl.read_network(tmp_path / f"{order}.toml")
        few = frame.head(2).assign(seen=["1/1/2021", "2/1/2021"])
        assert np.ptp(bdl.read_cases(few, net)["seen"]) == days


def test_a_file_with_dates_and_no_ids_takes_its_results(score, tmp_path):
    frame, _ = study(score > 560)
    cases, worklist = tmp_path / "cases.csv", tmp_path / "work.csv"
    frame.assign(seen=dated("%m/%d/%Y")(score)).to_csv(cases, index=False)
    net = bdl.net_for(QUESTION, cases, new_cases=False)
    idata = bdl.fit(net, bdl.read_cases(cases, net), **QUICK)
    bdl.write_worklist(bdl.plan_probes(idata, 10, progressbar=False), worklist)
    bdl.record(cases, pd.read_csv(worklist).assign(result="pos"), cases, net=net)
    assert pd.read_csv(cases)["marker"].count() == frame["marker"].count() + 10


def test_a_files_order_of_labels_gives_the_reference(score, tmp_path):
    smoking = pd.Categorical.from_codes(score % 3, ["never", "former", "current"])
    pd.DataFrame({"smoking": smoking, "sbp": score}).to_stata(tmp_path / "t.dta", write_index=False)
    net = bdl.net_for("linear(sbp ~ smoking)", tmp_path / "t.dta")
    found = bdl.read_cases(tmp_path / "t.dta", net)["smoking"]
    assert found.cat.categories.tolist() == ["never", "former", "current"]


@pytest.mark.filterwarnings("ignore:.*Skipped the title")
def test_lines_of_remarks_above_the_header_are_skipped(tmp_path):
    rows = ["#Age\tMarker", "#NUMBER\tSTRING", "age\tmarker", *["50\tpos", "60\tneg"] * 5]
    (tmp_path / "cases.tsv").write_text("\n".join(rows))
    assert bdl.net_for(QUESTION, tmp_path / "cases.tsv").covariates == ("age",)


def test_an_id_that_is_left_out_still_names_the_cases_if_it_can(score):
    frame = study(score > 560)[0].assign(MRN=np.arange(SIZE) * 7)
    assert bdl.net_for(QUESTION, frame, leave_out=["MRN"]).study.id_column == "MRN"
    frame.loc[3, "MRN"] = 0
    assert bdl.net_for(QUESTION, frame, leave_out=["MRN"]).study.id_column is None


def test_small_clusters_that_predict_are_asked_about_until_a_column_explains_them():
    rng, size = np.random.default_rng(0), 3000
    household = rng.integers(600, size=size)
    is_exposed = (rng.random(600) < 0.3)[household]
    ill = rng.random(size) < np.where(is_exposed, 0.5, 0.05)
    is_tested = rng.random(size) < np.where(is_exposed, 0.7, 0.08)
    table = pd.DataFrame({"g": household, "pcr": np.where(is_tested, ill, np.nan)})
    with pytest.raises(bdl.BDLError, match="correct only a part"):
        bdl.net_for("P(pcr=1)", table, cluster_column="g")
    table["exposed"] = is_exposed
    net = bdl.net_for("P(pcr=1)", table, cluster_column="g")
    idata = bdl.fit(net, table, chains=2, random_seed=1, progressbar=False)
    found = bdl.query_summary(idata, "P(pcr=1)").iloc[0]
    assert abs(found["mean"] - ill.mean()) < 4 * found["sd"]
