"""`median`, and helpers that let tables and plots accept either a fit or `median`'s arguments."""

from collections.abc import Sequence
from typing import Any, Literal

from scipy import sparse

from pmdepth.core.blocks import own_threads
from pmdepth.core.predicates import cells_a_row
from pmdepth.core.search import Solution
from pmdepth.fit.cautions import cautions
from pmdepth.fit.linear import LinearProblem, with_design
from pmdepth.fit.options import read_problem
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import FittedModel, LinearMedian, PredicateMedian, median_of, problem_of
from pmdepth.fit.scoring import FitScoring
from pmdepth.fit.small import small_notes, small_warnings, term_path
from pmdepth.messages import listed, warn
from pmdepth.model.base import Model
from pmdepth.model.from_votes import FromVotes
from pmdepth.model.rows import ErrorHandling, NewGroups
from pmdepth.model.scorer import Scorer
from pmdepth.progress import progress, with_progress

#: The user is warned before a search that is estimated to take more seconds than this.
LONG_SEARCH = 120.0

#: The seconds that one core takes for a unit of each kind of work in `forecast`. They were measured
#: on the cases of docs/reference/benchmarks.md, and can be out by a factor of three.
WHITENING = 7e-10
MULTIPLYING = {"decision": 1.5e-11, "value": 1e-10}
COUNTING = {"decision": 6e-10, "value": 5e-9}
SOLVING = {"decision": 2e-8, "value": 4e-8}


def forecast(problem: LinearProblem) -> float:
    """Estimate the seconds that one core needs for the search, with no rows set aside."""
    data, kind = problem.data, problem.predicates
    layout, size = data.columns.layout, data.coefficients.size
    contrasts = data.family.contrasts(layout.outputs)
    draws, predicates = data.draws.size // size, len(data.design) * len(contrasts)
    cells = len(data.design) * cells_a_row(layout, contrasts)
    # The number of active constraints, which nears the rank only if predicates far outnumber it.
    binding = min(size, draws, predicates / 8)
    if isinstance(matrix := getattr(data.design, "matrix", None), sparse.csr_array):
        filled = matrix.nnz / (matrix.shape[0] * matrix.shape[1])
        cells, binding = cells * filled, binding * filled**0.5
    passes = draws * (MULTIPLYING[kind] * cells + COUNTING[kind] * predicates)
    if problem.groups is not None:
        return passes
    return passes + size * (WHITENING * draws * min(size, draws) + SOLVING[kind] * binding**2)


def long_search(problem: Problem) -> str | None:
    """Return a warning if the search will take minutes."""
    if not isinstance(problem, LinearProblem) or (seconds := forecast(problem)) < LONG_SEARCH:
        return None
    data, size = problem.data, problem.data.coefficients.size
    return (
        f"The median of {len(data.design):,} rows, {size:,} coefficients and "
        f"{data.draws.size // size:,} draws will take minutes: roughly {seconds / 60:,.0f} on one "
        "core. Fewer rows, coefficients or draws are quicker, and Ctrl-C stops it."
    )


#: The arguments that may be passed with a finished fit, since they also apply to new rows.
ROW_OPTIONS = ("new_groups", "errors")


@with_progress("Reading the model")
def median(
    data: Any,
    X: Any = None,
    *,
    model: Any = None,
    observed: str | None = None,
    predictor: Any = None,
    coef: str | Sequence[str] | None = None,
    intercept: str | None = None,
    cutpoints: str | None = None,
    family: str | None = None,
    link: str | None = None,
    classes: Sequence[Any] | None = None,
    offset: Any = None,
    new_groups: NewGroups = "error",
    errors: ErrorHandling = "raise",
    y: Any = None,
    map_point: Any = None,
    threshold: float | None = None,
    predicates: Literal["decision", "value"] | None = None,
    delta: float = 0.0,
    log_weights: Any = None,
    approx: Any = None,
    smooth: bool = True,
    random_seed: Any = 0,
    progressbar: bool = True,
    max_terms: int | None = None,
    keep: Any = None,
    exclude: Any = None,
) -> PredicateMedian:
    """Find the single model that agrees with the most posterior mass on its worst row.

    Depth is the least share, on any row, of the draws that agree with a model. The result is its
    exact maximiser (Algorithms 2 and 4 of Gilad-Bachrach and Burges, 2013) within half a posterior
    standard deviation of a robust centre, and of several the nearest. The search goes further only
    for a gain beyond Monte Carlo error, and the result is never shallower than the posterior mean.
    For a model that is :doc:`not linear </how-to/curves>` in its parameters, the search is local.

    Parameters
    ----------
    data : InferenceData, DataTree, Dataset, path or array
        The posterior draws. An array has shape (draw, coefficient) or (chain, draw, coefficient),
        and for ``family="categorical"`` a last axis of classes.
    X : optional
        The rows on which depth is counted; they need no response. With a model they default
        to the training rows, and new ones are as in `LinearModel.predict`.
        Without a model, the design: an array, DataFrame, DataArray or sparse matrix, in memory or
        in Dask, with no column for a named intercept. If both ``X`` and the coefficients have
        labels, they are matched by name. With a function as ``predictor``, whatever it takes.
    model : pymc.Model or bambi.Model, optional
        The model that was sampled; by default, that of an enclosing ``with`` block.
    observed : str, optional
        The variable to predict, if the model observes several.
    predictor : str, PyTensor variable or function, optional
        What to predict, if the model has several predictors or its likelihood does not show one.
        For PyMC, a Deterministic's name or any vector that the model computes; for Bambi, a
        parameter's name. Where a PyMC model does not show its family, as in a Potential,
        ``family`` may go with it. For any other sampler, a function ``(parameters, X)`` that gives
        each row's value on the scale of the link under one draw. That draw is a dict of values by
        name, or a vector if ``data`` is an array.
    coef : str or sequence of str, optional
        Without a model, the variables that multiply the columns of ``X``.
    intercept, cutpoints : str, optional
        Without a model, the variables that hold the intercept and an ordinal model's cutpoints.
    family : str, optional
        Required without a model: "bernoulli", "categorical", "gaussian", "poisson" or another of
        those in :doc:`/reference/models`.
    link : str, optional
        One of the family's links, such as "probit". The default is its usual one.
    classes : sequence, optional
        The labels that `predict` returns, in the model's order.
    offset : float, array or str, optional
        A known term of the linear predictor, or the name of the column of ``X`` that holds it.
    new_groups, errors
        As in `LinearModel.predict`. A row that it would leave blank does not count towards depth.
    y : array, optional
        The response on ``X``. It does not affect the median; the tables use it for their scores.
    map_point : array or dict, optional
        A MAP for the tables to show, instead of the one that they find from the model.
    threshold : float, optional
        A decision is positive where the inverse link of the linear predictor exceeds this. For a
        classifier it is 0.5 by default. Decisions on a regression need one.
    predicates : {"decision", "value"}, optional
        Whether a hypothesis must agree with draws on its decision, the default for classifiers,
        or on its value, that is at every threshold at once.
    delta : float, default 0
        Maximise the depth with the worst floor(delta x rows) rows set aside (Definition 3).
        That is NP-hard: the result's ``exact`` says whether the maximum is proved, and
        ``set_aside`` names the rows.
    log_weights : array, DataArray or str, optional
        For draws from an approximation q of the posterior p: log p - log q of each, up to a
        constant, or the name of the trace's variable that holds it. Unreliable weights are refused.
    approx : pymc.Approximation or bool, optional
        The result of ``pm.fit`` that the draws came from. They are then taken to the posterior: by
        importance weights if those are reliable, and otherwise by sequential Monte Carlo, which
        gives new draws. Draws that miss the heaviest mode are refused, as are data that were not
        those fitted. The approximations of pymc-extras are recognised without it. True moves any
        draws of the model, as after adding rows, and False uses them as they are.
    smooth : bool, default True
        Pareto-smooth the weights. False uses the raw weights in one step, even if unreliable.
    random_seed : int, Generator or None, default 0
        The seed of the search for modes and of sequential Monte Carlo. None gives other draws at
        each call.
    progressbar : bool, default True
        Show a progress bar once this call, or a later one on its result, has run for 1.5 seconds.
    max_terms : int, optional
        Use at most this many terms, and set all other coefficients to exactly zero. A term is a
        column of a design, or a whole term of a formula. Intercepts and cutpoints do not count. The
        result's ``exact`` says whether the choice of terms is proved best.
    keep : str or sequence of str, optional
        Terms that must stay. They count towards ``max_terms``.
    exclude : str or sequence of str, optional
        Terms that a model with ``max_terms`` may not use.

    Returns
    -------
    PredicateMedian

    Warns
    -----
    UserWarning
        If chains vote differently, the depth is below 1/e, the draws are too few to span the
        coefficients, the weights are unreliable with ``smooth=False``, ``max_terms`` leaves almost
        no depth, or the search will take minutes.

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.array([[1.0], [2.0], [3.0], [4.0], [100.0]])
    >>> fit = pmd.median(draws, [[1.0], [2.0]], family="gaussian")
    >>> fit.vector.round(6), fit.depth
    (array([3.]), 0.6)
    """
    return solve(read_problem(**locals()))  # Tables and plots pass on the same arguments.


@own_threads()
def solve(
    problem: Problem, quietly: bool = False, found: Solution | None = None
) -> PredicateMedian:
    """Find the median. Its warnings are kept as notes, and with ``quietly`` are not issued.

    ``found`` is the result of `Problem.solve`, if the caller has it already.
    """
    if not quietly and (announcement := long_search(problem)):
        warn(announcement)
    notes, path = list(problem.data.notes), None
    with progress("Predicate median", problem.progressbar) as report:
        found = (found or problem.solve(report))._replace(reached=None)
        warnings, predictor = cautions(problem, found.depth), problem.data.predictor
        if (max_terms := problem.max_terms) is not None:
            problem = with_design(problem, "max_terms")
            path = term_path(problem, found, max_terms, report)
            terms, found, _ = path.models[-1]
            predictor = problem.data.linear.keeping(terms, path.dropped_columns)
            notes += small_notes(problem, path)
            warnings += small_warnings(problem, path)
    for warning in [] if quietly else warnings:
        warn(warning)
    scorer = Scorer(predictor, found.point, problem.threshold)
    return (LinearMedian if scorer.is_linear else PredicateMedian)(
        depth=found.depth,
        predicates=problem.predicates,
        delta=problem.delta,
        exact=found.exact,
        set_aside=found.set_aside,
        notes=(*notes, *found.notes, *warnings),
        _scoring=FitScoring.of(problem, scorer),
        _path=path,
        _progressbar=problem.progressbar,
    )


def as_problem(fit: Any, arguments: dict[str, Any]) -> Problem:
    """Return the problem behind a result, or the one that `median`'s arguments describe."""
    if isinstance(fit, FromVotes):
        raise ValueError(
            "This needs draws of coefficients, and a median from votes has none. What "
            "median_from_votes returns works in compare, depth, contested, plot_compare, "
            "plot_votes and plot_delta; a linear rule's coefficients are in fit.coef."
        )
    if not isinstance(fit, Model):
        return read_problem(fit, **arguments)
    if given := [x for x, value in arguments.items() if value is not None and x not in ROW_OPTIONS]:
        raise TypeError(
            f"{listed(given)} cannot be given with a finished fit. Pass them to pmd.median, or "
            "pass the trace here instead of the fit."
        )
    if not isinstance(fit, FittedModel):
        raise ValueError(
            "A loaded model predicts, but depth and tables need the posterior and its rows. "
            'Call pmd.median on the trace; pmd.compare(fit, points={"old": loaded}) shows both.'
        )
    return problem_of(fit)


def as_fit(fit: Any, arguments: dict[str, Any]) -> tuple[PredicateMedian, Problem]:
    """Return the median behind a result, and its problem. Find the median first if need be."""
    problem = as_problem(fit, arguments)
    return median_of(fit) if isinstance(fit, FittedModel) else solve(problem), problem
