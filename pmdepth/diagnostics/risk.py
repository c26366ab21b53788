"""`risk`: what each estimator's decisions cost beside the best that can be made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core import losses
from pmdepth.core.arrays import Array, chunks
from pmdepth.core.classes import majority_class
from pmdepth.core.predictive import predictive
from pmdepth.diagnostics.arguments import describe_rows, read_fit_and_test_rows
from pmdepth.diagnostics.estimators import estimators, named_points
from pmdepth.diagnostics.scores import DrawClassifiers, posterior_predictive
from pmdepth.diagnostics.table import PREDICTED_CLASS, table
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian, scorer_at
from pmdepth.model.designs import Design, with_blank_rows
from pmdepth.model.outcomes import read_costs
from pmdepth.model.representative import Predictive
from pmdepth.model.scorer import Scorer
from pmdepth.progress import progress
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


#: The most rows that ``pointwise=True`` lists.
MAX_POINTWISE = 1_000_000

#: The table's other rows and columns, whose names the user's points may not have.
_OWN_NAMES = ("gibbs", "bayes", "bayes_risk")

_OWN_COSTS = (
    "Risks are in the units of your costs, for each row. The estimators decide as predict does; "
    "decide is fit.decide with these costs."
)


def risk(
    fit: Any,
    X_test: Any = None,
    y_test: Any = None,
    points: Mapping[str, Any] | None = None,
    *,
    offset_test: Any = None,
    pointwise: bool = False,
    costs: Any = None,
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
    costs : dict, array or DataFrame, optional
        Your own costs, as in `PredicateMedian.decide`. Every risk is then in their units, and the
        row ``decide`` prices that method's decisions.
    **kwargs
        With a trace, the other arguments of :func:`median`.

    Returns
    -------
    pandas.DataFrame
        A row for each estimator; then ``vote``, the majority of the draws; ``gibbs``, a draw
        picked afresh for each row; and ``bayes``, the best decision. The columns are:

        - ``risk``: expected under the posterior predictive. That of ``bayes`` is the Bayes risk.
        - ``excess_risk``: the risk less the Bayes risk.
        - ``plugin_bound``: an upper bound on the excess. For two classes it is twice the mean
          distance between the estimator's own probability and the predictive. It is
          left out under your own costs.
        - ``observed_risk``: against the response, where there is one.

    Examples
    --------
    >>> import pmdepth as pmd
    >>> table = pmd.risk([[-9.0], [0.5], [1.0], [1.5]], [[1.0]], family="bernoulli")
    >>> table.loc[["predicate_median", "mean"], "excess_risk"].round(3).to_dict()
    {'predicate_median': 0.0, 'mean': 0.086}
    """
    points = named_points(points, _OWN_NAMES + ("decide",) * (costs is not None))
    fit, problem, test, labelled = read_fit_and_test_rows(
        fit, X_test, y_test, offset_test, points, kwargs
    )
    model_data = problem.data
    if model_data.classes is None:
        raise ValueError(
            f"Risk is the cost of a wrong class, and a {model_data.family.name} model has no "
            "classes. pmd.compare sets its estimators side by side."
        )
    if not model_data.family.predicts_mean:
        raise ValueError(
            f"The risk of a {model_data.family.name} model depends on its zero part, which the "
            "median leaves out. fit.predictive gives the probability of a success."
        )
    with progress("Risk", problem.progressbar):
        named, notes = estimators(problem, fit.vector, points)
        models = {name: scorer_at(problem, point) for name, point in named.items()}
        design = model_data.design if test is None else test
        pricing = Pricing.of(fit, problem, costs)
        notes += _loss_in_words(problem) if costs is None else [_OWN_COSTS]
        if pointwise:
            if len(design) > MAX_POINTWISE:
                raise ValueError(
                    f"pointwise=True lists up to {MAX_POINTWISE:,} rows, and there are "
                    f"{len(design):,}. Pass them as X_test, a part at a time."
                )
            frame = with_blank_rows(decisions_by_row(problem, models, pricing, design), design)
            return table(frame, notes, dict.fromkeys([*named, "decide", "vote"], PREDICTED_CLASS))

        which, proba = posterior_predictive(problem, design)
        frame = expected_risks(problem, models, pricing, design.take(which), proba)
        some = f"{len(which):,} rows picked at random from " if len(which) < len(design) else ""
        notes.append(
            f"risk is on {some}the {len(design):,} {'' if test is None else 'test '}rows, and "
            "takes the posterior predictive for the truth: it is only as good as the model."
        )

        if labelled is not None:
            if labelled.design is not design:
                which, proba = posterior_predictive(problem, labelled.design)
            frame["observed_risk"] = observed_risks(
                problem, models, pricing, labelled, which, proba
            )
            some = f", and for bayes on {len(which):,} of them" * (
                len(which) < len(labelled.design)
            )
            notes.append(f"observed_risk is on the {describe_rows(problem, labelled)}{some}.")
        return table(frame, notes)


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
