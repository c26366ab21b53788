"""A DataFrame that prints its notes, and the registry of its columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from pmdepth.display import as_html, as_text
from pmdepth.messages import listed


class Column(NamedTuple):
    """The format of a column's numbers, as `format` takes it, and its meaning in one line."""

    format: str
    meaning: str


#: Every column with a fixed name. `compare` shows its columns in this order.
COLUMNS = {
    # compare and risk
    "depth": Column(
        ".4f", "The share of the draws that agrees with the estimator on its worst row."
    ),
    "depth_mcse": Column(".4f", "The Monte Carlo standard error of depth."),
    "depth_heldout": Column(
        ".4f", "The depth under half of the draws, when fitted to the other half."
    ),
    "depth_value": Column(".4f", "The depth at every threshold at once, and not only the fit's."),
    "depth_class": Column(
        ".4f", "The least share of the draws that predicts the same class on a row."
    ),
    "differs": Column(".0f", "The number of the fit's rows that are decided against the vote."),
    "risk": Column(".4f", "The expected cost of a decision, under the posterior predictive."),
    "excess_risk": Column(".4f", "The risk, less that of the best decision on each row."),
    "plugin_bound": Column(
        ".4f", "An upper bound on excess_risk, from the estimator's probabilities."
    ),
    "observed_risk": Column(".4f", "The mean cost of a decision, against the observed response."),
    "depth_test": Column(".4f", "The depth on the test rows."),
    "differs_test": Column(".0f", "The number of test rows that are decided against the vote."),
    "excess_risk_test": Column(".4f", "The excess risk on the test rows."),
    "error": Column(".4f", "The share of the observed classes that is predicted wrongly."),
    "log_loss": Column(".4f", "The mean negative log probability of the observed class."),
    "rmse": Column(".4g", "The root mean squared error of the predicted mean."),
    # risk, with pointwise=True
    "bayes": Column("", "The class that has the least expected cost on the row."),
    "bayes_risk": Column(".4f", "The expected cost of that class."),
    # contested
    "predicted": Column(".4g", "The median's prediction for the row."),
    "contested": Column("", "Whether the row's majority is smaller than the one asked for."),
    "binds": Column("", "Whether the median's share on the row equals its depth."),
    "set_aside": Column("", "Whether the median's depth leaves the row out."),
    # monitor
    "fit": Column(".4g", "The share, or the mean, among the rows that the median was found on."),
    "new": Column(".4g", "The same among the new rows."),
    "moved": Column(".3f", "The share of the rows that would have to move for the two to agree."),
    "shift": Column(".3g", "How far the input has moved, in the fit's standard deviations."),
    "measured_on": Column("", "The design column, level, range or rows that the figures are of."),
    # guarantees
    "theorem": Column("", "The number of the theorem in Gilad-Bachrach and Burges (2013)."),
    "bound": Column(".4f", "The value of the bound."),
    "observed": Column(".4f", "The observed error, to set beside the bound."),
    "status": Column("", "Whether the bound is informative, or why it is not."),
    "assumes": Column("", "What the bound assumes."),
    # sample_size
    "have": Column(",", "The size of the present sample."),
    "for_depth": Column(",", "The size that counts every depth to the wanted accuracy."),
    "for_median": Column(",", "The size that brings the median that near the greatest depth."),
    # summary
    "r_hat": Column(".2f", "ArviZ's R-hat, which is near 1 if the chains agree."),
    "mcse_mean": Column(".2g", "The Monte Carlo standard error of the mean."),
    "mcse_sd": Column(".2g", "The Monte Carlo standard error of the standard deviation."),
}

# A column that is named after an estimator holds one of these, and its table says which.
COEFFICIENT = Column(".3g", "The estimator's value of the coefficient.")
AGREEING_SHARE = Column(".4f", "The share of the draws that agrees with the estimator on the row.")
PREDICTED_CLASS = Column("", "The class that the estimator predicts for the row.")


def arviz_columns(names: Iterable[Any]) -> dict[str, Column]:
    """Describe the columns that ArviZ names, unless they are registered."""
    return {
        name: Column(".0f" if name.startswith("ess") else ".3g", "As in arviz.summary.")
        for name in names
        if name not in COLUMNS
    }


def formats(names: Iterable[Any], general: Mapping[str, Column]) -> dict[str, str]:
    """Return the format of each column that has one, and refuse a column that is not described."""
    known, names = {**COLUMNS, **general}, list(names)
    if missing := [name for name in names if name not in known]:
        raise KeyError(f"Add the columns {listed(missing)} to pmdepth.diagnostics.table.COLUMNS.")
    return {name: known[name].format for name in names if known[name].format}


def in_order(names: Iterable[str]) -> list[str]:
    """Sort columns as the registry has them. Any others come last, for `formats` to refuse."""
    places = {name: at for at, name in enumerate(COLUMNS)}
    return sorted(names, key=lambda name: places.get(name, len(places)))


class Table(pd.DataFrame):
    """A DataFrame that is rounded for display only, and ends with ``attrs["notes"]``.

    Whatever is derived from it is a plain DataFrame.
    """

    def __repr__(self) -> str:
        notes = self.attrs.get("notes", ())
        return as_text((), shown(self), notes, pd.get_option("display.max_rows"))

    def _repr_html_(self) -> str:
        notes = self.attrs.get("notes", ())
        return as_html((), shown(self), notes, pd.get_option("display.max_rows"))


def shown(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a table's cells as text, each in the format of its column."""
    specs = frame.attrs.get("formats", {})
    return pd.DataFrame(frame).apply(
        lambda column: [_text(cell, specs.get(column.name, "")) for cell in column]
    )


def table(
    frame: pd.DataFrame,
    notes: Iterable[str],
    general: Mapping[str, Column] | None = None,
    formatted: bool = True,
) -> Table:
    """Attach notes to a frame, and the format of each column's numbers.

    Every column must be in the registry or in ``general``, which describes those that are named
    after estimators or by ArviZ. With ``formatted=False`` numbers are shown as they are.
    """
    result, of_columns = Table(frame), formats(frame.columns, general or {})
    result.attrs.update(notes=list(dict.fromkeys(notes)), formats=of_columns if formatted else {})
    return result


def aside_note(count: int) -> list[str]:
    """Return a note on the rows that the depths leave out, if there are any."""
    rows = "row" if count == 1 else f"{count:,} rows"
    return [f"depth sets aside each estimator's own worst {rows}."] if count else []


def _text(cell: Any, spec: str) -> str:
    if isinstance(cell, str) or not pd.api.types.is_scalar(cell):
        return str(cell)
    return "" if pd.isna(cell) else format(cell, spec)


class Comparison(NamedTuple):
    """The contents of `compare`'s table, before its columns are ordered and formatted."""

    frame: pd.DataFrame
    notes: list[str]
    attrs: dict[str, Any]
