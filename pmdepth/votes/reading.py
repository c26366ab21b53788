"""Reading votes: shares of each class, or what each draw predicts."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, require_finite, unmasked
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.model.labels import align, is_default, labels_of, locate, match
from pmdepth.model.outcomes import class_positions, read_classes, require_few_classes
from pmdepth.model.table import Frame, as_table, per_row
from pmdepth.readers.traces import Trace, count_divergences, is_trace, read_trace
from pmdepth.readers.weights import beside_draws, read_weights
from pmdepth.votes.problem import VoteShares, positions

#: Shares may miss [0, 1], or a sum of 1, by this much, as they do in single precision.
SHARE_ROUNDING = 1e-6

_GROUPS = ("posterior", "predictions", "posterior_predictive")
_CURE = "Drop that row, or that draw."


def read_votes(
    votes: Any,
    frame: Frame,
    classes: Sequence[Any] | None,
    var_name: str | None,
    threshold: float | None,
    log_weights: Any,
    smooth: bool,
) -> VoteShares:
    """Read the votes on the rows of ``frame``, in any of the forms of `median_from_votes`."""
    if threshold is not None and not (isinstance(threshold, Real) and np.isfinite(threshold)):
        raise ValueError(f"threshold must be a finite number; got {threshold!r}.")
    index, notes = frame.index, tuple[str, ...]()
    trace: Trace = {}
    if is_trace(votes) and not isinstance(votes, xr.DataArray):
        trace = read_trace(votes)
        votes, notes = _variable(trace, var_name, len(index))
    elif var_name is not None:
        raise ValueError("var_name picks a variable of a trace, and this is no trace. Drop it.")
    elif isinstance(votes, xr.DataArray) and {"draw", "sample"} & set(votes.dims):
        trace = read_trace(votes.rename("votes"))

    found = _read(votes, frame, classes, threshold)
    if (predictions := found.predictions) is None:
        if log_weights is not None:
            raise ValueError(
                "log_weights weighs each draw's predictions, and votes holds shares. Pass the "
                "predictions as (draws, rows), or weigh the shares yourself."
            )
        return replace(found, notes=notes)
    if log_weights is not None:
        log_weights = beside_draws(log_weights, votes)
        importance = read_weights(log_weights, trace, predictions.shape[:2], smooth)
        weighted = VoteShares.of_predictions(predictions, found.classes, index, importance.weights)
        found = replace(weighted, whole_scores=found.whole_scores, doubt=importance.doubt)
        notes += importance.notes
    divergences = count_divergences(trace, predictions)
    return replace(found, threshold=threshold, notes=notes, divergences=divergences)


def read_test_votes(votes: Any, frame: Frame, own: VoteShares) -> VoteShares:
    """Read the votes on other rows, with the threshold and the weights of ``own``."""
    if is_trace(votes) and not isinstance(votes, xr.DataArray):
        raise TypeError("votes_test is a trace. Pass one variable, as in idata.predictions['p'].")
    try:
        vote_shares = _read(votes, frame, own.classes, None, own)
    except (TypeError, ValueError) as error:
        error.add_note("Here the votes are votes_test, and X is X_test.")
        raise
    if vote_shares.predictions is None or own.weights is None:
        return vote_shares
    if (n_draws := vote_shares.predictions[..., 0].size) != own.weights.size:
        raise ValueError(
            f"votes_test has {n_draws:,} draws, but the fit has weights for {own.weights.size:,}. "
            "Pass the same draws in the same order, or weighted shares."
        )
    weights = own.weights.reshape(vote_shares.predictions.shape[:2])
    return VoteShares.of_predictions(vote_shares.predictions, own.classes, frame.index, weights)


def _read(
    votes: Any, frame: Frame, classes: Any, cut: float | None, of_fit: VoteShares | None = None
) -> VoteShares:
    """Recognise the form of the votes, and read them.

    ``cut`` is the user's threshold. ``of_fit`` holds the votes of an earlier fit, whose threshold
    applies only if these votes are scores.
    """
    index, rows = frame.index, len(frame.index)
    if isinstance(votes, xr.DataArray) and {*SAMPLE_DIMS, "sample"} & set(votes.dims):
        return _count_predictions(*_stacked(votes, frame, classes), index, cut, of_fit)
    if isinstance(votes, xr.DataArray) and votes.ndim == 2 and _classes_first(votes, frame):
        votes = votes.T
    shape: tuple[int, ...] = getattr(votes, "shape", ())
    # Refuse too many classes before copying. A 2-D table is exempt, as it may be (draws, rows).
    if len(shape) > 2 and shape[-2] == rows != shape[-1]:
        require_few_classes(shape[-1])
    values = _cells(as_table(votes))
    shape, last = values.shape, values.ndim - 1
    if shape in ((rows,), (rows, 1)) and shape != (1, 1):
        return _read_shares(votes, frame, classes, cut)
    if len(shape) == 2 and shape[0] == rows and (shape[1] != rows or _sum_to_one(values)):
        return _read_shares(votes, frame, classes, cut)
    # The rows' axis follows one axis of draws or two, and an axis of classes may follow it.
    axis = next((x for x in (last, last - 1) if x in (1, 2) and shape[x] == rows), None)
    if axis is None:
        raise ValueError(
            f"votes has shape {shape}, but X has {rows:,} rows. Pass a share for each row, a "
            "(rows, classes) table of shares, or each draw's predictions as (draws, rows)."
        )
    if (order := match(labels_of(votes, axis), frame.labels, "votes")) is not None:
        values = values.take(order, axis=axis)
    if axis < last:
        class_order, classes = _class_order(labels_of(votes, last), classes)
        values = values[..., class_order]
    return _count_predictions(values[None] if axis == 1 else values, classes, index, cut, of_fit)


def _class_order(own: pd.Index | None, classes: Any) -> tuple[Any, Any]:
    """Return the order that puts the votes' classes as ``classes`` has them, and their labels.

    If the two sets of labels have none in common, ``classes`` renames them by position.
    """
    if own is None or classes is None:
        return slice(None), own if classes is None else classes
    if (locate(own.unique(), list(classes)) < 0).all():
        return slice(None), classes
    order = match(own, list(classes), "votes", "classes=")
    return slice(None) if order is None else order, classes


def _labels_rows(votes: xr.DataArray, dim: Any, frame: Frame) -> bool:
    """Tell whether a dimension is that of the rows, by its name or by its labels."""
    own = labels_of(votes, votes.get_axis_num(dim))
    if dim == frame.index.name or own is None or frame.labels is None or is_default(own):
        return dim == frame.index.name
    return len(own) == len(frame.index) and bool((locate(own, frame.index) >= 0).all())


def _classes_first(votes: xr.DataArray, frame: Frame) -> bool:
    """Tell whether a DataArray holds shares as (classes, rows)."""
    first, second = (_labels_rows(votes, dim, frame) for dim in votes.dims)
    return second and not first and votes.dtype.kind == "f" and _sum_to_one(votes.values.T)


def _cells(votes: Any) -> Array:
    """Return the votes as an array of numbers or of text."""
    try:
        values = np.asarray(unmasked(votes))
    except ValueError as error:
        raise ValueError("votes is ragged: every draw must predict every row.") from error
    if values.dtype == object and not values.ndim:
        raise TypeError(
            f"votes must be shares or predictions for each row; got {type(votes).__name__}."
        )
    if values.dtype != object:
        return values
    blank = pd.isna(values)
    if pd.api.types.infer_dtype(values[~blank]) != "string":
        return as_numbers(np.where(blank, np.nan, values), "votes")
    if blank.any():
        raise ValueError(f"votes holds NaN at position {np.argwhere(blank)[0].tolist()}. {_CURE}")
    return values


def _sum_to_one(values: Array) -> bool:
    return values.dtype.kind in "biuf" and np.allclose(values.sum(axis=1), 1, 0, SHARE_ROUNDING)


def _read_shares(votes: Any, frame: Frame, classes: Any, threshold: float | None) -> VoteShares:
    if threshold is not None:
        raise ValueError("threshold cuts each draw's prediction, and these are shares. Drop it.")
    index = frame.index
    shares = per_row(frame.pairable(votes), index, "votes")
    shares = as_numbers(shares, "votes").reshape(len(index), -1)
    require_finite(shares, "votes", [("row", index)], _CURE)
    if (outside := np.abs(shares - 0.5) > 0.5 + SHARE_ROUNDING).any():
        raise ValueError(
            f"votes holds {shares[outside][0]:g} at row {listed(index[outside.any(axis=1)][:1])}, "
            "and a share lies in [0, 1]. Divide counts by the number of draws, or pass each "
            "draw's predictions as (draws, rows)."
        )
    shares = shares.clip(0, 1)
    if shares.shape[1] == 1:
        shares = np.column_stack([1 - shares, shares])
    elif not _sum_to_one(shares):
        worst = np.abs(shares.sum(axis=1) - 1).argmax()
        raise ValueError(
            f"The shares of row {listed(index[[worst]])} sum to {shares[worst].sum():.7g}, not 1. "
            "Divide by the sum; or, if the columns are draws, transpose votes."
        )
    else:
        order, classes = _class_order(labels_of(as_table(votes), 1), classes)
        shares = shares[:, order]
    return VoteShares(shares.round(14), read_classes(classes, shares.shape[1]), index)


def _count_predictions(
    values: Array, classes: Any, index: pd.Index, cut: float | None, of_fit: VoteShares | None
) -> VoteShares:
    """Count (chain, draw, rows) labels or scores, or (chain, draw, rows, classes) scores."""
    if not values.size:
        raise ValueError("votes holds no draws. Pass at least one draw's predictions.")
    shape, values = values.shape[:3], values.reshape(-1, *values.shape[2:])
    real = values.dtype.kind == "f"
    if real:
        require_finite(values, "votes", [("draw", None), ("row", index)], _CURE)
    fractional = real and values.ndim == 2 and bool((values % 1).any())
    whole = values.dtype.kind in "iuf" and not fractional
    like_fit = of_fit is not None and of_fit.whole_scores and whole
    fit_cut = None if of_fit is None else of_fit.threshold
    if values.ndim == 3:
        if cut is not None:
            raise ValueError("Each draw votes for its likeliest class here. Drop threshold.")
        classes = read_classes(classes, values.shape[2])
        predictions: Array = as_numbers(values, "votes").argmax(axis=2)
    elif cut is not None or fractional or like_fit:
        scores = as_numbers(values, "votes")
        probabilities = fractional and 0 <= scores.min() <= scores.max() <= 1
        if fit_cut is not None and probabilities and not 0 < fit_cut < 1:
            raise ValueError(
                f"These predictions are probabilities, but the fit cut its own at "
                f"{fit_cut:g}. Pass them on the fit's scale, or as a share for each row."
            )
        cut = fit_cut if cut is None else cut
        if cut is None and not probabilities:
            raise ValueError(
                f"The draws' predictions run from {scores.min():.3g} to {scores.max():.3g}, so "
                "they are neither labels nor probabilities in [0, 1]. If they are scores, say "
                "above what they are positive: threshold=0 for log odds."
            )
        classes, predictions = read_classes(classes, 2), scores > (0.5 if cut is None else cut)
        if like_fit:
            as_labels = class_positions(values, classes)
            if (as_labels >= 0).all() and (as_labels != predictions).any():
                raise ValueError(
                    f"These predictions could be labels, or whole numbers to cut at {cut:g} as the "
                    "fit's were. Pass each row's share, as in "
                    f"(predictions > {cut:g}).mean(axis=0)."
                )
    else:
        if classes is None:
            classes = np.sort(pd.unique((values.astype(int) if real else values).ravel()))
            classes = [0, 1] if set(classes.tolist()) <= {0, 1} else classes
        if len(classes) < 2:
            raise ValueError(f"The only class is {listed(classes)}. Name them all with classes=.")
        classes = read_classes(classes, len(classes))
        predictions = positions(values, classes, "votes")
    found = VoteShares.of_predictions(predictions.astype(np.uint8).reshape(shape), classes, index)
    return replace(found, whole_scores=cut is not None and whole)


def _variable(trace: Trace, name: str | None, rows: int) -> tuple[xr.DataArray, tuple[str, ...]]:
    """Return a trace's variable, from the first group where it has X's rows, and a note."""
    groups = {group: trace[group] for group in _GROUPS if group in trace}
    holding = [group for group, variables in groups.items() if name in variables.data_vars]
    if not holding:
        names = dict.fromkeys(x for variables in groups.values() for x in variables.data_vars)
        raise ValueError(
            f"Say with var_name= which of {listed(names)} holds each draw's prediction for the "
            f"rows of X; got {name!r}. pm.Deterministic records one."
        )
    fitting = [group for group in holding if rows in _sizes(groups[group][name]).values()]
    group = (fitting or holding)[0]
    note = f"The votes are counted from {name!r} in the trace's {group} group."
    if name in trace.get("observed_data", ()):
        note += " Those are simulated outcomes, whose noise lowers every depth."
    return groups[group][name], (note,)


def _sizes(variable: xr.DataArray) -> dict[Any, int]:
    return {dim: n for dim, n in variable.sizes.items() if dim not in (*SAMPLE_DIMS, "sample")}


def _stacked(variable: xr.DataArray, frame: Frame, classes: Any) -> tuple[Array, Any]:
    """Return a variable as (chain, draw, rows), with any classes last, and the classes."""
    sizes, rows = _sizes(variable), len(frame.index)
    along = [dim for dim, size in sizes.items() if size == rows]
    along = sorted(along, key=lambda dim: not _labels_rows(variable, dim, frame))[:1]
    across = [dim for dim, size in sizes.items() if dim not in along and size > 1]
    if not along or len(across) > 1:
        raise ValueError(
            f"Each draw of the votes has shape {tuple(sizes.values())}, but X has {rows:,} rows. "
            "It needs a prediction for each row, or one for each row and class."
        )
    if across:
        require_few_classes(sizes[across[0]])
        order, classes = _class_order(labels_of(variable, variable.dims.index(across[0])), classes)
        variable = variable.isel({across[0]: order})
    variable = align(variable, frame.labels, "votes", axis=variable.dims.index(along[0]))
    ordered = variable.transpose(*SAMPLE_DIMS, ..., *along, *across, missing_dims="ignore")
    chains = variable.sizes.get("chain") or 1
    shape = chains, -1, rows, *(sizes[dim] for dim in across)
    return _cells(ordered.values).reshape(shape), classes
