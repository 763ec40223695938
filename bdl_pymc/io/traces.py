"""Traces as netCDF files."""

from os import PathLike
from pathlib import Path

import xarray as xr

from bdl_pymc.errors import BDLError
from bdl_pymc.io.netcdf import read_netcdf, write_netcdf
from bdl_pymc.posterior.trace import from_trace, net_of


def read_trace(path: str | PathLike[str]) -> xr.DataTree:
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
    if not Path(path).is_file():
        raise BDLError(f"{path}: there is no such file.")
    try:
        idata = read_netcdf(Path(path))
        from_trace(idata, uses_weights=True)
    except BDLError as error:
        raise BDLError(f"{path}: {error}") from None
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise BDLError(
            f"{path} is not a trace, or is damaged. `bdl fit` writes one, as a netCDF file."
        ) from error
    return idata


def write_trace(idata: xr.DataTree, path: str | PathLike[str]) -> None:
    """Save a trace as netCDF. A failed write leaves any earlier file as it was.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    path
        The file to write.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> bdl.write_trace(bdl.fit(net, None, "exact", draws=10), "prior.nc")
    """
    net_of(idata)
    write_netcdf(idata, path)
