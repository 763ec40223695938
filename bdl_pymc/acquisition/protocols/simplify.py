"""Mixtures with ever fewer rules, whose loss stays under a limit.

Trees are generated afresh under a penalty for each ending, which falls until the loss is well
within the limit. Then, one at a time, an arm is dropped or some results are treated alike, wherever
that saves the most lines for the loss that it adds.

References
----------
Breiman, Friedman, Olshen and Stone (1984). Classification and Regression Trees, chapter 3.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from bdl_pymc.acquisition.protocols.mixture import Mixer, Mixture
from bdl_pymc.acquisition.protocols.rules import length, merged
from bdl_pymc.acquisition.protocols.search import Search
from bdl_pymc.acquisition.protocols.trees import simplifications, size

_PENALTIES = 0.1 * 0.5 ** np.arange(10)  # shares of the gain from one case
_FEWEST_TRIED, _MOST_TRIED = 1, 12  # changes of each kind, at each step
_QUICK_SIZE = 150  # free parameters; the time to set shares grows with their cube
_ENDING = 0.25  # in lines; a smaller tree may save no line yet, and lead to one that does


def grown_simply(
    mixer: Mixer, start: Mixture, families: Sequence[Search], limit: float
) -> Mixture | None:
    """The first mixture within the limit, as the penalty falls; None if there is none."""
    mixture = start
    for penalty in _PENALTIES:
        mixture, _ = mixer.grown(mixture, families, penalty)
        if mixture.loss <= limit:
            return mixture
    return None


def pruning_path(mixer: Mixer, mixture: Mixture, limit: float) -> Iterator[Mixture]:
    while True:
        yield mixture
        before, options = _complexity(mixture), []
        for smaller in _neighbours(mixer, mixture):
            if smaller.loss <= limit and (saved := before - _complexity(smaller)) > 0:
                options.append(((smaller.loss - mixture.loss) / saved, smaller))
        if not options:
            return
        _, mixture = min(options, key=lambda option: option[0])


def _complexity(mixture: Mixture) -> float:
    lines = length(merged(mixture.lottery, mixture.arms[0].family.problem))
    return lines + _ENDING * sum(size(arm.tree) for arm in mixture.arms)


def _neighbours(mixer: Mixer, mixture: Mixture) -> Iterator[Mixture]:
    """The most promising smaller mixtures, each with its shares set anew."""
    arms, shares = mixture.arms, mixture.shares
    tried = _MOST_TRIED if mixer.criterion.size <= _QUICK_SIZE else _FEWEST_TRIED
    if len(arms) > 1:
        for number in np.argsort(shares)[:tried]:
            yield mixer.mixed(arms[:number] + arms[number + 1 :], np.delete(shares, number))
    changes = []
    for number, arm in enumerate(arms):
        for tree in filter(arm.family.can_start, dict.fromkeys(simplifications(arm.tree))):
            changed = [*arms[:number], arm.family.arm(tree), *arms[number + 1 :]]
            added = mixer.loss(changed, shares) - mixture.loss
            changes.append((added / max(size(arm.tree) - size(tree), 1), changed))
            changes = sorted(changes, key=lambda change: change[0])[:tried]
    for _, changed in changes:
        yield mixer.mixed(changed, shares)
