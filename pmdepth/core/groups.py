"""The geometry of a posterior with many group effects, of which each row uses only a few.

Whitening such draws would make every row dense, and their span is too small once coefficients
outnumber draws. So only the *common* coefficients, which many rows use, are whitened. Each other
coefficient is regressed on those, and its residual is a direction of its own. The search then
covers all vectors that keep the sums which the model fixes, such as that of zero-sum effects.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from pmdepth.core.arrays import Array, chunks, weighted_median
from pmdepth.core.outliers import ROUNDING, span

#: A coefficient is common if at least `COMMON_SHARE` of the rows use it, and it is among the
#: `MOST_COMMON` most used.
MOST_COMMON, COMMON_SHARE = 64, 0.05

#: A sum is fixed if it varies by less than this relative to its terms; float32 alone gives 1e-7.
FIXED = 1e-5

#: The most coefficients that are tested for other linear dependence.
TESTED = 1_024


class GroupUsage(NamedTuple):
    """The share of the rows that use each coefficient, and the positions of each variable."""

    usage: Array
    variables: Iterable[Array]


class Residuals(NamedTuple):
    """The variation of the group effects that the common coefficients do not explain."""

    sd: Array  # The standard deviation of each coefficient's residual.
    middle: Array  # The point at the median of all whitened coordinates, less the mean.
    sums: sparse.csr_array  # (sums, coefficients): the sums that have one value at every draw.
    totals: Array  # Those values.


def split_groups(
    draws: Array, shares: Array, origin: Array, magnitude: Array, groups: GroupUsage, unmoved: Array
) -> tuple[Array, Array, Residuals] | None:
    """Regress all coefficients on the whitened common ones.

    ``draws`` is (coefficients, draws) with the outliers pulled in, and ``unmoved`` is as sampled.
    The results are the slopes, each coefficient's rounding error, and the residuals. None is
    returned if the coefficients have a linear dependence other than fixed sums, which only the
    span of the draws describes.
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
    """Find the sums along an axis of a variable that are the same at every draw.

    Return them as rows of a matrix, and a mask of all coefficients but the last term of each sum.
    """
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
    """Tell which sums of (sums, terms, draws) vary by no more than rounding.

    The scale is ``size``, the norm of the terms' standard deviations, plus any extreme term.
    """
    sums = terms.sum(axis=1)
    gaps = np.abs(sums - np.median(sums, axis=1, keepdims=True))
    far = np.maximum(terms.max(axis=1), -terms.min(axis=1))
    far = (far - np.median(far, axis=1, keepdims=True)).clip(min=0)
    return (gaps / (size[:, None] + far + 1e-300)).mean(axis=1) <= FIXED


def _independent(draws: Array, white: Array, which: Array) -> bool:
    """Tell whether the coefficients at ``which`` seem linearly independent.

    No two may be proportional, and a sample of them, with the whitened ones, must have full rank.
    """
    mixes = np.random.default_rng(0).normal(size=(draws.shape[1], 8))
    # Proportional coefficients have the same direction in a few random contrasts of the draws.
    sketch = (draws @ (mixes - mixes.mean(axis=0)))[which]
    sketch /= np.copysign(np.linalg.norm(sketch, axis=1), sketch[:, 0])[:, None]
    gaps = np.diff(sketch[np.argsort(sketch[:, 1])], axis=0)
    if (np.linalg.norm(gaps, axis=1) < FIXED).any():
        return False
    distinct = len(np.unique(draws[which[:: len(which) // 8 + 1]].sum(axis=0)))
    most = max(min(TESTED, (distinct - white.shape[1]) // 2), 1)
    sample = np.vstack([white.T, draws[which[:: len(which) // most + 1]]])
    sample -= sample.mean(axis=1, keepdims=True)
    sample /= np.linalg.norm(sample, axis=1, keepdims=True)
    return lapack.dpstrf(sample @ sample.T, tol=FIXED**2)[2] == len(sample)
