"""How results and tables appear, in a terminal and in a notebook."""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape

import pandas as pd

#: Notebooks typeset whatever lies between dollar signs, however it is escaped, except inside an
#: element of these classes. The first is for MathJax 2, and the second for later versions.
_NO_MATH = "tex2jax_ignore mathjax_ignore"

_LINE_WIDTH = 96
_COEFFICIENTS_SHOWN = 20
_NUMBER = "{:.4g}".format


class Displayed:
    """A result that shows itself as a heading, a column of coefficients and its notes."""

    notes: tuple[str, ...]

    def _heading(self) -> list[str]:
        raise NotImplementedError

    def _table(self) -> pd.DataFrame | None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._heading(), self._table(), self.notes, _COEFFICIENTS_SHOWN)

    def _repr_html_(self) -> str:
        return as_html(self._heading(), self._table(), self.notes, _COEFFICIENTS_SHOWN)


def as_text(
    heading: Sequence[str], frame: pd.DataFrame | None, notes: Iterable[str], max_rows: int | None
) -> str:
    """Format a heading, a table and notes as text. Under a heading, column names are left out."""
    body = ""
    if frame is not None:
        body = frame.to_string(max_rows=max_rows, header=not heading, float_format=_NUMBER)
    wrapped = (textwrap.fill(note, _LINE_WIDTH) for note in notes)
    return "\n\n".join(part for part in ("\n".join(heading), body, "\n".join(wrapped)) if part)


def as_html(
    heading: Sequence[str], frame: pd.DataFrame | None, notes: Iterable[str], max_rows: int | None
) -> str:
    """Format a heading, a table and notes as escaped HTML. The heading's first line is bold."""
    parts = [f"<p>{escape(note)}</p>" for note in notes]
    if frame is not None:
        parts.insert(0, frame.to_html(max_rows=max_rows, float_format=_NUMBER))
    if heading:
        title, *lines = map(escape, heading)
        parts.insert(0, f"<p>{'<br>'.join([f'<b>{title}</b>', *lines])}</p>")
    return f'<div class="{_NO_MATH}">{"".join(parts)}</div>'
