"""Scoring the rows of a five-parameter curve, as ratios measured in one run."""

import io
import logging
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from common import report, seconds

import pmdepth as pmd

TRUE = {"floor": 1.0, "top": 9.0, "middle": 3.0, "slope": 2.0, "asymmetry": 0.8}


def curve(dose, floor, top, middle, slope, asymmetry):
    return floor + (top - floor) / (1 + (dose / middle) ** slope) ** asymmetry


def main():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    doses = np.geomspace(0.1, 30, 60)
    with pm.Model() as model:
        dose = pm.Data("dose", doses)
        mean = curve(dose, **{x: pm.LogNormal(x, np.log(y), 0.5) for x, y in TRUE.items()})
        response = rng.normal(curve(doses, **TRUE), 0.4)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=response, shape=dose.shape)
        trace = pm.sample(cores=1, chains=4, random_seed=0, progressbar=False)
    live = pmd.median(trace, model=model, progressbar=False)
    live.save(file := io.BytesIO())
    rows = pd.DataFrame({"dose": rng.uniform(0.1, 30, 1_000_000)})
    by_hand = partial(curve, rows["dose"].to_numpy(), **{x: float(live.coef[x]) for x in TRUE})

    def in_pymc():
        with model:
            pm.set_data({"dose": [2.0]})
            pm.sample_posterior_predictive(trace, predictions=True, progressbar=False)

    theirs, one = seconds(in_pymc), pd.DataFrame({"dose": [2.0]})
    report("The formula in NumPy", 1000 * seconds(by_hand, 30), "ms")
    report("One row in PyMC", 1000 * theirs, "ms")
    for name, fit in {"live": live, "loaded": pmd.load(io.BytesIO(file.getvalue()))}.items():
        np.testing.assert_allclose(fit.predict(rows), by_hand())
        many = seconds(partial(fit.predict, rows), 30) / seconds(by_hand, 30)
        report(f"A million rows, {name}", many, "x NumPy", most=2)
        single = seconds(lambda fit=fit: [fit.predict(one) for _ in range(200)]) / 200
        report(f"One row, {name}", single / theirs, "x PyMC", most=0.01)
        single = seconds(lambda fit=fit: [fit.predictive(one) for _ in range(20)]) / 20
        report(f"One row with its interval, {name}", single / theirs, "x PyMC")


if __name__ == "__main__":
    main()
