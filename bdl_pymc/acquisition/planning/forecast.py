"""A Gaussian forecast of how the posterior shrinks as information arrives.

The draws give a covariance C of the CPT entries, and the loss is about trace(W C). Information I
turns C into (C^-1 + I)^-1, whatever the outcomes turn out to be. Its first-order gain is
trace(C W C I).
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bdl_pymc.acquisition.objective import Objective
from bdl_pymc.acquisition.planning.information import Information
from bdl_pymc.posterior.covariance import denoised_covariance, partition
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.questions.queries import Query

FEW_COUNTS = 10  # a CPT row that rests on fewer cases is far from Gaussian
_MOST_PENDING = 48
_NEGLIGIBLE = 1e-4  # as a share of one purchase's information


class Outlook(NamedTuple):
    loss: float
    unsafe_fall: float  # the part of the fall so far that comes from rows with few counts
    shrinkage: np.ndarray  # (Q,) each watched query's standard deviation over its first one


class _Block:
    """Some CPT entries, with W = diag(weights) + slopes.T @ slopes.

    Each purchase takes fall.T @ fall from C. Applying many at once is far quicker, so the latest
    are kept pending, and `_rows_of` allows for them.
    """

    def __init__(self, covariance: np.ndarray, weights: np.ndarray, slopes: np.ndarray) -> None:
        self._covariance, self._weights, self._slopes = covariance, weights, slopes
        self._leverage = self.weigh(covariance) @ covariance  # C W C
        self._falls = self._mixed = np.empty((0, len(weights)))

    @property
    def covariance(self) -> np.ndarray:
        self._settle()
        return self._covariance

    def weigh(self, rows: np.ndarray) -> np.ndarray:
        weighted = rows * self._weights
        return weighted + rows @ self._slopes.T @ self._slopes if len(self._slopes) else weighted

    def gains(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        falls, mixed = self._falls.take(places, 1), self._mixed.take(places, 1)
        if rows.ndim == 1:
            diagonal = self._leverage[places, places] - 2 * (falls * mixed).sum(axis=0)
            return np.array([diagonal @ rows**2])
        leverage = self._leverage.take(places[:, None] * len(self._weights) + places)
        return np.vecdot(rows @ leverage, rows) - 2 * np.vecdot(rows @ falls.T, rows @ mixed.T)

    def observe(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Take in information, and return its `fall`."""
        rows = np.diag(rows) if rows.ndim == 1 else rows
        if len(rows) > _MOST_PENDING // 4:  # most outcomes of a large bundle are all but impossible
            sizes = rows**2 @ self._covariance[places, places]
            order = np.argsort(sizes)
            rows = rows[order[sizes[order].cumsum() >= _NEGLIGIBLE * sizes.sum()]]
        if len(rows) > len(places):
            rows = np.linalg.qr(rows, mode="r")
        cross, levered = self._rows_of(places, rows)
        innovation = np.eye(len(rows)) + cross[:, places] @ rows.T
        whiten = np.linalg.inv(np.linalg.cholesky(innovation))
        fall, levered = whiten @ cross, whiten @ levered
        # C W C loses fall.T @ mixed, and its transpose.
        mixed = levered - (self.weigh(fall) @ fall.T) @ fall / 2
        self._falls, self._mixed = np.vstack([self._falls, fall]), np.vstack([self._mixed, mixed])
        if len(self._falls) > _MOST_PENDING:
            self._settle()
        return fall

    def _rows_of(self, places: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`rows` times C, and times C W C."""
        falls, mixed = rows @ self._falls[:, places].T, rows @ self._mixed[:, places].T
        return (
            rows @ self._covariance[places] - falls @ self._falls,
            rows @ self._leverage[places] - falls @ self._mixed - mixed @ self._falls,
        )

    def _settle(self) -> None:
        if len(self._falls):
            both = np.vstack([self._falls, self._mixed])
            self._leverage -= both.T @ np.roll(both, len(self._falls), axis=0)
            self._covariance -= self._falls.T @ self._falls
            self._falls = self._mixed = both[:0]


class Forecast:
    def __init__(
        self, posterior: Posterior, objective: Objective, watched: Sequence[Query] = ()
    ) -> None:
        layout, draws = posterior.net.layout, posterior.draws
        self.start, self.mcse = objective.estimate
        self._members = partition(layout)
        self._block_of, self._place_of = np.empty((2, layout.size), dtype=int)
        for number, members in enumerate(self._members):
            self._block_of[members], self._place_of[members] = number, np.arange(len(members))
        covariances = [denoised_covariance(draws[:, m], layout.entry_row[m]) for m in self._members]
        variance = np.empty(layout.size)
        variance[np.concatenate(self._members)] = np.concatenate(
            [c.diagonal() for c in covariances]
        )
        spread = layout.row_totals(posterior.mean * (1 - posterior.mean))
        self._few_counts = spread < (FEW_COUNTS + 1) * layout.row_totals(variance)

        # Each row and each query is scaled so that the forecast starts from its measured loss.
        entries, terms = objective.entries, objective.terms[0]
        terms = terms * _ratio(np.array(self.start), terms.sum())
        weights, measured = np.zeros((2, layout.size))
        weights[entries] = (
            objective.mass.mean(axis=0)[: len(entries)] / posterior.mean[entries] ** 2
        )
        measured[entries] = terms[: len(entries)]
        weights *= _ratio(layout.row_totals(measured), layout.row_totals(weights * variance))
        query_losses = terms[len(entries) :].reshape(-1, 2).sum(axis=1)
        slopes = self._standard_slopes(posterior, objective.queries, covariances)
        slopes *= np.sqrt(np.maximum(query_losses, 0))[:, None]

        self._blocks = [
            _Block(covariance, weights[members], slopes[:, members])
            for members, covariance in zip(self._members, covariances, strict=True)
        ]
        self._watched = self._standard_slopes(posterior, watched, covariances)
        self._falls = np.zeros(2 + len(watched))  # in the order of `Outlook`

    @property
    def outlook(self) -> Outlook:
        return self._outlook(self._falls)

    def gains(self, information: Information) -> np.ndarray:
        """The first-order gain of each of its alternative bundles."""
        by_row = sum(self._blocks[b].gains(*part) for b, *part in self._by_block(information))
        return np.add.reduceat(by_row, information.starts)

    def observe(self, information: Information, repeats: int) -> None:
        for number, places, rows in self._by_block(information):
            fall = self._blocks[number].observe(places, rows * np.sqrt(repeats))
            self._falls += self._measure(number, fall, fall)

    def outlook_after(self, purchases: Iterable[tuple[Information, float]]) -> Outlook:
        """What `observe` would lead to, for many purchases at once, each with its repeats."""
        totals = [np.zeros((len(members),) * 2) for members in self._members]
        for information, repeats in purchases:
            for number, places, rows in self._by_block(information):
                gram = np.diag(rows**2) if rows.ndim == 1 else rows.T @ rows
                totals[number][places[:, None], places] += repeats * gram
        falls = self._falls.copy()
        for number, total in enumerate(totals):
            before, identity = self._blocks[number].covariance, np.eye(len(total))
            after = np.linalg.solve(identity + before @ total, before)
            falls += self._measure(number, before - after, identity)
        return self._outlook(falls)

    def _measure(self, number: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The falls that come from taking left.T @ right out of one block's covariance."""
        members = self._members[number]
        losses, watched = (
            (self._blocks[number].weigh(left) * right).sum(axis=0),
            self._watched[:, members],
        )
        variances = np.vecdot(watched @ left.T, watched @ right.T)
        return np.array([losses.sum(), losses @ self._few_counts[members], *variances])

    def _outlook(self, falls: np.ndarray) -> Outlook:
        shrinkage = np.sqrt(np.maximum(1 - falls[2:], 0))
        return Outlook(self.start - float(falls[0]), float(falls[1]), shrinkage)

    def _standard_slopes(
        self, posterior: Posterior, queries: Sequence[Query], covariances: list[np.ndarray]
    ) -> np.ndarray:
        """Each query's gradient (Q, F), in units of its standard deviation."""
        net, slopes = posterior.net, np.zeros((len(queries), posterior.net.layout.size))
        for slope, query in zip(slopes, queries, strict=True):
            slope[:] = query.gradient(net, posterior.mean)
            blocks = zip(self._members, covariances, strict=True)
            linear = sum(
                slope[members] @ covariance @ slope[members] for members, covariance in blocks
            )
            seen = query.draws(net, posterior.draws).var()
            # Where the slope misses most of the spread, the rest is taken to stay.
            slope /= np.sqrt(linear if linear > seen / 2 else seen) if seen > 1e-24 else np.inf
        return slopes

    def _by_block(self, information: Information) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        if len(self._members) == 1:
            yield 0, information.entries, information.rows
            return
        places, blocks = self._place_of[information.entries], self._block_of[information.entries]
        for number in np.unique(blocks):
            yield number, places[blocks == number], information.rows[..., blocks == number]


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=(bottom > 0) & (top > 0))
