"""Covariates with gaps that PyMC imputes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import pmdepth as pmd
from pmdepth.readers.pymc.optimum import maximise
from tests.readers.pymc.forms import COUNT, REAL, TRAIN, N, built, data, free, positive
from tests.readers.pymc.models import our_predictor

pytestmark = pytest.mark.filterwarnings(
    "ignore:The depth", "ignore::pymc.exceptions.ImputationWarning"
)

U, V, W = TRAIN["X"].T
GAPS = np.arange(N) % 9 == 3
MANY_GAPS = np.arange(3 * N).reshape(N, 3) % 5 == 0


def imputed(name="u", values=U, gaps=GAPS):
    return pm.Normal(name, observed=np.where(gaps, np.nan, values))


def gaussian(eta):
    pm.Normal("y", eta, observed=REAL)
    return eta


def logistic(eta):
    pm.Bernoulli("y", logit_p=eta, observed=COUNT > 1)
    return eta


def plain():
    return free("a") + free("b") * imputed() + free("c") * V


def two():
    masked = pm.Normal("w", observed=np.ma.array(W, mask=np.arange(N) % 7 == 3))
    return free("b") * imputed() + masked * free("c")


def binary():
    return free("b") * pm.Bernoulli("u", 0.5, observed=np.ma.array(COUNT % 2, mask=GAPS))


def at_draws(model, eta, posterior):
    """Evaluate the model's own graph, in which observed variables have their observed values."""
    (graph,) = model.replace_rvs_by_values([eta])
    function = model.compile_fn(
        graph, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )
    draws = {x.name: posterior[x.name].values[0].astype(x.dtype) for x in model.free_RVs}
    return np.array(
        [function(dict(zip(draws, x, strict=True))) for x in zip(*draws.values(), strict=True)]
    )


@pytest.mark.parametrize(
    ("write", "names"),
    [
        (lambda: gaussian(plain()), "a b u_unobserved*b c"),
        (lambda: logistic(plain()), "a b u_unobserved*b c"),
        (lambda: gaussian(two()), "b u_unobserved*b w_unobserved*c c"),
        (lambda: gaussian(free("b") * ((imputed() - 1) / 2)), "b u_unobserved*b"),
        (
            lambda: gaussian(imputed("u", TRAIN["X"], MANY_GAPS) @ free("b", 3)),
            "b u_unobserved_scaled",
        ),
    ],
)
def test_each_gap_is_an_effect_of_its_row(write, names, tmp_path):
    model, eta, trace = built(write)
    fit = pmd.median(trace, model=model, observed="y")
    assert set(fit.coef) == set(names.split())
    assert_allclose(our_predictor(fit, None), at_draws(model, eta, trace["posterior"]), atol=1e-9)
    at_median = at_draws(model, eta, fit.to_posterior()["posterior"])[0]
    assert_allclose(fit.linear_predictor(), at_median, atol=1e-8)
    fit.on_design().save(tmp_path / "fit.json")
    loaded = pmd.load(tmp_path / "fit.json")
    assert_allclose(loaded.linear_predictor(fit.design()), at_median, atol=1e-8)


def test_a_binary_covariate():
    model, eta, trace = built(lambda: gaussian(binary()))
    posterior = trace["posterior"].to_dataset()
    posterior["u_unobserved"] = posterior["u_unobserved"].round().astype(int)
    fit = pmd.median(posterior, model=model, observed="y")
    assert_allclose(our_predictor(fit, None), at_draws(model, eta, posterior), atol=1e-9)


def test_a_new_row_takes_no_effect_of_a_training_row():
    model, _, trace = built(lambda: gaussian(plain()))
    fit = pmd.median(trace, model=model, observed="y")
    a, b, c = (fit.coef[name].item() for name in "abc")
    new = dict.fromkeys(fit.design().columns, np.zeros(N)) | {"b": W, "c": U}
    assert_allclose(fit.predict(new), a + b * W + c * U)
    with pytest.raises(ValueError, match="column"):
        fit.predict(np.c_[W, U])


def test_new_data_are_not_joined_to_the_imputed_training_rows(tmp_path):
    model, _, trace = built(lambda: gaussian(free("b") * imputed() + free("c") * data("x")))
    fit = pmd.median(trace, model=model, observed="y")
    for use in (
        lambda: fit.predict({"x": TRAIN["x"][::-1], "u": W}),
        lambda: fit.save(tmp_path / "fit.json"),
        lambda: fit.to_sql("rows"),
    ):
        with pytest.raises(ValueError, match="on_design"):
            use()
    assert_allclose(fit.on_design().predict(fit.design()), fit.predict())


def test_the_slope_is_not_held_as_a_scale_of_the_imputed_values():
    model, _, trace = built(lambda: gaussian(free("b") * imputed()))
    density = pmd.median(trace, model=model, observed="y")._problem.data.model.density
    point, held = maximise(density, None)

    def loss(x):
        filled = U.copy()
        filled[GAPS] = x[1:]
        return x @ x + np.square(REAL - x[0] * filled).sum()

    assert not held
    expected = minimize(loss, np.zeros(1 + GAPS.sum())).x
    assert_allclose(np.r_[point["b"], point["u_unobserved"]], expected, atol=1e-4)


def test_a_curve_in_an_imputed_covariate_is_refused():
    model, _, trace = built(lambda: gaussian(free("a") + positive("b") * pt.tanh(imputed())))
    with pytest.raises(ValueError, match=r"not linear.*median_from_votes"):
        pmd.median(trace, model=model, observed="y")
