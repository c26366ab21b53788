"""`median_from_votes`: the predicate median of a posterior that is known only by its votes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.depth import count_set_aside, require_delta
from pmdepth.core.draws import SHARE_TIE
from pmdepth.model.outcomes import read_outcomes
from pmdepth.model.saved import DepthFacts
from pmdepth.model.table import Frame, is_lazy
from pmdepth.progress import progress, with_progress
from pmdepth.votes.finite import FiniteSearch
from pmdepth.votes.linear import KernelSearch, LinearSearch, require_linear_size
from pmdepth.votes.oracles import ClassifierSearch, OracleSearch
from pmdepth.votes.problem import HypothesisSearch, VoteProblem
from pmdepth.votes.reading import read_votes
from pmdepth.votes.result import VoteMedian, hypothesis_of


@with_progress("Predicate median")
def median_from_votes(
    votes: Any,
    X: Any,
    *,
    hypotheses: Any = "linear",
    delta: float = 0.0,
    intercept: bool = False,
    kernel: Callable[[Array, Array], Array] | None = None,
    var_name: str | None = None,
    threshold: float | None = None,
    classes: Sequence[Any] | None = None,
    y: Any = None,
    log_weights: Any = None,
    smooth: bool = True,
    progressbar: bool = True,
) -> VoteMedian:
    """Find the rule of a given kind that agrees with the most draws on its worst row.

    This is Algorithm 2 of Gilad-Bachrach and Burges (2013), which needs only the votes and a way
    to fit such rules. The posterior can be a Gaussian process, BART, a network or a forest.

    Parameters
    ----------
    votes : array, DataFrame, DataArray or trace
        Either shares: the share of the draws that votes positive on each row, or a (rows,
        classes) table. Or each draw's predictions, with leading axes (draw,) or (chain, draw): a
        label or a probability for each row, or a probability for each row and class.
    X : array, DataFrame or sparse matrix
        The rows that were voted on, with the columns that the rule may use. No constant is added.
    hypotheses : default "linear"
        The set of rules to search, called the hypothesis class:

        - "linear" or "kernel";
        - a scikit-learn classifier, which is cloned;
        - a list or dict of fitted models or of functions of ``X``; an array of coefficients with
          a row for each member; or "draws", the draws that voted;
        - a `HypothesisClass` of your own.
    delta : float, default 0
        Maximise the depth with the worst floor(delta x rows) rows set aside (Definition 3). Where
        no rule can follow the posterior everywhere, a few rows otherwise drive the depth to zero.
    intercept : bool, default False
        Give a linear rule an intercept, which takes no column of ``X``.
    kernel : callable, optional
        For ``hypotheses="kernel"``: ``kernel(A, B)`` gives the kernel between the rows of two
        arrays. The default is Gaussian, on standardised columns.
    var_name : str, optional
        The variable of a trace that holds the predictions.
    threshold : float, optional
        A draw votes positive where its prediction exceeds this. Probabilities default to 0.5;
        other scores, such as log odds, need it.
    classes : sequence, optional
        The labels that `predict` returns, in the order of the votes.
    y : array, optional
        The labels of ``X``. They do not affect the median. A rule of the same kind is also fitted
        to them, for :func:`compare`.
    log_weights, smooth
        The importance weights of the draws, as in :func:`median`. They need each draw's
        predictions; shares are taken as already weighted.
    progressbar : bool, default True
        Show a progress bar once this call, or a later one on its result, has run for 1.5 seconds.

    Returns
    -------
    VoteMedian

    Examples
    --------
    No linear rule follows the vote on the second row and on both its neighbours.

    >>> import pmdepth as pmd
    >>> votes, X = [0.1, 0.9, 0.0, 0.2, 0.8, 1.0], [0, 1, 2, 3, 4, 5]
    >>> pmd.median_from_votes(votes, X, intercept=True).depth
    0.1
    >>> fit = pmd.median_from_votes(votes, X, intercept=True, delta=0.2)
    >>> fit.depth, fit.exact, fit.set_aside, fit.predict([-1, 9])
    (0.8, True, (1,), array([0, 1]))
    """
    require_delta(delta)
    linear = isinstance(hypotheses, str) and hypotheses == "linear"
    shape: Any = () if is_lazy(X) else getattr(X, "shape", ())
    if linear and len(shape) == 2:
        require_linear_size(shape[0], 2, shape[1])  # With the fewest classes, before X is copied.
    frame = Frame.of(X, 1)
    if not len(frame.index) or not frame.width:
        raise ValueError(f"X has shape {frame.cells.shape}. Pass the rows that were voted on.")
    shares = read_votes(votes, frame, classes, var_name, threshold, log_weights, smooth)
    outcomes = None if y is None else read_outcomes(frame.pairable(y), frame.index, shares.classes)
    problem = VoteProblem(replace(frame, cells=frame.cells.copy()), shares)
    search = _choose_search(problem, hypotheses, intercept, kernel)

    count = count_set_aside(delta, len(frame.index))
    with progress("Predicate median", progressbar) as report:
        found = search.deepest(count, report)
    depths = shares.depths(found.candidate.decided)
    order = np.argsort(depths, kind="stable")
    aside = order[:count]
    if found.aside is not None and np.array_equal(depths[found.aside], depths[aside]):
        aside = found.aside
    depth, notes = float(depths[order[count]]), (*shares.notes, *found.notes)
    if depth <= SHARE_TIE:
        notes += (
            "At depth 0 the rule goes against every draw on some row, and the depth says nothing "
            "of the others. Raise delta= to set more rows aside.",
        )
    facts = DepthFacts(depth, "decision", float(delta), bool(found.exact), notes)

    fits = {"predicate_median": found.candidate, "fitted_to_vote": search.fitted(shares.shares)}
    if outcomes is not None:
        name = "erm" if isinstance(search, FiniteSearch) else "fitted_to_labels"
        fits[name] = search.fitted(outcomes)
    candidates = {name: other for name, other in fits.items() if other is not None}
    excess = [np.mean(shares.ceiling - shares.depths(x.decided)) for x in candidates.values()]
    return VoteMedian(
        depth=depth,
        delta=facts.delta,
        exact=facts.exact,
        set_aside=tuple(frame.index[aside]),
        notes=notes,
        excess_risk=float(excess[0]),
        approximation_error=float(min(excess)),
        erm=candidates["erm"].model if "erm" in candidates else None,
        hypothesis=hypothesis_of(search, found.candidate, "predicate_median", facts, progressbar),
        _problem=problem,
        _search=search,
        _candidates=candidates,
        _outcomes=outcomes,
        _progressbar=progressbar,
    )


def _choose_search(
    problem: VoteProblem, hypotheses: Any, intercept: Any, kernel: Any
) -> HypothesisSearch:
    """Return the search for the class of hypotheses that the user asked for."""
    word = hypotheses if isinstance(hypotheses, str) else None
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be True or False here; got {intercept!r}.")
    if intercept and word != "linear":
        raise ValueError("intercept= belongs to hypotheses='linear'. Leave it out.")
    if kernel is not None and (word != "kernel" or not callable(kernel)):
        raise ValueError("kernel= is a function of two arrays, and needs hypotheses='kernel'.")
    if word == "linear":
        return LinearSearch(problem, bool(intercept))
    if word == "kernel":
        return KernelSearch(problem, kernel)
    if word == "draws":
        return FiniteSearch.of_draws(problem)
    if isinstance(hypotheses, type):
        raise TypeError(f"hypotheses is a Python class. Pass {hypotheses.__name__}() instead.")
    if hasattr(hypotheses, "consistent"):
        return OracleSearch(problem, hypotheses)
    if hasattr(hypotheses, "get_params") and hasattr(hypotheses, "fit"):
        from sklearn.base import is_regressor

        if is_regressor(hypotheses):
            raise TypeError(f"{type(hypotheses).__name__} is a regressor. Pass a classifier.")
        return ClassifierSearch(problem, hypotheses)
    if hasattr(hypotheses, "__array__") and np.asarray(hypotheses).dtype != object:
        return FiniteSearch.of_coefficients(problem, hypotheses)
    if word is None and isinstance(hypotheses, Mapping | Iterable):
        return FiniteSearch.of_models(problem, hypotheses)
    raise (TypeError if word is None else ValueError)(
        "hypotheses must be 'linear', 'kernel', 'draws', a scikit-learn classifier, a list of "
        f"fitted models, or an object with a method consistent; got {hypotheses!r}."
    )
