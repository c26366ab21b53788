"""The basis of a term ``hsgp(x)``, which approximates a Gaussian process by a sum of sine waves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import Evaluation, Expression, Input, apply


class Waves(NamedTuple):
    """The waves of each level of ``by``, or of all the rows. They are zero at the ends of a box."""

    #: The (levels, inputs) lower ends and lengths of the box, in the units of the inputs.
    starts: Array
    lengths: Array
    #: For each level, the height of its waves.
    heights: Array
    #: The (waves, inputs) number of half periods that fit into the box.
    orders: Array

    @classmethod
    def of(cls, term: Any) -> "Waves":
        """Copy the basis of one of Bambi's terms. PyMC centres it on the middle of the range."""
        inputs, levels = np.asarray(term.data, float), _levels(term)
        each = [inputs[levels == at] for at in range(levels.max() + 1)]
        middles = np.array([(x.min(axis=0) + x.max(axis=0)) / 2 for x in each])
        halves = np.asarray(term.L, float)
        lengths = 2 * halves * (term.maximum_distance if term.scale_predictors else 1)
        orders = np.meshgrid(*(np.arange(1.0, count + 1) for count in term.m))
        heights = 1 / np.sqrt(halves.prod(axis=1))
        return cls(
            middles - lengths / 2, lengths, heights, np.array(orders).reshape(len(orders), -1).T
        )

    def of_level(self, level: int, inputs: Sequence[Expression]) -> list[Expression]:
        """Return the formula of each wave of one level."""
        places = [apply("subtract", *pair) for pair in zip(inputs, self.starts[level], strict=True)]
        waves = []
        for frequencies in np.pi * self.orders / self.lengths[level]:
            angles = (apply("multiply", *pair) for pair in zip(places, frequencies, strict=True))
            waves.append(apply("multiply", self.heights[level], *(apply("sin", x) for x in angles)))
        return waves

    def columns(self, term: Any) -> Array:
        """Return the design columns of the term's training rows. The level varies fastest."""
        inputs, levels = np.asarray(term.data, float).T, _levels(term)
        evaluation = Evaluation({str(at): x for at, x in enumerate(inputs)}, {})
        columns = np.zeros((len(levels), len(self.orders), len(self.heights)))
        for level in range(len(self.heights)):
            waves = self.of_level(level, list(map(Input, evaluation.columns)))
            columns[..., level] = (
                np.array(list(map(evaluation.value, waves))) * (levels == level)
            ).T
        return columns.reshape(len(levels), -1)


def _levels(term: Any) -> Array:
    return np.zeros(len(term.data), int) if term.by_levels is None else term.by
