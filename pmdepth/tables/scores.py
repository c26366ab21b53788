"""Scoring estimators, and the whole posterior, against a known response."""

from __future__ import annotations

import numpy as np

from pmdepth.adapters.designs import Design
from pmdepth.core.predictive import predictive
from pmdepth.core.rows import Array
from pmdepth.results.problem import Problem
from pmdepth.results.rule import Rule

#: Rows times draws that the posterior predictive may cost. Past it, a subset of rows is used.
PREDICTIVE_CELLS = 2**27


def rule_scores(rule: Rule, design: Design, outcomes: Array) -> dict[str, float]:
    """Return a point estimate's error and log loss, or its RMSE."""
    if rule.classes is None:
        return {"rmse": rmse(rule.predict(design), outcomes)}
    return {
        "error": error(rule.family.decide(rule.outputs(design), rule.threshold), outcomes),
        "log_loss": log_loss(rule.log_proba(design, False), outcomes),
        "log_loss_calibrated": log_loss(rule.log_proba(design, True), outcomes),
    }


def posterior_scores(problem: Problem, mean: Array, outcomes: Array) -> dict[str, float]:
    """Return the same scores for the posterior predictive ``mean``, which needs no temperature."""
    family = problem.record.family
    if not family.classifies:
        return {"rmse": rmse(mean[:, 0], outcomes)}
    loss = log_loss(np.log(mean.clip(min=np.finfo(float).eps)), outcomes)
    decided = family.decide_by_proba(mean, problem.threshold)
    return {"error": error(decided, outcomes), "log_loss": loss, "log_loss_calibrated": loss}


def posterior_predictive(problem: Problem, design: Design) -> tuple[Array, Array]:
    """Return the positions of as many rows as are affordable, and the predictive on them."""
    outputs = problem.record.columns.layout.outputs
    most = max(PREDICTIVE_CELLS // (outputs * len(problem.cloud.draws)), 1000)
    which = np.arange(len(design))
    if len(design) > most:
        which = np.sort(np.random.default_rng(0).choice(len(design), most, replace=False))
    rows = problem.outputs(design.take(which))
    return which, predictive(problem.cloud, rows, problem.record.family)


def error(decided: Array, outcomes: Array) -> float:
    """Return the share of the outcomes that are not of the class decided on."""
    return float(1 - outcomes[np.arange(len(decided)), decided].sum() / outcomes.sum())


def log_loss(log_proba: Array, outcomes: Array) -> float:
    """Return the mean negative log probability of an outcome."""
    seen = outcomes > 0
    return float(-(outcomes[seen] @ log_proba[seen]) / outcomes.sum())


def rmse(mean: Array, outcomes: Array) -> float:
    """Return the root of the mean squared residual."""
    return float(np.sqrt(np.mean((mean - outcomes[:, 0]) ** 2)))
