"""`depth`: how much of the posterior agrees with any hypothesis."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.depth import set_aside
from pmdepth.diagnostics.compare import depth_source


def depth(
    fit: Any,
    X: Any = None,
    *,
    point: Any = None,
    delta: float | None = None,
    pointwise: bool = False,
    **kwargs: Any,
) -> float | pd.Series:
    """Count the share of the posterior that agrees with a hypothesis on its worst row.

    This is Algorithm 1 of Gilad-Bachrach and Burges (2013).

    Parameters
    ----------
    fit : PredicateMedian, VoteMedian or trace
        A result of :func:`median`, or its first argument.
    X : optional
        The rows to count on. By default, those that the median was found on.
    point : array, dict, Dataset or PredicateMedian, optional
        The hypothesis: a vector in the order of `summary`'s rows, or values by variable, such as
        ``pm.find_MAP`` returns. By default, the median.
    delta : float, optional
        Set aside the worst floor(delta x rows) rows (Definition 3). By default, the fit's own.
        It changes the count only: the median is not sought again.
    pointwise : bool, default False
        Return the depth on each row, none set aside.
    **kwargs
        With a trace, the other arguments of :func:`median`. With a result, ``offset`` for ``X``.

    Returns
    -------
    float or pandas.Series
        The Series has the index of the rows.

    Examples
    --------
    >>> import pmdepth as pmd
    >>> draws = [[-1.0], [1.0], [2.0], [3.0]]
    >>> pmd.depth(draws, [[1.0]], family="bernoulli", point=[-5.0])
    0.25
    """
    source = depth_source(fit)
    if source.finished and point is None and _is_flat(X):
        raise TypeError(
            "X is one list of numbers, which could be rows or a hypothesis. For a hypothesis, "
            "write point=. For rows, pass a table, or name the hypothesis too with point=fit."
        )
    set_aside(delta or 0, 1)
    return source.depth(point, X, delta, pointwise, kwargs)


def _is_flat(X: Any) -> bool:
    if isinstance(X, Mapping):
        return all(np.ndim(x) == 0 for x in X.values())
    if isinstance(X, list | tuple):
        return all(isinstance(x, Real) for x in X)
    return getattr(X, "ndim", None) == 1
