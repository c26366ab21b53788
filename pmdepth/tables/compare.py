"""`compare`: a row for each estimator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pmdepth.tables.columns import in_order
from pmdepth.tables.sources import depth_source
from pmdepth.tables.table import table


def compare(
    fit: Any,
    X_test: Any = None,
    y_test: Any = None,
    points: Mapping[str, Any] | None = None,
    *,
    offset_test: Any = None,
    **kwargs: Any,
) -> pd.DataFrame:
    """Compare the predicate median with the MAP, the mean and the marginal median.

    Parameters
    ----------
    fit : PredicateMedian, VoteMedian or trace
        A result of :func:`median`, or its first argument. A result of :func:`median_from_votes`
        is set beside the ordinary fits of its own class.
    X_test : optional
        Other rows, in the form that :func:`median` takes. Given draws with no model and no ``X``,
        they are also the rows that the median is found on.
    y_test : array, optional
        The response on ``X_test``. Without it, scores use the model's own response, or ``y``.
    points : dict, optional
        More hypotheses by name, each as in :func:`depth`.
    offset_test : float, array or str, optional
        The offset of ``X_test``, if :func:`median` was given one for each row.
    **kwargs
        With a trace, the other arguments of :func:`median`. With a median from votes,
        ``votes_test``: the votes on ``X_test``.

    Returns
    -------
    pandas.DataFrame
        A row for each estimator; then ``vote``, the posterior's majority on each row, whose depth
        is the ceiling; and ``posterior``, which predicts with the posterior predictive. Remarks
        print under the table, and are kept in ``attrs["notes"]``. The last is the verdict on
        whether the median matters, which is also ``attrs["verdict"]``. ``attrs["ship"]`` lists
        the estimators that may be shipped, and is empty if the draws cannot be relied on.
        The manual's page :doc:`compare` describes each row and column.

    Warns
    -----
    UserWarning
        If chains vote differently or mix slowly, or if the median's depth is below 1/e.

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.array([[1.0], [2.0], [3.0], [-100.0]])
    >>> pmd.compare(draws, [[1.0]], family="bernoulli")["depth"].dropna().to_dict()
    {'predicate_median': 0.75, 'mean': 0.25, 'marginal_median': 0.75, 'vote': 0.75}
    """
    frame, notes, attrs = depth_source(fit).compare(X_test, y_test, offset_test, points, kwargs)
    result = table(frame[in_order(frame.columns)], notes)
    result.attrs.update(attrs)
    return result
