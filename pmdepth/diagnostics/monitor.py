"""`monitor`: a check of whether new rows differ from those that the median was found on."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.diagnostics import drift
from pmdepth.diagnostics.batch import Batch, read_batch
from pmdepth.diagnostics.findings import Finding
from pmdepth.diagnostics.outcome_drift import OutcomeChecks, check_outcomes, lacks_mean
from pmdepth.diagnostics.table import table
from pmdepth.messages import joined, listed
from pmdepth.model.base import Model, scoring_of
from pmdepth.model.profiles import CLEAR_LEAD, MAJORITY
from pmdepth.model.representative import Predictive
from pmdepth.model.rows import ErrorHandling, NewGroups, RowOptions
from pmdepth.model.scoring import Scoring
from pmdepth.progress import with_progress

#: The most inputs, and the most factors, that the table and its advice name.
INPUTS_SHOWN = 3

_SHARES = ("contested", "unfamiliar", "against_vote", "unseen_group", "blank")
_NO_ALERT = "No difference is both beyond chance and large enough to matter: keep using the model."


@with_progress("Monitoring")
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
        second. Then come the ``score`` (the linear predictor), the classes ``predicted`` and the
        factors that changed most, with the distance between their distributions in ``moved``; the
        inputs that changed most, with their ``shift`` in standard deviations; and with ``y`` the
        expected and observed ``outcome``, and the shares that are ``outside_interval`` or ``wild``.
        ``measured_on`` names the level, range or column compared, and ``alert`` marks a change
        that is beyond chance and large enough to matter. ``attrs["alert"]`` says whether there is
        any, and ``attrs["advice"]``, which is also the last note, says what to do.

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
    outcomes = OutcomeChecks([], [], [], [])
    if y is not None:
        outcomes = check_outcomes(scoring, rows, y, options)
    batch, found, alarms = _compared(scoring, predictive, rows, options)
    draws = scoring.draws
    assert draws is not None
    for name in (x for x in predictive.model.family.auxiliary if x in draws.parameters):
        _, more, more_alarms = _compared(scoring, draws.of_parameter(name), rows, options)
        found += [x._replace(name=f"{x.name}, for {name}") for x in more]
        alarms += [f"For {name}: {x[0].lower()}{x[1:]}" for x in more_alarms]
    found, alarms = found + outcomes.findings, outcomes.alarms + alarms
    frame = pd.DataFrame(found).set_index("name").rename_axis(None)
    verdict = [*alarms, *outcomes.doubts] or [_NO_ALERT]
    advice = " ".join([*verdict, *outcomes.remarks, *_remarks(batch)])
    note = _note(batch, predictive.decides, y is not None, not lacks_mean(scoring))
    result = table(
        frame, [note, advice], {"fit": ".4g", "new": ".4g", "moved": ".3f", "shift": ".3g"}
    )
    result.attrs.update(advice=advice, alert=bool(frame["alert"].any()))
    return result


def _compared(
    scoring: Scoring, predictive: Predictive, X: Any, options: RowOptions
) -> tuple[Batch, list[Finding], list[str]]:
    """Compare the rows under one linear predictor. Return the table's rows, and reasons to act."""
    model = predictive.model
    batch = read_batch(predictive, scoring.read(model.predictor, X, options)[0])
    own, new = batch.fit.shares, batch.new.shares
    alerts = {x: drift.has_risen(x, batch) for x in ("unfamiliar", "against_vote")}
    alerts["blank"] = new["blank"] > 0
    names = [x for x in _SHARES if x in new and (x in _SHARES[:3] or new[x])]
    shares = [Finding(x, own[x], new[x], np.nan, np.nan, "", alerts.get(x, False)) for x in names]
    scores = drift.score_changes(model, batch)
    levels = drift.level_changes(model, batch)[:INPUTS_SHOWN]
    shifts = drift.input_shifts(model, batch)[:INPUTS_SHOWN]
    found = [*shares, *scores, *(x._replace(name=f"{x.name}, levels") for x in levels)]
    taken = {*_SHARES, *(x.name for x in found), "outcome", "outside_interval", "wild"}
    found += [x._replace(name=x.name + " (input)" * (x.name in taken)) for x in shifts]
    changed = ([x for x in each if x.alert] for each in (shifts, scores, levels))
    return batch, found, list(_alarms(new, alerts, *changed))


def _alarms(
    shares: dict[str, float],
    alerts: dict[str, bool],
    shifts: list[Finding],
    scores: list[Finding],
    levels: list[Finding],
) -> Iterator[str]:
    """Yield a sentence for each reason to act. A change that shows in several ways gets one."""
    for each in levels:
        yield (
            f"The levels of {each.name!r} have changed their shares. It has "
            f"{100 * each.new:.3g}% of the rows at {each.measured_on}, against "
            f"{100 * each.fit:.3g}% in the fit: check how it is recorded, and that the change is "
            "expected."
        )
    moved = [x.name for x in shifts]
    if alerts["unfamiliar"]:
        yield (
            f"{shares['unfamiliar']:.0%} of the new rows are unfamiliar: check the units and the "
            f"coding of {listed(moved) if moved else 'the inputs'}; if they are right, fit the "
            "model again on rows like these."
        )
    elif unexplained := [name for name in moved if name not in [x.name for x in levels]]:
        yield (
            f"{joined(map(repr, unexplained))} moved: check the units and the coding, and that "
            "the change is expected."
        )
    elif scores:
        last = scores[-1]
        have = "are predicted to be" if last.name == "predicted" else f"have a {last.name}"
        yield (
            f"The scores have moved: {100 * last.new:.3g}% of the rows {have} {last.measured_on}, "
            f"against {100 * last.fit:.3g}% in the fit. Check the inputs, and use outcomes as y "
            "to see whether the model still holds."
        )
    elif alerts["against_vote"]:
        yield (
            f"The median is against the vote on {shares['against_vote']:.1%} of the new rows: "
            "find it again with these rows as X, which needs no labels, or use fit.decide."
        )
    if alerts["blank"]:
        yield f"{100 * shares['blank']:.3g}% of the rows could not be scored: fit.predict says why."


def _remarks(batch: Batch) -> Iterator[str]:
    """Yield what is worth knowing of the rows, but is no reason for an alert."""
    own, new = batch.fit.shares, batch.new.shares
    # New rows tend to be more contested than those that the posterior has seen.
    if drift.has_risen("contested", batch):
        yield (
            f"{new['contested']:.0%} of the new rows are contested: see fit.predictive before "
            "acting on them, and label some for the next fit."
        )
    if new["unseen_group"] > own["unseen_group"]:
        yield (
            f"{100 * new['unseen_group']:.3g}% of the new rows are in unseen groups: check their "
            "labels, and include them in the next fit."
        )


def _note(batch: Batch, decides: bool, has_outcomes: bool, has_mean: bool) -> str:
    """Say how to read the table."""
    note = f"The fit has {batch.fit.n_rows:,} rows, and {batch.new.n_rows:,} new ones were scored."
    if batch.groupings:
        each = joined(f"{len(x.groups.sizes):,} of {x.name!r}" for x in batch.groupings)
        note += f" The tests allow for their groups: {each}."
    if decides:
        note += (
            f" A row is contested if no class has {MAJORITY:.0%} of the vote, and against the vote "
            f"if another class leads the median's by more than {CLEAR_LEAD:g}."
        )
    if has_outcomes and not has_mean:
        note += (
            " The response has no mean. For an outcome, fit is the average location, and new is "
            "the average outcome after winsorising the residuals."
        )
    elif has_outcomes:
        note += " For an outcome, fit is the expected mean and new is the observed one."
    return note
