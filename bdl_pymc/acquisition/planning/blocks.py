"""One block of the forecast: some entries, with their covariance C and the loss's curvature W.

W = diag(weights) + slopes' slopes. A gain is the sum of squares of R C W^1/2, for the rows R of an
information I = R'R, so a block keeps the leverage C W^1/2. Where W has a high rank, its root is
replaced by a random projection, which leaves each gain right to a few percent.

An update of C takes time in the cube of its size. The entries of a large pooled table move
together, so a question about it is followed in a subspace instead: theta = mean + basis @ z.

Shapes: E entries, R rows of an information, S draws, and a subspace of K dimensions.

References
----------
Hutchinson (1989), "A stochastic estimator of the trace of the influence matrix for Laplacian
smoothing splines", Communications in Statistics 18.
Musco and Musco (2015), "Randomized block Krylov methods for stronger and faster approximate
singular value decomposition", NeurIPS.
"""

import numpy as np
from scipy import linalg

_PROJECTED_RANK = 128
_MOSTLY = 0.8  # of the entries; if a purchase touches more, Woodbury's identity saves nothing
_ROUNDING = 1e-13  # of the largest eigenvalue; a smaller one is zero
_STARTS, _POWERS = 48, 4  # their product, K, is several times a large table's coefficients


class Block:
    def __init__(self, covariance: np.ndarray, weights: np.ndarray, slopes: np.ndarray) -> None:
        self.covariance, self.weights, self.slopes = covariance, weights, slopes
        self._rng = np.random.default_rng(0)  # so that one trace always gives one plan
        self._leverage = self._new_leverage()

    def gains(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """r' C W C r for each row r of some information."""
        leverage = self._leverage[places]
        if rows.ndim == 1:
            return np.array([np.vecdot(leverage, leverage) @ rows**2])
        projected = rows @ leverage
        return np.vecdot(projected, projected)

    def add(self, total: np.ndarray, places: np.ndarray, rows: np.ndarray, repeats: float) -> None:
        """Add a purchase's information to a `total` that has the shape of `covariance`."""
        matrix = np.diag(rows**2) if rows.ndim == 1 else rows.T @ rows
        flat_places = places[:, None] * len(total) + places
        np.add.at(total.ravel(), flat_places.ravel(), repeats * matrix.ravel())

    def drop(self, information: np.ndarray) -> np.ndarray:
        """C - (C^-1 + I)^-1."""
        touched = np.flatnonzero(information.diagonal())
        if len(touched) > len(information) * _MOSTLY:
            growth = np.eye(len(information)) + self.covariance @ information
            drop = self.covariance - np.linalg.solve(growth, self.covariance)
        else:
            rows = self.covariance[touched]
            product = information[np.ix_(touched, touched)] @ rows
            drop = rows.T @ np.linalg.solve(np.eye(len(touched)) + product[:, touched], product)
        return (drop + drop.T) / 2

    def shrink(self, drop: np.ndarray) -> None:
        self.covariance = self.covariance - drop
        self._leverage = self._new_leverage()

    def times(self, gradients: np.ndarray, drop: np.ndarray) -> np.ndarray:
        """Some gradients (any number, E) times a drop."""
        return gradients @ drop

    def diagonal(self, drop: np.ndarray) -> np.ndarray:
        """What each entry's variance loses (E,)."""
        return drop.diagonal()

    def whitener(self) -> np.ndarray:
        """A (E, rank) with A A' = C."""
        values, vectors = linalg.eigh(self.covariance, driver="evd")
        kept = values > _ROUNDING * values.max()
        return vectors[:, kept] * np.sqrt(values[kept])

    def _new_leverage(self) -> np.ndarray:
        weighed = np.flatnonzero(self.weights)
        columns = self._columns(weighed)
        diagonal_part = (columns * np.sqrt(self.weights[weighed])).astype(np.float32)
        if len(weighed) > 2 * _PROJECTED_RANK:
            signs = self._rng.choice(np.array([-1, 1], np.float32), (len(weighed), _PROJECTED_RANK))
            diagonal_part = diagonal_part @ signs / _PROJECTED_RANK**0.5
        low_rank_part = self.times(self.slopes, self.covariance).T
        return np.hstack([diagonal_part, low_rank_part], dtype=np.float32)

    def _columns(self, places: np.ndarray) -> np.ndarray:
        return self.covariance[places].T


class ReducedBlock(Block):
    """Its `covariance`, and every total and drop, is that of z: (K, K)."""

    def __init__(self, basis: np.ndarray, weights: np.ndarray, slopes: np.ndarray) -> None:
        self.basis = basis  # (E, K)
        super().__init__(np.eye(basis.shape[1]), weights, slopes)

    def add(self, total: np.ndarray, places: np.ndarray, rows: np.ndarray, repeats: float) -> None:
        basis = self.basis[places].astype(rows.dtype)
        reduced = rows[:, None] * basis if rows.ndim == 1 else rows @ basis
        total += repeats * (reduced.T @ reduced)

    def times(self, gradients: np.ndarray, drop: np.ndarray) -> np.ndarray:
        return gradients @ self.basis @ drop @ self.basis.T

    def diagonal(self, drop: np.ndarray) -> np.ndarray:
        return np.vecdot(self.basis @ drop, self.basis)

    def whitener(self) -> np.ndarray:
        return self.basis @ super().whitener()

    def _columns(self, places: np.ndarray) -> np.ndarray:
        return self.basis @ (self.covariance @ self.basis[places].T)


def informed_subspace(spread: np.ndarray, whole_case: np.ndarray, aims: np.ndarray) -> np.ndarray:
    """A basis (E, K) for the directions that matter to some gradients `aims` (any number, E).

    `spread` (S, E) is a root of C, and `whole_case` (E,) the diagonal information of one case. In
    the space of the draws, new cases act through A = spread @ diag(whole_case) @ spread'. The
    subspace holds the aims and some random starts, each times the first few powers of A.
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
