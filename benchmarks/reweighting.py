"""How near does reweighting bring a default ADVI fit to NUTS, and what does it cost?"""

import argparse
import logging
from pathlib import Path
from unittest import mock

import numpy as np
import pymc as pm
import xarray as xr
from common import clock, report, seconds
from real_models import PRIORS, models

import pmdepth as pmd
from pmdepth.readers.approximations import evaluation
from pmdepth.readers.approximations.evaluation import PointDensity, joined
from pmdepth.readers.approximations.refit import PARTICLES
from pmdepth.readers.approximations.reweight import density_of

QUIET = {"progressbar": False, "random_seed": 1}
NUTS = {"chains": 4, "cores": 1, "compute_convergence_checks": False, **QUIET}

#: The models that are large enough for ADVI to be of use, and the share of a default pm.sample's
#: time that reweighting may take. That one run of NUTS is their reference.
TIME_TARGETS = {"groups_400": 0.5, "groups_800": 0.5, "large": 0.5}


def timed(call, *args, **kwargs):
    start = clock()
    return call(*args, **kwargs), clock() - start


def worst_vote_error(fit, reference):
    """Compare, row by row, the shares of draws that side with the posterior mean or one draw.

    The draw lies off the centre, so that a wrong spread shows in a regression too.
    """
    points = reference.posterior.mean(["chain", "draw"]), reference.posterior.sel(chain=0, draw=0)
    return max(
        np.abs(
            np.asarray(pmd.depth(fit, point=point, pointwise=True))
            - np.asarray(pmd.depth(reference, point=point, pointwise=True))
        ).max()
        for point in points
    )


def measure(name, build):
    """Print a model's figures, and return its error after reweighting."""
    with pm.Model():
        build()
        reference, sampling = timed(pm.sample, **NUTS)
        divergences = int(reference.sample_stats["diverging"].sum())
        if name not in TIME_TARGETS:
            reference = pm.sample(4000, target_accept=0.95, **NUTS)
        approx, fitting = timed(pm.fit, 20_000, **QUIET)
        draws = approx.sample(4000, random_seed=1)
        fit, reweighting = timed(pmd.median, draws, approx=approx, progressbar=False)
        drawn, error = (worst_vote_error(x, reference) for x in (draws, fit))
    print(f"\n{name}: {fit.notes[-1]}")
    report("divergences of a default pm.sample", divergences, "")
    report("worst error in a vote, as drawn", drawn, "")
    report("  reweighted", error, "", most=round(min(drawn, 0.08), 3))
    report("pm.sample", sampling, "s")
    report("  pm.fit", fitting / sampling, "x pm.sample")
    most = TIME_TARGETS.get(name)
    report("  the reweighted median", reweighting / sampling, "x pm.sample", most=most)
    return error


def gradient_cost(name, build):
    """Time a gradient in the long run, against the compiled function that PyMC's NUTS calls."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        build()
    first = model.initial_point().items()
    examples = {key: x + 0.1 * rng.normal(size=(3, *x.shape)) for key, x in first}
    target = PointDensity(density_of(model, {"posterior": xr.Dataset()}), examples)
    points = np.resize(joined(examples), (PARTICLES, joined(examples).shape[1]))
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    target.with_gradients(points)
    early = seconds(lambda: target.with_gradients(points), 5)
    with mock.patch.object(evaluation, "WORK_OF_COMPILING", 0):
        late = seconds(lambda: target.with_gradients(points), 5)
    theirs = seconds(lambda: [function(x) for x in points], 5)
    report(f"{name}: PyMC's gradient", theirs / len(points) * 1e6, "microseconds")
    report("  ours, until compiling is repaid", early / theirs, "x")
    report("  ours, from then on", late / theirs, "x", most=2)


if __name__ == "__main__":
    logging.disable(logging.INFO)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="models of real_models.py; by default all")
    parser.add_argument("--data", type=Path, help="a folder with tables/ and cases/")
    parser.add_argument("--gradients", action="store_true", help="time the gradients instead")
    arguments = parser.parse_args()
    known = models(arguments.data)
    if arguments.gradients:
        known = PRIORS | known
        for name in arguments.names or known:
            gradient_cost(name, known[name])
    else:
        errors = [measure(name, known[name]) for name in arguments.names or known]
        report("\nmean of the worst errors", np.mean(errors), "", most=0.05)
