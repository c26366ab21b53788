"""Models that are not linear, each with draws and with its predictor written in plain NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from scipy import special

import pmdepth as pmd

SAMPLES, N = (2, 200), 30
RNG = np.random.default_rng(0)
X, GROUP, Y = np.sort(RNG.uniform(0.2, 6, N)), np.arange(N) % 4, RNG.normal(size=N)
TABLE = RNG.normal(size=(N, 2))
CASES = {}


class Case(NamedTuple):
    model: pm.Model
    draws: dict
    #: From one draw and the rows by name to the predictor.
    curve: Callable
    rows: dict

    @property
    def trace(self):
        return trace_of(self.draws)

    def fit(self, *rows, **options):
        return pmd.median(self.trace, *rows, model=self.model, progressbar=False, **options)

    def each(self, rows=None):
        """The (draws, rows, ...) predictor of every draw."""
        draws = ({x: y[at] for x, y in self.draws.items()} for at in np.ndindex(SAMPLES))
        return np.array([self.curve(x, rows or self.rows) for x in draws])

    def at(self, coef, rows=None):
        return self.curve({name: np.asarray(x) for name, x in coef.items()}, rows or self.rows)


def trace_of(draws):
    dims = {x: [f"{x}_dim_{at}" for at in range(y.ndim - 2)] for x, y in draws.items()}
    return xr.Dataset({name: (("chain", "draw", *dims[name]), x) for name, x in draws.items()})


def value_depth(each, own, weights=None):
    shares = [np.average(x, 0, weights) for x in (each <= own + 1e-12, each >= own - 1e-12)]
    return np.minimum(*shares)


def case(build):
    def made(seed=0):
        rng = np.random.default_rng(seed)
        with pm.Model() as model:
            draws, curve, rows = build(lambda *a, shape=(): rng.normal(*a, (*SAMPLES, *shape)))
        return Case(model, draws, curve, rows)

    CASES[build.__name__] = made
    return made


def observe(mean):
    pm.Normal("y", pm.Deterministic("eta", mean), pm.HalfNormal("sigma"), observed=Y)


def with_sigma(normal, **draws):
    return draws | {"sigma": np.exp(normal(0, 0.1))}


@case
def ridge(normal):
    """The data fix the product of the limit and the rate far better than either."""
    observe(pm.LogNormal("limit") * (1 - pt.exp(-pm.LogNormal("rate") * pm.Data("x", X))))
    rate = np.exp(normal(-3, 1))
    draws = with_sigma(normal, limit=np.exp(normal(0, 0.05)) / rate, rate=rate)
    return draws, lambda p, d: p["limit"] * (1 - np.exp(-p["rate"] * d["x"])), {"x": X}


@case
def groups(normal):
    rate = pt.exp(pm.Normal("m") + pm.HalfNormal("s") * pm.Normal("z", shape=5))
    observe(pt.tanh(rate[pm.Data("g", GROUP)] * pm.Data("x", X)))
    z = normal([1, -1, 0.5, 0, 0], 0.4, shape=(5,))
    draws = with_sigma(normal, m=normal(-1.5, 0.2), s=np.exp(normal(-1, 0.3)), z=z)

    def curve(p, d):
        return np.tanh(np.exp(p["m"] + p["s"] * p["z"])[d["g"]] * d["x"])

    return draws, curve, {"g": GROUP, "x": X}


@case
def flipped_network(normal):
    """Each draw has its own signs of the hidden units, so the mean of every weight is near zero."""
    hidden = pt.tanh(pm.Data("table", TABLE) @ pm.Normal("w", shape=(2, 2)))
    pm.Bernoulli("y", logit_p=hidden @ pm.Normal("v", shape=2), observed=Y > 0)
    signs = np.sign(normal(0, 1, shape=(2,)))
    w = (normal([[1.5, -0.5], [0.5, 1]], 0.15, shape=(2, 2))) * signs[..., None, :]
    draws = {"w": w, "v": (normal([2, -1.5], 0.2, shape=(2,))) * signs}
    return draws, lambda p, d: np.tanh(d["table"] @ p["w"]) @ p["v"], {"table": TABLE}


@case
def simplex_and_order(normal):
    rates = pm.Normal("rates", shape=3, transform=pm.distributions.transforms.ordered)
    observe(pt.sin(pm.Data("x", X)[:, None] * rates) @ pm.Dirichlet("shares", np.ones(3)))
    shares = special.softmax(normal(0, 0.5, shape=(3,)), axis=-1)
    draws = with_sigma(normal, rates=np.sort(normal(0.3, 0.05, shape=(3,))), shares=shares)
    return draws, lambda p, d: np.sin(d["x"][:, None] * p["rates"]) @ p["shares"], {"x": X}


@case
def zero_sum(normal):
    effects = pm.ZeroSumNormal("u", shape=4)[pm.Data("g", GROUP)]
    observe(pt.log1p(pt.exp(effects + pm.Normal("b") * pm.Data("x", X))) ** 2 + 1)
    u = np.exp(normal(0, 0.5, shape=(4,)))
    draws = with_sigma(normal, u=u - u.mean(axis=-1, keepdims=True), b=normal(0.2, 0.1))

    def curve(p, d):
        return np.log1p(np.exp(p["u"][d["g"]] + p["b"] * d["x"])) ** 2 + 1

    return draws, curve, {"g": GROUP, "x": X}


@case
def change_point(normal):
    early = pm.Data("x", X) < pm.DiscreteUniform("when", 0, 6)
    pm.Poisson("y", pt.switch(early, pm.Gamma("a", 2, 1), pm.Gamma("b", 2, 1)), observed=GROUP)
    when = normal(3, 0.45).round().astype(int)
    draws = {"when": when, "a": np.exp(normal(1, 0.1)), "b": np.exp(normal(0, 0.1))}
    return draws, lambda p, d: np.where(d["x"] < p["when"], p["a"], p["b"]), {"x": X}


@case
def carry_over(normal):
    decay = pm.Beta("decay", 2, 2)
    stock = pytensor.scan(lambda x, before, d: x + d * before, pm.Data("x", X), pt.zeros(()), decay)
    observe(pm.Normal("b") * pt.sqrt(stock[0]))
    draws = with_sigma(normal, decay=special.expit(normal(0, 0.5)), b=normal(2, 0.1))

    def curve(p, d):
        lags = np.subtract.outer(*[np.arange(len(d["x"]))] * 2)
        return p["b"] * np.sqrt(np.tril(p["decay"] ** np.abs(lags)) @ d["x"])

    return draws, curve, {"x": X}


@case
def guessing(normal):
    """The probability is written with no link, so the predictor is its logit."""
    guess = pm.Beta("guess", 1, 4)
    p = guess + (1 - guess) * pm.math.sigmoid(pm.Normal("b") * pm.Data("x", X) - 2)
    pm.Binomial("y", pm.Data("n", GROUP + 3), p, observed=GROUP)
    draws = {"guess": special.expit(normal(-1.5, 0.4)), "b": normal(0.6, 0.1)}

    def curve(p, d):
        return special.logit(p["guess"] + (1 - p["guess"]) * special.expit(p["b"] * d["x"] - 2))

    return draws, curve, {"x": X}


@case
def softmax_network(normal):
    scores = pt.tanh(pm.Data("table", TABLE) @ pm.Normal("w", shape=(2, 3))) * pm.Normal("v")
    pm.Categorical("y", logit_p=scores, observed=GROUP % 3)
    draws = {"w": normal([[1, 0, -1], [0, 1, -1]], 0.2, shape=(2, 3)), "v": normal(2, 0.2)}
    return draws, lambda p, d: np.tanh(d["table"] @ p["w"]) * p["v"], {"table": TABLE}


@case
def ordinal_curve(normal):
    cuts = pm.Normal("cuts", shape=2, transform=pm.distributions.transforms.ordered)
    eta = 3 * pt.tanh(pm.Normal("b") * pm.Data("x", X))
    pm.OrderedLogistic("y", eta, cuts, observed=GROUP % 3, compute_p=False)
    draws = {"b": normal(0.3, 0.05), "cuts": np.sort(normal([1, 2], 0.3, shape=(2,)))}
    return draws, lambda p, d: 3 * np.tanh(p["b"] * d["x"])[:, None] - p["cuts"], {"x": X}


@case
def standardised(normal):
    x = pm.Data("x", X)
    observe(pt.tanh(pm.Normal("b") * (x - x.mean()) / x.std()) * pm.Data("top", 2.0))
    draws = with_sigma(normal, b=normal(1, 0.3))

    def curve(p, d):
        return np.tanh(p["b"] * (d["x"] - X.mean()) / X.std()) * d.get("top", 2)

    return draws, curve, {"x": X}


@case
def constant_rows(normal):
    observe(pm.Normal("top") / (1 + (X / pm.LogNormal("middle")) ** 2) + pm.Normal("floor"))
    draws = {"top": normal(3, 0.3), "middle": np.exp(normal(1, 0.4)), "floor": normal(0, 0.1)}
    return (
        with_sigma(normal, **draws),
        lambda p, d: p["top"] / (1 + (X / p["middle"]) ** 2) + p["floor"],
        {},
    )
