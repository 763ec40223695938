"""`predict` on Alarm, beside pyAgrum and pgmpy, and against the numbers of cases and draws.

    uv sync --group peers
    python -m tests.benchmarks.prediction FOLDER

Each case has 30% of its cells empty. The peers take one case at a time, so they are timed on a
part of the cases, and scaled up.
"""

import os

import numpy as np

import bdl_pymc as bdl
from bdl_pymc.io.interop import to_pgmpy, to_pyagrum
from tests.benchmarks.common import figure, header, row, run_parts, study, timed

CASES = int(os.environ.get("BDL_CASES", 100_000))
TARGET = "HYPOVOLEMIA"


def evidence_of(cases):
    rows = cases.drop(columns=TARGET).to_dict("records")
    return [{v: state for v, state in own.items() if isinstance(state, str)} for own in rows]


def by_pyagrum(net, engine_name):
    import pyagrum

    model = to_pyagrum(net)
    engine = getattr(pyagrum, engine_name)(model)
    engine.setNumberOfThreads(1)
    engine.addTarget(TARGET)

    def answer(evidence):
        engine.setEvidence(evidence)
        return engine.posterior(TARGET).tolist()

    return answer


def by_pgmpy(net):
    from pgmpy.inference import VariableElimination

    engine = VariableElimination(to_pgmpy(net))
    return lambda evidence: engine.query([TARGET], evidence, show_progress=False).values


def peers(folder):
    """Our time includes reading the frame; the peers are handed their evidence ready."""
    net, cases = study(folder, "alarm", cases=CASES)
    bdl.predict(net, cases[:10], TARGET)
    ours, found = timed(lambda: bdl.predict(net, cases, TARGET), 3)
    answers = found["probability"].to_numpy().reshape(CASES, -1)
    header("Point tables", "Cases timed", f"Seconds for {CASES:,}", "Ratio", "Largest difference")
    row("bdl.predict", f"{CASES:,}", figure(ours), 1, "")
    for name, answer, count in [
        ("pyAgrum, LazyPropagation", by_pyagrum(net, "LazyPropagation"), CASES // 5),
        ("pyAgrum, VariableElimination", by_pyagrum(net, "VariableElimination"), CASES // 5),
        ("pgmpy, VariableElimination", by_pgmpy(net), CASES // 50),
    ]:
        evidence = evidence_of(cases[:count])
        seconds, theirs = timed(lambda: list(map(answer, evidence)))  # noqa: B023
        seconds *= CASES / count
        difference = f"{np.abs(np.array(theirs) - answers[:count]).max():.0e}"
        row(name, f"{count:,}", figure(seconds), figure(seconds / ours), difference)


def scaling(folder):
    net, cases = study(folder, "alarm", cases=CASES)
    idata = bdl.fit(net, net.sample(1000, 2), "exact", 4000, chains=1, random_seed=1)
    bdl.predict(idata, cases[:10], TARGET)
    header("Cases", "Draws", "Seconds", "Nanoseconds a case and draw")
    for share, draws in [(16, 1000), (4, 1000), (1, 1000), (1, 250), (1, 4000)]:
        part, trace = cases[: CASES // share], idata.isel(draw=slice(draws))
        seconds, _ = timed(lambda: bdl.predict(trace, part, TARGET))  # noqa: B023
        row(
            f"{len(part):,}",
            f"{draws:,}",
            figure(seconds),
            figure(1e9 * seconds / len(part) / draws),
        )


if __name__ == "__main__":
    run_parts(__doc__, {"peers": peers, "scaling": scaling})
