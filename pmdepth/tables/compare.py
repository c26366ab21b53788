"""`compare`: a row for each estimator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.blocks import Report
from pmdepth.core.classes import class_depths, disagreements, outvoted
from pmdepth.core.depth import rows_against_vote, set_aside, summarise_depths
from pmdepth.core.draws import SHARE_TIE
from pmdepth.fit.cautions import disagreeing_chains, slow_mixing, worded
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import linear_model_at
from pmdepth.inputs.designs import Design
from pmdepth.inputs.model_data import LabelledRows
from pmdepth.progress import progress
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.messages import warn
from pmdepth.tables import scores, uncertainty
from pmdepth.tables.estimators import estimators, map_is_flagged
from pmdepth.tables.table import aside_note, table
from pmdepth.tables.verdict import Doubts, verdict, weights_doubt
from pmdepth.tables.votes import compare_votes, require_finished
from pmdepth.votes.result import VoteMedian

_FORMATS = {
    **dict.fromkeys(["depth", "depth_mcse", "depth_heldout", "depth_class"], ".4f"),
    **dict.fromkeys(["differs", "differs_test"], ".0f"),
    **dict.fromkeys(["error", "log_loss", "log_loss_calibrated"], ".4f"),
    "rmse": ".4g",
}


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
        is set beside the ordinary fits of its own class.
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
        is the ceiling; and ``posterior``, which predicts with the posterior predictive. Remarks
        print under the table, and are kept in ``attrs["notes"]``. The last is the verdict on
        whether the median matters, which is also ``attrs["verdict"]``. The columns are:

        - ``depth``: on the rows that the median was found on.
        - ``depth_mcse``: its Monte Carlo error, allowing for autocorrelation, weights and the bias
          of a minimum over rows. It is blank with fewer than 20 draws.
        - ``depth_heldout``: the depth on one half of every chain, of the estimator as fitted to
          the other half. Compare it between estimators, not with ``depth``: fewer draws lower it.
        - ``depth_class``: with three classes or more, the least share of the draws that predict
          the estimator's class on a row.
        - ``differs``, ``differs_test``: rows of that sample, and of ``X_test``, that are decided
          against the vote.
        - ``error``, ``log_loss`` and ``log_loss_calibrated``, or ``rmse``. For the calibrated loss
          every estimator gets a temperature of its own.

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
        votes_test = kwargs.pop("votes_test", None)
        require_finished(kwargs)
        return compare_votes(fit, X_test, y_test, points, votes_test=votes_test)
    fit, problem, test, labelled = scores.read_scoring(fit, X_test, y_test, offset_test, kwargs)
    named, notes = estimators(problem, fit.vector, points)
    apart = disagreeing_chains(problem)
    cautions = worded(problem, apart, fit.depth)
    effective = uncertainty.effective_draws(problem)
    # Chains that disagree have few effective draws too, and one cause is enough to name.
    slow = slow_mixing(problem, effective) if apart is None else []
    cautions += slow
    # A result that carries a caution in its notes has warned of it already.
    for caution in cautions:
        if caution not in fit.notes:
            warn(caution)
    if apart is not None:
        cautions.append("depth_mcse counts only the noise within each chain.")

    with progress("Comparing", problem.progressbar) as report:
        sheet = _Sheet(problem, named, report)
        sheet.add_depths(within_chains=apart is not None, exact=fit.exact)
        if problem.predicates == "decision" and test is not None:
            sheet.add_test_differences(test)
        if labelled is not None:
            sheet.add_scores(labelled)
            notes.append(f"Scores are on the {scores.described(problem, labelled)}.")
    frame = pd.DataFrame([*sheet.cells.values()], index=[*sheet.cells], dtype=float)
    frame = frame[[column for column in _FORMATS if column in frame]]
    doubts = Doubts(
        weights=weights_doubt(problem.data.notes),
        chains=None if apart is None else apart.chains,
        effective_draws=effective if slow else None,
        flagged_map="map" in named and map_is_flagged(problem),
    )
    conclusion = verdict(frame.iloc[: len(named)].assign(**sheet.against_median), doubts)
    result = table(frame, [*notes, *sheet.notes, *cautions, conclusion], dict(_FORMATS))
    result.attrs["verdict"] = conclusion
    return result


class _Sheet:
    """The cells of the table, and the passes over rows that several of its columns share."""

    def __init__(self, problem: Problem, named: dict[str, Array], report: Report) -> None:
        self.problem, self.named, self.report = problem, named, report
        self.points = np.array(list(named.values()))
        self.voters = scores.Voters.of(problem)
        self.cells: dict[str, dict[str, float]] = {x: {} for x in (*named, "vote", "posterior")}
        self.notes: list[str] = []
        #: What the verdict needs to know of each estimator beside the median.
        self.against_median: dict[str, Array] = {}
        self._predicted: dict[Design, tuple[Array, Array]] = {}

    def add_depths(self, within_chains: bool, exact: bool) -> None:
        problem, design = self.problem, self.problem.data.design
        blocks, aside = problem.blocks(self.report), set_aside(problem.delta, len(design))
        keep = uncertainty.near_binding(problem)
        surveyed = summarise_depths(
            problem.posterior, blocks, problem.kind, self.points, aside, keep
        )
        self._fill("depth", surveyed.depths)
        self.notes += aside_note(aside)
        for name, depth in zip(self.named, surveyed.depths, strict=False):
            if depth > surveyed.depths[0] + SHARE_TIE:
                self.notes.append(
                    f"{name} is deeper than the median, which is sought only within the span of "
                    "the draws and among hypotheses that do not sit exactly on a row's cut."
                    if exact
                    else f"{name} is deeper than the median, whose search with delta stopped early."
                )

        blank = np.full(len(self.points), np.nan)
        noise = uncertainty.noise_of(problem, within_chains)
        errors = blank
        if noise is not None:
            replicates = uncertainty.replicate_errors(problem, noise, self.points, surveyed)
            errors = noise.size_of(replicates)
            self.against_median["lead_error"] = noise.size_of(replicates[:-1] - replicates[0])
        heldout = uncertainty.heldout_depths(problem, self.named, self.report)
        self._fill("depth_mcse", errors)
        self._fill("depth_heldout", blank if heldout is None else heldout)

        if problem.data.classes is not None and len(problem.data.classes) > 2:
            decoder = self.voters.decoder(problem.predicates)
            self._fill(
                "depth_class", class_depths(problem.posterior, blocks, decoder, self.points, aside)
            )
        if problem.predicates == "decision":
            self._add_differences("differs", design, surveyed.differs)
            unlike = disagreements(problem.posterior, blocks, self.voters.decoder(), self.points)
            self.against_median["rows_unlike"] = unlike

    def add_test_differences(self, test: Design) -> None:
        blocks = self.problem.blocks(self.report, test)
        counts = rows_against_vote(self.problem.posterior, blocks, self.points)
        self._add_differences("differs_test", test, [*counts, 0])
        unlike = disagreements(self.problem.posterior, blocks, self.voters.decoder(), self.points)
        self.against_median["test_rows_unlike"] = unlike

    def add_scores(self, labelled: LabelledRows) -> None:
        problem = self.problem
        rules = {name: linear_model_at(problem, point) for name, point in self.named.items()}
        voting = problem.data.family.classifies and problem.predicates == "decision"
        voters = self.voters if voting else None
        for name, cells in scores.rule_scores(rules, voters, labelled).items():
            self.cells[name] |= cells
        which, mean = self._predict(labelled.design)
        outcomes = labelled.take(which).outcomes
        self.cells["posterior"] |= scores.posterior_scores(problem, mean, outcomes)

    def _add_differences(self, column: str, design: Design, counts: Any) -> None:
        self._fill(column, counts)
        family = self.problem.data.family
        if family.classifies:
            which, mean = self._predict(design)
            decided = family.decide_by_proba(mean, self.problem.threshold)
            against = outvoted(family, decided, self.voters.majorities(design.take(which)))
            self.cells["posterior"][column] = round(against.mean() * len(design))

    def _fill(self, column: str, values: Any) -> None:
        for name, value in zip(self.cells, values, strict=False):
            self.cells[name][column] = value

    def _predict(self, design: Design) -> tuple[Array, Array]:
        if design not in self._predicted:
            self._predicted[design] = scores.posterior_predictive(self.problem, design)
            if (used := len(self._predicted[design][0])) < len(design):
                self.notes.append(
                    f"The posterior's row is estimated from {used:,} of the {len(design):,} rows, "
                    "picked at random."
                )
        return self._predicted[design]
