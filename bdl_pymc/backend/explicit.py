"""What `build_model` remembers of a model, for `ConjugateGibbs` and `attach`.

An explicit study, whose cells are Categorical nodes, has a marginalised twin, which reads the same
tables and is no part of the model. The step moves the tables as it would for the twin, with the
empty cells summed out. It then draws all those cells jointly, given the new tables. Together that
leaves their joint posterior unchanged.

A node that another variable depends on is *held*: PyMC's own steps move it, and to this step its
present values are observed cells.

Shapes: N cases of V variables.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np


@dataclass(frozen=True, eq=False)
class ExplicitStudy:
    codes: np.ndarray  # (N, V)
    nodes: list[Any]  # its Categorical variables, observed or not
    gaps: dict[Any, int]  # for each unobserved one, the variable whose empty cells it holds
    make_twin: Callable[[], Any]

    @cached_property
    def twin(self) -> Any:
        return self.make_twin()


# A model that `pm.do` or the like has copied is not here, and so is refused and not misread.
_STUDIES: WeakKeyDictionary[Any, list[ExplicitStudy]] = WeakKeyDictionary()
_PLAIN_SIZES: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def size_of(model: Any) -> int:
    """The number of terms in its density."""
    return len(model.root.basic_RVs) + len(model.root.potentials)


def remember_as_plain(model: Any) -> None:
    _PLAIN_SIZES[model.root] = size_of(model)


def is_plain(model: Any) -> bool:
    """Whether it holds one study, under the net's own prior, and nothing else."""
    return _PLAIN_SIZES.get(model.root) == size_of(model)


def remember(model: Any, study: ExplicitStudy) -> None:
    _STUDIES.setdefault(model.root, []).append(study)


def explicit_studies(model: Any) -> list[ExplicitStudy]:
    return _STUDIES.get(model.root, [])
