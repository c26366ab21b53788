"""The tables of `LinearModel.explain`: each term's part of a row's linear predictor."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import CHUNK_CELLS, Array, chunks
from pmdepth.messages import listed
from pmdepth.model.designs import Design
from pmdepth.model.outcomes import class_positions
from pmdepth.model.representative import Part, RepresentativeDraws
from pmdepth.model.rows import RowsToScore
from pmdepth.model.scorer import Scorer
from pmdepth.model.slopes import slopes_of_draws

#: A part this near to zero, on the scale of the link, is rounding error and pushes neither way.
LEAST_PUSH = 1e-9

#: Logarithms of odds are clipped at this size, beyond which a database's EXP may fail.
LARGEST_EXPONENT = 200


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

    def reasons(self, top: int, design: Design, targets: Array | None) -> Array:
        """Return each row's first ``top`` reasons, with the shape (rows, top, 3).

        The last axis has the part's position, its value, and the share of draws of the same sign.
        ``targets`` has the position of the class that is explained on each row, or -1 for a blank.
        By default that is the predicted class.
        """
        scored = design.with_blanks_as_zeros()
        contrasts, values, sizes = self._pushes(scored, targets)
        order = np.argsort(-sizes, axis=1, kind="stable")[:, :top]
        values, sizes = (np.take_along_axis(x, order, axis=1) for x in (values, sizes))
        order[sizes < 0] = -1
        order[design.blank if targets is None else design.blank | (targets < 0)] = -1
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
        found[order < 0] = np.nan
        return found

    def _columns_of(self, design: Design) -> list[Array]:
        return [columns[columns < design.matrix.shape[1]] for columns in self.columns]

    def _pushes(self, design: Design, targets: Array | None) -> tuple[Array, Array, Array]:
        """Return the contrast of the outputs that is explained, its parts, and their sizes.

        The contrast is (rows, outputs) weights. Reasons are ranked by size, and a part that does
        not push towards the row's target has the size -1. In a regression every part counts.
        """
        model, cells = self.model, self.of_rows(design)
        parts, each = cells[..., :-1], np.eye(cells.shape[1])
        if model.classes is None:
            return np.tile(each[0], (len(design), 1)), parts[:, 0], abs(parts[:, 0])
        eta = model.outputs(design)
        predicted = model.family.decide(eta, model.threshold)
        targets = predicted if targets is None else targets.clip(0)
        if model.family.unordered:
            contrasts = (each - each.mean())[targets]
            values = np.einsum("ro,rop->rp", contrasts, parts)
            pushes = np.where(_raises_probability(eta, parts, targets), values, 0)
        else:
            cut = model.family.cut(model.threshold)
            upwards = _lies_above(cells[..., -1] - cut, predicted, targets)
            # The cutpoint below the class matters on the way up, and the one above on the way down.
            contrasts = each[targets - upwards]
            values = np.einsum("ro,rop->rp", contrasts, parts)
            pushes = np.where(upwards[:, None], values, -values)
        return contrasts, values, np.where(pushes > LEAST_PUSH, pushes, -1)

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


def _lies_above(baselines: Array, predicted: Array, targets: Array) -> Array:
    """Return whether a rise of the predictor is a push towards each row's ordered target class.

    For a class in the middle that depends on the side from which it is approached: from the row's
    own class, or for a row that is already in it, from the baseline. The (rows, cutpoints)
    ``baselines`` are positive where the baseline is above the cutpoint.
    """
    rows, last = np.arange(len(targets)), baselines.shape[1]
    middle = baselines[rows, targets - 1] + baselines[rows, np.minimum(targets, last - 1)]
    from_baseline = (targets == last) | ((targets > 0) & (middle <= 0))
    return np.where(predicted == targets, from_baseline, predicted < targets)


def _raises_probability(eta: Array, parts: Array, targets: Array) -> Array:
    """Return whether the unordered target class is likelier with each part than without it."""
    is_other = np.arange(eta.shape[1]) != targets[:, None]
    gaps = eta - eta.max(axis=1, keepdims=True, where=is_other, initial=-np.inf)
    own = parts[np.arange(len(parts)), targets, None]
    present, without = (
        np.exp(x.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)).sum(axis=1, where=is_other[..., None])
        for x in (gaps[..., None], gaps[..., None] + (own - parts))
    )
    return without > present * (1 + LEAST_PUSH)


def read_towards(towards: Any, classes: Array | None) -> int | None:
    """Return the position of the class that the reasons should be about, if one is named."""
    if towards is None:
        return None
    if classes is None:
        raise ValueError(
            "towards names a class, and a regression has none. Leave it out: the reasons are "
            "then the largest parts of either sign."
        )
    if np.ndim(towards) or (position := int(class_positions([towards], classes)[0])) < 0:
        raise ValueError(f"towards must be one of the classes {listed(classes)}; got {towards!r}.")
    return position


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


def table_of_reasons(
    explanation: Explanation, rows: RowsToScore, top: int, targets: Array | int | None
) -> pd.DataFrame:
    """Return the name, the value and the draws' agreement for each row's first reasons.

    ``targets`` is the position of the class to explain, for all rows or for each.
    """

    def reasons(design: Design, own: Array | int | None = targets) -> Array:
        each = None if own is None else np.broadcast_to(own, len(design))
        return np.concatenate(
            [
                explanation.reasons(top, design.take(part), None if each is None else each[part])
                for part in chunks(len(design), len(explanation.parts), 8 * CHUNK_CELLS)
            ]
        )

    if isinstance(targets, np.ndarray):
        blocks = rows.in_blocks(lambda block: block)
        pieces = np.split(targets, np.cumsum([len(block) for block in blocks]))
        cells = np.concatenate(list(map(reasons, blocks, pieces)))
    else:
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
