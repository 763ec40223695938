"""States, measurements, covariates and weights all read a number in the same way."""

import math
import zlib

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.data.covariates import as_numbers, covariate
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
