"""A study with its draws, as plain arrays. Shapes: N cases, V variables, S draws and F entries."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.data.cases import Cases
from bdl_pymc.data.covariates import levels_of, positions_in
from bdl_pymc.data.scales import Numbers
from bdl_pymc.data.units import numbers_spelled
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import CaseTables, Evidence, evidence_at
from bdl_pymc.posterior.missing import Summariser, cell_summaries
from bdl_pymc.propagation.inference import case_log_likelihoods, family_probabilities, impute
from bdl_pymc.propagation.program import compile_cases, wanting
from bdl_pymc.validation import generator

LABELLING = "labelling"  # the setting that says how a hidden variable's states were aligned
DRAWN_CELLS = "drawn_cells"  # the setting that says that the evidence is a model's draws of cells


@dataclass(frozen=True, eq=False)
class Posterior:
    """A study with draws of its tables: what a trace holds, as plain arrays."""

    net: BeliefNet
    cases: Cases
    theta: np.ndarray  # (chain, draw, F)
    method: str = "gibbs"
    sample_stats: xr.Dataset | None = None  # for a sampler that ran through PyMC
    settings: Mapping[str, Any] = field(default_factory=dict)  # to keep in the trace
    hyperparameters: np.ndarray | None = None  # (chain, draw, H), if the sampler gave them
    seed: int | None = None  # for whatever is random in its answers
    variables: xr.Dataset | None = None  # the trace's whole posterior group, a user's own included
    evidence: Evidence = field(default_factory=dict)  # how a user's model bears on the cells

    def __post_init__(self) -> None:
        object.__setattr__(self, "net", self.net.for_cases(self.cases.covariates))

    @classmethod
    def of_states(cls, net: BeliefNet, cases: Cases, states: np.ndarray, **more: Any) -> Self:
        """Make a posterior from chains of states (chain, draw, F + H)."""
        theta, values = np.split(states, [net.layout.size], axis=-1)
        return cls(net, cases, np.ascontiguousarray(theta), hyperparameters=values, **more)

    @property
    def states(self) -> np.ndarray:
        """The `parameters`, as all that is needed to complete the cases or to go on with a chain.

        That is untrue where there is evidence, so whatever does not allow for it is stopped here.
        """
        self.refuse_evidence()
        return self.parameters

    def refuse_evidence(self) -> None:
        if self.evidence:
            names = listing(
                dict.fromkeys(name for variables in self.evidence for name in variables)
            )
            raise BDLError(
                f"This would ignore what the rest of your PyMC model says of {names}. Questions of "
                "the tables, `missing_cells`, `impute`, rankings and plans allow for it. If the "
                "model says nothing of the cells, show that with `attach(..., model=model)`."
            )

    @cached_property
    def parameters(self) -> np.ndarray:
        """The draws with their hyperparameters (S, F + H), or (S, F) if none were kept."""
        if self.hyperparameters is None:
            return self.draws
        return np.hstack([self.draws, np.concatenate(self.hyperparameters)])

    @property
    def draws(self) -> np.ndarray:
        """The draws of the tables (S, F), one chain after another."""
        return self.theta.reshape(-1, self.theta.shape[-1])

    @property
    def prior_description(self) -> str:
        """The prior of these draws, in words."""
        return describe_prior(self.net, self.method)

    @property
    def notes(self) -> list[str]:
        """What was done to the draws, to be said wherever they are summarised."""
        return [self.settings[LABELLING]] if LABELLING in self.settings else []

    @cached_property
    def mean(self) -> np.ndarray:
        return self.draws.mean(axis=0)

    @cached_property
    def family_probabilities(self) -> np.ndarray:
        return family_probabilities(self.net.layout, self.draws)

    def positions(self, column: str) -> np.ndarray:
        """Give each case's state of a variable, or level of a covariate (N,), with -1 for a gap."""
        if self.cases.covariates is not None and column in self.cases.covariates:
            cells = self.cases.covariates[column]
            return positions_in(levels_of(cells), cells)
        return self.cases.codes[:, self.net.index(column)]

    def numbers(self, column: str) -> np.ndarray:
        """Give each case's value of a column as a number (N,), with NaN for a gap."""
        if not self.net.is_number(column):
            return np.append(self.numbers_of_states(column), np.nan)[self.positions(column)]
        held = self.cases.numbers if column in self.net.states else self.cases.covariates
        assert held is not None
        return held[column].to_numpy()

    def numbers_of_states(self, column: str) -> np.ndarray:
        """Give the number that each state spells, or the mean of the numbers seen in each bin."""
        states = self.net.values_of(column)
        if not isinstance(states, Numbers):
            return np.array(numbers_spelled(states), dtype=float)
        means = pd.Series(self.numbers(column)).groupby(self.positions(column)).mean()
        return means.reindex(range(len(states))).fillna(pd.Series(states.middles)).to_numpy()

    def frame(self, codes: np.ndarray | None = None) -> pd.DataFrame:
        """The variables' cells, by default as they were seen, with any numbers that are kept."""
        frame = self.net.decode(self.cases.codes if codes is None else codes, self.cases.ids)
        if self.cases.numbers is not None:
            frame[list(self.cases.numbers)] = self.cases.numbers
        return frame

    def margin(self, variable: int) -> np.ndarray:
        """The probability (S, K) of each of a variable's states under each draw."""
        layout = self.net.layout
        by_row = self.family_probabilities[:, layout.table(variable)]
        return by_row.reshape(len(by_row), -1, layout.cards[variable]).sum(axis=1)

    def log_likelihoods(self, codes: np.ndarray) -> np.ndarray:
        """log p(observed cells) for each of some cases (N, V) and each draw, as (N, S)."""
        return case_log_likelihoods(compile_cases(self.net.layout, codes), self.draws)

    def cell_summaries(self, cases: Cases, summarise: Summariser, evidence: Evidence) -> np.ndarray:
        """Summarise p(cell = state | its case) for each state of each WANTED cell, case by case."""
        return cell_summaries(self.net, self.parameters, cases, summarise, evidence)

    def completed(self, draws: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The cases (N, V) with every gap filled, under each of some draws."""
        net, cases = self.net, self.cases
        tables = CaseTables(net, wanting(cases.codes), cases.covariates, self.evidence)
        program = compile_cases(tables.layout, tables.codes, cases.ids)
        for draw in draws:
            theta = tables.tables(self.parameters[[draw]], evidence_at(self.evidence, [draw]))
            yield impute(program, tables.codes, theta[0], rng)

    def picked(self, draws: np.ndarray, cases: Cases) -> "Posterior":
        """Some of the draws as one chain, beside some cases."""
        return Posterior(self.net, cases, self.draws[None, draws])

    def generator(self, random_seed: Any) -> np.random.Generator:
        """Make a generator. With no seed the last draw is one, so a trace gives one result."""
        if random_seed is not None:
            return generator(random_seed)
        if self.seed is not None:
            return generator(self.seed)
        return generator(np.ascontiguousarray(self.draws[-1]).view(np.uint64))

    def spaced_draws(self, count: int) -> np.ndarray:
        """Pick some of the draws (count, F), as far apart as they can be."""
        return self.draws[self.spaced(count)]

    def spaced_states(self, count: int) -> np.ndarray:
        """Pick some of the draws with their hyperparameters, as far apart as they can be."""
        return self.states[self.spaced(count)]

    def spaced(self, count: int) -> np.ndarray:
        """Pick the places (count,) of some draws that are as far apart as they can be."""
        return ((np.arange(count) + 0.5) * len(self.draws) / count).astype(int)


def describe_prior(net: BeliefNet, method: str) -> str:
    # An attached trace's tables may have had any prior; the net's counts need not be it.
    return "that of your own PyMC model" if method == "attached" else net.prior_description
