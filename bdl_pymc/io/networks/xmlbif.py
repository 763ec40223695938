"""XMLBIF, as Weka and JavaBayes write it. In a table the child varies fastest."""

import math
from pathlib import Path
from xml.etree import ElementTree

from bdl_pymc.errors import BDLError
from bdl_pymc.io.networks.draft import Draft
from bdl_pymc.io.networks.exporting import check_names, exported_tables, positions, spelled
from bdl_pymc.io.networks.markup import add, document, parse
from bdl_pymc.network.beliefnet import BeliefNet


def read(content: str | bytes, path: Path) -> BeliefNet:
    root, draft = parse(content, path, "bif"), Draft(path)
    with draft.at(root.line):
        network = root.one("network", "The file")
    for element in network.all("variable"):
        with draft.at(element.line):
            variable = element.one("name", "A variable").text
            kind = element.attributes.get("type", "nature").lower()
            if kind not in ("nature", "chance", "discrete"):
                raise BDLError(f"{variable} is a {kind} node; only chance nodes are supported.")
        if any(found.text.startswith("observed") for found in element.all("property")):
            draft.skip("the finding of", variable)
        draft.declare(variable, [s.text for s in element.all("outcome", "value")], element.line)
    for element in network.all("definition", "probability"):
        with draft.at(element.line):
            variable = element.one("for", "A definition").text
            table = element.one("table", f"The definition of {variable}")
        shape = draft.link(variable, [given.text for given in element.all("given")], element.line)
        words, what = table.text.split(), f"The table of {variable}"
        draft.fill(variable, draft.numbers(words, math.prod(shape), what, table.line), table.line)
    return draft.net()


def write(net: BeliefNet) -> str:
    check_names(net, "XMLBIF", outer_spaces=False)
    tables, placed = exported_tables(net, "XMLBIF"), positions(net)
    root = ElementTree.Element("BIF", VERSION="0.3")
    network = add(root, "NETWORK")
    add(network, "NAME", "unknown")
    for variable, states in net.states.items():
        element = add(network, "VARIABLE", TYPE="nature")
        add(element, "NAME", variable)
        for state in states:
            add(element, "OUTCOME", state)
        add(element, "PROPERTY", f"position = {placed[variable]}")
    for variable, parents in net.parents.items():
        element = add(network, "DEFINITION")
        add(element, "FOR", variable)
        for parent in parents:
            add(element, "GIVEN", parent)
        add(element, "TABLE", spelled(tables[variable]))
    return document(root)
