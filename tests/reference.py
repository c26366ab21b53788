"""Slow, plain versions of the definitions, which share no code with the package."""

import itertools

import numpy as np
from scipy import special, stats
from scipy.optimize import LinearConstraint, linprog, minimize


def decision_depths(draws, X, point, cut=0.0):
    return ((cut < X @ draws.T) == (X @ point > cut)[:, None]).mean(axis=1)


def value_depths(draws, X, point, tie=1e-7):
    eta, own = X @ draws.T, (X @ point)[:, None]
    tie = tie * eta.std(axis=1, keepdims=True) + 1e-12
    return np.minimum((eta <= own + tie).mean(axis=1), (eta >= own - tie).mean(axis=1))


def span(draws):
    """The mean of the draws, and a basis of their affine span."""
    _, lengths, axes = np.linalg.svd(draws - draws.mean(axis=0), full_matrices=False)
    return draws.mean(axis=0), axes[lengths > 1e-9].T


def separable(draws, X, positive, cut=0.0):
    """Whether a point of the draws' span puts every row strictly on the given side."""
    if not len(X):
        return True
    mean, basis = span(draws)
    sign = np.where(positive, 1.0, -1.0)
    bounds = [(None, None)] * basis.shape[1] + [(None, 1)]
    matrix = np.column_stack([-sign[:, None] * (X @ basis), np.ones(len(X))])
    goal = np.append(np.zeros(basis.shape[1]), -1)
    return -linprog(goal, matrix, sign * (X @ mean - cut), bounds=bounds).fun > 1e-7


def movable(draws, X):
    return X[(X @ draws.T).std(axis=1) > 1e-12]


def best_decision_depth_by_enumeration(draws, X, cut=0.0):
    """Try every labelling of the rows."""
    X = movable(draws, X)
    votes = (cut < X @ draws.T).mean(axis=1)
    labellings = [np.array(each) for each in itertools.product([False, True], repeat=len(X))]
    scored = [(np.where(each, votes, 1 - votes).min(initial=1), each) for each in labellings]
    scored.sort(key=lambda pair: -pair[0])
    return next(depth for depth, each in scored if separable(draws, X, each, cut))


def best_decision_depth(draws, X, cut=0.0):
    """Drop the closest votes until the rest can be followed."""
    X = movable(draws, X)
    counts = (cut < X @ draws.T).sum(axis=1)
    positive, minority = 2 * counts > len(draws), np.minimum(counts, len(draws) - counts)
    if separable(draws, X, positive, cut):
        return 1 - minority.max(initial=0) / len(draws)
    for level in np.unique(minority)[::-1]:
        if separable(draws, X[minority < level], positive[minority < level], cut):
            return level / len(draws)
    raise AssertionError("no rows are always separable")


def best_value_depth(draws, X):
    """Widen closed bands about each row's median until a point fits in all."""
    X, (mean, basis) = movable(draws, X), span(draws)
    if not len(X):
        return 1.0
    ordered = np.sort(X @ (draws - mean).T, axis=1)
    for count in range(len(draws), 0, -1):
        lower, upper = ordered[:, count - 1] - 1e-10, ordered[:, -count] + 1e-10
        if (lower <= upper).all():
            matrix, ends = np.vstack([X @ basis, -X @ basis]), np.append(upper, -lower)
            options = {"primal_feasibility_tolerance": 1e-10}
            goal = np.zeros(basis.shape[1])
            if linprog(goal, matrix, ends, bounds=(None, None), options=options).status == 0:
                return count / len(draws)
    raise AssertionError("a draw has depth")


def plug_in(fit, X=None):
    """The class probabilities of a fit's own coefficients, from SciPy's distribution functions."""
    eta = fit.linear_predictor(X)
    if fit.link == "softmax":
        return special.softmax(eta, axis=1)
    inverses = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
    higher = inverses.get(fit.link, stats.gumbel_r).cdf(eta).reshape(len(eta), -1)
    return -np.diff(higher, prepend=1, append=0)


def distance_to_level(draws, X, predicates, centre, level):
    """The Mahalanobis distance from a centre to the points of some depth, by SLSQP."""
    X, count = movable(draws, X), int(np.ceil(level * len(draws) - 1e-6))
    _, lengths, axes = np.linalg.svd(draws - draws.mean(axis=0), full_matrices=False)
    root = (axes.T * lengths)[:, lengths > 1e-9] / len(draws) ** 0.5
    if count > len(draws):
        return np.inf
    ordered = np.sort(X @ draws.T, axis=1)
    lower, upper = ordered[:, count - 1] - 1e-10, ordered[:, -count] + 1e-10
    if predicates == "decision":
        lower = np.where((ordered <= 0).sum(axis=1) < count, 1e-6 * ordered.std(axis=1), -1e6)
        upper = np.where((ordered > 0).sum(axis=1) < count, -1e-6 * ordered.std(axis=1), 1e6)
    if (lower > upper).any():
        return np.inf
    scale = np.tile(ordered.std(axis=1), 2)
    matrix = np.vstack([X @ root, -X @ root]) / scale[:, None]
    floor = np.append(lower - X @ centre, X @ centre - upper) / scale
    found = minimize(
        lambda step: (step @ step / 2, step),
        np.zeros(root.shape[1]),
        jac=True,
        method="SLSQP",
        constraints=LinearConstraint(matrix, floor),
        options={"maxiter": 500, "ftol": 1e-12},
    )
    return np.linalg.norm(found.x) if (matrix @ found.x - floor).min() > -1e-8 else np.inf


def is_deepest(fit, best, draws, X, kept=(slice(None),), cut=0.0):
    """Whether a fit has the greatest depth, ``best``, or else the greatest in its class.

    Then no deeper point, on any choice of the ``kept`` rows, may be within half a standard
    deviation of the centre. Nor may one be within 1 or 2 that gains 2 or 4 standard errors.
    """
    if abs(fit.depth - best) < 1e-9:
        return True
    centre, size = fit._problem.oracle.centre, len(draws)
    if fit._problem.posterior.outlying.any():  # The covariance of the other draws is the metric.
        return 0 < best - fit.depth < 2 * size**-0.5
    if cut:  # The cut is a constant coefficient.
        draws, X, centre = np.c_[draws, np.ones(size)], np.c_[X, [-cut] * len(X)], [*centre, 1]
    gains = {0.5: 1 / size, 1: size**-0.5, 2: 2 * size**-0.5}
    return fit.depth < best and all(
        distance_to_level(draws, X[rows], fit.predicates, np.array(centre), fit.depth + gain)
        > radius
        for radius, gain in gains.items()
        for rows in kept
    )
