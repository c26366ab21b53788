"""How the rows given to `predict` become predictions, in three steps.

1. Table. `table.as_table` turns the user's rows into a pandas or NumPy table, and `dask` cuts one
   that Dask holds into partitions.
2. Design. `_design` turns each table into a design matrix: by `designs.read_design` if its columns
   are the design's, and otherwise by `designs.InputRows`, which works out the model's terms.
3. Prediction. `score_rows` applies a function of `Scorer` or `Predictive` to the design.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import Array, dense
from pmdepth.core.outliers import MAX_RANK
from pmdepth.messages import listed
from pmdepth.model.checks import MAX_CELLS
from pmdepth.model.dask import LazyDesign, in_partitions
from pmdepth.model.designs import Design, InputRows, read_design
from pmdepth.model.outcomes import by_class
from pmdepth.model.scorer import Scorer
from pmdepth.model.table import (
    ON_DESIGN,
    Frame,
    absent_inputs,
    as_table,
    compact,
    copied_columns,
    given_names,
    per_row,
    upright,
)
from pmdepth.model.terms import averages_groups

NewGroups: TypeAlias = Literal["error", "population"]
ErrorHandling: TypeAlias = Literal["raise", "coerce"]
RowsToScore: TypeAlias = Design | InputRows | LazyDesign

NO_ROW_SCORED = 'None of these rows can be scored. Leave errors="coerce" out to see why.'


@dataclass(frozen=True)
class RowOptions:
    """The arguments that say how to read rows, as `LinearModel.predict` describes them."""

    offset: Any = None
    new_groups: str = "error"
    errors: str = "raise"

    def __post_init__(self) -> None:
        if self.errors not in ("raise", "coerce"):
            raise ValueError(f"errors must be 'raise' or 'coerce'; got {self.errors!r}.")
        averages_groups(self.new_groups)

    @property
    def coerce(self) -> bool:
        return self.errors == "coerce"


def read_rows(model: Scorer, X: Any, options: RowOptions) -> RowsToScore:
    """Return X ready for `score_rows`. Terms are evaluated later, one block of rows at a time."""
    return _read_tables(_design, model, X, options)


def read_sample(model: Scorer, X: Any, options: RowOptions) -> Any:
    """Return the whole design of X, without blank rows, for a fit or a table to pass over often.

    The result is a `Design`, or a `LazyDesign` if Dask holds X.
    """
    design = _read_tables(_whole_design, model, X, options)
    design = design.without_blanks() if options.coerce else design
    if not len(design):
        raise ValueError(NO_ROW_SCORED)
    return design


def score_rows(
    model: Scorer, rows: RowsToScore, function: Callable[[Design], Array], coerce: bool
) -> Array:
    """Return ``function(design)`` for all the rows, as a Dask array if Dask holds them.

    With ``coerce``, a row that cannot be scored gets NaN or None.
    """
    function = partial(_with_blanks, function) if coerce else function
    if isinstance(rows, LazyDesign):
        # The result for one row of zeros tells Dask the type and the shape of the others.
        outputs, width = model.columns.layout.outputs, model.columns.width
        like = function(Design(np.zeros((1, width)), np.zeros((1, outputs)), pd.RangeIndex(1)))
        return rows.rowwise(partial(_of_each_row, function), like)
    return _of_each_row(function, rows)


def design_table(model: Scorer, rows: RowsToScore) -> pd.DataFrame:
    """Return rows as the table of design columns that ``model.on_design()`` reads."""
    columns = model.on_design().columns
    if len(columns.names) > MAX_RANK and len(rows) * len(columns.names) > MAX_CELLS:
        raise ValueError(
            f"A table of {len(rows):,} rows and {len(columns.names):,} design columns is past the "
            f"limit of {MAX_CELLS:,} cells. Pass fewer rows."
        )
    cells, offset = map(np.concatenate, zip(*rows.in_blocks(partial(_cells, model)), strict=True))
    table = pd.DataFrame(cells, index=rows.index, columns=list(columns.names))
    if columns.offset is None or ((offset != columns.offset) & ~np.isnan(offset)).any():
        for name, values in zip(columns.offset_names, offset.T, strict=False):
            table[name] = values
    return table[[name for name in table if name not in columns.unused]]


def read_groups(X: Any, rows: Any, total: Any) -> pd.Series:
    """Return the group of each row, for the argument ``total``. X is None for a fit's own rows."""
    if total is True:
        return pd.Series("total", index=range(len(rows)))
    table = rows.inputs() if X is None and isinstance(rows, Design) else as_table(X)
    if not isinstance(total, str) or total not in (names := given_names(table)):
        raise ValueError(
            f"total must be True, or name one of the columns {listed(given_names(table))}; got "
            f"{total!r}."
        )
    values = table[names[total]]
    values = [values] * len(rows) if pd.api.types.is_scalar(values) else values
    groups = pd.Series(per_row(values, rows.index, repr(total)), name=total)
    return groups if groups.hasnans else groups.infer_objects()


def columns_last(model: Scorer, X: Any) -> Any:
    """Return X as a table, transposed if it is a DataArray whose columns come first."""
    names, dims = model.columns.names, (*model.columns.dims, *model.coefficients.coords)
    return upright(as_table(X), len(names), names, dims)


def _read_tables(read: Callable[..., Any], model: Scorer, X: Any, options: RowOptions) -> Any:
    """Apply ``read`` to X as a table, or to each of its partitions if Dask holds it.

    The terms are set aside if X replaces `pm.Data` that they hold fixed.
    """
    if model.terms is None and model.untranslated is not None and model.through_model is None:
        raise ValueError(
            f"This model cannot read new rows, because {model.untranslated}. {ON_DESIGN}"
        )
    if (reader := model.through_model) is not None:
        X = reader.without_unchanged(X)
        model = replace(model, terms=None) if reader.replaces_fixed(X) else model
    read_part = partial(read, model, replace(options, offset=None))
    return in_partitions(read_part, columns_last(model, X), by_class(options.offset, model.classes))


def _design(model: Scorer, options: RowOptions, X: Any, offset: Any) -> Design | InputRows:
    """Choose how to read a table that is in memory.

    Design columns are copied into a `Design`. Inputs are wrapped in `InputRows`, which evaluates
    the terms. The PyMC model reads the rows itself if there are no terms.
    """
    terms, log_link = model.terms, model.family.link_function.multiplicative
    if _holds_design_columns(model, X):
        return read_design(model.on_design().columns, X, offset, options.coerce, log_link)
    if offset is not None:
        raise ValueError("The model works out the offset of these rows. Leave offset= out.")
    if terms is None:
        assert model.through_model is not None
        if options != RowOptions():
            raise ValueError(
                "Only the PyMC model itself can read these rows, and it cannot leave any blank or "
                "average over groups. Drop such rows, and leave new_groups= and errors= out."
            )
        return model.through_model.design(X)
    return InputRows.of(terms, X, averages_groups(options.new_groups), options.coerce, log_link)


def _holds_design_columns(model: Scorer, X: Any) -> bool:
    """Whether X holds design columns, and not the inputs from which the terms compute them.

    Raises a ValueError if it holds design columns that differ from the model's inputs.
    """
    terms = model.terms
    if terms is None and model.through_model is None:
        return True
    are_inputs = terms is not None and terms.only_copy_inputs and not model.parameters
    if terms and are_inputs and not terms.matrices and isinstance(X, np.ndarray | list | Frame):
        return True
    given = given_names(X)
    absent = absent_inputs(terms, given) if terms else set(model.inputs) - given.keys()
    holds = bool(absent) and set(model.on_design().columns.needed) <= given.keys()
    if holds and not are_inputs:
        raise ValueError(
            f"X holds design columns, and this model reads {listed(model.inputs)}. Pass X to "
            "the model that on_design() returns, as in fit.on_design().predict(X)."
        )
    return holds


def _whole_design(model: Scorer, options: RowOptions, X: Any, offset: Any) -> Design:
    """Return the design of a table, with a copy of the columns that it was made from."""
    rows = _design(model, options, X, offset)
    if isinstance(rows, Design):
        own = () if model.through_model else model.columns.names
        return rows.with_table(copied_columns(X, rows.index, without=own))
    if (width := model.slopes.shape[1]) > MAX_RANK:
        unseen = sum(rows.in_blocks(lambda design: (design.matrix[:, width:] != 0).sum()))
        if unseen * width > MAX_CELLS:
            raise ValueError(
                f"The rows use unseen groups {unseen:,} times. Each such row takes the average of "
                f"all the groups, so the limit for this model is {MAX_CELLS // width:,}. Find the "
                "median on fewer of them; it can still predict them all."
            )
    matrices, offsets = zip(*rows.in_blocks(partial(_groups_averaged, model)), strict=True)
    design = Design(compact(sparse.vstack(matrices, "csr")), np.concatenate(offsets), rows.index)
    inputs = {name: values.copy() for name, values in rows.columns.items()}
    without = [*inputs, *rows.terms.matrices]
    return design.with_table(copied_columns(X, rows.index, without) | inputs)


def _groups_averaged(model: Scorer, design: Design) -> tuple[Any, Array]:
    """Return a block's matrix and offset. An unseen group gets equal weights on all the groups."""
    matrix, width = design.matrix, model.slopes.shape[1]
    if model.terms is not None and matrix.shape[1] > width:
        matrix = matrix[:, :width] + matrix[:, width:] @ model.terms.averages
    return matrix, design.offset


def _cells(model: Scorer, design: Design) -> tuple[Array, Array]:
    """Return a block's dense matrix, less any constant column and NaN if blank, and its offset."""
    cells = dense(_groups_averaged(model, design)[0])[:, int(model.columns.constant) :]
    return np.where(design.blank[:, None], np.nan, cells), design.offset


def _with_blanks(function: Callable[[Design], Array], design: Design) -> Array:
    """Apply a function, and give NaN or None to the rows that cannot be scored."""
    result = function(design.with_blanks_as_zeros())
    kind = result.dtype.kind
    result = result.astype(float if kind in "iuf" else result.dtype if kind in "Mm" else object)
    result[design.blank] = None
    return result


def _of_each_row(function: Callable[[Design], Array], rows: Design | InputRows) -> Array:
    return function(rows) if isinstance(rows, Design) else np.concatenate(rows.in_blocks(function))
