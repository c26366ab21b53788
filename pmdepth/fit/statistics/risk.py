"""The cost of each estimator's decisions, beside that of the Bayes decision."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core import losses
from pmdepth.core.arrays import Array, chunks
from pmdepth.core.classes import majority_class
from pmdepth.core.predictive import predictive
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian
from pmdepth.fit.statistics.scores import DrawClassifiers
from pmdepth.model.costs import read_costs
from pmdepth.model.designs import Design
from pmdepth.model.representative import Predictive
from pmdepth.model.scorer import Scorer
from pmdepth.readers.model_data import LabelledRows


class Pricing(NamedTuple):
    """The cost of each (decided, true) class, and any draws that make decisions of least cost.

    Without such draws the costs are those that the family's own way of deciding minimises.
    """

    costs: Array
    predictive: Predictive | None = None

    @classmethod
    def of(cls, fit: PredicateMedian, problem: Problem, costs: Any) -> Pricing:
        """Read the user's costs, which may be None."""
        family, classes = problem.data.family, problem.data.classes
        assert classes is not None
        if costs is None:
            return cls(losses.costs(family, len(classes), problem.threshold))
        return cls(read_costs(costs, family, classes).T, fit._predictive_of_mean)

    def bayes(self, problem: Problem, proba: Array) -> Array:
        """Return the position of the class of least expected cost on each row."""
        if self.predictive is None:
            return problem.data.family.decide_by_proba(proba, problem.threshold)
        return (proba @ self.costs.T).argmin(axis=1)


def expected_risks(
    problem: Problem, models: dict[str, Scorer], pricing: Pricing, design: Design, proba: Array
) -> pd.DataFrame:
    """Return the risk of each way to decide, if ``proba`` gives the true class probabilities."""
    sums = _costs(models, DrawClassifiers.of(problem), pricing, design, proba)
    sums["bayes"] = float((pricing.costs[pricing.bayes(problem, proba)] * proba).sum())
    frame = pd.DataFrame({"risk": pd.Series(sums) / len(design)})
    frame["excess_risk"] = (frame["risk"] - frame["risk"]["bayes"]).clip(lower=0)
    # The plug-in bound is about a model that cuts its probabilities where the costs say it should.
    for name, model in models.items() if pricing.predictive is None else ():
        bound = losses.plugin_bound(model.family, model.probabilities(design), proba)
        frame.loc[name, "plugin_bound"] = bound.mean()
    return frame


def observed_risks(
    problem: Problem,
    models: dict[str, Scorer],
    pricing: Pricing,
    labelled: LabelledRows,
    which: Array,
    proba: Array,
) -> pd.Series:
    """Return the mean cost of each way to decide, against the observed response.

    The Bayes decision is scored only on the rows ``which``, whose predictive is ``proba``.
    """
    of_block = partial(_costs_and_count, models, DrawClassifiers.of(problem), pricing)
    sums, counts = zip(*labelled.design.map(of_block, labelled.outcomes), strict=True)
    observed = pd.DataFrame(list(sums)).sum() / sum(counts)
    outcomes = labelled.take(which).outcomes
    observed["bayes"] = (
        pricing.costs[pricing.bayes(problem, proba)] * outcomes
    ).sum() / outcomes.sum()
    return observed


def decisions_by_row(
    problem: Problem, models: dict[str, Scorer], pricing: Pricing, design: Design
) -> pd.DataFrame:
    """Return each row's Bayes decision and its risk, and what the models and the vote decide."""
    data, classifiers, frames = problem.data, DrawClassifiers.of(problem), []
    assert data.classes is not None
    for part in chunks(len(design), len(data.classes) ** 2 * data.coefficients.size):
        block = design.take(np.arange(len(design))[part])
        proba = predictive(problem.posterior, problem.outputs(block), data.family)
        bayes = pricing.bayes(problem, proba)
        columns = {
            "bayes": data.classes[bayes],
            "bayes_risk": (pricing.costs[bayes] * proba).sum(axis=1),
        }
        decided = _decisions(models, classifiers, pricing, block)
        columns |= {name: data.classes[at] for name, at in decided.items()}
        frames.append(pd.DataFrame(columns, index=block.index))
    return pd.concat(frames)


def _decisions(
    models: dict[str, Scorer], classifiers: DrawClassifiers, pricing: Pricing, design: Design
) -> dict[str, Array]:
    family = classifiers.family
    decided = {
        x: family.decide(model.outputs(design), model.threshold) for x, model in models.items()
    }
    if pricing.predictive is not None:
        # The last columns may be those of other models.
        own = replace(design, matrix=design.matrix[:, : pricing.predictive.model.slopes.shape[1]])
        decided["decide"] = pricing.predictive.decisions(own, pricing.costs.T)
    return decided | {"vote": majority_class(family, classifiers.majorities(design))}


def _costs(
    models: dict[str, Scorer],
    classifiers: DrawClassifiers,
    pricing: Pricing,
    design: Design,
    truth: Array,
) -> dict[str, float]:
    """Sum the cost of each way to decide, given the counts or probabilities of the classes."""
    decided = _decisions(models, classifiers, pricing, design)
    sums = {name: float((pricing.costs[each] * truth).sum()) for name, each in decided.items()}
    return sums | {"gibbs": float((classifiers.shares(design) @ pricing.costs * truth).sum())}


def _costs_and_count(
    models: dict[str, Scorer],
    classifiers: DrawClassifiers,
    pricing: Pricing,
    design: Design,
    outcomes: Array,
) -> tuple[dict[str, float], float]:
    return _costs(models, classifiers, pricing, design, outcomes), float(outcomes.sum())
