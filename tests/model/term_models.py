"""A model written directly as terms, with its linear predictor also written directly in NumPy."""

import numpy as np
import pandas as pd

import pmdepth as pmd
from pmdepth.model.expressions import Constant, Factor, Input, Lookup, Polynomial, apply
from pmdepth.model.terms import Term, Terms
from pmdepth.model.translation import Translation

SITES, ARMS = ("north", "o'hare; --", "south"), (1, 2)
WIDTH = 10


def raw_rows(rng, n_rows=60):
    return pd.DataFrame(
        {
            "dose": rng.uniform(0.5, 3, n_rows),
            "site": np.resize(SITES, n_rows),
            "arm": rng.choice(ARMS, n_rows),
            "weeks": rng.integers(1, 9, n_rows),
        },
        index=rng.permutation(n_rows) + 100,
    )


def design_of(rows):
    """Intercept, log dose, a hinge, the second arm, site intercepts and site slopes; the offset."""
    dose, site = rows["dose"].to_numpy(), (rows["site"].to_numpy()[:, None] == SITES) * 1.0
    columns = [np.ones(len(rows)), np.log(dose), np.maximum(dose - 2, 0), rows["arm"] == 2]
    offset = np.log(rows["weeks"].to_numpy()) + np.where(rows["arm"] == 2, 0.5, -0.5)
    return np.column_stack([*columns, site, site * dose[:, None]]), offset


def terms(outputs=1):
    dose, site, arm = Input("dose"), Factor("site", "site", SITES, True), Factor("arm", "arm", ARMS)
    hinge = Polynomial(dose, np.array([0.0, 2.0]), np.array([[0.0, 0.0], [0.0, 1.0]]))
    offset = apply("add", apply("log", Input("weeks")), Lookup(arm, np.array([-0.5, 0.5])))
    parts = (
        Term("intercept", Constant(1.0), np.array(0)),
        Term("log(dose)", apply("log", dose), np.array(1)),
        Term("hinge", hinge, np.array(2)),
        Term("arm", Constant(1.0), np.array([3, 3]), (arm,), np.array([0.0, 1.0])),
        Term("1|site", Constant(1.0), np.arange(4, 7), (site,)),
        Term("dose|site", dose, np.arange(7, 10), (site,)),
    )
    return Terms(parts, (offset,) * outputs, WIDTH)


def fitted(rng, rows, family="bernoulli", n_draws=600, **options):
    """Return a fit that has those terms, and its draws."""
    X, offset = design_of(rows)
    classes = (3,) if family == "categorical" else ()
    draws = 0.7 * rng.normal(size=(WIDTH, *classes)) + 0.2 * rng.normal(
        size=(n_draws, WIDTH, *classes)
    )
    X = pd.DataFrame(X, index=rows.index, columns=[f"column {at}" for at in range(WIDTH)])
    fit = pmd.median(draws, X, family=family, offset=offset, **options)
    vars(fit._data.predictor.translation).update(_source=Translation(terms(*classes)))
    inputs = {name: rows[name].to_numpy() for name in rows}
    vars(fit._data.design).update(table=inputs, positions=np.arange(len(rows)))
    return fit, draws


def reloaded(fit, folder, **options):
    fit.save(folder / "fit.json", **options)
    return pmd.load(folder / "fit.json")
