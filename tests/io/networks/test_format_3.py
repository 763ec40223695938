"""Undecided arcs, priors that a file leaves unsaid, and kinds of table that are new to it."""

from pathlib import Path

import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.io import interop
from bdl_pymc.network.tables.dirichlet import Dirichlet

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")

FORMATS = Path(__file__).parents[2] / "formats"
STATES = {"a--b": ["0", "1"], "Rain": ["0", "1", "2"], "Crop": ["0", "1"]}
PARENTS = {"Rain": ["a--b"], "Crop": ["Rain", "a--b"]}
NET = bdl.BeliefNet(STATES, PARENTS, undecided=[("a--b", "Rain"), ("Rain", "Crop")])
SUFFIXES = [".toml", ".bif", ".xmlbif", ".net", ".xdsl", ".dag", ".dagitty", ".dot"]
LARGE = '[variables.A]\nstates = [1, 2, 3]\n[variables.B]\nstates = [1, 2, 3]\nparents = ["A"]\n'


def test_the_stored_net_of_format_3_opens_whole():
    net = bdl.read_network(FORMATS / "network_v3.toml")
    assert net == NET.replace(prior={"a--b": 1, "Rain": [1, 2, 3], "Crop": bdl.Pooled()})


def test_the_stored_protocol_of_format_2_opens_whole():
    protocol = bdl.read_protocol(FORMATS / "protocol_v2.json")
    assert protocol.net.undecided == (("A", "B"),) and protocol.budget == 100


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_undecided_arc_stays_undecided(tmp_path, suffix):
    path = tmp_path / f"net{suffix}"
    bdl.write_network(NET, path)
    net = bdl.read_network(path, states=STATES if suffix in SUFFIXES[-3:] else None)
    assert (net.arcs, net.undecided) == (NET.arcs, NET.undecided)


def test_other_programs_are_said_to_take_it_as_decided(tmp_path):
    with pytest.warns(bdl.BDLWarning, match="guesses: a--b -> Rain"):
        bdl.write_network(NET, tmp_path / "net.xmlbif")
    assert interop.from_networkx(interop.to_networkx(NET)) == NET


def test_an_edit_decides_an_arc(tmp_path, saved):
    bdl.write_network(NET, tmp_path / "net.toml")
    text = (tmp_path / "net.toml").read_text()
    kept = saved("kept.toml", text.replace('undecided = ["Rain"]', ""))
    assert bdl.read_network(kept).undecided == (("a--b", "Rain"),)
    with pytest.raises(bdl.BDLError, match=r"line \d+: `undecided` of Crop lists 'Rain'"):
        bdl.read_network(saved("cut.toml", text.replace('["Rain", "a--b"]', '["a--b"]')))


def test_learn_names_the_undecided_arcs_and_saves_them(saved, tmp_path, capsys):
    cases, output = saved("cases.csv", "A,B\n" + "no,x\nyes,y\n" * 20), tmp_path / "net.toml"
    assert main(["learn", str(cases), "-o", str(output)]) == 0
    ((parent, child),) = bdl.read_network(output).undecided
    assert f'--required "{parent} -> {child}"' in capsys.readouterr().out


def test_only_older_formats_imply_a_flat_prior(saved):
    for version in (1, 2):
        net = bdl.read_network(saved("old.toml", f"format = {version}\n{LARGE}"))
        assert net == net.replace(prior=1)
    net = bdl.read_network(saved("new.toml", f"format = 3\n{LARGE}"))
    assert net == net.replace(prior=None)
    net = bdl.read_network(saved("new.toml", f"format = 3\n{LARGE}impossible.1 = [2]"))
    assert np.flatnonzero(~net.allowed).tolist() == [4]


def test_the_writer_states_even_a_flat_prior(tmp_path):
    bdl.write_network(NET.replace(prior=1), tmp_path / "net.toml")
    assert (tmp_path / "net.toml").read_text().startswith("format = 4\n\n[prior]\ncount = 1\n")


class OnColumns(Dirichlet):
    """A kind that the readers and writers have never heard of."""

    key = "on_columns"

    def __init__(self, columns):
        self.covariates = tuple(columns)

    def checked(self, family, source):
        self._counts = np.ones(family.shape)
        return self

    @property
    def shown(self):
        return self

    def to_plain(self):
        return {self.key: list(self.covariates)}


def test_a_new_kind_is_written_under_its_key_and_refused_elsewhere(tmp_path):
    net = bdl.BeliefNet(STATES, PARENTS, {"a--b": OnColumns(["age", "site"])})
    bdl.write_network(net, tmp_path / "net.toml")
    assert 'on_columns = ["age", "site"]' in (tmp_path / "net.toml").read_text()
    assert bdl.read_network(tmp_path / "net.toml") == net
    for suffix in SUFFIXES[1:]:
        with pytest.raises(bdl.BDLError, match="outside the graph: age"):
            bdl.write_network(net, tmp_path / f"net{suffix}")
    with pytest.raises(bdl.BDLError, match="outside the graph: age"):
        interop.to_networkx(net)
