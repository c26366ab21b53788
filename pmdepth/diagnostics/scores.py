"""Scoring estimators, and the whole posterior, against a known response."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.classes import ClassDecoder, majority_class
from pmdepth.core.depth import majorities
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.layout import Layout
from pmdepth.core.losses import errors
from pmdepth.core.predicates import Predicates
from pmdepth.core.predictive import predictive
from pmdepth.fit.problem import Problem
from pmdepth.model.designs import Design
from pmdepth.model.families import Family
from pmdepth.model.scorer import Scorer
from pmdepth.readers.model_data import LabelledRows

#: The most rows times draws for the posterior predictive. Past it, a subset of rows is used.
PREDICTIVE_CELLS = 2**27


@dataclass(frozen=True, eq=False)
class DrawClassifiers:
    """The draws as classifiers. It holds no rows, so it is cheap to send to a Dask worker."""

    posterior: WeightedDraws
    layout: Layout
    family: Family
    threshold: float
    #: Gives the decision predicates of a design, even if a classifier's problem compares values.
    predicates: Callable[[Design], Predicates]

    @classmethod
    def of(cls, problem: Problem) -> DrawClassifiers:
        """Take what is needed from a problem, and leave its rows and model behind."""
        model_data = problem.data
        layout, family = model_data.columns.layout, model_data.family
        # A regression that compares values has no threshold, and its link may not allow one.
        predicates = (
            replace(problem, predicates="decision") if family.classifies else problem
        ).rows
        return cls(problem.posterior, layout, family, problem.threshold, predicates)

    def decoder(self, kind: str = "decision") -> ClassDecoder:
        """Return the way to read classes off predicates of the given kind."""
        cut = 0.0 if kind == "decision" else self.family.cut(self.threshold)
        n_classes = self.family.n_classes(self.layout.outputs)
        return ClassDecoder(n_classes, self.family.unordered, cut)

    def shares(self, design: Design) -> Array:
        """Return the (rows, classes) share of the draws that predict each class."""
        return self.decoder().shares(self.posterior, self.predicates(design))

    def majorities(self, design: Design) -> Array:
        """Return, for each predicate, a number above 0.5 just if most draws vote positive."""
        return majorities(self.posterior, self.predicates(design))


def model_scores(
    models: Mapping[str, Scorer], classifiers: DrawClassifiers | None, labelled: LabelledRows
) -> dict[str, dict[str, float]]:
    """Return each model's error and log loss, or its RMSE; with ``classifiers``, the vote's."""
    sums = labelled.design.map(partial(_sums, models, classifiers), labelled.outcomes)
    total = sum(size for size, _ in sums)
    means = {
        name: pd.DataFrame([block[name] for _, block in sums]).sum(skipna=False) / total
        for name in sums[0][1]
    }
    return {name: _with_rmse(mean.to_dict()) for name, mean in means.items()}


def posterior_scores(problem: Problem, mean: Array, outcomes: Array) -> dict[str, float]:
    """Return the same scores for the posterior predictive ``mean``."""
    family = problem.data.family
    if not family.classifies:
        return _with_rmse({"squared": _squared(mean[:, 0], outcomes) / len(outcomes)})
    loss = _log_loss(np.log(mean.clip(min=np.finfo(float).eps)), outcomes) / outcomes.sum()
    error = errors(family.decide_by_proba(mean, problem.threshold), outcomes) / outcomes.sum()
    return {"error": error, "log_loss": loss}


def posterior_predictive(problem: Problem, design: Design) -> tuple[Array, Array]:
    """Return the positions of as many rows as are affordable, and the predictive on them."""
    outputs = problem.data.columns.layout.outputs
    most = max(PREDICTIVE_CELLS // (outputs * len(problem.posterior.draws)), 1000)
    if len(design) > most:
        which = np.sort(np.random.default_rng(0).choice(len(design), most, replace=False))
    else:
        which = np.arange(len(design))
    outputs_of_rows = problem.outputs(design.take(which))
    return which, predictive(problem.posterior, outputs_of_rows, problem.data.family)


def _sums(
    models: Mapping[str, Scorer],
    classifiers: DrawClassifiers | None,
    design: Design,
    outcomes: Array,
) -> tuple[float, dict[str, dict[str, float]]]:
    """Return a block's number of outcomes, and each score's sum over them."""
    sums = {}
    for name, model in models.items():
        if model.classes is None:
            sums[name] = {"squared": _squared(model.predict(design), outcomes)}
            continue
        eta, family = model.outputs(design), model.family
        sums[name] = {
            "error": errors(family.decide(eta, model.threshold), outcomes),
            "log_loss": _log_loss(family.log_proba(eta), outcomes),
        }
    if classifiers is not None:
        sums["vote"] = {
            "error": errors(
                majority_class(classifiers.family, classifiers.majorities(design)), outcomes
            )
        }
    classifies = next(iter(models.values())).classes is not None
    return float(outcomes.sum()) if classifies else len(outcomes), sums


def _with_rmse(means: dict[str, float]) -> dict[str, float]:
    return {"rmse": means["squared"] ** 0.5} if "squared" in means else means


def _log_loss(log_proba: Array, outcomes: Array) -> float:
    seen = outcomes > 0
    return float(-(outcomes[seen] @ log_proba[seen]))


def _squared(mean: Array, outcomes: Array) -> float:
    return float(np.sum((mean - outcomes[:, 0]) ** 2))
