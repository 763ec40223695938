"""Learning and scoring a net's arcs, and the support that resampled cases give to each.

Each bootstrap replicate learns from N cases drawn with replacement from the N given, and

    support = the share of replicates whose equivalence class joins the pair

References
----------
Friedman, Goldszmidt and Wyner (1999). Data analysis with Bayesian networks: a bootstrap
approach. UAI.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.display import as_html
from bdl_pymc.errors import listing, warn, whole_number
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.constraints import Arcs, Constraints, matrix_of, position
from bdl_pymc.posterior.feasibility import checked_net
from bdl_pymc.progress import progress
from bdl_pymc.structure.directions import Decided, decided_arcs
from bdl_pymc.structure.independence import equivalence_class
from bdl_pymc.structure.sample import Sample, net_of_columns
from bdl_pymc.structure.search import Learner, checked_options, fit_dag
from bdl_pymc.structure.structural_em import Fitted
from bdl_pymc.validation import generator


@dataclass(frozen=True, eq=False, repr=False)
class LearnedStructure:
    """A learned net and how it was found, as `learn_structure` returns it.

    Attributes
    ----------
    network
        Ready for `fit`, with the default prior. Its `tables` are estimates from the cases, and its
        `undecided` lists the arcs whose direction is a guess.
    score
        The network's score in nats; higher is better.
    history
        One row a round: score, arcs, and the count_tables and seconds spent so far.
    arcs
        One row an arc: parent, child and direction. That is "data" if every equivalent net shares
        it, and so does every nearby net that scores within 3 nats. It is "constraint" if it takes
        the required and forbidden arcs to settle it, and otherwise "undecided".
        After a bootstrap it also has the last four columns of `support`.
    support
        None without a bootstrap. One row for each pair that was ever joined: parent, child,
        learned (whether the network has the arc), support (the share of replicates that join the
        pair), its mcse, and the shares that decide the direction forward and backward.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> cases = pd.DataFrame({"A": ["no", "yes"] * 20, "B": ["no", "yes"] * 20})
    >>> bdl.learn_structure(cases, "chow_liu").arcs["direction"].tolist()
    ['undecided']
    """

    network: BeliefNet
    score: float
    history: pd.DataFrame
    arcs: pd.DataFrame
    support: pd.DataFrame | None

    def __repr__(self) -> str:
        undecided = (self.arcs["direction"] == "undecided").sum()
        return (
            f"<LearnedStructure: {len(self.network.variables)} variables, {len(self.arcs)} arcs "
            f"({undecided} of undecided direction), score {self.score:,.2f}>"
        )

    def _repr_html_(self) -> str:
        return as_html(self, self.arcs)


def learn_structure(
    cases: pd.DataFrame,
    method: str = "order",
    score: str = "bdeu",
    strength: float = 1.0,
    random_seed: Any = None,
    *,
    required: Arcs | None = None,
    forbidden: Arcs | None = None,
    max_parents: int | None = None,
    start: BeliefNet | Arcs | None = None,
    bootstrap: int = 0,
    prior_network: BeliefNet | None = None,
    k: int | None = None,
    measure: str | None = None,
    maximizer: str | None = None,
    stop: str | None = None,
    restarts: int | None = None,
    max_rounds: int = 30,
    significance: float | None = None,
    target: str | None = None,
    progressbar: bool = False,
) -> LearnedStructure:
    """Learn a belief net's arcs from a table of cases, which may have empty cells.

    Parameters
    ----------
    cases
        One column a variable. A categorical column declares its states.
    method
        "order", "sparse_candidate", "hill_climbing", "tabu", "best_first", "annealing", "pc",
        "chow_liu" or "naive_bayes".
    score
        "bdeu", "bic" (also called "mdl"), or "bde" with a `prior_network`.
    strength
        The number of cases that the score's prior is worth. A larger one gives more arcs.
    random_seed
        Makes the result repeatable.
    required
        The (parent, child) arcs that the net must have.
    forbidden
        The arcs that it must not have. Forbidding an arc leaves its reverse open.
    max_parents
        The most parents that a variable may have.
    start
        A net, or (parent, child) pairs, to search from. A net also gives its states and costs.
    bootstrap
        How many resamples to learn from again, to measure each arc's support.
    prior_network
        For "bde": a net whose known tables centre the prior.
    k
        Candidate parents for each variable: 10 in Sparse Candidate, and 16 in the order search.
    measure
        How Sparse Candidate picks them: "score" (the default), "shield" or "discrepancy".
    maximizer
        How it searches among them: "tabu" (the default), "hill_climbing", "best_first",
        "annealing", "order", "cluster_tree_heuristic", or the exact "components", "separator"
        and "cluster_tree".
    stop
        It stops when the "score" (the default) or the "candidates" are unchanged.
    restarts
        Random orders that each round of the order search starts from; 4 by default.
    max_rounds
        The most rounds of either search, or of structural EM.
    significance
        The level of the PC algorithm's tests; 0.01 by default.
    target
        For naive Bayes: the parent of all the other variables.
    progressbar
        Show progress on stderr.

    Returns
    -------
    LearnedStructure
        With `network`, `score`, `history`, `arcs` and `support`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> cases = pd.DataFrame({"A": ["no", "yes"] * 20, "B": ["no", "yes"] * 20})
    >>> learned = bdl.learn_structure(cases, "hill_climbing", forbidden=[("B", "A")])
    >>> learned.arcs
      parent child   direction
    0      A     B  constraint
    """
    options = checked_options(
        method,
        start=start,
        k=k,
        measure=measure,
        maximizer=maximizer,
        stop=stop,
        restarts=restarts,
        significance=significance,
        target=target,
    )
    replicates, rng = whole_number("bootstrap", bootstrap, 0), generator(random_seed)
    max_rounds = whole_number("max_rounds", max_rounds, 1)
    sample = Sample.of(net_of_columns(cases, prior_network, start), cases)
    scorer = sample.scorer(score, strength, prior_network)
    rules = Constraints.of(sample.names, required, forbidden, max_parents)
    if isinstance(start, BeliefNet):
        for variable in start.variables:
            position(sample.names, variable, "start")
    first = rules.first_dag(start.arcs if isinstance(start, BeliefNet) else start, sample.cards)
    fixed = rules.allowed & ~rules.allowed.T
    if method != "naive_bayes" and (constant := sample.constant()).any():
        names = listing(sorted(np.array(sample.names)[constant]))
        warn(f"No arc can be learned for a variable seen in fewer than two states: {names}.")
        varied = np.outer(~constant, ~constant)
        rules = replace(rules, allowed=rules.allowed & varied | matrix_of(first))

    learner = Learner(method, options, scorer, sample.cards, rules, first, max_rounds)
    with progress("Rounds, at most", max_rounds, progressbar) as advance:
        fitted, history = learner.run(sample.codes, rng, advance)
    _warn_if_inexact(fitted)
    if len(history) == max_rounds > 1 and history["score"].diff().iloc[-1] > 0:
        warn(f"The score was still rising after max_rounds={max_rounds}.")
    tables = np.split(fitted.theta, fitted.layout.table_start[1:-1])
    network, learned = sample.network(fitted.dag, tables), matrix_of(fitted.dag)
    decided = decided_arcs(fitted, sample.codes, sample.cards, scorer, rules, fixed)
    arcs, support = _arc_table(network, sample.names, decided), None
    undecided = arcs.loc[arcs["direction"] == "undecided", ["parent", "child"]]
    network = network.replace(undecided=undecided.to_numpy().tolist())
    if replicates:
        with progress("Bootstrap", replicates, progressbar) as advance:
            support = _bootstrap_support(
                learner, sample.codes, learned, fixed, replicates, rng, advance
            )
        arcs = arcs.merge(support.drop(columns="learned"), "left", ["parent", "child"])
    return LearnedStructure(network, fitted.score, history, arcs, support)


def score_structure(
    net: BeliefNet,
    cases: pd.DataFrame,
    score: str = "bdeu",
    strength: float = 1.0,
    *,
    prior_network: BeliefNet | None = None,
) -> float:
    """Score a net's arcs as `learn_structure` would.

    With empty cells, a Bayesian score is the Cheeseman-Stutz approximation.

    Parameters
    ----------
    net
        The net whose arcs are scored. Its own prior is not used.
    cases
        One row for each case, with empty cells where nothing is known.
    score
        "bdeu", "bic" (also called "mdl"), or "bde" with a `prior_network`.
    strength
        The number of cases that the score's prior is worth.
    prior_network
        For "bde", a net whose known tables centre the prior.

    Returns
    -------
    float
        The score in nats. Higher is better.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> cases = pd.DataFrame({"A": ["no", "yes"] * 20, "B": ["no", "yes"] * 20})
    >>> net = bdl.BeliefNet(dict.fromkeys("AB", ["no", "yes"]), {"B": ["A"]})
    >>> round(bdl.structure.score_structure(net, cases, "bic"), 2)  # -40 log 2 - 1.5 log 40
    -33.26
    """
    sample = Sample.of(checked_net(net), cases)
    scorer = sample.scorer(score, strength, prior_network)
    dag = Constraints.of(sample.names, None, None, None).first_dag(net.arcs, sample.cards)
    fitted = fit_dag(sample.codes, sample.cards, scorer, dag, generator(0))
    _warn_if_inexact(fitted)
    return fitted.score


def _arc_table(network: BeliefNet, names: list[str], decided: Decided) -> pd.DataFrame:
    number, rows = {name: i for i, name in enumerate(names)}, []
    for parent, child in network.arcs:
        arc = number[parent], number[child]
        if arc in decided.by_data:
            direction = "data"
        elif arc in decided.by_data_or_constraints:
            direction = "constraint"
        else:
            direction = "undecided"
        rows.append((parent, child, direction))
    return pd.DataFrame(rows, columns=["parent", "child", "direction"], dtype=str)


def _warn_if_inexact(fitted: Fitted) -> None:
    if not fitted.exact:
        warn(
            "This net is too wide for exact inference in some cases, so its score is that of "
            "imputed cases, and cannot be compared with others. Fewer parents would narrow it."
        )


def _bootstrap_support(
    learner: Learner,
    codes: np.ndarray,
    learned: np.ndarray,
    fixed: np.ndarray,
    replicates: int,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> pd.DataFrame:
    """Tabulate the support of each pair that the learned arcs (V, V) or any replicate join."""
    joined, directed = np.zeros((2, *learned.shape))
    for replicate_rng in rng.spawn(replicates):
        resampled = np.asfortranarray(codes[replicate_rng.integers(len(codes), size=len(codes))])
        fitted, _ = learner.run(resampled, replicate_rng)
        graph = equivalence_class(matrix_of(fitted.dag), fixed)
        joined += graph | graph.T
        directed += graph & ~graph.T
        advance(1)
    upper = np.triu(np.ones_like(learned))
    usual_way = (directed > directed.T) | (directed == directed.T) & upper
    only_in_replicates = (joined > 0) & usual_way & ~learned.T
    child, parent = np.nonzero(learned | only_in_replicates)
    names, share = np.array(learner.rules.names, dtype=object), joined[child, parent] / replicates
    # Half a success and half a failure are added, so that 0 and 1 do not pass for certain.
    smoothed = (share * replicates + 0.5) / (replicates + 1)
    table = {
        "parent": pd.array(names[parent], dtype=str),
        "child": pd.array(names[child], dtype=str),
        "learned": learned[child, parent],
        "support": share,
        "mcse": np.sqrt(smoothed * (1 - smoothed) / replicates),
        "forward": directed[child, parent] / replicates,
        "backward": directed[parent, child] / replicates,
    }
    by_support = pd.DataFrame(table).sort_values(["parent", "child"])
    return by_support.sort_values("support", ascending=False, kind="stable", ignore_index=True)
