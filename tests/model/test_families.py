"""Every family and link of the registry, against SciPy and through the whole interface."""

from dataclasses import replace

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import special, stats

import pmdepth as pmd
from pmdepth.fit.median import solve
from pmdepth.fit.options import read_problem
from pmdepth.model.families import LINKS, Family
from pmdepth.model.registry import FAMILIES, MEAN
from tests.manual.scripts import DOCS
from tests.plots.builders import drawn

ROWS = pd.DataFrame({"one": 1.0, "x": np.linspace(-1, 1, 12)})

#: SciPy's distribution, given the inverse link and the other parameters.
DISTRIBUTIONS = {
    "lognormal": lambda mu, p: stats.lognorm(p["sigma"], scale=np.exp(mu)),
    "skewnormal": lambda mu, p: stats.skewnorm(p["alpha"], mu, p["sigma"]),
    "asymmetriclaplace": lambda mu, p: stats.laplace_asymmetric(p["kappa"], mu, 1 / p["b"]),
    "exgaussian": lambda mu, p: stats.exponnorm(p["nu"] / p["sigma"], mu, p["sigma"]),
    "gumbel": lambda mu, p: stats.gumbel_r(mu, p["beta"]),
    "weibull_scale": lambda mu, p: stats.weibull_min(p["alpha"], scale=mu),
    "poisson": lambda mu, p: stats.poisson(mu),
    "negativebinomial": lambda mu, p: stats.nbinom(p["alpha"], p["alpha"] / (mu + p["alpha"])),
    "gamma": lambda mu, p: stats.gamma(p["alpha"], scale=mu / p["alpha"]),
    "binomial": lambda mu, p: stats.bernoulli(mu),
}
WITH_FORMULAS = [
    *(name for name, each in FAMILIES.items() if each.mean),
    *(f"hurdle_{name}" for name in ("poisson", "negativebinomial", "gamma", "lognormal")),
    *(f"zero_inflated_{name}" for name in ("poisson", "negativebinomial", "binomial")),
]
NUMBERS = [name for name, each in FAMILIES.items() if each.response == "number"]
FORMS = [(name, None) for name in dict.fromkeys([*NUMBERS, *WITH_FORMULAS, "betabinomial"])]
FORMS += [("gamma", "inverse"), ("wald", "inverse_squared"), ("poisson", "softplus")]


def fitted(rng, family, link=None, n_draws=60, **options):
    """A fit whose other parameters are correlated with the intercept, as a reader hands them on."""
    draws = rng.normal([1.5, 0.4], 0.1, (1, n_draws, 2))
    problem = read_problem(draws, ROWS, family=family, link=link, y=np.arange(12) % 2, **options)
    names = ("sigma", "alpha", "kappa", "b", "nu", "beta", "psi")
    others = {x: draws[..., 0] * rng.uniform(0.2, 0.4, (1, n_draws)) for x in names}
    others["nu"] += 1  # A Student t then has a mean.
    fit = solve(replace(problem, data=replace(problem.data, auxiliary=others)))
    return fit, draws[0], {name: values.T for name, values in others.items()}


def true_means(fit, draws, others):
    base = fit.family.removeprefix("hurdle_").removeprefix("zero_inflated_")
    inverse = {"log": np.exp, "logit": special.expit, "identity": np.array}[fit.link]
    distribution = DISTRIBUTIONS[base](inverse(draws @ ROWS.T.values), others)
    means = distribution.mean() * (1 if base == fit.family else others["psi"])
    return means / distribution.sf(0) if fit.family.startswith("hurdle") else means


@pytest.mark.parametrize("family", WITH_FORMULAS)
def test_predictive_is_the_expected_response(rng, family):
    log_weights = np.where(np.arange(60) % 7, rng.normal(0, 0.1, 60), -np.inf)[None]
    fit, draws, others = fitted(rng, family, log_weights=log_weights, smooth=False)
    expected = special.softmax(log_weights[0]) @ true_means(fit, draws, others)
    np.testing.assert_allclose(fit.predictive()["mean"], expected)


def test_the_chosen_draws_keep_their_own_sigma(rng):
    fit, draws, others = fitted(rng, "lognormal", n_draws=1000)
    means, table = true_means(fit, draws, others), fit.predictive()
    misses = np.abs(table["mean"] - means.mean(axis=0)) / means.std(axis=0)
    assert misses.max() == pytest.approx(table.attrs["draws_error"], rel=1e-5)
    assert misses.max() < 0.05


@pytest.mark.parametrize(("family", "link"), FORMS)
def test_a_family_works_through_the_interface(rng, tmp_path, family, link):
    fit, *_ = fitted(rng, family, link)
    new = ROWS.assign(x=rng.uniform(-1, 1, 12))
    predicted = fit.predict(new)

    scored = pmd.compare(fit)
    is_mean = family in FAMILIES and FAMILIES[family].location == MEAN
    assert bool({"rmse", "error"} & set(scored)) == is_mean
    assert ("rmse" in scored or "error" in scored) == is_mean
    assert len(pmd.summary(fit)) == 2
    assert pmd.monitor(fit, ROWS).loc["unfamiliar", "new"] == 0

    fit.save(tmp_path / "fit.json")
    loaded = pmd.load(tmp_path / "fit.json")
    assert loaded.family == family
    np.testing.assert_array_equal(loaded.predict(new), predicted)
    if family in ("cauchy", "vonmises", "generic"):
        for refused in (loaded.predictive, lambda _: loaded.to_sql("new", outputs=["expected"])):
            with pytest.raises(ValueError, match="expected response is not known"):
                refused(new)
        expected = [predicted]
    else:
        pd.testing.assert_frame_equal(loaded.predictive(new), fit.predictive(new))
        expected = [predicted, fit.predictive(new)["mean"]]

    loaded.to_onnx(tmp_path / "fit.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "fit.onnx")
    found = session.run(None, {x: new[x].to_numpy() for x in new})[1:]
    np.testing.assert_allclose(found, expected, 1e-9, equal_nan=False)
    duckdb.register("new", new)
    query = fit.to_sql("new", dialect="duckdb")
    np.testing.assert_allclose(duckdb.sql(query).df()["prediction"], predicted, rtol=1e-9)

    if fit.link in ("identity", "log") or (fit.classes is not None and "zero" not in family):
        np.testing.assert_allclose(fit.to_sklearn().predict(new), predicted)
    else:
        with pytest.raises(ValueError, match="scikit-learn has no"):
            fit.to_sklearn()


@pytest.mark.parametrize(
    ("family", "link", "dots"),
    [("gamma", "inverse", True), ("lognormal", None, False), ("hurdle_poisson", None, True)],
)
def test_plots(rng, family, link, dots):
    fit, *_ = fitted(rng, family, link)
    plot = pmd.plot_boundary(fit, features=["x"], backend="none")
    curve = drawn(plot, "curve", "predicate_median")
    np.testing.assert_allclose(curve["y"], fit.predict(pd.DataFrame({"one": 1, "x": curve["x"]})))
    assert ("rows" in plot.viz) == dots
    for other in (pmd.plot_compare, pmd.plot_dist, pmd.plot_forest, pmd.plot_delta):
        other(fit, backend="none")


@pytest.mark.parametrize("link", ["inverse", "inverse_squared"])
def test_a_link_with_a_pole(rng, tmp_path, link):
    fit, draws, _ = fitted(rng, "wald", link)
    means = (draws @ ROWS.T.values) ** (-1 if link == "inverse" else -0.5)
    ends = fit.predictive(ci_prob=0.8)[["eti80_lb", "eti80_ub"]]
    np.testing.assert_allclose(ends.T, np.quantile(means, [0.1, 0.9], axis=0))
    sides = [(means >= fit.predict() - 1e-9).mean(0), (means <= fit.predict() + 1e-9).mean(0)]
    assert fit.depth == pytest.approx(np.min(sides))

    far = pd.DataFrame({"one": 1.0, "x": [0, -3.75]})
    with pytest.warns(UserWarning, match="\\b1 row\\b"):
        table = fit.predictive(far)
    assert table["mean"].isna().tolist() == [False, True]
    fit.to_onnx(tmp_path / "fit.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "fit.onnx")
    (found,) = session.run(["expected"], {x: far[x].to_numpy() for x in far})
    np.testing.assert_allclose(found, table["mean"])
    with pytest.raises(ValueError, match="not a linear decision"):
        fitted(rng, "wald", link, predicates="decision", threshold=1)


def test_without_the_share_of_zeros_costs_are_refused(rng):
    fit = pmd.median(rng.normal(size=(60, 2)), ROWS, family="zero_inflated_binomial")
    with pytest.raises(ValueError, match="also needs 'psi'"):
        fit.decide(ROWS, [[0, 1], [3, 0]])
    with pytest.raises(ValueError, match="zero part"):
        pmd.risk(fit)


@pytest.mark.parametrize("link", sorted(set(LINKS) - {"softmax"}))
def test_a_link_undoes_its_inverse(link):
    eta, entry = np.linspace(0.1, 2, 9), LINKS[link]
    np.testing.assert_allclose(entry.forward(entry.inverse(eta)), eta)
    assert (np.diff(entry.inverse(eta)) < 0).all() == entry.decreasing


def test_names():
    assert Family.named("ZeroInflatedPoisson") == Family("zero_inflated_poisson", "log")
    assert Family.named("beta_binomial").name == "betabinomial"
    with pytest.raises(ValueError, match="Unknown family"):
        Family.named("hurdle_categorical")


def manual_row(name):
    entry, family = FAMILIES[name], Family.named(name)
    predictive = "the mean" if family.predicts_mean else "nothing: it refuses"
    cells = [entry.location, f"`{entry.mean.text}`" if entry.mean else predictive]
    if family.classifies:
        cells = ["a class", "the probability"]
    return f"| `{name}` | {', '.join(entry.all_links)} | {' | '.join(cells)} |"


def test_the_manual_lists_the_registry():
    page = (DOCS / "reference" / "models.md").read_text(encoding="utf-8")
    table = page[page.index("| `family` |") :].split("\n\n")[0].splitlines()[2:]
    assert table == [manual_row(name) for name in FAMILIES]
    assert all(each.nonzero.text in page for each in FAMILIES.values() if each.nonzero)
