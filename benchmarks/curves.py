"""The median of models that are not linear: its depth, its time and its memory.

Name some models or `rows`, or none for all. PyTensor starts with an empty cache, so that the times
include compiling.
"""

import logging
import os
import sys
import tempfile
import warnings

CACHE = tempfile.TemporaryDirectory()
os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={CACHE.name}"

import numpy as np  # noqa: E402
import pymc as pm  # noqa: E402
from common import peak_mib, report, seconds  # noqa: E402
from curve_models import FOLDER, models, options  # noqa: E402

import pmdepth as pmd  # noqa: E402


def processor_time():
    """Count a C compiler's time too."""
    return sum(os.times()[:4])


def real_model(name, build, reached):
    with pm.Model():
        build()
        start = processor_time()
        idata = pm.sample(chains=4, cores=1, random_seed=1, progressbar=False)
        sampled = processor_time()
        table = pmd.compare(fit := pmd.median(idata, **options(name)))
        ours, theirs = processor_time() - sampled, sampled - start
        print(f"\n{name}: {fit.vector.size} parameters, {theirs:.1f} s to sample")
        print(", ".join(f"{x} {depth:.3f}" for x, depth in table["depth"].items()))
        if reached is None:
            report("Depth", fit.depth, "", least=0.42)
        else:
            stored = np.load(FOLDER / "draws" / f"{name}.npz")
            fit = pmd.median({x: y.astype(float) for x, y in stored.items()}, **options(name))
            report("Depth on the stored draws", fit.depth, "", least=round(reached - 0.02, 3))
        report("median and compare", ours / theirs, "x pm.sample", most=0.25)


def network(p, X):
    return np.tanh(X @ p["inner"] + p["bias"]) @ p["outer"]


def many_rows(size=100_000):
    """A network of 20 parameters with 4,000 skewed draws, as a function and as a PyMC model."""
    rng = np.random.default_rng(0)
    X, shapes = rng.normal(size=(size, 3)), {"inner": (3, 4), "bias": (4,), "outer": (4,)}
    draws = {
        name: rng.normal(size=shape) + 0.018 * (rng.gamma(8, size=(4, 1_000, *shape)) - 8)
        for name, shape in shapes.items()
    }
    each = [{name: x[at] for name, x in draws.items()} for at in np.ndindex(4, 1_000)]

    def evaluate(blocks):
        return [network(p, rows).sum() for rows in np.array_split(X, blocks) for p in each]

    # Large arrays can be several times slower a row, so the unit has the best size of block.
    unit = min(seconds(lambda blocks=blocks: evaluate(blocks), 1) for blocks in (1, 10, 40))

    def of_function(rows):
        return pmd.median(draws, rows, predictor=network, family="gaussian", progressbar=False)

    def of_graph(rows):
        with pm.Model():
            p = {name: pm.Normal(name, shape=shape) for name, shape in shapes.items()}
            pm.Normal("y", network(p, pm.Data("X", rows)), observed=network(each[0], rows))
            return pmd.median(draws, progressbar=False)

    print(f"\nOne evaluation of {size:,} rows at all the draws: {unit:.1f} s")
    for name, find in {"A function": of_function, "A PyMC model": of_graph}.items():
        few, many = (seconds(lambda x=x, f=find: f(x), 1) for x in (X[: size // 10], X))
        report(f"{name}: the median", many / unit, "x evaluation", most=3)
        report(f"{name}: against a tenth of the rows", many / few, "x", most=12)
        report(f"{name}: memory", peak_mib(lambda f=find: f(X)), "MiB", most=1024)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    known = models()
    for case in sys.argv[1:] or [*known, "rows"]:
        many_rows() if case == "rows" else real_model(case, *known[case])
