"""`bdl query`."""

from pathlib import Path

import bdl_pymc as bdl
from bdl_pymc.cli.fit import print_estimates
from bdl_pymc.cli.output import print_json, say, show
from bdl_pymc.errors import BDLError


def query(
    trace: Path,
    /,
    *queries: str,
    given: list[str] | None = None,
    ci_prob: float = 0.95,
    json: bool = False,
) -> None:
    """Estimate a probability, a difference, a ratio or an effect, with its credible interval.

    Parameters
    ----------
    trace
        A trace from `bdl fit`.
    queries
        Such as "P(relapse=yes | central=unfavourable)", or just relapse=yes. A variable without a
        state stands for each of its states. Questions may use odds(), sets, ranges, do(), + - * /
        and log(), as in "P(death=1 | do(drug=1)) - P(death=1 | do(drug=0))". With no query, the
        study's question is answered, or else every CPT entry is listed.
    given
        A condition, as NAME=STATE, for queries that are written without one. May be repeated.
    ci_prob
        The probability that the interval holds.
    json
        Print the result as JSON.
    """
    from bdl_pymc.posterior.trace import net_of, prior_description

    if given and (
        not queries or any(text.lstrip().startswith(("P(", "odds(")) for text in queries)
    ):
        raise BDLError("--given goes with a bare query, as in: relapse=yes --given stage=IV")
    idata = bdl.read_trace(trace)
    say(f"Prior: {prior_description(idata)}.")
    texts = [f"P({text} | {', '.join(given)})" if given else text for text in queries]
    texts = texts or list(net_of(idata).study.question)
    estimates = bdl.query_summary(idata, texts, ci_prob) if texts else bdl.summary(idata, ci_prob)
    caveats = estimates.attrs.get("caveats", [])
    if json:
        rows = estimates.rename_axis("query")
        print_json({"ci_prob": ci_prob, "queries": rows, "caveats": caveats})
    else:
        print_estimates(estimates, ci_prob)
        for caveat in caveats:
            show(caveat)
