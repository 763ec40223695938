"""Many findings together: the pass rule, and which rows are weak."""

from collections import Counter

import numpy as np

from tests.benchmarks.gauntlet.recipe import ROWS, THIN
from tests.benchmarks.gauntlet.verdicts import ANSWERED, FAULTS

ANSWERS_FOR_A_FAULT, LEAST_COVER, MOST_WIDTH, MOST_STOPPED = 150, 0.91, 1.05, 0.5


class Tally:
    def __init__(self, findings):
        self.count = len(findings)
        self.verdicts = Counter(finding.verdict for finding in findings)
        self.faults = sum(self.verdicts[verdict] for verdict in FAULTS)
        self.cover = _mean([f.verdict == "covers" for f in findings if f.verdict in ANSWERED])
        self.width = np.exp(_mean([np.log(f.width) for f in findings if f.width > 0]))
        thin = [finding.verdict for finding in findings if THIN in finding.rows]
        self.stopped = thin.count("stopped") / max(len(thin), 1)

    @property
    def passes(self):
        # A short run may have no width to compare.
        if self.width > MOST_WIDTH or self.stopped > MOST_STOPPED:
            return False
        return self.faults <= self.count // ANSWERS_FOR_A_FAULT and self.cover >= LEAST_COVER

    def __str__(self):
        return (
            f"{self.count} answers: {self.faults} faults, cover {self.cover:.2f}, "
            f"width {self.width:.2f} of weighting's, {self.stopped:.0%} of the thin ones stopped; "
            f"{dict(self.verdicts.most_common())}"
        )


def by_row(findings):
    lines = [f"{'Row':30} Answers Faults Fair stops  Cover  Width"]
    for name in ROWS:
        tally = Tally([finding for finding in findings if name in finding.rows])
        stops = tally.verdicts["stopped"] + tally.verdicts["deferred"]
        if tally.count:
            counts = f"{tally.count:7} {tally.faults:6} {stops:10}"
            lines.append(f"{name:30} {counts} {tally.cover:6.2f} {tally.width:6.2f}")
    return "\n".join(lines)


def _mean(values):
    return np.mean(values) if values else np.nan
