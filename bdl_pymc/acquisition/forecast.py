"""A Gaussian forecast of how the posterior shrinks as information arrives.

The draws give a covariance C of the CPT entries, and the loss is about trace(W C). Information I
turns C into (C^-1 + I)^-1, whatever the outcomes turn out to be. Its first-order gain is
trace(C W C I).
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import linalg, sparse
from scipy.linalg.blas import dgemm
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bdl_pymc.acquisition.information import Information
from bdl_pymc.acquisition.objective import Objective
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.layout import Layout

LARGEST_BLOCK = 1_024  # CPT entries; a larger net is cut into blocks that are taken as independent
FEW_COUNTS = 10  # a CPT row that rests on fewer cases is far from Gaussian


class _Block:
    """Some CPT entries, with W = diag(weights) + slopes.T @ slopes."""

    def __init__(self, covariance: np.ndarray, weights: np.ndarray, slopes: np.ndarray) -> None:
        self.covariance, self.weights, self.slopes = covariance, weights, slopes
        self.leverage = covariance @ self.weigh(covariance)  # C W C

    def weigh(self, columns: np.ndarray) -> np.ndarray:
        weighted = self.weights[:, None] * columns
        return weighted + self.slopes.T @ (self.slopes @ columns) if len(self.slopes) else weighted

    def losses(self, covariance: np.ndarray) -> np.ndarray:
        """The diagonal of W C."""
        return self.weights * covariance.diagonal() + (
            self.slopes * (self.slopes @ covariance)
        ).sum(0)

    def gains(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if rows.ndim == 1:
            return np.array([self.leverage[places, places] @ rows**2])
        return np.vecdot(rows @ self.leverage[places[:, None], places], rows)

    def observe(self, places: np.ndarray, rows: np.ndarray) -> None:
        rows = np.diag(rows) if rows.ndim == 1 else rows
        if len(rows) > len(places):
            rows = np.linalg.qr(rows, mode="r")
        cross = rows @ self.covariance[places]
        innovation = np.eye(len(rows)) + cross[:, places] @ rows.T
        fall = np.linalg.solve(np.linalg.cholesky(innovation), cross)  # C loses fall.T @ fall
        weighted = self.weigh(fall.T).T
        mixed = weighted @ self.covariance - (weighted @ fall.T) @ fall / 2
        _subtract_product(self.leverage, np.vstack([fall, mixed]), np.vstack([mixed, fall]))
        _subtract_product(self.covariance, fall, fall)


class Forecast:
    def __init__(self, posterior: Posterior, objective: Objective) -> None:
        net, layout = posterior.net, posterior.net.layout
        self.start, self.mcse = objective.estimate
        self._members = _partition(layout)
        self._block_of, self._place_of = np.empty((2, layout.size), dtype=int)
        for number, members in enumerate(self._members):
            self._block_of[members], self._place_of[members] = number, np.arange(len(members))
        covariances = [
            _covariance(posterior.draws[:, m], layout.entry_row[m]) for m in self._members
        ]
        variance = posterior.draws.var(axis=0)
        spread = posterior.mean * (1 - posterior.mean)
        self._few_counts = layout.row_totals(spread) < (FEW_COUNTS + 1) * layout.row_totals(
            variance
        )

        # Each row and each query is scaled so that the forecast starts from its measured loss.
        entries, terms = objective.entries, objective.terms[0]
        weights, measured, modelled = np.zeros((3, layout.size))
        weights[entries] = (
            objective.mass.mean(axis=0)[: len(entries)] / posterior.mean[entries] ** 2
        )
        measured[entries] = terms[: len(entries)]
        for members, covariance in zip(self._members, covariances, strict=True):
            modelled[members] = weights[members] * covariance.diagonal()
        weights *= _ratio(layout.row_totals(measured), layout.row_totals(modelled))
        slopes = np.array([q.gradient(net, posterior.mean) for q in objective.queries])
        slopes = slopes.reshape(-1, layout.size)
        linear = self.variances(slopes, covariances)
        seen = objective.values[:, len(entries) :: 2].var(axis=0)
        query_losses = terms[len(entries) :].reshape(-1, 2).sum(axis=1)
        slopes *= np.sqrt(_ratio(query_losses, reducible_variance(linear, seen)))[:, None]

        self._blocks = [
            _Block(covariance, weights[members], slopes[:, members])
            for members, covariance in zip(self._members, covariances, strict=True)
        ]
        self._first_losses = self._losses(self.covariances)
        self._unit = float(_ratio(np.array(self.start), terms.sum()))

    @property
    def covariances(self) -> list[np.ndarray]:
        return [block.covariance for block in self._blocks]

    def loss(self, covariances: list[np.ndarray]) -> tuple[float, float]:
        """The forecast loss, and the part of its fall that comes from rows with few counts."""
        falls = (self._first_losses - self._losses(covariances)) * self._unit
        return self.start - float(falls.sum()), float(falls @ self._few_counts)

    def variances(self, slopes: np.ndarray, covariances: list[np.ndarray]) -> np.ndarray:
        """The variances (Q,) of linear functions (Q, F) of the CPT entries."""
        pairs = zip(self._members, covariances, strict=True)
        return np.sum([np.vecdot(slopes[:, m] @ c, slopes[:, m]) for m, c in pairs], axis=0)

    def gains(self, information: Information) -> np.ndarray:
        """The first-order gain of each of its alternative bundles."""
        by_row = sum(self._blocks[b].gains(*part) for b, *part in self._by_block(information))
        return np.add.reduceat(by_row, information.starts) * self._unit

    def observe(self, information: Information) -> None:
        for number, places, rows in self._by_block(information):
            self._blocks[number].observe(places, rows)

    def covariances_after(self, purchases: Iterable[tuple[Information, float]]) -> list[np.ndarray]:
        """What `observe` would give for many purchases, each with its number of repeats."""
        totals = [np.zeros_like(covariance) for covariance in self.covariances]
        for information, repeats in purchases:
            for number, places, rows in self._by_block(information):
                gram = np.diag(rows**2) if rows.ndim == 1 else rows.T @ rows
                totals[number][places[:, None], places] += repeats * gram
        return [
            np.linalg.solve(np.eye(len(total)) + covariance @ total, covariance)
            for covariance, total in zip(self.covariances, totals, strict=True)
        ]

    def _losses(self, covariances: list[np.ndarray]) -> np.ndarray:
        losses = np.empty(len(self._block_of))
        for members, block, covariance in zip(
            self._members, self._blocks, covariances, strict=True
        ):
            losses[members] = block.losses(covariance)
        return losses

    def _by_block(self, information: Information) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        places = self._place_of[information.entries]
        if len(self._members) == 1:
            yield 0, places, information.rows
            return
        blocks = self._block_of[information.entries]
        for number in np.unique(blocks):
            yield number, places[blocks == number], information.rows[..., blocks == number]


def reducible_variance(linear: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """A query's variance to start from: its linear part, unless that misses most of the draws'."""
    return np.where(linear > seen / 2, linear, seen)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=(bottom > 0) & (top > 0))


def _subtract_product(symmetric: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    dgemm(-1.0, left.T, right.T, 1.0, symmetric.T, trans_b=True, overwrite_c=True)


def _partition(layout: Layout) -> list[np.ndarray]:
    """Blocks of whole CPT rows, with neighbours in the graph kept together."""
    if layout.size <= LARGEST_BLOCK:
        return [np.arange(layout.size)]
    ones = np.ones(len(layout.family_member))
    order = reverse_cuthill_mckee(
        sparse.csr_array((ones, layout.family_member, layout.family_start))
    )
    entries = np.argsort(np.argsort(order)[layout.entry_variable], kind="stable")
    first = np.flatnonzero(np.diff(layout.entry_row[entries], prepend=-1))
    cuts = first[1:][np.diff(first // (LARGEST_BLOCK // 2)) > 0]
    return np.split(entries, cuts)


def _covariance(draws: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The covariance of draws (S, E), without the Monte Carlo noise between CPT rows.

    Left in, that noise would promise gains about E / S too large. The two halves of the draws
    show its size, and each pair of rows keeps only what stands clear of it.
    """
    deviations = draws.std(axis=0)
    standard = (draws - draws.mean(axis=0)) / np.where(deviations > 0, deviations, np.inf)
    first, second = (half.T @ half / len(draws) for half in np.array_split(standard, 2))
    correlation, noise = first + second, np.mean((first - second) ** 2)
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    lengths = np.diff(starts, append=len(rows))
    power = np.add.reduceat(np.add.reduceat(correlation**2, starts, axis=0), starts, axis=1)
    kept = np.maximum(1 - 3 * noise * np.outer(lengths, lengths) / (power + 1e-300), 0)
    np.fill_diagonal(kept, 1)
    correlation *= np.repeat(np.repeat(kept, lengths, axis=0), lengths, axis=1)
    values, vectors = linalg.eigh(correlation, driver="evd")
    factor = deviations[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return factor @ factor.T
