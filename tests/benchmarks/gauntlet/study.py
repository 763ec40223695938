"""From a recipe to the table that a user would hold, and the options that they would give."""

import numpy as np
import pandas as pd

from tests.benchmarks.gauntlet import gaps
from tests.benchmarks.gauntlet.results import exact

EVENTS = ("died", "onset", "ill")


class Study:
    """
    Attributes
    ----------
    whole
        The cohort with nothing hidden.
    chances, is_tested
        By costly column, each case's true chance of a result before any plan, and who has one.
    reports
        By costly column, what a test of each case would report.
    table, options
        What the product is given.
    """

    def __init__(self, recipe):
        self.recipe = recipe
        self.rng = np.random.default_rng([2027, recipe.seed])
        self.whole = recipe.sample.draw(recipe.world, self.rng, recipe.size)
        self.costly = ["marker", "scan"] if "scan" in recipe.question.words else ["marker"]
        self.pilot_size = max(recipe.size // 10, 60)  # before a protocol

        self.units = self.whole.index.to_series()  # that are tested whole
        if recipe.sample.is_per_cluster:
            self.units = self.whole[recipe.sample.columns["cluster_column"]]
        self.applies = np.ones(recipe.size, bool)
        if recipe.results.applies:
            self.applies = self.whole.eval(recipe.results.where).to_numpy()

        # Gaps come first, since a choice by a value that was later lost would not be ignorable.
        known = self._with_gaps()
        self.chances, self.is_tested = self._tests(known)
        self.reports = self.whole[self.costly].apply(exact, study=self)
        self.reports["marker"] = recipe.results.cells(self.whole["marker"], self)
        self.reports.loc[~self.applies, "marker"] = None
        self.table = self._written(known)
        self.reports.index = self.table.index
        self.options = self._options()

    def _happens(self, chances):
        units, labels = pd.factorize(self.units)
        return self.rng.random(len(labels))[units] < chances

    def _with_gaps(self):
        recipe, known = self.recipe, self.whole.copy()
        if recipe.gap_column:
            chances = gaps.chances(known, recipe.gap_share, recipe.gap_cause)
            is_lost = self.rng.random(recipe.size) < chances
            known[recipe.gap_column] = known[recipe.gap_column].mask(is_lost)
        if recipe.choice.is_costly:
            known[recipe.choice.column] = known[recipe.choice.column].where(self._happens(0.15))
        return known

    @property
    def _event(self):
        recipe = self.recipe
        if recipe.choice.is_nested or recipe.question.has_periods:
            return "died"
        return next(word for word in [*recipe.question.words, "ill"] if word in EVENTS)

    def _chances_of_marker(self, known):
        recipe, choice = self.recipe, self.recipe.choice
        if choice.is_nested:
            return _nested_chances(known)
        usual = 0.1
        if choice.then and not recipe.is_thin:
            usual = 0.04
        elif choice.is_costly:
            usual = 0.16
        favoured = f"{self._event} == 1" if choice.is_by_outcome else choice.favoured
        if not favoured:
            return np.full(recipe.size, usual)
        return np.where(known.eval(favoured, engine="python"), self.rng.choice([1, 0.7]), usual)

    def _tests(self, known):
        chances, is_tested = pd.DataFrame(), pd.DataFrame()
        if self.recipe.choice.then == "protocol":
            # The rows are in random order, so the pilot is a random sample.
            chances["marker"] = np.full(len(known), self.pilot_size / len(known))
            is_tested["marker"] = (known.index < self.pilot_size) & self.applies
        else:
            chances["marker"] = self._chances_of_marker(known)
            is_tested["marker"] = self._happens(chances["marker"]) & self.applies
        if "scan" in self.costly:
            # The scan comes with the marker, or more often after a high one.
            is_high = known["marker"] >= 1
            onward = np.where(is_high, 0.9, 0.5) if self.rng.random() < 0.6 else 1.0
            chances["scan"] = chances["marker"] * onward
            is_tested["scan"] = is_tested["marker"] & self._happens(onward)
        return chances, is_tested

    def _written(self, known):
        recipe, chooser = self.recipe, self.recipe.choice.column
        wanted = ["age", "male", *recipe.question.words, recipe.gap_cause, chooser]
        wanted += recipe.sample.columns.values()
        if recipe.choice.is_nested:
            wanted += ["years", "died"]
        elif recipe.choice.is_by_outcome and not recipe.question.has_periods:
            wanted.append(self._event)
        if recipe.results.applies:
            wanted.append(recipe.results.applies[0])
        cheap = [name for name in known if name in wanted and name not in self.costly]
        table = known[cheap].join(self.reports.where(self.is_tested))
        if recipe.writing.cells:
            table[chooser] = recipe.writing.cells(table[chooser], self)
        table = table.rename(columns={chooser: recipe.heading}, index="P{:04}".format)
        return table.rename_axis("id")

    def _options(self):
        recipe, priced = self.recipe, list(self.costly)
        if recipe.choice.is_costly:
            priced.append(recipe.choice.column)
        options = {"costs": dict.fromkeys(priced, 1), **recipe.sample.columns}
        if recipe.choice.then != "protocol":
            options["new_cases"] = False
        if recipe.question.adjust:
            options["adjust"] = list(recipe.question.adjust)
        if recipe.sample.is_per_cluster:
            options["per_cluster"] = priced
        if recipe.results.applies:
            options["applies"] = {"marker": "=".join(recipe.results.applies)}
        if recipe.writing.option:
            options |= recipe.writing.option(recipe.heading)
        return options


def _nested_chances(known):
    """Of being a death, or the one control that is drawn for some death (Samuelsen 1997)."""
    years, is_case = known["years"].to_numpy(), (known["died"] == 1).to_numpy()
    deaths = np.sort(years[is_case])
    at_risk = len(years) - np.searchsorted(np.sort(years), deaths)
    passed_over = np.append(1, np.cumprod(1 - 1 / np.maximum(at_risk - 1, 1)))
    chances = 1 - passed_over[np.searchsorted(deaths, years, "right")]
    return np.where(is_case, 1, np.maximum(chances, 0.02))
