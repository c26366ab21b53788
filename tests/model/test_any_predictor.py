"""A predictor that is not linear needs only the abstract members to be scored and judged."""

import io
from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, softmax

import pmdepth as pmd
from pmdepth.fit.median import solve
from pmdepth.fit.problem import Problem
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.designs import Design
from pmdepth.model.families import Family
from pmdepth.model.predictor import Predictor
from pmdepth.model.rows import RowOptions
from pmdepth.readers.model_data import ModelData


def curve(dose, vectors):
    """Return the (rows, points) values of a saturating curve."""
    top, half = np.transpose(vectors)
    return top * np.asarray(dose)[:, None] / (np.exp(half) + np.asarray(dose)[:, None]) - 2


@dataclass(frozen=True, eq=False)
class Curve(Predictor):
    inputs, untranslated = ("dose",), "it is written in Python"

    @property
    def n_outputs(self):
        return 3 if self.family.unordered else 1

    def design(self, X, options, offset):
        X = pd.DataFrame(X)
        dose = X["dose"].to_numpy(float, copy=True)
        if np.isnan(dose).any() and not options.coerce:
            raise ValueError("A dose is missing.")
        return Design.of_inputs({"dose": dose}, X.index, self.n_outputs, np.isnan(dose))

    def values(self, design, vectors):
        dose = design.inputs()["dose"]
        assert len(dose) and not np.isnan(dose).any()
        eta = curve(dose, vectors)[..., None]
        return np.dstack([eta, -eta, eta**2]) if self.family.unordered else eta


@dataclass(frozen=True, eq=False)
class DeepestDraw(Problem):
    def estimators(self):
        return super().estimators() | {"first_draw": lambda: self.posterior.draws[0]}

    def solve(self, report=None):
        return max(map(self.recounted, self.posterior.draws[:8]), key=lambda x: x.depth)


def fitted(rng, family, n_draws=200, rows=None, errors="raise"):
    """Return a fit, its draws, its rows and their response."""
    half = rng.normal(0.5, 0.25, n_draws)
    draws = np.column_stack([3 + np.exp(half) + rng.normal(0, 0.3, n_draws), half])
    dose = rng.uniform(0, 6, 80)
    own = pd.DataFrame({"dose": dose, "arm": np.arange(80) % 2}, np.arange(80) + 100)
    eta, family = curve(dose, draws[:1])[:, 0], Family.named(family)
    y = {"gaussian": rng.normal(eta, 0.5), "bernoulli": rng.binomial(1, expit(eta))}.get(
        family.name
    )
    classes = np.arange(2 + family.unordered) if family.classifies else None
    predictor = Curve(Coefficients({"top": (), "half": ()}, {}), family, classes)
    design = predictor.read_sample(own if rows is None else rows(own), RowOptions(errors=errors))
    sigma = {} if family.classifies else {"sigma": np.full((2, n_draws // 2), 0.5)}
    data = ModelData(draws.reshape(2, -1, 2), predictor, design, auxiliary=sigma)
    kind = "decision" if family.classifies else "value"
    return solve(DeepestDraw(data, kind, 0.5, 0.0, False, "{}"), quietly=True), draws, own, y


def depths(fit, draws, dose, vector):
    each, own = curve(dose, draws), curve(dose, [vector])
    if fit.predicates == "decision":
        return ((each > 0) == (own > 0)).mean(axis=1)
    return np.minimum((each <= own).mean(axis=1), (each >= own).mean(axis=1))


def test_a_regression_predicts_as_numpy_does(rng):
    fit, draws, rows, _ = fitted(rng, "gaussian")
    each = curve(rows.dose, draws)
    for X in (None, rows, dd.from_pandas(rows, npartitions=3)):
        assert_allclose(np.asarray(fit.predict(X)), curve(rows.dose, [fit.vector])[:, 0])
        table = fit.predictive(X, 0.8)
        assert_allclose(table["mean"], each.mean(axis=1))
        assert_allclose(table.iloc[:, 1:3].T, np.quantile(each, [0.1, 0.9], axis=1))
        assert not table["unfamiliar"].any() and table.index.equals(rows.index)
    ends = fit.predictive(rows, 0.8, kind="response").iloc[:, 1:3].to_numpy()
    shares = stats.norm.cdf(ends[..., None], each[:, None], 0.5).mean(axis=2)
    assert_allclose(shares, np.tile([0.1, 0.9], (80, 1)), atol=1e-3)
    sums = np.array([each[rows.arm == arm].sum(axis=0) for arm in (0, 1)])
    for X in (None, rows):
        totals = fit.predictive(X, 0.8, total="arm")
        assert_allclose(totals["mean"], sums.mean(axis=1))
        assert_allclose(totals.iloc[:, 1:3].T, np.quantile(sums, [0.1, 0.9], axis=1))
    observed = fit.predictive(rows, 0.8, kind="response", total=True).iloc[0, 1:3].to_numpy(float)
    shares = stats.norm.cdf(observed[:, None], sums.sum(axis=0), 0.5 * 80**0.5).mean(axis=1)
    assert_allclose(shares, [0.1, 0.9], atol=0.015)
    assert fit.predictive({"dose": [3, 40]})["unfamiliar"].tolist() == [False, True]


@pytest.mark.parametrize("family", ["bernoulli", "categorical"])
def test_a_classifier_decides_as_numpy_does(rng, family):
    fit, draws, rows, _ = fitted(rng, family)

    def proba(eta):
        each = [0 * eta, eta] if family == "bernoulli" else [eta, -eta, eta**2]
        return softmax(np.dstack(each), axis=2).mean(axis=1)

    expected = proba(curve(rows.dose, draws))
    costs = rng.uniform(1, 4, expected.shape[1:] * 2) * (1 - np.eye(expected.shape[1]))
    for X in (rows, dd.from_pandas(rows, npartitions=3)):
        assert_allclose(np.asarray(fit.predict_proba(X)), expected)
        assert_array_equal(fit.decide(X, costs), (expected @ costs).argmin(axis=1))
        assert_array_equal(fit.predict(X), proba(curve(rows.dose, [fit.vector])).argmax(axis=1))


def test_kept_draws_are_the_posteriors_own_and_are_accurate(rng):
    fit, draws, rows, _ = fitted(rng, "gaussian", 3000)
    kept, each = fit._scoring.draws.averaged.vectors, curve(rows.dose, draws)
    assert len(kept) < 1000 and set(map(tuple, kept)) <= set(map(tuple, draws))
    means = fit.predictive(rows)["mean"]
    assert_allclose(means, curve(rows.dose, kept).mean(axis=1))
    assert (abs(means - each.mean(axis=1)) <= 0.1 * each.std(axis=1)).all()


def test_a_blank_row_never_reaches_the_predictor(rng):
    def untidy(rows):
        return rows.assign(dose=rows.dose.where(rows.index % 7 > 0))

    fit, draws, rows, y = fitted(rng, "bernoulli", rows=untidy, errors="coerce")
    X = untidy(rows)
    expected = expit(curve(X.dose, draws)).mean(axis=1)
    assert_allclose(fit.predict_proba()[:, 1], expected)
    assert_allclose(fit.predictive(X, errors="coerce")["mean"], expected)
    assert fit.predictive(X, total=True, errors="coerce")["mean"].item() == pytest.approx(
        np.nansum(expected)
    )
    assert np.isnan(fit.predict({"dose": [np.nan]}, errors="coerce")).all()
    table = pmd.monitor(fit, X, y, errors="coerce")
    assert table.loc["blank", "new"] == pytest.approx(X.dose.isna().mean())


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_the_monitor_sees_moved_inputs_and_outcomes(rng, family):
    fit, draws, rows, y = fitted(rng, family)
    assert not pmd.monitor(fit, rows).attrs["alert"]
    table = pmd.monitor(fit, rows.assign(dose=rows.dose + 10))
    assert table.attrs["alert"] and table.loc["dose", "new"] == pytest.approx(rows.dose.mean() + 10)
    assert table.loc["dose", "shift"] == pytest.approx(10 / rows.dose.std(), rel=0.2)
    means = (expit if family == "bernoulli" else np.asarray)(curve(rows.dose, draws))
    table = pmd.monitor(fit, rows, y)
    assert table.loc["outcome", ["fit", "new"]].tolist() == pytest.approx([means.mean(), y.mean()])
    assert (
        not table.attrs["alert"]
        and pmd.monitor(fit, rows, 0 * y - (family == "gaussian")).attrs["alert"]
    )


@pytest.mark.filterwarnings("ignore:The median's depth")
@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
@pytest.mark.parametrize("lazy", [False, True])
def test_the_tables_count_as_numpy_does(rng, monkeypatch, family, lazy):
    monkeypatch.setattr("pmdepth.model.predictor.BLOCK_VALUES", 6000)
    given = (lambda x: dd.from_pandas(x, npartitions=3)) if lazy else None
    fit, draws, rows, y = fitted(rng, family, rows=given)
    points = {"predicate_median": fit.vector, "mean": draws.mean(axis=0), "first_draw": draws[0]}
    each = {name: depths(fit, draws, rows.dose, x) for name, x in points.items()}
    assert_allclose(pmd.depth(fit, pointwise=True), each["predicate_median"])
    assert pmd.depth(fit, rows[:9], point=draws[0]) == pytest.approx(each["first_draw"][:9].min())
    table, summary = pmd.compare(fit, rows, y), pmd.summary(fit)
    for name, vector in points.items():
        assert table.loc[name, "depth"] == pytest.approx(each[name].min())
        assert fit.estimator(name).depth == pytest.approx(each[name].min())
        assert_allclose(summary[name], vector)
        eta = curve(rows.dose, [vector])[:, 0]
        if family == "gaussian":
            assert table.loc[name, "rmse"] == pytest.approx(np.sqrt(np.mean((eta - y) ** 2)))
        else:
            assert table.loc[name, "error"] == pytest.approx(np.mean((eta > 0) != y))
    assert table["depth_heldout"].iloc[:4].notna().all()
    listed = pmd.contested(fit)
    assert len(listed)
    assert_allclose(
        listed["predicate_median"],
        pd.Series(each["predicate_median"], rows.index)[listed.index],
    )


def test_the_risk_is_that_of_the_posterior_predictive(rng):
    fit, draws, rows, _ = fitted(rng, "bernoulli")
    chance = expit(curve(rows.dose, draws)).mean(axis=1)
    wrong = np.where(curve(rows.dose, [fit.vector])[:, 0] > 0, 1 - chance, chance)
    assert pmd.risk(fit).loc["predicate_median"].iloc[0] == pytest.approx(wrong.mean())


@pytest.mark.filterwarnings("ignore:The median's depth")
def test_a_line_and_a_curve_are_rivals_either_way_round(rng):
    fit, draws, rows, _ = fitted(rng, "gaussian")
    slopes = rng.normal(0.2, 0.3, (200, 1))
    line = pmd.median(slopes, rows[["dose"]], family="gaussian")
    lines, curves = np.outer(rows.dose, slopes), curve(rows.dose, draws)
    twin = fitted(rng, "gaussian")[0]
    for own, each, rival in [(fit, curves, line), (line, lines, fit), (fit, curves, twin)]:
        values = rival.predict(rows[["dose"]])[:, None]
        expected = np.minimum((each <= values).mean(axis=1), (each >= values).mean(axis=1))
        assert_allclose(pmd.depth(own, point=rival, pointwise=True), expected)


def test_what_needs_a_design_or_a_translation_is_refused_with_the_reason(rng, tmp_path):
    fit = fitted(rng, "bernoulli")[0]
    assert isinstance(fit, pmd.PredicateMedian) and fit.terms is None
    for model in (fit, fit.estimator("mean")):
        assert not isinstance(model, pmd.LinearModel)
        for method in (model.explain, model.design, model.on_design):
            with pytest.raises(ValueError, match="not linear"):
                method()
        path = tmp_path / "model"
        for method, *given in [
            (model.save, path),
            (model.to_onnx, path),
            (model.to_sql, "rows"),
            (model.to_sklearn,),
        ]:
            with pytest.raises(ValueError, match="written in Python"):
                method(*given)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_report_says_why_there_is_no_file(rng):
    pmd.report(fitted(rng, "bernoulli")[0], page := io.StringIO())
    assert "written in Python" in page.getvalue() and "SHA-256" not in page.getvalue()
