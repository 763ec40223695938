import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import bdl_pymc as bdl
from bdl_pymc.io.traces import read_netcdf, write_netcdf

FULL_DISK = """
import resource, sys
import bdl_pymc as bdl
idata = bdl.read_trace(sys.argv[1])
for limit in (100, 5_000, 50_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        bdl.write_trace(idata, sys.argv[1])
    except bdl.BDLError as error:
        print(error)
"""


def test_a_file_reads_as_xarray_reads_it_and_is_left_unchanged(tmp_path):
    long = "a question " * 30 + "?"
    group = xr.Dataset(
        {"table": (("+ve", long, "bare"), np.arange(12.0).reshape(2, 3, 2))},
        {"+ve": ["é", "b"], long: [3, 1, 2], "flag": ("+ve", [True, False])},
        {"note": "kept"},
    )
    tree, path = xr.DataTree.from_dict({"one": group, "two/deep": group}), tmp_path / "tree.nc"
    write_netcdf(tree, path, "tree")
    before = path.read_bytes()
    xr.testing.assert_identical(read_netcdf(path), tree)
    xr.testing.assert_identical(xr.load_datatree(path, engine="h5netcdf"), tree)
    assert path.read_bytes() == before


@pytest.mark.may_skip
def test_a_write_that_runs_out_of_room_is_an_error_and_keeps_the_old_file(tmp_path):
    pytest.importorskip("resource")
    path = tmp_path / "study.nc"
    bdl.write_trace(bdl.fit(bdl.BeliefNet({"A": ["a", "b"]}), None, "exact"), path)
    before = path.read_bytes()
    printed = subprocess.check_output([sys.executable, "-B", "-c", FULL_DISK, path], text=True)
    assert printed.count("Cannot write") == 3
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before
