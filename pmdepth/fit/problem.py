"""The problem that `median` solves: the data that were read, and the depth to maximise."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from pmdepth.core import decisions, values
from pmdepth.core.arrays import Array, dense, stored_width
from pmdepth.core.blocks import BLOCK_CELLS, Blocks, Report, silent
from pmdepth.core.chains import Chains, effective_size
from pmdepth.core.depth import count_set_aside, require_delta
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.groups import COMMON_SHARE, MOST_COMMON, GroupUsage
from pmdepth.core.kinds import PredicateKind
from pmdepth.core.layout import Layout
from pmdepth.core.nearest import NearestPointOracle
from pmdepth.core.outliers import MAX_RANK
from pmdepth.core.predicates import MOST_DENSE, Predicates, cells_a_row, predicates_of
from pmdepth.core.region import AT_THE_MEAN, RADIUS, deepest_inside
from pmdepth.core.search import Search, Solution
from pmdepth.core.subset import centre, subset
from pmdepth.core.trimming.draws_problem import DrawsProblem
from pmdepth.core.trimming.search import TrimmedPoint, deepest_trimmed, seems_to_reach
from pmdepth.messages import listed
from pmdepth.model.designs import Design
from pmdepth.model.rows import RowOptions
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.read import InputOptions, read
from pmdepth.readers.traces import is_trace

KINDS: dict[str, PredicateKind] = {"decision": decisions, "value": values}


@dataclass(frozen=True, kw_only=True)
class MedianOptions(InputOptions):
    """How to read the input, and what depth to maximise. `pmdepth.median` describes each field."""

    threshold: float | None = None
    predicates: str | None = None
    delta: float = 0.0
    max_terms: int | None = None
    keep: Any = None
    exclude: Any = None

    def __post_init__(self) -> None:
        if self.predicates not in (None, *KINDS):
            raise ValueError(f"predicates must be 'decision' or 'value'; got {self.predicates!r}.")
        if not isinstance(self.threshold, Real | None):
            raise TypeError(f"threshold must be a number; got {self.threshold!r}.")
        require_delta(self.delta)
        RowOptions(self.offset, self.new_groups, self.errors)
        if self.max_terms is None and self.keep is not None:
            raise ValueError("keep= names terms that a small model must have. Pass max_terms= too.")
        if self.max_terms is None and self.exclude is not None:
            raise ValueError(
                "exclude= names terms that a small model may not use. Pass max_terms=."
            )
        if isinstance(self.max_terms, bool) or not isinstance(self.max_terms, Integral | None):
            raise TypeError(f"max_terms must be a whole number; got {self.max_terms!r}.")
        if self.max_terms is not None and self.max_terms < 0:
            raise ValueError(f"max_terms must be 0 or more; got {self.max_terms}.")


@dataclass(frozen=True, eq=False)
class Problem:
    """The draws and rows that `median` has read, with the options that define depth."""

    data: ModelData
    predicates: str
    threshold: float
    delta: float
    progressbar: bool
    #: The code that a warning suggests for dropping chains; {} stands for the chains to keep.
    chain_selection: str
    max_terms: int | None = None
    keep: Any = None
    exclude: Any = None

    def __post_init__(self) -> None:
        size = (self.data.alone or self.data).coefficients.size
        if size > MAX_RANK and (self.delta or self.max_terms is not None):
            raise ValueError(
                f"The model has {size:,} coefficients, and the limit with delta, max_terms or "
                f"plot_terms is {MAX_RANK:,}. Leave those out."
            )

    @classmethod
    def of(cls, data: Any, X: Any = None, **keywords: Any) -> Self:
        """Read the arguments of `pmdepth.median`, and check the options against the family."""
        if unknown := set(keywords) - {field.name for field in fields(MedianOptions)}:
            raise TypeError(
                f"Got an unexpected keyword argument {listed(sorted(unknown))}. Besides its own, "
                "this function takes those of pmd.median."
            )
        options = MedianOptions(**keywords)
        found = read(data, X, options)
        family = found.family
        threshold = 0.5 if options.threshold is None else float(options.threshold)
        predicates = options.predicates or ("decision" if family.classifies else "value")
        if family.classifies or predicates == "decision":
            family.cut(threshold)
            if options.threshold is None and not family.classifies:
                raise ValueError(
                    f"A decision on a {family.name} model is whether its prediction exceeds a "
                    "threshold, which has no default. Pass threshold=, in the response's units."
                )
        elif threshold != 0.5:
            raise ValueError(
                f"A {family.name} model is compared by its values, so threshold has no effect. "
                "Add predicates='decision' to decide whether the prediction exceeds it."
            )
        return cls(
            data=found,
            predicates=predicates,
            threshold=threshold,
            delta=float(options.delta),
            progressbar=options.progressbar,
            chain_selection=_chain_selection(data),
            max_terms=options.max_terms,
            keep=options.keep,
            exclude=options.exclude,
        )

    @property
    def alone(self) -> Self:
        """The same problem, without the other models that a table has added for comparison."""
        if (own := self.data.alone) is None:
            return self
        draws = self.data.draws[..., : own.coefficients.size]
        data = replace(self.data, draws=draws, others=None, alone=None, design=own.design)
        return replace(self, data=replace(data, coefficients=own.coefficients, columns=own.columns))

    def padded(self, point: Array) -> Array:
        """Extend a point of the problem `alone` with zeros for the added models' coefficients."""
        return np.pad(point, (0, self.data.coefficients.size - len(point)))

    @property
    def kind(self) -> PredicateKind:
        return KINDS[self.predicates]

    @cached_property
    def posterior(self) -> WeightedDraws:
        """The draws of all chains, with their weights, moments and whitening basis."""
        return WeightedDraws.of(self.data.draws, self.data.weights, self.groups)

    @cached_property
    def chains(self) -> Chains:
        """The same draws in the order of sampling, for the checks of mixing."""
        return Chains.of(self.data.draws, self.data.weights)

    def blocks(self, report: Report = silent, design: Design | None = None) -> Blocks:
        """Return the predicates of a design in blocks, by default those of the fit's own rows."""
        design = self.data.design if design is None else design
        width = cells_a_row(self.data.columns.layout, self._contrasts)
        if isinstance(design, Design):
            width = width * stored_width(design.matrix) // design.matrix.shape[1] or 1
        return design.blocks(self.rows, max(BLOCK_CELLS // width, 1), report)

    @cached_property
    def rows(self) -> Callable[[Design], Predicates]:
        """A function from a design to its predicates. It holds no rows, so Dask can send it."""
        return partial(_predicates, self.data.columns.layout, self._contrasts, self._cut)

    def outputs(self, design: Design) -> Predicates:
        """Return the linear predictors of a design, as functions of the coefficients."""
        layout = self.data.columns.layout
        return predicates_of(layout, design.matrix, design.offset, np.eye(layout.outputs))

    def solve(self, report: Report = silent) -> Solution:
        """Find the deepest point near the centre, on all terms; of several, the nearest."""
        posterior, mean = self.posterior, self.posterior.origin
        count = count_set_aside(self.delta, len(self.data.design))
        search = Search(posterior, self.blocks(report), self.kind, self.subset)

        def within(radius: float) -> NearestPointOracle:
            return replace(self.oracle, radius=radius)

        def deepest(radius: float) -> Solution:
            found = search.deepest(within(radius))
            return self.trimmed(found.point, count, within(radius), report) if count else found

        def may_reach(radius: float, level: float) -> bool:
            if count:
                return seems_to_reach(self._trimmable(within(radius), report), count, level)
            return search.may_reach(within(radius), level)

        size = partial(effective_size, posterior, self.chains, self.subset)
        best = deepest_inside(posterior, deepest, may_reach, size)
        # The mean of a very skewed posterior can lie outside the radius. It is always a candidate.
        if not count and search.depth_at_most(mean) > best.depth + SHARE_TIE:
            other = search.deepest(lambda predicates: lambda band: mean)
        elif count and not within(RADIUS).reaches(mean):
            other = self._named(TrimmedPoint.of(self._trimmable(self.oracle, report), count, mean))
        else:
            return best
        deeper = other.depth > best.depth + SHARE_TIE
        return other._replace(exact=best.exact, notes=(AT_THE_MEAN,)) if deeper else best

    def trimmed(
        self, start: Array, count: int, oracle: NearestPointOracle, report: Report = silent
    ) -> Solution:
        """Seek the deepest point on all but ``count`` rows. ``oracle`` must allow ``start``."""
        best, exact, account = deepest_trimmed(
            self._trimmable(oracle, report), count, start, report
        )
        return self._named(best)._replace(exact=exact, notes=(account,))

    def _named(self, best: TrimmedPoint) -> Solution:
        return Solution(best.point, best.depth, set_aside=tuple(self.data.design.index[best.aside]))

    def _trimmable(self, oracle: NearestPointOracle, report: Report) -> DrawsProblem:
        design = self.data.design
        return DrawsProblem(
            self.posterior,
            self.kind,
            oracle,
            lambda positions: self.blocks(report, design.select(positions)),
            np.arange(len(design)),
            self.subset.per_row,
        )

    @cached_property
    def oracle(self) -> NearestPointOracle:
        """The solver for the point nearest the robust centre, given bounds on the predicates."""
        return NearestPointOracle.of(
            self.posterior, centre(self.posterior, self.subset), self._cutpoint_gaps()
        )

    @cached_property
    def subset(self) -> Predicates:
        """The predicates of up to about a thousand rows, for the centre and the mixing checks."""
        return subset(self.posterior, self.blocks())

    @cached_property
    def subset_outputs(self) -> Predicates:
        """The linear predictors of the subset's rows."""
        rows = self.subset
        # Differences of classes fix a softmax's outputs only up to a shift, which has no effect.
        back = np.linalg.pinv(self._contrasts)
        matrix = back @ dense(rows.matrix).reshape(-1, rows.per_row, rows.matrix.shape[1])
        offset = rows.by_row(rows.offset + self._cut) @ back.T
        return Predicates(matrix.reshape(offset.size, -1), offset.ravel(), len(back))

    @cached_property
    def _contrasts(self) -> Array:
        return self.data.family.contrasts(self.data.columns.layout.outputs)

    @property
    def _cut(self) -> float:
        return self.data.family.cut(self.threshold) if self.predicates == "decision" else 0.0

    @cached_property
    def groups(self) -> GroupUsage | None:
        """How the rows use the coefficients, if these are many group effects; otherwise None."""
        names, design = self.data.coefficients, self.data.design
        # The searches with delta or max_terms need all the coefficients whitened.
        if names.size <= MOST_DENSE or self.delta or self.max_terms is not None:
            return None
        counts = np.sum(design.in_blocks(lambda block: (block.matrix != 0).sum(axis=0)), axis=0)
        usage = counts[self.data.columns.layout.columns] / len(design)
        if np.sort(usage)[:-MOST_COMMON].sum() > COMMON_SHARE * names.size:
            return None
        positions = np.arange(names.size)
        variables = [positions[part].reshape(names.shape(x)) for x, part in names.slices.items()]
        return GroupUsage(usage, variables)

    def _cutpoint_gaps(self) -> Predicates | None:
        """Return the gaps between an ordinal model's cutpoints, which must stay positive."""
        if not self.data.family.ordered:
            return None
        first = self.subset.take_dense(np.arange(1))
        gaps = Predicates(first.matrix[:-1] - first.matrix[1:], -np.diff(first.offset))
        spread = self.posterior.spread(gaps)
        return gaps.take((spread.mean > 0) & ~spread.constant)


def _chain_selection(data: Any) -> str:
    if not is_trace(data):
        return "draws = draws[{}]"
    if isinstance(data, dict) and "posterior" not in data:
        return "draws = {{name: x[{}] for name, x in draws.items()}}"
    if isinstance(data, str | os.PathLike):
        return 'idata = xarray.open_datatree(path)["posterior"].isel(chain={})'
    # The prior has one chain, so selecting from the whole trace would fail.
    has_prior = isinstance(data, Mapping) and ("prior" in data or "prior_predictive" in data)
    if has_prior or isinstance(data, dict):
        return 'idata["posterior"] = idata["posterior"].isel(chain={})'
    return "idata = idata.isel(chain={})"


def _predicates(layout: Layout, contrasts: Array, cut: float, design: Design) -> Predicates:
    matrix, offset = design.matrix, design.offset
    if not (exposed := offset[:, :1] > -np.inf).all():
        # A row with zero exposure must not affect depth, so its predicate is made a constant.
        matrix, offset = matrix * exposed, np.where(exposed, offset, cut - 1)
        matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
    return predicates_of(layout, matrix, offset, contrasts, cut)
