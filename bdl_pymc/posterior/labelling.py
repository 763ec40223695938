"""One labelling for the states of a hidden variable.

If no case shows a variable, and the prior treats its states alike, the posterior has a copy of each
mode for every way to name them. Each draw is renamed by the order that maximises

    sum over k of  profile[order[k]] . template[k]

A state's profile is the distribution of the variable's children given that state. The template
marks the children's states of the same name. Where names do not match, it is the mean profile of
the aligned draws, sorted so that later states go with later states of the children.

Only renamings that leave the prior as it is are tried. One is an `order` (K,): the new state k is
the old state order[k]. It moves the variable's own columns and its children's rows. Variables whose
tables are tied can only be renamed together.

Shapes: S draws, K hidden states, and D states of all the children together.

References
----------
Stephens (2000), "Dealing with label switching in mixture models", JRSS B 62.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bdl_pymc.data.labels import evident_positive, find_state
from bdl_pymc.errors import listing, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import LABELLING, Posterior
from bdl_pymc.propagation.layout import with_ancestors

_TEMPLATE_ROUNDS = 4  # each averages the draws as the last one aligned them
# Two classes' distance, in its own standard deviations. Sorting alone gives from 1.3 to about 2.
_LEAST_SEPARATION = 2.5
_SETTLED = 0.9  # a chain with this share of its draws in one labelling has settled there


def hidden_variables(net: BeliefNet, codes: np.ndarray) -> np.ndarray:
    """A mask (V,) of the variables that no case shows, but that cause some that cases do."""
    seen = (codes >= 0).any(axis=0)
    if net.graph:  # no variable has children of its own, by which to align its states
        return np.zeros_like(seen)
    return with_ancestors(net.layout, seen) & ~seen


class Labelling:
    """The rule for one study. `hidden` (V,) replaces its `hidden_variables`, until one is seen."""

    def __init__(self, net: BeliefNet, codes: np.ndarray, hidden: np.ndarray | None = None) -> None:
        seen = (codes >= 0).any(axis=0)
        hidden = hidden_variables(net, codes) if hidden is None else hidden & ~seen
        self.rules: list[_Rule] = []  # for the variables whose states are interchangeable
        self._others: list[_Rule] = []
        if not hidden.any():
            return
        for symmetry in symmetries(net, ~seen):
            rule = _Rule(symmetry, with_ancestors(net.layout, seen))
            if rule.indicators and any(hidden[net.index(name)] for name in symmetry.variables):
                if len(symmetry.rivals):
                    self.rules.append(rule)
                else:
                    self._others.append(rule)

    def align(self, states: np.ndarray) -> np.ndarray:
        """Put draws (S, F), or (S, F + H) with their hyperparameters, in one labelling."""
        for rule in self.rules:
            states = rule.align(states)
        return states


def aligned(posterior: Posterior, hidden: np.ndarray | None = None) -> Posterior:
    """Put all the draws in one labelling, if any states are interchangeable."""
    labelling = Labelling(posterior.net, posterior.cases.codes, hidden)
    if not labelling.rules:
        return posterior
    has_values = posterior.hyperparameters is not None
    states = labelling.align(posterior.states if has_values else posterior.draws)
    chains = states.reshape(*posterior.theta.shape[:2], -1)
    theta, values = np.split(chains, [posterior.net.layout.size], axis=-1)
    settings = {**posterior.settings, LABELLING: " ".join(map(str, labelling.rules))}
    settings.pop("exact_expected_kl", None)  # it is that of all the labellings together
    return replace(
        posterior,
        theta=np.ascontiguousarray(theta),
        hyperparameters=values if has_values else None,
        settings=settings,
    )


def warn_about_labelling(posterior: Posterior) -> None:
    labelling = Labelling(posterior.net, posterior.cases.codes)
    if LABELLING in posterior.settings:
        applied, not_applied = labelling.rules, labelling._others
    else:
        applied, not_applied = [], labelling._others + labelling.rules
    for rule in applied:
        if pairs := rule.overlapping(posterior.draws):
            warn(
                f"The classes of {rule.name} overlap too much for their labels to mean anything "
                f"({listing(pairs, 3)}). Any difference between them may come from the alignment "
                "alone. Observe it in some cases, add an indicator, or give an informative prior."
            )
    for rule in not_applied:
        if rule.chains_disagree(posterior):
            warn(
                f"The chains have settled on different labellings of {rule.name} (label "
                "switching), so its table and its children's mix them. Give a prior that clearly "
                "separates its states, or use `fit` with one that treats them all alike."
            )


class _Rule:
    """How the states of one hidden variable get their names."""

    def __init__(self, symmetry: "Symmetry", informed: np.ndarray) -> None:
        self.symmetry, self.net, self.name = symmetry, symmetry.net, listing(symmetry.variables)
        children = [
            (parent, child)
            for parent, child in self.net.arcs
            if parent in symmetry.variables and child not in symmetry.variables
        ]
        # A child of which the cases say nothing would add only noise.
        self.indicators = [arc for arc in children if informed[self.net.index(arc[1])]] or children

    def __str__(self) -> str:
        children = listing((child for _, child in self.indicators), 3)
        if self._namesakes is None:
            return f"Aligned so that later states of {self.name} go with later ones of {children}."
        return f"Aligned so that each state of {self.name} goes with its namesake in {children}."

    def align(self, states: np.ndarray) -> np.ndarray:
        profiles = self._profiles(states)
        template = self._mean_profile(profiles) if self._namesakes is None else self._namesakes
        orders, chosen = np.unique(self._orders(profiles, template), axis=0, return_inverse=True)
        result = np.empty_like(states)
        for number, order in enumerate(orders):
            result[chosen == number] = self.symmetry.renamed(states[chosen == number], order)
        return result

    def overlapping(self, draws: np.ndarray) -> list[str]:
        """The pairs of states that aligned draws do not keep clearly apart."""
        profiles, names, pairs = self._profiles(draws), self.symmetry.states, []
        for first, second in self.symmetry.rivals:
            differences = profiles[:, first] - profiles[:, second]
            distance = differences @ differences.mean(axis=0)
            if distance.mean() < _LEAST_SEPARATION * distance.std():
                pairs.append(f"{names[first]} and {names[second]}")
        return pairs

    def chains_disagree(self, posterior: Posterior) -> bool:
        """Whether some chain's classes match the first chain's better under other names."""
        profiles = self._profiles(posterior.draws)
        first, *others = np.split(profiles, len(posterior.theta))
        template, unchanged = first.mean(axis=0), np.arange(profiles.shape[1])
        for chain in others:
            orders = _assignments(chain @ template.T)
            if (orders != unchanged).any(axis=1).mean() > _SETTLED:
                return True
        return False

    def _profiles(self, states: np.ndarray) -> np.ndarray:
        """Give the children's D probabilities (S, K, D), averaged over their other parents."""
        tables, parts = self.net.unflatten(states[:, : self.net.layout.size]), []
        for parent, child in self.indicators:
            table = np.moveaxis(tables[child], 1 + self.net.parents[child].index(parent), 1)
            parts.append(table.reshape(*table.shape[:2], -1, table.shape[-1]).mean(axis=2))
        return np.concatenate(parts, axis=-1)

    @cached_property
    def _namesakes(self) -> np.ndarray | None:
        """The template (K, D) by name, if that tells all rivals apart. "yes" matches "positive"."""
        ours, parts = self.symmetry.states, []
        for _, child in self.indicators:
            theirs = self.net.states[child]
            matches = [find_state(state, theirs) for state in ours]
            if None not in (evident_positive(ours), evident_positive(theirs)):
                matches = [0, 1] if evident_positive(ours) == evident_positive(theirs) else [1, 0]
            parts.append([[match == state for state in range(len(theirs))] for match in matches])
        template = np.hstack(parts).astype(float)
        first, second = self.symmetry.rivals.T
        return template if (template[first] != template[second]).any(axis=1).all() else None

    def _mean_profile(self, profiles: np.ndarray) -> np.ndarray:
        """The template (K, D) where names do not help."""
        template = profiles[-1]
        for _ in range(_TEMPLATE_ROUNDS):
            orders = self._orders(profiles, template)
            template = np.take_along_axis(profiles, orders[..., None], axis=1).mean(axis=0)
        sizes = [len(self.net.states[child]) for _, child in self.indicators]
        lateness = np.concatenate([np.linspace(0, 1, size) for size in sizes])
        ascending = np.outer(np.arange(len(template)), lateness)
        return template[self._orders(template[None], ascending)[0]]

    def _orders(self, profiles: np.ndarray, template: np.ndarray) -> np.ndarray:
        """The best renaming (S, K) of each draw, among those that keep the prior."""
        scores = profiles @ template.T
        if not self.symmetry.only_reverses:
            return _assignments(np.where(self.symmetry.swaps, scores, -np.inf))
        forward = np.arange(len(template))
        is_better = scores[:, forward[::-1], forward].sum(1) > scores[:, forward, forward].sum(1)
        return np.where(is_better[:, None], forward[::-1], forward)


def _assignments(scores: np.ndarray) -> np.ndarray:
    """Find the orders (S, K) with the largest totals of scores (S, old state, new state)."""
    return np.array([linear_sum_assignment(of_draw.T, maximize=True)[1] for of_draw in scores])


@dataclass(frozen=True, eq=False)
class Symmetry:
    net: BeliefNet
    variables: tuple[str, ...]  # renamed together; nearly always just one

    @property
    def states(self) -> tuple[str, ...]:
        return self.net.states[self.variables[0]]

    @cached_property
    def swaps(self) -> np.ndarray:
        """A mask (K, K) of the pairs of states that can trade places on their own."""
        count = len(self.states)
        block = np.arange(count)  # swaps chain, so each state is tried against one of each block
        for first, second in itertools.combinations(range(count), 2):
            if block[first] == first and block[second] == second:
                order = np.arange(count)
                order[[first, second]] = second, first
                if self.keeps_prior(order):
                    block[second] = first
        return block[:, None] == block

    @cached_property
    def only_reverses(self) -> bool:
        """Whether the states keep their neighbours, as a pooled table makes ordered ones do."""
        count = len(self.states)
        return self.swaps.sum() == count and self.keeps_prior(np.arange(count)[::-1])

    @cached_property
    def rivals(self) -> np.ndarray:
        """The pairs (any number, 2) of states that the prior cannot tell apart."""
        mirrored = np.eye(len(self.states), dtype=bool)[::-1]
        return np.argwhere(np.triu(mirrored if self.only_reverses else self.swaps, 1))

    def keeps_prior(self, order: np.ndarray) -> bool:
        counts = self.net.flat_prior
        return np.allclose(counts[self._entries(order)], counts, rtol=1e-9, atol=0) and all(
            self.net.specification[name].prior.relabelling(self._axes(name, order)) is not None
            for name in self.net.hyperparameter_places
        )

    def renamed(self, states: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Draws (S, F), or (S, F + H) with their hyperparameters, under the new names."""
        theta, values = np.split(states, [self.net.layout.size], axis=1)
        theta = theta[:, self._entries(order)]
        if not values.size:
            return theta
        values = values.copy()
        for name, places in self.net.hyperparameter_places.items():
            matrix = self.net.specification[name].prior.relabelling(self._axes(name, order))
            assert matrix is not None
            values[:, places] = values[:, places] @ matrix.T
        return np.hstack([theta, values])

    def _entries(self, order: np.ndarray) -> np.ndarray:
        """Give each entry (F,) the one whose value it takes under the new order."""
        tables = self.net.unflatten(np.arange(self.net.layout.size))
        for name in tables:
            for axis, axis_order in self._axes(name, order).items():
                tables[name] = tables[name].take(axis_order, axis)
        return self.net.flatten(tables)

    def _axes(self, table: str, order: np.ndarray) -> dict[int, np.ndarray]:
        members = self.net.specification[table].family.members
        return {axis: order for axis, member in enumerate(members) if member in self.variables}


def symmetries(net: BeliefNet, candidates: np.ndarray) -> list[Symmetry]:
    """List the sets of variables that ties bind together, and that are all `candidates`.

    `candidates` is a mask (V,). Children come before their parents.
    """
    layout, count = net.layout, len(net.variables)
    links = np.tile(np.arange(count), (2, 1))
    for name, variable in net.specification.items():
        if variable.prior.source is not None:
            families = [layout.family(net.index(table)) for table in (name, variable.prior.source)]
            links = np.hstack([links, families])
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), (count, count))
    labels = connected_components(graph, directed=False)[1]
    children_first = dict.fromkeys(labels[layout.order[::-1]])
    bound = [np.flatnonzero(labels == component) for component in children_first]
    return [
        Symmetry(net, tuple(net.variables[member] for member in members))
        for members in bound
        if candidates[members].all()
    ]
