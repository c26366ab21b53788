"""`compare`: a row for each estimator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.adapters.designs import Design
from pmdepth.adapters.record import Labelled
from pmdepth.core.agreement import Agreement, agreement
from pmdepth.core.cloud import SHARE_TIE
from pmdepth.core.depth import insensitive
from pmdepth.core.rows import Array
from pmdepth.progress import progress
from pmdepth.results.fit import PredicateMedian, rule_of
from pmdepth.results.median import as_fit
from pmdepth.results.problem import Problem
from pmdepth.tables import scores
from pmdepth.tables.estimators import estimators
from pmdepth.tables.table import table

_FORMATS = {"depth": ".4f", "error": ".4f", "log_loss": ".4f", "log_loss_calibrated": ".4f"}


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
    fit : PredicateMedian or trace
        A result of :func:`median`, or its first argument.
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
        With a trace, the other arguments of :func:`median`.

    Returns
    -------
    pandas.DataFrame
        A row for each estimator; then ``vote``, the posterior's majority on each row, whose depth
        is the ceiling; and ``posterior``, which predicts with the posterior predictive. Remarks
        print under the table, and are kept in ``attrs["notes"]``. The columns are:

        - ``depth``: on the rows that the median was found on.
        - ``differs``, ``differs_test``: rows of that sample, and of ``X_test``, that are decided
          against the vote.
        - ``error``, ``log_loss`` and ``log_loss_calibrated``, or ``rmse``. For the calibrated loss
          every estimator gets a temperature of its own.

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.array([[1.0], [2.0], [3.0], [-100.0]])
    >>> pmd.compare(draws, [[1.0]], family="bernoulli")["depth"].dropna().to_dict()
    {'predicate_median': 0.75, 'mean': 0.25, 'marginal_median': 0.75, 'vote': 0.75}
    """
    if not isinstance(fit, PredicateMedian) and "family" in kwargs and kwargs.get("X") is None:
        kwargs["X"], X_test = X_test, None
        kwargs["y"], y_test = kwargs.get("y") if y_test is None else y_test, None
    if X_test is None and (y_test is not None or offset_test is not None):
        raise ValueError("y_test and offset_test describe the rows X_test. Pass those too.")
    fit, problem = as_fit(fit, kwargs)
    record = problem.record
    test = None if X_test is None else record.read_rows(X_test, offset_test)
    labelled = record.labelled
    if test is not None and y_test is not None:
        labelled = record.label(test, y_test, X_test, "y_test")
    named, notes = estimators(problem, fit.vector, points)

    sheet = _Sheet(problem, named)
    sheet.add_depths()
    if problem.predicates == "decision":
        sheet.add_differences("differs", record.design)
        if test is not None:
            sheet.add_differences("differs_test", test)
    if labelled is not None:
        sheet.add_scores(labelled)
        own = labelled is record.labelled
        where = "rows whose response came with the fit" if own else "test rows"
        notes.append(f"Scores are on the {len(labelled.design):,} {where}.")
    frame = pd.DataFrame.from_dict(sheet.cells, orient="index")
    formats = _FORMATS | {"differs": ".0f", "differs_test": ".0f", "rmse": ".4g"}
    return table(frame, [*notes, *sheet.notes], formats)


class _Sheet:
    """The cells of the table, and the passes over rows that several of its columns share."""

    def __init__(self, problem: Problem, points: dict[str, Array]) -> None:
        self.problem, self.points = problem, points
        self.cells: dict[str, dict[str, float]] = {x: {} for x in (*points, "vote", "posterior")}
        self.notes: list[str] = []
        self._counted: dict[Design, Agreement] = {}
        self._predicted: dict[Design, tuple[Array, Array]] = {}

    def add_depths(self) -> None:
        counted = self._count(self.problem.record.design)
        depths = insensitive(np.vstack([counted.depths, counted.ceiling]), self.problem.delta)
        self._fill("depth", depths)
        for name, depth in zip(self.points, depths, strict=False):
            if depth > depths[0] + SHARE_TIE:
                self.notes.append(
                    f"{name} is deeper than the median, which is sought only within the span of "
                    "the draws and among hypotheses that do not sit exactly on a row's cut."
                )

    def add_differences(self, column: str, design: Design) -> None:
        counted, family = self._count(design), self.problem.record.family
        self._fill(column, [*counted.differs.sum(axis=1), 0])
        if family.classifies and counted.votes is not None:
            which, mean = self._predict(design)
            decided = family.decide_by_proba(mean, self.problem.threshold)
            against = family.outvoted(decided, counted.votes[which])
            self.cells["posterior"][column] = round(against.mean() * len(design))

    def add_scores(self, labelled: Labelled) -> None:
        problem, (design, outcomes) = self.problem, labelled
        for name, point in self.points.items():
            self.cells[name] |= scores.rule_scores(rule_of(problem, point), design, outcomes)
        family = problem.record.family
        if family.classifies and (votes := self._count(design).votes) is not None:
            self.cells["vote"]["error"] = scores.error(family.elect(votes), outcomes)
        which, mean = self._predict(design)
        self.cells["posterior"] |= scores.posterior_scores(problem, mean, outcomes[which])

    def _fill(self, column: str, values: Any) -> None:
        for name, value in zip(self.cells, values, strict=False):
            self.cells[name][column] = value

    def _count(self, design: Design) -> Agreement:
        if design not in self._counted:
            problem, points = self.problem, np.array(list(self.points.values()))
            with progress("Comparing", problem.progressbar) as report:
                blocks = problem.blocks(report, design)
                self._counted[design] = agreement(problem.cloud, blocks, problem.kind, points)
        return self._counted[design]

    def _predict(self, design: Design) -> tuple[Array, Array]:
        if design not in self._predicted:
            self._predicted[design] = scores.posterior_predictive(self.problem, design)
            if (used := len(self._predicted[design][0])) < len(design):
                self.notes.append(
                    f"The posterior's row is estimated from {used:,} of the {len(design):,} rows, "
                    "picked at random."
                )
        return self._predicted[design]
