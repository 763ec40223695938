"""A Gaussian forecast of how the posterior shrinks as information arrives.

The draws give the covariance C (F, F) of the CPT entries, and the loss gives a curvature
W = diag(weights) + slopes' slopes such that it is about trace(W C). Purchases with the Fisher
information I have, whatever their outcomes,

    the update            C <- (C^-1 + I)^-1
    the first-order gain  trace(C W C I)

C is singular, since rows sum to one and tables may be known or tied. So it is held as a root A,
with C = A A'. A score s is s A in *whitened* coordinates, where C is the identity. The update is

    A <- A L'^-1,   where L L' = 1 + A' I A

A plan takes its purchases in batch by batch (`GaussianPosterior`). A protocol tries many values of
I against one C (`Criterion`). A large net's C is cut into independent blocks, and each matrix is
then a list with one array for each block.

Shapes: E entries in a block, whose root has K columns; R rows of an information; S draws.

References
----------
Chaloner and Verdinelli (1995), "Bayesian experimental design: a review", Statistical Science 10.
Pukelsheim (2006). Optimal Design of Experiments, chapter 11.
Hutchinson (1989), "A stochastic estimator of the trace of the influence matrix for Laplacian
smoothing splines", Communications in Statistics 18.
Musco and Musco (2015), "Randomized block Krylov methods for stronger and faster approximate
singular value decomposition", NeurIPS.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bdl_pymc.buying.losses.loss import Loss
from bdl_pymc.errors import warn
from bdl_pymc.posterior.covariance import LARGEST_BLOCK, Covariance
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.propagation.inference import family_probabilities
from bdl_pymc.propagation.information import Information
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question

FEW_COUNTS = 10  # a CPT row that rests on fewer cases is far from Gaussian
_TRUSTED_FALL = 0.1  # the share of the loss that such rows may be forecast to take away
_LARGEST_WHOLE_BLOCK = 4_096  # entries; even for J, a larger one takes too long to update

Purchases = Iterable[tuple[Information, float]]  # each with its repeats
ByBlock = list[np.ndarray]
_PROJECTED_RANK = 128
_ROUNDING = 1e-12  # of an entry's variance; less than this is left only by rounding
_STARTS, _POWERS = 48, 4  # their product, K, is several times a large table's coefficients


class Prediction(NamedTuple):
    loss: float
    roughness: float  # the fall so far in rows with few counts, over the most that is trusted
    shrinkage: np.ndarray  # (Q,) each watched query's standard deviation over its first one

    @property
    def is_rough(self) -> bool:
        return self.roughness > 1


class GaussianPosterior:
    """Follows a loss, and the standard deviations of some `watched` queries, through purchases."""

    def __init__(self, answers: Answering, loss: Loss, watched: Sequence[Question] = ()) -> None:
        posterior = answers.posterior
        posterior.refuse_evidence()
        net, layout, covariance = posterior.net, posterior.net.layout, Covariance(posterior)
        self.theta = posterior.mean
        self.start, mcse, plug_in = loss.estimate(answers)
        self.relative_error = mcse / self.start if self.start else 0.0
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
            slope[:] = covariance.standardised(gradient, answers.draws(query))

        weights, slopes = loss.curvature(answers, covariance)
        correction = self.start / plug_in if min(self.start, plug_in) > 0 else 0.0
        weights, slopes = correction * weights, np.sqrt(correction) * slopes
        self.blocks = [
            self._block(posterior, covariance, number, weights[members], slopes[:, members])
            for number, members in enumerate(self._members)
        ]
        self._falls = np.zeros(2 + len(watched))  # of what `_measure` gives
        self._levels = [
            self._measure(number, block.root) for number, block in enumerate(self.blocks)
        ]
        self.update_work = sum(len(members) ** 3 for members in self._members)

    def _block(
        self,
        posterior: Posterior,
        covariance: Covariance,
        number: int,
        weights: np.ndarray,
        slopes: np.ndarray,
    ) -> "Block":
        net, members = posterior.net, self._members[number]
        largest = _LARGEST_WHOLE_BLOCK if weights.any() else LARGEST_BLOCK
        if len(members) <= largest:
            return Block(_root_of(covariance.block(number)), weights, slopes)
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
    def prediction(self) -> Prediction:
        return self._prediction(self._falls)

    def gains(self, information: Information) -> np.ndarray:
        """The first-order gain of each of its alternative bundles."""
        by_row = sum(
            self.blocks[number].gains(places, rows)
            for number, places, rows in self.by_block(information)
        )
        return np.add.reduceat(by_row, information.starts, dtype=float)

    def observe(self, purchases: Purchases) -> None:
        for number, root in self._roots_after(purchases):
            level = self._measure(number, root)
            self._falls += self._levels[number] - level
            self._levels[number] = level
            self.blocks[number].set_root(root)

    def prediction_after(self, purchases: Purchases) -> Prediction:
        """Predict what `observe` would lead to, without changing the forecast."""
        roots = self._roots_after(purchases)
        falls = (self._levels[number] - self._measure(number, root) for number, root in roots)
        return self._prediction(sum(falls, self._falls))

    def _roots_after(self, purchases: Purchases) -> Iterator[tuple[int, np.ndarray]]:
        """Each block that the purchases touch, with its updated root."""
        totals: dict[int, np.ndarray] = {}
        for information, repeats in purchases:
            for number, places, rows in self.by_block(information):
                if number not in totals:
                    totals[number] = self.blocks[number].empty_total()
                self.blocks[number].add(totals[number], places, rows, repeats)
        for number, total in totals.items():
            yield number, self.blocks[number].root_after(total)

    def _measure(self, number: int, root: np.ndarray) -> np.ndarray:
        """One block's loss, the part of that in rows with few counts, and each query's variance."""
        block, members = self.blocks[number], self._members[number]
        by_entry = block.weights * np.vecdot(root, root)
        by_entry += (block.slopes @ root @ root.T * block.slopes).sum(axis=0)
        watched = self._watched[:, members] @ root
        variances = np.vecdot(watched, watched)
        return np.array([by_entry.sum(), by_entry @ self._few_counts[members], *variances])

    def _prediction(self, falls: np.ndarray) -> Prediction:
        return Prediction(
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


class Block:
    """Some entries, with the root (E, K) of their covariance and their part of W."""

    def __init__(self, root: np.ndarray, weights: np.ndarray, slopes: np.ndarray) -> None:
        self.weights, self.slopes = weights, slopes
        self._rng = np.random.default_rng(0)  # so that one trace always gives one plan
        self.set_root(root)

    def set_root(self, root: np.ndarray) -> None:
        """Also keep the leverage C W^1/2, from which gains come.

        Where W has a high rank, a random projection stands for its root. That leaves each gain
        right to a few percent.
        """
        weighed = np.flatnonzero(self.weights)
        diagonal_part = root[weighed].T * np.sqrt(self.weights[weighed])
        if len(weighed) > 2 * _PROJECTED_RANK:
            signs = self._rng.choice([-1.0, 1.0], (len(weighed), _PROJECTED_RANK))
            diagonal_part = diagonal_part @ signs / _PROJECTED_RANK**0.5
        leverage = root @ np.hstack([diagonal_part, (self.slopes @ root).T])
        self.root, self._leverage = root, leverage.astype(np.float32)

    def gains(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """r' C W C r for each row r of some information."""
        leverage = self._leverage[places]
        if rows.ndim == 1:
            return np.array([np.vecdot(leverage, leverage) @ rows**2])
        projected = rows @ leverage
        return np.vecdot(projected, projected)

    def whitened(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The rows of some information, as (R, K)."""
        return rows[:, None] * self.root[places] if rows.ndim == 1 else rows @ self.root[places]

    def empty_total(self) -> np.ndarray:
        """Start a total for `add`. Purchases touch few entries, so only their sum is whitened."""
        return np.zeros((len(self.root), len(self.root)))

    def add(self, total: np.ndarray, places: np.ndarray, rows: np.ndarray, repeats: float) -> None:
        matrix = np.diag(rows**2) if rows.ndim == 1 else rows.T @ rows
        flat_places = places[:, None] * len(total) + places
        np.add.at(total.ravel(), flat_places.ravel(), repeats * matrix.ravel())

    def root_after(self, total: np.ndarray) -> np.ndarray:
        factor = _precision_factor(self._whitened_total(total))
        return linalg.solve_triangular(factor, self.root.T, lower=True, check_finite=False).T

    def _whitened_total(self, total: np.ndarray) -> np.ndarray:
        touched = np.flatnonzero(total.diagonal())
        return self.root[touched].T @ total[np.ix_(touched, touched)] @ self.root[touched]


class ReducedBlock(Block):
    """A large table, followed in a subspace. Its totals are whitened at once, to save room."""

    def empty_total(self) -> np.ndarray:
        return np.zeros((self.root.shape[1], self.root.shape[1]))

    def add(self, total: np.ndarray, places: np.ndarray, rows: np.ndarray, repeats: float) -> None:
        whitened = self.whitened(places, rows)
        total += repeats * (whitened.T @ whitened)

    def _whitened_total(self, total: np.ndarray) -> np.ndarray:
        return total


def _precision_factor(information: np.ndarray) -> np.ndarray:
    """Compute the update's factor L (K, K) from the whitened information A' I A."""
    return np.linalg.cholesky(np.eye(len(information)) + information)


def _root_of(covariance: np.ndarray) -> np.ndarray:
    """A (E, rank) with A A' = C, by Cholesky's method with pivots, which allows a singular C."""
    deviations = np.sqrt(covariance.diagonal())
    scale = np.where(deviations > 0, deviations, np.inf)
    correlation = covariance / scale / scale[:, None]
    factor, pivots, rank, _ = linalg.lapack.dpstrf(correlation, tol=_ROUNDING, lower=True)
    return deviations[:, None] * np.tril(factor)[np.argsort(pivots), :rank]


def informed_subspace(spread: np.ndarray, whole_case: np.ndarray, aims: np.ndarray) -> np.ndarray:
    """A root (E, K) of C in the directions that matter to some gradients `aims` (any number, E).

    The entries of a large pooled table move together, so a few directions hold what a question can
    learn.

    `spread` (S, E) is a root of C, and `whole_case` (E,) the diagonal information of one case. In
    the space of the draws, new cases act through M = spread @ diag(whole_case) @ spread'. The
    subspace holds the aims and some random starts, each times the first few powers of M.
    """
    starts = np.random.default_rng(0).normal(size=(len(spread), _STARTS))
    if len(aims):
        directions, _, _ = np.linalg.svd(spread @ aims.T, full_matrices=False)
        count = min(directions.shape[1], _STARTS // 2)
        starts[:, :count] = directions[:, :count]
    powers = [starts]
    while len(powers) < _POWERS:
        product = spread @ (whole_case[:, None] * (spread.T @ powers[-1]))
        powers.append(np.linalg.qr(product)[0])
    return spread.T @ np.linalg.qr(np.hstack(powers))[0]


class Criterion:
    """The loss that a design leaves, as a function of its whitened information A' I A.

    With W = R'R in whitened coordinates, the loss is trace(R H), where H = (1 + A' I A)^-1 R' is
    its *sensitivity*. A further score s lowers it, to first order, by s' G s = |s A H|^2.
    """

    def __init__(self, forecast: GaussianPosterior) -> None:
        self._forecast = forecast
        self._roots: ByBlock = []  # R
        for block in forecast.blocks:
            weighted = np.sqrt(block.weights)[:, None] * block.root
            root = np.vstack([weighted[block.weights > 0], block.slopes @ block.root])
            self._roots.append(np.linalg.qr(root, mode="r") if len(root) > root.shape[1] else root)
        quadratic = sum(float((root**2).sum()) for root in self._roots)
        self._irreducible = forecast.start - quadratic  # what the quadratic form does not see
        self.start = forecast.start
        self.size = sum(root.shape[1] for root in self._roots)  # of a whitened score
        self.work = sum(root.size for root in self._roots)  # multiplications in one s' G s

    def whitened(self, information: Information) -> ByBlock:
        """Return the information's rows in whitened coordinates."""
        blocks = [np.zeros((len(information.rows), root.shape[1])) for root in self._roots]
        for number, places, rows in self._forecast.by_block(information):
            blocks[number] = self._forecast.blocks[number].whitened(places, rows)
        return blocks

    def evaluate(self, information: ByBlock) -> tuple[float, ByBlock]:
        """The loss and its sensitivity H."""
        loss, sensitivity = self._irreducible, []
        for root, block in zip(self._roots, information, strict=True):
            factor = (_precision_factor(block), True)  # a lower triangle
            sensitivity.append(linalg.cho_solve(factor, root.T, check_finite=False))
            loss += float(np.vdot(root.T, sensitivity[-1]))
        return loss, sensitivity


def gains(scores: ByBlock, sensitivity: ByBlock) -> np.ndarray:
    """s' G s (R,) for each of some whitened scores."""
    projections = (rows @ h.astype(rows.dtype) for rows, h in zip(scores, sensitivity, strict=True))
    return np.sum(
        [np.vecdot(projected, projected) for projected in projections], axis=0, dtype=float
    )


def weighted_sum(matrices: Sequence[ByBlock], weights: Sequence[float] | np.ndarray) -> ByBlock:
    totals = [np.zeros_like(block) for block in matrices[0]]
    for matrix, weight in zip(matrices, weights, strict=True):
        for total, block in zip(totals, matrix, strict=True):
            total += weight * block
    return totals
