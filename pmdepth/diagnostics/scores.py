"""Scoring estimators, and the whole posterior, against a known response."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.classes import DrawClassifiers
from pmdepth.fit.hypotheses import Hypothesis
from pmdepth.fit.problem import Problem
from pmdepth.model.designs import Design
from pmdepth.model.families import Family
from pmdepth.model.outcomes import count_errors
from pmdepth.model.representative import Predictive
from pmdepth.readers.model_data import LabelledRows

#: The most rows times draws for the posterior predictive. Past it, a subset of rows is used.
PREDICTIVE_CELLS = 2**27


def model_scores(
    models: Mapping[str, Hypothesis],
    family: Family,
    classifiers: DrawClassifiers | None,
    labelled: LabelledRows,
) -> dict[str, dict[str, float]]:
    """Return each model's error and log loss, or RMSE. ``classifiers`` adds the vote's error."""
    blocks = labelled.design.map(partial(_sums, models, family, classifiers), labelled.outcomes)
    return {name: _means([block[name] for block in blocks]) for name in blocks[0]}


def posterior_scores(problem: Problem, mean: Array, outcomes: Array) -> dict[str, float]:
    """Return the error and log loss, or the RMSE, of the posterior predictive ``mean``."""
    family = problem.data.family
    if not family.classifies:
        return _means([_squared_errors(mean[:, 0], outcomes)])
    log_proba = np.log(mean.clip(min=np.finfo(float).eps))
    return _means(
        [_class_errors(family.decide_by_proba(mean, problem.threshold), outcomes, log_proba)]
    )


def posterior_predictive(predictive: Predictive, design: Design) -> tuple[Array, Array]:
    """Return the positions of all the rows, or of a random subset, and their predictive means."""
    cells = predictive.model.n_outputs * len(predictive.averaged.draws.weights)
    most, which = max(PREDICTIVE_CELLS // cells, 1000), np.arange(len(design))
    if len(design) > most:
        which = np.sort(np.random.default_rng(0).choice(len(design), most, replace=False))
    rows = design if len(which) == len(design) else design.take(which)
    return which, np.concatenate(rows.in_blocks(predictive.mean))


def _sums(
    models: Mapping[str, Hypothesis],
    family: Family,
    classifiers: DrawClassifiers | None,
    design: Design,
    outcomes: Array,
) -> dict[str, dict[str, float]]:
    """Return each model's sums of errors on one block of rows."""
    sums = {}
    for name, model in models.items():
        eta = model.outputs(design)
        if not family.classifies:
            sums[name] = _squared_errors(family.inverse_link(eta[:, 0]), outcomes)
        else:
            decided = family.decide(eta, model.threshold)
            sums[name] = _class_errors(decided, outcomes, family.log_proba(eta))
    if classifiers is not None:
        sums["vote"] = _class_errors(classifiers.vote(design), outcomes)
    return sums


def _class_errors(
    decided: Array, counts: Array, log_proba: Array | None = None
) -> dict[str, float]:
    sums = {"count": counts.sum(), "error": count_errors(decided, counts)}
    if log_proba is not None:
        sums["log_loss"] = -(counts[counts > 0] @ log_proba[counts > 0])
    return sums


def _squared_errors(mean: Array, outcomes: Array) -> dict[str, float]:
    return {"count": len(outcomes), "squared": np.sum((mean - outcomes[:, 0]) ** 2)}


def _means(blocks: list[dict[str, float]]) -> dict[str, float]:
    """Turn the sums on each block into scores over all the rows."""
    sums = pd.DataFrame(blocks).sum(skipna=False)
    means = (sums.drop("count") / sums["count"]).to_dict()
    return {"rmse": means["squared"] ** 0.5} if "squared" in means else means
