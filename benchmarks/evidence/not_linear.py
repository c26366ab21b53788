"""Does a median that is not linear stay deep on other draws and rows? Writes not-linear.md."""

import logging
import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pmdepth as pmd

CURVES = runpy.run_path(Path(__file__).parents[1] / "curve_models.py")
NAMES = {
    "predicate_median": "Predicate median",
    "mean": "Mean",
    "map": "MAP",
    "marginal_median": "Marginal median",
    "deepest_draw": "Deepest draw",
}
SPLITS, SHARE_SEEN = 3, 2 / 3

#: Their rows depend on earlier ones, so the last rows are the ones held out.
SERIES = {"smoothed_prices", "carry_over"}


def one_model(name, build):
    """Yield, for each split and estimator, its figures under draws that it has not seen."""
    with pm.Model() as model:
        build()
        idata = pm.sample(2_000, chains=4, cores=1, random_seed=2, progressbar=False)
    rows = {x.name: x.get_value() for x in model.data_vars}
    other = idata.posterior["eta"].values[:, 1_000:].reshape(4_000, -1)
    size, idata = other.shape[1], idata.isel(draw=slice(1_000), missing_dims="ignore")
    for split in range(1 if name in SERIES else SPLITS):
        order = (
            np.arange(size) if name in SERIES else np.random.default_rng(split).permutation(size)
        )
        seen, unseen = np.split(order, [round(SHARE_SEEN * size)])
        some = {x: values[seen] for x, values in rows.items()}
        fit = pmd.median(idata, some, model=model, **CURVES["options"](name))
        for estimator in pmd.summary(fit, kind="stats").columns.intersection(NAMES):
            own = fit.estimator(estimator).linear_predictor(rows)
            depths = np.minimum((other <= own).mean(axis=0), (other >= own).mean(axis=0))
            distance = np.abs(own - np.median(other, axis=0)) / other.std(axis=0)
            yield name, estimator, depths[seen].min(), depths[unseen].min(), distance.max()


def write_up(runs):
    means = runs.groupby(["model", "estimator"], sort=False).mean().unstack(sort=False)
    lines = [f"| Model | {' | '.join(NAMES.values())} |", "|---" * (1 + len(NAMES)) + "|"]

    def add(label, cell):
        lines.append(f"| {label} | {' | '.join(map(cell, NAMES))} |")

    def depths(row):
        return lambda x: f"{row['seen', x]:.2f}, {row['unseen', x]:.2f}".replace("nan, nan", "none")

    for name, row in means.iterrows():
        add(f"`{name}`", depths(row))
    add("**Average**", depths(means.mean()))
    add("**Worst**", depths(means.min()))
    furthest = runs.groupby("estimator")["distance"].max()
    add("Furthest from a row's median, in posterior sd", lambda x: f"{furthest[x]:.2f}")
    path = Path(__file__).parents[2] / "docs" / "evidence" / "not-linear.md"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    found = []
    for name, (build, _) in CURVES["models"]().items():
        print(name, flush=True)
        found += one_model(name, build)
    write_up(pd.DataFrame(found, columns=["model", "estimator", "seen", "unseen", "distance"]))
