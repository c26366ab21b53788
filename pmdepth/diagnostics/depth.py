"""`depth`: how much of the posterior agrees with any hypothesis."""

from __future__ import annotations

from typing import Any

import pandas as pd

from pmdepth.core.depth import set_aside
from pmdepth.diagnostics.compare import depth_source


def depth(
    fit: Any,
    point_or_X: Any = None,
    *,
    point: Any = None,
    X: Any = None,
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
    point_or_X : optional
        After a result, ``point``. After a trace, ``X``, as in :func:`median`.
    point : array, dict, Dataset or PredicateMedian, optional
        The hypothesis: a vector in the order of `summary`'s rows, or values by variable, such as
        ``pm.find_MAP`` returns. By default, the median.
    X : optional
        The rows to count on. By default, those that the median was found on.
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
    if point_or_X is not None:
        if (point if source.finished else X) is not None:
            raise TypeError("Got a value both by position and by name. Write point= and X=.")
        point, X = (point_or_X, X) if source.finished else (point, point_or_X)
    set_aside(delta or 0, 1)
    return source.depth(point, X, delta, pointwise, kwargs)
