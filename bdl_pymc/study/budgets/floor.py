"""The floor that no budget gets below.

The *floor* is what stays unknown after endless new cases, if their cells do not identify the aim.
Endless cases fix the probabilities phi(theta) of the outcomes on offer, and nothing else. The
posterior then lies on the ridge where phi has its true value. Each of a few draws serves as the
truth, and its nearest draws in phi are moved onto its ridge by a local linear regression:

    root(theta') = root(theta) - (root(phi(theta)) - root(phi(truth))) B

The floor is the mean loss, or width, over those ridges. Shapes: S draws, F entries, Q queries.

References
----------
Gustafson (2015). Bayesian Inference for Partially Identified Models, chapter 2.
Beaumont, Zhang and Balding (2002), "Approximate Bayesian computation in population genetics",
Genetics 162.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bdl_pymc.buying.forecast import Curve
from bdl_pymc.buying.goal import Goal
from bdl_pymc.buying.problem import Problem, is_unsettled, on_offer
from bdl_pymc.errors import listing
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.summary import interval_width
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.program import compile_cases
from bdl_pymc.propagation.sweeps import SMALLEST_ENTRY
from bdl_pymc.questions.identification import Identification
from bdl_pymc.questions.question import Question

_TRUTHS = 40  # ridges over which the floor is averaged
_NEAREST = 0.25  # the share of the draws in each regression
_DRAWS_A_SLOPE = 10  # but no fewer than this for each of its slopes
_MOST_OUTCOMES = 2_000  # many times the largest rank


@dataclass(frozen=True)
class Floor:
    """What endless new cases would leave, in the goal's own measure."""

    level: float
    mcse: float
    remedies: list[str]  # variables of which each, if it were for sale, would remove the floor

    @classmethod
    def of(
        cls, posterior: Posterior, problem: Problem, queries: Sequence[Question], goal: Goal
    ) -> "Floor":
        offer, names = on_offer(problem), problem.net.variables
        # A cell bought beside one that is not for sale tells what no new case can.
        has_unsold_cells = (problem.cases.codes[:, ~offer[0]] >= 0).any(axis=1)
        cohort_tells_more = problem.for_sale[has_unsold_cells].any()
        if cohort_tells_more or not offer.any() or not is_unsettled(problem, queries, offer):
            return cls(0.0, 0.0, [])
        found = goal.measure(floor_of(posterior, problem, queries))
        remedies = [
            name
            for name, column in zip(names, np.eye(len(names), dtype=bool), strict=True)
            if not offer[0, column] and not is_unsettled(problem, queries, offer | column)
        ]
        return cls(float(found.values[0]), float(found.errors[0]), remedies)

    def verdict(self, goal: Goal, problem: Problem) -> str:
        withheld = np.array(problem.net.variables)[np.isinf(problem.costs)]
        which = " or ".join(self.remedies) or f"several of {listing(withheld)}"
        return (
            f"The goal of {goal} is out of reach. The cells on offer cannot identify the aim, so "
            f"endless new cases leave a floor of about {self.level:.2g} (MCSE {self.mcse:.1g}). "
            f"Measuring {which} in some cases would lower it: give that a "
            "price in `costs`."
        )


def floor_of(posterior: Posterior, problem: Problem, queries: Sequence[Question]) -> Curve:
    """The loss and each query's width (1, 1 + Q), for a problem that `is_unsettled` on offer."""
    net, roots = posterior.net, np.sqrt(posterior.draws)
    identification = Identification(net, on_offer(problem))
    known = _identified_coordinates(posterior, identification)
    count = max(int(_NEAREST * len(roots)), _DRAWS_A_SLOPE * known.shape[1])
    found = []
    for truth in np.linspace(0, len(roots) - 1, _TRUTHS).astype(int):
        offsets = known - known[truth]
        near = np.sort(np.argsort((offsets**2).sum(axis=1))[:count])
        design = np.column_stack([np.ones(len(near)), offsets[near]])
        slopes = np.linalg.lstsq(design, roots[near])[0][1:]
        moved = np.maximum((roots[near] - offsets[near] @ slopes) ** 2, SMALLEST_ENTRY)
        theta = np.where(net.free, net.layout.normalize(moved * net.allowed), net.centre)
        ridge = PlugIn(replace(posterior, theta=theta[None], hyperparameters=None))
        widths = [interval_width(ridge.draws(query)) for query in queries]
        found.append([problem.loss.estimate(ridge).mean, *widths])
    values, errors = np.mean(found, axis=0), np.std(found, axis=0, ddof=1) / np.sqrt(_TRUTHS)
    unsettled = identification.unsettled(queries)
    has_floor = [True, *(query in unsettled for query in queries)]
    return Curve(np.where(has_floor, values, 0)[None], np.where(has_floor, errors, 0)[None])


def _identified_coordinates(posterior: Posterior, identification: Identification) -> np.ndarray:
    """Find the leading principal components (S, rank) of root(phi), each with unit variance."""
    assert identification.outcomes is not None
    outcomes = np.random.default_rng(0).permutation(identification.outcomes)[:_MOST_OUTCOMES]
    program = compile_cases(posterior.net.layout, outcomes)
    roots = np.exp(case_log_likelihoods(program, posterior.draws).T / 2)
    components = np.linalg.svd(roots - roots.mean(axis=0), full_matrices=False)[0]
    return components[:, : len(identification.span)] * np.sqrt(len(roots))
