"""Tell a table of raw values for `pm.Data` from a table of design columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, dense
from pmdepth.messages import listed
from pmdepth.model.columns import Columns, RawForm
from pmdepth.model.designs import Design, read_design
from pmdepth.model.frames import find_columns, to_pandas
from pmdepth.readers.agreement import SINGLE_PRECISION
from pmdepth.readers.pymc.data import TrainingData
from pmdepth.readers.raw import could_be_either, same_rows

#: The training rows on which the design is compared with the raw data.
N_COMPARED = 64


def find_raw_form(
    data: TrainingData,
    names: Sequence[str],
    design_of: Callable[[Any], Design | None],
    columns: Columns,
) -> RawForm:
    """Find out whether the design columns are the named data themselves.

    They are compared on some training rows and on others of the opposite sign, so that a
    function which only happens to leave the training rows alone is seen too.
    """
    if not names:
        return RawForm()
    labels: list[Any] = []
    for name in names:
        shape, own = data.values[name].shape, list(data.columns(name))
        labels += [name] if len(shape) == 1 else own or list(range(int(np.prod(shape[1:]))))
    found = find_columns(pd.Index(labels, tupleize_cols=False), columns.names)
    rows = {name: data.values[name][:N_COMPARED] for name in names}
    others = {name: x if x.dtype.kind in "bu" else -2 * x - 1 for name, x in rows.items()}
    if all(_is_copy(each, design_of, columns, labels, found) for each in (rows, others)):
        return RawForm(tuple(names))
    # A matrix without labelled columns may come as a table with any names, and data called
    # "dose_data" as a column "dose". No raw table has a name such as "b[0]".
    any_names = any(isinstance(label, int) for label in labels)
    alike = all(
        "[" not in column
        and (any_names or at >= 0 or any(f"_{column}_" in f"_{name}_" for name in names))
        for column, at in zip(columns.names, found, strict=True)
    )
    return RawForm(tuple(names), "same names" if alike else "other names")


def read_raw(
    data: TrainingData,
    design_of: Callable[[Any], Design | None],
    columns: Columns,
    form: RawForm,
    raw: bool,
    X: Any,
    offset: Any,
) -> Design | None:
    """Return the design of raw rows; None if X is design columns. ``raw`` says that it is not."""
    if not form.inputs or isinstance(X, Mapping):
        return design_of(X)
    if raw:
        return design_of(_split_table(data, form.inputs, X))
    design = as_raw = design_of(X)
    if isinstance(to_pandas(X), pd.DataFrame):
        if design is None and could_be_either(form, X, columns):
            with suppress(ValueError, TypeError):
                as_raw = design_of(_split_table(data, form.inputs, X))
        if as_raw is not None:
            # Rows that the model itself accepts need not come with an offset to be ambiguous.
            offsets = [offset] if design is None else [offset, design.offset]
            _require_one_reading(as_raw, columns, form, X, offsets)
    return design


def _require_one_reading(
    as_raw: Design, columns: Columns, form: RawForm, X: Any, offsets: list[Any]
) -> None:
    """Refuse a table that gives another design when read as design columns than as raw rows."""
    for offset in offsets:
        try:
            as_columns = read_design(columns, X, offset)
        except (ValueError, TypeError):
            continue
        if not could_be_either(form, X, columns):
            # The names settle what the offset is, so only the columns can be in doubt.
            as_columns = Design(as_columns.matrix, as_raw.offset, as_columns.index)
        if same_rows(as_raw, as_columns):
            return
        raise ValueError(
            f"X could be new {listed(form.inputs)} or design columns, and the model makes "
            f"those differ. Pass data as a dict, {{{form.inputs[0]!r}: ...}}, and design "
            "columns as fit.design returned them; or tell predict with raw=True or raw=False."
        )


def _split_table(data: TrainingData, names: Sequence[str], X: Any) -> dict[str, Any]:
    """Split a table among `pm.Data`: one column for a vector, the labelled ones for a matrix."""
    table = to_pandas(X)
    own = set(table.columns) if isinstance(table, pd.DataFrame) else set()
    if len(names) == 1 and names[0] not in own:
        if data.values[names[0]].ndim == 1 and np.shape(X)[1:] == (1,) and not own - {0}:
            X = np.ravel(X)
        return {names[0]: X}
    matrices = [x for x in names if x not in own]
    if missing := [x for x in matrices if not own or not data.fits(x, table)]:
        raise ValueError(
            f"X has no columns for {listed(missing)}. Pass raw rows as a dict of the model's "
            "pm.Data."
        )
    return {x: X[x] for x in data.dims if x in own} | dict.fromkeys(matrices, X)


def _is_copy(
    rows: Mapping[str, Array],
    design_of: Callable[[Any], Design | None],
    columns: Columns,
    labels: list[Any],
    found: Array,
) -> bool:
    """Whether each design column equals a raw column: that of the same name, if there is one."""
    try:
        with np.errstate(all="ignore"):
            design = design_of(rows)
    except ValueError:
        return False
    if design is None or any(len(x) != len(design) for x in rows.values()):
        return False
    raw = np.column_stack([x.reshape(len(design), -1) for x in rows.values()])
    made = dense(design.matrix)[:, int(columns.constant) :]

    def equal(column: Array, among: Array) -> Array:
        return np.isclose(among, column[:, None], SINGLE_PRECISION, 0).all(axis=0)

    for name, offset in zip(columns.offset_names, design.offset.T, strict=False):
        if name in labels and not equal(offset, raw[:, [labels.index(name)]]).all():
            return False
    if len(rows) == 1 and made.shape == raw.shape:
        found = np.where(found >= 0, found, np.arange(len(found)))
    return all(
        equal(column, raw if at < 0 else raw[:, [at]]).any()
        for column, at in zip(made.T, found, strict=True)
    )
