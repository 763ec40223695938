"""Traces as netCDF files."""

from os import PathLike
from pathlib import Path

import xarray as xr

from bdl_pymc.errors import BDLError
from bdl_pymc.io.files import replacing
from bdl_pymc.posterior.trace import from_trace, net_of


def read_trace(path: str | PathLike[str]) -> xr.DataTree:
    """Load a saved trace into memory, so that its file may then be replaced."""
    if not Path(path).is_file():
        raise BDLError(f"{path}: there is no such file.")
    try:
        idata = xr.load_datatree(path, engine="h5netcdf")
        from_trace(idata)
    except BDLError as error:
        raise BDLError(f"{path}: {error}") from None
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise BDLError(
            f"{path} is not a trace, or is damaged. `bdl fit` writes one, as a netCDF file."
        ) from error
    return idata


def write_trace(idata: xr.DataTree, path: str | PathLike[str]) -> None:
    """Save a trace as netCDF. An interrupted write leaves any earlier file as it was."""
    net_of(idata)
    with replacing(path) as temporary:
        idata.to_netcdf(temporary, engine="h5netcdf")
