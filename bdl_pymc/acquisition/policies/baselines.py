"""The two policies that look at no outcome."""

from bdl_pymc.acquisition.policies.state import Cell, StudyState


def round_robin(study: StudyState) -> Cell:
    """Complete one case after another, each in the net's order of variables."""
    rows, place = study.next_rows, study.place_in_queue
    variable = min(rows, key=lambda variable: place[rows[variable]])
    return rows[variable], variable


def random(study: StudyState) -> Cell:
    """A variable at random, in a random one of the cases that lack it, one new case among them."""
    variables = list(study.next_rows)
    variable = variables[int(study.rng.random() * len(variables))]
    rows = study.rows(variable)
    return rows[int(study.rng.random() * len(rows))], variable
