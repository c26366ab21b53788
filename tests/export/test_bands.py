"""Bands made by `pd.cut` and `searchsorted` score as pandas and NumPy make them, everywhere."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pmdepth as pmd
from tests.export.builders import OF_THE_MEDIAN, reloaded
from tests.export.engines import check
from tests.problems import prior_trace
from tests.readers.bambi.models import fitted

EDGES = np.array([0.0, 30, 50, 120])
NAMES = {
    "pd": pd,
    "edges": EDGES,
    "inner": EDGES[1:3],
    "unbounded": [-np.inf, 30, 50, np.inf],
    "words": ["young", "middle", "old"],
    "twice": ["outer", "inner", "outer"],
    "numbers": [7, 3, 5],
    "gaps": pd.IntervalIndex.from_tuples([(0, 30), (30.005, 50), (50.01, 120)], closed="both"),
}
TRAIN = pd.DataFrame({"age": np.linspace(18, 80, 30), "y": np.sin(np.arange(30))})
NEW = pd.DataFrame({"age": [-1, 0, 1e-9, 29.9, 30, 30.001, 30.01, 50, 50.1, 79, 120, 121, np.nan]})

CALLS = [
    "pd.cut(age, edges)",
    "pd.cut(age, edges, right=False, labels=words)",
    "pd.cut(x=age, bins=edges, include_lowest=True)",
    "pd.cut(age, edges, False, numbers, include_lowest=True)",
    "pd.cut(age, edges, labels=twice, ordered=False)",
    "pd.cut(age, unbounded)",
    "pd.cut(age, gaps)",
    "pd.cut(age, edges, labels=False)",
    "np.searchsorted(inner, age)",
    "np.searchsorted(inner, age, side='right')",
    "inner.searchsorted(age, 'right')",
]


@pytest.mark.parametrize("call", CALLS)
def test_each_band_has_its_own_effect(call):
    fit = fitted(f"y ~ 0 + C({call})", TRAIN, extra_namespace=NAMES)[2]
    old, new = (eval(call, NAMES | {"np": np, "age": x.age}) for x in (TRAIN, NEW))
    effects = dict(zip(old, fit.predict(), strict=True))
    expected = np.where(NEW.age.isna(), np.nan, [effects.get(x, np.nan) for x in new])
    assert len(set(effects.values())) == len(effects) > 1
    for model in (fit, reloaded(fit)):
        np.testing.assert_allclose(model.predict(NEW, errors="coerce"), expected)


def test_a_number_of_bins_keeps_its_edges():
    fit = fitted("y ~ 0 + pd.cut(age, 3)", TRAIN, extra_namespace=NAMES)[2]
    codes = pd.cut(NEW.age, pd.cut(TRAIN.age, 3, retbins=True)[1]).cat.codes
    expected = np.append(fit.vector, np.nan)[codes]
    np.testing.assert_allclose(reloaded(fit).predict(NEW, errors="coerce"), expected)


def test_a_value_outside_the_bands_is_no_new_group(engine):
    formula = "y ~ pd.cut(age, unbounded, labels=False) + (1|pd.cut(age, edges))"
    fit = fitted(formula, TRAIN, extra_namespace=NAMES)[2]
    result = check(engine, fit, NEW, new_groups="population", outputs=OF_THE_MEDIAN)
    assert result["prediction"].isna().tolist() == pd.cut(NEW.age, EDGES).isna().tolist()


@pytest.mark.parametrize(("side", "held"), [("left", pm.Data), ("right", lambda _, x: x)])
def test_searchsorted_in_a_pymc_graph(side, held):
    with pm.Model() as model:
        age = pm.Data("age", TRAIN.age)
        bands = pt.searchsorted(held("inner", EDGES[1:3]), age, side=side)
        shifted = pt.searchsorted(EDGES[::-1], age, side=side, sorter=[3, 2, 1, 0]) - 1
        eta = pm.Normal("e", shape=3)[bands] + pm.Normal("f", shape=3)[shifted]
        pm.Normal("y", eta + pm.Normal("b") * bands**2, observed=TRAIN.y)
    fit, rows = pmd.median(prior_trace(model), model=model), NEW[2:10]
    at = np.searchsorted(EDGES[1:3], rows.age, side)
    expected = (fit.coef["e"].values + fit.coef["f"].values)[at] + float(fit.coef["b"]) * at**2
    np.testing.assert_allclose(reloaded(fit).predict(rows), expected)
