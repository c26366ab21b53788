"""The right side of a formula, and the design of its training rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import Matrix, dense
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers
from pmdepth.model.designs import Design
from pmdepth.model.frames import MISSING_CURE, compact
from pmdepth.readers.agreement import same_values
from pmdepth.readers.bambi.terms import FormulaTerm, required_rows, training_columns

#: Training rows, evenly spread, that are worked out again with every batch of new rows.
N_CHECK_ROWS = 8

#: A call is also evaluated on this many of the lowest, and of the highest, rows alone.
N_EXTREMES = 25


@dataclass(frozen=True, eq=False)
class Formula:
    """The terms of a linear predictor, as they were in training.

    Attributes
    ----------
    terms
        In the order of the design's columns. The intercept is not among them.
    constant
        Whether a column of ones goes in front.
    outputs
    check_rows, expected
        A few raw training rows, and each term's columns for them. They are appended to every
        batch of new rows. If their columns then change, a term depends on the rest of its batch.
    batch_dependent
        The terms already found to depend on their batch, on subsets of the training rows.
    """

    terms: tuple[FormulaTerm, ...]
    constant: bool
    outputs: int
    check_rows: pd.DataFrame
    expected: tuple[Matrix, ...]
    batch_dependent: tuple[str, ...] = ()

    @classmethod
    def of(cls, parameter: Any, constant: bool, outputs: int) -> tuple[Formula, Design]:
        """Copy the terms of one of Bambi's parameters, and the design of its training rows."""
        kinds = (parameter.common_terms, parameter.group_specific_terms, parameter.offset_terms)
        terms = [term for kind in kinds for term in kind.values()]
        data = parameter.design.data
        used = sorted({name for term in terms for name in term.term.var_names if name in data})
        blocks = [training_columns(term, data.index) for term in terms]
        spread = np.linspace(0, len(data) - 1, N_CHECK_ROWS).astype(int)
        required = required_rows(terms)
        chosen, copies = sorted({*spread, *required}), tuple(FormulaTerm.of(x, data) for x in terms)
        batch_dependent = tuple(
            copy.name
            for term, copy, block in zip(terms, copies, blocks, strict=True)
            if _depends_on_batch(copy, data[sorted(term.term.var_names & {*used})], block, required)
        )
        formula = cls(
            copies,
            constant,
            outputs,
            data[used].iloc[chosen].copy(),
            tuple(block[chosen] for block in blocks),
            batch_dependent,
        )
        return formula, formula._assemble(blocks, data.index.copy(deep=True))

    @property
    def variables(self) -> list[str]:
        """The columns of the raw data that the terms use."""
        return list(self.check_rows.columns)

    def _assemble(self, blocks: Sequence[Matrix], index: pd.Index) -> Design:
        offset = np.zeros((len(index), 1))
        parts: list[Matrix] = [np.ones((len(index), int(self.constant)))]
        for term, block in zip(self.terms, blocks, strict=True):
            if term.variable is None:
                offset += dense(block)
            else:
                parts.append(block)
        if any(term.groups for term in self.terms):
            matrix = compact(sparse.hstack([sparse.csr_array(x) for x in parts], format="csr"))
        else:
            matrix = np.hstack([dense(part) for part in parts])
        return Design(matrix, np.broadcast_to(offset, (len(index), self.outputs)), index)


def joined_rows(table: pd.DataFrame, check_rows: pd.DataFrame) -> pd.DataFrame:
    """Return new rows, in the types of training, followed by the check rows."""
    index = pd.Index([*table.index, *check_rows.index], dtype=object, tupleize_cols=False)
    return pd.DataFrame({name: _joined(table, check_rows, name) for name in check_rows}, index)


def batch_error(name: str) -> ValueError:
    """Return the error for a term whose value on a row depends on the other rows."""
    return ValueError(
        f"{name!r} does not give the training rows the values that they had, so "
        "it cannot be trusted on new ones. That happens when a term depends on the "
        "other rows: use scale() or center(), which remember the training data, or "
        "make the term a column of the data."
    )


def _joined(table: pd.DataFrame, check_rows: pd.DataFrame, name: str) -> Any:
    new, old = table[name], check_rows[name]
    if isinstance(new, pd.DataFrame):
        raise ValueError(f"X has more than one column named {name!r}. Keep one.")
    if (blank := new.isna().to_numpy()).any():
        raise ValueError(
            f"X holds NaN at row {listed(table.index[blank][:1])}, column {name!r}. {MISSING_CURE}"
        )
    if isinstance(old.dtype, pd.CategoricalDtype):
        values = np.concatenate([new.to_numpy(dtype=object), old.to_numpy(dtype=object)])
        codes = old.dtype.categories.get_indexer(pd.Index(values))
        # An unseen level stays as it is, for the term that meets it to refuse.
        return values if (codes < 0).any() else pd.Categorical.from_codes(codes, dtype=old.dtype)
    if pd.api.types.is_numeric_dtype(old):
        values = new.to_numpy()
        if values.dtype.kind not in "biuf":
            values = as_numbers(values, f"The column {name!r} of X")
        return np.concatenate([values, old.to_numpy()])
    return pd.concat([new, old]).array


def _depends_on_batch(
    term: FormulaTerm, data: pd.DataFrame, columns: Matrix, required: set[int]
) -> bool:
    """Whether a term changes when evaluated on only the lowest or highest rows of a column."""
    if all(factor.call is None for factor in (*term.factors, *term.groups)):
        return False
    count = min(N_EXTREMES, len(data) // 3 + 1)
    for name in data:
        order = pd.factorize(data[name], sort=True)[0].argsort(kind="stable")
        for end in (order[:count], order[::-1][:count]):
            chosen = [*end, *required]
            try:
                found = term.columns(data.iloc[chosen])
            except ValueError:  # New rows that fail in the same way get the term's own error.
                continue
            if not _same(found, columns[chosen]):
                return True
    return False


def _same(found: Matrix, expected: Matrix) -> bool:
    return found.shape == expected.shape and same_values(found, expected)
