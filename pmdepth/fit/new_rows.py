"""Reading the rows that a fit is asked to score: raw ones through its terms, or design columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, dense
from pmdepth.messages import listed, warn
from pmdepth.model.dask.designs import LazyDesign, read_rows
from pmdepth.model.designs import DESIGN_MARK, Design, read_design
from pmdepth.model.outcomes import by_class
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Terms, averages_groups
from pmdepth.readers.model_data import ModelData, columns_last
from pmdepth.readers.raw import could_be_either, has_design_columns, is_design
from pmdepth.readers.raw_rows import RawRows
from pmdepth.readers.raw_table import absent_inputs, given_names

NewGroups: TypeAlias = Literal["error", "population"]
ErrorHandling: TypeAlias = Literal["raise", "coerce"]
RowsToScore: TypeAlias = Design | RawRows | LazyDesign


@dataclass(frozen=True)
class RowOptions:
    """The arguments that say how to read new rows. `PredicateMedian.predict` describes each."""

    offset: Any = None
    raw: bool | None = None
    new_groups: str = "error"
    errors: str = "raise"

    def __post_init__(self) -> None:
        if self.raw is not None and not isinstance(self.raw, bool | np.bool_):
            raise TypeError(f"raw must be True, False or None; got {self.raw!r}.")
        if self.errors not in ("raise", "coerce"):
            raise ValueError(f"errors must be 'raise' or 'coerce'; got {self.errors!r}.")
        averages_groups(self.new_groups)

    @property
    def coerce(self) -> bool:
        """Whether a row that cannot be scored is left blank."""
        return self.errors == "coerce"

    @property
    def lenient(self) -> bool:
        """Whether some rows that the defaults refuse are to be accepted."""
        return self.coerce or averages_groups(self.new_groups)


def read_new_rows(
    model: Scorer, data: ModelData | None, X: Any, options: RowOptions
) -> RowsToScore:
    """Read rows for a fit. ``data`` is None for a fit that was loaded from a file."""
    offset, raw = options.offset, None if options.raw is None else bool(options.raw)
    if X is None:
        if offset is not None or data is None:
            raise ValueError(
                "Pass the rows X: there are none to go with offset=, or none were kept."
            )
        return data.design
    if raw and is_design(X) and model.raw_form.differs:
        raise ValueError("X came from fit.design, so it is not raw. Leave raw=True out.")
    X = columns_last(X, model.columns, model.coefficients)
    if raw is None and model.terms is not None:
        raw = _is_raw(model, model.terms, X, live=data is not None)
    elif raw and model.terms is not None and not model.raw_form.differs:
        # Raw rows that are the design columns may also come under their names, or in their order.
        in_order = len(model.raw_form.inputs) > 1 and not given_names(X)
        by_name = absent_inputs(model.terms, X) and has_design_columns(X, model.columns)
        raw = not (in_order or by_name)
    if raw and model.terms is not None and not (data and _needs_model(model.terms, X, options)):
        if offset is not None:
            raise ValueError("The model works out the offset of these rows. Leave offset= out.")
        return read_rows(partial(_read_raw, model.terms, options), X, None)
    # A dict may hold data of another length than the rows, such as a series that the model lags.
    other_data = isinstance(X, Mapping) and not has_design_columns(X, model.columns)
    as_columns = raw is False or is_design(X) or not (model.raw_form.inputs or other_data)
    if data is not None and not as_columns:
        if not (options.lenient or _needs_own_inputs_only(model, X, raw)):
            return data.read_rows(X, offset, raw)
        _require_design_columns(model, X, raw, live=True)
    elif data is None:
        _require_design_columns(model, X, raw, live=False)
    read = partial(read_design, model.columns, coerce=options.coerce)
    rows = read_rows(read, X, by_class(offset, model.classes))
    if raw is None and could_be_either(model.raw_form, X, model.columns):
        cure = "raw=True if it does, or " if model.terms is not None else ""
        warn(
            f"X was read as the design columns {listed(model.columns.needed)}, which the model "
            f"makes from {listed(model.raw_form.inputs)}. If it holds raw rows the result is "
            f"wrong. Pass {cure}raw=False if it holds design columns."
        )
    return rows


def score_rows(
    model: Scorer, rows: RowsToScore, function: Callable[[Design], Array], coerce: bool
) -> Array:
    """Return an array that has the function's result for each row, lazily if Dask holds them."""
    function = partial(_with_blanks, function) if coerce else function
    if isinstance(rows, LazyDesign):
        return rows.rowwise(function, like=function(Design.of_zeros(model.columns)))
    return rows.rowwise(function)


def design_table(model: Scorer, rows: RowsToScore) -> pd.DataFrame:
    """Return rows as labelled design columns, marked so that they are never taken for raw ones."""
    columns = model.columns
    cells, offset = map(np.concatenate, zip(*rows.in_blocks(partial(_cells, model)), strict=True))
    table = pd.DataFrame(cells, index=rows.index, columns=list(columns.names))
    if columns.offset is None or ((offset != columns.offset) & ~np.isnan(offset)).any():
        for name, values in zip(columns.offset_names, offset.T, strict=False):
            table[name] = values
    table.attrs[DESIGN_MARK] = True
    return table


def _cells(model: Scorer, design: Design) -> tuple[Array, Array]:
    """Return a block's columns, with an unseen group spread over all groups, and its offset."""
    matrix, width = design.matrix, model.slopes.shape[1]
    if model.terms is not None and matrix.shape[1] > width:
        matrix = matrix[:, :width] + matrix[:, width:] @ model.terms.averages
    cells = dense(matrix)[:, int(model.columns.constant) :]
    return np.where(design.blank[:, None], np.nan, cells), design.offset


def _is_raw(model: Scorer, terms: Terms, X: Any, live: bool) -> bool | None:
    """Return True if X is surely raw rows, and None if it may be design columns."""
    if is_design(X):
        return None
    given = given_names(X)
    absent, as_columns = absent_inputs(terms, given), has_design_columns(given, model.columns)
    if not as_columns:
        # With only some of the inputs, the error should name the others.
        inputs, design = given.keys() & {*terms.inputs, *terms.matrices}, set(model.columns.names)
        all_raw = inputs and model.raw_form.differs and inputs >= design & given.keys()
        return True if not absent or inputs - design or all_raw else None
    same = not model.raw_form.differs or (live and isinstance(X, Mapping))
    return True if not absent and (same or _only_coordinates_match(model, terms, given)) else None


def _only_coordinates_match(model: Scorer, terms: Terms, given: Mapping[str, Any]) -> bool:
    """Whether X has a factor, and passes for a design only by columns named after its levels."""
    names, factors = model.columns.needed, {factor.source for factor in terms.factors}
    return not given.keys() >= set(names) and bool(factors & given.keys() - set(names))


def _needs_model(terms: Terms, X: Any, options: RowOptions) -> bool:
    """Whether a fit that has its model should ask the model, and not its terms, for the design."""
    changes_fixed_data = isinstance(X, Mapping) and any(name in X for name in terms.fixed)
    return not options.lenient and (changes_fixed_data or bool(terms.python_calls))


def _needs_own_inputs_only(model: Scorer, X: Any, raw: bool | None) -> bool:
    """Whether rows are to be read without the model, which would ask for all of its inputs."""
    if not model.columns.unused or raw:
        return False
    if model.terms is not None:
        return True
    return has_design_columns(X, model.columns) and not could_be_either(
        model.raw_form, X, model.columns
    )


def _read_raw(terms: Terms, options: RowOptions, X: Any, offset: None) -> Any:
    return RawRows.of(terms, X, averages_groups(options.new_groups), options.coerce)


def _require_design_columns(model: Scorer, X: Any, raw: bool | None, live: bool) -> None:
    """Refuse raw rows where there are no terms to score them with."""
    form = model.raw_form
    if raw and form.relation == "unknown":
        raise ValueError(
            "This file does not say whether its columns are the raw ones. Save the fit again, "
            "or pass design columns without raw=True."
        )
    refuses = (live or model.columns.unused) and raw is None and model.terms is not None
    if refuses and could_be_either(form, X, model.columns):
        raise ValueError(
            f"X could be new {listed(form.inputs)} or design columns, and the model makes those "
            "differ. Say which with raw=True or raw=False."
        )
    plainly_raw = form.inputs and set(form.inputs) <= set(given_names(X))
    plainly_raw = plainly_raw and not has_design_columns(X, model.columns)
    if model.terms is None and ((raw and form.differs) or plainly_raw):
        who = "With new_groups= or errors=, this fit" if live else "This loaded fit"
        raise ValueError(
            f"{who} cannot score raw rows, because {model.untranslated}. "
            f"It takes the design columns {listed(model.columns.needed)}. Make them with design() "
            "on the fit that has its model."
        )


def _with_blanks(function: Callable[[Design], Array], design: Design) -> Array:
    """Apply a function, and give NaN or None to the rows that cannot be scored."""
    blank = design.blank
    result = function(replace(design, offset=np.where(blank[:, None], 0, design.offset)))
    kind = result.dtype.kind
    result = result.astype(float if kind in "iuf" else result.dtype if kind in "Mm" else object)
    result[blank] = None
    return result
