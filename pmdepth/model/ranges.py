"""The range of each input in the fit's rows, widened and rounded. A row outside is unfamiliar.

A posterior need not grow less certain away from the data: a basis of waves repeats itself, and a
saturating term levels off. So the spread of a row's predictor cannot alone tell that it is far.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.model.designs import Design
from pmdepth.model.expressions import (
    Apply,
    Evaluation,
    Expression,
    Input,
    Lookup,
    Parameter,
    PythonCall,
    walk,
)
from pmdepth.model.scorer import Scorer
from pmdepth.model.terms import Terms

#: The margin on each side of an input's range, and the finest rounding, as shares of that range.
RANGE_MARGIN, RANGE_ROUNDING = 1 / 2, 1 / 4

#: The same for an input of a wave of which the rows cover less than half a period. Such is the
#: basis of an HSGP, which mirrors the data beyond a boundary as near as a tenth of the range.
WAVE_MARGIN, WAVE_ROUNDING = 1 / 20, 1 / 32

#: An input that was constant may differ by this share, as it does in single precision.
CONSTANT_TIE = 1e-6

#: The most inputs that get a range. A model with more has them as design columns, in which the
#: spread of the predictor grows without bound.
MOST_RANGES = 1_000


def outside_ranges(model: Scorer, design: Design, ranges: Mapping[str, Sequence[float]]) -> Array:
    """Mark the rows on which some input lies outside its (low, high) range."""
    outside = np.zeros(len(design), bool)
    for name, values in model.predictor.numbers(design, ranges).items():
        outside |= (values < ranges[name][0]) | (values > ranges[name][1])
    return outside


def private_ranges(model: Scorer, rows: Any, fewest: int) -> dict[str, tuple[float, float]]:
    """Return a range for each input that holds all the rows, and whose ends give no row away.

    The ends are rounded outwards, the more coarsely the further the most extreme row is from the
    ``fewest``-th. An input has no range if fewer rows than that differ from the rest.
    """
    parts = list(_parts_with_coefficients(model.terms)) if model.terms else []
    plain = {} if model.terms else model.predictor.numbers(rows.take(np.arange(1)))
    names = dict.fromkeys(list(dict.fromkeys([*plain, *_inputs(parts)]))[:MOST_RANGES])
    blocks = rows.in_blocks(partial(_extremes, model, names, fewest))
    ends = {
        name: _both_ends(np.concatenate([x[name] for x in blocks]), fewest) for name in blocks[0]
    }
    in_waves, ranges = set(_inputs_of_long_waves(parts, ends)), {}
    for name, values in ends.items():
        if len(values) < fewest:
            continue
        low, high = values[0], values[-1]
        if low == high:
            ranges[name] = low - CONSTANT_TIE * abs(low), high + CONSTANT_TIE * abs(high)
        elif len(values) - np.unique(values, return_counts=True)[1].max() >= fewest:
            margin, rounding = (
                (WAVE_MARGIN, WAVE_ROUNDING) if name in in_waves else (RANGE_MARGIN, RANGE_ROUNDING)
            )
            gap, length = max(values[fewest - 1] - low, high - values[-fewest]), high - low
            step = 2.0 ** np.floor(np.log2(max(rounding * length, gap)))
            low, high = low - margin * length, high + margin * length
            ranges[name] = np.floor(low / step) * step, np.ceil(high / step) * step
    return {name: (float(x[0]), float(x[1])) for name, x in ranges.items() if np.isfinite(x).all()}


def _extremes(model: Scorer, names: Collection[str], count: int, rows: Design) -> dict[str, Array]:
    each = model.predictor.numbers(rows, names)
    return {name: _both_ends(x[~rows.blank], count) for name, x in each.items()}


def _both_ends(values: Array, count: int) -> Array:
    """Return in order the ``2 * count`` least and greatest values, or all if there are no more.

    Whether ``count`` values differ from the rest can be told from these alone.
    """
    values = np.sort(values[np.isfinite(values)])
    return np.delete(values, np.s_[2 * count : -2 * count])


def _parts_with_coefficients(terms: Terms) -> Iterator[Expression]:
    """Yield the expressions in the terms, but not those of an offset or of a group's code."""
    for term in terms.terms:
        for root in (term.value, *(x.source for x in term.factors if not x.is_group)):
            yield from () if isinstance(root, str) else walk(root)
    yield from walk(*terms.offsets) if terms.is_formula else ()


def _inputs(parts: Sequence[Expression]) -> Iterator[str]:
    for x in parts:
        if isinstance(x, Input):
            yield x.name
        elif isinstance(x, PythonCall):
            yield from x.inputs


def _inputs_of_long_waves(parts: Sequence[Expression], ends: Mapping[str, Array]) -> Iterator[str]:
    """Yield the input of each sine or cosine that turns by less than pi over that input's range."""
    for wave in dict.fromkeys(x for x in parts if isinstance(x, Apply)):
        inside = list(walk(wave)) if wave.function in ("sin", "cos") else []
        names = {x.name for x in inside if isinstance(x, Input)}
        is_plain = not any(isinstance(x, Lookup | Parameter | PythonCall) for x in inside)
        if len(names) == 1 and is_plain:
            (name,) = names
            if len(ends.get(name, ())):
                with np.errstate(all="ignore"):
                    angles = Evaluation({name: _across(ends[name])}, {}).value(wave.arguments[0])
                if np.ptp(angles) <= np.pi:
                    yield name


def _across(values: Array) -> Array:
    """Return points all over a range, as an angle such as that of ``t % 7`` may rise and fall."""
    return values[0] + np.ptp(values) * (np.arange(64) * 2**0.5 % 1)
