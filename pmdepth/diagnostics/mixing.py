"""How well the chains of a model that is not linear have mixed, judged by its predictions.

Chains that number a mixture's components or a network's units in different ways disagree on every
parameter, and yet sample the same model.
"""

from functools import partial

import numpy as np
import pandas as pd

from pmdepth.core.blocks import LocalBlocks
from pmdepth.core.chains import slowest_predicates
from pmdepth.core.predicates import stack
from pmdepth.diagnostics.statistics import arviz_statistics
from pmdepth.fit.nonlinear import NonlinearProblem
from pmdepth.fit.problem import Problem

#: The diagnostics are of the rows that mix most slowly, and of about so many others.
SPACED_ROWS = 20

#: Chains disagree on a quantity whose R-hat is above this.
APART = 1.05


def of_predictions(problem: Problem) -> pd.DataFrame | None:
    """Return ArviZ's diagnostics of some rows' predictors; None for a linear model."""
    if not isinstance(problem, NonlinearProblem):
        return None
    chains, rows = problem.chains, problem.subset
    blocks = LocalBlocks([partial(rows.take, slice(None))])
    slowest = slowest_predicates(problem.posterior, chains, blocks, False)
    others = rows.take(slice(None, None, len(rows) // SPACED_ROWS + 1))
    values = np.moveaxis(chains.project(stack([slowest, others])), 0, 2)
    varying = values[..., np.ptp(values, axis=(0, 1)) > 0]
    if not varying.size:
        return pd.DataFrame({"r_hat": []})
    return arviz_statistics(varying, chains.weights, "diagnostics", None, None)


def label_notes(problem: Problem, statistics: pd.DataFrame) -> list[str]:
    """Say what it means if the chains disagree on some parameters in ``statistics``."""
    if "r_hat" not in statistics or not statistics["r_hat"].max() > APART:
        return []
    if (predictions := of_predictions(problem)) is None:
        return []
    if (worst := predictions["r_hat"].max()) <= APART:
        return [
            f"The chains agree on the predictions, whose worst r_hat is {worst:.2f}. Parameters "
            "with a high r_hat differ in ways that the rows do not see, as when labels switch or "
            "signs flip, so do not read their means, intervals or effective sizes."
        ]
    return [f"The chains disagree on the predictions too, whose worst r_hat is {worst:.2f}."]
