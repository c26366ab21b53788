"""A classifier's reasons push towards its class, in Python and in each database alike."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import pmdepth as pmd
from tests.export.builders import reloaded
from tests.readers.bambi import models

pytestmark = pytest.mark.filterwarnings("ignore:The intercept is omitted")

COSTS = {"false_negative": 6, "false_positive": 1}
NAMES = ["income", "debt", "late", "age"]
ROWS = models.rows(60, 3)[["x", "z", "c", "g"]].reset_index(drop=True)
ROWS[["x", "z"]] *= np.geomspace(1, 1000, len(ROWS))[:, None]


@cache
def two_classes(threshold=0.5):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(1, 1, size=(80, 4)), columns=NAMES).assign(one=1.0)
    draws = rng.normal([-1, 0.9, 0.7, -0.1, -1], 0.2, (200, 5))
    options = {"family": "bernoulli", "classes": ["Paid", "paid"], "threshold": threshold}
    return pmd.median(draws, X, **options), X, draws


@cache
def several_classes(response, family, **options):
    model, trace, fit = models.fitted(f"{response} ~ x + z + c + (1|g)", family=family)
    return pmd.median(trace, model=model, **options) if options else fit


def assert_reasons(table, values, pushes):
    """Check the table against the (rows, terms) values, ranked one row at a time."""
    for row in values.index:
        ranked = pushes.loc[row][pushes.loc[row] > 0].sort_values(ascending=False).index
        for at in range(table.shape[1] // 3):
            name, part, agreement = table.loc[row].iloc[3 * at : 3 * at + 3]
            if at < len(ranked):
                assert name == ranked[at] and part == pytest.approx(values.at[row, name])
            else:
                assert pd.isna([name, part, agreement]).all()


@pytest.mark.parametrize("threshold", [0.5, 0.15])
@pytest.mark.parametrize(
    "options", [{}, {"costs": COSTS}, {"towards": "Paid"}, {"towards": "paid", "costs": COSTS}]
)
def test_of_two_classes_each_has_its_sign(threshold, options):
    fit, X, draws = two_classes(threshold)
    labels = fit.decide(X, COSTS) if "costs" in options else fit.predict(X)
    signs = np.where(np.broadcast_to(options.get("towards", labels), len(X)) == "paid", 1, -1)
    parts = ((X - X.mean()) * fit.vector)[NAMES]
    for table in (fit.explain(top=3, **options), reloaded(fit).explain(X, 3, **options)):
        assert_reasons(table, parts, parts.mul(signs, axis=0))
    agree = pd.Series((np.sign(draws) == np.sign(fit.vector)).mean(axis=0), X.columns)
    assert_allclose(table["agreement_2"], table["reason_2"].map(agree))
    assert 0 < table["reason_3"].count() < len(X)


def test_a_row_at_the_average_has_no_reason(database):
    fit, X, _ = two_classes()
    rows = X.mean().to_frame().T
    for towards in fit.classes:
        assert fit.explain(rows, 1, towards=towards).isna().all(axis=None)
        assert database.score(fit, rows, reasons=1, towards=towards)["reason_1"].isna().all()


@pytest.mark.parametrize("threshold", [0.5, 0.3])
def test_an_ordered_class_is_approached_from_the_row_or_from_the_baseline(threshold):
    fit = several_classes("grade", "cumulative", threshold=threshold)
    table, labels = fit.explain(ROWS), list(fit.classes)
    parts = table[labels[1]].drop(columns="baseline")
    margins = table.xs("baseline", axis=1, level=1).iloc[0] - np.log(threshold / (1 - threshold))
    # How far the baseline would have to rise to reach each class's midpoint.
    rises = np.array([-1, *-np.convolve(margins, [0.5, 0.5], "valid"), 1])
    own = np.array([labels.index(x) for x in fit.predict(ROWS)])
    assert len(set(own)) == len(labels) > 2
    for towards in (None, *labels):
        target = own if towards is None else np.full(len(own), labels.index(towards))
        signs = np.sign(np.where(target == own, rises[target], target - own))
        assert_reasons(fit.explain(ROWS, 3, towards=towards), parts, parts.mul(signs, axis=0))


def log_odds(eta, own):
    others = eta.copy()
    others[own] = -np.inf
    return eta[own] - logsumexp(others, axis=1)


def test_no_reason_lowers_the_probability_of_an_unordered_class():
    fit = several_classes("kind", "categorical")
    table, eta, left_out = fit.explain(ROWS), fit.linear_predictor(ROWS), 0
    names = table[fit.classes[0]].columns[:-1]
    each = {name: table.xs(name, axis=1, level=1).to_numpy() for name in names}
    for towards in (None, *range(len(fit.classes))):
        own = np.arange(len(eta)), eta.argmax(axis=1) if towards is None else towards
        values = pd.DataFrame({name: x[own] - x.mean(axis=1) for name, x in each.items()})
        helps = pd.DataFrame(
            {name: log_odds(eta, own) > log_odds(eta - x, own) for name, x in each.items()}
        )
        label = None if towards is None else fit.classes[towards]
        assert_reasons(fit.explain(ROWS, 4, towards=label), values, values * helps)
        left_out += ((values > 0) & ~helps).to_numpy().sum()
    assert left_out


@pytest.mark.parametrize("kind", ["two", "ordered", "unordered"])
def test_a_query_gives_the_same_reasons(database, kind):
    if kind == "two":
        (fit, rows, _), costs = two_classes(0.15), COSTS
        rows = rows.assign(debt=rows["debt"].mask(rows.index == 1))
    else:
        if kind == "ordered":
            fit, costs = several_classes("grade", "cumulative", threshold=0.3), COSTS
        else:
            fit, costs = several_classes("kind", "categorical"), [[0, 1, 5], [2, 0, 1], [1, 3, 0]]
        rows = ROWS.copy()
        rows.loc[0, "g"], rows.loc[1, "x"], rows.loc[2, "x"] = "new", np.nan, 1e5
    fit, seen = reloaded(fit), set()
    for options in ({}, {"costs": costs}, {"towards": fit.classes[1]}, {"towards": fit.classes[0]}):
        outputs = ["decision" if "costs" in options else "linear_predictor"]
        options["new_groups"] = "population"
        found = database.score(fit, rows, reasons=3, outputs=outputs, **options)
        expected = fit.explain(rows, 3, errors="coerce", **options)
        for at in "123":
            assert list(found[f"reason_{at}"].fillna("")) == list(
                expected[f"reason_{at}"].fillna("")
            )
            assert_allclose(found[f"part_{at}"].astype(float), expected[f"part_{at}"], rtol=1e-9)
        assert expected.loc[1].isna().all()
        seen.add(tuple(expected["reason_1"].fillna("")))
    assert len(seen) == 4


def test_a_direction_that_means_nothing_is_refused():
    fit, X, draws = two_classes()
    regression = pmd.median(draws, X, family="gaussian")
    for call, cause in [
        (lambda: fit.explain(X, 2, towards="lost"), "'Paid', 'paid'"),
        (lambda: fit.explain(X, 2, towards=["paid"]), "'Paid', 'paid'"),
        (lambda: fit.explain(X, towards="paid"), "top"),
        (lambda: fit.explain(X, costs=COSTS), "top"),
        (lambda: fit.to_sql("t", towards="paid"), "reasons"),
        (lambda: regression.explain(X, 2, towards=1), "regression"),
        (lambda: regression.explain(X, 2, costs=COSTS), "no classes"),
        (lambda: regression.to_sql("t", reasons=2, towards=1), "regression"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
