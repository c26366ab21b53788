"""The posterior and the estimators along one or two inputs of the model, the others held fixed."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.values import SortedValues
from pmdepth.fit.problem import Problem
from pmdepth.messages import listed
from pmdepth.model.linear_predictor import LinearPredictor
from pmdepth.plots.computed_inputs import computed_inputs
from pmdepth.plots.inputs import HeldInputs, Inputs, number
from pmdepth.plots.linear_inputs import LinearInputs

#: More rows than this would hide the lines, so a random subset of them is drawn.
MAX_ROWS_DRAWN = 600
#: The time to shade a plot grows with the number of pairs of classes, and each has its own panel.
MAX_CLASSES_DRAWN = 20


class Dots(NamedTuple):
    """The rows to draw: their (rows, chosen inputs) values, and their response if it is known."""

    values: Array
    outcomes: Array | None
    #: Marks the rows that are of the groups and levels at which the slice is held.
    at_levels: Array
    #: A note for the title.
    remark: str


@dataclass(frozen=True, eq=False)
class Slice:
    """The model as a function of one or two chosen inputs, with the others held fixed."""

    problem: Problem
    inputs: Inputs
    #: The chosen inputs.
    names: list[str]
    held: HeldInputs
    #: The title's text, which gives the values at which the other inputs are held.
    caption: str

    @classmethod
    def of(cls, problem: Problem, features: Any, at: Mapping[str, Any] | None, most: int) -> Slice:
        """Read the user's choice of up to ``most`` features, and of values for the others."""
        if at is not None and not isinstance(at, Mapping):
            raise TypeError(f"at must be a dict of feature: value; got {type(at).__name__}.")
        if (classes := problem.data.classes) is not None and len(classes) > MAX_CLASSES_DRAWN:
            raise ValueError(
                f"This plot holds up to {MAX_CLASSES_DRAWN} classes; got {len(classes)}. "
                "Use plot_votes."
            )
        is_linear = isinstance(problem.data.predictor, LinearPredictor)
        inputs = LinearInputs(problem) if is_linear else computed_inputs(problem)
        fixed = {_input_name(inputs, name): value for name, value in (at or {}).items()}
        for name, value in fixed.items():
            if name in inputs.ranges and not (
                isinstance(value, Real) and np.isfinite(float(value))
            ):
                raise ValueError(f"at must hold finite numbers; {name!r} is {value!r}.")

        free = [x for x, (low, high) in inputs.ranges.items() if low < high and x not in fixed]
        if features is None:
            names = inputs.strongest(free)[: most if problem.data.family.classifies else 1]
        else:
            several = isinstance(features, Sequence | np.ndarray | pd.Index)
            features = features if several and not isinstance(features, str) else [features]
            names = [_input_name(inputs, name) for name in features]
        if not 0 < len(names) == len(set(names) & set(free)) <= most:
            wanted = "one or two different inputs" if most == 2 else "one of the inputs"
            raise ValueError(
                f"Choose {wanted} that are numbers, vary between rows and are not in at; got "
                f"{listed(names) or 'none'}. Those that qualify: {listed(free) or 'none'}."
            )
        held = inputs.holding(names, fixed)
        caption = "; ".join([*(f"{x} at {number(at)}" for x, at in fixed.items()), *held.caption])
        return cls(problem, inputs, names, held, caption and f"Held fixed: {caption}")

    @property
    def ends(self) -> Array:
        """The (names, 2) range that each chosen input is drawn over."""
        return np.array([self.inputs.ranges[name] for name in self.names])

    def title(self, *remarks: str) -> str:
        return "\n".join(textwrap.fill(part, 75) for part in (self.caption, *remarks) if part)

    def dots(self) -> Dots:
        """Return some of the rows with a known response, or else of the fit's rows."""
        data, remark = self.problem.data, ""
        design, outcomes = data.labelled or (data.design, None)
        which = np.arange(len(design))
        if len(design) > MAX_ROWS_DRAWN:
            which = np.sort(np.random.default_rng(0).choice(which, MAX_ROWS_DRAWN, replace=False))
            remark = f"Dots: {MAX_ROWS_DRAWN} of the {len(design):,} rows, picked at random"
        rows = design.take(which)
        if (values := self.inputs.values(rows, self.names)) is None:
            return Dots(np.empty((0, len(self.names))), None, np.empty(0, bool), "")
        known = data.family.definition.on_response_scale
        outcomes = outcomes[which] if known and outcomes is not None else None
        levels = self.held.levels
        at_levels = self.inputs.has_levels(rows, levels) if levels else np.ones(len(which), bool)
        return Dots(values, outcomes, at_levels, remark)

    def centres(self, size: int) -> Array:
        """Cut each input's range into ``size`` cells, and return their (names, size) centres."""
        return (
            self.ends[:, :1] + (np.arange(size) + 0.5) / size * np.ptp(self.ends, axis=1)[:, None]
        )

    def curves(self, x: Array, points: Array) -> Iterator[Array]:
        """Yield, for each x, the (points, curves) mean response or class probabilities."""
        family = self.problem.data.family
        for block in self.held.along(x[:, None], points):
            eta = block.swapaxes(1, 2)
            with np.errstate(invalid="ignore"):
                curves = (
                    np.exp(family.log_proba(eta)) if family.classifies else family.inverse_link(eta)
                )
            yield from curves

    def quantiles(self, x: Array, ci_prob: float) -> Array:
        """Return the draws' lower end, median and upper end at each x, as (3, x, curves)."""
        posterior, found = self.problem.posterior, []
        for y in self.curves(x, posterior.draws):
            values = SortedValues.of(y.T, posterior.weights)
            low, high = values.band((1 - ci_prob) / 2)
            found.append(np.where(np.isnan(y).any(axis=0), np.nan, [low, values.median(), high]))
        return np.swapaxes(found, 0, 1)

    def vote(self, most: int) -> tuple[Array, Array]:
        """Return each (y, x) cell's leading class, and its vote against the runner-up."""
        posterior, sides = self.problem.posterior, self._sides
        size = min(most, int((self.inputs.most_values / len(sides) / len(posterior.draws)) ** 0.5))
        shares = np.concatenate(
            [
                posterior.share(values.reshape(-1, len(posterior.draws)) > 0)
                + 0 * values.max(axis=-1).ravel()  # NaN where the model has no value.
                for values in self._predicates(size, posterior.draws)
            ]
        )
        support = self._lowest_shares(shares.reshape(size, size, -1))
        return support.argmax(axis=0), support.max(axis=0)

    def boundaries(self, points: Array, size: int) -> Iterator[list[Array]]:
        """Yield each estimator's decision boundaries, as a list of (vertices, 2) lines."""
        from contourpy import contour_generator

        x, y = self.centres(size)
        values = np.concatenate(list(self._predicates(size, points)))
        for own in np.moveaxis(values, -1, 0).reshape(len(points), size, size, -1):
            decided, lines = self._lowest_shares(own > 0).argmax(axis=0), list[Any]()
            for at, (against, favoured) in enumerate(self._sides):
                # Two classes share a boundary only where one of them leads all the others.
                within = np.ma.masked_where(~np.isin(decided, against + favoured), own[..., at])
                lines += contour_generator(x, y, within).lines(0.0)
            yield lines

    @property
    def _sides(self) -> list[tuple[list[int], list[int]]]:
        """For each predicate, the classes that its negative and its positive side stand for."""
        family = self.problem.data.family
        classes = list(range(family.n_classes(self.problem.data.n_outputs)))
        if family.unordered:
            return [([early], [late]) for early, late in combinations(classes, 2)]
        return [(classes[:cut], classes[cut:]) for cut in classes[1:]]

    def _lowest_shares(self, shares: Array) -> Array:
        """From (y, x, predicates) votes, return each class's lowest share against another class."""
        support = np.ones(
            (self.problem.data.family.n_classes(self.problem.data.n_outputs), *shares.shape[:2])
        )
        for at, (against, favoured) in enumerate(self._sides):
            support[favoured] = np.minimum(support[favoured], shares[..., at])
            support[against] = np.minimum(support[against], 1 - shares[..., at])
        return support

    def _predicates(self, size: int, points: Array) -> Iterator[Array]:
        """Yield blocks of (cells, predicates, points), whose signs are the points' decisions."""
        family, cells = self.problem.data.family, np.dstack(np.meshgrid(*self.centres(size)))
        contrasts, cut = (
            family.contrasts(self.problem.data.n_outputs),
            family.cut(self.problem.threshold),
        )
        for eta in self.held.along(cells.reshape(-1, 2), points):
            yield contrasts @ eta if family.unordered else eta - cut if cut else eta


def class_name(label: Any) -> str:
    return label if isinstance(label, str) else f"class {label}"


def _input_name(inputs: Inputs, feature: Any) -> str:
    """Find an input by its name, or else by its position among those that are numbers."""
    names = [*inputs.ranges, *inputs.categorical]
    if str(feature) in names:
        return str(feature)
    if isinstance(feature, int | np.integer) and 0 <= feature < len(inputs.ranges):
        return names[feature]
    raise ValueError(
        f"There is no feature {feature!r}. Choose from {listed(names)}. {inputs.advice}".strip()
    )
