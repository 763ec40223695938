"""Made-up studies with a known truth, which cross everything that the manual promises.

    python -m tests.benchmarks.gauntlet FIRST LAST [--reference] [--only ROW ...] [--jobs N]

Each seed takes one row from each of five tables, and a size. Gaps are always ignorable and every
case has some chance, so every answer should be right. A new feature is one more row.

    questions.py  what is asked, with an independent route to its answer
    choices.py    who is tested, and how the column that chose them is written
    samples.py    how the cohort was drawn: simply, as a survey, or in clusters
    results.py    what a test reports, and to whom it applies
    gaps.py       which cheap cells are empty

`recipe.py` crosses the rows, and `study.py` makes the table from the people of `world.py`.
`product.py` answers as a user would, `reference.py` gives the truth and a plain estimator, and
`verdicts.py` and `summary.py` judge them.
"""
