"""Bambi's ``hsgp()``, against Bambi's own predictions."""

import io

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import pmdepth as pmd
from tests.readers.bambi.models import NEW, TRAIN, fitted, their_mean


@pytest.fixture(autouse=True)
def bambi_can_build_it(monkeypatch):
    def without_drop_first(self, *arguments, drop_first=False, **options):
        return build(self, *arguments, **options)

    # Bambi 0.21 passes an argument that PyMC 6.5 no longer takes.
    build = pm.gp.HSGP.__init__
    monkeypatch.setattr(pm.gp.HSGP, "__init__", without_drop_first)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ z + hsgp(x, m=5, c=2) + (1|g)",
        "y ~ 0 + hsgp(np.log(hours), m=4, L=3, scale=False, centered=True)",
        "y ~ hsgp(x, z, m=3, c=1.5, iso=False) + hsgp(hours * 2, m=2, c=2)",
        "y ~ c + hsgp(x, by=c, m=4, c=1.5, share_cov=False)",
    ],
)
def test_a_gaussian_process_gives_bambis_predictions(formula):
    model, trace, fit = fitted(formula)
    fit.save(file := io.BytesIO())
    loaded = pmd.load(io.BytesIO(file.getvalue()))
    assert_allclose(loaded.predict(NEW), their_mean(model, fit.to_posterior(), NEW)[0], atol=1e-9)
    means = their_mean(model, trace, None)
    sides = [(means >= fit.predict() - 1e-9).mean(0), (means <= fit.predict() + 1e-9).mean(0)]
    assert fit.depth == pytest.approx(np.min(sides))
    assert fit.exact


def test_a_row_past_the_boundary_is_unfamiliar():
    fit = fitted("y ~ hsgp(x, m=6, c=1.5)")[2]
    rows = pd.DataFrame({"x": [TRAIN["x"].median(), TRAIN["x"].max() + np.ptp(TRAIN["x"]) / 3]})
    assert fit.predictive(rows)["unfamiliar"].tolist() == [False, True]


def test_a_gaussian_process_in_another_parameter_or_for_classes():
    model, _, fit = fitted(bmb.Formula("y ~ z", "sigma ~ hsgp(x, m=3, c=2)"))
    assert np.isfinite(fit.predictive(NEW, kind="response").iloc[:, :3]).all(axis=None)
    model, _, fit = fitted("kind ~ z + hsgp(x, m=3, c=2)", family="categorical")
    theirs = their_mean(model, fit.to_posterior(), NEW)[0]
    assert_allclose(fit.linear_predictor(NEW), np.log(theirs / theirs[:, :1]), atol=1e-9)
