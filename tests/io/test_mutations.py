"""However a file is damaged, it is read, or refused with a BDLError."""

import json
import random
import re
from pathlib import Path

import pytest

import bdl_pymc as bdl

CASES = Path(__file__).parents[1] / "cases"
TRIALS = 60
GRAPHS = ["dagitty-text", "graphviz-dot", "bnlearn-modelstring"]
NETS = ["netica-dne", "bnlearn-dsc", "xdsl-noisy-max", "bif-gzipped"]
TABLES = ["arff-table", "netica-case-file", "space-separated-table", "csv-gzipped"]
TABLES += ["stata-dta", "parquet-table"]
STRAYS = [*(bytes([c]) for c in b"{}[]()\"'\\,;=%#\n-0"), b"", b"1e999", b"9" * 30, "é".encode()]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def mutated(content, rng):
    pieces = re.findall(rb"\w+|\s+|.", content, re.DOTALL)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(pieces))
        pieces[at] = rng.choice([b"", rng.choice(pieces), rng.choice(STRAYS), pieces[at] * 2])
    return b"".join(pieces)


@pytest.mark.parametrize("name", GRAPHS + NETS + TABLES)
def test_only_a_refusal_escapes(name, tmp_path):
    expected = json.loads((CASES / name / "expected.json").read_text())
    network = CASES / name / expected["network"]
    net = bdl.read_network(network, CASES / name / expected.get("data", ""))
    source = CASES / name / expected["data"] if name in TABLES else network
    path, rng, refused = tmp_path / source.name, random.Random(name), 0
    for _ in range(TRIALS):
        path.write_bytes(mutated(source.read_bytes(), rng))
        try:
            if name in TABLES:
                bdl.read_cases(path, net)
            else:
                bdl.read_network(path, states=net.states if name in GRAPHS else None)
        except bdl.BDLError:
            refused += 1
    assert refused


def test_an_spss_file_that_crashes_its_library_is_refused(tmp_path, garden):
    content = bytearray((CASES / "spss-sav" / "data.sav").read_bytes())
    content[392] = 0  # enough for a segmentation fault in pyreadstat
    (tmp_path / "data.sav").write_bytes(content)
    with pytest.raises(bdl.BDLError, match="damaged"):
        bdl.read_cases(tmp_path / "data.sav", garden)
