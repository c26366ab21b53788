"""Generated posteriors and designs, and traces for models that need not be sampled."""

import numpy as np
import xarray as xr
from hypothesis import strategies as st

SHAPES = ["gaussian", "skewed", "cauchy", "two modes", "spike", "integers", "repeated", "fixed"]


def cloud(rng, shape, n_draws, size):
    draws = rng.normal(size=(n_draws, size))
    if shape == "skewed":
        draws = rng.exponential(size=draws.shape) @ rng.normal(size=(size, size)) - 1
    elif shape == "cauchy":
        draws = rng.standard_cauchy(size=draws.shape)
    elif shape == "two modes":
        draws += (rng.random((n_draws, 1)) < 0.4) * rng.normal(0, 5, size)
    elif shape == "spike":
        draws *= rng.random(draws.shape) < 0.45
    elif shape == "integers":
        draws = rng.integers(-2, 3, draws.shape).astype(float)
    elif shape == "repeated":
        draws = draws[np.arange(n_draws) % max(n_draws // 3, size + 2)]
    elif shape == "fixed":
        draws[:, 0] = 0.3
    return draws


@st.composite
def problems(draw, most_rows=40, most_draws=40):
    """Draws and a design, among them duplicate, zero and whole-number rows."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size, n_rows = draw(st.integers(1, 4)), draw(st.integers(1, most_rows))
    draws = cloud(rng, draw(st.sampled_from(SHAPES)), draw(st.integers(12, most_draws)), size)
    X = rng.normal(size=(n_rows, size))
    if draw(st.booleans()):
        X = X.round()
    return draws, X


def logistic(rng, n_rows=300, size=4, n_draws=400):
    """Skewed draws as (2, draw, coefficient), a design with a first column of ones, and labels."""
    X = np.column_stack([np.ones(n_rows), rng.normal(size=(n_rows, size - 1))])
    draws = 0.4 * cloud(rng, "skewed", n_draws, size) + rng.normal(size=size)
    y = rng.random(n_rows) < 1 / (1 + np.exp(-X @ draws.mean(axis=0)))
    return draws.reshape(2, -1, size), X, y.astype(int)


def prior_trace(model, draws=60, seed=0):
    """A trace as pm.sample would give it, but of draws from the prior."""
    import pymc as pm
    from arviz_base import convert_to_datatree

    names = [x.name for x in model.free_RVs + model.deterministics]
    prior = pm.sample_prior_predictive(draws, model=model, var_names=names, random_seed=seed)
    groups = {key: x.to_dataset() for key, x in convert_to_datatree(prior).children.items()}
    groups["posterior"] = groups.pop("prior")
    return xr.DataTree.from_dict(groups)
