"""Small PyMC models and their rows, and the predictor by our reading and by PyMC's."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmdepth.model.rows import RowOptions

COORDS = {"feature": ["u", "v", "w"], "group": list("abcd")}


def rows(size, seed):
    rng = np.random.default_rng(seed)
    return {
        "X": rng.normal(size=(size, 3)),
        "x": rng.normal(size=size),
        "g": rng.integers(0, 4, size),
    }


TRAIN, NEW = rows(25, 0), rows(11, 1)


Y = np.random.default_rng(2).integers(0, 2, 25)


def normal(name, dims=None):
    return pm.Normal(name, 0, 0.5, dims=dims)


def horseshoe(X, x, g):
    local = pm.HalfNormal("local", dims="feature")
    return X @ (normal("z", "feature") * local * pm.HalfNormal("tau"))


def correlated(X, x, g):
    chol, *_ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(0.5))
    effects = pt.dot(chol, pm.Normal("z", shape=(2, 4)))
    return effects[0, g] + effects[1, g] * x


PREDICTORS = {
    "a b": lambda X, x, g: pm.math.dot(X, normal("b", "feature")) + normal("a"),
    "a b c": lambda X, x, g: normal("a") - 2 * normal("b") * x + x**2 * normal("c") / 3 + 0.5,
    "b": lambda X, x, g: (X * normal("b", "feature")).sum(axis=1) + x,
    "b ": lambda X, x, g: pt.einsum("ij,j->i", X, normal("b", "feature")),
    " b": lambda X, x, g: (b := normal("b", "feature"))[0] + b[1] * x + b[2] * X[:, 0] * x,
    "a z*s": lambda X, x, g: normal("a") + normal("z", "group")[g] * pm.HalfNormal("s"),
    "a s*z": lambda X, x, g: (normal("a") + pm.HalfNormal("s") * normal("z", "group"))[g],
    "z*s": lambda X, x, g: x * normal("z") * pm.HalfNormal("s"),
    "z*s ": lambda X, x, g: (X @ normal("z", "feature")) * pm.HalfNormal("s"),
    "z*local*tau": horseshoe,
    "beta": lambda X, x, g: X @ pm.Deterministic("beta", normal("z", "feature") * normal("s")),
    "a e": lambda X, x, g: normal("a") + pm.ZeroSumNormal("e", dims="group")[g],
    "b  ": lambda X, x, g: (normal("b", ("group", "feature"))[g] * X).sum(axis=-1),
    "on*b": lambda X, x, g: X @ (pm.Bernoulli("on", 0.5, dims="feature") * normal("b", "feature")),
    "exp(b)": lambda X, x, g: pt.exp(normal("b")) * x,
    "lo hi": lambda X, x, g: pt.switch(x > 0, normal("lo"), normal("hi") * x),
    "e": lambda X, x, g: pt.concatenate([[0], pm.Normal("e", shape=3)]).cumsum()[g],
    None: correlated,
}


LIKELIHOODS = {
    "logit_p": ("bernoulli", "logit", lambda e: (pm.Bernoulli, {"logit_p": e})),
    "by hand": ("bernoulli", "logit", lambda e: (pm.Bernoulli, {"p": 1 / (1 + pt.exp(-e))})),
    "reversed": ("bernoulli", "logit", lambda e: (pm.Bernoulli, {"p": 1 - pt.sigmoid(-e)})),
    "clipped": (
        "bernoulli",
        "logit",
        lambda e: (pm.Bernoulli, {"p": pt.sigmoid(e).clip(1e-3, 0.999)}),
    ),
    "named": (
        "bernoulli",
        "logit",
        lambda e: (pm.Bernoulli, {"p": pm.Deterministic("p", pm.math.invlogit(e))}),
    ),
    "probit": ("bernoulli", "probit", lambda e: (pm.Bernoulli, {"p": pm.math.invprobit(e)})),
    "cloglog": (
        "binomial",
        "cloglog",
        lambda e: (pm.Binomial, {"n": 3, "p": 1 - pt.exp(-pt.exp(e))}),
    ),
    "binomial": ("binomial", "logit", lambda e: (pm.Binomial, {"n": 3, "logit_p": e})),
    "normal": (
        "gaussian",
        "identity",
        lambda e: (pm.Normal, {"mu": e, "sigma": pm.HalfNormal("sd")}),
    ),
    "student": ("t", "identity", lambda e: (pm.StudentT, {"nu": 4, "mu": e, "sigma": 2})),
}


def build(predictor, likelihood="logit_p", data=TRAIN, wrap=pm.Data):
    with pm.Model(coords=COORDS) as model:
        dims = {"dims": ("row", "feature")} if wrap is pm.Data else {}
        eta = predictor(wrap("X", data["X"], **dims), wrap("x", data["x"]), wrap("g", data["g"]))
        distribution, parameters = LIKELIHOODS[likelihood][2](pm.Deterministic("eta", eta))
        distribution("y", **parameters, observed=Y)
    return model


def constants(name, value):
    return pt.as_tensor(value)


def our_predictor(fit, X):
    """Our linear predictor under each draw, as (draw, row) or (draw, row, output)."""
    problem = fit._problem
    design = problem.data.design if X is None else problem.data.design_of(X, RowOptions())
    outputs = problem.outputs(design)
    draws = problem.data.draws.reshape(-1, len(fit.vector))
    eta = outputs.by_row((outputs.matrix @ draws.T).T + outputs.offset)
    return eta[..., 0] if outputs.per_row == 1 else eta


def their_values(model, trace, name, new):
    with model:
        pm.set_data(new)
        posterior = trace["posterior"].to_dataset()
        return pm.compute_deterministics(posterior, var_names=[name], progressbar=False)[name][0]


CLASSES = ["gentoo", "adelie", "chinstrap"]


THREE = np.arange(25) % 3


def exposed(data):
    return {"X": data["X"], "exposure": np.exp(data["x"]), "g": data["g"]}


MEANS = {
    "offset": lambda eta, exposure, g: pt.exp(eta + pt.log(exposure)),
    "exposure": lambda eta, exposure, g: exposure * pt.exp(eta),
    "rates": lambda eta, exposure, g: (
        pm.Gamma("rate", 9, 9, dims="group")[g] * pt.exp(eta) / exposure
    ),
}


POSITIVE = {
    "poisson": lambda mu: pm.Poisson("y", mu, observed=Y),
    "negativebinomial": lambda mu: pm.NegativeBinomial("y", mu, pm.Gamma("k", 5, 1), observed=Y),
    "gamma": lambda mu: pm.Gamma("y", mu=mu, sigma=pm.Gamma("k", 5, 1), observed=Y + 1),
    "gamma ": lambda mu: pm.Gamma("y", k := pm.Gamma("k", 5, 1), k / mu, observed=Y + 1),
    "gaussian": lambda mu: pm.Normal("y", mu, observed=Y),
}


def count_model(mean, family):
    with pm.Model(coords=COORDS) as model:
        X, exposure, g = (pm.Data(*item) for item in exposed(TRAIN).items())
        eta = normal("a") + X @ normal("b", "feature")
        POSITIVE[family](pm.Deterministic("mu", MEANS[mean](eta, exposure, g)))
    return model


def full(X):
    return normal("a", "kind") + X @ normal("b", ("feature", "kind"))


def with_reference(X):
    rest = pm.Normal("a", shape=2) + X @ pm.Normal("b", shape=(2, 3)).T
    return pt.concatenate([pt.zeros((X.shape[0], 1)), rest], axis=1)


def by_hand(eta):
    return pt.exp(eta) / pt.exp(eta).sum(axis=1, keepdims=True)


def ordinal(distribution):
    def observe(X):
        cuts = pm.Deterministic("cuts", normal("first") + pm.HalfNormal("gap") * np.arange(2))
        return distribution("y", X @ normal("b", "feature"), cuts, observed=THREE)

    return observe


def categorical(probabilities):
    return lambda X: pm.Categorical(
        "y", pm.Deterministic("y_probs", probabilities(X)), observed=THREE
    )


SEVERAL = {
    "softmax": ("softmax", categorical(lambda X: pm.math.softmax(full(X), axis=1))),
    "by hand": ("softmax", categorical(lambda X: by_hand(full(X)))),
    "reference": ("softmax", categorical(lambda X: pm.math.softmax(with_reference(X), axis=-1))),
    "ordered logit": ("logit", ordinal(pm.OrderedLogistic)),
    "ordered probit": ("probit", ordinal(pm.OrderedProbit)),
}


def class_model(name):
    with pm.Model(coords=COORDS | {"kind": CLASSES}) as model:
        SEVERAL[name][1](pm.Data("X", TRAIN["X"]))
    return model
