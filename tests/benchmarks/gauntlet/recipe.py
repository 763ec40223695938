"""Which rows a seed crosses. This draws no cases, so seeds can be searched quickly."""

import numpy as np

from tests.benchmarks.gauntlet import gaps
from tests.benchmarks.gauntlet.choices import CHOICES
from tests.benchmarks.gauntlet.questions import PLAINEST, QUESTIONS
from tests.benchmarks.gauntlet.results import RESULTS
from tests.benchmarks.gauntlet.samples import PERIODS, SAMPLES
from tests.benchmarks.gauntlet.world import World

VARIANTS = [(choice, writing) for choice in CHOICES for writing in choice.writings]
THIN, LATE, CAUSED = "thin", "asked after the fit", "gaps by another column"
TABLES = [QUESTIONS, CHOICES, [writing for _, writing in VARIANTS], SAMPLES, RESULTS, gaps.GAPS]
ROWS = [
    *(row.name for table in TABLES for row in table if row.name),
    PERIODS.name,
    CAUSED,
    LATE,
    THIN,
]


class Recipe:
    def __init__(self, seed):
        self.seed = seed
        rng = np.random.default_rng([2026, seed])
        self.choice, self.writing = VARIANTS[seed % len(VARIANTS)]
        possible = [each for each in QUESTIONS if PERIODS.fits(self) or not each.has_periods]
        self.question = possible[rng.integers(len(possible))]

        # The study is set up for the first question. `adjust` can be given only then.
        plainest = PLAINEST[self.question.marker]
        self.asked = list(dict.fromkeys([self.question, plainest]))
        self.is_late = rng.random() < 0.25 and len(self.asked) > 1 and not self.question.adjust
        if self.is_late:
            self.asked.reverse()

        self.is_thin = rng.random() < 0.25 and not self.choice.is_costly
        self.size = 300 if self.is_thin else 4000
        is_rare = rng.random() < 0.5 and self.is_thin and self.question.marker == "binary"
        self.world = World(self.question.marker, 0.06 if is_rare else 0.25)

        self.sample = PERIODS if self.question.has_periods else self._one_of(SAMPLES, rng)
        self.results = self._one_of(RESULTS, rng)
        self.gaps = self._one_of(gaps.GAPS, rng)
        self.gap_column = self.gaps.column_for(self.question)
        self.gap_share = rng.choice(self.gaps.shares)
        is_caused = rng.random() < 0.5 and self.gaps.role
        self.gap_cause = gaps.cause_of(self.question, self.gap_column) if is_caused else ""

    def _one_of(self, table, rng):
        """A row that makes sense with those already taken."""
        frequencies = np.array([row.frequency * row.fits(self) for row in table])
        return table[rng.choice(len(table), p=frequencies / frequencies.sum())]

    def text_of(self, question):
        """A subject's rows are separate spells, unless the question has a time of entry."""
        if self.sample.is_per_cluster and not {"entry", "start"} & set(question.words):
            return question.text.replace("cox(", "cox(0, ").replace("risk(", "risk(0, ")
        return question.text

    @property
    def heading(self):
        """Of the column that chose, as it is written."""
        return self.writing.heading or self.choice.column

    @property
    def conditions(self):
        """The names of its rows, but for the question's."""
        rows = [self.choice, self.writing, self.sample, self.results, self.gaps]
        flags = {CAUSED: self.gap_cause, LATE: self.is_late, THIN: self.is_thin}
        return [row.name for row in rows if row.name] + [name for name in flags if flags[name]]

    def __str__(self):
        usual = {table[0].name for table in (SAMPLES, RESULTS, gaps.GAPS)}
        notes = [name for name in self.conditions if name not in usual]
        if self.gap_column:
            notes.append(f"{self.gap_share:.0%} of {self.gap_column} empty")
        return f"{self.seed}, by {', '.join(notes)}"
