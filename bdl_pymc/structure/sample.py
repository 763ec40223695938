"""The cases as a search sees them: numbered variables in, and a named net out."""

import hashlib
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from bdl_pymc.data.cases import COUNT_NAMES, encode_cases
from bdl_pymc.data.labels import find_columns, folded, label, states_from_frame
from bdl_pymc.data.table import (
    OWN_COLUMNS,
    Table,
)
from bdl_pymc.errors import BDLError, TooLargeError, listing, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.constraints import Dag
from bdl_pymc.posterior.feasibility import checked_net
from bdl_pymc.structure.scores import BIC, BDe, BDeu, PriorJoint, Scorer
from bdl_pymc.structure.search import one_of, positive

MAX_VARIABLES = 2_000  # searches hold several matrices (V, V)
MAX_STATES = 300  # so that any pair has a count table
MAX_TOTAL_STATES = 10_000  # the discrepancy measure counts every pair of states
SCORES = ("bdeu", "bde", "bic", "mdl")


@dataclass(frozen=True, eq=False)
class Sample:
    """Variables are numbered by a hash of their names, so that the order of the columns can
    neither break a tie nor give the answer away."""

    net: BeliefNet  # the states and costs, in the table's order
    names: list[str]
    codes: np.ndarray  # (N, V), without the cases that show nothing: their likelihood is 1
    cards: np.ndarray

    @classmethod
    def of(cls, net: BeliefNet, frame: pd.DataFrame) -> "Sample":
        names = sorted(net.variables, key=lambda name: hashlib.sha256(name.encode()).digest())
        columns = [net.index(name) for name in names]
        cards = net.layout.cards[columns]
        if cards.max() > MAX_STATES or cards.sum() > MAX_TOTAL_STATES:
            raise TooLargeError(
                f"Structure learning takes {MAX_STATES} states a variable and {MAX_TOTAL_STATES:,} "
                f"in all. There are {cards.sum():,}, and {names[cards.argmax()]} has {cards.max()}."
            )
        codes = encode_cases(net, Table.of(frame).frame.reset_index(drop=True)).codes[:, columns]
        if codes.min(initial=0) < 0:
            codes = codes[codes.max(axis=1) >= 0]
        if not len(codes):
            raise BDLError("No cell is observed, so there is nothing to learn from.")
        return cls(net, names, np.asfortranarray(codes), cards)

    def scorer(self, score: str, strength: float, prior_network: BeliefNet | None) -> Scorer:
        one_of("score", score, SCORES)
        strength = positive("strength", strength)
        if (score == "bde") != (prior_network is not None):
            raise BDLError(
                "The score 'bde' and a `prior_network` with known tables go together. "
                "The score 'bdeu' needs no prior net."
            )
        if prior_network is None:
            return partial(BDeu if score == "bdeu" else BIC, cards=self.cards, strength=strength)
        checked_net(prior_network)
        for name in self.names:
            if prior_network.states.get(name) != self.net.states[name]:
                states = listing(self.net.states[name])
                raise BDLError(f"prior_network needs the variable {name} with the states {states}.")
        joint = PriorJoint(prior_network, self.names)
        if not joint.theta.all():
            entry = prior_network.entry_labels()[int(joint.theta.argmin())]
            raise BDLError(
                f"BDe needs every probability of prior_network to be positive, but {entry} is 0. "
                "Give it a small value."
            )
        return partial(BDe, joint=joint, cards=self.cards, strength=strength)

    def constant(self) -> np.ndarray:
        """The variables (V,) that are seen in fewer than two states."""
        highest = self.codes.max(axis=0)
        return ((self.codes == highest) | (self.codes < 0)).all(axis=0)

    def network(self, dag: Dag, tables: list[np.ndarray]) -> BeliefNet:
        """A DAG and its flat tables as a net, with parents in the table's order."""
        parents, arranged = {}, {}
        for child, its_parents in enumerate(dag):
            axes = np.argsort([self.net.index(self.names[parent]) for parent in its_parents])
            parents[self.names[child]] = [self.names[its_parents[axis]] for axis in axes]
            table = tables[child].reshape(self.cards[[*its_parents, child]])
            arranged[self.names[child]] = table.transpose(*axes, len(its_parents))
        study = {"learned": True}
        return BeliefNet(self.net.states, parents, None, self.net.costs, arranged, study)


def net_of_columns(frame: pd.DataFrame, *known: object) -> BeliefNet:
    """A net with no arcs. States come from the data, or with costs from any `known` net."""
    headings = [label(name) for name in Table.of(frame).frame.columns]
    names = [name for name in headings if name not in OWN_COLUMNS]
    if not names or not len(frame):
        raise BDLError("The table has no cases to learn from.")
    if len(names) > MAX_VARIABLES:
        raise TooLargeError(f"There are {len(names):,} columns; the limit is {MAX_VARIABLES:,}.")
    states: dict[str, tuple[str, ...]] = {}
    costs: dict[str, float] = {}
    for net in known:
        if isinstance(net, BeliefNet):
            for variable, column in find_columns(names, net.variables).items():
                names[column], states[variable] = variable, net.states[variable]
                costs[variable] = net.costs[variable]
    found = states_from_frame(frame, [name for name in names if name not in states])
    for name, own in found.items():
        if folded(name) in COUNT_NAMES and all(state.isdigit() for state in own):
            warn(
                f"The column {name!r} is taken as a variable, and each row as one case. "
                "If it holds counts, read the table with it as the count column."
            )
    return BeliefNet(
        {name: found.get(name) or states[name] for name in names}, prior=1, costs=costs
    )
