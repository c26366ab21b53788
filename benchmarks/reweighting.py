"""How near does reweighting bring a default ADVI fit to NUTS, and what does it cost?"""

import argparse
import logging
from pathlib import Path

import numpy as np
import pymc as pm
from common import clock, report
from real_models import models

import pmdepth as pmd

QUIET = {"progressbar": False, "random_seed": 1}
NUTS = {"chains": 4, "cores": 1, "compute_convergence_checks": False, **QUIET}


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
        if name != "large":
            reference = pm.sample(4000, target_accept=0.95, **NUTS)
        approx, fitting = timed(pm.fit, 20_000, **QUIET)
        draws = approx.sample(4000, random_seed=1)
        fit, reweighting = timed(pmd.median, draws, approx=approx, progressbar=False)
        drawn, error = (worst_vote_error(x, reference) for x in (draws, fit))
    print(f"\n{name}: {fit.notes[-1]}")
    report("worst error in a vote, as drawn", drawn, "")
    report("  reweighted", error, "", most=round(min(drawn, 0.08), 3))
    report("pm.sample", sampling, "s")
    report("  pm.fit", fitting / sampling, "x pm.sample")
    most = 1 if name == "large" else None
    report("  the reweighted median", reweighting / sampling, "x pm.sample", most=most)
    return error


if __name__ == "__main__":
    logging.disable(logging.INFO)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="models of real_models.py; by default all")
    parser.add_argument("--data", type=Path, help="a folder with tables/ and cases/")
    arguments = parser.parse_args()
    known = models(arguments.data)
    errors = [measure(name, known[name]) for name in arguments.names or known]
    report("\nmean of the worst errors", np.mean(errors), "", most=0.05)
