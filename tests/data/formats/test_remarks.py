"""Lines that start with # are skipped, unless one of them is the header."""

import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.data.formats.sources import read_table

BODY = "a,50,F\nb,61,M\nc,47,F\n"


@pytest.mark.parametrize("wanted", [[], ["sex"]])
@pytest.mark.parametrize(
    ("above", "header"),
    [
        ("#Patient,Age,Sex\n", "id,age,sex"),
        ("#Patient,Age,Sex\n#STRING,NUMBER,STRING\n#1,1,1\n", "id,age,sex"),
        ("# made by Ann, Bo, Cy, and Di\n\n", "id,age,sex"),
        ("# a remark\n" * 60, "id,age,sex"),
        ("# a remark\nMy study\n", "id,age,sex"),
        ("", "#,age,sex"),
        ("", "# of visit,age,sex"),
        ("##format=4\n##source=lab\n", "#CHROM,age,sex"),
    ],
)
def test_the_header_and_the_line_numbers(saved, above, header, wanted):
    table = read_table(saved("t.csv", f"{above}{header}\n{BODY}"), wanted)
    assert table.names == header.split(",")
    assert table.frame["age"].tolist() == ["50", "61", "47"]
    assert table.where(0) == f"line {above.count('\n') + 2}"
    assert any(note.startswith("Skipped") for note in table.notes) == bool(above)


def test_cases_may_start_with_a_hash(saved):
    table = read_table(saved("t.csv", "#,sex\n#1,F\n#2,M\n3,F\n4,M\n"), [])
    assert table.frame["#"].tolist() == ["#1", "#2", "3", "4"]


def test_an_unclear_header_is_refused_unless_a_name_decides(saved):
    path = saved("t.csv", "#name,town\nAnn,Leeds\nBo,York\n")
    with pytest.raises(bdl.BDLError, match=r"'#name town'.*'Ann Leeds' could be the header"):
        read_table(path, [])
    assert read_table(path, ["town"]).names == ["#name", "town"]


@pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")
def test_recording_keeps_the_remarks(saved):
    text = "#Age\tMarker\n#NUMBER\tSTRING\nage\tmarker\n50\tpos\n61\t\n47\t\n"
    path = saved("t.tsv", text)
    bdl.record(path, pd.DataFrame({"case": ["row 5"], "variable": "marker", "result": "neg"}), path)
    assert path.read_text() == text.replace("61\t", "61\tneg")
