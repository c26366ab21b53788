"""Multiclass and ordinal medians without a model."""

from itertools import combinations

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, softmax

import pmdepth as pmd
from tests import reference
from tests.problems import cloud

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(2, 4))
def test_multiclass_median_equals_a_linear_program_on_all_pairs(seed, classes):
    rng = np.random.default_rng(seed)
    draws, X = cloud(rng, "skewed", 31, 2 * classes), rng.normal(size=(25, 2))
    fit = pmd.median(draws.reshape(31, 2, classes), X, family="categorical")
    each = np.eye(classes)
    pairs = np.vstack([np.kron(X, each[b] - each[a]) for a, b in combinations(range(classes), 2)])
    assert reference.is_deepest(fit, reference.best_decision_depth(draws, pairs), draws, pairs)
    eta = X @ fit.coef["coef"].values
    np.testing.assert_array_equal(fit.predict(), eta.argmax(axis=1))
    each = softmax(X @ draws.reshape(31, 2, classes), axis=2)
    np.testing.assert_allclose(fit.predict_proba(), each.mean(axis=0), atol=1e-6)


@given(seeds)
def test_ordinal_median_equals_a_linear_program_and_keeps_its_cutpoints_in_order(seed):
    rng = np.random.default_rng(seed)
    slopes, X = cloud(rng, "skewed", 31, 2), rng.normal(size=(25, 2))
    cuts = np.cumsum(rng.exponential([1, 0.01, 1], (31, 3)), axis=1) - 1
    trace = {"b": slopes[None], "c": cuts[None]}
    fit = pmd.median(trace, X, coef="b", cutpoints="c", family="ordinal")
    rows = np.vstack([np.hstack([X, np.tile(-unit, (25, 1))]) for unit in np.eye(3)])
    draws = np.hstack([slopes, cuts])
    assert reference.is_deepest(fit, reference.best_decision_depth(draws, rows), draws, rows)
    assert (np.diff(fit.coef["c"]) > 0).all()
    up_to = expit(fit.coef["c"].values - (X @ fit.coef["b"].values)[:, None])
    each = np.diff(expit(cuts[:, None] - (slopes @ X.T)[..., None]), prepend=0, append=1)
    np.testing.assert_allclose(fit.predict_proba(), each.mean(axis=0), atol=1e-6)
    np.testing.assert_array_equal(fit.predict(), (up_to < 0.5).sum(axis=1))


def test_the_class_dimension_is_found_and_names_the_classes(rng):
    draws, X = rng.exponential(size=(1, 80, 3, 4)) - 1, rng.normal(size=(40, 2))
    plain = pmd.median(draws, np.column_stack([np.ones(40), X]), family="categorical")
    posterior = xr.Dataset(
        {
            "a": (("chain", "draw", "kind"), draws[:, :, 0]),
            "b": (("chain", "draw", "kind", "feature"), draws[:, :, 1:].swapaxes(2, 3)),
        },
        coords={"kind": list("wxyz")},
    )
    fit = pmd.median(posterior, X, coef="b", intercept="a", family="categorical")
    np.testing.assert_allclose(fit.predict_proba(), plain.predict_proba(), atol=1e-6)
    np.testing.assert_array_equal(fit.predict(), np.array(list("wxyz"))[plain.predict()])
    assert pmd.median(posterior, X, coef="b", family="categorical").classes.tolist() == list("wxyz")
    with pytest.raises(ValueError, match="Cannot tell which dimension"):
        pmd.median(posterior.isel(kind=[0, 1]), X, coef="b", family="categorical")


def test_delta_sets_aside_whole_rows(rng):
    draws, X = rng.exponential(size=(80, 2, 3)) - 1, rng.normal(size=(10, 2))
    fit = pmd.median(draws, X, family="categorical")
    each = pmd.depth(fit, point=draws[0].ravel(), pointwise=True)
    assert len(each) == 10
    assert pmd.depth(fit, point=draws[0].ravel(), delta=0.3) == np.sort(each)[3]


def test_sparse_multiclass(rng):
    X = sparse.random_array((400, 30), density=0.04, rng=rng)
    draws = rng.exponential(size=(150, 30, 3)) - 1
    fit, copy = (pmd.median(draws, each, family="categorical") for each in (X, X.toarray()))
    assert fit.depth == copy.depth
    np.testing.assert_allclose(fit.vector, copy.vector, atol=1e-7)
