"""Forms of hierarchy, each with NumPy's own simulation of a new group's intercept and slope."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import special

N_DRAWS = 2_000


def hyperparameters(rng, n_draws=N_DRAWS):
    """Draws of a mean, two scales and a correlation, as uncertain as a few groups leave them."""
    return {
        "mu": rng.normal(1, 0.3, n_draws),
        "s": rng.lognormal(0, 0.4, n_draws),
        "t": rng.lognormal(-0.5, 0.3, n_draws),
        "rho": rng.uniform(0.6, 0.95, n_draws),
    }


def scales():
    return pm.Normal("mu"), pm.HalfNormal("s"), pm.HalfNormal("t")


def cholesky():
    sd = pm.Exponential.dist(1, shape=2)
    return pm.LKJCholeskyCov("packed", n=2, eta=2, sd_dist=sd)[0]


def centred(n, g, x):
    mu, s, t = scales()
    return pm.Normal("a", mu, s, shape=n)[g] + pm.Normal("b", 0, t, shape=n)[g] * x


def non_centred(n, g, x):
    mu, s, t = scales()
    return (mu + s * pm.Normal("a", shape=n))[g] + t * pm.Normal("b", shape=n)[g] * x


def named(n, g, x):
    mu, s, t = scales()
    level = pm.Deterministic("level", mu + s * pm.Normal("a", shape=n))
    return level[g] + pm.Deterministic("slope", t * pm.Normal("b", shape=n))[g] * x


def two_steps(n, g, x):
    mu, s, t = scales()
    inner = pm.Normal("inner", mu, s * 0.8, shape=n)
    return pm.Normal("a", inner, s * 0.6, shape=n)[g] + pm.Normal("b", 0, t, shape=n)[g] * x


def labelled_dimensions(n, g, x):
    import pymc.dims as pmx

    pm.modelcontext(None).add_coord("group", range(n))
    mu, s, t = pmx.Normal("mu"), pmx.HalfNormal("s"), pmx.HalfNormal("t")
    a, b = pmx.Normal("a", mu, s, dims="group"), pmx.Normal("b", 0, t, dims="group")
    return a.values[g] + b.values[g] * x


def independent(h, z, n):
    return h["mu"] + h["s"] * z[0], h["t"] * z[1]


def multivariate(n, g, x):
    line = pm.MvNormal("ab", pt.stack([pm.Normal("mu"), 0]), chol=cholesky(), shape=(n, 2))
    return line[g, 0] + line[g, 1] * x


def multivariate_non_centred(n, g, x):
    line = pm.Deterministic("line", pt.dot(cholesky(), pm.Normal("ba", shape=(2, n))).T)
    return pm.Normal("mu") + line[g, 0] + line[g, 1] * x


def correlated(h, z, n):
    slope = h["rho"] * z[0] + np.sqrt(1 - h["rho"] ** 2) * z[1]
    return h["mu"] + h["s"] * z[0], h["t"] * slope


def student(n, g, x):
    mu, s, t = scales()
    a, b = pm.StudentT("a", nu=3, mu=mu, sigma=s, shape=n), pm.Normal("b", 0, t, shape=n)
    return a[g] + b[g] * x


def heavy(h, z, n):
    return h["mu"] + h["s"] * z[0] / np.sqrt((z[2:5] ** 2).mean(axis=0)), h["t"] * z[1]


def log_normal(n, g, x):
    mu, s, t = scales()
    return pm.LogNormal("a", mu, s / 2, shape=n)[g] + pm.Normal("b", 0, t, shape=n)[g] * x


def skewed(h, z, n):
    return np.exp(h["mu"] + h["s"] / 2 * z[0]), h["t"] * z[1]


def mixture(n, g, x):
    mu, s, t = scales()
    a = pm.NormalMixture("a", [0.5, 0.5], pt.stack([mu, mu + 5]), s, shape=n)
    return a[g] + pm.Normal("b", 0, t, shape=n)[g] * x


def latent_class(n, g, x):
    mu, s, t = scales()
    means = pt.stack([mu, mu + 5])[pm.Categorical("class", [0.5, 0.5], shape=n)]
    return pm.Normal("a", means, s, shape=n)[g] + pm.Normal("b", 0, t, shape=n)[g] * x


def two_peaks(h, z, n):
    return h["mu"] + h["s"] * z[0] + 5 * (z[2] > 0), h["t"] * z[1]


def truncated(n, g, x):
    mu, s, t = scales()
    a = pm.Truncated("a", pm.Laplace.dist(0, s), lower=0, shape=n)
    return mu + a[g] + pm.Normal("b", 0, t, shape=n)[g] * x


def exponential(h, z, n):
    return h["mu"] + h["s"] * (z[2:4] ** 2).mean(axis=0), h["t"] * z[1]


def with_soil(n, g, x):
    """The groups' covariate is not drawn, so a new group has that of any known one."""
    mu, s, t = scales()
    level = mu * pm.Data("soil", np.linspace(-2, 2, n)) + s * pm.Normal("a", shape=n)
    return level[g] + pm.Normal("b", 0, t, shape=n)[g] * x


def of_any_soil(h, z, n):
    soil = np.linspace(-2, 2, n)[(special.ndtr(z[2]) * n).astype(int)]
    return h["mu"] * soil + h["s"] * z[0], h["t"] * z[1]


def zero_sum(n, g, x):
    mu, s, t = scales()
    return mu + pm.ZeroSumNormal("a", s, shape=n)[g] + pm.Normal("b", 0, t, shape=n)[g] * x


def centred_by_hand(n, g, x):
    mu, s, t = scales()
    z = pm.Normal("a", shape=n)
    level = pm.Deterministic("level", s * (z - z.mean()))
    return mu + level[g] + pm.Normal("b", 0, t, shape=n)[g] * x


def from_sample_mean(h, z, n):
    """All new groups share the error of the known groups' mean, which is in the first column."""
    return h["mu"] + h["s"] * (z[0] - z[2, :1] / np.sqrt(n)), h["t"] * z[1]


def curve(n, g, x):
    mu, s, t = scales()
    a, b = mu + s * pm.Normal("a", shape=n), pm.Normal("b", 0, t, shape=n)
    return pt.arcsinh(a[g] + b[g] * x)


FORMS = {
    centred: independent,
    non_centred: independent,
    named: independent,
    two_steps: independent,
    labelled_dimensions: independent,
    multivariate: correlated,
    multivariate_non_centred: correlated,
    student: heavy,
    log_normal: skewed,
    mixture: two_peaks,
    latent_class: two_peaks,
    truncated: exponential,
    with_soil: of_any_soil,
    zero_sum: from_sample_mean,
    centred_by_hand: from_sample_mean,
    curve: independent,
}


def built(form, n, rng, observe=None, n_draws=N_DRAWS):
    """Return a model of n groups, a trace, and its hyperparameters.

    The known groups' effects are all alike, so that borrowing theirs would be far too narrow.
    """
    codes = np.arange(max(60, 2 * n)) % n
    with pm.Model() as model:
        eta = form(n, pm.Data("g", codes), pm.Data("x", rng.normal(size=len(codes))))
        if observe is None:
            pm.Normal("y", eta, 0.3, observed=rng.normal(size=len(codes)))
        else:
            observe(eta, codes % 2)
    h, draws = hyperparameters(rng, n_draws), {}
    root = np.sqrt(1 - h["rho"] ** 2)
    known = h | {"packed": np.column_stack([h["s"], h["t"] * h["rho"], h["t"] * root])}
    for x in model.free_RVs:
        shape = model.eval_rv_shapes()[x.name]
        values = known.get(x.name, rng.normal(0.5, 0.05, (n_draws, *shape)))
        dims = model.named_vars_to_dims.get(x.name) or [f"{x.name}_{k}" for k in range(len(shape))]
        draws[x.name] = ("chain", "draw", *dims), values.reshape(2, -1, *shape).astype(x.dtype)
    return model, xr.Dataset(draws), h


def new_groups(form, n, h, x, rng, repeats=20):
    """Return the (new groups, simulations) predictor of one row for each of x."""
    h = {name: np.tile(values, repeats) for name, values in h.items()}
    intercept, slope = FORMS[form](h, rng.normal(size=(5, len(x), len(h["mu"]))), n)
    eta = intercept + slope * np.asarray(x)[:, None]
    return np.arcsinh(eta) if form is curve else eta
