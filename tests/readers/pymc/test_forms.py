"""Likelihoods, products and links as people write them, each checked against the model's graph."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special

import pmdepth as pmd
from tests.readers.pymc.forms import (
    CLASS,
    COUNT,
    NEW,
    POSITIVE,
    REAL,
    SHARE,
    N,
    at_draws,
    built,
    checked,
    data,
    free,
    line,
    positive,
)

pytestmark = pytest.mark.filterwarnings("ignore:The MAP", "ignore:The depth")


def k():
    return positive("k")


def psi():
    return pm.Beta("psi", 2, 2)


def censored(dist, y):
    return pm.Censored("y", dist, None, 2, observed=y.clip(max=2))


def normal_dist(mu, sigma, size):
    return pm.Normal.dist(mu, sigma, size=size)


# Each takes the linear predictor. The key is the family, the link and any remark.
LIKELIHOODS = {
    "lognormal identity": lambda e: pm.LogNormal("y", e, k(), observed=POSITIVE),
    "laplace identity": lambda e: pm.Laplace("y", e, k(), observed=REAL),
    "cauchy identity": lambda e: pm.Cauchy("y", e, k(), observed=REAL),
    "logistic_errors identity": lambda e: pm.Logistic("y", e, k(), observed=REAL),
    "gumbel identity": lambda e: pm.Gumbel("y", e, k(), observed=REAL),
    "exgaussian identity": lambda e: pm.ExGaussian("y", mu=e, sigma=1, nu=k(), observed=REAL),
    "vonmises identity": lambda e: pm.VonMises("y", e, k(), observed=SHARE),
    "asymmetriclaplace identity": lambda e: pm.AsymmetricLaplace(
        "y", mu=e, b=k(), q=0.8, observed=REAL
    ),
    "skewnormal identity": lambda e: pm.SkewNormal("y", mu=e, sigma=1, alpha=k(), observed=REAL),
    "beta logit": lambda e: pm.Beta("y", mu=pt.sigmoid(e), nu=k(), observed=SHARE),
    "betabinomial logit": lambda e: pm.BetaBinomial(
        "y", n=5, alpha=pt.sigmoid(e) * (s := k()), beta=pt.sigmoid(-e) * s, observed=COUNT
    ),
    "wald log": lambda e: pm.Wald("y", mu=pt.exp(e), lam=k(), observed=POSITIVE),
    "exponential log": lambda e: pm.Exponential("y", pt.exp(-e), observed=POSITIVE),
    "weibull_scale log": lambda e: pm.Weibull("y", k(), pt.exp(e), observed=POSITIVE),
    "weibull log": lambda e: pm.Weibull(
        "y", s := k(), pt.exp(e) / pt.gamma(1 + 1 / s), observed=POSITIVE
    ),
    "poisson softplus": lambda e: pm.Poisson("y", pt.log1p(pt.exp(e)), observed=COUNT),
    "poisson identity": lambda e: pm.Poisson("y", e, observed=COUNT),
    "gamma inverse": lambda e: pm.Gamma("y", mu=1 / e, sigma=k(), observed=POSITIVE),
    "gamma identity": lambda e: pm.Gamma("y", s := k(), s / e, observed=POSITIVE),
    "gaussian identity censored": lambda e: censored(pm.Normal.dist(e, k()), REAL),
    "weibull_scale log censored": lambda e: censored(pm.Weibull.dist(k(), pt.exp(e)), POSITIVE),
    "gaussian identity truncated": lambda e: pm.TruncatedNormal(
        "y", e, k(), lower=0, observed=POSITIVE
    ),
    "poisson log truncated": lambda e: pm.Truncated(
        "y", pm.Poisson.dist(pt.exp(e)), 1, observed=COUNT + 1
    ),
    "weibull_scale log truncated": lambda e: pm.Truncated(
        "y", pm.Weibull.dist(k(), pt.exp(e)), 0.01, observed=POSITIVE
    ),
    "zero_inflated_negativebinomial log": lambda e: pm.ZeroInflatedNegativeBinomial(
        "y", psi(), mu=pt.exp(e), alpha=k(), observed=COUNT
    ),
    "zero_inflated_binomial logit": lambda e: pm.ZeroInflatedBinomial(
        "y", psi(), 5, pt.sigmoid(e), observed=COUNT
    ),
    "hurdle_poisson log": lambda e: pm.HurdlePoisson("y", psi(), pt.exp(e), observed=COUNT),
    "hurdle_lognormal identity": lambda e: pm.HurdleLogNormal(
        "y", psi(), e, k(), observed=COUNT * POSITIVE
    ),
    "gaussian identity custom": lambda e: pm.CustomDist(
        "y", e, k(), dist=normal_dist, observed=REAL
    ),
    "generic log custom": lambda e: pm.CustomDist(
        "y", pt.exp(e), logp=lambda y, m: -y / m - pt.log(m), observed=POSITIVE
    ),
    "generic logit geometric": lambda e: pm.Geometric("y", pt.sigmoid(e), observed=COUNT + 1),
    "generic log two parameters": lambda e: pm.InverseGamma(
        "y", mu=pt.exp(e), sigma=k(), observed=POSITIVE
    ),
    "generic logit zeros alone": lambda e: pm.ZeroInflatedPoisson(
        "y", pt.sigmoid(e), k(), observed=COUNT
    ),
    "generic identity potential": lambda e: pm.Potential("y", -(((REAL - e) / k()) ** 2).sum()),
    "generic logit potential": lambda e: pm.Potential(
        "y", SHARE * pm.logp(pm.Bernoulli.dist(logit_p=e), COUNT > 1)
    ),
    "generic identity in two parts": lambda e: pm.Potential(
        "y",
        pm.logp(pm.Normal.dist(e[:20], s := k()), REAL[:20]).sum()
        + pm.logcdf(pm.Normal.dist(e[20:], s), REAL[20:]).sum(),
    ),
    "generic identity correlated": lambda e: pm.MvNormal("y", e, k() * np.eye(N), observed=REAL),
    "generic identity by hand": lambda e: pm.Potential("y", (COUNT * e - pt.exp(e)).sum()),
    "gaussian identity latent": lambda e: pm.Normal(
        "y", pm.Normal("f", e, k(), shape=N), 0.3, observed=REAL
    ),
}


def with_likelihood(name):
    def write():
        LIKELIHOODS[name](eta := line())
        return eta

    return built(write)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_any_likelihood(name, tmp_path):
    fit = checked(*with_likelihood(name), tmp_path)
    assert [fit.family, fit.link] == name.split()[:2]
    assert list(fit.coef) == ["a", "b"]
    bounds = next((x for x in ("censored", "truncated") if x in name), None)
    assert fit._problem.data.bounds == bounds
    unscored = bounds is not None or "generic" in name or "latent" in name
    assert (fit._problem.data.labelled is None) == unscored


@pytest.mark.parametrize(
    ("name", "mean"),
    [
        ("lognormal identity", lambda e, p: np.exp(e + p["k"] ** 2 / 2)),
        ("weibull_scale log", lambda e, p: np.exp(e) * special.gamma(1 + 1 / p["k"])),
        ("hurdle_poisson log", lambda e, p: p["psi"] * np.exp(e) / -np.expm1(-np.exp(e))),
        ("zero_inflated_negativebinomial log", lambda e, p: p["psi"] * np.exp(e)),
        ("asymmetriclaplace identity", lambda e, p: e + (0.5 - 2) / p["k"]),
    ],
)
def test_the_other_parameters_give_the_expected_response(name, mean):
    model, eta, trace = with_likelihood(name)
    found = pmd.median(trace, model=model)._problem.data
    draws = {name: x.values.reshape(-1, 1) for name, x in trace["posterior"].data_vars.items()}
    values = at_draws(model, eta, trace)
    auxiliary = {name: x.reshape(-1, 1) for name, x in found.auxiliary.items()}
    ours = found.family.response_mean(found.family.inverse_link(values), auxiliary)
    assert_allclose(ours, mean(values, draws))


PRODUCTS = {
    "a*s b*s": lambda: positive("s") * line(),
    "a÷s b÷s": lambda: line() / positive("s"),
    "b÷s": lambda: free("b") * (data("x") - 1) / positive("s"),
    "c*b b": lambda: free("b") * (data("x") - free("c")),
    "a b w*b w*a": lambda: line() * (1 + data("X") @ free("w", 3)),
    "quotient of groups": lambda: (
        data("X")[:, 0] * free("z", 4)[data("g")] / positive("s", 4)[data("g")]
    ),
    "square": lambda: free("b") * (data("x") - free("c")) ** 2,
    "known term": lambda: positive("s") * (data("x") + data("X") @ free("w", 3)),
    "groups": lambda: pt.exp(free("s", 4)[data("g")]) * (data("x") - free("c", 4)[data("g")]),
    "columns": lambda: (free("w", 3) * (data("X") - free("c", 3))).sum(axis=1),
    "dot": lambda: (data("X") - free("c")) @ free("w", 3),
    "switch": lambda: positive("s") * pt.switch(data("x") > 1, line(), 2.0),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_are_multiplied_out(name, tmp_path):
    def write():
        pm.Normal("y", eta := PRODUCTS[name](), observed=REAL)
        return eta

    fit = checked(*built(write), tmp_path)
    if not set(name).isdisjoint("*÷"):
        assert set(fit.coef) == set(name.split())


def rate():
    pm.Gamma("y", s := k(), pt.exp(eta := line()), observed=POSITIVE)
    return pt.log(s) - eta


def odds():
    pm.NegativeBinomial("y", n=(s := k()), p=1 / (1 + pt.exp(-(eta := line()))), observed=COUNT)
    return pt.log(s) - eta


def power(observe, times):
    def write():
        observe(mean := times() * data("x") ** free("b"))
        return pt.log(mean)

    return write


def hazard():
    pm.Weibull("y", s := k(), pt.exp(eta := line()) ** (-1 / s), observed=POSITIVE)
    return -eta / s


def probit(scale):
    def write():
        cuts, s = free("c") + np.array([0.0, 1.0]) * positive("gap"), scale()
        pm.OrderedProbit("y", eta := data("X") @ free("w", 3), cuts, sigma=s, observed=CLASS)
        return (eta[:, None] - cuts) / pt.shape_padright(s)

    return write


def choice(utility):
    def write():
        pm.Categorical("y", pm.math.softmax(eta := utility(), axis=1), observed=CLASS)
        return eta

    return write


def counts(distribution, times):
    def write():
        eta = free("a", 3) + free("b", 3) * data("x")[:, None]
        shares = times() * pm.math.softmax(eta, axis=1)
        distribution("y", 2, shares, observed=np.eye(3)[CLASS] + np.eye(3)[COUNT % 3])
        return eta

    return write


def cobb_douglas():
    output = positive("a") * data("x") ** free("b") * (data("g") + 1) ** (1 - free("c"))
    pm.LogNormal("y", pt.log(output), observed=POSITIVE)
    return pt.log(output)


def inside_a_density():
    a, b = free("a"), free("b")
    pm.CustomDist(
        "y", a, b, data("x"), logp=lambda y, a, b, x: -((y - (a + b * x)) ** 2), observed=REAL
    )
    return a + b * data("x")


def ordered_counts():
    cuts, eta = free("c") + np.array([0.0, 1.0]), free("b") * data("x")
    pm.OrderedMultinomial("y", eta, cuts, n=1, observed=np.eye(3, dtype=int)[CLASS])
    return eta[:, None] - cuts


DISGUISED = {
    "lognormal identity product": cobb_douglas,
    "generic identity density": inside_a_density,
    "ordinal logit counts": ordered_counts,
    "categorical softmax groups": choice(lambda: free("b", 4)[data("g")][:, None] * data("X")),
    "gamma log rate": rate,
    "negativebinomial log odds": odds,
    "gaussian log power": power(
        lambda m: pm.Normal("y", m, observed=REAL), lambda: pt.exp(free("a"))
    ),
    "gamma log power": power(
        lambda m: pm.Gamma("y", s := k(), s / m, observed=POSITIVE), lambda: positive("a")
    ),
    "weibull_scale log hazard": hazard,
    "ordinal probit free scale": probit(k),
    "ordinal probit known scale": probit(lambda: pt.as_tensor(2.0)),
    "categorical softmax prices": choice(lambda: free("a", 3) + free("b") * data("X")),
    "categorical softmax slopes": choice(lambda: free("b", 3) * data("X")),
    "categorical softmax mixed": choice(
        lambda: pt.stack(
            [line() + (c := free("c")) * data("X")[:, 0], c * data("X")[:, 1], 0 * data("x")],
            axis=1,
        )
    ),
    "multinomial softmax": counts(pm.Multinomial, lambda: 1),
    "dirichlet_multinomial softmax": counts(pm.DirichletMultinomial, k),
}


@pytest.mark.parametrize("name", DISGUISED)
def test_predictors_that_the_graph_does_not_spell_out(name, tmp_path):
    fit = checked(*built(DISGUISED[name]), tmp_path)
    assert [fit.family, fit.link] == name.split()[:2]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No useful depth")
def test_a_small_model_of_discrete_choice_drops_a_coefficient_with_all_its_columns():
    model, _, trace = built(DISGUISED["categorical softmax mixed"])
    fit = pmd.median(trace, model=model, max_terms=1, keep="c")
    assert fit.terms == ("c",) and fit.coef["b"].item() == 0
    expected = fit.coef["c"].item() * NEW["X"] * [1, 1, 0] + [fit.coef["a"].item(), 0, 0]
    assert_allclose(fit.linear_predictor({"X": NEW["X"], "x": NEW["x"]}), expected)


def test_discrete_choice_has_one_coefficient_and_a_column_for_each_option():
    model, eta, trace = built(DISGUISED["categorical softmax prices"])
    fit = pmd.median(trace, model=model)
    expected = fit.coef["a"].values + fit.coef["b"].item() * NEW["X"]
    assert_allclose(fit.linear_predictor({"X": NEW["X"]}), expected)
    assert list(fit.design()) == ["b:0", "b:1", "b:2"]
    pairs = [(0, 1), (0, 2), (1, 2)]
    ours, draws = fit.linear_predictor(), at_draws(model, eta, trace)
    agree = [(draws[..., i] > draws[..., j]) == (ours[:, i] > ours[:, j]) for i, j in pairs]
    assert fit.depth == pytest.approx(np.mean(agree, axis=1).min())


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda: with_likelihood("weibull_scale log censored"),
        lambda: with_likelihood("generic identity potential"),
        lambda: built(rate),
        lambda: built(DISGUISED["categorical softmax prices"]),
    ],
)
def test_tables_and_plots(build):
    model, _, trace = build()
    fit = pmd.median(trace, model=model)
    table = pmd.summary(fit, round_to="none")
    # The draws are made up, so the table may leave out a MAP that lies far from them.
    assert np.isfinite(fit._data.model.find_map(None).vector).all()
    assert pmd.compare(fit).loc["predicate_median", "depth"] == pytest.approx(fit.depth)
    assert pmd.plot_dist(fit, backend="none").viz["plot"]["coef"].size == len(table)


def test_a_horseshoe_has_a_short_name_and_keeps_its_formula(tmp_path):
    def write():
        local = positive("local", 3)
        shrunk = free("z", 3) * positive("tau") * local / pt.sqrt(1 + local**2)
        pm.Normal("y", eta := line() + data("X") @ shrunk, observed=REAL)
        return eta

    fit = checked(*built(write), tmp_path)
    assert set(fit.coef) == {"a", "b", "z_scaled"}
    formula = "(z*tau*local)÷sqrt(1+(local^2))"
    for each in (fit, pmd.load(tmp_path / "fit.json")):
        assert each.coef.attrs == {"formula of z_scaled": formula}
        assert formula not in each.coef
    chosen = pmd.summary(fit, var_names="z_scaled", kind="stats")
    assert list(chosen.index) == [f"z_scaled[{at}]" for at in range(3)]
    point = {name: fit.coef[name].values for name in ("a", "b", "z_scaled")}
    assert pmd.depth(fit, point=point) == pytest.approx(fit.depth)
