"""Tukey depth by brute force in whole numbers, sharing no code or method with the package."""

from itertools import combinations

import numpy as np
from scipy.optimize import linprog


def normals(draws):
    """Return the normal of every hyperplane through whole-number draws, in whole numbers."""
    size = draws.shape[1]
    corners = np.array(list(combinations(np.unique(draws, axis=0), size)))
    edges = corners[:, 1:] - corners[:, :1]
    minors = [(-1) ** at * np.linalg.det(np.delete(edges, at, axis=2)) for at in range(size)]
    found = np.rint(np.column_stack(minors)).astype(np.int64)
    found = found[found.any(axis=1)]
    found //= np.gcd.reduce(found, axis=1, keepdims=True)
    return np.unique(np.vstack([found, -found]), axis=0)


def counts(points, draws, weights):
    """Count depths among draws of full rank, whose regions have only such planes as faces."""
    planes = normals(draws)
    return np.array([(((draws - p) @ planes.T >= 0).T @ weights).min() for p in points])


def greatest_count(draws, weights):
    """Raise the count until a linear program finds its region empty."""
    planes = normals(draws)
    along = planes @ draws.T
    beyond = (along[:, None, :] >= along[:, :, None]) @ weights
    count = 1
    while count <= weights.sum():
        ends = np.where(beyond >= count, along, along.min()).max(axis=1)
        if linprog(np.zeros(draws.shape[1]), planes, ends, bounds=(None, None)).status != 0:
            break
        count += 1
    return count - 1
