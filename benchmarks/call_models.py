"""The six simulated models of `calls.py`, and what a user of Bambi or PyMC does with each."""

from functools import cached_property

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import pmdepth as pmd

#: The number of new rows, which are simulated as the fit's own are.
NEW_ROWS = 1_000


class Case:
    """A model with its rows, new rows and trace. It has an input ``x0``, and the outcome ``y``."""

    def __init__(self, simulate, n_rows, folder):
        rows, *self.definition = simulate(np.random.default_rng(7), n_rows + NEW_ROWS)
        self.rows, self.new = rows[:n_rows], rows[n_rows:].reset_index(drop=True)
        self.y = self.new.pop("y")
        self.classifies = self.y.nunique() == 2
        self.path = folder / f"{simulate.__name__}.nc"

    @cached_property
    def trace(self):
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.sample(chains=4, cores=1, random_seed=0, progressbar=False).to_netcdf(self.path)
        return az.from_netcdf(self.path).load()

    def median(self, **options):
        return pmd.median(self.trace, model=self.model, progressbar=False, **options)


class BambiCase(Case):
    is_linear = True

    @cached_property
    def model(self):
        formula, family = self.definition
        model = bmb.Model(formula, self.rows, family=family)
        model.build()
        return model

    @property
    def pymc_model(self):
        return self.model.backend.model

    def sample(self, **options):
        return self.model.fit(**options)

    def means(self, rows):
        """Return the expected response as (chain, draw, row)."""
        found = self.model.predict(self.trace, data=rows, inplace=False)
        return _variable(found, "p" if self.classifies else "mu")

    def responses(self, rows):
        found = self.model.predict(self.trace, kind="response", data=rows, inplace=False)
        return _variable(found, "y")

    def with_log_likelihood(self):
        return self.model.compute_log_likelihood(self.trace, inplace=False)


class PymcCase(Case):
    is_linear = False

    @cached_property
    def model(self):
        with pm.Model() as model:
            inputs = {x: pm.Data(x, self.rows[x].to_numpy()) for x in self.new}
            self.definition[0](**inputs, y=self.rows["y"].to_numpy())
        return model

    @property
    def pymc_model(self):
        return self.model

    def sample(self, **options):
        free = [x.name for x in self.model.free_RVs]
        return pm.sample(model=self.model, var_names=free, **options)

    def means(self, rows):
        return self._predicted(rows, "mean")

    def responses(self, rows):
        return self._predicted(rows, "y")

    def _predicted(self, rows, name):
        with self.model:
            pm.set_data({x: rows[x].to_numpy() for x in self.new})
            found = pm.sample_posterior_predictive(
                self.trace, var_names=[name], predictions=True, progressbar=False
            )
            pm.set_data({x: self.rows[x].to_numpy() for x in self.new})
        return found["predictions"][name]

    def with_log_likelihood(self):
        return pm.compute_log_likelihood(self.trace.copy(), model=self.model, progressbar=False)


def _variable(trace, name):
    groups = (x for x in ("predictions", "posterior_predictive", "posterior") if x in trace)
    return next(trace[x][name] for x in groups if name in trace[x])


def _inputs(rng, n_rows, count):
    """Return correlated columns, and a sum of them with random slopes."""
    X = rng.normal(size=(n_rows, count)) + 0.5 * rng.normal(size=(n_rows, 1))
    return pd.DataFrame(X).add_prefix("x"), X @ rng.normal(0, count**-0.5, count)


def _factor(rng, n_rows, count, sd):
    """Return labels of unequal frequency, the first rows having them all, and their effects."""
    codes = rng.choice(count, n_rows, p=rng.dirichlet(np.full(count, 3.0)))
    codes[:count] = np.arange(count)
    return np.char.add("g", codes.astype(str)), rng.normal(0, sd, count)[codes]


def small_linear(rng, n_rows):
    rows, signal = _inputs(rng, n_rows, 3)
    rows["kind"], effect = _factor(rng, n_rows, 3, 1)
    rows["y"] = 10 + signal + effect + rng.normal(size=n_rows)
    return rows, "y ~ x0 + x1 + x2 + kind", "gaussian"


def large_linear(rng, n_rows):
    rows, signal = _inputs(rng, n_rows, 25)
    rows["kind"], effect = _factor(rng, n_rows, 15, 0.5)
    formula = f"y ~ {' + '.join(rows)}"
    return rows.assign(y=rng.binomial(1, expit(signal + effect - 1))), formula, "bernoulli"


def small_hierarchy(rng, n_rows):
    rows, signal = _inputs(rng, n_rows, 2)
    rows["site"], effect = _factor(rng, n_rows, 12, 1)
    rows["y"] = rng.binomial(1, expit(signal + effect))
    return rows, "y ~ x0 + x1 + (x0 | site)", "bernoulli"


def large_hierarchy(rng, n_rows):
    rows, signal = _inputs(rng, n_rows, 4)
    rows["site"], of_site = _factor(rng, n_rows, 400, 0.5)
    rows["month"], of_month = _factor(rng, n_rows, 24, 0.2)
    rows["y"] = rng.poisson(np.exp(0.5 + 0.4 * signal + of_site + of_month))
    return rows, "y ~ x0 + x1 + x2 + x3 + (1 | site) + (1 | month)", "poisson"


def small_curve(rng, n_rows):
    """Gompertz growth."""

    def define(x0, y):
        limit, lag, rate = (pm.LogNormal(x, 1, 1) for x in ("limit", "lag", "rate"))
        mean = pm.Deterministic("mean", limit * pm.math.exp(-lag * pm.math.exp(-rate * x0)))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y, shape=x0.shape)

    age = rng.uniform(0, 1.5, n_rows)
    size = rng.normal(8 * np.exp(-4 * np.exp(-2 * age)), 0.5)
    return pd.DataFrame({"x0": age, "y": size}), define


def large_curve(rng, n_rows):
    """A psychometric function with lapses, and a threshold for each of 30 subjects."""

    def define(x0, x1, subject, y):
        threshold = pm.Normal("threshold", pm.Normal("usual"), pm.HalfNormal("spread"), shape=30)
        seen = pm.LogNormal("slope") * (x0 - threshold[subject]) + pm.Normal("practice") * x1
        lapse = pm.Beta("lapse", 2, 20)
        mean = pm.Deterministic("mean", lapse + (1 - 2 * lapse) * pm.math.sigmoid(seen))
        pm.Bernoulli("y", mean, observed=y, shape=x0.shape)

    x0, x1 = rng.normal(0, 1.5, n_rows), rng.normal(size=n_rows)
    subject = rng.integers(0, 30, n_rows)
    seen = expit(2 * (x0 - rng.normal(0, 0.6, 30)[subject]) + 0.4 * x1)
    y = rng.binomial(1, 0.05 + 0.9 * seen)
    return pd.DataFrame({"x0": x0, "x1": x1, "subject": subject, "y": y}), define


#: For each model, its kind of case and its number of rows.
SIZES = {
    small_linear: (BambiCase, 300),
    large_linear: (BambiCase, 10_000),
    small_hierarchy: (BambiCase, 500),
    large_hierarchy: (BambiCase, 8_000),
    small_curve: (PymcCase, 60),
    large_curve: (PymcCase, 6_000),
}


def cases(folder):
    """Return the cases by name. Each is sampled on first use, unless the folder has its trace."""
    return {x.__name__: kind(x, n_rows, folder) for x, (kind, n_rows) in SIZES.items()}
