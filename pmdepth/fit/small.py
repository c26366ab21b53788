"""The median with ``max_terms``: the best model of each size, up to the size that was asked for."""

from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report
from pmdepth.core.depth import (
    count_set_aside,
    row_depths,
    trimmed_ceiling,
    trimmed_depths,
)
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.nearest import NearestPointOracle
from pmdepth.core.search import Solution
from pmdepth.core.small import Projection, SmallPoint, TermSearch, WorkingRows
from pmdepth.fit.predictive import predictive, temperature
from pmdepth.fit.problem import Problem
from pmdepth.messages import listed
from pmdepth.readers.model_terms import counted_terms

#: A model with ``max_terms`` gets a warning if its depth is below this and below the full median's.
USEFUL_DEPTH = 0.05

#: How often the terms of one size are chosen again after rows have joined the working set.
RESELECTIONS = 3


class SizedModel(NamedTuple):
    """The best model found with at most some number of terms, and its `Projection` loss."""

    terms: tuple[str, ...]
    solution: Solution
    loss: float


class TermPath(NamedTuple):
    """The best model of each size from ``first_size`` up, the full median, and columns by term."""

    first_size: int
    models: list[SizedModel]
    full: Solution
    columns: dict[str, Array]

    @property
    def dropped_columns(self) -> tuple[int, ...]:
        """The design columns that the last model does not use."""
        dropped = (own for name, own in self.columns.items() if name not in self.models[-1].terms)
        return tuple(sorted(at for own in dropped for at in own.tolist()))


def term_path(problem: Problem, full: Solution, max_terms: int, report: Report) -> TermPath:
    """Find the best model of each size. One that is as deep as possible serves larger sizes too."""
    counted, of_column = counted_terms(problem.data), problem.data.columns.layout.columns
    kept = counted.named(problem.keep)
    if len(kept) > max_terms:
        raise ValueError(f"keep names {len(kept)} terms, which is more than max_terms={max_terms}.")
    optional = [name for name in counted.columns if name not in kept]
    always_used = np.concatenate([counted.free, *(counted.columns[name] for name in kept)])
    posterior, subset = problem.posterior, problem.subset
    search = TermSearch(
        WorkingRows(posterior, problem.kind, subset, problem.oracle.always_positive),
        Projection.of(posterior, subset, full.point, _scale(problem, full.point)),
        [np.flatnonzero(np.isin(of_column, counted.columns[name])) for name in optional],
        np.flatnonzero(np.isin(of_column, always_used)),
        problem.delta,
    )
    models: list[SizedModel] = []
    bound, proved = _upper_bound(problem, full), True
    for size in range(min(max_terms - len(kept), len(optional)) + 1):
        report(size, max_terms - len(kept) + 1)
        if size == len(optional):
            found = SizedModel(tuple(counted.columns), full, 0.0)
        elif models and models[-1].solution.depth >= bound - SHARE_TIE:
            found = models[-1]
        else:
            best, solution = _of_size(problem, search, size)
            chosen = {*kept, *(optional[at] for at in best.terms)}
            terms = tuple(x for x in counted.columns if x in chosen)
            found = SizedModel(terms, solution, best.fit.loss)
        # Without full rank a smaller choice may be deeper, so every size must have been proved.
        proved = found.solution.exact and (proved or posterior.rank == len(of_column))
        if models and models[-1].solution.depth > found.solution.depth + SHARE_TIE:
            found = models[-1]
        exact = proved or found.solution.depth >= bound - SHARE_TIE
        models.append(found._replace(solution=found.solution._replace(exact=bool(exact))))
    return TermPath(len(kept), models, full, counted.columns)


def small_notes(problem: Problem, path: TermPath) -> list[str]:
    """Describe the last model of a path: its terms, and what is proved of it."""
    terms, solution, _ = path.models[-1]
    if solution.exact:
        how = "No choice of as many terms is deeper."
    elif problem.delta:
        how = "The terms and the rows set aside are the best that a search found, without proof."
    else:
        how = (
            "For these terms it is the deepest point. The choice of terms is the best that a "
            "search found, without proof."
        )
    notes = [
        f"The model uses {len(terms)} of {len(path.columns)} terms{': ' * bool(terms)}"
        f"{listed(terms, 20)}. The full median's depth is {path.full.depth:.4f}. {how}"
    ]
    if not _in_span(problem.posterior, solution.point):
        notes.append(
            "Its zeros take it outside the span of the draws, so a coefficient that the model "
            "fixes or constrains may not be so here."
        )
    return notes


def small_warnings(problem: Problem, path: TermPath) -> list[str]:
    """Return a warning if the last model of a path has a depth near zero."""
    depth, loss = path.models[-1].solution.depth, path.models[-1].loss
    if depth >= min(USEFUL_DEPTH, path.full.depth - SHARE_TIE):
        return []
    if problem.predicates == "decision":
        measure = f"the mean Kullback-Leibler divergence from the full median, here {loss:.3g}"
    else:
        measure = (
            "the root mean square distance from the full median's linear predictor, here "
            f"{(2 * loss) ** 0.5:.3g} posterior standard deviations"
        )
    return [
        f"No useful depth was found with max_terms={problem.max_terms}: at {depth:.4f}, nearly all "
        f"of the posterior disagrees on some row. Among equally deep choices, the terms minimise "
        f"{measure}. Allow more terms, or set rows aside with delta=."
    ]


def _of_size(problem: Problem, search: TermSearch, size: int) -> tuple[SmallPoint, Solution]:
    """Choose ``size`` terms on the working rows, then find their depth on all the rows."""
    best, blocks = search.best_of_size(size), problem.blocks()
    if count := count_set_aside(problem.delta, len(problem.data.design)):
        if not best.fit.basis.shape[1]:  # There is only one point, so nothing is left to search.
            depths = row_depths(problem.posterior, blocks, problem.kind, best.point[None])[0]
            order = np.argsort(depths, kind="stable")
            aside = tuple(problem.data.design.index[order[:count]])
            return best, Solution(best.point, float(depths[order[count]]), False, aside)
        oracle = NearestPointOracle(best.fit.basis, best.fit.centre, search.rows.always_positive)
        return best, problem.trimmed(best.point, count, oracle)._replace(exact=False, notes=())
    proved, rounds = search.enumerates(size), 0
    while search.rows.add_missed(blocks, best.point, best.depth):
        rounds += 1
        again = search.solve(best.terms)
        assert again is not None
        choose_again = again.depth < best.depth - SHARE_TIE and (rounds <= RESELECTIONS or proved)
        best = search.best_of_size(size) if choose_again else again
    depth = trimmed_depths(problem.posterior, blocks, problem.kind, best.point[None], 0)[0]
    return best, Solution(best.point, float(depth), proved and depth >= best.depth - SHARE_TIE)


def _upper_bound(problem: Problem, full: Solution) -> float:
    """Return an upper bound on a small model's depth: the full median's, or else the ceiling."""
    if full.exact and problem.posterior.rank == len(full.point):
        return full.depth
    count = count_set_aside(problem.delta, len(problem.data.design))
    return trimmed_ceiling(problem.posterior, problem.blocks(), problem.kind, count)


def _scale(problem: Problem, point: Array) -> float | None:
    """Return the divisor that turns a distance from the cut into log odds; None for values."""
    if problem.predicates != "decision":
        return None
    if (family := problem.data.family).classifies:
        outputs = problem.subset_outputs
        target = predictive(problem.posterior, outputs, family)
        return max(temperature(family, outputs.by_row(outputs.at(point)), target), 0.1)
    return float(np.median(problem.posterior.spread(problem.subset).sd)) or 1.0


def _in_span(posterior: WeightedDraws, point: Array) -> bool:
    if posterior.rank == len(point):
        return True
    scale = np.linalg.norm(posterior.basis, axis=1) + posterior.rounding + 1e-300
    gap, basis = (point - posterior.origin) / scale, posterior.basis / scale[:, None]
    left = gap - basis @ np.linalg.lstsq(basis, gap, rcond=None)[0]
    return bool(np.abs(left).max() <= 1e-6 * max(np.abs(gap).max(), 1))
