"""A DataFrame that prints its notes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from pmdepth.display import as_html, as_text
from pmdepth.tables.columns import Column, formats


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
