"""The spline and polynomial bases of formulae, as piecewise polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import Expression, Polynomial, apply


def spline_basis(transform: Any, argument: Expression) -> list[Expression]:
    """Return the columns of ``bs``. As in formulae, the outer pieces go on past the boundary."""
    knots, degree = np.asarray(transform._knots, dtype=float), transform._degree
    first, last = degree, len(knots) - degree - 2
    # An interval between tied knots holds no values, unless it is an outer one.
    intervals = [
        at for at in range(first, last + 1) if at in (first, last) or knots[at] < knots[at + 1]
    ]
    coefficients = np.zeros((last + 1, len(intervals), degree + 1))
    for piece, at in enumerate(intervals):
        coefficients[at - degree : at + 1, piece] = _splines_on(knots - knots[at], at, degree)
    starts = knots[intervals]
    if len(starts) > 1 and starts[0] == starts[1]:
        starts[0] -= max(1.0, abs(starts[0]))  # That piece is constant, so it may start anywhere.
    kept = coefficients if transform._intercept else coefficients[1:]
    return [Polynomial(argument, starts, each) for each in kept]


def polynomial_basis(transform: Any, argument: Expression) -> list[Expression]:
    """Return the columns of ``poly``, by the recurrence whose constants it learnt in training."""
    degree, alpha, norms = transform.degree, transform.alpha, transform.norms2
    if transform.raw:
        return [argument, *(apply("power", argument, power) for power in range(2, degree + 1))]
    # Powers of the distance from the mean lose no digits when the values lie far from zero.
    centre, rows = float(alpha[0]), np.eye(degree + 1)
    for at in range(1, degree + 1):
        rows[at] = _times_distance(rows[at - 1], alpha[at - 1] - centre)
        if at > 1:
            rows[at] -= norms[at - 1] / norms[at - 2] * rows[at - 2]
    return [
        Polynomial(argument, np.array([centre]), rows[[at], : at + 1] / np.sqrt(norms[at]))
        for at in range(1, degree + 1)
    ]


def _splines_on(knots: Array, at: int, degree: int) -> Array:
    """Return the coefficients of the B-splines that cover one interval (Cox and de Boor)."""
    splines = np.eye(1, degree + 1)
    for order in range(1, degree + 1):
        lower, splines = splines, np.zeros((order + 1, degree + 1))
        for place, spline in enumerate(lower):
            left, right = knots[at + place + 1 - order], knots[at + place + 1]
            if left < right:
                splines[place] -= _times_distance(spline, right) / (right - left)
                splines[place + 1] += _times_distance(spline, left) / (right - left)
    return splines


def _times_distance(coefficients: Array, point: float) -> Array:
    """Multiply a polynomial in x, whose last coefficient is 0, by x less the point."""
    return np.roll(coefficients, 1) - point * coefficients
