"""Keeping the slow parts of `compare` and `summary` with a fit, for the next table or plot.

A result is found again by a digest of all that it was computed from, besides the fit's own draws.
So rows, outcomes or points that the user has changed since never get an earlier result.
"""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from pmdepth.core.arrays import Array
from pmdepth.fit.hypotheses import Hypothesis
from pmdepth.fit.result import PredicateMedian
from pmdepth.model.designs import Design
from pmdepth.readers.other_models import require_rows

T = TypeVar("T")

#: The most results that are kept for one fit. Each is a table, or a part of one.
MOST_RECALLED = 16

_RESULTS = WeakKeyDictionary[PredicateMedian, dict[Any, Any]]()


def recalled(fit: PredicateMedian, key: Any, compute: Callable[[], T]) -> T:
    """Return the fit's result for this key, computing it if need be. It must not be changed."""
    known = _RESULTS.get(fit, {})
    if key in known:
        return known[key]
    result = compute()
    _RESULTS[fit] = dict([*_RESULTS.get(fit, {}).items(), (key, result)][-MOST_RECALLED:])
    return result


def digest_of_values(models: Mapping[str, Hypothesis], design: Design) -> tuple[Any, ...]:
    """Return a key that changes with the models' names, thresholds or values on the rows."""
    require_rows(models.values(), design)
    names = tuple((name, model.threshold) for name, model in models.items())
    return names, *design.in_blocks(partial(_of_values, models))


def digest_of_rows(design: Design, outcomes: Array | None = None) -> tuple[bytes, ...]:
    """Return a key that changes with any of the rows' columns or outcomes."""
    return tuple(design.in_blocks(_of_rows) if outcomes is None else design.map(_of_rows, outcomes))


def _of_values(models: Mapping[str, Hypothesis], block: Design) -> bytes:
    return _digest([model.outputs(block) for model in models.values()])


def _of_rows(block: Design, outcomes: Array | None = None) -> bytes:
    return _digest([block.matrix, block.offset, dict(block.inputs()), outcomes])


def _digest(arrays: list[Any]) -> bytes:
    import cloudpickle  # An installation that only scores does not have it.

    return hashlib.sha256(cloudpickle.dumps(arrays)).digest()
