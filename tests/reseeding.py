"""Give the samplers other random numbers, as another machine's rounding soon does.

A seed fixes the data that a test makes up, but not a Hamiltonian chain, which magnifies the last
bit of every sum. So the data stay as they are here, and the seeds of everything else are moved.
A test that needs one particular set of draws can pass a NumPy generator, which is left alone.
"""

import functools
import sys
from numbers import Integral

import pytest

import bdl_pymc as bdl
from bdl_pymc import validation

STRIDE = 1_000_003  # so that a moved seed is none that a test gives to another fit


def move_seeds(patch: pytest.MonkeyPatch, shift: int) -> None:
    import pymc as pm

    generator, sample_cases, sample_model = validation.generator, bdl.BeliefNet.sample, pm.sample

    def moved(seed):
        return int(seed) + shift * STRIDE if isinstance(seed, Integral) and seed >= 0 else seed

    def moved_generator(random_seed):
        return generator(moved(random_seed))

    @functools.wraps(sample_cases)
    def same_cases(net, size, random_seed=None):
        return sample_cases(net, size, random_seed=generator(random_seed))

    @functools.wraps(sample_model)
    def moved_chains(*arguments, random_seed=None, **options):
        return sample_model(*arguments, random_seed=moved(random_seed), **options)

    # Modules that are imported later take the new function from `validation`.
    for name, module in list(sys.modules.items()):
        if name.startswith("bdl_pymc") and vars(module).get("generator") is generator:
            patch.setattr(module, "generator", moved_generator)
    patch.setattr(bdl.BeliefNet, "sample", same_cases)
    patch.setattr(pm, "sample", moved_chains)
