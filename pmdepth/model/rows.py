"""How the rows given to `predict` become predictions, in three steps.

1. Table. `Predictor.read` turns the user's rows into a pandas or NumPy table. If Dask holds them,
   they are cut into partitions there, and every later step sees one table that is in memory.
2. Design. `Predictor.design` checks and copies each table.
3. Prediction. `Predictor.score` applies a function of `Scorer` or `Predictive` to each design.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.model.dask import LazyDesign
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.terms import averages_groups

NewGroups: TypeAlias = Literal["error", "population"]
ErrorHandling: TypeAlias = Literal["raise", "coerce"]
RowsToScore: TypeAlias = Design | InputRows | LazyDesign

NO_ROW_SCORED = 'None of these rows can be scored. Leave errors="coerce" out to see why.'


@dataclass(frozen=True)
class RowOptions:
    """The arguments that say how to read rows, as `LinearModel.predict` describes them."""

    offset: Any = None
    new_groups: str = "error"
    errors: str = "raise"
    #: The parameters of the model that will score. A curve may be undefined on a row under them.
    vector: Array | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.errors not in ("raise", "coerce"):
            raise ValueError(f"errors must be 'raise' or 'coerce'; got {self.errors!r}.")
        averages_groups(self.new_groups)

    @property
    def coerce(self) -> bool:
        return self.errors == "coerce"


def of_each_row(
    function: Callable[[Design], Array], coerce: bool, rows: Design | InputRows
) -> Array:
    """Return ``function(design)`` for rows in memory. With ``coerce``, some may be blank."""
    function = partial(_around_blanks, function) if coerce else function
    return function(rows) if isinstance(rows, Design) else np.concatenate(rows.in_blocks(function))


def _around_blanks(function: Callable[[Design], Array], design: Design) -> Array:
    """Apply a function, and give NaN or None to the rows that cannot be scored."""
    return with_blanks(function(design.with_blanks_as_zeros()), design.blank)


def with_blanks(result: Array, blank: Array) -> Array:
    """Return numbers or labels in a type that has a blank, and with it on some rows."""
    kind = result.dtype.kind
    result = result.astype(float if kind in "iuf" else result.dtype if kind in "Mm" else object)
    result[blank] = None
    return result
