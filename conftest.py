"""The examples in docstrings are tests too. They may write files, so each gets its own folder."""

import pytest


@pytest.fixture(autouse=True)
def _examples_run_in_a_temporary_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


def pytest_addoption(parser):
    parser.addoption(
        "--reseed",
        type=int,
        default=0,
        metavar="N",
        help="give the samplers their Nth other set of seeds, to find tests that pass by luck",
    )


def pytest_configure(config):
    if shift := config.getoption("reseed"):
        from tests.reseeding import move_seeds

        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        move_seeds(patch, shift)
