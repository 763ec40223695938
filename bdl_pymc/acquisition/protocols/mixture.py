"""The best way to share a budget B among decision trees, with a proof of how good it is.

With a share w_d for tree d, whose information is I_d and whose mean cost is c_d, the loss is

    L(w) = trace(W (C^-1 + B sum_d w_d I_d / c_d)^-1)

L is convex in w. So trees are generated as they are needed: set the shares of those in hand, add
the one with the best ratio trace(G I_d) / c_d, and repeat. By convexity no design can beat

    L(w) - B (the best ratio - the mixture's own ratio)

which is the certificate.

References
----------
Wynn (1970), "The sequential generation of D-optimum experimental designs", Annals of Mathematical
Statistics 41. Wu (1978), "Some algorithmic aspects of the theory of optimal designs", Annals of
Statistics 6.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from bdl_pymc.acquisition.protocols.criterion import Blocks, Criterion, weighted_sum
from bdl_pymc.acquisition.protocols.search import Arm, Search
from bdl_pymc.acquisition.protocols.trees import Lottery

_NO_SHARE = 1e-6
_MOST_ROUNDS = 200  # the certificate holds wherever the search is cut short


@dataclass(frozen=True, eq=False)
class Mixture:
    arms: list[Arm]
    shares: np.ndarray  # of the money
    loss: float
    sensitivity: Blocks
    rate: float  # the fall in the loss that one more unit of money would bring

    @property
    def chances(self) -> np.ndarray:
        """Each arm's share of the cases."""
        cases = self.shares / [arm.cost for arm in self.arms]
        return cases / cases.sum()

    @property
    def cost(self) -> float:
        """Of one case, on average."""
        return float(self.chances @ [arm.cost for arm in self.arms])

    @property
    def lottery(self) -> Lottery:
        return list(zip(self.chances.tolist(), (arm.tree for arm in self.arms), strict=True))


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
            found = [own.best(mixture.sensitivity, mixture.rate, charge) for own in families]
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
    ) -> tuple[float, Blocks, np.ndarray]:
        """The loss, its sensitivity, and each arm's ratio."""
        total = weighted_sum([arm.information for arm in arms], self.budget * shares)
        loss, sensitivity = self.criterion.evaluate(total)
        gradient = [own @ own.T for own in sensitivity]
        rates = [sum(map(np.vdot, gradient, arm.information)) for arm in arms]
        return loss, sensitivity, np.array(rates)
