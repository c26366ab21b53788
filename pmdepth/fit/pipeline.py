"""A scikit-learn Pipeline that starts from raw rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from pmdepth.core.layout import Layout
from pmdepth.export.sklearn import to_sklearn
from pmdepth.messages import optional
from pmdepth.model.columns import Columns, RawForm
from pmdepth.model.designs import Design, read_design
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Terms, averages_groups
from pmdepth.readers.raw_rows import RawRows


def to_pipeline(model: Scorer, new_groups: str) -> Any:
    """Return the steps "terms", which makes a sparse design, and "model", which is linear in it.

    The design's last columns hold the offset, whose coefficient is fixed at 1.
    """
    average_groups = averages_groups(new_groups)
    optional("sklearn", "sklearn")
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import FunctionTransformer

    if model.terms is None:
        model.exported_terms("a Pipeline")
    slopes = (
        model.terms.with_averages(model.slopes) if model.terms and average_groups else model.slopes
    )
    slopes = np.hstack([slopes, np.eye(len(slopes))])
    outputs, width = slopes.shape
    layout = Layout(np.repeat(np.arange(width), outputs), np.tile(np.eye(outputs), (width, 1)))
    columns = Columns(tuple(map(str, range(width))), False, False, layout, (0.0,) * outputs)
    last = replace(model, vector=slopes.T.ravel(), columns=columns, raw_form=RawForm())
    first = FunctionTransformer(
        partial(design_with_offset, model.terms, model.columns, average_groups)
    )
    return Pipeline([("terms", first), ("model", to_sklearn(last))])


def design_with_offset(terms: Terms | None, columns: Columns, average_groups: bool, X: Any) -> Any:
    """Return the design of raw rows, followed by their offset."""
    rows = read_design(columns, X) if terms is None else RawRows.of(terms, X, average_groups)
    return sparse.vstack(rows.in_blocks(_joined), format="csr")


def _joined(design: Design) -> Any:
    return sparse.hstack(
        [sparse.csr_array(x) for x in (design.matrix, design.offset)], format="csr"
    )
