"""Far rows, and rows without a mean, in every export."""

import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd
from tests.export.builders import formula_fit, reloaded
from tests.export.engines import check


@pytest.fixture(scope="module")
def saturating():
    rows = pd.DataFrame({"x": np.linspace(-3, 3, 40), "y": np.arange(40.0)})
    return reloaded(formula_fit("y ~ np.tanh(x)", rows))


def test_a_far_input_is_unfamiliar_though_its_term_levels_off(engine, saturating):
    rows = pd.DataFrame({"x": [0, 4, -4, 9, -9, 1e50, np.nan]})
    result = check(engine, saturating, rows, outputs=["unfamiliar"])
    assert result["unfamiliar"][:6].tolist() == [0, 0, 0, 1, 1, 1]


def test_a_far_design_column_is_unfamiliar_though_its_slope_is_known(engine, rng):
    X = pd.DataFrame({"one": 1.0, "x": np.linspace(0, 1, 30)})
    fit = pmd.median(rng.normal(1, [1, 1e-6], (40, 2)), X, family="gaussian")
    rows = pd.DataFrame({"one": 1.0, "x": [1.2, 50]})
    assert check(engine, fit, rows, outputs=["unfamiliar"])["unfamiliar"].tolist() == [0, 1]


def test_draws_on_both_sides_of_a_pole_have_no_mean(engine, rng):
    X, draws = pd.DataFrame({"one": 1.0, "x": np.linspace(0, 1, 9)}), rng.normal(1, 0.1, (40, 2))
    fit = pmd.median(draws, X, family="gaussian", link="inverse")
    rows = pd.DataFrame({"one": 1.0, "x": [0.5, -1, -5]})
    found = check(engine, fit, rows, outputs=["expected"])["expected"].astype(float)
    exact = (1 / (draws @ rows.T.values)).mean(axis=0)
    np.testing.assert_allclose(found, [exact[0], np.nan, exact[2]], rtol=1e-6)
