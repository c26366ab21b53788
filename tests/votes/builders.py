"""Votes to search on, and the deepest linear rule by brute force."""

from itertools import product

import numpy as np
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import ndtr


def realisable(X, labels, classes):
    """Whether some linear scores put each row's label strictly first."""
    each = np.eye(classes)
    gaps = [
        np.outer(row, each[other] - each[label]).ravel()
        for row, label in zip(X, labels, strict=True)
        for other in range(classes)
        if other != label and (row.any() or label)
    ]
    if not gaps:
        return True
    return linprog(np.zeros(len(gaps[0])), gaps, -np.ones(len(gaps)), bounds=(None, None)).success


def brute_force(shares, X, aside=0):
    """Try every labelling of the rows, the deepest first."""
    labellings = np.array(list(product(range(shares.shape[1]), repeat=len(X))))
    depths = np.sort(shares[np.arange(len(X)), labellings], axis=1)[:, aside]
    order = np.argsort(-depths)
    return next(depths[at] for at in order if realisable(X, labellings[at], shares.shape[1]))


def recount(fit, shares, X):
    return np.sort(shares[np.arange(len(shares)), fit.predict(X)])[len(fit.set_aside)]


def both(positive):
    return np.column_stack([1 - positive, positive])


def curved(rng, rows, size=2):
    X = rng.normal(size=(rows, size))
    return ndtr(2 * X[:, 0] + X[:, 1] ** 2 - 1).round(3), X


@st.composite
def vote_problems(draw, classes, most_rows):
    """Shares of twenty draws, and a design with repeated and zero rows or with a constant."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows = draw(st.integers(most_rows - 3, most_rows))
    X = rng.normal(size=(rows, draw(st.integers(1, 2))))
    X = X.round() if draw(st.booleans()) else X
    X = np.column_stack([np.ones(rows), X]) if draw(st.booleans()) or not X.any() else X
    shares = rng.multinomial(20, rng.dirichlet(np.ones(classes), rows)) / 20
    return shares, X, min(draw(st.integers(0, 2)), rows - 1)
