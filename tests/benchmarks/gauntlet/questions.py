"""What is asked. The table gets each column that the text names."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.benchmarks.gauntlet import routes


@dataclass(frozen=True, eq=False)
class Question:
    name: str
    marker: str  # the kind, as in `World`
    text: str
    route: Callable
    where: str = ""  # the rows that the route is given
    roles: dict[str, str] = field(default_factory=dict)  # the cheap columns that may have gaps
    adjust: tuple[str, ...] = ()
    is_sparse: bool = False  # its cases are too few to be thinned further
    step: float = 0.0  # between its possible answers
    has_periods: bool = False  # its table has several rows for each subject's follow-up

    @property
    def words(self):
        """Every word that could be a column."""
        return [*re.findall(r"[a-z_]+", self.text), *self.adjust]


SHARE = Question("share", "binary", "P(marker=1)", routes.mean("marker"))
MEAN = Question("mean", "number", "mean(marker)", routes.mean("marker"))

QUESTIONS = [
    SHARE,
    MEAN,
    Question(
        "difference",
        "binary",
        "P(ill=1 | marker=1) - P(ill=1 | marker=0)",
        routes.difference("ill", "marker"),
        roles={"outcome": "ill"},
    ),
    Question(
        "small group",
        "number",
        "mean(marker | ward=icu)",
        routes.mean("marker"),
        where="ward == 'icu'",
        roles={"condition": "ward"},
        is_sparse=True,
    ),
    Question(
        "cut",
        "number",
        "P(marker >= 1.5 | age >= 55)",
        routes.mean("marker >= 1.5"),
        where="age >= 55",
        roles={"condition": "age"},
    ),
    Question("median", "number", "median(marker)", routes.quantile("marker", 0.5)),
    Question("tied median", "rating", "median(marker)", routes.quantile("marker", 0.5), step=1),
    Question(
        "tied quantile",
        "rating",
        "quantile(marker, 0.8 | male=1)",
        routes.quantile("marker", 0.8),
        where="male == 1",
        roles={"condition": "male"},
        step=1,
    ),
    Question(
        "odds",
        "binary",
        "logistic(ill=1 ~ marker + age + male)[marker]",
        routes.regression("logistic", "ill", "marker", "age", "male"),
        roles={"confounder": "age", "outcome": "ill"},
    ),
    Question(
        "interaction",
        "binary",
        "linear(sbp ~ marker * male + age)[marker:male]",
        routes.regression("linear", "sbp", "marker * male", "marker", "male", "age"),
        roles={"interaction": "male", "outcome": "sbp"},
    ),
    Question(
        "slope",
        "number",
        "linear(sbp ~ log(marker) + age + male)[log(marker)]",
        routes.regression("linear", "sbp", "log(marker)", "age", "male"),
        roles={"confounder": "age", "outcome": "sbp"},
    ),
    Question(
        "rate",
        "binary",
        "poisson(visits ~ marker + age)[marker]",
        routes.regression("poisson", "visits", "marker", "age"),
        roles={"confounder": "age", "outcome": "visits"},
    ),
    Question(
        "costly outcome",
        "number",
        "linear(marker ~ drug + age)[drug]",
        routes.regression("linear", "marker", "drug", "age"),
        roles={"confounder": "age"},
    ),
    Question(
        "costly covariate",
        "binary",
        "logistic(relapse=1 ~ treated * age + marker)[treated:age]",
        routes.regression("logistic", "relapse", "treated * age", "treated", "age", "marker"),
        roles={"interaction": "age", "outcome": "relapse"},
    ),
    Question(
        "hazard",
        "number",
        "cox(years, died=1 ~ log(marker) + age)[log(marker)]",
        routes.hazard("log(marker)", "age"),
        roles={"confounder": "age", "outcome": "died"},
    ),
    Question(
        "hazard in women",
        "binary",
        "cox(years, died=1 ~ marker + age | male=0)[marker]",
        routes.hazard("marker", "age"),
        where="male == 0",
        roles={"confounder": "age", "condition": "male"},
    ),
    Question(
        "risk",
        "binary",
        "risk(years, died=1, 5 | marker=1)",
        routes.risk(5),
        where="marker == 1",
        roles={"outcome": "died"},
    ),
    Question(
        "late entry",
        "binary",
        "cox(entry, exit, onset=1 ~ marker + age)[marker]",
        routes.hazard("marker", "age", time="exit", event="onset", entry="entry"),
        roles={"confounder": "age"},
    ),
    Question(
        "risk with late entry",
        "binary",
        "risk(entry, exit, onset=1, 5 | marker=0)",
        routes.risk(5, "exit", "onset", "entry"),
        where="marker == 0",
    ),
    Question(
        "periods",
        "binary",
        "cox(start, stop, event=1 ~ marker + age)[marker]",
        routes.hazard("marker", "age", time="stop", event="event", entry="start"),
        has_periods=True,
    ),
    Question(
        "competing events",
        "binary",
        "risk(followed, end=cancer, 5, competing(end=other) | marker=1)",
        routes.risk(5, "followed", "end == 'cancer'", competing="end == 'other'"),
        where="marker == 1",
        roles={"outcome": "end"},
    ),
    Question(
        "tied times",
        "number",
        "cox(visit, died=1 ~ log(marker) + age | male=0)[log(marker)]",
        routes.hazard("log(marker)", "age", time="visit"),
        where="male == 0",
        roles={"confounder": "age", "outcome": "died"},
    ),
    Question(
        "dates and strata",
        "binary",
        "cox(last_seen - enrolled, died=1 ~ age + marker + strata(male))[age]",
        routes.hazard("age", "marker", time="days", strata="male"),
        roles={"confounder": "male", "outcome": "died"},
    ),
    Question(
        "costly event",
        "binary",
        "cox(years, marker=1 ~ drug + age)[drug]",
        routes.hazard("drug", "age", event="marker"),
        roles={"confounder": "age"},
    ),
    Question(
        "offset",
        "number",
        "poisson(falls ~ log(marker + 1) + offset(log(years)))[log(marker + 1)]",
        routes.rate("falls", "years", "log(marker + 1)"),
        roles={"outcome": "falls"},
    ),
    Question(
        "do, costly exposure",
        "binary",
        "P(ill=1 | do(marker=1)) - P(ill=1 | do(marker=0))",
        routes.effect("logistic", "ill", "marker", "age", "male"),
        roles={"confounder": "age", "outcome": "ill"},
        adjust=("age", "male"),
    ),
    Question(
        "do, costly confounder",
        "binary",
        "mean(pain | do(treated=1)) - mean(pain | do(treated=0))",
        routes.effect("linear", "pain", "treated", "marker", "age"),
        roles={"confounder": "age", "outcome": "pain"},
        adjust=("marker", "age"),
    ),
    Question(
        "do, costly outcome",
        "number",
        "mean(marker | do(drug=1)) - mean(marker | do(drug=0))",
        routes.effect("linear", "marker", "drug", "age"),
        roles={"confounder": "age"},
        adjust=("age",),
    ),
    Question(
        "two costly, difference",
        "binary",
        "P(scan=1 | marker=1) - P(scan=1 | marker=0)",
        routes.difference("scan", "marker"),
    ),
    Question(
        "two costly, slope",
        "number",
        "linear(pain ~ scan + marker + age)[scan]",
        routes.regression("linear", "pain", "scan", "marker", "age"),
        roles={"confounder": "age", "outcome": "pain"},
    ),
]

# Every study is also asked the plainest question about its marker.
PLAINEST = {"binary": SHARE, "number": MEAN, "rating": MEAN}
