import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.inputs import TableOptions, name_and_value, named_numbers


def test_either_side_may_hold_the_sign():
    assert name_and_value("--applies", " a = b=yes", "CONDITION") == ("a", "b=yes")
    assert named_numbers("--auc", ["a=b = 0.8", "c=0.7", "c=.7"], "AUC") == {"a=b": 0.8, "c": 0.7}
    assert TableOptions(missing=["-9,99", "a=b=5"]).codes == {"*": ["-9", "99"], "a=b": ["5"]}


@pytest.mark.parametrize("item", ["a", "0.8", "a=", " =0.8", "a=high", "a=nan"])
def test_a_refusal_shows_the_form(item):
    with pytest.raises(bdl.BDLError, match="--auc takes NAME=AUC, but got"):
        named_numbers("--auc", [item], "AUC")
