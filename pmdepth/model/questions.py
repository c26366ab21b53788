"""What `predictive` is asked: the checks of its arguments, and the table that answers them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.amounts import Amounts
from pmdepth.model.chances import read_above, table_of_chances
from pmdepth.model.predictive import table_of_rows
from pmdepth.model.rows import RowOptions
from pmdepth.model.scoring import Scoring
from pmdepth.model.totals import table_of_totals


@dataclass(frozen=True, eq=False)
class Question:
    """The arguments of `Model.predictive` that do not say how to read rows."""

    ci_prob: float | None
    kind: str
    total: bool | str
    weights: Any
    above: Any

    def __post_init__(self) -> None:
        if self.kind not in ("mean", "response"):
            raise ValueError(f"kind must be 'mean' or 'response'; got {self.kind!r}.")
        if self.weights is not None and self.total is False:
            raise ValueError(
                "weights= multiplies the rows of a sum. Pass total= too, such as True."
            )
        if self.above is not None and not self.observed:
            raise ValueError('above= is about a new observation. Pass kind="response" too.')
        if self.above is not None and self.total is not False:
            raise ValueError(
                "above= gives a chance for each row, and none for a total. Leave total= out. The "
                "sum of the means is then the expected number of rows above the value."
            )

    @property
    def observed(self) -> bool:
        return self.kind == "response"


def answer(scoring: Scoring, X: Any, options: RowOptions, question: Question) -> pd.DataFrame:
    """Return the table of `Model.predictive`."""
    observed = question.observed
    above = None if question.above is None else read_above(question.above, scoring.scorer)
    predictive = scoring.of_response if observed else scoring.of_mean
    rows, blanks = scoring.read(predictive.model.predictor, X, options)
    amounts = Amounts.of(X, rows, options.coerce)
    weights = None if question.weights is None else amounts.weights(question.weights)
    trials = _trials(scoring, amounts, X is None, question, weights)
    if weights is not None and (weights < 0).any():
        # The draws of an average were chosen for the accuracy of totals, not of their differences.
        predictive = scoring.with_all_draws(predictive)
    interval = scoring.interval(predictive, question.ci_prob, observed)
    if above is not None:
        is_list = np.ndim(question.above) > 0
        return table_of_chances(predictive, rows, interval, blanks, trials, above, is_list)
    if question.total is False:
        return table_of_rows(predictive, rows, interval, blanks, trials)
    groups = amounts.groups(question.total)
    return table_of_totals(predictive, rows, groups, interval, weights, trials)


def _trials(
    scoring: Scoring, amounts: Amounts, own_rows: bool, question: Question, weights: Array | None
) -> Array | None:
    """Return the rows' trials if the question is about counts out of trials, and else None."""
    definition, observed = scoring.scorer.family.definition, question.observed
    of_counts = definition.has_trials or definition.counts_classes
    if not of_counts or (question.total is False and not observed):
        return None
    trials = amounts.trials(scoring.trial_terms, scoring.own_trials if own_rows else None, observed)
    if trials is None and (observed or weights is None):
        columns = [x for x in scoring.trial_terms if isinstance(x, str)]
        cure = "Fit a model whose trials are a column of its data, or a pm.Data"
        cure = f"Add {listed(columns)} to the rows" if columns else cure
        raise ValueError(
            f"{'A new count' if observed else 'A total of counts'} needs each row's trials. {cure}"
            f"{'' if observed else ', or pass the trials as weights='}."
        )
    if trials is not None and weights is not None and _are_proportional(weights, trials):
        raise ValueError(
            "These weights are in proportion to the rows' trials, which a total of counts already "
            "uses, so they would count twice. Leave weights= out, or pass one number to rescale."
        )
    return trials


def _are_proportional(weights: Array, trials: Array) -> bool:
    """Whether the weights' sizes are the trials, or are in proportion to trials that differ."""
    known = (trials > 0) & ~np.isnan(weights)
    ratios = abs(weights[known]) / trials[known]
    if known.any() and trials[known].max() > 1 and (ratios == 1).all():
        return True
    return len(set(trials[known])) > 1 and np.ptp(ratios) < 1e-6 * ratios.max()
