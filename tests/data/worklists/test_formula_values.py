"""Recording keeps the value of each formula, unless a result may have changed it."""

import re
import zipfile

import openpyxl
import pandas as pd
import pytest
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

import bdl_pymc as bdl

RESULT = pd.DataFrame({"case": ["b"], "variable": "test", "result": "7"})
# The formulas of a second sheet, each with its saved type and text, and the value to be read after.
OTHERS = [
    ("=SUM(cases!B:B)", "n", "50", 50),
    ('="a"&"<b"', "str", "a&lt;b", "a<b"),
    ("=A1<0", "b", "0", False),
    ("=SUM(Cases[kg])", "n", "50", 50),
    ("=SUM(weights)", "n", "50", 50),
    ("=A7+1", "n", "4", None),
    ("=SUM('cases'!$D$2:$D$3)", "n", "3", None),
    ("=SUM(Cases[test])", "n", "3", None),
    ("=SUM(results)", "n", "3", None),
    ('=INDIRECT("cases!D3")', "n", "0", None),
]


@pytest.fixture
def path(tmp_path):
    """A workbook as a spreadsheet saves it, with values and a shared formula."""
    book = openpyxl.Workbook()
    cases, other = book.active, book.create_sheet("other")
    cases.title = "cases"
    cases.append(["id", "kg", "twice", "test", "next"])
    cases.append(["a", 50, "=B2*2", 3, "=D2+1"])
    cases.append(["b", 0, "=Cases[[#This Row],[kg]]*2", None, "=D3+1"])
    cases.add_table(Table(displayName="Cases", ref="A1:E3"))
    for name, cells in {"weights": "cases!$B$2:$B$3", "results": "cases!$D:$D"}.items():
        book.defined_names[name] = DefinedName(name, attr_text=cells)
    for formula, *_ in OTHERS:
        other.append([formula])
    other["C1"], other["C2"] = ArrayFormula("C1:C2", "=cases!D2:D3"), 0
    book.save(tmp_path / "bare.xlsx")
    values = {
        "sheet1": {"C2": ("n", "100"), "C3": ("n", "0"), "E2": ("n", "4"), "E3": ("n", "1")},
        "sheet2": {f"A{row}": each[1:3] for row, each in enumerate(OTHERS, 1)} | {"C1": ("n", "3")},
    }
    with (
        zipfile.ZipFile(tmp_path / "bare.xlsx") as bare,
        zipfile.ZipFile(tmp_path / "cases.xlsx", "w") as saved,
    ):
        for name in bare.namelist():
            text = bare.read(name).decode().replace(' fullCalcOnLoad="1"', "")
            for cell, (kind, value) in values.get(name[-10:-4], {}).items():
                filled = rf'<c r="{cell}" t="{kind}">\1<v>{value}</v>'
                text = re.sub(rf'<c r="{cell}">(<f.*?</f>)(<v ?/>|<v></v>)', filled, text)
            text = text.replace("<f>D2+1</f>", '<f t="shared" ref="E2:E3" si="0">D2+1</f>')
            saved.writestr(name, text.replace("<f>D3+1</f>", '<f t="shared" si="0"/>'))
    return tmp_path / "cases.xlsx"


@pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")
def test_only_what_depends_on_a_result_loses_its_value(path):
    with pytest.warns(bdl.BDLWarning, match="formulas in cases!E3"):
        bdl.record(path, RESULT, path, id_column="id")
    after = openpyxl.load_workbook(path, data_only=True)
    assert list(after["cases"].values)[1:] == [("a", 50, 100, 3, 4), ("b", 0, 0, 7, None)]
    assert [cell.value for cell in after["other"]["A"]] == [each[3] for each in OTHERS]
    assert [after["other"][cell].value for cell in ("C1", "C2")] == [None, None]
    assert openpyxl.load_workbook(path)["cases"]["C2"].value == "=B2*2"

    twice = bdl.read_cases(path, bdl.BeliefNet({"twice": ["0", "100"]}))["twice"]
    assert twice.tolist() == ["100", "0"]
    with pytest.raises(bdl.BDLError, match="formula in E3 has no saved value"):
        bdl.read_cases(path, bdl.BeliefNet({"next": ["1", "4", "8"]}))
