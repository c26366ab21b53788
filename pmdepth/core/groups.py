"""The geometry of a posterior with many group effects, of which each row uses only a few.

Whitening such draws would fill every row, and their span is too small a class once coefficients
outnumber draws. So only the *common* coefficients, which many rows use, are whitened. Each other
coefficient is regressed on those, and its residual is a direction of its own. Hypotheses are then
all vectors that keep the sums which the model fixes, such as that of zero-sum effects.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from pmdepth.core.arrays import Array, chunks, weighted_median
from pmdepth.core.outliers import ROUNDING, span

#: A coefficient is common if it is among so many that most rows use, and this share of them do.
MOST_COMMON, COMMON_SHARE = 64, 0.05

#: A sum is fixed if it varies by less than this share of its terms. Single precision leaves 1e-7.
FIXED = 1e-5

#: The most coefficients that are tested for other linear dependence.
TESTED = 1_024


class GroupUsage(NamedTuple):
    """The share of the rows that use each coefficient, and the positions of each variable."""

    usage: Array
    variables: Iterable[Array]


class Residuals(NamedTuple):
    """What the common coefficients leave of the others.

    Attributes
    ----------
    sd : (coefficients,)
    middle : (coefficients,)
        The point at the median of each whitened coefficient and of each residual, less the mean.
    sums : (sums, coefficients)
        Rows that take one value at every draw.
    totals : (sums,)
        Those values.
    """

    sd: Array
    middle: Array
    sums: sparse.csr_array
    totals: Array


def split(
    draws: Array, shares: Array, origin: Array, magnitude: Array, groups: GroupUsage, unmoved: Array
) -> tuple[Array, Array, Residuals] | None:
    """Return the loadings on the whitened common coefficients, rounding errors, and the residuals.

    ``draws`` is (coefficients, draws), with outliers pulled in, and ``unmoved`` is without that.
    The result is None if the coefficients depend on each other in some other way than by fixed
    sums, so that only the span of the draws describes them.
    """
    root = np.sqrt(shares)
    common = np.argsort(-groups.usage, kind="stable")[: min(MOST_COMMON, len(shares) // 4)]
    common = np.sort(common[groups.usage[common] >= COMMON_SHARE])
    centred = (draws[common] - origin[common, None]) * root
    axes, own_rounding = span(centred.T, magnitude[common])
    scale = np.linalg.norm(axes, axis=1, keepdims=True) + 1e-300
    white = np.linalg.qr(np.linalg.lstsq(axes / scale, centred / scale, rcond=0)[0].T)[0]

    loadings, (sd, middle) = np.empty((len(draws), white.shape[1])), np.empty((2, len(draws)))
    for part in chunks(*draws.shape):
        left = (draws[part] - origin[part, None]) * root
        loadings[part] = left @ white
        left -= loadings[part] @ white.T
        sd[part] = np.sqrt(np.einsum("ij,ij->i", left, left))
        middle[part] = _rough_median(left / root, shares)
    middle += loadings @ _rough_median(white.T / root, shares)

    total = np.hypot(sd, np.linalg.norm(loadings, axis=1))
    still = total <= ROUNDING * magnitude
    rounding = ROUNDING * magnitude + np.where(still, total, 0)
    rounding[common], loadings[still], middle[still] = own_rounding, 0, 0
    sd[still], sd[common] = 0, 0
    sums, free = _fixed_sums(unmoved, total, groups.variables)
    if not _independent(draws, white / root[:, None], np.flatnonzero(free & (sd > 0))):
        return None
    sums = sums[abs(sums) @ sd > 0]
    return loadings, rounding, Residuals(sd, middle, sums, np.median(sums @ unmoved, axis=1))


def _rough_median(values: Array, shares: Array) -> Array:
    """Return the median of each row, in single precision."""
    scale = np.abs(values[:, :64]).max(axis=1, keepdims=True, initial=0) + 1e-300
    values = (values / scale).astype(np.float32)
    return scale[:, 0] * weighted_median(values.T, shares if np.ptp(shares) else None)


def _fixed_sums(
    draws: Array, sd: Array, variables: Iterable[Array]
) -> tuple[sparse.csr_array, Array]:
    """Return the sums along an axis of a variable that are fixed, and the entries left free."""
    some = draws[:, :: max(draws.shape[1] // 32, 1)]
    found, free = [sparse.csr_array((0, len(draws)))], np.ones(len(draws), bool)
    for positions in variables:
        for axis in range(positions.ndim):
            lines = np.moveaxis(positions, axis, -1).reshape(-1, positions.shape[axis])
            size = np.linalg.norm(sd[lines], axis=1)
            lines = lines[_are_fixed(some[lines], size) & (size > 0)]
            cells = np.ones(lines.size), lines.ravel(), np.arange(len(lines) + 1) * lines.shape[1]
            sums = sparse.csr_array(cells, shape=(len(lines), len(draws)))
            fixed = _are_fixed(draws[lines], np.linalg.norm(sd[lines], axis=1))
            found.append(sums[fixed])
            free[lines[fixed, -1]] = False
    return sparse.vstack(found, format="csr"), free


def _are_fixed(terms: Array, size: Array) -> Array:
    """Tell which sums of (sums, terms, draws) vary by little, against their size or a far term."""
    sums = terms.sum(axis=1)
    gaps = np.abs(sums - np.median(sums, axis=1, keepdims=True))
    far = np.maximum(terms.max(axis=1), -terms.min(axis=1))
    far = (far - np.median(far, axis=1, keepdims=True)).clip(min=0)
    return (gaps / (size[:, None] + far + 1e-300)).mean(axis=1) <= FIXED


def _independent(draws: Array, white: Array, which: Array) -> bool:
    """Tell whether no two coefficients are alike, and a sample of them has full rank."""
    mixes = np.random.default_rng(0).normal(size=(draws.shape[1], 2))
    sketch = (draws @ (mixes - mixes.mean(axis=0)))[which]
    if (np.diff(np.sort(sketch[:, 0] / sketch[:, 1])) == 0).any():
        return False
    distinct = len(np.unique(draws[which[:: len(which) // 8 + 1]].sum(axis=0)))
    most = max(min(TESTED, (distinct - white.shape[1]) // 2), 1)
    sample = np.vstack([white.T, draws[which[:: len(which) // most + 1]]])
    sample -= sample.mean(axis=1, keepdims=True)
    sample /= np.linalg.norm(sample, axis=1, keepdims=True)
    return lapack.dpstrf(sample @ sample.T, tol=FIXED**2)[2] == len(sample)
