"""The problem that `median` solves: the data that were read, and the depth to maximise."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from pmdepth.core import decisions, values
from pmdepth.core.arrays import Array
from pmdepth.core.blocks import B, Blocks, Report, silent
from pmdepth.core.chains import Chains
from pmdepth.core.depth import count_set_aside, row_depths, trimmed_depths
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.kinds import PredicateKind
from pmdepth.core.predicates import (
    Predicates,
    Predictions,
)
from pmdepth.core.search import Oracle, Solution
from pmdepth.core.subset import subset
from pmdepth.core.trimming.draws_problem import KeptRows
from pmdepth.core.trimming.search import TrimmedPoint
from pmdepth.fit.hypotheses import Hypothesis, RowPredicates
from pmdepth.model.designs import Design
from pmdepth.model.scorer import Scorer
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.other_models import require_rows

KINDS: dict[str, PredicateKind] = {"decision": decisions, "value": values}


@dataclass(frozen=True, eq=False)
class Problem(ABC):
    """The draws and rows that `median` has read, with the options that define depth.

    The tables and plots use only what is here. Each kind of predictor adds its search, `solve`.
    """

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

    @abstractmethod
    def solve(self, report: Report = silent) -> Solution:
        """Find the median, with all the terms."""

    def estimators(self) -> dict[str, Callable[[], Array | str]]:
        """Return how to find each estimator besides the median, in the order of the tables.

        Each function gives a vector, or else the reason why there is none. A subclass may add more.
        """
        return {
            "map": self._map,
            "best_draw": self._best_draw,
            "mean": lambda: self.posterior.mean,
            "marginal_median": lambda: marginal_median(self.posterior),
        }

    def _map(self) -> Array | str:
        vector, note, _ = self.data.optimum
        return f"{note} Pass a MAP of your own with map_point=." if vector is None else vector

    def _best_draw(self) -> Array | str:
        if (density := self.data.log_density) is None:
            return "There is no best_draw, because the trace has no log density of each draw."
        return self.data.draws[np.unravel_index(density.argmax(), density.shape)]

    def recounted(self, point: Array, report: Report = silent) -> Solution:
        """Count the depth of any vector, and name the rows that ``delta`` sets aside."""
        design, blocks = self.data.design, self.predictions([self.scorer_at(point)], report)
        if not (count := count_set_aside(self.delta, len(design))):
            (depth,) = trimmed_depths(self.posterior, blocks, self.kind, 0)
            return Solution(point, float(depth), exact=False)
        (depths,) = row_depths(self.posterior, blocks, self.kind)
        order = np.argsort(depths, kind="stable")
        aside = tuple(design.index[order[:count]])
        return Solution(point, float(depths[order[count]]), False, aside)

    @property
    def kind(self) -> PredicateKind:
        return KINDS[self.predicates]

    @cached_property
    def posterior(self) -> WeightedDraws:
        """The draws of all chains, with their weights."""
        return WeightedDraws.of(self.data.draws, self.data.weights)

    @cached_property
    def chains(self) -> Chains:
        """The same draws in the order of sampling, for the checks of mixing."""
        return Chains.of(self.data.draws, self.data.weights)

    def blocks(self, report: Report = silent, design: Design | None = None) -> Blocks[Predicates]:
        """Return the predicates of a design in blocks, by default those of the fit's own rows."""
        return self._in_blocks(self.rows, report, design)

    def predictions(
        self,
        hypotheses: Iterable[Hypothesis],
        report: Report = silent,
        design: Design | None = None,
    ) -> Blocks[Predictions]:
        """Return the same blocks, with the values that some hypotheses give the predicates."""
        hypotheses = tuple(hypotheses)
        require_rows(hypotheses, self.data.design if design is None else design)
        return self._in_blocks(partial(self.rows.predictions, hypotheses), report, design)

    def _in_blocks(
        self, make: Callable[[Design], B], report: Report, design: Design | None
    ) -> Blocks[B]:
        design = self.data.design if design is None else design
        size = self.data.predictor.block_rows(design, self.data.draws[..., 0].size)
        return design.blocks(make, size, report)

    @cached_property
    def rows(self) -> RowPredicates:
        """The function from a design to its predicates."""
        threshold = self.threshold if self.predicates == "decision" else None
        return RowPredicates(self.data.predictor.without_reader(), threshold)

    def scorer_at(self, point: Array) -> Scorer:
        """Return the model whose parameters are ``point``, for designs that are already read."""
        return Scorer(self.rows.predictor, point, self.threshold)

    def outputs(self, design: Design) -> Predicates:
        """Return the predictor's values on a design, as functions of the parameters."""
        return self.rows.predictor.predicates(design, np.eye(self.data.n_outputs))

    def kept_rows(self, oracle: Oracle, report: Report) -> KeptRows:
        """Return all the rows, as a search with ``delta`` takes them."""
        design = self.data.design
        return KeptRows(
            self.posterior,
            self.kind,
            oracle,
            lambda positions: self.blocks(report, design.select(positions)),
            np.arange(len(design)),
            self.subset.per_row,
        )

    def solution(self, best: TrimmedPoint) -> Solution:
        """Return the result of a search with ``delta``, naming the rows that it sets aside."""
        return Solution(best.point, best.depth, set_aside=tuple(self.data.design.index[best.aside]))

    @cached_property
    def subset(self) -> Predicates:
        """The predicates of up to about a thousand rows, for the centre and the mixing checks."""
        return subset(self.posterior, self.blocks())


def marginal_median(posterior: WeightedDraws) -> Array:
    """Return the median of each parameter."""
    return values.SortedValues.of(posterior.draws.T, posterior.weights).median()
