"""Rounds of plan, part-fill, sort, record and refit, in any order: no result changes subject."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.data.cases import encode_cases, read
from bdl_pymc.data.worklists.lines import PLACE_COLUMN
from bdl_pymc.data.worklists.purchases import purchase_list
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.trace import from_trace, to_trace

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")

# Each subject has a state of X and Y to itself, so a misplaced result cannot pass for a right one.
SUBJECTS = [f"s{number}" for number in range(200)]
NET = bdl.BeliefNet({"Group": ["a", "b"], "X": SUBJECTS, "Y": SUBJECTS})


def load(path):
    return (pd.read_excel if path.suffix == ".xlsx" else pd.read_csv)(path, dtype=str).fillna("")


def save(frame, path):
    if path.suffix == ".xlsx":
        frame.to_excel(path, index=False)
    else:
        frame.to_csv(path, index=False, lineterminator="\r\n", encoding="utf-8-sig")


def purchases(cases, rows, variables, net=NET):
    """A plan for these cells, made from a trace as the planner makes one."""
    theta = net.layout.normalize(net.flat_prior)[None, None]
    fitted = from_trace(to_trace(Posterior(net, encode_cases(net, cases), theta)))
    return purchase_list(net, fitted.cases, np.array(rows), np.array(variables)).assign(cost=1.0)


class Study:
    def __init__(self, seed, folder):
        self.rng, self.folder = np.random.default_rng(seed), folder
        self.suffix = ".xlsx" if seed % 6 == 5 else ".csv"
        self.path, self.unused = folder / f"cases{self.suffix}", iter(SUBJECTS)
        names = list(itertools.islice(self.unused, 12))
        groups = self.rng.choice(["a", "b"], 12)
        save(pd.DataFrame({"name": names, "Group": groups, "X": "", "Y": ""}), self.path)
        self.lists, self.recorded = [], set()
        self.refit()

    def subjects(self):
        table = load(self.path)
        return [row.name or row.X or row.Y for row in table.itertuples()]

    def refit(self):
        self.cases = read(self.path, NET).frame(NET, numbered=True)
        self.fitted = dict(zip(map(str, self.cases.index), self.subjects(), strict=True))

    def plan(self):
        size = len(self.cases)
        cells = np.argwhere(self.cases[list(NET.variables)].isna().to_numpy() & [False, True, True])
        chosen = self.rng.permutation(cells)[:4].tolist()
        chosen += [[size + new, v] for new in range(self.rng.integers(3)) for v in (1, 2)]
        if not chosen:
            return
        plan = purchases(self.cases, *np.transpose(chosen))
        path = self.folder / f"list{len(self.lists)}{self.suffix}"
        bdl.write_worklist(plan, path)
        # The list has an order of its own, and may name a case by its row.
        places = plan[PLACE_COLUMN] if PLACE_COLUMN in plan else [""] * len(plan)
        pairs = zip(places, map(str, plan["case"]), strict=True)
        listed = {place or case: case for place, case in pairs}
        assert set(listed) == set(load(path)["case"])
        who = {name: self.fitted.get(case) or next(self.unused) for name, case in listed.items()}
        by_digest = plan["bdl_check"].str.match("v3_[cg]").any()
        self.lists.append((path, who, self.fitted if by_digest else {}))

    def fill(self):
        path, who, _ = self.lists[self.rng.integers(len(self.lists))]
        work = load(path).sample(frac=1, random_state=self.rng)
        back = self.rng.random(len(work)) < 0.6
        work.loc[back, "result"] = work["case"][back].map(who)
        save(work, path)

    def sort(self):
        save(load(self.path).sample(frac=1, random_state=self.rng), self.path)

    def resave(self):
        table = load(self.path)
        save(table[self.rng.permutation(table.columns)], self.path)

    def record(self):
        path, _, fitted = self.lists[self.rng.integers(len(self.lists))]
        ids = map(str, bdl.read_cases(self.path, NET).index)
        now = dict(zip(ids, self.subjects(), strict=True))
        moved = any(now.get(case) != fitted[case] for case in fitted)
        before = self.path.read_bytes(), path.read_bytes()
        if moved:
            with pytest.raises(bdl.BDLError, match="sorted"):
                bdl.record(self.path, path, self.path)
            assert (self.path.read_bytes(), path.read_bytes()) == before
            return
        bdl.record(self.path, path, self.path, net=NET)
        self.recorded |= {(r.result, r.variable) for r in load(path).itertuples() if r.result}
        table, subjects = load(self.path), self.subjects()
        held = {(s, v) for v in "XY" for s, cell in zip(subjects, table[v], strict=True) if cell}
        assert held == self.recorded and len(set(subjects)) == len(subjects)
        assert all(((table[v] == subjects) | (table[v] == "")).all() for v in "XY")


@pytest.mark.parametrize("seed", range(12))
def test_every_result_ends_on_its_own_subject_or_is_refused(seed, tmp_path):
    study = Study(seed, tmp_path)
    steps = ["plan"] * 3 + ["fill"] * 7 + ["record"] * 7 + ["refit"] * 2 + ["sort", "resave"]
    for step in ["plan", "fill", "record", *study.rng.permutation(steps)]:
        getattr(study, step)()
    assert study.recorded


def filled(plan):
    return plan.assign(result="s1")


def test_the_commands_notice_a_sort_and_keep_two_plans_apart(tmp_path, monkeypatch, capsys, garden):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"who": list("fedcba"), "Soil": "loam", "Light": "sun", "Crop": ""})
    save(table, Path("cases.csv"))
    bdl.write_network(garden.replace(prior=1), "net.toml")
    assert main(["fit", "net.toml", "cases.csv", "-o", "t.nc", "--method", "exact"]) == 0
    for name in ("one.csv", "two.xlsx"):
        assert main(["next", "t.nc", "--budget", "20", "--max-new-cases", "1", "-o", name]) == 0
        work = load(Path(name))
        answers = {"Soil": "clay", "Light": "sun", "Crop": "good"}
        save(work.assign(result=work["variable"].map(answers)), Path(name))
    save(table.sort_values("who"), Path("sorted.csv"))
    assert main(["record", "sorted.csv", "one.csv", "-o", "sorted.csv"]) == 1
    assert "have been sorted" in capsys.readouterr().err
    for name in ("one.csv", "two.xlsx") * 2:
        assert main(["record", "cases.csv", name, "-o", "cases.csv"]) == 0
    ids = load(Path("cases.csv"))["bdl_case"].tolist()
    assert len(ids) == 8 and ids[6] == "new-1" and ids[7].startswith("new-1.p")


@pytest.mark.parametrize("read", [False, True])
def test_frames_may_be_sorted_but_not_renumbered(read):
    raw = pd.DataFrame({"name": list("dcba"), "Group": list("baba"), "X": None})
    cases = bdl.read_cases(raw, NET) if read else raw
    first, second = (filled(purchases(cases, [1, 4], [v, v])) for v in (1, 2))
    merged = bdl.record(bdl.record(cases.iloc[::-1], first), second)
    assert merged.loc[1, ["X", "Y"]].tolist() == ["s1", "s1"] and len(merged) == 6
    for table in (raw.iloc[::-1], cases.iloc[[1, 2, 0, 3]]):
        with pytest.raises(bdl.BDLError, match="sorted"):
            bdl.record(table.reset_index(drop=True), first)


def test_without_names_a_sort_is_noticed(saved):
    def table(groups):
        return saved("cases.csv", "Group,X\n" + "".join(f"{group},\n" for group in groups))

    plan = filled(purchases(bdl.read_cases(table("abbabaab"), NET), [0], [1]))
    assert bdl.record(table("abbabaab"), plan)["X"].tolist()[:2] == ["s1", ""]
    for groups in ("aaaabbbb", "ababaab"):
        with pytest.raises(bdl.BDLError, match="sorted, added, deleted"):
            bdl.record(table(groups), plan)


def test_fresh_row_numbers_do_not_hide_a_sort(saved):
    cases = pd.read_csv(saved("a.csv", ",name,Group,X\n0,bo,a,\n1,al,a,\n"))
    with pytest.raises(bdl.BDLError, match="sorted"):
        plan = filled(purchases(cases, [0], [1]))
        bdl.record(saved("a.csv", ",name,Group,X\n0,al,a,\n1,bo,a,\n"), plan)


@pytest.mark.parametrize(
    ("typed", "resaved"),
    [("007", "7"), ("2021-03-09", "3/9/21"), ("0.12345678912", "0,123456789"), ("True", "TRUE")],
)
def test_a_spreadsheet_may_respell_a_cell(saved, typed, resaved):
    cases = pd.read_csv(saved("a.csv", f"key,Group,X\n{typed},a,\nother,a,\n"))
    path = saved("a.csv", f"Key;Group;X;note\n{resaved};a;;hi\nother;a;;\n")
    plan = filled(purchases(cases, [0], [1]))
    assert bdl.record(path, plan)["X"].tolist() == ["s1", ""]
    with pytest.raises(bdl.BDLError, match="sorted"):
        bdl.record(saved("a.csv", f"Key;Group;X\nother;a;\n{resaved};a;\n"), plan)


def test_counts_are_checked_before_and_after_they_are_spread_out(saved):
    path = saved("cases.csv", "Group,X,n\na,,3\nb,,2\n")
    cases = bdl.read_cases(path, NET, count_column="n")
    first, second = (filled(purchases(cases, [row], [1])) for row in (1, 4))
    with pytest.raises(bdl.BDLError, match="sorted"):
        bdl.record(saved("other.csv", "Group,X,n\nb,,2\na,,3\n"), first, count_column="n")
    for plan in (first, second):
        bdl.record(path, plan, path, count_column="n")
    assert load(path)["X"].tolist() == ["", "s1", "", "", "s1"]


def test_version_2_of_the_worklist(saved):
    worklist = Path(__file__).parents[2] / "formats" / "worklist_v2.csv"
    merged = bdl.record(saved("a.csv", "name,Group,X\nbo,a,\nal,b,\n"), worklist)
    assert merged["X"].tolist() == ["", "s1", "s2"]
    with pytest.raises(bdl.BDLError, match="sorted"):
        bdl.record(saved("a.csv", "name,Group,X\nal,b,\nbo,a,\n"), worklist)
    with pytest.raises(bdl.BDLError, match="sorted"):
        bdl.record(saved("a.csv", "Group,X\nb,\na,\n"), worklist)
    with pytest.raises(bdl.BDLError, match="check has been changed"):
        bdl.record(merged, saved("cut.csv", worklist.read_text().replace("_u_", "_")))
