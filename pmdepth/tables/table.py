"""A DataFrame that prints its notes."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import Any

import pandas as pd

from pmdepth.fit.display import as_html

_WIDTH = 96


class Table(pd.DataFrame):
    """A DataFrame that is rounded for display only, and ends with ``attrs["notes"]``.

    Whatever is derived from it is a plain DataFrame.
    """

    def __repr__(self) -> str:
        rows = pd.get_option("display.max_rows")
        body = self._shown().to_string(max_rows=rows)
        notes = [textwrap.fill(note, _WIDTH) for note in self.attrs.get("notes", ())]
        return "\n".join([body, *([""] if notes else []), *notes])

    def _repr_html_(self) -> str:
        notes = self.attrs.get("notes", ())
        return as_html((), self._shown(), notes, pd.get_option("display.max_rows"))

    def _shown(self) -> pd.DataFrame:
        formats = self.attrs.get("formats", {})
        return pd.DataFrame(self).apply(
            lambda column: [_text(cell, formats.get(column.name, "")) for cell in column]
        )


def table(frame: pd.DataFrame, notes: Iterable[str], formats: dict[str, str]) -> Table:
    """Attach notes to a frame, and the format of each column's numbers."""
    result = Table(frame)
    result.attrs.update(notes=list(dict.fromkeys(notes)), formats=formats)
    return result


def aside_note(count: int) -> list[str]:
    """Say so where the depths of a table leave rows out."""
    rows = "row" if count == 1 else f"{count:,} rows"
    return [f"depth sets aside each estimator's own worst {rows}."] if count else []


def _text(cell: Any, spec: str) -> str:
    if isinstance(cell, str) or not pd.api.types.is_scalar(cell):
        return str(cell)
    return "" if pd.isna(cell) else format(cell, spec)
