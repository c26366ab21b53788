"""A Gaussian approximation over a model's unconstrained variables."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import block_diag, solve_triangular
from scipy.special import chdtr, chdtrc, ndtr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed

#: The chance that draws which do come from the approximation are taken for another's.
FALSE_REJECTION = 1e-9

#: Correlations are checked among this many coordinates, since their number grows as its square.
MOST_PAIRED = 200

#: A Gaussian that is fitted to points has a full covariance in up to this many dimensions, and
#: beyond that a diagonal one. The cost of a fit grows with their cube.
MOST_CORRELATED = 300


@dataclass(frozen=True, eq=False)
class GaussianApproximation:
    """The distribution of ``mean + scale @ normals``, for a vector of standard normals."""

    mean: Array
    #: A vector of standard deviations, or the lower Cholesky factor of the covariance.
    scale: Array
    #: The positions in the vector of each variable's flattened values.
    places: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def of_draws(cls, points: Array) -> GaussianApproximation:
        """Return a Gaussian with about the mean and covariance of (draws, size) points."""
        count, size = points.shape
        mean, sd = points.mean(axis=0), points.std(axis=0)
        sd = np.where(np.ptp(points, axis=0) > 0, sd, 1)
        if size > MOST_CORRELATED:
            return cls(mean, sd)
        # Resampled draws may repeat a few points, whose covariance alone would be singular.
        standard, shrinkage = (points - mean) / sd, 1 / len(np.unique(points, axis=0))
        correlation = standard.T @ standard / count + shrinkage * np.eye(size)
        return cls(mean, sd[:, None] * np.linalg.cholesky(correlation))

    def matched(self, points: Array, gradients: Array) -> GaussianApproximation:
        """Return the Gaussian whose gradients best match those of a log density at some points.

        Its covariance C solves C cov(gradients) C = cov(points), which minimises the Fisher
        divergence. That recovers a Gaussian density from few points, wherever they lie. In
        directions that the points say little about, the covariance stays as it is in this one.
        """
        normals, slopes = self.whiten(points), self.whiten_gradients(gradients)
        centre, pull = normals.mean(axis=0), slopes.mean(axis=0)
        normals, slopes = normals - centre, slopes - pull
        count, size = points.shape
        if self.scale.ndim == 1:
            spread, steepness = (np.square(x).sum(axis=0) + 1 for x in (normals, slopes))
            variances = np.sqrt(spread / steepness)
            mean = self.colour(centre + variances * pull)
            return GaussianApproximation(mean, self.scale * np.sqrt(variances))
        # The rows of the identity act as further points, at which the two densities agree.
        prior = np.eye(size) * size / np.sqrt(count) / 2
        spread, steepness = (np.linalg.qr(np.vstack([x, prior]), "r") for x in (normals, slopes))
        _, singular, directions = np.linalg.svd(steepness @ spread.T)
        root = spread.T @ directions.T / np.sqrt(np.maximum(singular, 1e-16 * singular[0]))
        scale = np.linalg.qr((self.scale @ root).T, mode="r").T
        mean = self.colour(centre + root @ (root.T @ pull))
        return GaussianApproximation(mean, scale * np.sign(np.diag(scale)))

    def marginal(self, sizes: Mapping[str, int]) -> GaussianApproximation:
        """Return the distribution of some variables, in the order given."""
        if wrong := [name for name in sizes if len(self.places.get(name, ())) != sizes[name]]:
            raise ValueError(
                f"The approximation does not cover the model's {listed(wrong)}, or not in that "
                f"shape; it has {listed(self.places)}. Was it fitted to another model?"
            )
        kept = np.concatenate([self.places[name] for name in sizes])
        if np.array_equal(kept, np.arange(len(self.mean))):
            return self
        scale = self.scale[kept]
        if scale.ndim == 2:
            scale = np.linalg.qr(scale.T, mode="r").T
        return GaussianApproximation(self.mean[kept], scale, _consecutive_positions(sizes))

    def whiten(self, points: Array) -> Array:
        """Return the standard normals that give these (draws, size) points."""
        centred = points - self.mean
        if self.scale.ndim == 1:
            return centred / self.scale
        return solve_triangular(self.scale, centred.T, lower=True, check_finite=False).T

    def colour(self, normals: Array) -> Array:
        """Return the points that these standard normals give. It is the inverse of `whiten`."""
        centred = normals * self.scale if self.scale.ndim == 1 else normals @ self.scale.T
        return self.mean + centred

    def whiten_gradients(self, gradients: Array) -> Array:
        """Turn gradients with respect to the points into those with respect to the normals."""
        return gradients * self.scale if self.scale.ndim == 1 else gradients @ self.scale

    def gradients(self, normals: Array) -> Array:
        """Return the log density's gradients at the points that `whiten` took to ``normals``."""
        if self.scale.ndim == 1:
            return -normals / self.scale
        return -solve_triangular(self.scale.T, normals.T, check_finite=False).T

    def log_density(self, normals: Array) -> Array:
        """Return the log density of the points that `whiten` took to ``normals``."""
        constant = self._log_volume + len(self.mean) * np.log(2 * np.pi) / 2
        return -np.square(normals).sum(axis=1) / 2 - constant

    def kl(self, prior: Iterable[tuple[str, Array, Array]]) -> float:
        """Return the divergence KL(self || prior) from independent Gaussian blocks.

        Each variable comes with means of shape (blocks, width), and with lower Cholesky factors
        of shape (blocks, width, width).
        """
        total = -self._log_volume - len(self.mean) / 2
        for name, means, factors in prior:
            places = self.places[name].reshape(means.shape)
            own = self.scale[places]
            own = own if self.scale.ndim == 2 else own[..., None] * np.eye(means.shape[1])
            gap = (self.mean[places] - means)[..., None]
            total += np.square(np.linalg.solve(factors, np.concatenate([gap, own], -1))).sum() / 2
            total += np.log(np.diagonal(factors, axis1=1, axis2=2)).sum()
        return max(float(total), 0.0)

    @property
    def _log_volume(self) -> float:
        """The log determinant of `scale`, which is half that of the covariance."""
        diagonal = self.scale if self.scale.ndim == 1 else np.diag(self.scale)
        return float(np.log(np.abs(diagonal)).sum())


def _consecutive_positions(sizes: Mapping[str, int]) -> dict[str, Array]:
    """Return the positions of variables that are laid one after another."""
    ends = np.cumsum(list(sizes.values()))
    return {name: np.arange(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


def are_standard_normal(normals: Array) -> bool:
    """Test whether (draws, size) values are independent standard normals.

    Each statistic has its exact distribution at any number of draws: the means and the squares,
    one by one and pooled, and the projection of one coordinate on another.
    """
    count, size = normals.shape
    means, squares = normals.sum(axis=0) / np.sqrt(count), np.square(normals).sum(axis=0)
    some = normals[:, :MOST_PAIRED]
    pairs = np.triu_indices(some.shape[1], 1)
    with np.errstate(invalid="ignore"):
        projections = (some.T @ some / np.sqrt(squares[:MOST_PAIRED]))[pairs]
    chances = np.hstack(
        [
            2 * ndtr(-np.abs(np.concatenate([means, projections]))),
            chdtrc(size, means @ means),
            *(tail(count, squares) for tail in (chdtr, chdtrc)),
            *(tail(count * size, squares.sum()) for tail in (chdtr, chdtrc)),
        ]
    )
    return bool(chances.min() > FALSE_REJECTION / len(chances))


def is_variational(candidate: Any) -> bool:
    """Recognise a result of `pm.fit`."""
    module = sys.modules.get("pymc.variational.opvi")
    return module is not None and isinstance(candidate, module.Approximation)


def read_variational(approx: Any) -> tuple[GaussianApproximation | None, str]:
    """Return the Gaussian of a result of `pm.fit`, or None if it is not ADVI, and its name."""
    import pytensor
    from pymc.variational.approximations import FullRankGroup, MeanFieldGroup

    from pmdepth.readers.pymc.graphs import INTERPRETED

    means, scales = [], []
    sizes: dict[str, int] = {}
    for group in approx.groups:
        if not isinstance(group, MeanFieldGroup | FullRankGroup):
            return None, "a particle approximation"
        spread = group.L if isinstance(group, FullRankGroup) else group.std
        mean, scale = pytensor.function([], [group.mean, spread], mode=INTERPRETED)()
        means.append(mean.astype(float))
        scales.append(scale.astype(float))
        sizes |= {name: part.stop - part.start for name, part, *_ in group.ordering.values()}
    if not all(np.isfinite(values).all() for values in (*means, *scales)):
        raise ValueError("The approximation holds NaN or infinity: pm.fit diverged. Fit it again.")
    if all(scale.ndim == 1 for scale in scales):
        scale, kind = np.concatenate(scales), "mean-field ADVI"
    else:
        scale = block_diag(*(x if x.ndim == 2 else np.diag(x) for x in scales))
        kind = "full-rank ADVI" if len(scales) == 1 else "grouped ADVI"
    return GaussianApproximation(np.concatenate(means), scale, _consecutive_positions(sizes)), kind


def read_laplace(fit: xr.Dataset, names: list[str]) -> GaussianApproximation:
    """Return the Gaussian in a trace's ``fit`` group, whose rows are labelled as in ``b[0]``."""
    labels = fit["mean_vector"]["rows"].values.astype(str)
    places = {
        name: np.flatnonzero((labels == name) | np.char.startswith(labels, f"{name}["))
        for name in names
    }
    covariance = fit["covariance_matrix"].values.astype(float)
    scale = np.linalg.cholesky((covariance + covariance.T) / 2)
    places = {name: at for name, at in places.items() if len(at)}
    return GaussianApproximation(fit["mean_vector"].values.astype(float), scale, places)
