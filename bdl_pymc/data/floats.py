"""A float of 16 or 32 bits means its shortest decimal.

Widened bit for bit, the float32 5.7 is 5.69999981, which falls below a cut at 5.7.
"""

import numpy as np
import pandas as pd


def widened(cells: pd.Series) -> pd.Series:
    """Return a column with any narrow floats as the doubles that print the same."""
    if not _is_narrow(cells.dtype):
        return cells
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.cat.rename_categories(widened(cells.cat.categories.to_series()).to_numpy())
    narrow = cells.to_numpy(dtype=_numpy_type(cells.dtype), na_value=np.nan)
    values, positions = np.unique(narrow, return_inverse=True)
    return pd.Series(values.astype(str).astype(float)[positions], cells.index, name=cells.name)


def with_wide_floats(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame with each column `widened`. The given one is not changed."""
    narrow = [position for position, dtype in enumerate(frame.dtypes) if _is_narrow(dtype)]
    if not narrow:
        return frame
    frame = frame.copy(deep=False)
    for position in narrow:
        frame.isetitem(position, widened(frame.iloc[:, position]).array)
    return frame


def _is_narrow(dtype: object) -> bool:
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    return _numpy_type(dtype) in ("float16", "float32")


def _numpy_type(dtype: object) -> str:
    """Name the type of the numbers in a plain, nullable, Arrow or sparse column."""
    return str(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
