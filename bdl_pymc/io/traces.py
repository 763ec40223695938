"""Traces and simulated races as netCDF files, by way of an image in memory."""

import io
import os
from pathlib import Path
from typing import Any

import h5py
import xarray as xr

from bdl_pymc.data.table import TABLE_FILE
from bdl_pymc.errors import BDLError
from bdl_pymc.estimation.answers import with_current_answers
from bdl_pymc.files import SEAL, PathLike, as_path, replacing, sealed, unless_sealed
from bdl_pymc.posterior.trace import from_trace, migrated, net_of

TRACE = "trace"  # its kind, for the seal


def read_trace(path: PathLike) -> xr.DataTree:
    """Load a saved trace into memory, so that its file may then be replaced.

    Parameters
    ----------
    path
        A netCDF file that `write_trace` or `bdl fit` saved.

    Returns
    -------
    xarray.DataTree
        The trace, with its net and its cases.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> bdl.write_trace(bdl.fit(net, None, "exact", draws=10, chains=2), "prior.nc")
    >>> bdl.read_trace("prior.nc")["posterior"]["theta_A"].shape
    (2, 10, 2)
    """
    path = as_path(path)
    if not path.is_file():
        raise BDLError(f"{path}: there is no such file.")
    try:
        idata = migrated(read_netcdf(path))
        from_trace(idata, uses_weights=True)
    except BDLError as error:
        raise BDLError(f"{path}: {error}") from None
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise BDLError(
            f"{path} is not a trace, or is damaged. `bdl fit` writes one, as a netCDF file."
        ) from error
    if isinstance(way := idata["study"].attrs.get(TABLE_FILE), str):
        idata["study"].attrs[TABLE_FILE] = os.path.normpath(path.absolute().parent / way)
    return idata


def write_trace(
    idata: xr.DataTree, path: PathLike, *, overwrite: bool = False, table: PathLike | None = None
) -> None:
    """Save a trace as netCDF. A failed write leaves any earlier file as it was.

    A trace holds the cases, so only you can read it, unless you name their `table`.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    path
        The file to write.
    overwrite
        Replace the file even if it is anything but an unedited trace from this function.
    table
        The file of the cases. Those who may read it may then read the trace.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> bdl.write_trace(bdl.fit(net, None, "exact", draws=10), "prior.nc")
    """
    net_of(idata)
    idata = with_current_answers(idata)
    if TABLE_FILE in idata["study"].attrs:  # a relative path survives a move of the whole folder
        way = os.path.relpath(idata["study"].attrs[TABLE_FILE], as_path(path).absolute().parent)
        idata = idata.copy()
        idata["study"].attrs = idata["study"].attrs | {TABLE_FILE: Path(way).as_posix()}
    private = True if table is None else as_path(table)
    write_netcdf(idata, path, TRACE, overwrite, private=private)


def read_netcdf(path: Path) -> xr.DataTree:
    """Load a whole file, in time proportional to its number of variables.

    The engine is h5netcdf, since the netCDF C library cannot read names of over 256 bytes.
    """
    image = io.BytesIO(path.read_bytes())
    with h5py.File(image, "r+") as file:
        file.visititems(_drop_dimension_number)
    image.seek(0)
    return xr.load_datatree(image, engine="h5netcdf")


def write_netcdf(
    data: xr.DataTree | xr.Dataset,
    path: PathLike,
    kind: str,
    overwrite: bool = False,
    *,
    private: bool | Path = False,
) -> None:
    """Replace a file whole. HDF5 never writes to the disk, since a failed write crashes it."""
    # Not xarray's own memoryview: Python 3.12 can crash on freeing one that a traceback holds.
    image: Any = io.BytesIO()
    data.to_netcdf(image, engine="h5netcdf")
    image.seek(0, io.SEEK_END)
    image.write(SEAL.encode())  # HDF5 records where its data ends, and readers ignore what follows
    with replacing(path, unless_sealed(kind), overwrite, private=private) as temporary:
        temporary.write_bytes(sealed(image.getvalue(), kind))


def _drop_dimension_number(name: str, item: h5py.HLObject) -> None:
    # h5netcdf resolves this number by reading every dimension of the group, once for each
    # coordinate. A coordinate of one axis is its own dimension, and is found at once without it.
    if isinstance(item, h5py.Dataset) and item.ndim == 1 and item.is_scale:
        item.attrs.pop("_Netcdf4Coordinates", None)
