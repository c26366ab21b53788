"""The frozen result and its predictions."""

import dataclasses
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pmdepth as pmd
from tests.problems import logistic

INVERSES = {
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": stats.gumbel_l.cdf,
    "loglog": stats.gumbel_r.cdf,
}


@pytest.mark.parametrize("link", INVERSES)
@pytest.mark.parametrize("threshold", [0.5, 0.2])
def test_predictions_follow_the_link(rng, link, threshold):
    draws, X, _ = logistic(rng)
    fit = pmd.median(draws, X, family="bernoulli", link=link, threshold=threshold)
    plain = INVERSES[link](X @ fit.vector)
    np.testing.assert_allclose(fit.linear_predictor(X), X @ fit.vector, atol=1e-12)
    exact = INVERSES[link](draws @ X.T).mean(axis=(0, 1))
    np.testing.assert_allclose(fit.predict_proba()[:, 1], exact, atol=0.015)
    np.testing.assert_array_equal(fit.predict(X), plain > threshold)
    np.testing.assert_allclose(fit.predict_proba().sum(axis=1), 1)
    agree = (INVERSES[link](draws @ X.T) > threshold) == (plain > threshold)
    assert fit.depth == pytest.approx(agree.mean(axis=(0, 1)).min())


def test_the_probability_matches_the_closed_form(rng):
    """Under a probit link, a Gaussian predictor of variance v is divided by sqrt(1 + v)."""
    half = rng.normal(size=(20_000, 1)) * 3**0.5
    draws = np.column_stack([np.vstack([half, -half]), np.ones(40_000)])
    X = np.column_stack([np.ones(50), np.linspace(-4, 4, 50)])
    fit = pmd.median(draws, X, family="bernoulli", link="probit")
    assert fit.predict_proba()[:, 1] == pytest.approx(stats.norm.cdf(X[:, 1] / 2), abs=0.02)


def test_a_regression_predicts_its_mean(rng):
    draws, X, _ = logistic(rng)
    fit = pmd.median(draws, X, family="gaussian")
    np.testing.assert_allclose(fit.predict(X[0]), [X[0] @ fit.vector])
    with pytest.raises(ValueError, match="no classes"):
        fit.predict_proba()


def test_named_classes(rng):
    draws, X, y = logistic(rng)
    names = np.array(["stay", "go"])
    fit = pmd.median(draws, X, family="bernoulli", classes=names, y=names[y])
    plain = pmd.median(draws, X, family="bernoulli", y=y.astype(bool))
    np.testing.assert_array_equal(fit.predict(), names[plain.predict()])
    pd.testing.assert_frame_equal(pmd.compare(fit), pmd.compare(plain))


def test_the_result_is_frozen(rng):
    fit = pmd.median(*logistic(rng)[:2], family="bernoulli")
    before = fit.vector.tolist()
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.depth = 1
    with pytest.raises(ValueError, match="read-only"):
        fit.vector[0] = 1
    fit.coef["coef"].values[:] = 0
    assert fit.vector.tolist() == before


def test_names_stay_text_in_html(rng):
    draws, X, _ = logistic(rng)
    fit = pmd.median(draws, pd.DataFrame(X, columns=["<i>", "b", "c", "d"]), family="bernoulli")
    assert f"depth {fit.depth:.4f}" in repr(fit)
    for shown in (fit, pmd.summary(fit), pmd.compare(fit, points={"<i>": fit})):
        assert "<i>" in repr(shown)
        assert "&lt;i&gt;" in shown._repr_html_()
        assert "<i>" not in shown._repr_html_()


def test_import_is_light():
    heavy = "{'pymc', 'pytensor', 'arviz', 'matplotlib', 'bokeh', 'plotly', 'sklearn', 'dask'}"
    code = f"import sys, pmdepth; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_bar_appears_only_on_long_work_and_can_be_turned_off(rng, monkeypatch, capsys):
    draws, X, _ = logistic(rng)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("pmdepth.model.linear_predictor.BLOCK_CELLS", 100)
    pmd.median(draws, X, family="bernoulli")
    monkeypatch.setattr("pmdepth.progress.PATIENCE", 0)
    pmd.median(draws, X, family="bernoulli", progressbar=False)
    assert capsys.readouterr().err == ""
    pmd.median(draws, X, family="bernoulli")
    assert "Predicate median" in capsys.readouterr().err
