"""`compare`: a table of depths and scores with a row for each estimator, and a verdict."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks, Report
from pmdepth.core.depth import (
    DepthSummary,
    count_set_aside,
    rows_against_vote,
    summarise_depths,
)
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.predicates import Predictions
from pmdepth.diagnostics import scores, uncertainty
from pmdepth.diagnostics.arguments import describe_rows, read_fit_and_test_rows, row_options
from pmdepth.diagnostics.classes import DrawClassifiers, class_depths, disagreements, outvoted
from pmdepth.diagnostics.comparison import Comparison
from pmdepth.diagnostics.estimators import hypotheses
from pmdepth.diagnostics.recall import digest_of_rows, digest_of_values, recalled
from pmdepth.diagnostics.scores import posterior_predictive
from pmdepth.diagnostics.votes import compare_votes
from pmdepth.fit import cautions
from pmdepth.fit.hypotheses import Hypothesis
from pmdepth.fit.problem import Problem
from pmdepth.fit.representative import has_mean
from pmdepth.fit.result import (
    FittedModel,
    PredicateMedian,
    full_median,
    median_of,
    posterior_of,
    problem_of,
)
from pmdepth.messages import listed, warn
from pmdepth.model.designs import Design
from pmdepth.progress import progress, with_progress
from pmdepth.readers.model_data import LabelledRows
from pmdepth.readers.other_models import require_rows
from pmdepth.votes.result import VoteMedian


class _Cells(NamedTuple):
    """What some of the ``add_`` methods of `EstimatorStatistics` have found."""

    columns: dict[str, dict[str, float]]
    beside_median: dict[str, Array]
    #: Notes on any rows of which only some were used.
    notes: list[str]


class EstimatorStatistics:
    """Computes the columns of `compare`. Each ``add_`` method stores some in ``columns``."""

    def __init__(
        self, fit: PredicateMedian, problem: Problem, named: dict[str, Hypothesis], report: Report
    ) -> None:
        self.fit, self.problem, self.named, self.report = fit, problem, named, report
        self.classifiers = DrawClassifiers.of(problem)
        #: The values by column, and within it by row. A row that is left out stays blank.
        self.columns: dict[str, dict[str, float]] = defaultdict(dict)
        self.row_names = [*named, "vote", "posterior"]
        #: Extra columns for the verdict, which compare each estimator with the median.
        self.beside_median: dict[str, Array] = {}
        #: The name of the median that may use every term.
        self.median = "predicate_median" if fit.terms is None else "full_median"
        #: The posterior predictive of each design, with the positions of the rows that it is for.
        self.predicted: dict[Design, tuple[Array, Array]] = {}

    def of_own_rows(self, within_chains: bool) -> _Cells:
        """Return the columns that need only the fit's rows."""
        self.add_depths(within_chains)
        return self._cells()

    def of_other_rows(self, test: Design | None, labelled: LabelledRows | None) -> _Cells:
        """Return the columns of any test rows, and the scores against any known response."""
        problem = self.problem
        if problem.predicates == "decision" and test is not None:
            self.add_test_differences(test)
        if labelled is not None and problem.data.family.predicts_mean and has_mean(problem.data):
            self.add_scores(labelled)
        return self._cells()

    def _cells(self) -> _Cells:
        notes = [
            f"The posterior's row is estimated from {len(which):,} of the {len(design):,} rows, "
            "picked at random."
            for design, (which, _) in self.predicted.items()
            if len(which) < len(design)
        ]
        return _Cells(self.columns, self.beside_median, notes)

    def add_depths(self, within_chains: bool) -> None:
        """Add the depths, their errors, and the rows decided against the vote."""
        problem, design = self.problem, self.problem.data.design
        blocks = problem.predictions(self.named.values(), self.report)
        aside = count_set_aside(problem.delta, len(design))
        summary, errors, self.beside_median["lead_error"] = self._count(problem, within_chains)
        heldout = uncertainty.heldout_depths(problem, self.named, self.report)
        self._fill("depth", summary.depths)
        self._fill("depth_mcse", errors)
        self._fill("depth_heldout", [np.nan] if heldout is None else heldout)

        if problem.data.classes is not None and len(problem.data.classes) > 2:
            decoder = self.classifiers.decoder(problem.predicates)
            self._fill("depth_class", class_depths(problem.posterior, blocks, decoder, aside))
        if problem.predicates == "decision":
            self._add_differences("differs", design, summary.differs)
            self.beside_median["rows_unlike"] = self._unlike_median(blocks)
            summary, errors, _ = self._count(replace(problem, predicates="value"), within_chains)
            self._fill("depth_value", summary.depths)
            self.beside_median["tie_break_error"] = errors[:-1]

    def add_test_differences(self, test: Design) -> None:
        """Add the number of test rows that are decided against the vote."""
        blocks = self.problem.predictions(self.named.values(), self.report, test)
        counts = rows_against_vote(self.problem.posterior, blocks)
        self._add_differences("differs_test", test, [*counts, 0])
        self.beside_median["test_rows_unlike"] = self._unlike_median(blocks)

    def add_scores(self, labelled: LabelledRows) -> None:
        """Add the scores against a known response."""
        problem = self.problem
        voting = problem.data.family.classifies and problem.predicates == "decision"
        classifiers = self.classifiers if voting else None
        require_rows(self.named.values(), labelled.design)
        scored = scores.model_scores(self.named, problem.data.family, classifiers, labelled)
        which, mean = self._predict(labelled.design)
        outcomes = labelled.outcomes[which]
        scored["posterior"] = scores.posterior_scores(problem, mean, outcomes)
        for name, cells in scored.items():
            for column, value in cells.items():
                self.columns[column][name] = value

    def _count(self, problem: Problem, within_chains: bool) -> tuple[DepthSummary, Array, Array]:
        """Return the depths, their errors, and the error of the median's lead over each model."""
        aside = count_set_aside(problem.delta, len(problem.data.design))
        models, keep = self.named.values(), uncertainty.near_binding(self.problem)
        blocks = problem.predictions(models, self.report)
        summary = summarise_depths(problem.posterior, blocks, problem.kind, aside, keep)
        noise = uncertainty.monte_carlo_error(problem, within_chains)
        if noise is None:
            return summary, np.full(len(models) + 1, np.nan), np.full(len(models), np.nan)
        replicates = uncertainty.replicate_errors(problem, noise, models, summary)
        leads = replicates[:-1] - replicates[self.row_names.index(self.median)]
        return summary, noise.size_of(replicates), noise.size_of(leads)

    def _unlike_median(self, blocks: Blocks[Predictions]) -> Array:
        median = self.row_names.index(self.median)
        return disagreements(self.problem.posterior, blocks, self.classifiers.decoder(), median)

    def _add_differences(self, column: str, design: Design, counts: Any) -> None:
        self._fill(column, counts)
        family = self.problem.data.family
        if family.classifies and family.predicts_mean:
            which, mean = self._predict(design)
            decided = family.decide_by_proba(mean, self.problem.threshold)
            against = outvoted(family, decided, self.classifiers.majorities(design.take(which)))
            self.columns[column]["posterior"] = round(against.mean() * len(design))

    def _fill(self, column: str, values: Any) -> None:
        self.columns[column].update(zip(self.row_names, values, strict=False))

    def _predict(self, design: Design) -> tuple[Array, Array]:
        if design not in self.predicted:
            self.predicted[design] = posterior_predictive(posterior_of(self.fit).shipped, design)
        return self.predicted[design]


def _compare_draws(
    fit: PredicateMedian,
    problem: Problem,
    test: Design | None,
    labelled: LabelledRows | None,
    points: Mapping[str, Any] | None,
    new_groups: str,
) -> Comparison:
    with progress("Preparing to compare", problem.progressbar):
        named, notes = hypotheses(problem, fit, points, new_groups, with_full_median=True)
        own = digest_of_values(named, problem.data.design)
        doubts, warnings, unsaid = recalled(fit, ("doubts", own), partial(_doubts, fit, problem))
    for text in unsaid:
        warn(text)
    with progress("Comparing", problem.progressbar) as report:
        first, second = (EstimatorStatistics(fit, problem, named, report) for _ in range(2))
        second.predicted = first.predicted
        within_chains = doubts.chains is not None
        depths = recalled(fit, ("depths", own), partial(first.of_own_rows, within_chains))
        key = own, _digest_of_other_rows(named, problem, test, labelled)
        rest = recalled(fit, ("scores", key), partial(second.of_other_rows, test, labelled))
    frame = pd.DataFrame(depths.columns | rest.columns, index=first.row_names, dtype=float)
    notes += _score_notes(problem, labelled)
    if fit.terms is None:
        notes += _deeper_notes(frame["depth"].iloc[: len(named)], fit.exact)
    else:
        notes.append(
            f"predicate_median is the small model, with {listed(fit.terms) or 'no terms'}. "
            "The other estimators use all the terms."
        )
    notes += depths.notes + rest.notes
    if problem.data.family.classifies and problem.threshold != 0.5:
        notes.append(
            f"At threshold {problem.threshold:g} every estimator follows the vote, which is "
            "not the decision of least expected cost. If the threshold stands for unequal "
            "costs, use fit.decide(rows, costs). pmd.risk(fit, costs=...) shows the saving."
        )
    aside = count_set_aside(problem.delta, len(problem.data.design))
    beside = depths.beside_median | rest.beside_median
    return Comparison(frame, beside, first.median, aside, doubts, notes + warnings, {})


def _digest_of_other_rows(
    named: Mapping[str, Hypothesis],
    problem: Problem,
    test: Design | None,
    labelled: LabelledRows | None,
) -> tuple[Any, ...]:
    """Return a key for the test rows and the labelled rows, which may be the same ones."""
    known = None if labelled is None else labelled.design
    of_test = () if test is None or test is known else digest_of_rows(test)
    of_known = () if labelled is None else digest_of_rows(*labelled)
    others = (x for x in {test: 0, known: 0} if x is not None and x is not problem.data.design)
    return test is known, of_test, of_known, *(digest_of_values(named, x) for x in others)


def compare_depths(fit: FittedModel, points: Mapping[str, Any] | None) -> pd.DataFrame:
    """Return the table of `compare` without its scores against a response."""
    return _compare_draws(median_of(fit), problem_of(fit), None, None, points, "error").as_table()


def _doubts(fit: PredicateMedian, problem: Problem) -> tuple[cautions.Doubts, list[str], list[str]]:
    """Return the reasons to distrust the draws, notes on them, and those that are new warnings."""
    data, known = problem.data, cautions.disagreeing_chains(problem)
    apart = known or cautions.disagreeing_on_parameters(data)
    effective = uncertainty.effective_draws(problem)
    slow = cautions.slow_mixing(problem, effective)
    if apart is None and slow:
        apart = cautions.disagreeing_chains(problem, on_values=True)
    # Chains that disagree have few effective draws too, and one cause is enough to name.
    slow = slow if apart is None else []
    texts = cautions.warnings_for(problem, apart, full_median(fit).depth) + slow
    # `median` has already warned of the chains in `known`, and of a low depth.
    unsaid = texts[:1] if apart is not known else slow
    if apart is not None:
        texts.append("depth_mcse counts only the noise within each chain.")
    weights = data.importance.doubt if data.importance else None
    size, slowest = data.draws[..., 0].size, effective if slow else None
    return cautions.Doubts(size, data.divergences, weights, apart, slowest), texts, unsaid


def _score_notes(problem: Problem, labelled: LabelledRows | None) -> list[str]:
    """Say which rows were scored, or why a score would be wrong."""
    family, bounds = problem.data.family, problem.data.bounds
    if labelled is None:
        return [f"Scores are left out, because the response is {bounds}."] if bounds else []
    if not family.predicts_mean:
        return [
            f"Scores are left out, because a {family.name} fit predicts {family.location}, and "
            "not the expected response."
        ]
    if not has_mean(problem.data):
        return [f"Scores are left out, because {family.why_no_mean}."]
    plain = f", and are right only if that response is not {bounds}" if bounds else ""
    return [f"Scores are on the {describe_rows(problem, labelled)}{plain}."]


def _deeper_notes(depths: pd.Series, exact: bool) -> list[str]:
    """Return a note on each estimator that is deeper than the median, the first of ``depths``."""
    why = "since the search with delta did not find the deepest model"
    if exact:
        why = (
            "which is sought only near the posterior's centre, within the span of the draws, and "
            "among hypotheses that do not sit exactly on a row's cut"
        )
    deeper = depths.index[depths > depths.iloc[0] + SHARE_TIE]
    return [f"{name} is deeper than the median, {why}." for name in deeper]


@with_progress("Comparing")
def compare(
    fit: Any,
    X_test: Any = None,
    y_test: Any = None,
    points: Mapping[str, Any] | None = None,
    *,
    offset_test: Any = None,
    **kwargs: Any,
) -> pd.DataFrame:
    """Compare the predicate median with the MAP, the mean and the marginal median.

    Parameters
    ----------
    fit : PredicateMedian, VoteMedian or trace
        A result of :func:`median`, or its first argument. A result of :func:`median_from_votes`
        is compared with the same kind of rule, fitted in the ordinary way to the vote or to ``y``.
    X_test : optional
        Other rows, in the form that :func:`median` takes. Given draws with no model and no ``X``,
        they are also the rows that the median is found on.
    y_test : array, optional
        The response on ``X_test``. Without it, scores use the model's own response, or ``y``.
    points : dict, optional
        More hypotheses by name, each as in :func:`depth`.
    offset_test : float, array or str, optional
        The offset of ``X_test``, if :func:`median` was given one for each row.
    **kwargs
        With a trace, the other arguments of :func:`median`. With a median from votes,
        ``votes_test``: the votes on ``X_test``.

    Returns
    -------
    pandas.DataFrame
        A row for each estimator; then ``vote``, the posterior's majority on each row, whose depth
        is the ceiling; and ``posterior``, which predicts with the averages that ship. Remarks
        print under the table, and are kept in ``attrs["notes"]``. The last is the verdict,
        which advises what to ship, and is also ``attrs["verdict"]``. ``attrs["ship"]`` lists
        the estimators that may be shipped. It is empty if none is deep, or if the draws cannot be
        relied on. The guide :doc:`/how-to/trust` describes each row and column.

    Warns
    -----
    UserWarning
        If chains vote differently or mix slowly, or if the median's depth is below 1/e.

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.array([[1.0], [2.0], [3.0], [-100.0]])
    >>> pmd.compare(draws, [[1.0]], family="bernoulli")["depth"].dropna().to_dict()
    {'predicate_median': 0.75, 'mean': 0.25, 'marginal_median': 0.75, 'vote': 0.75}
    """
    if isinstance(fit, VoteMedian):
        if offset_test is not None:
            raise TypeError("A median from votes has no offset. Leave offset_test= out.")
        return compare_votes(fit, X_test, y_test, points, kwargs).as_table()
    inputs = read_fit_and_test_rows(fit, X_test, y_test, offset_test, kwargs)
    return _compare_draws(*inputs, points, row_options(kwargs).new_groups).as_table()
