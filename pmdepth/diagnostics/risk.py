"""`risk`: the expected cost of each estimator's decisions, and its excess over the Bayes risk."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, chunks
from pmdepth.diagnostics.arguments import describe_rows, read_fit_and_test_rows, row_options
from pmdepth.diagnostics.classes import DrawClassifiers
from pmdepth.diagnostics.estimators import hypotheses, named_points
from pmdepth.diagnostics.scores import posterior_predictive
from pmdepth.diagnostics.table import table
from pmdepth.fit.hypotheses import Hypothesis
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import posterior_of
from pmdepth.model.base import scoring_of
from pmdepth.model.designs import Design, with_blank_rows
from pmdepth.model.families import Family
from pmdepth.model.outcomes import read_costs
from pmdepth.model.representative import Predictive
from pmdepth.progress import with_progress
from pmdepth.readers.model_data import LabelledRows
from pmdepth.readers.other_models import require_rows


def _usual_costs(family: Family, n_classes: int, threshold: float) -> Array:
    """Return the (decided, true) costs for which the family's usual decision is the Bayes one.

    For a softmax that is the 0-1 loss. Otherwise a decision costs ``2 * threshold`` for each class
    that it is too high, and ``2 * (1 - threshold)`` for each that it is too low.
    """
    if family.unordered:
        return 1 - np.eye(n_classes)
    above = np.subtract.outer(np.arange(n_classes), np.arange(n_classes))
    return 2 * np.where(above > 0, threshold * above, (threshold - 1) * above)


def _plugin_bound(family: Family, estimated: Array, true: Array) -> Array:
    """Bound each row's excess risk from deciding by ``estimated`` class probabilities."""
    if family.unordered:
        return np.abs(estimated - true).sum(axis=1)
    return 2 * np.abs(np.cumsum(estimated - true, axis=1)[:, :-1]).sum(axis=1)


class DecisionRules(NamedTuple):
    """The decision rules that `risk` compares, and the cost of each (decided, true) class.

    With the user's own costs, ``predictive`` holds the draws by which `LinearModel.decide` decides.
    Without, the costs are those that the family's usual rule minimises.
    """

    models: dict[str, Hypothesis]
    classifiers: DrawClassifiers
    costs: Array
    predictive: Predictive | None
    #: The whole posterior, whose predictions are taken for the truth.
    whole: Predictive

    def bayes(self, proba: Array) -> Array:
        """Return the position of the class of least expected cost on each row."""
        if self.predictive is None:
            return self.classifiers.family.decide_by_proba(proba, self.classifiers.threshold)
        return (proba @ self.costs.T).argmin(axis=1)

    def decisions(self, design: Design) -> dict[str, Array]:
        """Return the position of the class that each model, and the vote, picks on each row."""
        family, models = self.classifiers.family, self.models.items()
        decided = {name: family.decide(x.outputs(design), x.threshold) for name, x in models}
        if self.predictive is not None:
            decided["decide"] = self.predictive.decisions(design, self.costs.T)
        return decided | {"vote": self.classifiers.vote(design)}

    def total_costs(self, design: Design, truth: Array) -> tuple[pd.Series, float]:
        """Return each rule's total cost under class counts or probabilities, and their total."""
        sums = {name: (self.costs[x] * truth).sum() for name, x in self.decisions(design).items()}
        shares, whole = self.classifiers.shares(design), self.whole
        if (unseen := whole.model.predictor.in_unseen_groups(design)).any():
            shares[unseen] = np.vstack([*map(whole.votes, whole.predictors(design.take(unseen)))])
        sums["gibbs"] = (shares @ self.costs * truth).sum()
        return pd.Series(sums), truth.sum()

    def expected(self, design: Design, proba: Array) -> pd.DataFrame:
        """Return the risk of each rule, taking ``proba`` as the true class probabilities."""
        sums, _ = self.total_costs(design, proba)
        sums["bayes"] = (self.costs[self.bayes(proba)] * proba).sum()
        frame = pd.DataFrame({"risk": sums / len(design)})
        frame["excess_risk"] = (frame["risk"] - frame["risk"]["bayes"]).clip(lower=0)
        # The plug-in bound needs a threshold that matches the costs, which the user's may not.
        family = self.classifiers.family
        for name, model in self.models.items() if self.predictive is None else ():
            bound = _plugin_bound(family, np.exp(family.log_proba(model.outputs(design))), proba)
            frame.loc[name, "plugin_bound"] = bound.mean()
        return frame

    def observed(self, labelled: LabelledRows, which: Array, proba: Array) -> pd.Series:
        """Return the mean cost of each rule, against the observed response.

        The Bayes decision is scored only on the rows ``which``, whose predictive is ``proba``.
        """
        sums, counts = zip(*labelled.design.map(self.total_costs, labelled.outcomes), strict=True)
        observed, outcomes = pd.DataFrame(sums).sum() / sum(counts), labelled.take(which).outcomes
        observed["bayes"] = (self.costs[self.bayes(proba)] * outcomes).sum() / outcomes.sum()
        return observed

    def by_row(self, problem: Problem, design: Design, classes: Array) -> pd.DataFrame:
        """Return each row's Bayes decision and its risk, and what the others decide."""
        frames = []
        for part in chunks(len(design), len(classes) ** 2 * problem.data.coefficients.size):
            block = design.take(np.arange(len(design))[part])
            proba = self.whole.mean(block)
            bayes = self.bayes(proba)
            columns = {"bayes": classes[bayes], "bayes_risk": (self.costs[bayes] * proba).sum(1)}
            columns |= {name: classes[at] for name, at in self.decisions(block).items()}
            frames.append(pd.DataFrame(columns, index=block.index))
        return pd.concat(frames)


#: The most rows that ``pointwise=True`` lists.
MAX_POINTWISE = 1_000_000

#: The table's other rows and columns, whose names the user's points may not have.
_OWN_NAMES = ("gibbs", "bayes", "bayes_risk")

_OWN_COSTS = (
    "Risks are in the units of your costs, for each row. The estimators decide as predict does; "
    "decide is fit.decide with these costs."
)


@with_progress("Risk")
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
        row ``decide`` gives the risk of that method's decisions.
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
    fit, problem, test, labelled = read_fit_and_test_rows(fit, X_test, y_test, offset_test, kwargs)
    family, classes = problem.data.family, problem.data.classes
    if classes is None:
        raise ValueError(
            f"Risk is the cost of a wrong class, and a {family.name} model has no classes. "
            "pmd.compare sets its estimators side by side."
        )
    if not family.predicts_mean:
        raise ValueError(
            f"The risk of a {family.name} model depends on its zero part, which the median "
            "leaves out. fit.predictive gives the probability of a success."
        )
    design = problem.data.design if test is None else test
    if pointwise and len(design) > MAX_POINTWISE:
        raise ValueError(
            f"pointwise=True lists up to {MAX_POINTWISE:,} rows, and there are {len(design):,}. "
            "Pass them as X_test, a part at a time."
        )
    models, notes = hypotheses(problem, fit, points, row_options(kwargs).new_groups)
    require_rows(models.values(), design)
    if costs is None:
        matrix, draws = _usual_costs(family, len(classes), problem.threshold), None
    else:
        matrix, draws = read_costs(costs, family, classes).T, scoring_of(fit).of_mean
    whole = posterior_of(fit).whole
    rules = DecisionRules(models, DrawClassifiers.of(problem), matrix, draws, whole)
    notes += _loss_in_words(problem) if costs is None else [_OWN_COSTS]
    if pointwise:
        frame = with_blank_rows(rules.by_row(problem, design, classes), design)
        return table(frame, notes, {"bayes_risk": ".4f"})

    which, proba = posterior_predictive(whole, design)
    frame = rules.expected(design.take(which), proba)
    some = f"{len(which):,} rows picked at random from " if len(which) < len(design) else ""
    notes.append(
        f"risk is on {some}the {len(design):,} {'' if test is None else 'test '}rows, and "
        "takes the posterior predictive for the truth: it is only as good as the model."
    )
    if labelled is not None:
        if labelled.design is not design:
            require_rows(models.values(), labelled.design)
            which, proba = posterior_predictive(whole, labelled.design)
        frame["observed_risk"] = rules.observed(labelled, which, proba)
        partly = len(which) < len(labelled.design)
        some = f", and for bayes on {len(which):,} of them" if partly else ""
        notes.append(f"observed_risk is on the {describe_rows(problem, labelled)}{some}.")
    return table(frame, notes, dict.fromkeys(frame, ".4f"))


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
