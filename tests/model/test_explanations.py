"""The parts of a row's linear predictor, against the design written out by hand."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import pmdepth as pmd
from tests.model.term_models import reloaded
from tests.problems import prior_trace
from tests.readers.bambi import models
from tests.readers.bambi.models import NEW, TRAIN

FORMULA = "bs(z, df=4) + c + scale(x):b + (x|g) + offset(np.log(hours))"


def test_a_formula_has_a_part_for_each_term_that_averages_zero(tmp_path):
    fit = models.fitted(f"count ~ {FORMULA}", family="poisson")[2]
    names = ["bs(z, df=4)", "c", "scale(x):b", "1|g", "x|g", "offset", "baseline"]
    new = NEW.assign(g=["new", *NEW["g"][1:]], x=NEW["x"].mask(NEW.index == "row 2"))
    options = {"new_groups": "population", "errors": "coerce"}
    for model in (fit, reloaded(fit, tmp_path)):
        assert_allclose(model.explain(TRAIN).mean()[:-1], 0, atol=1e-12)
        table = model.explain(new, **options)
        assert list(table) == names and table.index.equals(new.index)
        assert_allclose(table.sum(axis=1, skipna=False), fit.linear_predictor(new, **options))
        effects = fit.coef["c"].to_series().reindex(list("abc"), fill_value=0)
        expected = new["c"].map(effects) - TRAIN["c"].map(effects).mean()
        assert_allclose(table["c"].drop("row 2"), expected.drop("row 2"))
        assert_allclose(table["baseline"].dropna(), fit.linear_predictor().mean())
    pd.testing.assert_frame_equal(fit.explain(), fit.explain(TRAIN))


def test_the_largest_parts_come_with_the_share_of_draws_that_agree(rng):
    X = pd.DataFrame(rng.normal(2, 1, size=(60, 4)), columns=list("abcd")).assign(one=1.0)
    draws = rng.normal([1, -0.5, 0.1, 0, 3], 0.4, size=(200, 5))
    fit = pmd.median(draws, X, family="gaussian")
    centred = (X - X.mean()).to_numpy()[:, :4]
    parts, table = centred * fit.vector[:4], fit.explain(top=3)
    agree = (np.sign(centred[:, None] * draws[:, :4]) == np.sign(parts)[:, None]).mean(axis=1)
    for at, order in enumerate(np.argsort(-abs(parts), axis=1).T[:3], 1):
        assert table[f"reason_{at}"].tolist() == X.columns[order].tolist()
        assert_allclose(table[f"part_{at}"], parts[np.arange(60), order])
        assert_allclose(table[f"agreement_{at}"], agree[np.arange(60), order])
    assert fit.explain(top=9).shape[1] == 12
    with pytest.raises(ValueError, match="top must be a whole number"):
        fit.explain(top=0)


def test_a_pymc_basis_and_an_index_are_one_term_each():
    with pm.Model() as model:
        x, g = pm.Data("x", TRAIN["x"]), pm.Data("g", np.arange(48) % 4)
        basis, effects = pm.math.stack([x, x**2, x**3], axis=1), pm.Normal("u", shape=4)
        pm.Normal("y", basis @ pm.Normal("w", shape=3) + effects[g], observed=TRAIN["y"])
    fit = pmd.median(prior_trace(model), model=model)
    table = fit.explain()
    assert sorted(table) == ["baseline", "u", "w"]
    curve = np.vander(TRAIN["x"], 4, True)[:, 1:] @ fit.coef["w"].values
    assert_allclose(table["w"], curve - curve.mean())


@pytest.mark.filterwarnings("ignore:The intercept is omitted")
@pytest.mark.parametrize(("response", "family"), [("kind", "categorical"), ("grade", "cumulative")])
def test_each_of_several_predictors_adds_up(response, family):
    fit = models.fitted(f"{response} ~ x + c", family=family)[2]
    table, eta = fit.explain(NEW), fit.linear_predictor(NEW)
    assert_allclose(table.T.groupby(level=0, sort=False).sum().T, eta, atol=1e-12)


def test_a_small_model_explains_with_its_own_terms(rng):
    X = pd.DataFrame(rng.normal(size=(80, 3)), columns=list("abc"))
    fit = pmd.median(rng.normal([2, -2, 0], 0.1, (99, 3)), X, family="bernoulli", max_terms=2)
    assert list(fit.explain(X[["a", "b"]])) == ["a", "b", "baseline"]


def test_the_draws_of_a_slope_for_each_level_are_centred_too():
    rows = models.rows(300, 0).assign(x=lambda table: table["x"] + 3)
    model, trace, fit = models.fitted("y ~ 0 + x:b", rows)
    each = models.their_mean(model, trace, rows)
    signs = np.sign(each - each.mean(axis=1, keepdims=True))
    expected = (signs == np.sign(fit.explain()["x:b"].to_numpy())).mean(axis=0)
    assert abs(fit.explain(top=1)["agreement_1"] - expected).mean() < 0.03
