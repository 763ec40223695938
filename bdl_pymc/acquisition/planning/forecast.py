"""A Gaussian forecast of how the posterior shrinks as information arrives.

The draws give the covariance C (F, F) of the CPT entries, and the loss gives a curvature W such
that it is about trace(W C). A purchase with Fisher information I has, whatever its outcome,

    the update            C <- (C^-1 + I)^-1
    the first-order gain  trace(C W C I)

An update takes time in the cube of the entries that I touches, so purchases are taken in by the
batch. `blocks.py` has the linear algebra.

References
----------
Chaloner and Verdinelli (1995), "Bayesian experimental design: a review", Statistical Science 10.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bdl_pymc.acquisition.losses.loss import Loss
from bdl_pymc.acquisition.planning.blocks import Block, ReducedBlock, informed_subspace
from bdl_pymc.acquisition.planning.information import Information
from bdl_pymc.errors import warn
from bdl_pymc.posterior.covariance import LARGEST_BLOCK, Covariance
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.inference import family_probabilities
from bdl_pymc.questions.question import Question

FEW_COUNTS = 10  # a CPT row that rests on fewer cases is far from Gaussian
_TRUSTED_FALL = 0.1  # the share of the loss that such rows may be forecast to take away
_LARGEST_WHOLE_BLOCK = 4_096  # entries; even for J, a larger one takes too long to update

Purchases = Iterable[tuple[Information, float]]  # each with its repeats


class Outlook(NamedTuple):
    loss: float
    roughness: float  # the fall so far in rows with few counts, over the most that is trusted
    shrinkage: np.ndarray  # (Q,) each watched query's standard deviation over its first one

    @property
    def is_rough(self) -> bool:
        return self.roughness > 1


class Forecast:
    """Follows a loss, and the standard deviations of some `watched` queries, through purchases."""

    def __init__(self, posterior: Posterior, loss: Loss, watched: Sequence[Question] = ()) -> None:
        net, layout, covariance = posterior.net, posterior.net.layout, Covariance(posterior)
        self.theta = posterior.mean
        self.start, self.mcse, plug_in = loss.estimate(posterior)
        self._members = covariance.members
        self._block_of, self._place_of = np.empty((2, layout.size), dtype=int)
        for number, members in enumerate(self._members):
            self._block_of[members], self._place_of[members] = number, np.arange(len(members))

        # A Dirichlet row that rests on n cases has the variances mean (1 - mean) / (n + 1).
        spread = layout.row_totals(self.theta * (1 - self.theta))
        self._few_counts = spread < (FEW_COUNTS + 1) * layout.row_totals(covariance.variances)

        self._watched = np.zeros((len(watched), layout.size))
        for slope, query in zip(self._watched, watched, strict=True):
            gradient = query.gradient(net, self.theta)
            slope[:] = covariance.standardised(gradient, query.draws(posterior))

        weights, slopes = loss.curvature(posterior, covariance)
        correction = self.start / plug_in if min(self.start, plug_in) > 0 else 0.0
        weights, slopes = correction * weights, np.sqrt(correction) * slopes
        self._blocks = [
            self._block(posterior, covariance, number, weights[members], slopes[:, members])
            for number, members in enumerate(self._members)
        ]
        self._falls = np.zeros(2 + len(watched))  # as `_measure` gives them
        self.update_work = sum(len(members) ** 3 for members in self._members)

    def _block(
        self,
        posterior: Posterior,
        covariance: Covariance,
        number: int,
        weights: np.ndarray,
        slopes: np.ndarray,
    ) -> Block:
        net, members = posterior.net, self._members[number]
        if len(members) <= (_LARGEST_WHOLE_BLOCK if weights.any() else LARGEST_BLOCK):
            return Block(covariance.block(number), weights, slopes)
        if weights.any():
            variable = net.variables[net.layout.entry_variable[members[0]]]
            warn(
                f"The table of {variable} has over {_LARGEST_WHOLE_BLOCK:,} entries, so the "
                "forecast follows only what its rows share, and promises too little."
            )
        mass = family_probabilities(net.layout, self.theta[None])[0]
        whole_case = np.divide(mass, self.theta**2, out=np.zeros_like(mass), where=net.free)
        aims = np.vstack([slopes, self._watched[:, members]])
        basis = informed_subspace(covariance.root(number), whole_case[members], aims)
        return ReducedBlock(basis, weights, slopes)

    @property
    def outlook(self) -> Outlook:
        return self._outlook(self._falls)

    def quadratic_forms(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each block: an A with A A' = C, and the `weights` and `slopes` of W."""
        return [(block.whitener(), block.weights, block.slopes) for block in self._blocks]

    def gains(self, information: Information) -> np.ndarray:
        """The first-order gain of each of its alternative bundles."""
        by_row = sum(
            self._blocks[number].gains(places, rows)
            for number, places, rows in self.by_block(information)
        )
        return np.add.reduceat(by_row, information.starts, dtype=float)

    def observe(self, purchases: Purchases) -> None:
        for number, drop in self._drops(purchases):
            self._falls += self._measure(number, drop)
            self._blocks[number].shrink(drop)

    def outlook_after(self, purchases: Purchases) -> Outlook:
        """What `observe` would lead to."""
        falls = (self._measure(number, drop) for number, drop in self._drops(purchases))
        return self._outlook(sum(falls, self._falls))

    def _drops(self, purchases: Purchases) -> Iterator[tuple[int, np.ndarray]]:
        """Each block that the purchases touch, with what its C loses."""
        totals: dict[int, np.ndarray] = {}
        for information, repeats in purchases:
            for number, places, rows in self.by_block(information):
                if number not in totals:
                    totals[number] = np.zeros_like(self._blocks[number].covariance, order="C")
                self._blocks[number].add(totals[number], places, rows, repeats)
        for number, total in totals.items():
            yield number, self._blocks[number].drop(total)

    def _measure(self, number: int, drop: np.ndarray) -> np.ndarray:
        """What falls: the loss, its part in rows with few counts, and each query's variance."""
        block, members = self._blocks[number], self._members[number]
        by_entry = block.weights * block.diagonal(drop)
        by_entry += (block.times(block.slopes, drop) * block.slopes).sum(axis=0)
        watched = self._watched[:, members]
        variances = np.vecdot(block.times(watched, drop), watched)
        return np.array([by_entry.sum(), by_entry @ self._few_counts[members], *variances])

    def _outlook(self, falls: np.ndarray) -> Outlook:
        return Outlook(
            loss=self.start - float(falls[0]),
            roughness=float(falls[1] / (_TRUSTED_FALL * abs(self.start))) if self.start else 0.0,
            shrinkage=np.sqrt(np.maximum(1 - falls[2:], 0)),
        )

    def by_block(self, information: Information) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each block that the information touches, with the places and the columns that do."""
        if len(self._members) == 1:
            yield 0, information.entries, information.rows
            return
        places, blocks = self._place_of[information.entries], self._block_of[information.entries]
        for number in np.unique(blocks):
            yield number, places[blocks == number], information.rows[..., blocks == number]
