"""Kinds of case, in words: what is known of a case, such as "age=old, local=favourable"."""

from collections.abc import Iterable

import numpy as np

from bdl_pymc.network.beliefnet import BeliefNet

NEW = "new"
NOTHING_KNOWN = "nothing known yet"
_BETWEEN_FACTS = ", "


def kinds_of_case(net: BeliefNet, codes: np.ndarray, most_facts: int) -> np.ndarray:
    """One text for each row of `codes` (N, V). It is empty if the facts are too many."""
    kinds = np.full(len(codes), "", dtype=object)
    brief = np.count_nonzero(codes >= 0, axis=1) <= most_facts
    patterns, pattern_of_case = np.unique(codes[brief], axis=0, return_inverse=True)
    facts = [[f"{name}={state}" for state in net.states[name]] for name in net.variables]
    texts = [
        _BETWEEN_FACTS.join(facts[i][state] for i, state in enumerate(pattern) if state >= 0)
        for pattern in patterns.tolist()
    ]
    kinds[brief] = np.array([text or NOTHING_KNOWN for text in texts], object)[pattern_of_case]
    return kinds


def shared_facts(kinds: Iterable[str]) -> str:
    """What all of these kinds of case have in common, which may be nothing."""
    first, *others = (kind.split(_BETWEEN_FACTS) for kind in dict.fromkeys(kinds))
    return _BETWEEN_FACTS.join(fact for fact in first if all(fact in other for other in others))
