"""The guide's path, through files and the public API."""

import pandas as pd

import bdl_pymc as bdl
from tests.benchmarks.gauntlet.reference import Answer

ENROLMENT_COST = 0.02  # beside 1 for a test, so that a protocol tests a minority


class LateError(Exception):
    """What the product raised at a question for which the study was not set up."""

    def __init__(self, error, columns):
        super().__init__(error)
        self.error, self.columns = error, columns


def answers(study, folder):
    """An `Answer` for each question, or a `LateError` in place of a later one."""
    recipe, cases = study.recipe, folder / "cases.csv"
    own, *later = recipe.asked
    is_pilot = recipe.choice.then == "protocol"
    _write(study.table[: study.pilot_size] if is_pilot else study.table, cases)
    net = bdl.net_for(recipe.text_of(own), cases, **study.options)
    idata = _fit(net, cases, recipe.seed)
    if recipe.choice.then:
        ROUNDS[recipe.choice.then](study, net, idata, cases)
        idata = _fit(net, cases, recipe.seed)

    found = [_answer(idata, recipe.text_of(own))]
    for question in later:
        try:
            found.append(_answer(idata, recipe.text_of(question)))
        except Exception as error:
            found.append(LateError(error, [name for name in study.table if name in question.words]))
    return found


def _write(table, path):
    table.to_csv(path, float_format="%.10g")


def _fit(net, cases, seed):
    quick = {"draws": 400, "chains": 2, "cores": 1, "progressbar": False}
    return bdl.fit(net, bdl.read_cases(cases, net), random_seed=seed, **quick)


def _answer(idata, text):
    summary = bdl.query_summary(idata, text, ci_prob=0.95)
    (row,) = summary[["mean", "lower", "upper"]].to_numpy(float)
    return Answer(*row)


def _plan(study, net, idata, target):
    table, column = study.table, study.recipe.gap_column
    lost = table.index[table[column].isna()] if column in net.variables else []
    return bdl.plan_probes(
        idata,
        len(table) // 8,
        target=target,
        unavailable=[(case, column) for case in lost],
        random_seed=study.recipe.seed,
        progressbar=False,
    )


def _buy(study, net, plan, cases):
    worklist = cases.with_name("worklist.csv")
    bdl.write_worklist(plan, worklist, overwrite=True)
    work = pd.read_csv(worklist, dtype=str)
    cells = zip(work["case"], work["variable"], strict=True)
    work["result"] = [study.reports.at[cell] for cell in cells]
    work.to_csv(worklist, index=False)
    bdl.record(cases, worklist, cases, net=net)


def follow_plan(study, net, idata, cases):
    _buy(study, net, _plan(study, net, idata, study.recipe.text_of(study.recipe.asked[0])), cases)


def follow_other_plan(study, net, idata, cases):
    target, columns = "mean(marker | age > 70)", ["age"]
    if study.recipe.world.marker == "binary":
        target, columns = "logistic(male=1 ~ marker * age)[marker:age]", ["age", "male"]
    try:
        plan = _plan(study, net, idata, target)
    except bdl.BDLError as error:
        raise LateError(error, columns) from error
    _buy(study, net, plan, cases)


def follow_protocol(study, net, idata, cases):
    """Everyone after the pilot arrives as a new case, and is tested as the rules say."""
    path, table = cases.with_name("protocol.json"), study.table.copy()
    designed = bdl.design_protocol(
        idata, len(table) // 8, enrolment_cost=ENROLMENT_COST, progressbar=False
    )
    bdl.write_protocol(designed, path, overwrite=True)
    protocol = bdl.read_protocol(path)
    for case, row in table[study.pilot_size :].to_dict("index").items():
        for _ in study.costly:
            choices = protocol.choices(row)
            variable = list(choices)[study.rng.choice(len(choices), p=list(choices.values()))]
            if variable is None or pd.isna(study.reports.at[case, variable]):
                break
            table.at[case, variable] = row[variable] = study.reports.at[case, variable]
    _write(table, cases)


ROUNDS = {"plan": follow_plan, "other plan": follow_other_plan, "protocol": follow_protocol}
