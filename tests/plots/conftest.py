"""The fits that the tests of several plots share."""

import numpy as np
import pytest
from scipy import stats

import pmdepth as pmd
from tests.plots.builders import Case


@pytest.fixture(scope="module")
def case():
    return Case()


@pytest.fixture(scope="module")
def tilted():
    """Standard normal draws, weighted to stand for a normal about 1."""
    draws = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)[:, None]
    draws = np.random.default_rng(0).permutation(draws)
    return pmd.median(draws, [[1.0], [2.0]], family="gaussian", log_weights=draws[:, 0])
