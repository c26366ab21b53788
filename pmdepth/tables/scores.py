"""Scoring estimators, and the whole posterior, against a known response."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.classes import ClassDecoder, majority_class
from pmdepth.core.depth import majorities
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.losses import errors
from pmdepth.core.predicates import Predicates, predicates_of
from pmdepth.core.predictive import predictive
from pmdepth.fit.median import as_fit
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian
from pmdepth.inputs.designs import Design
from pmdepth.inputs.model_data import LabelledRows
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.families import Family
from pmdepth.scoring.layout import Layout
from pmdepth.scoring.linear_model import LinearModel

#: Rows times draws that the posterior predictive may cost. Past it, a subset of rows is used.
PREDICTIVE_CELLS = 2**27


@dataclass(frozen=True, eq=False)
class Voters:
    """The draws as classifiers: all that a kernel needs to poll them on a block of a design."""

    posterior: WeightedDraws
    layout: Layout
    family: Family
    threshold: float

    @classmethod
    def of(cls, problem: Problem) -> Voters:
        """Take what is needed from a problem, and leave its rows and model behind."""
        model_data = problem.data
        return cls(
            problem.posterior, model_data.columns.layout, model_data.family, problem.threshold
        )

    def rows(self, design: Design) -> Predicates:
        """Return the decision predicates of a design, whatever the problem's own kind."""
        contrasts, cut = self.family.contrasts(self.layout.outputs), self.family.cut(self.threshold)
        return predicates_of(self.layout, design.matrix, design.offset, contrasts, cut)

    def decoder(self, predicates: str = "decision") -> ClassDecoder:
        """Return the way to read classes off predicates of the given kind."""
        cut = 0.0 if predicates == "decision" else self.family.cut(self.threshold)
        n_classes = self.family.n_classes(self.layout.outputs)
        return ClassDecoder(n_classes, self.family.unordered, cut)

    def shares(self, design: Design) -> Array:
        """Return the (rows, classes) share of the draws that predict each class."""
        return self.decoder().shares(self.posterior, self.rows(design))

    def majorities(self, design: Design) -> Array:
        """Return shares on each row's predicates that are right in who has the majority."""
        return majorities(self.posterior, self.rows(design))


def read_scoring(
    fit: Any, X_test: Any, y_test: Any, offset_test: Any, arguments: dict[str, Any]
) -> tuple[PredicateMedian, Problem, Design | None, LabelledRows | None]:
    """Return the result, its problem, any test rows, and those or the fit's rows with a response.

    Draws with no model and no ``X`` take the test rows for their own.
    """
    if (
        not isinstance(fit, PredicateMedian)
        and "family" in arguments
        and arguments.get("X") is None
    ):
        arguments = arguments | {"X": X_test, "y": arguments.get("y") if y_test is None else y_test}
        X_test = y_test = None
    if X_test is None and (y_test is not None or offset_test is not None):
        raise ValueError("y_test and offset_test describe the rows X_test. Pass those too.")
    fit, problem = as_fit(fit, arguments)
    model_data = problem.data
    test = None if X_test is None else model_data.read_rows(X_test, offset_test)
    if test is None or y_test is None:
        return fit, problem, test, model_data.labelled
    return fit, problem, test, model_data.label(test, y_test, X_test, "y_test")


def described(problem: Problem, labelled: LabelledRows) -> str:
    """Say which rows these are, and how many."""
    own = labelled is problem.data.labelled
    where = "rows whose response came with the fit" if own else "test rows"
    return f"{len(labelled.design):,} {where}"


def rule_scores(
    rules: Mapping[str, LinearModel], voters: Voters | None, labelled: LabelledRows
) -> dict[str, dict[str, float]]:
    """Return each rule's error and log loss, or its RMSE; and given voters, the vote's error."""
    sums = labelled.design.map(partial(_sums, rules, voters), labelled.outcomes)
    total = sum(size for size, _ in sums)
    means = {
        name: pd.DataFrame([block[name] for _, block in sums]).sum(skipna=False) / total
        for name in sums[0][1]
    }
    return {name: _finished(mean.to_dict()) for name, mean in means.items()}


def posterior_scores(problem: Problem, mean: Array, outcomes: Array) -> dict[str, float]:
    """Return the same scores for the posterior predictive ``mean``, which needs no temperature."""
    family = problem.data.family
    if not family.classifies:
        return _finished({"squared": _squared(mean[:, 0], outcomes) / len(outcomes)})
    loss = _log_loss(np.log(mean.clip(min=np.finfo(float).eps)), outcomes) / outcomes.sum()
    error = errors(family.decide_by_proba(mean, problem.threshold), outcomes) / outcomes.sum()
    return {"error": error, "log_loss": loss, "log_loss_calibrated": loss}


def posterior_predictive(problem: Problem, design: Design) -> tuple[Array, Array]:
    """Return the positions of as many rows as are affordable, and the predictive on them."""
    outputs = problem.data.columns.layout.outputs
    most = max(PREDICTIVE_CELLS // (outputs * len(problem.posterior.draws)), 1000)
    if len(design) > most:
        which = np.sort(np.random.default_rng(0).choice(len(design), most, replace=False))
    else:
        which = np.arange(len(design))
    rows = problem.outputs(design.take(which))
    return which, predictive(problem.posterior, rows, problem.data.family)


def _sums(
    rules: Mapping[str, LinearModel], voters: Voters | None, design: Design, outcomes: Array
) -> tuple[float, dict[str, dict[str, float]]]:
    """Return a block's number of outcomes, and each score's sum over them."""
    sums = {}
    for name, rule in rules.items():
        if rule.classes is None:
            sums[name] = {"squared": _squared(rule.predict(design), outcomes)}
            continue
        eta, family = rule.outputs(design), rule.family
        sums[name] = {
            "error": errors(family.decide(eta, rule.threshold), outcomes),
            "log_loss": _log_loss(family.log_proba(eta), outcomes),
            "log_loss_calibrated": _log_loss(family.log_proba(eta, rule.temperature), outcomes),
        }
    if voters is not None:
        sums["vote"] = {
            "error": errors(majority_class(voters.family, voters.majorities(design)), outcomes)
        }
    classifies = next(iter(rules.values())).classes is not None
    return float(outcomes.sum()) if classifies else len(outcomes), sums


def _finished(means: dict[str, float]) -> dict[str, float]:
    return {"rmse": means["squared"] ** 0.5} if "squared" in means else means


def _log_loss(log_proba: Array, outcomes: Array) -> float:
    seen = outcomes > 0
    return float(-(outcomes[seen] @ log_proba[seen]))


def _squared(mean: Array, outcomes: Array) -> float:
    return float(np.sum((mean - outcomes[:, 0]) ** 2))
