"""Fitted models that are given as points, to be compared with the draws.

Such a model may have other terms, scaling or groups than the draws, so its coefficients cannot be
used with their design. It scores the rows through its own terms, and is judged by those values.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array, chunks, dense, stored_width
from pmdepth.core.blocks import BLOCK_CELLS
from pmdepth.core.predicates import LinearPredicates
from pmdepth.messages import listed
from pmdepth.model.base import Model
from pmdepth.model.computed import ComputedPredictor
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.labels import locate
from pmdepth.model.linear_predictor import LinearPredictor
from pmdepth.model.predictor import Predictor
from pmdepth.model.rows import RowOptions
from pmdepth.model.scorer import Scorer
from pmdepth.model.table import RowTable
from pmdepth.model.terms import Terms

#: A linear predictor beyond this gives a probability of 0 or 1, or a mean of 0, under any link.
SATURATED = 1e3

#: `OtherModel.coefficients` matches the predictor on this many rows, to this relative error.
ROWS_MATCHED, MATCH_TOLERANCE = 20_000, 1e-6


def model_of(point: Any) -> Model | None:
    """Return the fitted model that a point is, or None if it is only values of coefficients."""
    model = getattr(point, "hypothesis", point)
    return model if isinstance(model, Model) else None


@dataclass(frozen=True, eq=False)
class OtherModel:
    """Puts another fitted model's predictions on the scale of the draws' linear predictor.

    ``own`` is the draws' predictor, ``other`` is the fitted model, and errors call it ``what``.
    It decides at its own threshold, unless ``imposed_threshold`` gives another.
    """

    own: Predictor
    other: Scorer
    what: str
    new_groups: str = "error"
    imposed_threshold: float | None = None
    #: Nothing, or the last table that was scored whole, with its outputs.
    _whole: list[tuple[Any, Array]] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        ours, theirs = (
            (x.classes is None, x.family.ordered, x.family.unordered, x.n_outputs)
            for x in (self.own, self.other.predictor)
        )
        if ours != theirs:
            raise ValueError(
                f"{self.what} is a {self.other.family.name} model of another kind of response "
                f"than these {self.own.family.name} draws, or of other classes. Leave it out."
            )

    @property
    def threshold(self) -> float:
        """The other model's threshold, on the probability of the draws' second class."""
        if self.imposed_threshold is not None:
            return self.imposed_threshold
        return 1 - self.other.threshold if self._is_reversed else self.other.threshold

    @property
    def needs_all_rows(self) -> bool:
        """Whether the other model's rows depend on each other, so that it cannot score a block."""
        predictor = self.other.predictor
        return isinstance(predictor, ComputedPredictor) and not predictor.by_row

    def require_rows(self, design: Any) -> None:
        """Refuse a whole design whose blocks would not lead back to all of its rows."""
        if self.needs_all_rows and not (isinstance(design, Design) and design.table):
            raise ValueError(
                f"{self.what} has rows that depend on each other, so it scores them all at once. "
                "Pass the rows in memory and not in Dask, with its inputs as named columns besides "
                "any design columns of the draws."
            )

    def outputs(self, design: Design) -> Array:
        """Return the (rows, outputs) predictor that gives its means under the draws' link."""
        parts = chunks(len(design), stored_width(design.matrix), BLOCK_CELLS)
        try:
            eta = np.concatenate([self._own_outputs(design.take(part)) for part in parts])
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self.what} cannot score these rows. {error}") from error
        ours, theirs = self.own.family, self.other.family
        if ours.unordered:
            eta = eta[:, self._class_order]
        elif ours.link != theirs.link or self._is_reversed:
            with np.errstate(all="ignore"):
                mean = theirs.inverse_link(eta)
                eta = ours.link_function.forward(1 - mean[:, ::-1] if self._is_reversed else mean)
            if np.isnan(eta).any():
                raise ValueError(
                    f"{self.what} has means that the {ours.link} link cannot give. Leave it out."
                )
        eta = np.nan_to_num(eta, posinf=SATURATED, neginf=-SATURATED)
        return np.where(np.isfinite(design.offset), eta, design.offset)

    def coefficients(self, design: Design, start: Array) -> Array:
        """Return the coefficients nearest ``start`` that give the other model's predictor."""
        self.require_rows(design)
        step = len(design) // ROWS_MATCHED + 1
        rows = design.take(np.arange(0, len(design), step))
        rows = rows.take(np.isfinite(rows.offset[:, 0]))
        contrasts = self.own.family.contrasts(self.own.n_outputs)
        gaps = self.own.predicates(
            replace(rows, offset=rows.offset - self.outputs(rows)), contrasts
        )
        slack = MATCH_TOLERANCE * np.abs(gaps.offset).max()
        if isinstance(gaps, LinearPredicates) and np.abs(gaps.at(start)).max() > slack:
            start = start - np.linalg.lstsq(dense(gaps.matrix), gaps.at(start), rcond=None)[0]
        if not np.abs(gaps.at(start)).max() <= slack:
            raise ValueError(
                f"{self.what} has other terms than these draws, and no values of their "
                "coefficients predict as it does. Pass it in points= to compare or plot_votes."
            )
        return start

    @property
    def _class_order(self) -> Array:
        """Where each of the draws' classes is among its own. With no name shared, in order."""
        ours, theirs = self.own.classes, self.other.classes
        assert ours is not None and theirs is not None
        found = locate(theirs, ours)
        if (found < 0).all():
            return np.arange(len(ours))
        in_line = self.own.family.unordered or (np.abs(np.diff(found)) == 1).all()
        if (found < 0).any() or not in_line:
            raise ValueError(
                f"{self.what} has the classes {listed(theirs)}, and the draws {listed(ours)}. Give "
                "both the same with classes=."
            )
        return found

    @property
    def _is_reversed(self) -> bool:
        """Whether the other model has the same two, or ordered, classes in the opposite order."""
        ranked = self.own.classes is not None and not self.own.family.unordered
        return ranked and self._class_order[0] > 0

    def _own_outputs(self, design: Design) -> Array:
        """Return the other model's own predictor, from whichever form of the rows it reads."""
        if self.needs_all_rows:
            self.require_rows(design)
            return self._of_whole_table(design.table)[design.positions]
        own, other, offset = self.own, self.other.predictor, None
        table: Any = design.inputs()
        # These are the other model's design columns, if those are what it reads.
        columns = other.columns if isinstance(other, LinearPredictor) and not other.inputs else None
        if isinstance(own, LinearPredictor) and own.terms is not None:
            table = _as_labelled(own.terms, self.other.terms, table)
        if isinstance(own, LinearPredictor) and (columns or not own.inputs):
            made, names = own.design_table(design), list(own.design_columns.names)
            if columns and columns.offset is None:
                offset = design.offset
            if columns and not columns.by_name:
                return self._scored(made[names], offset)
            table |= {name: made[name].to_numpy() for name in names}
        elif columns and not columns.by_name:
            return self._scored(np.column_stack(list(own.numbers(design).values())), None)
        if isinstance(other, LinearPredictor) and (other.terms or not other.through_model):
            table = pd.DataFrame({x: y for x, y in table.items() if y.ndim == 1}, design.index)
        return self._scored(table, offset)

    def _of_whole_table(self, table: Any) -> Array:
        for known, outputs in self._whole[:]:
            if known is table:
                return outputs
        outputs = self._scored(RowTable(table), None)
        self._whole[:] = [(table, outputs)]
        return outputs

    def _scored(self, X: Any, offset: Array | None) -> Array:
        rows = self.other.predictor.read(X, RowOptions(offset, self.new_groups))
        return self.other.predictor.score(rows, self.other.outputs, coerce=False)


def require_rows(hypotheses: Iterable[Any], design: Any) -> None:
    """Refuse a whole design that some other model among these cannot score block by block."""
    for each in hypotheses:
        if isinstance(each, OtherModel):
            each.require_rows(design)


def _as_labelled(own: Terms, other: Terms | None, table: dict[str, Any]) -> dict[str, Any]:
    """Split matrices into their columns, and replace our codes of groups by their labels.

    The other model may number the same groups in another way.
    """
    rows = InputRows.of(own, {x: y for x, y in table.items() if x not in own.fixed}, coerce=True)
    table = RowTable({**table, **rows.columns})
    labelled = {x.source: x for x in other.factors if x.labels} if other else {}
    for factor, (name, codes) in rows.codes.items():
        if factor.labels and (theirs := labelled.get(factor.source)):
            labels = np.array(factor.labels, dtype=object)[codes.clip(min=0)]
            table.pop(str(factor.source), None)
            table[next(iter(theirs.columns))] = np.where(codes < 0, rows.columns[name], labels)
    return table
