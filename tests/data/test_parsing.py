"""States, measurements, covariates and weights all read a number in the same way."""

import math
import zlib

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.data.covariates import as_numbers, covariate
from bdl_pymc.data.dates import days, possible_orders
from bdl_pymc.data.features import Encoding, choose_encoding
from bdl_pymc.data.labels import evident_positive, find_state
from bdl_pymc.data.parsing import ParsedColumn
from bdl_pymc.data.row_order import cell_keys
from bdl_pymc.two_phase.rates import net_from_rates


def test_a_column_is_parsed_under_one_decimal_mark():
    parsed = ParsedColumn(pd.Series(["1,250", "<0,5", None, "1.250", "word", "1,250", "2.5"]))
    amounts = [1.25, np.nan, np.nan, np.nan, np.nan, 1.25, 2.5]
    np.testing.assert_array_equal(parsed.amounts[parsed.codes], amounts)
    assert parsed.limits[parsed.is_range].tolist() == [[-math.inf, 0.5]]
    assert parsed.counts[parsed.codes].tolist() == [2, 1, 1, 1, 1, 2, 1]


def test_every_reader_takes_the_same_decimal_commas():
    texts, numbers = ["0,125", "1,250", "1234,567"], [0.125, 1.25, 1234.567]
    assert covariate(pd.Series(texts)).tolist() == numbers
    assert as_numbers(pd.Series(texts, dtype="category")).tolist() == numbers
    net = bdl.BeliefNet({"dose": bdl.Bins([1, 2])})
    cases = bdl.read_cases(pd.DataFrame({"dose": texts, "w": texts}), net, weight_column="w")
    assert cases["dose"].tolist() == list(net.states["dose"])
    assert cases["bdl_weight"].tolist() == numbers
    # A lone state has no column to show what the comma of 1,250 means.
    assert [find_state(text, list(map(str, numbers))) for text in texts] == [0, None, 2]


def test_a_weight_whose_point_may_group_thousands_is_refused():
    frame = pd.DataFrame({"A": ["no", "yes"], "w": ["980,5", "1.250"]})
    with pytest.raises(bdl.BDLError, match=r"The point in '1\.250' may mark thousands"):
        bdl.read_cases(frame, bdl.BeliefNet({"A": ["no", "yes"]}), weight_column="w")


def test_stored_digests_keep_their_keys():
    keyed_as = {"0,125": "0,125", ",5": ",5", "5,": "5,", "0,50": "0.5"}
    expected = [zlib.crc32(text.encode()) % (16**6 - 1) + 1 for text in keyed_as.values()]
    assert cell_keys(pd.Series(list(keyed_as)), 4).tolist() == expected


def test_rates_and_positive_states_share_the_words_for_yes_and_no():
    net = net_from_rates(["P(virus=detected)=8%", "P(sex=F)=0.4"])
    assert net.states == {"virus": ("not detected", "detected"), "sex": ("not F", "F")}
    assert evident_positive(net.states["virus"]) == 1
    assert evident_positive(["pass", "fail"]) is None


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%m/%d/%y %H:%M"),
        *("%d-%b-%Y", "%d%b%Y", "%B %d, %Y", "%d %B %Y", "%Y-%m-%dT%H:%M:%SZ"),
    ],
)
def test_dates_in_the_usual_spellings_are_days(form):
    times = pd.date_range("2020-12-20 09:30", periods=40, freq="5D")
    expected = (times - pd.Timestamp("1970-01-01")).days + (9.5 / 24 if "%H" in form else 0)
    np.testing.assert_allclose(
        covariate(pd.Series([*times.strftime(form), "lost"])), [*expected, np.nan], rtol=1e-12
    )


def test_the_order_of_a_date_is_never_guessed():
    assert possible_orders(["01/02/2021", "03/04/2021"]) == ["dmy", "mdy"]
    assert possible_orders(["13/02/2021", "02/13/2021"]) == ["dmy", "mdy"]
    assert possible_orders(["21-03-14", "21-04-15"]) == ["dmy", "ymd"]
    assert np.isnan(days(["01/02/2021", "May", "3rd", "1.2"])).all()


@pytest.mark.parametrize(
    "spelled",
    [
        "{} mg/L".format,
        "{}kg/m2".format,
        "{} days".format,
        "${:,}".format,
        "{:,}".format,
        "{:,.1f} ml".format,
        lambda amount: f"{amount:_}".replace("_", " "),
        lambda amount: f"{amount:_},0".replace("_", "."),
    ],
)
def test_one_unit_and_thousands_separators_leave_numbers(spelled):
    amounts = list(range(850, 4000, 101))
    frame = pd.DataFrame({"x": [*map(spelled, amounts), None]})
    assert covariate(frame["x"])[:-1].tolist() == amounts
    assert bdl.read_cases(frame, bdl.net_for("mean(x)", frame))["x"].dropna().tolist() == amounts


def test_mixed_units_and_a_few_doses_are_no_numbers():
    mixed = [f"{amount} {'kg' if amount % 2 else 'lb'}" for amount in range(50, 90)]
    for texts in (mixed, ["5 mg", "10 mg", "20 mg"]):
        assert isinstance(covariate(pd.Series(texts)), pd.Categorical)
    lone = ParsedColumn(pd.Series([*map(str, range(50, 90)), "60 kg"]))
    assert not lone.is_number[lone.codes[-1]]


def test_numbers_under_a_groups_heading_have_levels_and_a_curve():
    column = pd.Series(
        covariate(pd.Series(np.arange(300) % 30, name="risk_code")), name="risk_code"
    )
    encoding = choose_encoding(column)
    features = encoding.of(column)
    assert np.corrcoef(features[:, 30], np.arange(300) % 30)[0, 1] > 0.95
    np.testing.assert_array_equal(
        Encoding.from_plain(encoding.to_plain(), column).of(column), features
    )
