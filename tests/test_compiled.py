import numba
import numpy as np

from bdl_pymc.compiled import kernel


def test_a_kernel_keeps_exact_arithmetic_under_a_fastmath_caller(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    @kernel
    def lost_to_rounding(small, large):
        return (small + large) - large

    @numba.njit(fastmath=True)
    def caller(small, large):
        return lost_to_rounding(small, large)

    caller(1.0, 1e20)
    assert lost_to_rounding(np.float64(1.0), 1e20) == 0
