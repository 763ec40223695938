"""Run the README's first program, which prints the output shown there, and draw its picture."""

import re
from pathlib import Path

import bdl_pymc as bdl

ROOT = Path(__file__).parents[2]

if __name__ == "__main__":
    text, names = (ROOT / "README.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    ax = bdl.plots.plot_gains(names["ranking"])
    ax.figure.savefig(ROOT / "docs" / "images" / "gains.png", dpi=90, bbox_inches="tight")
