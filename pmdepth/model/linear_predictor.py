"""`LinearPredictor`: a predictor that multiplies design columns by coefficients."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, dense, stored_width
from pmdepth.core.blocks import BLOCK_CELLS
from pmdepth.core.outliers import MAX_RANK
from pmdepth.core.predicates import LinearPredicates, cells_a_row, predicates_of
from pmdepth.messages import listed
from pmdepth.model.checks import MAX_CELLS
from pmdepth.model.columns import Columns
from pmdepth.model.designs import Design, InputRows, read_design
from pmdepth.model.expressions import Constant, Input
from pmdepth.model.predictor import KeptDraws, Predictor
from pmdepth.model.rows import RowOptions, RowsToScore
from pmdepth.model.slopes import DrawSlopes, VectorSlopes, unseen_cells
from pmdepth.model.table import (
    ON_DESIGN,
    Frame,
    absent_inputs,
    as_table,
    compact,
    copied_columns,
    given_names,
    read_columns,
    upright,
)
from pmdepth.model.terms import Term, Terms, averages_groups
from pmdepth.model.translation import LazyTranslation, RowReader, Translation


@dataclass(frozen=True, eq=False)
class LinearPredictor(Predictor):
    """A predictor that has a design, and so an exact search, terms and reasons."""

    columns: Columns
    translation: LazyTranslation = field(default_factory=LazyTranslation)
    #: After `keeping`: the terms that stay, the design columns that do not, and what it came from.
    kept_terms: tuple[str, ...] | None = None
    dropped: tuple[int, ...] = ()
    source: LinearPredictor | None = None

    @property
    def terms(self) -> Terms | None:
        return self.translation().terms

    @property
    def untranslated(self) -> str | None:
        return self.translation().untranslated

    @property
    def through_model(self) -> RowReader | None:
        return self.translation().through_model

    @property
    def n_outputs(self) -> int:
        """The number of linear predictors, not counting those of other `parameters`."""
        return self.columns.layout.outputs - len(self.parameters)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that rows must have; empty if the rows are design columns."""
        terms, _, through_model = self.translation()
        if terms is not None:
            return terms.inputs
        return () if through_model is None else through_model.inputs

    @cached_property
    def width(self) -> int:
        """The number of design columns. A design has more if some rows are in unseen groups."""
        return self.columns.layout.slopes(np.zeros(len(self.columns.layout.columns))).shape[1]

    # Other forms of the same predictor.

    def translated(self, *parts: Any, **named: Any) -> LinearPredictor:
        """Return the predictor with a `Translation` of these parts in place of its own."""
        return replace(self, translation=LazyTranslation(Translation(*parts, **named)))

    def without_reader(self) -> LinearPredictor:
        return replace(self.translated(), source=None)

    def keeping(self, terms: tuple[str, ...] | None, dropped: tuple[int, ...]) -> LinearPredictor:
        """Return a small model's predictor, which needs no input of the ``dropped`` columns."""
        if not dropped:
            return replace(self, kept_terms=terms)
        full = self.columns
        unused = frozenset(full.names[at - full.constant] for at in dropped)
        return replace(
            self,
            columns=replace(full, unused=unused),
            translation=LazyTranslation(partial(_without_columns, self.translation, dropped)),
            kept_terms=terms,
            dropped=dropped,
            source=replace(self, kept_terms=terms, dropped=dropped),
        )

    @property
    def with_all_terms(self) -> LinearPredictor:
        """The predictor that reads the inputs of every term, even of those that were dropped."""
        return self.source or self

    def on_design(self) -> LinearPredictor:
        """Return the same predictor, reading design columns in place of inputs."""
        whole = self.with_all_terms
        plain = replace(whole.translated(), columns=whole.design_columns)
        return plain.keeping(self.kept_terms, self.dropped)

    @cached_property
    def design_columns(self) -> Columns:
        """The columns as a table names them.

        One that has an input's name but is not a copy of it is renamed ``design(name)``.
        """
        old, taken = self.columns, set(self.inputs)
        copied: dict[int, str] = {}
        offsets: list[str] = []
        if self.terms is not None:
            taken.update(self.terms.matrices, *(x.columns for x in self.terms.factors))
            copied = self.terms.copied_inputs
            offsets = [x.name for x in self.terms.offsets if isinstance(x, Input)]

        def renamed(name: str, is_input: bool) -> str:
            return f"design({name})" if name in taken and not is_input else name

        names = {x: renamed(x, copied.get(at) == x) for at, x in enumerate(old.names, old.constant)}
        return replace(
            old,
            names=tuple(names[x] for x in old.names),
            offset_names=tuple(renamed(x, x in offsets) for x in old.offset_names),
            unused=frozenset(names[x] for x in old.unused),
        )

    def without_row_labels(self) -> LinearPredictor:
        """Return the predictor with numbers for the labels of single training rows."""
        labels, names, terms = self.columns.row_labels, self.coefficients, self.terms
        if not labels.dims:
            return self
        terms = terms and terms.without_labels(labels, names)
        withheld = self.translated(terms, self.untranslated, self.through_model)
        return replace(withheld, coefficients=labels.numbered(names))

    def require_translation(self, target: str | None = None) -> None:
        if self.untranslated is not None:
            done = f"written as {target}" if target else "saved with its terms"
            raise ValueError(
                f"This model cannot be {done}, because {self.untranslated}. Make that term a "
                f"column of the data, and fit again. Or ship another form: {ON_DESIGN}"
            )

    def _written_out(self) -> Terms:
        return self.terms or Terms.of_columns(self.columns)

    # Values.

    def values(self, design: Design, vectors: Array) -> Array:
        return np.stack([self.outputs(design, vector) for vector in vectors], axis=1)

    def outputs(self, design: Design, vector: Array) -> Array:
        return self.at(vector)(design)

    def at(self, vector: Array) -> VectorSlopes:
        return VectorSlopes(self.columns.layout, self.translation, vector)

    def at_draws(self, draws: KeptDraws) -> DrawSlopes:
        """Unlike other predictors, this shifts the draws if asked."""
        return DrawSlopes(draws, self.columns.layout, self.terms)

    def predicates(self, design: Design, contrasts: Array, cut: float = 0.0) -> LinearPredicates:
        return predicates_of(self.columns.layout, design.matrix, design.offset, contrasts, cut)

    def block_rows(self, design: Design, n_draws: int) -> int:
        layout = self.columns.layout
        width = cells_a_row(layout, self.family.contrasts(layout.outputs))
        if isinstance(design, Design):
            width = width * stored_width(design.matrix) // design.matrix.shape[1] or 1
        return max(BLOCK_CELLS // width, 1)

    # What the ranges of the inputs, the saved summary of the rows and the monitor describe.

    def numbers(self, design: Design, names: Collection[str] | None = None) -> dict[str, Array]:
        """Return those of the inputs that the rows have as design columns, or as numbers."""
        terms, columns = self.terms, self.columns
        own = (
            terms.copied_inputs
            if terms
            else dict(enumerate(self.design_columns.names, columns.constant))
        )
        if names is None:
            used = [x for x in own.values() if x not in self.design_columns.unused]
            names = dict.fromkeys(terms.numbers if terms else [*super().numbers(design), *used])
        copied = {name: at for at, name in own.items() if name in names}
        found = {}
        if copied:
            found = dict(zip(copied, dense(design.matrix[:, list(copied.values())]).T, strict=True))
        if not (others := [name for name in names if name not in copied]):
            return found
        if terms is None:
            return found | super().numbers(design, names)
        table = terms.without_fixed(design.inputs())
        if not table.keys() >= set(others) and not absent_inputs(terms, table):
            table = dict(read_columns(terms, table)[0])  # A PyMC model's own rows may be a matrix.
        for name in (x for x in others if x in table):
            with suppress(TypeError, ValueError):  # A function in Python may take text.
                found[name] = np.asarray(table[name], float).reshape(len(design))
        return found

    @property
    def pooled_terms(self) -> list[Term]:
        """The terms with a slope for every level. Their columns add up to the covariate."""
        by_level = [x for x in self.terms.terms if x.factors] if self.terms else []
        return [x for x in by_level if x.weights is None and not isinstance(x.value, Constant)]

    def summarised(self, design: Design) -> tuple[Matrix, tuple[str, ...]]:
        """Return the design columns, the offsets and each pooled covariate. They need no names."""
        matrix, own = design.matrix, design.matrix[:, : self.width]
        added = [np.where(np.isfinite(design.offset), design.offset, 0)]
        tables = {x: columns for x, columns, _ in self.terms.flat_tables} if self.terms else {}
        for term in self.pooled_terms:
            added.append((matrix @ np.isin(np.arange(matrix.shape[1]), tables[term]))[:, None])
        if isinstance(matrix, np.ndarray):
            return np.hstack([own, *added]), ()
        return sparse.hstack([own, sparse.csr_array(np.hstack(added))], format="csr"), ()

    def in_unseen_groups(self, design: Design) -> Array:
        if self.terms is None:
            return super().in_unseen_groups(design)
        return unseen_cells(design, self.terms).any(axis=1)

    # Reading the user's rows.

    def table(self, X: Any) -> Any:
        """Return X as a table, transposed if it is a DataArray whose columns come first."""
        names, dims = self.columns.names, (*self.columns.dims, *self.coefficients.coords)
        return upright(as_table(X), len(names), names, dims)

    def reader_of(self, X: Any) -> tuple[Predictor, Any]:
        """Set the terms aside if X replaces `pm.Data` that they hold fixed."""
        terms, untranslated, reader = self.translation()
        if terms is None and untranslated is not None and reader is None:
            raise ValueError(
                f"This model cannot read new rows, because {untranslated}. {ON_DESIGN}"
            )
        if reader is not None and reader.replaces_fixed(X := reader.without_unchanged(X)):
            return self.translated(None, untranslated, reader), self.table(X)
        return self, self.table(X)

    def design(self, X: Any, options: RowOptions, offset: Any) -> Design | InputRows:
        rows = self._rows(X, options, offset)
        if self.through_model and isinstance(rows, Design) and rows.table is None:
            # The PyMC model has read the rows. Their inputs tell whether they are unfamiliar.
            return rows.with_table(copied_columns(X, rows.index))
        return rows

    def whole_design(self, X: Any, options: RowOptions, offset: Any) -> Design:
        """Return the design of a table, with a copy of the columns that it was made from."""
        rows = self._rows(X, options, offset)
        if isinstance(rows, Design):
            own = () if self.through_model else self.columns.names
            return rows.with_table(copied_columns(X, rows.index, without=own))
        if (width := self.width) > MAX_RANK:
            unseen = sum(rows.in_blocks(lambda design: (design.matrix[:, width:] != 0).sum()))
            if unseen * width > MAX_CELLS:
                raise ValueError(
                    f"The rows use unseen groups {unseen:,} times. Each such row takes the average "
                    f"of all the groups, so the limit for this model is {MAX_CELLS // width:,}. "
                    "Find the median on fewer of them; it can still predict them all."
                )
        matrices, offsets, extras = zip(*rows.in_blocks(self._groups_averaged), strict=True)
        matrix, offset = compact(sparse.vstack(matrices, "csr")), np.concatenate(offsets)
        unseen = np.concatenate(extras) if rows.average_groups else None
        design = Design(matrix, offset, rows.index, unseen=unseen)
        inputs = {name: values.copy() for name, values in rows.columns.items()}
        without = [*inputs, *rows.terms.matrices]
        return design.with_table(copied_columns(X, rows.index, without) | inputs)

    def design_table(self, rows: RowsToScore) -> pd.DataFrame:
        """Return rows as the table of design columns that `on_design` reads."""
        columns = self.design_columns
        if len(columns.names) > MAX_RANK and len(rows) * len(columns.names) > MAX_CELLS:
            raise ValueError(
                f"A table of {len(rows):,} rows and {len(columns.names):,} design columns is past "
                f"the limit of {MAX_CELLS:,} cells. Pass fewer rows."
            )
        cells, offset = map(np.concatenate, zip(*rows.in_blocks(self._cells), strict=True))
        table = pd.DataFrame(cells, index=rows.index, columns=list(columns.names))
        if columns.offset is None or ((offset != columns.offset) & ~np.isnan(offset)).any():
            for name, values in zip(columns.offset_names, offset.T, strict=False):
                table[name] = values
        return table[[name for name in table if name not in columns.unused]]

    def _rows(self, X: Any, options: RowOptions, offset: Any) -> Design | InputRows:
        """Choose how to read a table that is in memory.

        Design columns are copied into a `Design`. Inputs are wrapped in `InputRows`, which
        evaluates the terms. The PyMC model reads the rows itself if there are no terms.
        """
        terms, log_link = self.terms, self.family.link_function.multiplicative
        if self._holds_design_columns(X):
            return read_design(self.design_columns, X, offset, options.coerce, log_link)
        if offset is not None:
            raise ValueError("The model works out the offset of these rows. Leave offset= out.")
        if terms is None:
            assert self.through_model is not None
            if options != RowOptions():
                raise ValueError(
                    "Only the PyMC model itself can read these rows, since they bring data of the "
                    "groups or a term has no translation. It cannot leave a row blank or score an "
                    "unseen group. For a new group's covariates, give the model a pm.Data with a "
                    "value for each row. Otherwise leave new_groups= and errors= out."
                )
            return self.through_model.design(X)
        return InputRows.of(terms, X, averages_groups(options.new_groups), options.coerce, log_link)

    def _holds_design_columns(self, X: Any) -> bool:
        """Whether X holds design columns, and not the inputs from which the terms compute them.

        Raises a ValueError if it holds design columns that differ from the model's inputs.
        """
        terms = self.terms
        if terms is None and self.through_model is None:
            return True
        are_inputs = terms is not None and terms.only_copy_inputs and not self.parameters
        if terms and are_inputs and not terms.matrices and isinstance(X, np.ndarray | list | Frame):
            return True
        given = given_names(X)
        absent = absent_inputs(terms, given) if terms else set(self.inputs) - given.keys()
        holds = bool(absent) and set(self.design_columns.needed) <= given.keys()
        if holds and not are_inputs:
            raise ValueError(
                f"X holds design columns, and this model reads {listed(self.inputs)}. Pass X to "
                "the model that on_design() returns, as in fit.on_design().predict(X)."
            )
        return holds

    def _groups_averaged(self, design: Design) -> tuple[Any, Array, Array]:
        """Return a block's matrix, offset and extra columns. An unseen group weighs all equally."""
        matrix, extra = design.matrix, np.empty((len(design), 0))
        if self.terms is not None and matrix.shape[1] > (width := self.width):
            extra = dense(matrix[:, width:])
            matrix = matrix[:, :width] + matrix[:, width:] @ self.terms.averages
        return matrix, design.offset, extra

    def _cells(self, design: Design) -> tuple[Array, Array]:
        """Return a block's dense matrix without a constant column, NaN if blank, and its offset."""
        cells = dense(self._groups_averaged(design)[0])[:, int(self.columns.constant) :]
        return np.where(design.blank[:, None], np.nan, cells), design.offset

    def _as_sample(self, design: Any) -> Any:
        """Leave rows that Dask holds on the workers, as a `LazyDesign`."""
        return design

    def _placeholder_row(self) -> Design:
        outputs = self.columns.layout.outputs
        return Design(np.zeros((1, self.columns.width)), np.zeros((1, outputs)), pd.RangeIndex(1))


def require_linear(predictor: Predictor, what: str = "This") -> LinearPredictor:
    """Return a predictor that is linear. For any other, say that ``what`` needs one."""
    if not isinstance(predictor, LinearPredictor):
        raise no_design(what)
    return predictor


def no_design(what: str) -> ValueError:
    """Return the error for asking of a model that is not linear what only a design can give."""
    return ValueError(
        f"{what} needs a design, with a coefficient for each column. This model is not linear in "
        "its parameters, so it has none."
    )


def _without_columns(translation: LazyTranslation, dropped: tuple[int, ...]) -> Translation:
    terms, untranslated, through_model = found = translation()
    if terms is None:
        return found
    terms = terms.without_columns(dropped)
    return Translation(terms, untranslated if terms.python_calls else None, through_model)
