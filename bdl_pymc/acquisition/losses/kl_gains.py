"""The expected fall in a KL loss from one observation, by reweighting the draws.

With w = p(outcome | the case's cells, theta) for each draw, and means taken over draws,

    gain = sum_outcomes sum_terms mean[w mass] log(mean[w value] / (mean[w] mean[value])).

All the means are covariances between w and the draws, which is one matrix product. Centred first,
they keep their digits in single precision. Shapes: R outcomes, S draws in G blocks, E terms.
"""

import numpy as np

from bdl_pymc.compiled import kernel
from bdl_pymc.posterior.jackknife import Blocks

_CHUNK_PRODUCTS = 3_000_000  # held at one time, so that they stay in the cache
_NEGLIGIBLE = 1e-20  # an outcome's chance; single precision could not divide by less
_SERIES_LIMIT = 0.4  # for a smaller relative move, five terms give log(1 + d) to single precision


class KLGains:
    """The `Gains` of a loss whose terms have the `values` and `mass` (S, E)."""

    def __init__(self, values: np.ndarray, mass: np.ndarray, blocks: Blocks) -> None:
        self.blocks, terms = blocks, values.shape[1]
        mean_values, mean_mass = blocks.means(values), blocks.means(mass)
        self.centred = np.empty((len(values), 2 * terms), dtype=np.float32)
        self.centred[:, :terms] = values / mean_values[0] - 1
        self.centred[:, terms:] = mass - mean_mass[0]
        relative = mean_values / mean_values[0]  # how each mean moves without each block
        self.shifts = np.hstack([relative - 1, mean_mass - mean_mass[0]]).astype(np.float32)
        self.scales = (1 / np.maximum(relative, 1e-6)).astype(np.float32)
        self.mass = mean_mass.astype(np.float32)

    def by_block(self, outcomes: np.ndarray) -> np.ndarray:
        """Each outcome's part (1 + G, R) of its cell's gain, for `Blocks.correct`."""
        chances = self.blocks.means(outcomes.T)
        result = np.empty((len(outcomes), len(chances)))
        step = max(32, _CHUNK_PRODUCTS // (len(self.blocks) * self.centred.shape[1]))
        space = np.empty(
            (len(self.blocks), min(step, len(outcomes)), self.centred.shape[1]), np.float32
        )
        for start in range(0, len(outcomes), step):
            rows = slice(start, start + step)
            centred = (outcomes[rows] - chances[0, rows, None]).astype(np.float32)
            for products, block in zip(space, self.blocks.slices, strict=True):
                np.matmul(centred[:, block], self.centred[block], out=products[: len(centred)])
            own = np.ascontiguousarray(chances[:, rows].T)
            _gains(space, self.blocks.sizes, own, self.shifts, self.scales, self.mass, result[rows])
        return result.T

    def roughly(self, outcomes: np.ndarray) -> np.ndarray:
        """The second-order part (R,) alone, less its bias: enough to tell which cells to score."""
        chance = outcomes.mean(axis=1, keepdims=True)
        scale = 1 / np.sqrt(np.maximum(chance, _NEGLIGIBLE))
        centred = ((outcomes - chance) * scale).astype(np.float32)
        values = self.centred[:, : self.mass.shape[1]] * np.sqrt(self.mass[0] / 2)
        products, draws = centred @ values, len(values)
        noise = np.vecdot(centred, centred) * np.vdot(values, values) / draws
        return (np.vecdot(products, products) - noise) / draws**2


@kernel(fastmath=True)
def _gains(
    products: np.ndarray,
    sizes: np.ndarray,
    chances: np.ndarray,
    shifts: np.ndarray,
    scales: np.ndarray,
    mass: np.ndarray,
    result: np.ndarray,
) -> None:
    """From each block's sums of products (G, R, 2E) to gains (R, 1 + G).

    `chances` (R, 1 + G), `shifts` (1 + G, 2E), `scales` and `mass` (1 + G, E) are means over all
    draws and then without each block. With d the relative move of a term's mean, the sum of
    chance * d over a cell's outcomes is zero, and is subtracted so that no digits cancel.
    """
    single, terms = np.float32, mass.shape[1]
    total, kept = np.empty(2 * terms, single), np.empty(2 * terms, single)
    for row in range(len(result)):
        total[:] = 0
        for block in range(len(sizes)):
            for i in range(2 * terms):
                total[i] += products[block, row, i]
        for part in range(len(sizes) + 1):
            result[row, part] = 0.0
            if chances[row, part] < max(_NEGLIGIBLE, 1e-5 * chances[row, 0]):
                continue
            left_out, block = single(part > 0), max(part - 1, 0)
            factor = 1 / ((sizes.sum() - left_out * sizes[block]) * chances[row, part])
            per_draw, offset = single(factor), single(1 - chances[row, 0] / chances[row, part])
            for i in range(2 * terms):
                summed = total[i] - left_out * products[block, row, i]
                kept[i] = summed * per_draw - offset * shifts[part, i]
            gain, far, extra = single(0), 0, kept[terms:]
            for i in range(terms):  # log(1 + d) as a series in z, which vectorises
                move = kept[i] * scales[part, i]
                near = abs(move) < single(_SERIES_LIMIT)
                far += not near
                move = move if near else single(0)
                z = move / (single(2) + move)
                z2 = z * z
                series = single(2 / 3) + z2 * (
                    single(2 / 5) + z2 * (single(2 / 7) + z2 * single(2 / 9))
                )
                bend = z * (z2 * series - move)
                gain += mass[part, i] * bend + extra[i] * (bend + move)
            for i in range(terms if far else 0):
                move = kept[i] * scales[part, i]
                if abs(move) >= single(_SERIES_LIMIT):
                    logarithm = np.log1p(max(move, single(-0.999999)))
                    gain += mass[part, i] * (logarithm - move) + extra[i] * logarithm
            result[row, part] = chances[row, part] * gain
