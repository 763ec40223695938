"""What holds for every test, the examples in docstrings included."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[1] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of public networks and data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the folder of public networks and data is absent")
    return SHARED


@pytest.fixture(autouse=True)
def _examples_run_in_a_temporary_folder(request):
    """An example may write files."""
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


def pytest_collection_modifyitems(config, items):
    """An example prints the digits that its own seed gives, so --reseed leaves examples out."""
    if config.getoption("reseed"):
        examples = [item for item in items if isinstance(item, pytest.DoctestItem)]
        config.hook.pytest_deselected(items=examples)
        items[:] = [item for item in items if not isinstance(item, pytest.DoctestItem)]


def _fail_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{reason}\nOnly a test that is marked may_skip may skip."
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A test that skips for want of a package would otherwise never be missed."""
    report = yield
    needs_absent_folder = "shared" in item.fixturenames and not SHARED.is_dir()
    if needs_absent_folder or item.get_closest_marker("may_skip"):
        return report
    return _fail_if_skipped(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
