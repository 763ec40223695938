"""Designs by enumeration, sharing no code with the package's."""

import itertools

import numpy as np

from tests import oracles


class Judge:
    """The asymptotic loss trace(W M^-1) in free coordinates: each row less its last entry."""

    def __init__(self, net, costs, enrolment_cost):
        self.net, self.costs, self.enrolment_cost = net, costs, enrolment_cost
        self.theta = net.flatten(net.tables)
        self.full = np.array(oracles.completions(net, [-1] * len(net.variables)))
        self.joint = np.array([oracles.joint(net, net.tables, case) for case in self.full])
        counts = [net.flatten(oracles.expected_counts(net, net.tables, case)) for case in self.full]
        last = net.layout.row_start[1:] - 1
        self.free = np.setdiff1d(np.arange(len(self.theta)), last)
        by_entry = np.array(counts) / self.theta
        self.scores = by_entry[:, self.free] - by_entry[:, last[net.layout.entry_row[self.free]]]
        self.whole = self.scores.T @ (self.joint[:, None] * self.scores)

    def mask(self, case):
        alike = np.ones(len(self.full), dtype=bool)
        for variable, state in case.items():
            alike &= self.full[:, self.net.index(variable)] == self.net.states[variable].index(
                state
            )
        return alike

    def score(self, case):
        weights = self.joint * self.mask(case)
        return weights.sum(), weights @ self.scores / weights.sum()

    def curvature(self, event=None, given=None):
        """For J, or for one probability."""
        if event is None:
            return self.whole
        slope = self.score(event | given)[1] - self.score(given)[1]
        return np.outer(slope, slope)

    def per_money(self, endings):
        """The information for one unit of money, and the cost of a case."""
        information, cost = 0, self.enrolment_cost
        for chance, case in endings:
            share, score = self.score(case)
            information = information + chance * share * np.outer(score, score)
            cost += chance * share * sum(self.costs[variable] for variable in case)
        return information / cost, cost

    def followed(self, protocol):
        """The endings that `choices` leads to, with their chances."""
        level = {frozenset(): 1.0}
        while level:
            following = {}
            for case, reach in level.items():
                for variable, chance in protocol.choices(dict(case)).items():
                    if variable is None:
                        yield reach * chance, dict(case)
                    for state in self.net.states.get(variable, ()):
                        more = case | {(variable, state)}
                        following[more] = following.get(more, 0) + reach * chance
            level = following

    def all_trees(self, case=None):
        """Every decision tree, as its endings."""
        case = case or {}
        trees = [[(1, case)]] if case else []
        for variable in set(self.net.variables) - set(case):
            below = [self.all_trees(case | {variable: x}) for x in self.net.states[variable]]
            trees += [list(itertools.chain(*parts)) for parts in itertools.product(*below)]
        return trees
