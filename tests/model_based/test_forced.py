import warnings

import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.model_based.forced import forced_by_graph
from bdl_pymc.questions.binding import queries_of

# Z confounds X and Y, M carries the effect, and C is a collider of Y and the loner U.
NET = bdl.BeliefNet(
    dict.fromkeys("ZXMYUC", (0, 1, 2)), {"X": ["Z"], "M": ["X"], "Y": ["M", "Z"], "C": ["Y", "U"]}
)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("P(Y=1 | U=1)", "separates Y from U"),
        ("P(Z=1 | do(X=1))", "no directed path from X to Z"),
        ("P(Y=1 | do(X=1), M=1)", "separates Y from X given M"),
        ("P(Z=1 | do(X=1), M=1)", "separates Z from M given X"),
        ("P(Y=1 | X=1, M=1, Z=0) - P(Y=1 | Z=0, X=0, M=1)", "difference is 0"),
        ("log(odds(M=1 | Z=1, X=0) / odds(M=1 | Z=0, X=0))", "ratio is 1"),
        ("P(M=1 | do(X=1)) - P(M=1 | X=1)", "difference is 0"),
        ("P(Y=1)", None),
        ("P(Y=1 | X=1, M=1, Z=0, U=1)", None),
        ("P(Y=1 | U=1, C=1)", None),
        ("P(Y=1 | do(U=1), C=1)", None),
        ("P(Y=1 | Y != 0)", None),
        ("P(Y=1 | do(X=1)) - P(Y=1 | do(X=0))", None),
        ("P(Y=1 | do(X=1)) - P(Y=1 | X=1)", None),
        ("P(M=1 | Z=1, X != 0) - P(M=1 | Z=0, X != 0)", None),
    ],
)
def test_the_reasons(text, reason):
    reasons = forced_by_graph(NET, queries_of(NET, text)[0])
    assert reasons == [] if reason is None else reason in " ".join(reasons)


def test_a_contrast_is_called_forced_just_when_it_is_zero_under_random_tables():
    rng, verdicts = np.random.default_rng(0), []
    draws = NET.layout.normalize(rng.gamma(1, size=(3, NET.layout.size)))
    for _ in range(150):
        event, cause, *others = rng.permutation(NET.variables)
        forms = rng.choice(["{}=1", "{} != 0", "do({}=1)", ""], size=len(others))
        shared = "".join(
            f", {form.format(v)}" for form, v in zip(forms, others, strict=True) if form
        )
        sides = rng.permutation([f"{cause}=0", f"{cause}=1", f"do({cause}=1)", f"do({cause}=0)"])
        text = " - ".join(f"P({event}=1 | {side}{shared})" for side in sides[:2])
        (question,) = queries_of(NET, text)
        verdicts.append("difference is 0" in " ".join(forced_by_graph(NET, question)))
        assert verdicts[-1] == (not question.values(NET, draws).any()), text
    assert 30 < sum(verdicts) < 120


def test_queries_summaries_and_targets_all_warn():
    idata = bdl.fit(NET.replace(prior=1), method="exact", draws=50, random_seed=0)
    for ask in (bdl.query, bdl.query_summary, lambda i, text: bdl.expected_kl(i, target=text)):
        with pytest.warns(bdl.BDLWarning, match="graph's assumption"):
            ask(idata, "P(Y=1 | U=1) - P(Y=1 | U=0)")
        with warnings.catch_warnings(action="error"):
            ask(idata, "P(Y=1 | do(X=1)) - P(Y=1 | do(X=0))")
