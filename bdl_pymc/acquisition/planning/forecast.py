"""A Gaussian forecast of how the posterior shrinks as information arrives.

The draws give the covariance C (F, F) of the CPT entries, and the loss gives a curvature W such
that it is about trace(W C). A purchase with Fisher information I has, whatever its outcome,

    the update            C <- (C^-1 + I)^-1
    the first-order gain  trace(C W C I)

With I = R'R for a few rows R, the update is Kalman's: C loses D'D, where D = (1 + R C R')^-1/2 R C.

References
----------
Chaloner and Verdinelli (1995), "Bayesian experimental design: a review", Statistical Science 10.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bdl_pymc.acquisition.losses.loss import Loss
from bdl_pymc.acquisition.planning.information import Information
from bdl_pymc.posterior.covariance import Covariance
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.questions.question import Question

FEW_COUNTS = 10  # a CPT row that rests on fewer cases is far from Gaussian
_TRUSTED_FALL = 0.1  # the share of the loss that such rows may be forecast to take away
_MOST_PENDING = 48  # rows of D; applying many at once is far quicker than one by one
_NEGLIGIBLE = 1e-4  # as a share of one purchase's information


class Outlook(NamedTuple):
    loss: float
    is_rough: bool  # too much of the fall so far comes from rows with few counts
    shrinkage: np.ndarray  # (Q,) each watched query's standard deviation over its first one


class _Block:
    """C and C W C for one block of entries. `places` are positions within the block.

    The latest updates are kept pending: C is `_covariance` less D'D, and C W C is `_leverage` less
    D'M + M'D, with D in `_drops` and M in `_mixed`.
    """

    def __init__(self, covariance: np.ndarray, weights: np.ndarray, slopes: np.ndarray) -> None:
        self._covariance, self.weights, self.slopes = covariance, weights, slopes
        self._leverage = self.times_curvature(covariance) @ covariance
        self._drops = self._mixed = np.empty((0, len(weights)))

    @property
    def covariance(self) -> np.ndarray:
        self._apply_pending()
        return self._covariance

    def times_curvature(self, rows: np.ndarray) -> np.ndarray:
        weighted = rows * self.weights
        return weighted + rows @ self.slopes.T @ self.slopes if len(self.slopes) else weighted

    def gains(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """r' C W C r for each row r of some information."""
        drops, mixed = self._drops.take(places, 1), self._mixed.take(places, 1)
        if rows.ndim == 1:
            diagonal = self._leverage[places, places] - 2 * (drops * mixed).sum(axis=0)
            return np.array([diagonal @ rows**2])
        leverage = self._leverage.take(places[:, None] * len(self.weights) + places)
        return np.vecdot(rows @ leverage, rows) - 2 * np.vecdot(rows @ drops.T, rows @ mixed.T)

    def observe(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Take in some information, and return its D."""
        rows = self._fewest_rows(places, np.diag(rows) if rows.ndim == 1 else rows)
        pending, pending_mixed = rows @ self._drops[:, places].T, rows @ self._mixed[:, places].T
        cross = rows @ self._covariance[places] - pending @ self._drops  # R C
        levered = rows @ self._leverage[places]  # R C W C
        levered = levered - pending @ self._mixed - pending_mixed @ self._drops

        innovation = np.eye(len(rows)) + cross[:, places] @ rows.T
        whiten = np.linalg.inv(np.linalg.cholesky(innovation))
        drop = whiten @ cross
        mixed = whiten @ levered - (self.times_curvature(drop) @ drop.T) @ drop / 2
        self._drops, self._mixed = np.vstack([self._drops, drop]), np.vstack([self._mixed, mixed])
        if len(self._drops) > _MOST_PENDING:
            self._apply_pending()
        return drop

    def _fewest_rows(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if len(rows) > _MOST_PENDING // 4:  # most outcomes of a large bundle are all but impossible
            sizes = rows**2 @ self._covariance[places, places]
            order = np.argsort(sizes)
            rows = rows[order[sizes[order].cumsum() >= _NEGLIGIBLE * sizes.sum()]]
        return np.linalg.qr(rows, mode="r") if len(rows) > len(places) else rows

    def _apply_pending(self) -> None:
        if len(self._drops):
            both = np.vstack([self._drops, self._mixed])
            self._leverage -= both.T @ np.vstack([self._mixed, self._drops])
            self._covariance -= self._drops.T @ self._drops
            self._drops = self._mixed = both[:0]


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
        self._blocks = [
            _Block(block, correction * weights[members], np.sqrt(correction) * slopes[:, members])
            for members, block in zip(self._members, covariance.blocks, strict=True)
        ]
        self._falls = np.zeros(2 + len(watched))  # as `_measure` gives them

    @property
    def outlook(self) -> Outlook:
        return self._outlook(self._falls)

    def quadratic_forms(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each block: C, and the `weights` and `slopes` of W."""
        return [(block.covariance, block.weights, block.slopes) for block in self._blocks]

    def gains(self, information: Information) -> np.ndarray:
        """The first-order gain of each of its alternative bundles."""
        by_row = sum(
            self._blocks[number].gains(places, rows)
            for number, places, rows in self.by_block(information)
        )
        return np.add.reduceat(by_row, information.starts)

    def observe(self, information: Information, repeats: int) -> None:
        for number, places, rows in self.by_block(information):
            drop = self._blocks[number].observe(places, rows * np.sqrt(repeats))
            self._falls += self._measure(number, drop, drop)

    def outlook_after(self, purchases: Iterable[tuple[Information, float]]) -> Outlook:
        """What `observe` would lead to, for many purchases at once, each with its repeats."""
        totals = [np.zeros((len(members), len(members))) for members in self._members]
        for information, repeats in purchases:
            for number, places, rows in self.by_block(information):
                matrix = np.diag(rows**2) if rows.ndim == 1 else rows.T @ rows
                totals[number][places[:, None], places] += repeats * matrix
        falls = self._falls.copy()
        for number, total in enumerate(totals):
            before, identity = self._blocks[number].covariance, np.eye(len(total))
            after = np.linalg.solve(identity + before @ total, before)
            falls += self._measure(number, before - after, identity)
        return self._outlook(falls)

    def _measure(self, number: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """What falls when one block of C loses left' right.

        That is the loss, its part in rows with few counts, and each watched query's variance.
        """
        members = self._members[number]
        by_entry = (self._blocks[number].times_curvature(left) * right).sum(axis=0)
        watched = self._watched[:, members]
        variances = np.vecdot(watched @ left.T, watched @ right.T)
        return np.array([by_entry.sum(), by_entry @ self._few_counts[members], *variances])

    def _outlook(self, falls: np.ndarray) -> Outlook:
        return Outlook(
            loss=self.start - float(falls[0]),
            is_rough=bool(falls[1] > _TRUSTED_FALL * abs(self.start)),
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
