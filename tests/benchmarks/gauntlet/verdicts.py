"""The judge. A warning excuses nothing.

covers, misses  The interval holds the truth, or lies near it.
wrong           The truth is over two half-widths from the interval's middle.
absurd          The estimate is outside its interval, or that is over four times as wide as the
                reference's. In a thin study, it is over 100 wide.
stopped         A fair refusal: the study is thin, or it names a column that is really ambiguous.
deferred        A fair refusal of a question that came after the fit: it names the column, and asks
                for `init` or `net_for` again.
refused         Any other refusal.
crashed         Any other error.
"""

import re
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import bdl_pymc as bdl
from tests.benchmarks.gauntlet import product, reference
from tests.benchmarks.gauntlet.recipe import Recipe
from tests.benchmarks.gauntlet.study import Study

FAULTS = ("wrong", "absurd", "refused", "crashed")
ANSWERED = ("covers", "misses", "wrong", "absurd")


@dataclass
class Finding:
    verdict: str
    words: str
    rows: list[str]  # that it counts for
    width: float = np.nan  # over the reference's, where the two are comparable

    def __str__(self):
        return f"{self.verdict:9}{self.words}"


def judge_answer(recipe, question, answer, truth, weighted):
    value, lower, upper = answer
    # Where answers come in steps, an interval from 3 to 3 is one step wide.
    width = upper - lower + question.step
    ratio = width / max(weighted.upper - weighted.lower + question.step, 1e-12)
    # Sites that are only named as clusters make an interval rightly wider than the reference's.
    is_too_wide = width > 100 if recipe.is_thin else ratio > 4 and not recipe.writing.is_cluster

    if not abs(truth - (lower + upper) / 2) <= width:
        verdict = "wrong"
    elif is_too_wide or not lower <= value <= upper:
        verdict = "absurd"
    else:
        verdict = "covers" if lower <= truth <= upper else "misses"
    words = f"is {value:.4g} ({lower:.4g} to {upper:.4g}); the truth is {truth:.4g}"
    finding = _finding(recipe, question, verdict, words)
    if verdict not in FAULTS and _is_comparable(recipe):
        finding.width = ratio
    return finding


def _is_comparable(recipe):
    is_unlike = recipe.choice.then or recipe.writing.is_cluster or recipe.gap_share > 0.1
    return not (recipe.is_thin or is_unlike)


def judge_error(recipe, question, error):
    late_columns = []
    if isinstance(error, product.LateError):
        error, late_columns = error.error, error.columns
    words = set(re.findall(r"\w+", str(error)))
    if not isinstance(error, bdl.BDLError):
        verdict = "crashed"
    elif words & set(late_columns) and words & {"init", "net_for"}:
        verdict = "deferred"
    elif recipe.is_thin or (recipe.writing.may_stop and recipe.heading in words):
        verdict = "stopped"
    else:
        verdict = "refused"
    return _finding(recipe, question, verdict, f"raised {error!r:.200}")


def _finding(recipe, question, verdict, words):
    rows = [question.name, *recipe.conditions]
    return Finding(verdict, f"{recipe}: {question.name} {words}", rows)


def judge(seed, only_reference=False, keep=None):
    """The findings of one seed's study. Its files are left in a folder under `keep`."""
    recipe = Recipe(seed)
    if only_reference and recipe.is_thin:
        return []
    study = Study(recipe)
    references = [reference.weighted(study, question) for question in recipe.asked]
    try:
        answers = references if only_reference else _product_answers(study, keep)
    except Exception as error:
        return [judge_error(recipe, recipe.asked[0], error)]

    findings = []
    for question, answer, weighted in zip(recipe.asked, answers, references, strict=True):
        if isinstance(answer, Exception):
            findings.append(judge_error(recipe, question, answer))
        else:
            truth = reference.truth(recipe.world, question, recipe.results.where)
            findings.append(judge_answer(recipe, question, answer, truth, weighted))
    return findings


def _product_answers(study, keep):
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        folder = Path(keep or scratch, str(study.recipe.seed))
        folder.mkdir(parents=True, exist_ok=True)
        return product.answers(study, folder)
