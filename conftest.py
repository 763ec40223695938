"""The examples in docstrings are tests too. They may write files, so each gets its own folder."""

import pytest


@pytest.fixture(autouse=True)
def _examples_run_in_a_temporary_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
