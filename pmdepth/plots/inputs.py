"""`Inputs`: what a plot may vary in a model, and where it holds the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.outliers import ROUNDING
from pmdepth.model.designs import Design

#: The number of equally spaced points along a curve.
CURVE_STEPS = 100

#: From (rows, chosen inputs) values and (points, parameters), this yields the predictor in blocks
#: of (rows, outputs, points). It is NaN where the model has no value.
Along: TypeAlias = Callable[[Array, Array], Iterator[Array]]


class HeldInputs(NamedTuple):
    """The model along the chosen inputs, and the values at which the others are held."""

    along: Along
    #: The words for those values, apart from the ones that the user gave.
    caption: list[str]
    #: Those of the values that select a group or a level.
    levels: dict[str, Any]


class Inputs(ABC):
    """The inputs of one fit. Each kind of predictor has its own way to vary them."""

    #: The range over which each input that is a number would be drawn.
    ranges: dict[str, tuple[float, float]]
    #: The other inputs, which can only be held.
    categorical: list[str]
    #: A sentence for the error about an input that does not exist.
    advice = ""
    #: The shading of a plane gets coarser to keep the number of values computed below this.
    most_values = 2**29

    @abstractmethod
    def strongest(self, names: list[str]) -> list[str]:
        """Sort some of the inputs by how much they move the predictor."""

    @abstractmethod
    def holding(self, names: list[str], fixed: Mapping[str, Any]) -> HeldInputs:
        """Let the named inputs vary. Hold the others as in ``fixed``, or else at typical values."""

    @abstractmethod
    def values(self, design: Design, names: list[str]) -> Array | None:
        """Return the (rows, names) values of some inputs; None if these rows do not have them."""

    def has_levels(self, design: Design, levels: Mapping[str, Any]) -> Array:
        """Mark the rows that have all of `HeldInputs.levels`."""
        return np.ones(len(design), bool)

    def steps(self, name: str) -> Array:
        """Return the values of an input at which a curve is drawn, in order."""
        return np.linspace(*self.ranges[name], CURVE_STEPS)


def tidy_mean(mean: float, low: float, high: float) -> float:
    """Remove the rounding error from the mean of a constant input, or of a centred one."""
    return low if low == high else 0.0 if abs(mean) <= ROUNDING * (high - low) else mean


def held_at(values: Mapping[str, Any], one: str, many: str) -> list[str]:
    """Describe up to two held inputs with the words ``one``, or count more with ``many``."""
    if len(values) > 2:
        return [many.format(f"{len(values):,}")]
    return [f"{name} at {one}{number(value)}" for name, value in values.items()]


def at_means(values: Mapping[str, Any]) -> list[str]:
    return held_at(values, "its mean, ", "the {} other features at their means")


def at_levels(values: Mapping[str, Any]) -> list[str]:
    return held_at(values, "its commonest level, ", "{} factors at their commonest levels")


def number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
