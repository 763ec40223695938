"""What the checks share: new cases drawn like the study's own, and its regressions' parameters."""

import numpy as np

from bdl_pymc.data.cases import Cases
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import CaseTables
from bdl_pymc.posterior.names import hyperparameter_names, names_of
from bdl_pymc.propagation.program import wanting


def tables_of_all(net: BeliefNet, cases: Cases) -> CaseTables:
    """Every case's own tables, even if none of its cells is seen."""
    return CaseTables(net, wanting(cases.codes), cases.covariates)


def replicate(tables: CaseTables, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Complete cases (N, V) under a state (F + H,), each with the covariates that it has."""
    patterns = tables.patterns if tables.varying else None
    theta = tables.tables(state[None])[0]
    codes = tables.layout.sample_cases(theta, len(tables.patterns), rng, patterns)
    return codes[:, : len(tables.net.variables)].astype(np.int16)


def hyperparameter_labels(net: BeliefNet) -> np.ndarray:
    """Label all H, as in "standardised_coefficients[ill] age on ill=1"."""
    labels = []
    for named in hyperparameter_names(net, names_of(net)):
        if named.coords:
            (terms,) = named.coords.values()
            labels += [f"{named.name} {term}" for term in terms]
        else:
            labels.append(named.name)
    return np.array(labels, dtype=str)


def regression_parameters(net: BeliefNet, states: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Give their labels, and their values (S, P) in some states (S, F + H).

    The values are arcsinh-transformed, since the variance of a heavy tail cannot be estimated.
    """
    is_of_regression = np.zeros(net.hyperparameter_count, dtype=bool)
    for variable in net.varying:
        is_of_regression[net.hyperparameter_places[variable]] = True
    places = np.flatnonzero(is_of_regression)
    labels = hyperparameter_labels(net)[places].tolist()
    return labels, np.arcsinh(states[:, net.layout.size + places])
