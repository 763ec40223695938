from pathlib import Path

import pandas as pd
import pytest

import bdl_pymc as bdl

STORED = Path(__file__).parents[1] / "formats" / "trace-3-regression.nc"


def test_a_stored_regression_gives_the_answers_that_it_gave():
    """Format 3 stores no encoding, so a change to how one is chosen would show here."""
    idata = bdl.read_trace(STORED)
    assert idata["study"].attrs["bdl_format"] == 4
    new = pd.DataFrame({"age": [31.5, 70, None], "site": ["north", "west", "south"]})
    found = bdl.predict(idata, new, "ill").query("state == 'yes'")
    assert found["probability"].tolist() == pytest.approx([0.075238, 0.965759, 0.499238], abs=1e-5)
    answer = bdl.query_summary(idata, "P(ill=yes)").iloc[0]
    assert abs(answer["mean"] - 0.5666) < 4 * answer["mcse_mean"]
