"""How results and tables appear in a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

import pandas as pd

#: Notebooks typeset whatever lies between dollar signs, however it is escaped, except inside an
#: element of these classes. The first is for MathJax 2, and the second for later versions.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def as_html(
    heading: Sequence[str], frame: pd.DataFrame | None, notes: Iterable[str], max_rows: int | None
) -> str:
    """Lay out a heading whose first line is bold, a table and notes. All of it stays text."""
    parts = [f"<p>{escape(note)}</p>" for note in notes]
    if frame is not None:
        parts.insert(0, frame.to_html(max_rows=max_rows, float_format="{:.4g}".format))
    if heading:
        title, *lines = map(escape, heading)
        parts.insert(0, f"<p>{'<br>'.join([f'<b>{title}</b>', *lines])}</p>")
    return f'<div class="{_NO_MATH}">{"".join(parts)}</div>'
