"""The tables of `LinearModel.explain`: each term's part of a row's linear predictor."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import CHUNK_CELLS, Array, chunks
from pmdepth.model.designs import Design
from pmdepth.model.representative import Part, RepresentativeDraws
from pmdepth.model.rows import RowsToScore
from pmdepth.model.scorer import Scorer
from pmdepth.model.slopes import slopes_of_draws


@dataclass(frozen=True, eq=False)
class Explanation:
    """Splits a linear predictor into a baseline and one *part* for each term.

    A part is the term's contribution less its mean on the fit's rows. An offset that differs
    between rows is a part that has no columns.
    """

    model: Scorer
    draws: RepresentativeDraws

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        if self.draws.profile is None or self.draws.profile.parts is None:
            raise ValueError(
                "This needs the average of each term, which a file of format version 2 does not "
                "hold. Save a result of pmd.median again."
            )
        return self.draws.profile.parts

    @cached_property
    def columns(self) -> list[Array]:
        """The design columns of each part, followed by those of its unseen groups."""
        terms, found = self.model.terms, []
        for part in self.parts:
            own = np.array(part.columns, int)
            if terms is not None:
                extra = np.flatnonzero(abs(terms.averages[:, own]).sum(axis=1))
                own = np.append(own, terms.width + extra)
            found.append(own)
        return found

    def of_rows(self, design: Design) -> Array:
        """Return the (rows, outputs, parts) values. The baseline comes last."""
        matrix, each = _by_column(design), []
        for part, columns in zip(self.parts, self._columns_of(design), strict=True):
            slopes = slopes_of(self.model, part.columns)[:, columns]
            value = matrix[:, columns] @ slopes.T if part.columns else design.offset
            each.append(value - part.mean)
        used = [at for part in self.parts for at in part.columns]
        rest = slopes_of(self.model, np.setdiff1d(np.arange(self.model.slopes.shape[1]), used))
        baseline = matrix @ rest[:, : matrix.shape[1]].T + np.sum([x.mean for x in self.parts], 0)
        if all(part.columns for part in self.parts):
            baseline = baseline + design.offset
        found = np.stack([*each, baseline], axis=2)
        found[design.blank] = np.nan
        return found

    def largest(self, top: int, design: Design) -> Array:
        """Return each row's ``top`` parts by absolute value, with the shape (rows, top, 3).

        The last axis has the part's position, its value, and the share of draws of the same sign.
        """
        scored = design.with_blanks_as_zeros()
        contrasts = self._contrasts(scored)
        with np.errstate(invalid="ignore"):
            values = (contrasts[..., None] * self.of_rows(scored)[..., :-1]).sum(axis=1)
        order = np.argsort(-abs(values), axis=1, kind="stable")[:, :top]
        values = np.take_along_axis(values, order, axis=1)
        agreement, matrix = np.ones(values.shape), _by_column(design)
        for at, columns in enumerate(self._columns_of(design)):
            rows, places = np.nonzero(order == at)
            deviations, cells = self._deviations[..., columns], matrix[:, columns]
            for part in chunks(len(rows) * bool(len(columns)), self._deviations[..., 0].size):
                own, value = rows[part], values[rows[part], places[part], None]
                each = cells[own] @ deviations.reshape(-1, len(columns)).T
                each = each.reshape(len(own), *deviations.shape[:2]) - self._mean_deviations(at)
                each = value + np.einsum("rdo,ro->rd", each, contrasts[own])
                agrees = np.sign(each) == np.sign(value)
                agreement[own, places[part]] = agrees @ self.draws.weights
        found = np.stack([order, values, agreement.round(14)], axis=2)
        found[design.blank] = np.nan
        return found

    def _columns_of(self, design: Design) -> list[Array]:
        return [columns[columns < design.matrix.shape[1]] for columns in self.columns]

    def _contrasts(self, design: Design) -> Array:
        """Return the (rows, outputs) weights that give the predictor that is explained.

        That is the first predictor, or for unordered classes the predicted class's less their mean.
        """
        each = np.eye(len(self.model.slopes))
        if not self.model.family.unordered:
            return np.tile(each[0], (len(design), 1))
        return (each - each.mean())[self.model.outputs(design).argmax(axis=1)]

    @cached_property
    def _deviations(self) -> Array:
        """Each draw's (outputs, columns) slopes, less the median's."""
        model = self.model
        slopes = slopes_of_draws(self.draws, model.linear.columns.layout, model.terms)
        return slopes - model.slopes_with_averages

    def _mean_deviations(self, at: int) -> Array:
        """Return how far a part's average in each draw is from its average under the median.

        The saved column means are rounded, so they are first adjusted to give the saved average.
        """
        assert self.draws.profile is not None
        columns = list(self.parts[at].columns)
        means = np.nan_to_num(self.draws.profile.means[columns])
        slopes = self.model.slopes[:, columns]
        gaps = self.parts[at].mean - slopes @ means
        return self._deviations[..., columns] @ (means + np.linalg.pinv(slopes) @ gaps)


def slopes_of(model: Scorer, columns: Any) -> Array:
    """Return a model's `slopes_with_averages`, after setting all but some columns to zero."""
    slopes = np.zeros(model.slopes.shape)
    slopes[:, list(columns)] = model.slopes[:, list(columns)]
    return slopes if model.terms is None else model.terms.with_averages(slopes)


def table_of_parts(explanation: Explanation, rows: RowsToScore) -> pd.DataFrame:
    """Return a column for each part and the baseline, under each output if there are several."""
    cells, model = np.concatenate(rows.in_blocks(explanation.of_rows)), explanation.model
    names = [part.name for part in explanation.parts]
    columns = pd.Index([*names, "_baseline" if "baseline" in names else "baseline"])
    if model.classes is not None and cells.shape[1] > 1:
        outputs = pd.Index(model.classes[-cells.shape[1] :], dtype=object)
        columns = pd.MultiIndex.from_product([outputs, columns])
    return pd.DataFrame(cells.reshape(len(cells), -1), index=rows.index, columns=columns)


def table_of_reasons(explanation: Explanation, rows: RowsToScore, top: int) -> pd.DataFrame:
    """Return the name, the value and the draws' agreement for each row's largest parts."""

    def reasons(design: Design) -> Array:
        parts = chunks(len(design), len(explanation.parts), 8 * CHUNK_CELLS)
        return np.concatenate([explanation.largest(top, design.take(part)) for part in parts])

    cells = np.concatenate(rows.in_blocks(reasons))
    names, columns = np.array([*(part.name for part in explanation.parts), None]), {}
    for at, (position, value, agreement) in enumerate(cells.transpose(1, 2, 0), 1):
        columns[f"reason_{at}"] = names[np.nan_to_num(position, nan=-1).astype(int)]
        columns |= {f"part_{at}": value, f"agreement_{at}": agreement}
    return pd.DataFrame(columns, index=rows.index)


def _by_column(design: Design) -> Any:
    """Return the design matrix in a format whose columns are quick to slice."""
    matrix = design.matrix
    return matrix if isinstance(matrix, np.ndarray) else sparse.csc_array(matrix)
