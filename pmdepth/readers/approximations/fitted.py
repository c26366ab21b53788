"""Reading the Gaussian out of what `pm.fit` and pymc-extras' `fit_laplace` return."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import block_diag

from pmdepth.readers.approximations.gaussian import GaussianApproximation, consecutive_positions


def is_variational(candidate: Any) -> bool:
    """Recognise a result of `pm.fit`."""
    module = sys.modules.get("pymc.variational.opvi")
    return module is not None and isinstance(candidate, module.Approximation)


def read_variational(approx: Any) -> tuple[GaussianApproximation | None, str]:
    """Return the Gaussian of a fit as it stands now, None if it is not ADVI, and its name."""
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
    return GaussianApproximation(np.concatenate(means), scale, consecutive_positions(sizes)), kind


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
