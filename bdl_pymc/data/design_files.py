"""A plan's sampling design, on its way from the plan to the user's table.

The probabilities follow the cases' other cells, so a laboratory could read those from them. They
therefore never go in the worklist, which holds only the round's tag. They wait in a file beside the
table, until `record` puts them in the table's column `bdl_design`.
"""

import json
import re
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.data.design import Round, Status, drawn_in
from bdl_pymc.errors import BDLError
from bdl_pymc.files import write_bytes

DESIGN_FORMAT = 1
DESIGN_ATTRIBUTE = "bdl_design"  # of a plan's frame, which holds the file's text
_TAG = re.compile("r[0-9a-f]{8}")


class PlannedRound(NamedTuple):
    tag: str
    ids: list[str]  # of the cases at the time
    samples: list[Round]  # one for each variable, with no number yet

    @classmethod
    def of(cls, ids: pd.Index, samples: Sequence[Round]) -> "PlannedRound":
        """Its tag is a digest, so that the same plan is the same round."""
        untagged = cls("", list(map(str, ids)), list(samples))
        tag = f"r{zlib.crc32(untagged.text().encode()):08x}"
        return cls(tag, untagged.ids, [sample._replace(tag=tag) for sample in samples])

    @classmethod
    def parse(cls, text: str, source: object) -> "PlannedRound":
        try:
            stored = json.loads(text)
            if stored["format"] > DESIGN_FORMAT:
                raise BDLError(f"{source} has format {stored['format']}. Upgrade bdl_pymc.")
            samples = [
                Round(0, "", name, np.array(inclusion, dtype=float), np.array(status, np.int8))
                for name, (inclusion, status) in stored["variables"].items()
            ]
            found = cls.of(pd.Index(stored["cases"]), samples)
            is_whole = found.tag == stored["tag"]
        except (AttributeError, KeyError, OverflowError, TypeError, json.JSONDecodeError):
            is_whole = False
        if not is_whole:
            raise BDLError(
                f"{source} is damaged. Restore it; or delete it, and the round's probabilities "
                "will be fitted."
            )
        return found

    def text(self) -> str:
        variables = {
            sample.variable: [
                [float(f"{probability:.6g}") for probability in sample.inclusion],
                sample.status.tolist(),
            ]
            for sample in self.samples
        }
        stored = {"format": DESIGN_FORMAT, "tag": self.tag, "cases": self.ids}
        return json.dumps(stored | {"variables": variables})

    def drawn(self, variable: str) -> list[str]:
        """The ids of the cases in which it drew a variable."""
        masks = (each.status == Status.DRAWN for each in self.samples if each.variable == variable)
        return [self.ids[row] for mask in masks for row in np.flatnonzero(mask)]


def file_name(tag: str) -> str:
    return f"design-{tag}.json"


def save(planned: PlannedRound, folder: Path, table: Path | None) -> Path:
    """It is as private as the table. Its name is its digest, so it replaces nothing but itself."""
    path = folder / file_name(planned.tag)
    write_bytes(path, planned.text().encode(), None, overwrite=True, private=table or True)
    return path


def find(tag: str, attributes: dict, folders: Iterable[Path]) -> PlannedRound | None:
    """From a plan's own frame, or else from the first folder that has its file."""
    if DESIGN_ATTRIBUTE in attributes:
        planned = PlannedRound.parse(attributes[DESIGN_ATTRIBUTE], "The plan's design")
        if planned.tag == tag:
            return planned
    if _TAG.fullmatch(tag):
        for path in (folder / file_name(tag) for folder in folders):
            if path.is_file():
                return PlannedRound.parse(path.read_text("ascii", "replace"), path)
    return None


def unrecorded(
    table: Path, ids: pd.Index, has_result: dict[str, np.ndarray], held: Sequence[Round]
) -> list[str]:
    """A doubt for each design beside a table that has its results, but not its probabilities."""
    tags, names, doubts = {each.tag for each in held}, ids.astype(str), []
    for path in sorted(table.parent.glob(file_name("r" + "?" * 8))):
        if path.name in map(file_name, tags):
            continue
        with suppress(BDLError, OSError):  # it may be another table's, or another user's
            planned = PlannedRound.parse(path.read_text("ascii", "replace"), path)
            for variable in has_result.keys() & {each.variable for each in planned.samples}:
                rounds = [each for each in held if each.variable == variable]
                is_unexplained = has_result[variable] & ~drawn_in(rounds, len(ids))
                drawn = planned.drawn(variable)
                if (names.isin(drawn) & is_unexplained).sum() > len(drawn) / 2:
                    doubts.append(
                        f"The table has results of {variable} from the round in {path.name}, but "
                        "not the probabilities with which they were drawn, so those will be "
                        f"fitted. To restore them, record that list again, with {planned.tag} on "
                        "each line in a column bdl_round."
                    )
    return doubts
