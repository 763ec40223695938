"""How far a random result may stray, so that a sound test fails under one seed in 10,000."""

from scipy import stats

FALSE_ALARM = 1e-4


def errors_allowed(comparisons=1, freedom=None):
    """The limit, in standard errors, on the largest of several differences (Bonferroni's).

    Give `freedom` where the standard error is itself estimated from a few runs or batches.
    """
    tail = FALSE_ALARM / (2 * comparisons)
    return stats.norm.isf(tail) if freedom is None else stats.t.isf(tail, freedom)


def is_calibrated(calibration):
    """`Calibration.passed` is a test at the 1% level, which is too often wrong for a test suite."""
    return calibration.p_values.min() * len(calibration.p_values) > FALSE_ALARM
