"""Models with many group effects: their design, and all that a fit offers."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pmdepth as pmd
from pmdepth.readers.pymc.matrix import Probe

GROUPS, ROWS = 700, 3_000
RNG = np.random.default_rng(0)
HOST, GUEST, X = *RNG.integers(GROUPS, size=(2, ROWS)), RNG.normal(size=ROWS)

#: The shape of the effects, and the predictor, which serves NumPy and PyTensor alike.
FORMS = {
    "intercepts": ((GROUPS,), lambda u: u[HOST]),
    "lines": ((GROUPS, 2), lambda u: u[HOST, 0] + u[HOST, 1] * X),
    "contests": ((GROUPS,), lambda u: u[HOST] - u[GUEST]),
    "three members": ((GROUPS,), lambda u: (u[HOST] + u[GUEST] + u[HOST // 2]) / 3),
    "classes": ((GROUPS, 3), lambda u: u[HOST] * X[:, None]),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_design_takes_fewer_evaluations_than_there_are_groups(form, monkeypatch):
    shape, predictor = FORMS[form]
    with pm.Model() as model:
        eta = predictor(pm.Normal("u", shape=shape))
        if form == "classes":
            pm.Categorical("y", logit_p=eta, observed=HOST % 3)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=X > 0)
    calls, at = [], Probe.at
    monkeypatch.setattr(Probe, "at", lambda *given: calls.append(1) or at(*given))
    draws = RNG.normal(size=shape) + RNG.gamma(2, 0.1, (1, 60, *shape))
    fit = pmd.median({"u": draws}, model=model)
    assert len(calls) < GROUPS / 2
    np.testing.assert_allclose(fit.linear_predictor(), predictor(fit.coef["u"].values), atol=1e-12)


def test_effects_that_every_row_uses_are_refused_past_the_limit(monkeypatch):
    monkeypatch.setattr("pmdepth.readers.pymc.matrix.MAX_RANK", 100)
    monkeypatch.setattr("pmdepth.readers.pymc.matrix.MAX_CELLS", 10**6)

    def median(named):
        with pm.Model() as model:
            u = pm.Normal("u", shape=GROUPS)
            pm.Normal("y", named(u - pt.mean(u))[HOST], observed=X)
        return pmd.median({"u": RNG.normal(size=(1, 60, GROUPS))}, model=model)

    with pytest.raises(ValueError, match=r"name that difference with pm\.Deterministic"):
        median(lambda effects: effects)
    assert abs(median(lambda effects: pm.Deterministic("c", effects)).vector.sum()) < 1e-6


@pytest.fixture(scope="module")
def shops():
    """A non-centred hierarchy of more groups than draws, with draws from its exact posterior."""
    rng = np.random.default_rng(1)
    y = rng.normal(size=GROUPS)[HOST] + X + rng.normal(size=ROWS)
    with pm.Model() as model:
        effects = pm.HalfNormal("s") * pm.Normal("z", shape=GROUPS)
        eta = effects[pm.Data("shop", HOST)] + pm.Normal("b") * pm.Data("x", X)
        pm.Normal("y", eta, observed=y)
    design = np.column_stack([np.eye(GROUPS)[HOST], X])
    covariance = np.linalg.inv(design.T @ design + np.eye(GROUPS + 1))
    mode = covariance @ design.T @ y
    draws = rng.multivariate_normal(mode, covariance, (2, 150), method="cholesky")
    s = 1 + 0.01 * rng.permutation(np.linspace(-1, 1, 300)).reshape(2, 150)
    trace = {"s": s, "z": draws[..., :-1] / s[..., None], "b": draws[..., -1]}
    return model, trace, mode, pmd.median(trace, model=model)


def test_the_tables_of_many_groups(shops):
    _, _, mode, fit = shops
    np.testing.assert_allclose(pmd.summary(fit, kind="stats")["map"], mode, atol=1e-4)
    depths = pmd.compare(fit)["depth"]
    assert depths["vote"] >= depths["predicate_median"] == fit.depth > depths["mean"]


def test_many_groups_are_saved_and_handed_back_to_pymc(shops, tmp_path):
    fit, rows = shops[-1], {"shop": HOST[:50], "x": X[50:100]}
    fit.save(tmp_path / "shops.json")
    loaded = pmd.load(tmp_path / "shops.json")
    expected = fit.vector[HOST[:50]] + fit.vector[-1] * X[50:100]
    np.testing.assert_allclose(loaded.predict(rows), expected, atol=1e-12)
    np.testing.assert_allclose(loaded.explain(rows).sum(axis=1), expected, atol=1e-12)
    draw = fit.to_posterior()["posterior"]
    np.testing.assert_allclose((draw["s"] * draw["z"]).values.ravel(), fit.vector[:-1], atol=1e-9)


@pytest.mark.filterwarnings("ignore:The draws span only", "ignore:No useful depth")
@pytest.mark.parametrize("option", [{"delta": 0.01}, {"max_terms": 1}])
def test_rows_and_terms_can_be_set_aside_up_to_a_limit(shops, option, monkeypatch):
    model, trace, _, _ = shops
    few = {name: values[:, :20] for name, values in trace.items()}
    rows = {"shop": HOST[:200], "x": X[:200]}
    fit = pmd.median(few, rows, model=model, predicates="decision", threshold=0.5, **option)
    assert fit.depth == pytest.approx(pmd.depth(fit))
    monkeypatch.setattr("pmdepth.fit.linear.MAX_RANK", GROUPS)
    with pytest.raises(ValueError, match="limit with delta, max_terms"):
        pmd.median(few, model=model, **option)
    with pytest.raises(ValueError, match="or plot_terms"):
        pmd.plot_terms(shops[-1], backend="none")


def test_what_would_take_rows_times_groups_is_refused(shops, monkeypatch):
    model, trace, _, fit = shops
    monkeypatch.setattr("pmdepth.model.linear_predictor.MAX_RANK", 100)
    monkeypatch.setattr("pmdepth.model.linear_predictor.MAX_CELLS", 10**5)
    rows = {"shop": HOST + GROUPS, "x": X}
    with pytest.raises(ValueError, match="unseen groups 3,000 times"):
        pmd.median(trace, rows, model=model, new_groups="population")
    with pytest.raises(ValueError, match="Pass fewer rows"):
        fit.design()
    expected = fit.vector[:-1].mean() + fit.vector[-1] * X
    np.testing.assert_allclose(fit.predict(rows, new_groups="population"), expected, atol=1e-12)
