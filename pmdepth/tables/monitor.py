"""`monitor`: new rows beside those that the median was found on."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pmdepth.messages import joined, listed
from pmdepth.model.linear_model import LinearModel
from pmdepth.model.profiles import (
    CLEAR_LEAD,
    MAJORITY,
    InputShift,
    has_moved,
    has_risen,
    input_shifts,
    profile_of,
)
from pmdepth.model.representative import RowProfile
from pmdepth.model.rows import ErrorHandling, NewGroups, RowOptions
from pmdepth.tables.table import table

#: The inputs that the table lists.
INPUTS_SHOWN = 3

_SHARES = ("contested", "unfamiliar", "against_vote", "unseen_group", "blank")


def monitor(
    fit: LinearModel,
    rows: Any,
    *,
    offset: Any = None,
    new_groups: NewGroups = "error",
    errors: ErrorHandling = "raise",
) -> pd.DataFrame:
    """Set new rows beside those of the fit, and say whether the model still serves.

    It needs no labels and no trace, so it works on a loaded fit. It cannot see a change in how the
    response depends on the inputs: only labels show that.

    Parameters
    ----------
    fit : LinearModel
    rows, offset, new_groups, errors
        As for `LinearModel.predict`.

    Returns
    -------
    pandas.DataFrame
        The columns ``fit`` and ``new`` hold the shares of the rows that are ``contested``,
        ``unfamiliar``, and decided by the median ``against_vote``; a regression has only the
        second. Then come the inputs that moved most, with the means of the design column
        ``measured_on`` and the ``shift`` in standard deviations. The last note says what to do,
        and is also ``attrs["advice"]``.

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
    if not isinstance(fit, LinearModel):
        raise TypeError(f"Expected a result of pmd.median or pmd.load; got {type(fit).__name__}.")
    options, predictive = RowOptions(offset, new_groups, errors), fit._predictive
    own = predictive.draws.profile
    new = profile_of(predictive, fit._read(predictive.model, rows, options)[0])
    assert own is not None
    shifts = input_shifts(predictive.model, own, new)

    names = [x for x in _SHARES if x in new.shares and (x in _SHARES[:3] or new.shares[x])]
    cells: list[Any] = [(own.shares[name], new.shares[name], np.nan, "") for name in names]
    for shift in shifts[:INPUTS_SHOWN]:
        names.append(f"{shift.name} (input)" if shift.name in _SHARES else shift.name)
        cells.append((shift.fit, shift.new, shift.shift, shift.column))
    frame = pd.DataFrame(cells, index=names, columns=["fit", "new", "shift", "measured_on"])
    note = f"The fit has {own.n_rows:,} rows, and {new.n_rows:,} new ones were scored."
    if predictive.decides:
        note += (
            f" A row is contested if no class has {MAJORITY:.0%} of the vote, and against the vote "
            f"if another class leads the median's by more than {CLEAR_LEAD:g}."
        )
    advice = _advice(own, new, shifts)
    result = table(frame, [note, advice])
    result.attrs["advice"] = advice
    return result


def _advice(own: RowProfile, new: RowProfile, shifts: list[InputShift]) -> str:
    moved = [shift.name for shift in shifts if has_moved(shift, own, new)][:INPUTS_SHOWN]
    if has_risen("unfamiliar", own, new):
        suspects = listed(moved) if moved else "the inputs"
        cause = f"check the units and the coding of {suspects}; if they are right, "
        return (
            f"{new.shares['unfamiliar']:.0%} of the new rows are unfamiliar: "
            f"{cause if moved or not new.shares['unseen_group'] else ''}fit the model again on "
            "rows like these."
        )
    if moved:
        return (
            f"{joined(map(repr, moved))} moved, though the rows are not unfamiliar: "
            "check the units and the coding, and that the change is expected."
        )
    if has_risen("against_vote", own, new):
        return (
            f"The median leaves the vote on {new.shares['against_vote']:.1%} of the new rows: find "
            "it again with these rows as X, which needs no labels, or use decide."
        )
    if has_risen("contested", own, new):
        return (
            f"{new.shares['contested']:.0%} of the new rows are contested: read predictive before "
            "acting on them, and label some for the next fit."
        )
    if new.shares["blank"]:
        return f"{new.shares['blank']:.1%} of the rows could not be scored: mend those."
    return "The new rows look like those of the fit: keep using the model."
