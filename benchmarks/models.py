"""Costs that involve a PyMC model, as ratios measured in one run."""

import logging
import resource
import subprocess
import sys
import warnings

import numpy as np
import pymc as pm
from common import report, seconds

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
        traces = []

        def sample():
            traces.append(pm.sample(chains=4, cores=2, nuts_sampler="pymc", progressbar=False))

        sampling = seconds(sample, 2)  # The second run has nothing to compile.
    report("pm.sample, 1,000 rows x 20 coefficients", sampling, "s")
    summary = seconds(lambda: pmd.summary(traces[0], model=model), 1)
    report("summary with its MAP, first call", summary / sampling, "x pm.sample", most=0.2)

    fit = pmd.median(traces[0], model=model)
    pm.set_data({"X": X[:1]}, model=model)
    whole = seconds(lambda: pm.sample_posterior_predictive(traces[0], model, progressbar=False))
    for form, row in {"pm.Data": {"X": X[:1]}, "design columns": X[:1]}.items():
        shipped = (
            fit
            if form == "pm.Data"
            else pmd.median(traces[0], X, coef="beta", intercept="alpha", family="bernoulli")
        )
        ours = seconds(lambda shipped=shipped, row=row: shipped.predict(row), 100)
        report(f"sample_posterior_predictive, one row as {form}", whole / ours, "x ours", least=100)


def hierarchical(family):
    """Find the median of 1,000 group effects on 50,000 rows, from Gaussian draws."""
    rng = np.random.default_rng(0)
    group, X = rng.integers(0, 1_000, 50_000), rng.normal(size=(50_000, 5))
    with pm.Model() as model:
        effect = pm.HalfNormal("s") * pm.Normal("z", shape=1_000)
        eta = pm.Normal("a") + X @ pm.Normal("b", shape=5) + effect[group]
        if family == "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=X[:, 0] > 0)
        else:
            pm.Normal("y", eta, observed=X[:, 0])
    centres = {"a": (), "b": (5,), "z": (1_000,)}
    trace = {
        name: rng.normal(rng.normal(size=shape), 0.3 if name == "z" else 0.02, (4, 1_000, *shape))
        for name, shape in centres.items()
    }
    trace["s"] = rng.normal(1, 0.03, (4, 1_000))
    took = seconds(lambda: pmd.median(trace, model=model, progressbar=False), 1)
    report(f"{family}, 1,000 group effects x 50,000 rows", took, "s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    report("  peak memory of the whole process", peak, "GiB", most=2)


if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    if len(sys.argv) > 1:
        hierarchical(sys.argv[1])
    else:
        for family in ("bernoulli", "gaussian"):  # A process each, for its own peak.
            subprocess.run([sys.executable, __file__, family], check=True)
        everyday()
