"""The best way to share a budget B among decision trees, with a proof of how good it is.

With a share w_d for tree d, whose information is I_d and whose mean cost is c_d, the loss is

    L(w) = trace(W (C^-1 + B sum_d w_d I_d / c_d)^-1)

L is convex in w. So trees are generated as they are needed (`Mixer`): set the shares of those in
hand, add the one with the best ratio trace(G I_d) / c_d, and repeat. No design can then beat

    L(w) - B (the best ratio - the mixture's own ratio)

which is the certificate.

A family of trees (`Search`) finds its best ratio by Dinkelbach's method. At a trial rate r of gain
for money, it finds the tree with the largest gain - r cost. The rate is then set to that tree's
ratio, until it rises no more.

The best mixture has too many rules to follow. So trees are generated afresh under a penalty for
each ending, which falls until the loss is well within a limit (`grown_simply`). Then, one at a
time, an arm is dropped or some results are treated alike, wherever that saves the most lines for
the loss that it adds (`pruning_path`).

References
----------
Wynn (1970), "The sequential generation of D-optimum experimental designs", Annals of Mathematical
Statistics 41.
Wu (1978), "Some algorithmic aspects of the theory of optimal designs", Annals of Statistics 6.
Dinkelbach (1967), "On nonlinear fractional programming", Management Science 13.
Breiman, Friedman, Olshen and Stone (1984). Classification and Regression Trees, chapter 3.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize

from bdl_pymc.buying.problem import Problem
from bdl_pymc.buying.rules import (
    Ending,
    Lottery,
    Split,
    Tree,
    endings,
    length,
    merged,
    simplifications,
    size,
)
from bdl_pymc.model_based.fisher.gaussian import ByBlock, Criterion, weighted_sum

_SETTLED = 1e-9  # a rate that rises by a smaller share has stopped
_NO_SHARE = 1e-6
_MOST_ROUNDS = 200  # the certificate holds wherever the search is cut short
_PENALTIES = 0.1 * 0.5 ** np.arange(10)  # shares of the gain from one case
_FEWEST_TRIED, _MOST_TRIED = 1, 12  # changes of each kind, at each step
_QUICK_SIZE = 150  # free parameters; the time to set shares grows with their cube
_ENDING = 0.25  # in lines; a smaller tree may save no line yet, and lead to one that does


class Arm(NamedTuple):
    """A tree, with what it costs and what it tells."""

    tree: Tree
    cost: float  # for one case, on average
    information: ByBlock  # whitened, for one unit of money
    family: "Search"


class Valued(NamedTuple):
    tree: Tree
    gain: float  # for one case, less the penalty for its endings
    cost: float


class Search(ABC):
    problem: Problem

    @abstractmethod
    def chooser(self, sensitivity: ByBlock, penalty: float) -> Callable[[float], Valued]:
        """Map a rate r to the tree with the largest gain - r cost - penalty * endings."""

    @abstractmethod
    def outcomes(self, ending: Ending) -> tuple[float, ByBlock]:
        """The probability of an ending, and the whitened rows of its information."""

    def best(self, sensitivity: ByBlock, rate: float, penalty: float) -> tuple[Tree, float]:
        """The best tree and its ratio, starting from any `rate`."""
        choose = self.chooser(sensitivity, penalty)
        best = choose(rate)
        while True:
            rate = best.gain / best.cost
            better = choose(rate)
            if better.gain / better.cost <= rate + _SETTLED * abs(rate):
                return best.tree, rate
            best = better

    def can_start(self, tree: Tree) -> bool:
        """Say whether a tree's first purchase may enrol a case."""
        return self.problem.may_enrol_with([tree.variable] if isinstance(tree, Split) else tree)

    def arm(self, tree: Tree) -> Arm:
        cost, by_ending = 0.0, []
        for ending in endings(tree):
            probability, rows = self.outcomes(ending)
            cost += probability * self.problem.price(ending.variables, enrols=True)
            by_ending.append(rows)
        stacked = (np.vstack(rows, dtype=float) for rows in zip(*by_ending, strict=True))
        return Arm(tree, cost, [rows.T @ rows / cost for rows in stacked], self)


@dataclass(frozen=True, eq=False)
class Mixture:
    arms: list[Arm]
    shares: np.ndarray  # of the money
    loss: float
    sensitivity: ByBlock
    rate: float  # the fall in the loss that one more unit of money would bring

    @property
    def case_shares(self) -> np.ndarray:
        """Each arm's share of the cases."""
        cases = self.shares / [arm.cost for arm in self.arms]
        return cases / cases.sum()

    @property
    def cost(self) -> float:
        """The mean cost of one case."""
        return float(self.case_shares @ [arm.cost for arm in self.arms])

    @property
    def lottery(self) -> Lottery:
        return list(zip(self.case_shares.tolist(), (arm.tree for arm in self.arms), strict=True))


@dataclass(frozen=True, eq=False)
class Mixer:
    criterion: Criterion
    budget: float
    tolerance: float  # as a share of the loss

    def loss(self, arms: Sequence[Arm], shares: np.ndarray) -> float:
        total = weighted_sum([arm.information for arm in arms], self.budget * shares)
        return self.criterion.evaluate(total)[0]

    def mixed(self, arms: Sequence[Arm], start: Sequence[float] | np.ndarray) -> Mixture:
        """The best shares for some arms. Those that get none are dropped."""
        shares = np.array(start) / np.sum(start)
        if len(arms) > 1:
            scale = self.loss(arms, shares)

            def relative_loss(trial: np.ndarray) -> tuple[float, np.ndarray]:
                loss, _, rates = self._evaluate(arms, trial)
                return loss / scale, -self.budget * rates / scale

            shares = optimize.minimize(
                relative_loss,
                shares,
                jac=True,
                method="SLSQP",
                bounds=optimize.Bounds(0, 1),
                constraints=optimize.LinearConstraint(np.ones(len(arms)), 1, 1),
                options={"ftol": self.tolerance**2 / 4},  # a ratio errs by the root of what L does
            ).x
        kept = np.flatnonzero(shares > _NO_SHARE).tolist()
        arms, shares = [arms[number] for number in kept], shares[kept] / shares[kept].sum()
        loss, sensitivity, rates = self._evaluate(arms, shares)
        return Mixture(arms, shares, loss, sensitivity, float(shares @ rates))

    def grown(
        self, mixture: Mixture, families: Sequence[Search], penalty: float = 0.0
    ) -> tuple[Mixture, float]:
        """Add trees while they pay, and give a bound below the loss of every design.

        Each ending of a new tree must earn a share `penalty` of the gain from an average case. The
        bound is a certificate only without that.
        """
        bound = 0.0
        for _ in range(_MOST_ROUNDS):
            charge = penalty * mixture.rate * mixture.cost
            found = [search.best(mixture.sensitivity, mixture.rate, charge) for search in families]
            shortfall = self.budget * (max(rate for _, rate in found) - mixture.rate)
            bound = max(bound, mixture.loss - max(shortfall, 0))
            new = [
                family.arm(tree)
                for family, (tree, rate) in zip(families, found, strict=True)
                if rate > mixture.rate and all(tree != arm.tree for arm in mixture.arms)
            ]
            if not new or mixture.loss - bound <= self.tolerance * mixture.loss:
                break
            mixture = self.mixed([*mixture.arms, *new], [*mixture.shares, *np.zeros(len(new))])
        return mixture, bound

    def _evaluate(
        self, arms: Sequence[Arm], shares: np.ndarray
    ) -> tuple[float, ByBlock, np.ndarray]:
        """The loss, its sensitivity, and each arm's ratio."""
        total = weighted_sum([arm.information for arm in arms], self.budget * shares)
        loss, sensitivity = self.criterion.evaluate(total)
        gradient = [block @ block.T for block in sensitivity]
        rates = [sum(map(np.vdot, gradient, arm.information)) for arm in arms]
        return loss, sensitivity, np.array(rates)


def grown_simply(
    mixer: Mixer, start: Mixture, families: Sequence[Search], limit: float
) -> Mixture | None:
    """The first mixture within the limit, as the penalty falls; None if there is none."""
    mixture = start
    for penalty in _PENALTIES:
        mixture, _ = mixer.grown(mixture, families, penalty)
        if mixture.loss <= limit:
            return mixture
    return None


def pruning_path(mixer: Mixer, mixture: Mixture, limit: float) -> Iterator[Mixture]:
    while True:
        yield mixture
        before, options = _complexity(mixture), []
        for smaller in _neighbours(mixer, mixture):
            if smaller.loss <= limit:
                saved = before - _complexity(smaller)
                if saved > 0:
                    options.append(((smaller.loss - mixture.loss) / saved, smaller))
        if not options:
            return
        _, mixture = min(options, key=lambda option: option[0])


def _complexity(mixture: Mixture) -> float:
    lines = length(merged(mixture.lottery, mixture.arms[0].family.problem))
    return lines + _ENDING * sum(size(arm.tree) for arm in mixture.arms)


def _neighbours(mixer: Mixer, mixture: Mixture) -> Iterator[Mixture]:
    """The most promising smaller mixtures, each with its shares set anew."""
    arms, shares = mixture.arms, mixture.shares
    tried = _MOST_TRIED if mixer.criterion.size <= _QUICK_SIZE else _FEWEST_TRIED
    if len(arms) > 1:
        for number in np.argsort(shares)[:tried]:
            yield mixer.mixed(arms[:number] + arms[number + 1 :], np.delete(shares, number))
    changes = []
    for number, arm in enumerate(arms):
        for tree in filter(arm.family.can_start, dict.fromkeys(simplifications(arm.tree))):
            changed = [*arms[:number], arm.family.arm(tree), *arms[number + 1 :]]
            added = mixer.loss(changed, shares) - mixture.loss
            changes.append((added / max(size(arm.tree) - size(tree), 1), changed))
            changes = sorted(changes, key=lambda change: change[0])[:tried]
    for _, changed in changes:
        yield mixer.mixed(changed, shares)
