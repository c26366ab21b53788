"""How often the verdict claims a difference that is not there, and sees one that is.

    python benchmarks/verdict.py [runs]

The posterior is normal, so its centre is the deepest point and no estimator truly beats it.
"""

import sys
import warnings

import numpy as np
from common import report
from scipy.signal import lfilter
from scipy.stats import norm

import pmdepth as pmd

SIZE, N_ROWS = 5, 200
CLAIMS = ("deeper", "shallower", "does better")


def problem(rng, shape, slow):
    """Return draws, rows and the true centre. A slow last coefficient is AR(0.99), on ten rows."""
    centre, X = rng.normal(size=SIZE), rng.normal(size=(N_ROWS, SIZE))
    draws = rng.normal(size=(*shape, SIZE))
    if slow:
        draws[:, 1:, -1] *= np.sqrt(1 - 0.99**2)
        draws[..., -1] = lfilter([1], [1, -0.99], draws[..., -1], axis=1)
        X[:, -1], centre[-1] = 0, 0
        X[:10] = np.eye(SIZE)[-1] + 0.1 * X[:10]
    return centre + draws, X, centre


def verdicts(runs, family, shape, slow=False, miss=0.0):
    for seed in range(runs):
        draws, X, centre = problem(np.random.default_rng(seed), shape, slow)
        table = pmd.compare(draws, X, family=family, map_point=centre + miss * np.eye(SIZE)[0])
        # A note that starts with a row's name reports a count, and claims no real difference.
        yield " ".join(x for x in table.attrs["notes"] if x.split()[0] not in table.index)


def bound_holds(runs):
    """Yield whether the centre's counted depth is within `depth_error` of its true one."""
    for seed in range(runs):
        draws, X, centre = problem(np.random.default_rng(seed), (4, 1000), slow=True)
        fit = pmd.median(draws, X, family="gaussian")
        true = norm.cdf(-np.abs(X @ (fit.vector - centre)) / np.linalg.norm(X, axis=1)).min()
        worst = max(abs(fit.depth - true), abs(pmd.depth(fit, point=centre) - 0.5))
        yield worst <= pmd.guarantees(fit).loc["depth_error", "bound"]


def main(runs):
    warnings.simplefilter("ignore", UserWarning)
    for family, sense in {"gaussian": "values", "bernoulli": "decisions"}.items():
        for shape in ((4, 1000), (2, 300)):
            for slow in (False, True):
                said = verdicts(runs, family, shape, slow)
                share = np.mean([any(claim in text for claim in CLAIMS) for text in said])
                what = f"{sense}, {shape[0]} x {shape[1]:,}{', slow coefficient' * slow}"
                report(f"False claims: {what}", share, "of runs", most=0.05)
    said = verdicts(runs, "gaussian", (4, 1000), miss=0.18)
    seen = np.mean(["deeper than the MAP" in text for text in said])
    report("A MAP 0.18 sd off in one coefficient is seen", seen, "of runs", least=0.8)
    held = np.mean(list(bound_holds(runs)))
    report("The 95% bound holds with a slow coefficient", held, "of runs", least=0.95)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
