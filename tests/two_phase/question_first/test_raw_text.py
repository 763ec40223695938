"""A column does not count as used if our reading loses the part that predicts who was tested."""

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from tests.two_phase.question_first.test_predictors import QUESTION, SIZE, assert_right, study

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed", "ignore:Left out")

_RNG = np.random.default_rng(0)
SCORE, NOISE = _RNG.random(SIZE), pd.Series(_RNG.integers(1, 90, SIZE))
HIGH, ROWS = SCORE > 0.8, pd.Series(range(SIZE)).astype(str)
START = pd.Timestamp("2021-01-04")
DAYS = START + pd.to_timedelta((SCORE * 700).astype(int), "D")
TIMES = START + pd.to_timedelta(NOISE, "D") + pd.to_timedelta((SCORE * 1440).astype(int), "m")
CODES = _RNG.permutation(100)[(SCORE * 100).astype(int)]


def either(high, low):
    return pd.Series(np.where(HIGH, high, low))


LOST = {
    "words among numbers": either("positive", "negative").mask(NOISE < 30, NOISE.astype(str)),
    "a mark for a gap": either("?", ""),
    "a suffix": NOISE.astype(str) + either("B", ""),
    "a prefix of serial codes": either("ICU-", "GP-") + ROWS,
    "a word in notes": ROWS + " seen, " + either("fever", "well") + " " + ROWS[::-1].to_numpy(),
    "the hour of a date": TIMES.dt.strftime("%Y-%m-%d %H:%M"),
    "the hour of a timestamp": TIMES,
    "a clock": TIMES.dt.strftime("%H:%M"),
    "two numbers": [f"{100 + 80 * a:.0f}/{60 + b % 9}" for a, b in zip(SCORE, NOISE, strict=True)],
    "a diagnosis": either("C", "J") + NOISE.astype(str) + "." + ROWS.str[-1],
    "a date with its weekday": DAYS.strftime("%a %d %b %Y"),
    "a date with no marks": DAYS.strftime("%d%m%Y"),
    "codes": CODES,
}


@pytest.mark.parametrize("kind", LOST)
def test_a_loss_stops_until_the_column_is_recoded_or_left_out(kind):
    frame = study(HIGH)[0].assign(x=LOST[kind])
    with pytest.raises(bdl.BDLError, match=r"(?s)'x' predicts who.*Cases like.*--leave-out x"):
        bdl.net_for(QUESTION, frame)
    assert bdl.net_for(QUESTION, frame, leave_out=["x"]).covariates == ("age",)
    assert "high" in bdl.net_for(QUESTION, frame.assign(high=HIGH)).covariates


def test_the_same_columns_stop_nothing_if_they_had_no_part():
    frame, _ = study(np.random.default_rng(2).random(SIZE) > 0.8)
    for cells in LOST.values():
        bdl.net_for(QUESTION, frame.assign(x=cells))


def test_the_ways_to_recode_give_the_right_answer():
    frame, truth = study(HIGH)
    assert_right(frame.assign(x=LOST["the hour of a date"], hour=TIMES.dt.hour), truth)
    assert_right(frame.assign(x=[f"D{code}" for code in CODES]), truth)


def test_a_kept_loss_is_warned_of_and_text_that_cannot_serve_is_not_kept():
    frame, _ = study(HIGH)
    with pytest.warns(bdl.BDLWarning, match="x is kept, but predicts who was tested"):
        bdl.net_for(QUESTION, frame.assign(x=LOST["a suffix"]), keep=["x"])
    for kind in ("a clock", "a word in notes"):
        with pytest.raises(bdl.BDLError, match="a column of its own") as stop:
            bdl.net_for(QUESTION, frame.assign(x=LOST[kind]), keep=["x"])
        assert "--keep" not in str(stop.value)


def test_none_against_a_blank_is_asked_about_and_kept():
    frame, truth = study(HIGH)
    frame["x"] = either("", "None")
    with pytest.raises(bdl.BDLError, match=r"(?s)'x' predicts who.*--keep x"):
        bdl.net_for(QUESTION, frame)
    assert_right(frame, truth, keep=["x"])


def test_a_column_with_no_heading_is_asked_about(tmp_path):
    cases = tmp_path / "cases.csv"
    study(HIGH)[0].assign(**{"": SCORE}).to_csv(cases, index=False)
    with pytest.raises(bdl.BDLError, match=r"(?s)'column 3' predicts who.*give it a heading"):
        bdl.net_for(QUESTION, cases)
    assert bdl.net_for(QUESTION, cases, leave_out=["column 3"]).covariates == ("age",)


@pytest.mark.parametrize("ids", [SCORE.argsort().argsort(), LOST["a prefix of serial codes"]])
def test_ids_that_predict_are_asked_about_whatever_their_heading(ids):
    frame = study(HIGH)[0].assign(record_id=ids)
    with pytest.raises(bdl.BDLError, match=r"(?s)'record_id' predicts who.*--id-column record_id"):
        bdl.net_for(QUESTION, frame)
    for way in ({"id_column": "record_id"}, {"leave_out": ["record_id"]}):
        assert bdl.net_for(QUESTION, frame, **way).study.id_column == "record_id"


def test_a_number_of_clusters_that_were_tested_whole_stops_nothing():
    place = np.arange(SIZE) // 20
    frame = pd.DataFrame({"place": place, "beds": CODES[place]})
    frame["marker"] = either("pos", "neg").where(place % 4 == 0)
    assert bdl.net_for(QUESTION, frame, cluster_column="place").covariates == ("beds",)


@pytest.mark.parametrize(("heading", "ids"), [("id", range(SIZE)), ("person", "p" + ROWS)])
def test_a_pilot_of_the_first_rows_stops_nothing(heading, ids):
    frame = pd.DataFrame({heading: ids, "age": NOISE, "marker": either("pos", "neg").head(200)})
    assert bdl.net_for(QUESTION, frame).study.id_column == heading
