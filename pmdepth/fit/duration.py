"""A rough forecast of how long a median takes, made from the sizes alone."""

from __future__ import annotations

from scipy import sparse

from pmdepth.core.predicates import cells_a_row
from pmdepth.fit.problem import Problem

#: A search that is forecast to take more seconds than this is announced.
LONG_SEARCH = 120.0

#: Seconds of one core for each unit of the four kinds of work in `forecast`. They are set from
#: the cases of docs/reference/benchmarks.md, and can be out by a factor of three.
WHITENING = 7e-10
MULTIPLYING = {"decision": 1.5e-11, "value": 1e-10}
COUNTING = {"decision": 6e-10, "value": 5e-9}
SOLVING = {"decision": 2e-8, "value": 4e-8}


def forecast(problem: Problem) -> float:
    """Return the seconds that one core needs for the search, with no rows set aside."""
    data, kind = problem.data, problem.predicates
    layout, size = data.columns.layout, data.coefficients.size
    contrasts = data.family.contrasts(layout.outputs)
    draws, predicates = data.draws.size // size, len(data.design) * len(contrasts)
    cells = len(data.design) * cells_a_row(layout, contrasts)
    # Rows bind the search in every dimension only if they are several times as many.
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
    if (seconds := forecast(problem)) < LONG_SEARCH:
        return None
    data, size = problem.data, problem.data.coefficients.size
    return (
        f"The median of {len(data.design):,} rows, {size:,} coefficients and "
        f"{data.draws.size // size:,} draws will take minutes: roughly {seconds / 60:,.0f} on one "
        "core. Fewer rows, coefficients or draws are quicker, and Ctrl-C stops it."
    )
