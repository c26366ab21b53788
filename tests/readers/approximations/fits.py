"""Approximations with chosen parameters, so that no test waits for an optimiser."""

import numpy as np
import pymc as pm


def gaussian(model, mean, sd):
    """An ADVI result with a given mean and deviations, or lower Cholesky factor."""
    sd = np.array(sd, dtype=float)
    approx = (pm.MeanField if sd.ndim == 1 else pm.FullRank)(model=model)
    approx.shared_params["mu"].set_value(np.array(mean, dtype=float))
    if sd.ndim == 1:
        approx.shared_params["rho"].set_value(np.log(np.expm1(sd)))
    else:
        np.fill_diagonal(sd, np.log(np.expm1(np.diag(sd))))
        approx.shared_params["L_tril"].set_value(sd[np.tril_indices(len(sd))])
    return approx
