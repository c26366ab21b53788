"""A DataFrame that prints its notes, and the columns of `compare`."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from pmdepth.display import as_html, as_text


class Column(NamedTuple):
    """The format of a column's numbers, as `format` takes it, and how a report describes it."""

    format: str
    title: str
    meaning: str


#: The columns of `compare`, in the order in which it shows them.
COLUMNS = {
    "depth": Column(".4f", "Depth", "The share of the draws that agrees with it on its worst row."),
    "depth_mcse": Column(".4f", "Error of depth", "The Monte Carlo standard error of depth."),
    "depth_heldout": Column(
        ".4f", "Held-out depth", "The depth under half of the draws, when fitted to the rest."
    ),
    "depth_value": Column(
        ".4f", "Depth of values", "The depth at every threshold at once, and not only the fit's."
    ),
    "depth_class": Column(
        ".4f", "Depth of classes", "The least share of the draws that predicts its class on a row."
    ),
    "differs": Column(
        ".0f",
        "Rows against the vote",
        "The number of the fit's rows that are decided against the vote.",
    ),
    "excess_risk": Column(
        ".4f", "Excess risk", "How much more often than the vote it differs from a draw."
    ),
    "depth_test": Column(".4f", "Test depth", "The depth on the test rows."),
    "differs_test": Column(
        ".0f",
        "Test rows against the vote",
        "The number of test rows that are decided against the vote.",
    ),
    "excess_risk_test": Column(".4f", "Test excess risk", "The excess risk on the test rows."),
    "error": Column(
        ".4f", "Error rate", "The share of the observed classes that is predicted wrongly."
    ),
    "log_loss": Column(
        ".4f", "Log loss", "The mean negative log probability of the observed class."
    ),
    "rmse": Column(".4g", "Typical error", "The root mean squared error of the predicted mean."),
}


class Table(pd.DataFrame):
    """A DataFrame that is rounded for display only, and ends with ``attrs["notes"]``.

    A slice of it, or the result of any other operation, is a plain DataFrame.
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


def table(frame: pd.DataFrame, notes: Iterable[str], formats: Mapping[Any, str]) -> Table:
    """Attach notes to a frame, and the format in which each column's numbers are shown.

    A column that is not in ``formats`` is shown as it is.
    """
    result, used = Table(frame), {x: spec for x, spec in formats.items() if x in frame}
    result.attrs.update(notes=list(dict.fromkeys(notes)), formats=used)
    return result


def _text(cell: Any, spec: str) -> str:
    if isinstance(cell, str) or not pd.api.types.is_scalar(cell):
        return str(cell)
    return "" if pd.isna(cell) else format(cell, spec)
