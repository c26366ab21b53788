"""Moving the group effects of a few draws, so that their mean response is the whole posterior's.

With hundreds of wide and nearly independent effects, no small subset of the draws has the right
spread and tails in every group. But each group's effects can be moved separately, which gives as
many free numbers as there are groups times draws. The moved draws serve for averages only.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize

from pmdepth.core.arrays import Array, chunks, dense
from pmdepth.model.designs import Design
from pmdepth.model.expressions import Constant
from pmdepth.model.new_groups import GroupEffects, groupings
from pmdepth.model.predictor import new_effects
from pmdepth.model.representative import Predictive, RepresentativeDraws

#: The most iterations of L-BFGS. The accuracy check decides whether they were enough.
MOST_UPDATES = 150

#: The step in a linear predictor from which the slope of the mean response is taken.
NUDGE = 1e-6

#: If a row has k effects, a group is calibrated on this many rows times k squared. An unseen
#: group gets `ROWS_OF_UNSEEN` times as many, since the errors of its rows do not cancel in a total.
ROWS_OF_GROUP, ROWS_OF_UNSEEN = 8, 16

#: The most rows, and the most rows x draws x outputs, in a calibration. They bound its time.
MOST_COPIES, MOST_CALIBRATED = 2**18, 2**23


def in_every_group(whole: Predictive, unseen: Design, design: Design, seed: int) -> Design:
    """Return copies of some rows, put at random into each known group and into an unseen one.

    ``unseen`` has the rows as `in_new_groups` gives them, with their cells in the extra columns.
    Groups that are nested in the fit's rows, ``design``, stay so.
    """
    terms = whole.model.terms
    assert terms is not None
    rng = np.random.default_rng(seed)
    each = sorted(groupings(terms), key=lambda x: -x.columns.shape[1])
    # A row may be new to one grouping and known to another, and every such pair must be served.
    seats = [x.columns.shape[1] * (3 if len(each) > 1 else 2) // 2 + ROWS_OF_UNSEEN for x in each]
    count = min(ROWS_OF_GROUP * terms.n_new_effects**2 * seats[0], MOST_COPIES)
    width = unseen.matrix.shape[1] - terms.n_new_effects
    # The rows are sorted and dealt to the groups in rounds, so that each gets some from both ends.
    picked = rng.permutation(max(count, len(unseen)))[:count] % len(unseen)
    rows = unseen.take(picked[unseen.matrix[:, width:].sum(axis=1)[picked].argsort(kind="stable")])
    cells = dense(rows.matrix[:, width:])
    columns, dealt = np.empty(cells.shape, int), dict[int, Array]()
    for place, (own, size) in enumerate(zip(each, seats, strict=True)):
        rounds = np.tile(np.minimum(np.arange(size), own.columns.shape[1]), (count // size + 1, 1))
        group, at = rng.permuted(rounds, axis=1).ravel()[:count], own.positions
        for finer, theirs in dealt.items():
            parents = _parents(design, each[finer], own)[theirs]
            group = np.where(parents < 0, group, parents)
        dealt[place] = group
        columns[:, at] = np.column_stack([own.columns, width + at]).T[group]
        cells[:, at] *= np.column_stack([own.weights, np.ones(len(at))]).T[group]
    places = np.repeat(np.arange(count), cells.shape[1]), columns.ravel()
    common = sparse.hstack([rows.matrix[:, :width], sparse.csr_array(cells.shape)], format="csr")
    matrix = common + sparse.csr_array((cells.ravel(), places), common.shape)
    return Design(matrix, rows.offset, pd.RangeIndex(count)).take(rng.permutation(count))


def _parents(design: Design, finer: GroupEffects, coarser: GroupEffects) -> Array:
    """Return the coarser group of each finer one, and last of an unseen one; -1 if it has none."""
    parents = np.full(finer.columns.shape[1] + 1, -1)
    if any(isinstance(x.source, Constant) for x in finer.factors):  # Each row is its own group.
        return parents
    pairs = design.in_blocks(partial(_shared_rows, finer.columns[0], coarser.columns[0]))
    children, found = sum(pairs[1:], pairs[0]).nonzero()
    if len(np.unique(children)) == len(children):
        parents[children] = found
    return parents


def _shared_rows(columns: Array, others: Array, design: Design) -> sparse.csr_array:
    matrix = abs(sparse.csr_array(design.matrix))
    return sparse.csr_array(matrix[:, columns].T @ matrix[:, others])


def calibrated(prefix: Predictive, rows: Design, means: Array, units: Array) -> RepresentativeDraws:
    """Return equally weighted draws whose mean responses on ``rows`` are near ``means``.

    They start as the prefix, and the sum of the squared errors, in ``units``, is minimised. Each
    coefficient keeps the posterior's mean, and those that do not vary by group are not moved.
    """
    model, draws, terms = prefix.model, prefix.draws, prefix.model.terms
    assert terms is not None
    layout, count, size = model.linear.columns.layout, *draws.vectors.shape
    new = new_effects(draws, terms, layout.slopes(draws.vectors), layout.slopes(draws.mean))
    start = np.hstack([draws.vectors, new.values.reshape(count, -1)]).T
    start -= start.mean(axis=1, keepdims=True)
    sds, by_group = start.std(axis=1), terms.averages.indices
    sds[:size] *= np.isin(layout.columns, by_group)
    start += np.append(draws.mean, new.mean)[:, None]

    # Each output of each row is a linear function of the coefficients and the new effects.
    outputs, width = layout.outputs, rows.matrix.shape[1] - terms.n_new_effects
    each = sparse.eye_array(outputs)
    known = sparse.kron(each, rows.matrix[:, :width], format="csr") @ layout.matrix
    extra = sparse.kron(each, rows.matrix[:, width:], format="csr")
    by_row = np.arange(outputs * len(rows)).reshape(outputs, -1).T.ravel()
    matrix = sparse.hstack([known, extra], format="csr")[by_row]

    # The cutpoints of an ordinal model stay in order only if all outputs share the new effects.
    shared = np.ones((outputs, 1)) if model.family.ordered else np.eye(outputs)
    ties = [sparse.eye_array(size), sparse.kron(shared, sparse.eye_array(terms.n_new_effects))]
    moves = sparse.csr_array(sparse.diags_array(sds) @ sparse.block_diag(ties))
    # Scaling each direction by its influence on the errors makes L-BFGS converge much sooner.
    squares = (matrix @ moves) ** 2
    influence = (1 / squares.sum(axis=1).clip(min=1e-300)) @ squares
    moves = moves[:, influence > 0] @ sparse.diags_array(influence[influence > 0] ** -0.5)
    at_start = (matrix @ start).reshape(len(rows), outputs, count) + rows.offset[..., None]
    parts = [
        (x, matrix[x.start * outputs : x.stop * outputs] @ moves)
        for x in chunks(len(rows), outputs * count, 2**16)
    ]

    def centred(steps: Array) -> Array:
        steps = steps.reshape(-1, count)
        return steps - steps.mean(axis=1, keepdims=True)

    def loss(steps: Array) -> tuple[float, Array]:
        steps = centred(steps)
        total, gradient = 0.0, np.zeros(steps.shape)
        for part, directions in parts:
            eta = at_start[part] + (directions @ steps).reshape(-1, outputs, count)
            own, slopes = _squared_errors(prefix, eta.swapaxes(1, 2), means[part], units[part])
            total += own
            gradient += directions.T @ slopes.reshape(-1, count)
        return total, centred(gradient).ravel()

    options = {"maxiter": MOST_UPDATES, "maxcor": 5}
    steps = np.zeros(moves.shape[1] * count)
    steps = minimize(loss, steps, jac=True, method="L-BFGS-B", options=options).x
    found = (start + moves @ centred(steps)).T
    new = replace(new, values=found[:, size:].reshape(new.values.shape))
    return replace(draws, vectors=np.ascontiguousarray(found[:, :size]), new_groups=new)


def _squared_errors(
    prefix: Predictive, eta: Array, means: Array, units: Array
) -> tuple[float, Array]:
    """Return the loss of (rows, draws, outputs) predictors, and its (rows, outputs, draws) slopes.

    The errors go through the inverse hyperbolic sine, so that no wild row dominates.
    """
    with np.errstate(all="ignore"):
        responses = prefix.responses(eta)
        errors = np.nan_to_num((prefix.draws.weights @ responses - means) / units)
        weights = 2 * np.arcsinh(errors) / np.hypot(1, errors) / units / eta.shape[1] / NUDGE
        each = [
            np.einsum("rdc,rc->rd", prefix.responses(eta + step) - responses, weights)
            for step in NUDGE * np.eye(eta.shape[2])
        ]
    slopes = np.stack(each, axis=1)
    return float((np.arcsinh(errors) ** 2).sum()), np.where(np.isfinite(slopes), slopes, 0)
