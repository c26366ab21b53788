"""The cost of each estimator's decisions, beside that of the Bayes decision."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from pmdepth.core import losses
from pmdepth.core.classes import majority_class
from pmdepth.core.predictive import predictive
from pmdepth.fit.problem import Problem
from pmdepth.fit.statistics.scores import DrawClassifiers
from pmdepth.inputs.designs import Design
from pmdepth.inputs.model_data import LabelledRows
from pmdepth.scoring.arrays import Array, chunks
from pmdepth.scoring.linear_model import LinearModel


def expected_risks(
    problem: Problem, models: dict[str, LinearModel], design: Design, proba: Array
) -> pd.DataFrame:
    """Return the risk of each way to decide, if ``proba`` gives the true class probabilities."""
    costs, family = _cost_matrix(problem), problem.data.family
    sums = _costs(models, DrawClassifiers.of(problem), costs, design, proba)
    sums["bayes"] = _bayes(problem, costs, proba, proba)
    frame = pd.DataFrame({"risk": pd.Series(sums) / len(design)})
    frame["excess_risk"] = (frame["risk"] - frame["risk"]["bayes"]).clip(lower=0)
    for name, model in models.items():
        bound = losses.plugin_bound(family, model.predict_proba(design, False), proba)
        frame.loc[name, "plugin_bound"] = bound.mean()
    return frame


def observed_risks(
    problem: Problem,
    models: dict[str, LinearModel],
    labelled: LabelledRows,
    which: Array,
    proba: Array,
) -> pd.Series:
    """Return the mean cost of each way to decide, against the observed response.

    The Bayes decision is scored only on the rows ``which``, whose predictive is ``proba``.
    """
    costs = _cost_matrix(problem)
    of_block = partial(_costs_and_count, models, DrawClassifiers.of(problem), costs)
    sums, counts = zip(*labelled.design.map(of_block, labelled.outcomes), strict=True)
    observed = pd.DataFrame(list(sums)).sum() / sum(counts)
    outcomes = labelled.take(which).outcomes
    observed["bayes"] = _bayes(problem, costs, proba, outcomes) / outcomes.sum()
    return observed


def decisions_by_row(
    problem: Problem, models: dict[str, LinearModel], design: Design
) -> pd.DataFrame:
    """Return each row's Bayes decision and its risk, and what the models and the vote decide."""
    costs = _cost_matrix(problem)
    model_data, classifiers, frames = problem.data, DrawClassifiers.of(problem), []
    assert model_data.classes is not None
    for part in chunks(len(design), len(costs) ** 2 * model_data.coefficients.size):
        block = design.take(np.arange(len(design))[part])
        proba = predictive(problem.posterior, problem.outputs(block), model_data.family)
        bayes = model_data.family.decide_by_proba(proba, problem.threshold)
        columns = {
            "bayes": model_data.classes[bayes],
            "bayes_risk": (costs[bayes] * proba).sum(axis=1),
        }
        columns |= {
            x: model_data.classes[at] for x, at in _decisions(models, classifiers, block).items()
        }
        frames.append(pd.DataFrame(columns, index=block.index))
    return pd.concat(frames)


def _cost_matrix(problem: Problem) -> Array:
    assert problem.data.classes is not None
    return losses.costs(problem.data.family, len(problem.data.classes), problem.threshold)


def _decisions(
    models: dict[str, LinearModel], classifiers: DrawClassifiers, design: Design
) -> dict[str, Array]:
    family = classifiers.family
    decided = {
        x: family.decide(model.outputs(design), model.threshold) for x, model in models.items()
    }
    return decided | {"vote": majority_class(family, classifiers.majorities(design))}


def _costs(
    models: dict[str, LinearModel],
    classifiers: DrawClassifiers,
    costs: Array,
    design: Design,
    truth: Array,
) -> dict[str, float]:
    """Sum the cost of each way to decide, given the counts or probabilities of the classes."""
    decided = _decisions(models, classifiers, design)
    sums = {name: float((costs[each] * truth).sum()) for name, each in decided.items()}
    return sums | {"gibbs": float((classifiers.shares(design) @ costs * truth).sum())}


def _costs_and_count(
    models: dict[str, LinearModel],
    classifiers: DrawClassifiers,
    costs: Array,
    design: Design,
    outcomes: Array,
) -> tuple[dict[str, float], float]:
    return _costs(models, classifiers, costs, design, outcomes), float(outcomes.sum())


def _bayes(problem: Problem, costs: Array, proba: Array, truth: Array) -> float:
    decided = problem.data.family.decide_by_proba(proba, problem.threshold)
    return float((costs[decided] * truth).sum())
