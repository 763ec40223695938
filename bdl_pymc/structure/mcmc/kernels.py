"""The steps of one chain over graphs G, completed cases x, and the prior's strength s.

With the tables summed out, its target is

    p(G, x, s) proportional to p(s) prod over X of p(parents of X) BDeu(X | parents of X; x, s)

Four kinds of step leave that unchanged:

1. Each empty cell is drawn given all others, by collapsed Gibbs.
2. A Metropolis move adds, deletes, turns or exchanges arcs, and keeps the completed cases.
3. Completed cases favour the graph that made them. So a *joint move* proposes the same changes,
   and fills the empty cells at the ends of the changed arcs afresh, one case after another. It is
   accepted by the ratio of the two graphs' sequential estimates of the likelihood with those cells
   summed out. The unchanged families take part by a draw of their tables.
4. A Metropolis move changes log s.

Most proposals are hopeless. So each is first screened by how often the warm-up saw its families,
and the second stage of acceptance undoes that factor (delayed acceptance).

Shapes: V variables and N cases. A set of variables is the bits of an integer. A family's counts
have one row for each combination of its parents' states, with the row's total after its K entries.

References
----------
Madigan and York (1995), "Bayesian graphical models for discrete data", International Statistical
Review 63.
Christen and Fox (2005), "Markov chain Monte Carlo using an approximation", JCGS 14.
Kong, Liu and Wong (1994), "Sequential imputations and Bayesian missing data problems", JASA 89.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uint64 as index

from bdl_pymc.compiled import kernel
from bdl_pymc.propagation.sweeps import draw_tables

KEY_BITS = 16  # of a family's hash; families that share one are merely screened less well
REMEMBERED_COUNTS = 256  # larger ones are rare, and go to lgamma each time
MOST_REFILLED = 3  # variables in a joint move
MOST_FILLINGS = 256  # joint states of those variables
MEDIAN_STRENGTH = 4.0  # log s is normal about its logarithm, with a standard deviation of 1
_STRENGTH_STEPS = (0.3, 1.5)  # of log s, for many cases and for few
_MOVES_A_VARIABLE, _JOINT_MOVES_A_VARIABLE = 24, 8  # proposals in one sweep
_SWEEPS_A_STRENGTH = 3
_RESCALE_BELOW = 1e-100


class Model(NamedTuple):
    """What the steps never change."""

    cards: np.ndarray  # (V,)
    required: np.ndarray  # (V,) sets of parents
    allowed: np.ndarray  # (V,) likewise
    log_prior: np.ndarray  # (V + 1,) by the number of parents
    is_gap: np.ndarray  # (V, N)
    gap_start: np.ndarray  # (V + 1,) into the next
    gap_case: np.ndarray
    size_slot: np.ndarray  # for each size that a table can have, its row of `Chain.rising`
    learns_strength: bool


class Guide(NamedTuple):
    """What the warm-up learns. It decides what is proposed, and leaves the target unchanged."""

    appeal: np.ndarray  # (V, V) at [child, parent], how often that parent is among the child's lots
    lots: np.ndarray  # (V, any number) parents to propose
    log_frequency: np.ndarray  # by `family_key`


class Chain(NamedTuple):
    parents: np.ndarray  # (V,) sets
    cells: np.ndarray  # (V, N) completed
    strength: np.ndarray  # (1,)
    scores: np.ndarray  # (V,) of each family, with its prior; NaN until it is needed
    rising: np.ndarray  # (sizes, REMEMBERED_COUNTS) log Gamma(a + n) / Gamma(a); likewise
    visits: np.ndarray  # by `family_key`, the sweeps that ended with that family
    # The rest is room to work in. A joint move has two old and two new families after the V.
    proposed: np.ndarray  # (V,) sets
    old_cells: np.ndarray  # (V, N)
    rows: np.ndarray  # (V + 4, N) where each case's row starts
    counts: np.ndarray  # (V + 4, the largest family)
    tables: np.ndarray  # (V, the largest family) a draw, laid out as the counts are
    tally: np.ndarray  # (the largest family,) whole numbers
    weights: np.ndarray  # (2, the most states or fillings)


# Families


@kernel(inline="always")
def _has(members: int, variable: int) -> bool:
    return (members >> variable) & 1 == 1


@kernel(_nrt=False)
def _size(members: int) -> int:
    count = 0
    while members:
        members &= members - 1
        count += 1
    return count


@kernel(_nrt=False)
def _row_count(cards: np.ndarray, parents: int) -> int:
    count = 1
    while parents:
        count *= cards[trailing_zeros(parents)]
        parents &= parents - 1
    return count


@kernel(_nrt=False)
def _stride(cards: np.ndarray, child: int, parents: int, parent: int) -> int:
    """How far a step in one parent's state moves the row. The last parent varies fastest."""
    if not _has(parents, parent):
        return 0
    return (cards[child] + 1) * _row_count(cards, parents >> (parent + 1) << (parent + 1))


@kernel(_nrt=False)
def _locate(
    cards: np.ndarray, cells: np.ndarray, child: int, parents: int, rows: np.ndarray
) -> None:
    for case in range(len(rows)):
        rows[case] = 0
    rest = parents
    while rest:
        parent = trailing_zeros(rest)
        column, stride = cells[parent], np.uint32(_stride(cards, child, parents, parent))
        for case in range(len(rows)):
            rows[case] += np.uint32(column[case] * stride)
        rest &= rest - 1


@kernel(_nrt=False)
def _prior_counts(
    cards: np.ndarray, strength: float, child: int, parents: int, counts: np.ndarray
) -> None:
    card, row_count = cards[child], _row_count(cards, parents)
    for row in range(0, row_count * (card + 1), card + 1):
        for state in range(card):
            counts[row + state] = strength / (row_count * card)
        counts[row + card] = strength / row_count


@kernel(_nrt=False)
def _count(model: Any, chain: Any, child: int) -> None:
    """Bring a present family's `rows` and `counts`, which include the prior's, up to date."""
    rows, counts, column = chain.rows[child], chain.counts[child], chain.cells[child]
    parents, card = chain.parents[child], index(model.cards[child])
    _locate(model.cards, chain.cells, child, parents, rows)
    _prior_counts(model.cards, chain.strength[0], child, parents, counts)
    for case in range(len(rows)):
        counts[rows[case] + column[case]] += 1
        counts[rows[case] + card] += 1


@kernel(inline="always")
def _log_rising(remembered: np.ndarray, prior_count: float, count: int) -> float:
    if count >= REMEMBERED_COUNTS:
        return math.lgamma(prior_count + count) - math.lgamma(prior_count)
    if np.isnan(remembered[count]):
        remembered[count] = math.lgamma(prior_count + count) - math.lgamma(prior_count)
    return remembered[count]


@kernel(_nrt=False)
def _tally_score(model: Any, chain: Any, child: int, parents: int) -> float:
    """A family's log prior, plus the BDeu score of the cases in `tally`, which is then emptied."""
    card, row_count, tally = model.cards[child], _row_count(model.cards, parents), chain.tally
    of_row = chain.strength[0] / row_count
    of_entry = of_row / card
    for_rows = chain.rising[model.size_slot[row_count]]
    for_entries = chain.rising[model.size_slot[row_count * card]]
    score = model.log_prior[_size(parents)]
    for row in range(0, row_count * (card + 1), card + 1):
        total = index(0)
        for entry in range(index(row), index(row + card)):
            score += _log_rising(for_entries, of_entry, tally[entry])
            total += tally[entry]
            tally[entry] = 0
        score -= _log_rising(for_rows, of_row, total)
    return score


@kernel(_nrt=False)
def family_score(model: Any, chain: Any, child: int, parents: int) -> float:
    rows, column, tally = chain.rows[-1], chain.cells[child], chain.tally
    _locate(model.cards, chain.cells, child, parents, rows)
    for case in range(len(rows)):
        tally[rows[case] + column[case]] += 1
    return _tally_score(model, chain, child, parents)


@kernel(inline="always")
def _present_score(model: Any, chain: Any, child: int) -> float:
    if np.isnan(chain.scores[child]):
        chain.scores[child] = family_score(model, chain, child, chain.parents[child])
    return chain.scores[child]


@kernel(_nrt=False)
def _forget_scores(chain: Any) -> None:
    for variable in range(len(chain.scores)):
        chain.scores[variable] = np.nan


@kernel(inline="always")
def _pick(weights: np.ndarray, count: int, total: float, rng: Any) -> int:
    threshold, chosen = rng.random() * total, 0
    for choice in range(count - 1):
        threshold -= weights[choice]
        chosen += threshold >= 0
    return chosen


# Step 1: the empty cells


@kernel
def draw_cells(model: Any, chain: Any, rng: Any) -> None:
    cards, cells, rows, counts = model.cards, chain.cells, chain.rows, chain.counts
    weights = chain.weights[0]
    children, strides = np.empty(len(cards), np.uint64), np.empty(len(cards), np.int64)
    for variable in range(len(cards)):
        _count(model, chain, variable)
    for variable in range(len(cards)):
        card, child_count = cards[variable], 0
        for other in range(len(cards)):
            if _has(chain.parents[other], variable):
                children[child_count] = other
                strides[child_count] = _stride(cards, other, chain.parents[other], variable)
                child_count += 1
        for gap in range(model.gap_start[variable], model.gap_start[variable + 1]):
            case = model.gap_case[gap]
            old, own_row = np.int64(cells[variable, case]), np.int64(rows[variable, case])
            counts[variable, index(own_row + old)] -= 1
            for state in range(card):
                weights[state] = counts[variable, index(own_row + state)]
            for place in range(child_count):
                child, stride = children[place], strides[place]
                row, shown = np.int64(rows[child, case]), np.int64(cells[child, case])
                counts[child, index(row + shown)] -= 1
                counts[child, index(row + cards[child])] -= 1
                row -= old * stride
                for state in range(card):
                    total = counts[child, index(row + cards[child])]
                    weights[state] *= counts[child, index(row + shown)] / total
                    row += stride
            total = 0.0
            for state in range(card):
                total += weights[state]
            new = _pick(weights, card, total, rng)
            cells[variable, case] = new
            counts[variable, index(own_row + new)] += 1
            for place in range(child_count):
                child = children[place]
                row = rows[child, case] + (new - old) * strides[place]
                rows[child, case] = row
                counts[child, index(row + cells[child, case])] += 1
                counts[child, index(row + cards[child])] += 1
    _forget_scores(chain)


# Proposals, which change the parents of at most two variables in `proposed`


@kernel(inline="always")
def _below(count: int, rng: Any) -> int:
    return int(rng.random() * count)


@kernel(_nrt=False)
def _any_member(members: int, rng: Any) -> int:
    for _ in range(_below(_size(members), rng)):
        members &= members - 1
    return trailing_zeros(members)


@kernel(_nrt=False)
def _change_pair(proposed: np.ndarray, one: int, other: int, rng: Any) -> float:
    """A pair has no arc, or one either way. Take one of its two other states."""
    state = _has(proposed[other], one) + 2 * _has(proposed[one], other)
    state = (state + 1 + _below(2, rng)) % 3
    proposed[other] = proposed[other] & ~(1 << one) | (state == 1) << one
    proposed[one] = proposed[one] & ~(1 << other) | (state == 2) << other
    return 0.0


@kernel(_nrt=False)
def _exchange_parent(
    proposed: np.ndarray, child: int, new: int, appeal: np.ndarray, rng: Any
) -> float:
    if not proposed[child] or _has(proposed[child], new):
        return -np.inf
    old = _any_member(proposed[child], rng)
    proposed[child] ^= 1 << old | 1 << new
    return np.log(appeal[child, old] / appeal[child, new])


@kernel(_nrt=False)
def _rewire(proposed: np.ndarray, child: int, parent: int, rng: Any) -> float:
    """Mostly turn an arc. Each other parent of its ends may go to one, the other, or both."""
    choices, head = _size(proposed[child]), child
    pool = (proposed[child] | proposed[parent]) & ~(1 << parent)
    is_turned = rng.random() < 0.8
    if is_turned:
        proposed[child] ^= 1 << parent
        proposed[parent] ^= 1 << child
        head = parent
    moves_others = not is_turned or rng.random() < 0.5
    while pool and moves_others:
        member = trailing_zeros(pool)
        pool &= pool - 1
        if rng.random() < 0.5:
            state = _has(proposed[child], member) + 2 * _has(proposed[parent], member)
            state = 1 + (state + _below(2, rng)) % 3
            proposed[child] = proposed[child] & ~(1 << member) | (state & 1) << member
            proposed[parent] = proposed[parent] & ~(1 << member) | (state >> 1) << member
    return np.log(choices / _size(proposed[head]))


@kernel(_nrt=False)
def _is_its_own_ancestor(parents: np.ndarray, variable: int) -> bool:
    reached = waiting = parents[variable]
    while waiting:
        further = parents[trailing_zeros(waiting)] & ~reached
        reached |= further
        waiting = waiting & (waiting - 1) | further
    return _has(reached, variable)


@kernel(_nrt=False)
def _propose(model: Any, chain: Any, guide: Any, rng: Any) -> tuple[int, int, float]:
    """Return the two variables, and log q(back) / q(forth); minus infinity for no valid change."""
    parents, proposed, appeal, lots = chain.parents, chain.proposed, guide.appeal, guide.lots
    for variable in range(len(parents)):
        proposed[variable] = parents[variable]
    child, kind = _below(len(parents), rng), rng.random()
    other = np.int64(lots[child, _below(lots.shape[1], rng)])
    if other == child:  # it has no possible neighbour
        return child, other, -np.inf
    if kind < 0.4:
        log_ratio = _change_pair(proposed, child, other, rng)
    elif kind < 0.55:
        log_ratio = _exchange_parent(proposed, child, other, appeal, rng)
    elif parents[child]:
        other = _any_member(parents[child], rng)
        log_ratio = _rewire(proposed, child, other, rng)
    else:
        return child, other, -np.inf
    if proposed[child] == parents[child] and proposed[other] == parents[other]:
        return child, other, -np.inf
    for variable in (child, other):
        members = proposed[variable]
        if members & ~model.allowed[variable] or model.required[variable] & ~members:
            return child, other, -np.inf
        if model.log_prior[_size(members)] == -np.inf or _is_its_own_ancestor(proposed, variable):
            return child, other, -np.inf
    return child, other, log_ratio


@kernel(inline="always")
def family_key(child: int, parents: int) -> int:
    mixed = (index(parents) * index(64) + index(child + 1)) * index(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> index(32)) * index(0xD6E8FEB86659FD93)
    return mixed >> index(64 - KEY_BITS)


@kernel(_nrt=False)
def _screen(chain: Any, guide: Any, one: int, other: int, log_ratio: float, rng: Any) -> float:
    """The first stage of acceptance. Returns what the second starts from, or minus infinity."""
    guess = 0.0
    for child in (one, other):
        guess += guide.log_frequency[family_key(child, chain.proposed[child])]
        guess -= guide.log_frequency[family_key(child, chain.parents[child])]
    if guess < -rng.standard_exponential():
        return -np.inf
    return log_ratio - guess


@kernel(inline="always")
def _turns_a_covered_arc(parents: np.ndarray, proposed: np.ndarray, one: int, other: int) -> bool:
    """Whether just an arc is turned whose ends have the same other parents. No score changes."""
    has_same_others = parents[one] & ~(1 << other) == parents[other] & ~(1 << one)
    return (
        has_same_others
        and parents[one] ^ proposed[one] == 1 << other
        and parents[other] ^ proposed[other] == 1 << one
    )


# Step 2: the graph, given the completed cases


@kernel(_nrt=False)
def move_graph(model: Any, chain: Any, guide: Any, rng: Any) -> None:
    one, other, log_ratio = _propose(model, chain, guide, rng)
    if log_ratio == -np.inf:
        return
    parents, proposed = chain.parents, chain.proposed
    of_one = of_other = np.nan
    if not _turns_a_covered_arc(parents, proposed, one, other):
        log_ratio = _screen(chain, guide, one, other, log_ratio, rng)
        if log_ratio == -np.inf:
            return
        of_one, of_other = chain.scores[one], chain.scores[other]
        if proposed[one] != parents[one]:
            of_one = family_score(model, chain, one, proposed[one])
            log_ratio += of_one - _present_score(model, chain, one)
        if proposed[other] != parents[other]:
            of_other = family_score(model, chain, other, proposed[other])
            log_ratio += of_other - _present_score(model, chain, other)
    if log_ratio > -rng.standard_exponential():
        parents[one], parents[other] = proposed[one], proposed[other]
        chain.scores[one], chain.scores[other] = of_one, of_other


# Step 3: the graph and some empty cells together


@kernel
def _draw_table(model: Any, chain: Any, child: int, rng: Any) -> None:
    _count(model, chain, child)
    card, row_count = model.cards[child], _row_count(model.cards, chain.parents[child])
    counts = chain.counts[child]
    for row in range(row_count):
        counts[row * (card + 1) + card] = 0  # so the total's place gets a probability of zero
    draw_tables(np.arange(row_count + 1) * (card + 1), counts, rng, chain.tables[child])


@kernel
def _members(members: int) -> np.ndarray:
    listed = np.empty(_size(members), np.int64)
    for place in range(len(listed)):
        listed[place] = trailing_zeros(members)
        members &= members - 1
    return listed


@kernel
def _families_around(chain: Any, changed: np.ndarray, refilled: int) -> np.ndarray:
    """List (place in `rows`, child, parents): the old families, the new, and then the unchanged."""
    size, count = len(chain.parents), 2 * len(changed)
    families = np.empty((size + 4, 3), np.int64)
    for place, child in enumerate(changed):
        families[place] = size + place, child, chain.parents[child]
        families[len(changed) + place] = size + 2 + place, child, chain.proposed[child]
    for child in range(size):
        is_unchanged = chain.parents[child] == chain.proposed[child]
        if is_unchanged and (chain.parents[child] | 1 << child) & refilled:
            families[count] = child, child, chain.parents[child]
            count += 1
    return families[:count]


@kernel
def _fillings(cards: np.ndarray, variables: np.ndarray, families: np.ndarray) -> Any:
    """The J joint states (J, V) of some variables, and what each adds to each family's row."""
    count = 1
    for variable in variables:
        count *= cards[variable]
    states = np.zeros((count, len(cards)), np.int64)
    row_steps = np.zeros((len(families), count), np.uint64)
    entry_steps = np.zeros((len(families), count), np.uint64)
    period = 1
    for variable in variables:
        for filling in range(count):
            states[filling, variable] = filling // period % cards[variable]
        period *= cards[variable]
        for place, (_, child, parents) in enumerate(families):
            stride = _stride(cards, child, parents, variable)
            for filling in range(count):
                row_steps[place, filling] += index(states[filling, variable] * stride)
    for place, (_, child, _) in enumerate(families):
        for filling in range(count):
            entry_steps[place, filling] = row_steps[place, filling] + index(states[filling, child])
    return states, row_steps, entry_steps


@kernel(_nrt=False)
def _refill(
    model: Any,
    chain: Any,
    families: np.ndarray,
    changes: int,
    variables: np.ndarray,
    fillings: Any,
    cases: np.ndarray,
    rng: Any,
) -> float:
    """Fill in some variables, whose cells are zero for now, in each of some cases in turn.

    Returns the log ratio of the cases' predictive probabilities, under the new families and the
    old. The old families count the `old_cells`, and the new ones what is drawn.
    """
    cards, cells, rows, counts = model.cards, chain.cells, chain.rows, chain.counts
    states, row_steps, entry_steps = fillings
    count, weights, tables = len(states), chain.weights, chain.tables
    ratio, log_ratio = 1.0, 0.0
    for case in cases:
        for filling in range(count):
            weights[0, filling] = 1.0
        for place in range(2 * changes, len(families)):
            child = index(families[place, 1])
            entry = rows[child, case] + index(cells[child, case])
            for filling in range(count):
                weights[0, filling] *= tables[child, entry + entry_steps[place, filling]]
        old, period = 0, 1
        for variable in variables:
            old += chain.old_cells[variable, case] * period
            period *= cards[variable]
        chosen = old
        for side in range(2):
            for filling in range(count):
                weights[1, filling] = weights[0, filling]
            for place in range(side * changes, (side + 1) * changes):
                slot, child = index(families[place, 0]), index(families[place, 1])
                entry = rows[slot, case] + index(cells[child, case])
                total = rows[slot, case] + index(cards[child])
                for filling in range(count):
                    weights[1, filling] *= (
                        counts[slot, entry + entry_steps[place, filling]]
                        / counts[slot, total + row_steps[place, filling]]
                    )
            predictive = 0.0
            for filling in range(count):
                predictive += weights[1, filling]
            if side:
                chosen = _pick(weights[1], count, predictive, rng)
            ratio = ratio * predictive if side else ratio / predictive
            for place in range(side * changes, (side + 1) * changes):
                slot, child = index(families[place, 0]), index(families[place, 1])
                row = rows[slot, case]
                counts[slot, row + index(cells[child, case]) + entry_steps[place, chosen]] += 1
                counts[slot, row + index(cards[child]) + row_steps[place, chosen]] += 1
        for variable in variables:
            cells[variable, case] = states[chosen, variable]
        if not _RESCALE_BELOW < ratio < 1 / _RESCALE_BELOW:
            ratio, log_ratio = 1.0, log_ratio + np.log(ratio)
    return log_ratio + np.log(ratio)


@kernel
def _score_without_gaps(model: Any, chain: Any, family: np.ndarray, cases: np.ndarray) -> float:
    """Score a changed family on some cases, which also start its counts."""
    slot, child, parents = family
    rows, counts, column = chain.rows[slot], chain.counts[slot], chain.cells[child]
    card = index(model.cards[child])
    _prior_counts(model.cards, chain.strength[0], child, parents, counts)
    for case in cases:
        chain.tally[rows[case] + column[case]] += 1
        counts[rows[case] + column[case]] += 1
        counts[rows[case] + card] += 1
    return _tally_score(model, chain, child, parents)


@kernel
def _by_pattern(is_gap: np.ndarray, variables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the cases by which of some variables they lack. Returns the runs' starts, too."""
    patterns = np.zeros(is_gap.shape[1], np.uint8)
    for place, variable in enumerate(variables):
        for case in range(len(patterns)):
            patterns[case] |= np.uint8(is_gap[variable, case] << place)
    starts = np.zeros(2 ** len(variables) + 2, np.int64)
    for pattern in patterns:
        starts[pattern + 2] += 1
    starts, cases = starts.cumsum(), np.empty(len(patterns), np.uint32)
    for case, pattern in enumerate(patterns):
        cases[starts[pattern + 1]] = case
        starts[pattern + 1] += 1
    return starts, cases


@kernel(_nrt=False)
def _propose_jointly(model: Any, chain: Any, guide: Any, rng: Any) -> tuple[int, int, float]:
    one, other, log_ratio = _propose(model, chain, guide, rng)
    if log_ratio == -np.inf or _turns_a_covered_arc(chain.parents, chain.proposed, one, other):
        return one, other, -np.inf
    return one, other, _screen(chain, guide, one, other, log_ratio, rng)


@kernel
def _move_jointly(model: Any, chain: Any, one: int, other: int, log_ratio: float, rng: Any) -> None:
    parents, proposed, cells, old_cells = (
        chain.parents,
        chain.proposed,
        chain.cells,
        chain.old_cells,
    )
    changed = refilled = 0
    for child in (one, other):
        if proposed[child] != parents[child]:
            changed |= 1 << child
            refilled |= 1 << child | proposed[child] ^ parents[child]
    if _size(refilled) > MOST_REFILLED or _row_count(model.cards, refilled) > MOST_FILLINGS:
        return
    children, variables = _members(changed), _members(refilled)
    for variable in variables:
        for case in range(cells.shape[1]):
            old_cells[variable, case] = cells[variable, case]
            cells[variable, case] *= not model.is_gap[variable, case]
    families = _families_around(chain, children, refilled)
    for slot, child, its_parents in families:
        _locate(model.cards, cells, child, its_parents, chain.rows[slot])

    starts, cases = _by_pattern(model.is_gap, variables)
    changes, whole = len(children), cases[: starts[1]]
    for place in range(changes):
        log_ratio -= _score_without_gaps(model, chain, families[place], whole)
        log_ratio += _score_without_gaps(model, chain, families[changes + place], whole)
    for gaps in range(1, len(variables) + 1):  # the cases that say most come first
        for pattern in range(1, 2 ** len(variables)):
            if _size(pattern) == gaps and starts[pattern] < starts[pattern + 1]:
                lacking = variables[_members(pattern)]
                fillings = _fillings(model.cards, lacking, families)
                some = cases[starts[pattern] : starts[pattern + 1]]
                log_ratio += _refill(model, chain, families, changes, lacking, fillings, some, rng)

    if log_ratio > -rng.standard_exponential():
        for child in children:
            parents[child] = proposed[child]
            _draw_table(model, chain, child, rng)
        _forget_scores(chain)
        return
    for variable in variables:
        for case in range(cells.shape[1]):
            cells[variable, case] = old_cells[variable, case]


@kernel
def joint_moves(model: Any, chain: Any, guide: Any, rng: Any) -> None:
    size = len(model.cards)
    for variable in range(size):
        _draw_table(model, chain, variable, rng)
    for _ in range(_JOINT_MOVES_A_VARIABLE * size):
        one, other, log_ratio = _propose_jointly(model, chain, guide, rng)
        if log_ratio > -np.inf:
            _move_jointly(model, chain, one, other, log_ratio, rng)


# Step 4: the strength


@kernel(_nrt=False)
def log_density(model: Any, chain: Any) -> float:
    """The log of p(G, x | s), up to a constant."""
    total = 0.0
    for variable in range(len(model.cards)):
        total += _present_score(model, chain, variable)
    return total


@kernel
def _set_strength(chain: Any, strength: float) -> None:
    chain.strength[0] = strength
    chain.rising[:] = np.nan
    _forget_scores(chain)


@kernel
def move_strength(model: Any, chain: Any, rng: Any) -> None:
    old = chain.strength[0]
    log_ratio = np.log(old / MEDIAN_STRENGTH) ** 2 / 2 - log_density(model, chain)
    new = old * np.exp(_STRENGTH_STEPS[_below(2, rng)] * rng.standard_normal())
    _set_strength(chain, new)
    log_ratio += log_density(model, chain) - np.log(new / MEDIAN_STRENGTH) ** 2 / 2
    if not log_ratio > -rng.standard_exponential():
        _set_strength(chain, old)


# Sweeps


@kernel
def _sweep(model: Any, chain: Any, guide: Any, rng: Any) -> None:
    size, has_gaps = len(model.cards), len(model.gap_case) > 0
    if has_gaps:
        draw_cells(model, chain, rng)
    for _ in range(_MOVES_A_VARIABLE * size):
        move_graph(model, chain, guide, rng)
    if has_gaps:
        joint_moves(model, chain, guide, rng)
    if model.learns_strength and _below(_SWEEPS_A_STRENGTH, rng) == 0:
        move_strength(model, chain, rng)
    for variable in range(size):
        chain.visits[family_key(variable, chain.parents[variable])] += 1


@kernel
def _tables(model: Any, chain: Any, rng: Any) -> np.ndarray:
    """Lay all the tables end to end (2, F): a draw of them, and their mean."""
    cards, size = model.cards, 0
    for child in range(len(cards)):
        size += _row_count(cards, chain.parents[child]) * cards[child]
    theta, entry = np.empty((2, size)), 0
    for child in range(len(cards)):
        _draw_table(model, chain, child, rng)
        for row in range(_row_count(cards, chain.parents[child])):
            first = row * (cards[child] + 1)
            total = chain.counts[child, first : first + cards[child]].sum()
            for state in range(cards[child]):
                theta[0, entry] = chain.tables[child, first + state]
                theta[1, entry] = chain.counts[child, first + state] / total
                entry += 1
    return theta


@kernel
def draws(model: Any, chain: Any, guide: Any, count: int, thin: int, rng: Any) -> Any:
    """After every `thin` sweeps: the parents (count, V), the strength, and the `_tables`."""
    parents, strengths = np.empty((count, len(model.cards)), np.int64), np.empty(count)
    tables = []
    _forget_scores(chain)  # the caller may have changed the graph or the cells
    for draw in range(count):
        for _ in range(thin):
            _sweep(model, chain, guide, rng)
        parents[draw], strengths[draw] = chain.parents, chain.strength[0]
        tables.append(_tables(model, chain, rng))
    return parents, strengths, tables
