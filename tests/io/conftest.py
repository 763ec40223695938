import pytest

import bdl_pymc as bdl


@pytest.fixture
def garden():
    states = {"Soil": ["sand", "loam", "clay"], "Light": ["sun", "shade"], "Crop": ["poor", "good"]}
    return bdl.BeliefNet(states, {"Crop": ["Soil", "Light"]})


@pytest.fixture
def saved(tmp_path):
    """Save text under a name, byte for byte, and return its path."""

    def save(name, text, encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return save
