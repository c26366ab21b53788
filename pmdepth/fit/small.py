"""The median with ``max_terms``: the best model of each size, up to the size that was asked for."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks, Report
from pmdepth.core.chains import effective_size
from pmdepth.core.depth import count_set_aside, row_depths, trimmed_ceiling, trimmed_depths
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.linear_draws import LinearDraws
from pmdepth.core.search import Solution
from pmdepth.core.small import (
    PROMISING_DEPTH,
    Loss,
    Projected,
    SmallPoint,
    WorkingRows,
    constant_signs,
)
from pmdepth.core.subset import subset
from pmdepth.fit.linear import LinearProblem
from pmdepth.fit.small_projection import Projection, fits_probabilities
from pmdepth.fit.small_terms import TermChoice, TermSearch
from pmdepth.messages import listed
from pmdepth.readers.model_terms import counted_terms

#: A model with ``max_terms`` gets a warning if its depth is below this and below the full median's.
USEFUL_DEPTH = 0.05

#: The most that a model gives up for depth, as a share of the loss that the best terms remove.
#: Without a limit, flat coefficients that call every row negative are deep for a rare event.
GIVEN_UP = 0.05


class SizedModel(NamedTuple):
    """The best model found with some number of terms, and its `Projection` loss."""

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


def term_path(problem: LinearProblem, full: Solution, max_terms: int, report: Report) -> TermPath:
    """Find the best model of each size. Only the last can be marked as exact."""
    counted, of_column = counted_terms(problem.data), problem.data.columns.layout.columns
    kept, excluded = counted.named(problem.keep, "keep"), counted.named(problem.exclude, "exclude")
    if both := [name for name in kept if name in excluded]:
        raise ValueError(f"keep and exclude both name {listed(both)}. Take it out of one of them.")
    if len(kept) > max_terms:
        raise ValueError(f"keep names {len(kept)} terms, which is more than max_terms={max_terms}.")
    places = {name: np.flatnonzero(np.isin(of_column, x)) for name, x in counted.columns.items()}
    optional = [name for name in places if name not in kept + excluded]
    posterior, free = problem.posterior, np.isin(of_column, counted.free)
    # An intercept makes up for the mean of the terms that are left out, so its sign is free.
    signs = constant_signs(posterior.draws) * ~free
    projection = Projection.of(problem, full.point, signs)
    always_used = np.concatenate([np.flatnonzero(free), *(places[name] for name in kept)])
    gaps = problem.oracle.always_positive
    draws = effective_size(posterior, problem.chains, problem.subset)
    rows = WorkingRows(posterior, problem.kind, problem.subset, gaps, signs, draws, problem.delta)
    search = TermSearch(projection, [places[x] for x in optional], always_used, rows.shortfall)

    models: list[SizedModel] = []
    without_terms = projection.fit(np.flatnonzero(free)).loss
    largest, choice = min(max_terms - len(kept), len(optional)), TermChoice()
    for size in range(largest + 1):
        report(size, largest + 1)
        if len(kept) + size == len(places) and (full.point * signs >= 0).all():
            models.append(SizedModel(tuple(places), full, projection.loss(full.point)))
            break
        tried = search.of_size(size, choice)
        fits = list(tried.values())
        most = fits[0].loss + GIVEN_UP * max(without_terms - fits[0].loss, 0)
        at, solution = _of_size(problem, rows, fits, projection.loss, most)
        choice = list(tried)[at]
        if size == largest:
            every = fits if search.enumerates(size) and not problem.delta else None
            solution = solution._replace(exact=_is_proved(problem, rows, every, solution.depth))
        # A term that could help only by changing its sign is zero, and its inputs are not needed.
        chosen = [optional[x] for x in choice if solution.point[places[optional[x]]].any()]
        terms = tuple(name for name in places if name in kept + chosen)
        models.append(SizedModel(terms, solution, projection.loss(solution.point)))
    return TermPath(len(kept), models, full, counted.columns)


def small_notes(problem: LinearProblem, path: TermPath) -> list[str]:
    """Describe the last model of a path: its terms, and what is proved of it."""
    terms, solution, _ = path.models[-1]
    if solution is path.full:
        how = "It is the full median."
    elif solution.exact:
        how = "No choice of as many allowed terms is deeper beyond Monte Carlo noise."
    elif solution.depth < PROMISING_DEPTH - SHARE_TIE:
        how = (
            f"A depth below {PROMISING_DEPTH} promises too little to choose by, so it is the model "
            "found nearest the posterior's predictions. Others may be deeper."
        )
    else:
        how = (
            "Of the models found that predict nearly as well, none is deeper beyond Monte Carlo "
            "noise. Others may be."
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


def small_warnings(problem: LinearProblem, path: TermPath) -> list[str]:
    """Return a warning if the last model of a path has a depth near zero."""
    depth, loss = path.models[-1].solution.depth, path.models[-1].loss
    if depth >= min(USEFUL_DEPTH, path.full.depth - SHARE_TIE):
        return []
    if fits_probabilities(problem):
        measure = f"mean Kullback-Leibler divergence from the posterior predictive is {loss:.3g}"
    else:
        measure = (
            "root mean square distance from the full median's linear predictor is "
            f"{(2 * loss) ** 0.5:.3g} posterior standard deviations"
        )
    allowed = len(path.columns) - len(counted_terms(problem.data).named(problem.exclude, "exclude"))
    limit, cure = f"max_terms={problem.max_terms}", "Allow more terms"
    if path.first_size + len(path.models) > allowed and allowed < len(path.columns):
        limit, cure = "the terms that exclude= leaves", "Exclude fewer terms"
    return [
        f"No useful depth was found with {limit}: at {depth:.4f}, nearly all of the posterior "
        f"disagrees on some row. The model's {measure}. {cure}, or set rows aside with delta=."
    ]


def _of_size(
    problem: LinearProblem, rows: WorkingRows, fits: list[Projected], loss: Loss, most: float
) -> tuple[int, Solution]:
    """Choose among the fits of one size. Return the position of one, and its recounted point."""
    posterior, blocks, design = problem.posterior, problem.blocks(), problem.data.design
    if not (count := count_set_aside(problem.delta, len(design))):
        at, point, _ = _on_all(rows, blocks, fits, loss, most)
        depth = trimmed_depths(posterior, blocks.at(point[None]), problem.kind, 0)[0]
        return at, Solution(point, float(depth), False)

    def recounted(point: Array) -> tuple[Solution, Array]:
        depths = row_depths(posterior, blocks.at(point[None]), problem.kind)[0]
        order = np.argsort(depths, kind="stable")
        aside = tuple(design.index[order[:count]])
        return Solution(point, float(depths[order[count]]), False, aside), np.sort(order[count:])

    def deepened(fit: Projected) -> Solution:
        """Set aside the rows on which a fit's centre is shallowest, and search on the others."""
        others = problem.blocks(design=design.select(recounted(fit.centre)[1]))
        own = replace(rows, predicates=subset(posterior, others), delta=0.0)
        return recounted(_on_all(own, others, [fit], loss, most).point)[0]

    # The working rows only estimate a depth with rows set aside, so their choice is checked.
    nearest = deepened(fits[0])
    if at := rows.choose(fits, loss, most).fit:
        found = deepened(fits[at])
        if found.depth >= PROMISING_DEPTH and rows.less_noise(found.depth) > nearest.depth:
            return at, found
    return 0, nearest


def _on_all(
    rows: WorkingRows, blocks: Blocks, fits: list[Projected], loss: Loss, most: float
) -> SmallPoint:
    """Choose on the working rows, and add to those until the choice holds on all the rows."""
    while True:
        best = rows.choose(fits, loss, most)
        # With so low a depth on the working rows, no further row could change the choice.
        if best.level < rows.less_noise(PROMISING_DEPTH):
            return best
        if not rows.add_missed(blocks, best.point, best.level):
            return best


def _is_proved(
    problem: LinearProblem, rows: WorkingRows, every: list[Projected] | None, depth: float
) -> bool:
    """Tell whether the ceiling, or else ``every`` fit of a size, is no deeper beyond noise."""
    count = count_set_aside(problem.delta, len(problem.data.design))
    ceiling = trimmed_ceiling(problem.posterior, problem.blocks(), problem.kind, count)
    if rows.less_noise(ceiling) <= depth + SHARE_TIE:
        return True
    return every is not None and not rows.any_deeper(every, depth)


def _in_span(posterior: LinearDraws, point: Array) -> bool:
    if posterior.rank == len(point):
        return True
    scale = np.linalg.norm(posterior.basis, axis=1) + posterior.rounding + 1e-300
    gap, basis = (point - posterior.origin) / scale, posterior.basis / scale[:, None]
    left = gap - basis @ np.linalg.lstsq(basis, gap, rcond=None)[0]
    return bool(np.abs(left).max() <= 1e-6 * max(np.abs(gap).max(), 1))
