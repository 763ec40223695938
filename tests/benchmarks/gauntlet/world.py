"""The people whom the studies are about. Their `marker` is costly, and so is their `scan`."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

POPULATION, SITES = 400_000, 30
# Some steps of the ratings lie close to the asked quantiles, where ties are hardest.
RATING_CUTS = ndtri([0.1, 0.28, 0.52, 0.78])


@dataclass(frozen=True)
class World:
    marker: str  # "binary", "number" or "rating"
    prevalence: float = 0.25  # of a binary marker


@dataclass
class Noise:
    """Random numbers, of which a share of the variance is common to the rows of a cluster.

    The share leaves a single row's distribution alone, so one truth serves every sample.
    """

    rng: np.random.Generator
    clusters: np.ndarray
    share: float = 0.0

    def normal(self):
        common = self.rng.normal(size=self.clusters.max() + 1)[self.clusters]
        separate = self.rng.normal(size=len(self.clusters))
        return np.sqrt(self.share) * common + np.sqrt(1 - self.share) * separate

    def uniform(self):
        return ndtr(self.normal())

    def integers(self, count):
        return (count * self.uniform()).astype(int)

    def happens(self, probability):
        return 1 * (self.uniform() < probability)


def people(world, traits, outcomes):
    """A complete table. `traits` is the noise of what a person is, `outcomes` of what befalls them.

    The marker's effects differ between the sexes, which a model of main effects misses.
    """
    site, day, male = traits.integers(SITES), traits.integers(700), traits.integers(2)
    age, score, surgery = traits.normal(), traits.normal(), traits.happens(0.2)
    drug = traits.happens(expit(0.8 * age))
    level = 0.3 * age + 0.7 * score + 0.9 * (site % 2) + 1.3 * (day > 525) + 1.2 * surgery
    level = (level + 0.4 * drug + traits.normal() - 1.215) / 1.55

    if world.marker == "binary":
        marker = 1.0 * (level > ndtri(1 - world.prevalence))
    elif world.marker == "rating":
        marker = 1.0 + np.digitize(level, RATING_CUTS)
    else:
        marker = np.exp(0.6 * level).round(2)
    dose = marker if world.marker == "binary" else 0.5 * level
    push = dose * (1.5 - 2.0 * male)

    scan = traits.happens(expit(-0.8 + 1.2 * dose + 0.4 * age))
    treated = outcomes.happens(expit(-0.4 + 1.2 * dose + 0.5 * age))
    time = -np.log(outcomes.uniform()) / (0.03 * np.exp(push + 0.3 * age))
    censoring = 2 + 8 * outcomes.uniform()
    frailty = np.exp(0.4 * outcomes.normal())
    table = pd.DataFrame(
        {
            "age": (55 + 12 * age).round(1),
            "male": male,
            "site": np.array([f"S{number:02}" for number in range(SITES)])[site],
            "day": day,
            "score": (50 + 10 * score).round(1),
            "surgery": np.where(surgery, "yes", "no"),
            "ward": np.where(traits.happens(0.04), "icu", "other"),
            "smoker": np.where(traits.happens(expit(0.8 + 0.7 * level)), "yes", "no"),
            "screen": np.where(level + 0.5 * traits.normal() > 1, "pos", "neg"),
            "first": 1.0 * (level + 0.4 * traits.normal() > 0.5),
            "worried": traits.happens(expit(-0.5 + 1.5 * level)),
            "drug": drug,
            "treated": treated,
            "ill": outcomes.happens(expit(-2 + push + 0.4 * age)),
            "relapse": outcomes.happens(expit(-1 + 1.5 * dose + 0.6 * treated * (age - 1))),
            "sbp": (120 + 8 * push + 6 * age + 5 * outcomes.normal()).round(1),
            "pain": (10 - treated + 2 * dose + scan + age + 1.5 * outcomes.normal()).round(1),
            "visits": outcomes.rng.poisson(frailty * np.exp(0.2 + 0.4 * push + 0.2 * age)),
            "years": np.minimum(time, censoring).round(4).clip(0.0001),
            "died": 1 * (time < censoring),
            "scan": 1.0 * scan,
            "marker": marker,
        }
    )
    return table.assign(**_histories(table, dose, push, age, outcomes))


def _histories(table, dose, push, age, outcomes):
    """The other ways in which times to events are recorded."""
    # The hazard rises with time, and those with a higher marker join later.
    entry = np.maximum(1 + 1.5 * dose + 2 * outcomes.normal(), 0).round(2)
    hazard = -np.log(outcomes.uniform()) / (0.02 * np.exp(push))
    onset, lost = np.log(np.exp(0.2 * entry) + 0.2 * hazard) / 0.2, entry + 6 * outcomes.uniform()
    other_cause = -np.log(outcomes.uniform()) / (0.1 * np.exp(0.5 * age))
    own_cause = np.where(table["died"] == 1, "cancer", "alive")
    enrolled = pd.Timestamp("2010-01-01") + pd.to_timedelta(table["day"], "D")
    days = np.ceil(365 * table["years"])
    return {
        "entry": entry,
        "exit": (np.minimum(onset, lost) + 0.001).round(3),
        "onset": 1 * (onset < lost),
        "followed": np.minimum(table["years"], other_cause).round(4).clip(0.0001),
        "end": np.where(other_cause < table["years"], "other", own_cause),
        "visit": np.ceil(table["years"] / 2),
        "enrolled": enrolled,
        "last_seen": enrolled + pd.to_timedelta(days, "D"),
        "days": days,
        "falls": outcomes.rng.poisson(0.2 * table["years"] * np.exp(0.4 * push)),
        # One period for each person, which a sample may split.
        "start": 0.0,
        "stop": table["years"],
        "event": table["died"],
    }


def independent_people(world, rng, size):
    noise = Noise(rng, np.arange(size))
    return people(world, noise, noise)


@cache
def population(world):
    return independent_people(world, np.random.default_rng(2026), POPULATION)
