"""The MAP given the scales of the priors, against closed forms."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats
from scipy.optimize import minimize
from scipy.special import log_ndtr

import pmdepth as pmd
from pmdepth.readers.pymc.density import Density
from pmdepth.readers.pymc.optimum import prior_scales

RNG = np.random.default_rng(0)
GROUP, X = np.arange(60) % 6, RNG.normal(size=(60, 3))
Z = np.eye(6)[GROUP]
Y = 1 + RNG.normal(size=6)[GROUP] + X @ [1.0, 0.0, -0.5] + RNG.normal(size=60)
SAMPLES = (2, 150)


def normal(*shape, sd=2.0):
    return RNG.normal(0, sd, (*SAMPLES, *shape))


def positive(*shape):
    return RNG.gamma(6, 1 / 6, (*SAMPLES, *shape))


def ridge(design, covariance):
    """The mode of a Gaussian regression on Y, with unit noise and a prior of mean 0."""
    return np.linalg.solve(design.T @ design + np.linalg.inv(covariance), design.T @ Y)


def table_of(trace, model, **options):
    return pmd.summary(trace, model=model, kind="stats", **options)


@pytest.mark.parametrize("form", ["centred", "non-centred", "log scale", "precision"])
def test_every_form_of_a_hierarchy_has_the_mode_given_its_scale(form):
    tau = positive()
    with pm.Model() as model:
        grand = pm.Normal("grand", 0, 3)
        if form == "centred":
            trace = {"s": tau, "a": normal(6)}
            a = pm.Normal("a", grand, pm.HalfNormal("s"), shape=6)
        elif form == "precision":
            trace = {"s": tau**-2, "a": normal(6)}
            a = pm.Normal("a", grand, tau=pm.Gamma("s", 2, 2), shape=6)
        else:
            trace = {"s": np.log(tau) if form == "log scale" else tau, "z": normal(6)}
            s = pt.exp(pm.Normal("s")) if form == "log scale" else pm.HalfNormal("s")
            a = pm.Deterministic("a", grand + s * pm.Normal("z", shape=6))
        pm.Normal("y", a[GROUP], observed=Y)
    table = table_of(trace | {"grand": normal()}, model)
    expected = ridge(Z, 9 + np.median(tau) ** 2 * np.eye(6))
    np.testing.assert_allclose(table["map"], expected, atol=1e-5)
    assert table.attrs["notes"] == ["map is the mode with 's' held at its posterior median."]


@pytest.mark.parametrize("centred", [True, False])
def test_correlated_effects_are_given_the_median_scales_and_correlation(centred):
    sd, rho = positive(2), RNG.uniform(-0.5, 0.95, SAMPLES)
    packed = np.stack([sd[..., 0], sd[..., 1] * rho, sd[..., 1] * np.sqrt(1 - rho**2)], axis=-1)
    with pm.Model() as model:
        root, _, _ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        if centred:
            pair = pm.MvNormal("z", np.zeros(2), chol=root, shape=(6, 2))
        else:
            pair = pm.Deterministic("pair", pm.Normal("z", shape=(6, 2)) @ root.T)
        pm.Normal("y", pair[GROUP, 0] + pair[GROUP, 1] * X[:, 0], observed=Y)
    middle, r = np.median(sd, axis=(0, 1)), np.median(rho)
    covariance = np.kron(np.eye(6), np.outer(middle, middle) * [[1, r], [r, 1]])
    expected = ridge(np.stack([Z, Z * X[:, :1]], axis=-1).reshape(60, -1), covariance)
    table = table_of({"cov": packed, "z": normal(6, 2)}, model)
    np.testing.assert_allclose(table["map"], expected, atol=1e-5)


def test_a_horseshoe_is_given_the_weighted_medians_of_its_scales():
    trace = {"tau": positive(), "local": positive(3), "z": normal(3)}
    with pm.Model() as model:
        scales = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("local", 1, shape=3)
        pm.Normal("y", X @ (scales * pm.Normal("z", shape=3)), observed=Y)
    kept = trace["tau"] > np.sort(trace["tau"], axis=None)[198]
    table = table_of(trace, model, log_weights=np.where(kept, 0, -np.inf), smooth=False)
    middle = np.median(trace["tau"][kept]) * np.median(trace["local"][kept], axis=0)
    np.testing.assert_allclose(table["map"], ridge(X, np.diag(middle**2)), atol=1e-5)


def test_the_mode_of_a_lasso_is_found_at_its_corner():
    trace, columns = {"s": positive() / 20, "b": normal(3, sd=0.5)}, np.linalg.qr(X)[0] * 8
    with pm.Model() as model:
        pm.Normal("y", columns @ pm.Laplace("b", 0, pm.HalfNormal("s"), shape=3), observed=Y)
    free = columns.T @ Y / 64
    expected = np.sign(free) * (np.abs(free) - 1 / np.median(trace["s"]) / 64).clip(min=0)
    assert 0 < np.count_nonzero(expected) < 3
    np.testing.assert_allclose(table_of(trace, model)["map"], expected, atol=1e-3)


def test_a_censored_model_has_the_mode_of_its_density():
    seen = Y.clip(max=2)
    with pm.Model() as model:
        latent = pm.Normal.dist(X @ pm.Normal("b", shape=3), pm.HalfNormal("s", 5))
        pm.Censored("y", latent, lower=None, upper=2, observed=seen)

    def loss(x):
        z = (seen - X @ x[:3]) / x[3]
        rows = np.where(seen < 2, z**2 / 2 + np.log(x[3]), -log_ndtr(-z))
        return rows.sum() + x[:3] @ x[:3] / 2 + x[3] ** 2 / 50

    table = table_of({"b": normal(3), "s": positive()}, model)
    expected = minimize(loss, np.ones(4), bounds=[(None, None)] * 3 + [(0.1, None)], tol=1e-12)
    np.testing.assert_allclose(table["map"], expected.x[:3], atol=1e-4)
    assert not any("held" in note for note in table.attrs["notes"])


def test_censored_student_errors_have_the_mode_of_their_density():
    seen = Y.clip(max=2)
    with pm.Model() as model:
        latent = pm.StudentT.dist(pm.Gamma("nu", 2, 0.5), mu=X @ pm.Normal("b", shape=3), sigma=1)
        pm.Censored("y", latent, lower=None, upper=2, observed=seen)

    def loss(x):
        errors = stats.t(x[3], X @ x[:3])
        rows = np.where(seen < 2, errors.logpdf(seen), errors.logsf(seen))
        return x[:3] @ x[:3] / 2 - rows.sum() - stats.gamma.logpdf(x[3], 2, scale=2)

    table = table_of({"b": normal(3), "nu": 3 * positive()}, model, var_names=["b", "nu"])
    expected = minimize(loss, np.ones(4), bounds=[(None, None)] * 3 + [(0.1, None)], tol=1e-12)
    np.testing.assert_allclose(table["map"], expected.x, atol=1e-4)


def test_rows_without_exposure_leave_the_mode_as_it_is():
    with pm.Model() as model:
        pm.Poisson("y", np.array([0.0, 1, 3]) * pt.exp(pm.Flat("a")), observed=[0, 3, 5])
    assert table_of({"a": normal()}, model)["map"].item() == pytest.approx(np.log(2), abs=1e-5)


def test_a_mode_on_the_edge_of_the_support_is_kept():
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("b") * -X[:, 0], observed=Y)
    assert table_of({"b": RNG.exponential(0.05, SAMPLES)}, model)["map"].item() < 1e-4


def test_a_mode_that_is_not_reached_is_left_out():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", shape=4), pm.HalfNormal("s"), observed=Y[:4])
    table = table_of({"b": Y[:4] + normal(4, sd=0.1), "s": positive() / 10}, model)
    assert "map" not in table
    assert "did not converge" in table.attrs["notes"][0]


def effects(name="z"):
    return pm.Normal(name, shape=6)


def two_parts():
    share = pm.Beta("share", 1, 1)
    return pm.HalfNormal("s") * (pt.sqrt(share) * effects() + pt.sqrt(1 - share) * effects("w"))


def walk():
    steps = {"sigma": pm.HalfNormal("s"), "init_dist": pm.Normal.dist()}
    return pm.GaussianRandomWalk("a", pm.Normal("drift"), **steps, shape=6)


EFFECTS = {
    "bounded mean": (lambda: pm.Normal("a", pm.Uniform("m"), pm.HalfNormal("s"), shape=6), "s"),
    "fixed scale": (lambda: pm.Normal("a", pm.Normal("m"), 1, shape=6), ""),
    "tails": (lambda: pm.StudentT("a", pm.Gamma("nu", 2, 1), sigma=1, shape=6), "nu"),
    "zero sum": (lambda: pm.ZeroSumNormal("a", pm.HalfNormal("s"), shape=6), "s"),
    "scaled zero sum": (lambda: pm.HalfNormal("s") * pm.ZeroSumNormal("a", shape=6), "s"),
    "positive": (lambda: pm.HalfNormal("s") * pm.HalfNormal("a", shape=6), "s"),
    "divided": (lambda: effects() / pt.sqrt(pm.Gamma("s", 2, 2)), "s"),
    "two parts": (two_parts, "share s"),
    "walk": (walk, "s"),
    "monotonic": (lambda: pm.Normal("b") * pm.Dirichlet("steps", np.ones(6)).cumsum(), ""),
    "product": (lambda: (pm.Normal("a") + pm.Normal("b") * np.arange(6)) * (1 + effects()), ""),
    "baseline": (lambda: pm.Gamma("base", 2, 2, shape=6) * pt.exp(effects()), ""),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_only_the_scales_of_priors_are_held(name):
    build, expected = EFFECTS[name]
    with pm.Model() as model:
        eta = build()[GROUP] + X @ pm.Normal("slopes", shape=3)
        pm.Normal("y", eta, pm.HalfNormal("noise"), observed=Y)
    assert prior_scales(Density(model, {}, None), {}).held == expected.split()


def test_summary_gives_the_map_of_other_variables_by_label():
    tau, z = positive(), normal(6)
    with pm.Model(coords={"site": list("abcdef")}) as model:
        a = pm.HalfNormal("tau") * pm.Normal("z", dims="site")
        pm.Deterministic("twice", 2 * a, dims="site")
        pm.Normal("y", pm.Deterministic("a", a, dims="site")[GROUP], observed=Y)
    arrays = {"z": z, "a": tau[..., None] * z, "twice": 2 * tau[..., None] * z}
    variables = {name: (("chain", "draw", "site"), x) for name, x in arrays.items()}
    trace = xr.Dataset(variables | {"tau": (("chain", "draw"), tau)}, {"site": list("abcdef")})
    trace = trace.assign(own=trace["tau"] + 1).isel(site=[2, 0, 1, 5, 4, 3])
    table = table_of(trace, model, var_names=["tau", "z", "twice", "own"])
    mode = ridge(Z, np.median(tau) ** 2 * np.eye(6))
    expected = [np.median(tau), *mode / np.median(tau), *2 * mode, np.nan]
    np.testing.assert_allclose(table["map"], expected, atol=1e-5)
    assert table.loc["z[c]", "mean"] == pytest.approx(z[..., 2].mean())
    assert table["predicate_median"].isna().all()


def truncated():
    return pm.TruncatedNormal("z", 0, 1, lower=-9, upper=9, shape=6)


def solved():
    return pt.linalg.solve_triangular(np.eye(6) / pm.HalfNormal("s"), effects(), lower=True)


SPELLINGS = {
    "sum": lambda: pm.HalfNormal("s") * (effects() + effects("w")) / 2**0.5,
    "truncated": lambda: pm.HalfNormal("s") * truncated(),
    "solved": solved,
    "signed real": lambda: pm.Normal("s") * effects(),
    "signed absolute": lambda: abs(pm.Normal("s")) * effects(),
    "signed centred": lambda: pm.Normal("z", 0, abs(pm.Normal("s")), shape=6),
    "signed precision": lambda: pm.Normal("z", 0, tau=pm.Normal("s") ** -2, shape=6),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_other_spellings_of_a_hierarchy_have_the_mode_given_the_size_of_its_scale(name):
    tau, signs = positive(), RNG.choice([-1, 1], SAMPLES) if "signed" in name else 1
    with pm.Model() as model:
        pm.Normal("y", pm.Deterministic("a", SPELLINGS[name]())[GROUP], observed=Y)
    trace = {"s": tau * signs, "z": normal(6).clip(-8, 8), "w": normal(6)}
    table = table_of({x.name: trace[x.name] for x in model.free_RVs}, model)
    np.testing.assert_allclose(table["map"], ridge(Z, np.median(tau) ** 2 * np.eye(6)), atol=1e-5)


def test_a_mode_is_left_out_if_an_unrecognised_scale_lies_outside_its_draws():
    with pm.Model() as model:
        a = pm.Deterministic("a", pm.HalfNormal("s", 10) * pt.sinh(effects()))
        pm.Normal("y", a[GROUP], observed=Y)
    table = table_of({"s": positive() / 2, "z": normal(6)}, model)
    assert "map" not in table
    assert "'s'" in table.attrs["notes"][0]


@pytest.mark.parametrize("likelihood", ["normal", "poisson", "laplace", "ordered"])
def test_a_model_in_single_precision_has_the_mode_of_its_twin_in_double(likelihood):
    rng, modes = np.random.default_rng(0), []
    rows = np.c_[np.ones(3000), rng.normal(size=(3000, 2))].astype("f4")
    centre = np.array([7.0, 0.1, -0.2]) if likelihood != "ordered" else np.array([0.0, 1, -1])
    y = rng.poisson(np.exp(rows @ centre))
    grades = np.digitize(rows @ centre + rng.logistic(size=3000), [-1, 1])
    draws = centre + rng.normal(0, 1e-3 if likelihood == "poisson" else 0.05, (*SAMPLES, 3))
    for kind in ("float64", "float32"):
        with pytensor.config.change_flags(floatX=kind), pm.Model() as model:
            eta = pm.Data("rows", rows.astype(kind)) @ pm.Normal("b", 0, 10, shape=3)
            if likelihood == "poisson":
                pm.Poisson("y", pt.exp(eta), observed=y)
            elif likelihood == "ordered":
                pm.OrderedLogistic("y", eta, np.array([-1, 1], kind), observed=grades)
            else:
                family = pm.Normal if likelihood == "normal" else pm.Laplace
                family("y", eta, 1, observed=np.log(y).astype("f4"))
            table = table_of({"b": draws.astype(kind)}, model)
        assert "map" in table, (kind, table.attrs["notes"])
        modes.append(table["map"])
    np.testing.assert_allclose(*modes, atol=2e-5)
