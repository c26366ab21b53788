"""`monitor`: a check of whether new rows differ from those that the median was found on."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.diagnostics import drift
from pmdepth.diagnostics.table import table
from pmdepth.messages import joined, listed
from pmdepth.model.base import Model, scoring_of
from pmdepth.model.labels import without_labels
from pmdepth.model.outcomes import read_class_counts, read_outcomes
from pmdepth.model.predictive import Interval, table_of_totals
from pmdepth.model.profiles import CLEAR_LEAD, MAJORITY, profile_of
from pmdepth.model.representative import Predictive, RowProfile
from pmdepth.model.rows import ErrorHandling, NewGroups, RowOptions
from pmdepth.model.scoring import Scoring
from pmdepth.model.table import as_table, has_row_labels

#: The most inputs, and the most factors, that the table and its advice name.
INPUTS_SHOWN = 3

_SHARES = ("contested", "unfamiliar", "against_vote", "unseen_group", "blank")


def monitor(
    fit: Model,
    rows: Any,
    y: Any = None,
    *,
    offset: Any = None,
    new_groups: NewGroups = "error",
    errors: ErrorHandling = "raise",
) -> pd.DataFrame:
    """Compare new rows with those of the fit, and say whether the model can still be used.

    It needs no trace, so it works on a loaded model. Only with ``y`` can it see a change in how the
    response depends on the inputs.

    Parameters
    ----------
    fit : PredicateMedian or LinearModel
    rows, offset, new_groups, errors
        As for `LinearModel.predict`.
    y : array, optional
        The rows' outcomes. Binomial counts are the two columns successes and trials.

    Returns
    -------
    pandas.DataFrame
        The columns ``fit`` and ``new`` hold the shares of the rows that are ``contested``,
        ``unfamiliar``, and decided by the median ``against_vote``; a regression has only the
        second. Then come the ``score`` (the linear predictor) and the factors that changed most,
        with the distance between their distributions in ``moved``; the inputs that changed most,
        with their ``shift`` in standard deviations; and with ``y`` the expected and observed
        ``outcome``. ``attrs["alert"]`` says whether to act, and ``attrs["advice"]``, which is also
        the last note, says what to do. ``measured_on`` names the level, range or column compared.

    Examples
    --------
    >>> import numpy as np, pandas as pd, pmdepth as pmd
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(5, 1, size=(200, 2)), columns=["dose", "age"])
    >>> fit = pmd.median(rng.normal([1, -1], 0.1, size=(400, 2)), X, family="bernoulli")
    >>> table = pmd.monitor(fit, X.assign(dose=1000 * X["dose"]))
    >>> float(table.loc["unfamiliar", "new"]), table["shift"].idxmax()
    (1.0, 'dose')
    """
    if not isinstance(fit, Model):
        raise TypeError(f"Expected a result of pmd.median or pmd.load; got {type(fit).__name__}.")
    options, scoring = RowOptions(offset, new_groups, errors), scoring_of(fit)
    predictive = scoring.predictive
    outcomes = [] if y is None else _outcomes(scoring, rows, y, options)
    own, new, cells, alarms = _compared(scoring, predictive, rows, options)
    draws = scoring.draws
    assert draws is not None
    for name in (x for x in predictive.model.family.auxiliary if x in draws.parameters):
        *_, more_cells, more_alarms = _compared(scoring, draws.of_parameter(name), rows, options)
        cells |= {f"{row}, for {name}": x for row, x in more_cells.items()}
        alarms += [f"For {name}: {x[0].lower()}{x[1:]}" for x in more_alarms]
    cells = {f"{x} (input)" if x.partition(",")[0] == "outcome" else x: y for x, y in cells.items()}
    cells |= {x.name: (x.expected, x.observed, np.nan, np.nan, x.part) for x in outcomes}
    if missed := [x for x in outcomes if x.alarms]:
        worst = max(missed, key=lambda x: abs(x.z_score))
        alarms.insert(
            0,
            f"The outcomes are not those expected: for {worst.name!r} their mean is off by "
            f"{worst.observed - worst.expected:+.3g}. Fit the model again on recent rows.",
        )
    columns = ["fit", "new", "moved", "shift", "measured_on"]
    frame = pd.DataFrame(list(cells.values()), index=list(cells), columns=columns)
    note = f"The fit has {own.n_rows:,} rows, and {new.n_rows:,} new ones were scored."
    if predictive.decides:
        note += (
            f" A row is contested if no class has {MAJORITY:.0%} of the vote, and against the vote "
            f"if another class leads the median's by more than {CLEAR_LEAD:g}."
        )
    if outcomes and not draws.has_mean:
        note += (
            " The response has no mean. For an outcome, fit is the average location, and new is "
            "the average outcome after winsorising the residuals."
        )
    elif outcomes:
        note += " For an outcome, fit is the expected mean and new is the observed one."
    advice = " ".join(alarms) or "The new rows look like those of the fit: keep using the model."
    # This raises no alert: new rows tend to be more contested than those the posterior has seen.
    if drift.has_risen("contested", own, new):
        advice += (
            f" {new.shares['contested']:.0%} of the new rows are contested: see fit.predictive "
            "before acting on them, and label some for the next fit."
        )
    result = table(
        frame, [note, advice], {"fit": ".4g", "new": ".4g", "moved": ".3f", "shift": ".3g"}
    )
    result.attrs.update(advice=advice, alert=bool(alarms))
    return result


def _compared(
    scoring: Scoring, predictive: Predictive, X: Any, options: RowOptions
) -> tuple[RowProfile, RowProfile, dict[str, Any], list[str]]:
    """Compare the rows under one linear predictor of the model.

    Return the summaries of the fit's rows and the new ones, the table's rows, and reasons to act.
    """
    model, own = predictive.model, predictive.draws.profile
    assert own is not None
    new = profile_of(predictive, scoring.read(model.predictor, X, options)[0], own.edges)
    scores = list(drift.score_movements(model, own, new))
    levels = drift.level_movements(model, own, new)
    shifts = drift.input_shifts(model, own, new)
    names = [x for x in _SHARES if x in new.shares and (x in _SHARES[:3] or new.shares[x])]
    cells: dict[str, Any] = {x: (own.shares[x], new.shares[x], np.nan, np.nan, "") for x in names}
    for x in (*scores, *levels[:INPUTS_SHOWN]):
        cells[x.name + ", levels" * (x not in scores)] = x.fit, x.new, x.moved, np.nan, x.part
    for shift in shifts[:INPUTS_SHOWN]:
        name = shift.name + " (input)" * (shift.name in (*_SHARES, *cells))
        cells[name] = shift.fit, shift.new, np.nan, shift.shift, shift.column
    return own, new, cells, list(_alarms(own, new, shifts, scores, levels))


def _outcomes(scoring: Scoring, X: Any, y: Any, options: RowOptions) -> list[drift.Outcomes]:
    predictive, classes = scoring.of_mean, scoring.scorer.classes
    if predictive.draws.bounds:
        raise ValueError(
            f"The response is {predictive.draws.bounds}, so its outcomes cannot be set beside the "
            "model's means. Leave y out."
        )
    rows = scoring.read(predictive.model.predictor, X, options)[0]
    y = y if X is None or has_row_labels(as_table(X)) else without_labels(y)

    def plausible(marked: Array, total: float) -> bool:
        if classes is not None or not predictive.draws.has_mean:
            return False
        try:
            simulating = scoring.of_response
            own = scoring.read(simulating.model.predictor, X, options)[0]
            totals = table_of_totals(
                simulating, own, pd.Series(marked), Interval(0.999, True, simulating)
            )
        except ValueError:  # The distribution of an observation is not known.
            return False
        low, high = totals.filter(like="eti").loc[True]
        return bool(low <= total <= high)

    counts = predictive.model.family.definition.counts_classes
    read = read_class_counts if counts and classes is not None else read_outcomes
    return drift.outcome_checks(predictive, rows, read(y, rows.index, classes), plausible)  # type: ignore[arg-type]


def _alarms(
    own: RowProfile,
    new: RowProfile,
    shifts: list[drift.InputShift],
    scores: list[drift.Movement],
    levels: list[drift.Movement],
) -> Iterator[str]:
    """Yield a sentence for each reason to act. A change that shows in several ways gets one."""
    changed = [x for x in levels if x.alarms][:INPUTS_SHOWN]
    for each in changed:
        yield (
            f"The levels of {each.name!r} have changed their shares by {each.moved:.0%}. It has "
            f"{100 * each.new:.3g}% of the rows at {each.part}, against {100 * each.fit:.3g}% in "
            "the fit: check how it is recorded, and that the change is expected."
        )
    moved = [shift.name for shift in shifts if drift.has_moved(shift, own, new)][:INPUTS_SHOWN]
    unexplained = [name for name in moved if name not in [x.name for x in changed]]
    if drift.has_risen("unfamiliar", own, new):
        suspects = listed(moved) if moved else "the inputs"
        cause = f"check the units and the coding of {suspects}; if they are right, "
        yield (
            f"{new.shares['unfamiliar']:.0%} of the new rows are unfamiliar: "
            f"{cause if moved or not new.shares['unseen_group'] else ''}fit the model again on "
            "rows like these."
        )
    elif unexplained:
        yield (
            f"{joined(map(repr, unexplained))} moved, though the rows are not unfamiliar: "
            "check the units and the coding, and that the change is expected."
        )
    elif drifted := next((x for x in scores if x.alarms), None):
        yield (
            f"The scores have moved: {drifted.new:.0%} of the rows have a {drifted.name} "
            f"{drifted.part}, against {drifted.fit:.0%} in the fit. Check the inputs, and pass "
            "outcomes as y to see whether the model still holds."
        )
    elif drift.has_risen("against_vote", own, new):
        yield (
            f"The median is against the vote on {new.shares['against_vote']:.1%} of the new rows: "
            "find it again with these rows as X, which needs no labels, or use fit.decide."
        )
    if new.shares["blank"]:
        yield f"{new.shares['blank']:.1%} of the rows could not be scored: fit.predict says why."
