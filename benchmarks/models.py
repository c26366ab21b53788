"""Costs that involve a PyMC model, as ratios measured in one run."""

import logging
import resource
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import pymc as pm
from common import clock, report, seconds
from scipy import sparse

import pmdepth as pmd


def everyday():
    """Sample 1,000 rows x 20 coefficients, then time the summary and one prediction."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000, 19))
    y = rng.logistic(size=len(X)) < X @ rng.normal(0, 0.5, 19)
    with pm.Model() as model:
        rows = pm.Data("X", X)
        eta = pm.Normal("alpha") + rows @ pm.Normal("beta", shape=19)
        pm.Bernoulli("y", logit_p=eta, observed=y, shape=rows.shape[0])
        sample(draws=5, tune=5)  # The timed run then has nothing to compile.
        trace, sampling = timed(sample)
    report("pm.sample, 1,000 rows x 20 coefficients", sampling, "s")
    summary = seconds(lambda: pmd.summary(trace, model=model), 1)
    report("summary with its MAP, first call", summary / sampling, "x pm.sample", most=0.2)

    fit = pmd.median(trace, model=model)
    pm.set_data({"X": X[:1]}, model=model)
    whole = seconds(lambda: pm.sample_posterior_predictive(trace, model, progressbar=False))
    for form, row in {"pm.Data": {"X": X[:1]}, "design columns": X[:1]}.items():
        shipped = (
            fit
            if form == "pm.Data"
            else pmd.median(trace, X, coef="beta", intercept="alpha", family="bernoulli")
        )
        ours = seconds(lambda shipped=shipped, row=row: shipped.predict(row), 100)
        report(f"sample_posterior_predictive, one row as {form}", whole / ours, "x ours", least=100)


def slow_densities():
    """Time the tables with their MAP for likelihoods that are slow to compile."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 5))
    signal = 0.3 + X @ rng.normal(0, 0.4, 5)

    def predictor(*classes):
        return pm.Normal("a", shape=classes) + X @ pm.Normal("b", shape=(5, *classes))

    def zero_inflated():
        y = rng.poisson(np.exp(signal)) * (rng.random(len(X)) < 0.7)
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 2), pm.math.exp(predictor()), observed=y)

    def censored():
        latent = pm.Normal.dist(predictor(), pm.HalfNormal("sigma"))
        pm.Censored("y", latent, lower=-1, upper=1.5, observed=rng.normal(signal).clip(-1, 1.5))

    def softmax():
        y = (X[:, :3] + rng.gumbel(size=(len(X), 3))).argmax(axis=1)
        eta = pm.math.concatenate([np.zeros((len(X), 1)), predictor(2)], axis=1)
        pm.Categorical("y", logit_p=eta, observed=y)

    for build in (zero_inflated, censored, softmax):
        with pm.Model():
            build()
            sample(draws=5, tune=5)  # The timed run then has nothing to compile.
            trace, sampling = timed(sample)
            for table in (pmd.summary, pmd.compare):
                found, taken = timed(partial(table, trace, progressbar=False))
                assert "map" in [*found, *found.index]
                what = f"{build.__name__}: {table.__name__} with its MAP, {taken:.1f} s"
                report(what, taken / sampling, "x pm.sample", most=0.3)


def hierarchy(family, n_groups, n_rows, n_draws):
    """Return the seconds of a median from skewed draws, and of one sparse product."""
    rng = np.random.default_rng(0)
    group, X = rng.integers(0, n_groups, n_rows), rng.normal(size=(n_rows, 5))
    with pm.Model() as model:
        effect = pm.HalfNormal("s") * pm.Normal("z", shape=n_groups)
        eta = pm.Normal("a") + X @ pm.Normal("b", shape=5) + effect[group]
        if family == "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=X[:, 0] > 0)
        else:
            pm.Normal("y", eta, observed=X[:, 0])
    samples, trace = (4, n_draws // 4), {}
    for name, shape, sd in (("a", (), 0.02), ("b", (5,), 0.02), ("z", (n_groups,), 0.3)):
        trace[name] = rng.standard_gamma(2, (*samples, *shape))
        trace[name] -= 2
        trace[name] *= sd / 2**0.5 * rng.choice([-1, 1], shape)
        trace[name] += rng.normal(size=shape)
    trace["s"] = rng.normal(1, 0.03, samples)
    taken = seconds(lambda: pmd.median(trace, model=model, progressbar=False), 2)
    report(f"{family}, {n_groups:,} groups x {n_rows:,} rows x {n_draws:,} draws", taken, "s")

    effects = sparse.csr_array((np.ones(n_rows), (np.arange(n_rows), group)), (n_rows, n_groups))
    matrix = sparse.csr_array(sparse.hstack([np.ones((n_rows, 1)), X, effects]))
    columns = np.vstack([trace[name].reshape(n_draws, -1).T for name in "abz"]).copy()

    def product():
        for start in range(0, n_rows, 512):
            matrix[start : start + 512] @ columns

    return taken, seconds(product, 2)


def groups(family):
    taken, product = hierarchy(family, 1_000, 50_000, 4_000)
    report("  against one sparse product", taken / product, "x")
    taken, product = hierarchy(family, 20_000, 200_000, 1_000)
    report("  against one sparse product", taken / product, "x", most=FAMILIES[family])
    report("  peak memory of the whole process", peak_gib(), "GiB", most=3)
    larger, _ = hierarchy(family, 100_000, 1_000_000, 1_000)
    report("  against a fifth of the groups and rows", larger / taken, "x", most=6)
    report("  peak memory of the whole process", peak_gib(), "GiB")


def crossed():
    """Time the median of values for two groupings that cross at random, at two sizes."""
    taken = []
    for n_rows in (10_000, 100_000):
        rng, sizes = np.random.default_rng(0), (n_rows // 10, 3 * n_rows // 100)
        parts = [np.ones((n_rows, 1)), rng.normal(size=(n_rows, 3))]
        parts += [sparse.eye_array(x, format="csr")[rng.integers(x, size=n_rows)] for x in sizes]
        X, sds = sparse.hstack(parts, format="csr"), np.repeat([0.02, 0.3, 0.2], [4, *sizes])
        skewed = (rng.gamma(2, size=(4, 250, len(sds))) - 2) * rng.choice([-1, 1], len(sds))
        draws = skewed * sds / 2**0.5 + rng.normal(size=len(sds))
        median = partial(pmd.median, draws, X, family="gaussian", progressbar=False)
        taken.append(seconds(median, 2))
        report(f"{sizes[0]:,} x {sizes[1]:,} groups, {n_rows:,} rows, 1,000 draws", taken[-1], "s")
    report("  ten times the groups and rows", taken[1] / taken[0], "x time", most=15)


def sample(**options):
    return pm.sample(chains=4, cores=1, nuts_sampler="pymc", progressbar=False, **options)


def timed(call):
    start = clock()
    return call(), clock() - start


def peak_gib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


#: The most sparse products that a median of many groups may take.
FAMILIES = {"bernoulli": 5, "gaussian": 8}
CASES = {"everyday": everyday, "slow_densities": slow_densities, "crossed": crossed}
CASES |= {family: partial(groups, family) for family in FAMILIES}

if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    if len(sys.argv) > 1:
        CASES[sys.argv[1]]()
    else:
        for name in CASES:  # A process each, for its own peak.
            subprocess.run([sys.executable, __file__, name], check=True)
