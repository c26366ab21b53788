"""A record, with the choices that make it a question about depth."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from pmdepth.adapters.checks import warn
from pmdepth.adapters.designs import Design
from pmdepth.adapters.read import read
from pmdepth.adapters.record import Record
from pmdepth.adapters.traces import is_trace
from pmdepth.adapters.weights import beside_draws
from pmdepth.core import decisions, values
from pmdepth.core.blocks import BLOCK_CELLS, Blocks, Report, silent
from pmdepth.core.centre import centre
from pmdepth.core.cloud import Cloud
from pmdepth.core.depth import set_aside
from pmdepth.core.layout import Layout
from pmdepth.core.nearest import Nearest
from pmdepth.core.predicates import Predicates
from pmdepth.core.predictive import predictive, temperature
from pmdepth.core.rows import Array, Rows
from pmdepth.core.search import Found, deepest
from pmdepth.core.subset import subset

KINDS: dict[str, Predicates] = {"decision": decisions, "value": values}


@dataclass(frozen=True, eq=False)
class Problem:
    """Draws and rows, and the sense in which a hypothesis should agree with the draws."""

    record: Record
    predicates: str
    threshold: float
    delta: float
    progressbar: bool
    #: The code that keeps some chains of what the user passed, with a place for their positions.
    chain_selection: str

    @classmethod
    def of(
        cls,
        data: Any,
        X: Any = None,
        *,
        predicates: str | None = None,
        threshold: float = 0.5,
        delta: float = 0.0,
        progressbar: bool = True,
        **inputs: Any,
    ) -> Problem:
        """Read and check the arguments of `pmdepth.median`."""
        if predicates not in (None, *KINDS):
            raise ValueError(f"predicates must be 'decision' or 'value'; got {predicates!r}.")
        if not isinstance(threshold, Real):
            raise TypeError(f"threshold must be a number; got {threshold!r}.")
        set_aside(delta, 1)
        inputs["log_weights"] = beside_draws(inputs.get("log_weights"), data)
        record = read(data, X, progressbar=progressbar, **inputs)
        family = record.family
        predicates = predicates or ("decision" if family.classifies else "value")
        if family.classifies or predicates == "decision":
            family.cut(threshold)
            record = record.with_threshold(float(threshold), inputs.get("map_point"))
        elif threshold != 0.5:
            raise ValueError(
                f"A {family.name} model is compared at every cut at once, so threshold has no "
                "effect. Add predicates='decision' to decide whether the mean exceeds it."
            )
        return cls(
            record, predicates, float(threshold), float(delta), progressbar, _chain_selection(data)
        )

    @property
    def kind(self) -> Predicates:
        """The kind of predicate."""
        return KINDS[self.predicates]

    @cached_property
    def cloud(self) -> Cloud:
        """The weighted draws."""
        return Cloud.of(self.record.draws, self.record.weights)

    def blocks(self, report: Report = silent, design: Design | None = None) -> Blocks:
        """Return the predicates of a design, by default the sample."""
        design = self.record.design if design is None else design
        width = len(self._contrasts) * self.record.coefficients.size
        return design.blocks(self.rows, max(BLOCK_CELLS // width, 1), report)

    @cached_property
    def rows(self) -> Callable[[Design], Rows]:
        """The function that gives all the predicates of a design. It is cheap to send away."""
        return partial(_predicates, self.record.columns.layout, self._contrasts, self._cut)

    def outputs(self, design: Design) -> Rows:
        """Return the linear predictors of a design, as functions of the coefficients."""
        layout = self.record.columns.layout
        return layout.rows(design.matrix, design.offset, np.eye(layout.outputs))

    def solve(self, report: Report = silent) -> Found:
        """Find the deepest point nearest the centre."""
        cloud = self.cloud
        varying = np.count_nonzero(cloud.reach)
        if len(cloud.draws) == 1:
            warn("There is only one draw, which is its own median. Pass the whole posterior.")
        elif cloud.rank < varying and cloud.rank == len(np.unique(cloud.draws, axis=0)) - 1:
            warn(
                f"The draws span only {cloud.rank} of the {varying} coefficients' directions, and "
                "the median is sought within them. Take more draws."
            )
        return deepest(cloud, self.blocks(report), self.kind, self.oracle, self.subset)

    @cached_property
    def oracle(self) -> Nearest:
        """The source of consistent points."""
        return Nearest(self.cloud, centre(self.cloud, self.subset), self._guards())

    @cached_property
    def subset(self) -> Rows:
        """The predicates of a bounded subset of the sample."""
        return subset(self.cloud, self.blocks())

    def temperature(self, point: Array) -> float:
        """Return the temperature that brings a point nearest the posterior predictive."""
        if not self.record.family.classifies:
            return 1.0
        outputs, target = self._calibration
        return temperature(self.record.family, outputs.by_row(outputs.at(point)), target)

    @cached_property
    def _calibration(self) -> tuple[Rows, Array]:
        """The subset's linear predictors, and its posterior predictive."""
        rows, family = self.subset, self.record.family
        # A softmax's outputs come back from their differences up to a shift, which it ignores.
        back = np.linalg.pinv(self._contrasts)
        matrix = back @ rows.matrix.reshape(-1, rows.per_row, rows.matrix.shape[1])
        offset = rows.by_row(rows.offset + self._cut) @ back.T
        outputs = Rows(matrix.reshape(offset.size, -1), offset.ravel(), len(back))
        return outputs, predictive(self.cloud, outputs, family)

    @cached_property
    def _contrasts(self) -> Array:
        return self.record.family.contrasts(self.record.columns.layout.outputs)

    @property
    def _cut(self) -> float:
        return self.record.family.cut(self.threshold) if self.predicates == "decision" else 0.0

    def _guards(self) -> Rows | None:
        """Return the gaps between an ordinal model's cutpoints, which must stay positive."""
        if self.record.family.name != "ordinal":
            return None
        first = self.subset.take_whole(np.arange(1))
        gaps = Rows(-np.diff(first.matrix, axis=0), -np.diff(first.offset))
        spread = self.cloud.spread(gaps)
        return gaps.take((spread.mean > 0) & ~spread.constant)


def _chain_selection(data: Any) -> str:
    if not is_trace(data):
        return "draws = draws[{}]"
    # The prior has one chain, so selecting from the whole trace would fail.
    if isinstance(data, Mapping) and ("prior" in data or "prior_predictive" in data):
        return 'idata["posterior"] = idata["posterior"].isel(chain={})'
    return "idata = idata.isel(chain={})"


def _predicates(layout: Layout, contrasts: Array, cut: float, design: Design) -> Rows:
    return layout.rows(design.matrix, design.offset, contrasts, cut)
