"""Draws go to the posterior of the data that were fitted, whatever the model holds since."""

import numpy as np
import pymc as pm
import pytest

import pmdepth as pmd

RNG = np.random.default_rng(4)
X, OTHER = RNG.normal(size=(2, 60, 2))
Y = X @ [2, -1] + RNG.normal(size=60)
EXACT = np.linalg.solve(X.T @ X + np.eye(2) / 25, X.T @ Y)

CHANGES = {
    "fewer rows": {"X": OTHER[:20], "seen": np.zeros(20)},
    "only the rows": {"X": OTHER},
    "only the response": {"seen": np.zeros(60)},
    "only fewer rows": {"X": OTHER[:20]},
    "a response that fits better": {"seen": X @ EXACT},
}


def fit_advi(rows, response, **likelihood):
    pm.Normal("y", rows @ pm.Normal("b", 0, 5, shape=2), 1, observed=response, **likelihood)
    optimiser = pm.adagrad_window(learning_rate=0.02)
    return pm.fit(700, obj_optimizer=optimiser, random_seed=1, progressbar=False)


@pytest.fixture(scope="module")
def fitted():
    with pm.Model():
        approx = fit_advi(rows := pm.Data("X", X), pm.Data("seen", Y), shape=rows.shape[0])
    return approx, approx.sample(500, random_seed=0)


@pytest.mark.parametrize("change", CHANGES)
def test_data_that_changed_are_restored_from_the_trace_or_refused(fitted, change):
    approx, before = fitted
    pm.set_data({"X": X, "seen": Y} | CHANGES[change], model=approx.model)
    assert np.allclose(pmd.median(before, approx=approx).vector, EXACT, atol=0.03)
    for draws in (approx.sample(500, random_seed=0), before.posterior):
        with pytest.raises(ValueError, match="set_data"):
            pmd.median(draws, approx=approx)


def test_a_fit_is_updated_with_new_rows_on_request(fitted):
    approx, before = fitted
    rows, y = np.vstack([X, OTHER]), np.r_[Y, OTHER @ [1, 0]]
    pm.set_data({"X": rows, "seen": y}, model=approx.model)
    fit = pmd.median(before.posterior, model=approx.model, approx=True)
    exact = np.linalg.solve(rows.T @ rows + np.eye(2) / 25, rows.T @ y)
    assert np.allclose(fit.vector, exact, atol=0.02)


@pytest.mark.slow
def test_the_losses_of_minibatches_are_put_on_the_scale_of_all_the_rows():
    with pm.Model() as model:
        batches = pm.Minibatch(pm.Data("X", X), pm.Data("seen", Y), batch_size=20)
        approx = fit_advi(*batches, total_size=60)
    fit = pmd.median(approx.sample(500, random_seed=0), approx=approx)
    assert np.allclose(fit.vector, EXACT, atol=0.03)
    pm.set_data({"seen": np.zeros(60)}, model=model)
    with pytest.raises(ValueError, match="set_data"):
        pmd.median(approx.sample(500, random_seed=0), approx=approx)
