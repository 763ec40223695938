"""The real studies that benchmarks and tests share, and the usual estimators for them."""

import numpy as np
import pandas as pd
from scipy.special import expit

import bdl_pymc as bdl

CONFOUNDERS = ["sex", "race", "age", "education", "exercise", "smokeintensity"]
CUTS = {"age": [40, 55], "smokeintensity": [15, 25]}


def nhefs(folder, joined=True):
    return nhefs_study(pd.read_csv(folder / "data" / "nhefs.csv"), joined)


def nhefs_study(table, joined=True):
    """Death on quitting and six confounders, which are `joined` by arcs or else independent."""
    order = [*CONFOUNDERS, "qsmk", "death"]
    frame = table[order]
    states = {v: bdl.Bins(CUTS[v]) if v in CUTS else sorted(frame[v].unique()) for v in order}
    for variable, cuts in CUTS.items():
        frame[variable] = np.array(states[variable])[np.digitize(frame[variable], cuts)]
    parents = {v: order[:place] for place, v in enumerate(order) if joined or v == "death"}
    return bdl.BeliefNet(states, parents, prior=1), frame


def logistic_regression(design, outcome):
    """The coefficients and their covariance, by Newton's method."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(25):
        risk = expit(design @ coefficients)
        covariance = np.linalg.inv(design.T * (risk * (1 - risk)) @ design)
        coefficients += covariance @ design.T @ (outcome - risk)
    return coefficients, covariance


def main_effects(frame):
    dummies = pd.get_dummies(frame.drop(columns="death").astype(str), drop_first=True)
    return dummies.assign(intercept=1).astype(float)


def alphafold(folder):
    counts = pd.read_csv(folder / "data" / "alphafold.csv")
    rows = counts.loc[counts.index.repeat(counts["count"])]
    return rows[["score", "disordered"]].reset_index(drop=True)
