"""`risk`: what each estimator's decisions cost beside the best that can be made."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core import losses
from pmdepth.core.classes import majority_class
from pmdepth.core.predictive import predictive
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import linear_model_at
from pmdepth.inputs.designs import Design
from pmdepth.inputs.model_data import LabelledRows
from pmdepth.scoring.arrays import Array, chunks
from pmdepth.scoring.linear_model import LinearModel
from pmdepth.tables import scores
from pmdepth.tables.arguments import read_points
from pmdepth.tables.estimators import estimators
from pmdepth.tables.table import table

#: The most rows that ``pointwise=True`` lists.
MAX_POINTWISE = 1_000_000

_OWN_NAMES = ("gibbs", "bayes", "bayes_risk")


def risk(
    fit: Any,
    X_test: Any = None,
    y_test: Any = None,
    points: Mapping[str, Any] | None = None,
    *,
    offset_test: Any = None,
    pointwise: bool = False,
    **kwargs: Any,
) -> pd.DataFrame:
    """Give a classifier's Bayes risk, and what each estimator loses to the Bayes decision.

    No labels are needed: the posterior predictive is taken for the true class probability. The
    risk is the chance of a wrong class. At a threshold other than 0.5, and for an ordinal model,
    it is instead the cost that such a model's decisions minimise, which the notes spell out.

    Parameters
    ----------
    fit : PredicateMedian or trace
        A result of :func:`median`, or its first argument.
    X_test : optional
        The rows to judge on. By default, those that the median was found on.
    y_test, points, offset_test
        As in :func:`compare`.
    pointwise : bool, default False
        List every row's decisions instead, under the rows' own index: ``bayes``, its risk
        ``bayes_risk``, and a column for each estimator and the vote.
    **kwargs
        With a trace, the other arguments of :func:`median`.

    Returns
    -------
    pandas.DataFrame
        A row for each estimator; then ``vote``, the majority of the draws; ``gibbs``, a draw
        picked afresh for each row; and ``bayes``, the best decision. The columns are:

        - ``risk``: expected under the posterior predictive. That of ``bayes`` is the Bayes risk.
        - ``excess_risk``: the risk less the Bayes risk.
        - ``plugin_bound``: what the excess cannot pass. For two classes it is twice the mean
          distance between the estimator's uncalibrated probability and the predictive.
        - ``observed_risk``: against the response, where there is one.

    Examples
    --------
    >>> import pmdepth as pmd
    >>> table = pmd.risk([[-9.0], [0.5], [1.0], [1.5]], [[1.0]], family="bernoulli")
    >>> table.loc[["predicate_median", "mean"], "excess_risk"].round(3).to_dict()
    {'predicate_median': 0.0, 'mean': 0.086}
    """
    points = read_points(points, _OWN_NAMES)
    fit, problem, test, labelled = scores.read_scoring(fit, X_test, y_test, offset_test, kwargs)
    model_data = problem.data
    if model_data.classes is None:
        raise ValueError(
            f"Risk is the cost of a wrong class, and a {model_data.family.name} model has no classes. "
            "pmd.compare gives each estimator's RMSE."
        )
    named, notes = estimators(problem, fit.vector, points)
    rules = {name: linear_model_at(problem, point) for name, point in named.items()}
    costs = losses.costs(model_data.family, len(model_data.classes), problem.threshold)
    voters, design = scores.Voters.of(problem), model_data.design if test is None else test
    notes += _loss_in_words(problem)
    if pointwise:
        return table(_pointwise(problem, rules, costs, design), notes, {"bayes_risk": ".4f"})

    which, proba = scores.posterior_predictive(problem, design)
    used = design.take(which)
    sums = _costs(rules, voters, costs, used, proba) | {
        "bayes": _bayes(problem, costs, proba, proba)
    }
    frame = pd.DataFrame({"risk": pd.Series(sums) / len(used)})
    frame["excess_risk"] = (frame["risk"] - frame["risk"]["bayes"]).clip(lower=0)
    for name, rule in rules.items():
        bound = losses.plugin_bound(model_data.family, rule.predict_proba(used, False), proba)
        frame.loc[name, "plugin_bound"] = bound.mean()
    some = f"{len(used):,} rows picked at random from " if len(used) < len(design) else ""
    notes.append(
        f"risk is on {some}the {len(design):,} {'' if test is None else 'test '}rows, and takes "
        "the posterior predictive for the truth: it is only as good as the model."
    )

    if labelled is not None:
        known = (which, proba) if labelled.design is design else None
        frame["observed_risk"] = _observed(problem, rules, costs, labelled, known, notes)
    return table(frame, notes, dict.fromkeys(frame, ".4f"))


def _observed(
    problem: Problem,
    rules: dict[str, LinearModel],
    costs: Array,
    labelled: LabelledRows,
    predicted: tuple[Array, Array] | None,
    notes: list[str],
) -> pd.Series:
    """Return the mean cost of an outcome, and add to ``notes`` which rows that is on."""
    kernel = partial(_costs_and_count, rules, scores.Voters.of(problem), costs)
    sums, counts = zip(*labelled.design.map(kernel, labelled.outcomes), strict=True)
    observed = pd.DataFrame(list(sums)).sum() / sum(counts)
    which, proba = predicted or scores.posterior_predictive(problem, labelled.design)
    outcomes = labelled.take(which).outcomes
    observed["bayes"] = _bayes(problem, costs, proba, outcomes) / outcomes.sum()
    some = f", and for bayes on {len(which):,} of them" * (len(which) < len(labelled.design))
    notes.append(f"observed_risk is on the {scores.described(problem, labelled)}{some}.")
    return observed


def _decisions(
    rules: dict[str, LinearModel], voters: scores.Voters, design: Design
) -> dict[str, Array]:
    family = voters.family
    decided = {x: family.decide(rule.outputs(design), rule.threshold) for x, rule in rules.items()}
    return decided | {"vote": majority_class(family, voters.majorities(design))}


def _costs(
    rules: dict[str, LinearModel], voters: scores.Voters, costs: Array, design: Design, truth: Array
) -> dict[str, float]:
    """Sum the cost of each way to decide, given the counts or probabilities of the classes."""
    decided = _decisions(rules, voters, design)
    sums = {name: float((costs[each] * truth).sum()) for name, each in decided.items()}
    return sums | {"gibbs": float((voters.shares(design) @ costs * truth).sum())}


def _costs_and_count(
    rules: dict[str, LinearModel],
    voters: scores.Voters,
    costs: Array,
    design: Design,
    outcomes: Array,
) -> tuple[dict[str, float], float]:
    return _costs(rules, voters, costs, design, outcomes), float(outcomes.sum())


def _bayes(problem: Problem, costs: Array, proba: Array, truth: Array) -> float:
    decided = problem.data.family.decide_by_proba(proba, problem.threshold)
    return float((costs[decided] * truth).sum())


def _pointwise(
    problem: Problem, rules: dict[str, LinearModel], costs: Array, design: Design
) -> pd.DataFrame:
    if len(design) > MAX_POINTWISE:
        raise ValueError(
            f"pointwise=True lists up to {MAX_POINTWISE:,} rows, and there are {len(design):,}. "
            "Pass them as X_test, a part at a time."
        )
    model_data, voters, frames = problem.data, scores.Voters.of(problem), []
    assert model_data.classes is not None
    for part in chunks(len(design), len(costs) ** 2 * model_data.coefficients.size):
        block = design.take(np.arange(len(design))[part])
        proba = predictive(problem.posterior, problem.outputs(block), model_data.family)
        bayes = model_data.family.decide_by_proba(proba, problem.threshold)
        columns = {
            "bayes": model_data.classes[bayes],
            "bayes_risk": (costs[bayes] * proba).sum(axis=1),
        }
        columns |= {x: model_data.classes[at] for x, at in _decisions(rules, voters, block).items()}
        frames.append(pd.DataFrame(columns, index=block.index))
    return pd.concat(frames)


def _loss_in_words(problem: Problem) -> list[str]:
    high, low = 2 * problem.threshold, 2 * (1 - problem.threshold)
    if problem.data.family.ordered:
        return [f"A decision costs {high:g} for each class too high, and {low:g} for each too low."]
    if problem.threshold != 0.5:
        return [
            f"A false positive costs {high:g} and a false negative {low:g}: the costs for which a "
            f"threshold of {problem.threshold:g} is best."
        ]
    return []
