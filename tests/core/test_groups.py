"""The search among many group effects, against linear programs and against whitening."""

import numpy as np
import pytest
import xarray as xr
from scipy import sparse
from scipy.optimize import linprog

import pmdepth as pmd
from pmdepth.core import rough_steps
from pmdepth.fit import linear

GROUPS = 60


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    monkeypatch.setattr(linear, "MOST_DENSE", 20)
    monkeypatch.setattr("pmdepth.model.table.SPARSE_DENSITY", 0.2)
    monkeypatch.setattr("pmdepth.core.predicates.MOST_DENSE", 20)


def hierarchy(seed, n_draws, n_rows=400, crossed=0, common=3):
    """Skewed draws, and rows that use a few common columns and one effect of each factor."""
    rng = np.random.default_rng(seed)
    X = [np.ones((n_rows, min(common, 1))), rng.normal(size=(n_rows, max(common - 1, 0)))]
    X += [np.eye(size)[rng.integers(size, size=n_rows)] for size in (GROUPS, crossed) if size]
    X = np.hstack(X)
    skewed = (rng.gamma(2, size=(n_draws, X.shape[1])) - 2) * rng.choice([-1, 1], X.shape[1])
    return 0.2 * rng.normal(size=X.shape[1]) + 0.3 * skewed, X


def median(draws, X, family, **options):
    return pmd.median(draws, sparse.csr_array(X), family=family, progressbar=False, **options)


def recount(draws, X, point, family):
    values, own = X @ draws.T, (X @ point)[:, None]
    if family == "bernoulli":
        return ((values > 0) == (own > 0)).mean(axis=1).min()
    return min((values <= own + 1e-8).mean(axis=1).min(), (values >= own - 1e-8).mean(axis=1).min())


def reachable(draws, X, count, family, **equalities):
    """Whether any vector has ``count`` draws on its side in every row, by HiGHS."""
    values = np.sort(X @ draws.T, axis=1)
    if family == "bernoulli":
        positive = (values > 0).sum(axis=1)
        matrix = np.vstack([X[positive < count], -X[len(draws) - positive < count]])
        bounds = -np.ones(len(matrix))
    else:
        matrix, bounds = np.vstack([X, -X]), np.append(values[:, -count], -values[:, count - 1])
    return linprog(np.zeros(X.shape[1]), matrix, bounds, bounds=(None, None), **equalities).success


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@pytest.mark.parametrize(
    ("seed", "n_draws", "options"),
    [(0, 40, {}), (1, 201, {}), (2, 50, {"crossed": 30}), (3, 50, {"common": 0, "crossed": 30})],
)
def test_no_vector_is_deeper_though_coefficients_outnumber_draws(family, seed, n_draws, options):
    draws, X = hierarchy(seed, n_draws, **options)
    fit = median(draws, X, family)
    assert fit._problem.posterior.residuals is not None
    assert fit.depth == pytest.approx(recount(draws, X, fit.vector, family))
    assert not reachable(draws, X, round(fit.depth * n_draws) + 1, family)


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_effects_that_sum_to_zero_still_do(family, dtype):
    draws, X = hierarchy(4, 40, common=2)
    X[:, 0] = X[:, 1] ** 2  # With an intercept, the sum would cost no depth.
    draws[:, 2:] -= draws[:, 2:].mean(axis=1, keepdims=True)
    draws = draws.astype(dtype).astype(float)
    trace = {"b": draws[None, :, :2], "z": draws[None, :, 2:]}
    fit = median(trace, X, family, coef=["b", "z"])
    assert fit._problem.posterior.residuals.sums.shape[0] == 1
    assert abs(fit.coef["z"].sum()) < 1e-6
    assert fit.depth == pytest.approx(recount(draws, X, fit.vector, family))
    zero_sum = {"A_eq": [[0, 0] + [1] * GROUPS], "b_eq": [0]}
    assert not reachable(draws, X, round(fit.depth * 40) + 1, family, **zero_sum)


@pytest.mark.parametrize("form", ["repeated", "low rank"])
def test_other_ties_between_effects_are_kept_by_the_span(form):
    draws, X = hierarchy(5, 200)
    if form == "repeated":
        draws[:, 9] = draws[:, 40]
    else:
        draws[:, 3:] = draws[:, 3:8] @ np.random.default_rng(0).normal(size=(5, GROUPS))
    gap = median(draws, X, "gaussian").vector - draws.mean(axis=0)
    spread = (draws - draws.mean(axis=0)).T
    np.testing.assert_allclose(spread @ np.linalg.lstsq(spread, gap, 1e-10)[0], gap, atol=1e-8)


def awkward(kind, seed):
    """Return the arguments of a median whose draws span all that the model allows."""
    (draws, X), rng, options = hierarchy(seed, 300), np.random.default_rng(seed), {}
    if kind == "weights":
        options = {"log_weights": rng.normal(size=300), "smooth": False}
    elif kind == "units":
        units = 10.0 ** rng.uniform(-6, 6, X.shape[1])
        draws, X = draws * units, X / units
    elif kind == "collinear":
        X[:, 1] += 1e4
        draws[:, 0] -= 1e4 * draws[:, 1]
    elif kind == "outlier":
        draws[7, 20] = 1e9
    elif kind == "fixed":
        draws[:, [1, 5, 6]] = 0.0, 0.1, 0.0
    elif kind == "spikes":
        draws[:, 3:] *= rng.random((300, GROUPS)) < 0.6
    elif kind == "empty rows":
        X[:20] = 0
    return draws, X, options


def both_ways(monkeypatch, *arguments, **options):
    fit = median(*arguments, **options)
    assert fit._problem.posterior.residuals is not None
    with monkeypatch.context() as patch:
        patch.setattr(linear, "MOST_DENSE", 10**6)
        return fit, median(*arguments, **options)


KINDS = ["weights", "units", "collinear", "outlier", "fixed", "spikes", "empty rows"]


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_depth_is_that_of_the_whitened_search(monkeypatch, kind, family, seed=0):
    draws, X, options = awkward(kind, seed)
    fit, whitened = both_ways(monkeypatch, draws, X, family, **options)
    assert fit.depth == pytest.approx(whitened.depth, abs=1e-9)
    assert pmd.depth(whitened, point=fit.vector) == pytest.approx(fit.depth, abs=1e-9)


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@pytest.mark.parametrize(("seed", "rounds"), [(0, 40), (1, 40), (2, 1)])
def test_a_rough_choice_of_inequalities_changes_no_median(monkeypatch, family, seed, rounds):
    """With one round the choice is poor. With the seed 1, one factor's effects sum to zero."""
    draws, X = hierarchy(seed, 60, crossed=30)
    if seed == 1:
        draws[:, -30:] -= draws[:, -30:].mean(axis=1, keepdims=True)
    trace = {"b": draws[None, :, :-30], "z": draws[None, :, -30:]}
    direct = median(trace, X, family, coef=["b", "z"])
    monkeypatch.setattr("pmdepth.core.nearest.is_tangled", lambda _: True)
    monkeypatch.setattr(rough_steps, "ROUNDS", rounds)
    fit = median(trace, X, family, coef=["b", "z"])
    assert fit.depth == direct.depth == pytest.approx(recount(draws, X, fit.vector, family))
    assert not reachable(draws, X, round(fit.depth * 60) + 1, family)
    np.testing.assert_allclose(fit.vector, direct.vector, atol=1e-4)


def test_only_large_groupings_that_cross_are_tangled(rng):
    shop, other = rng.integers(2_000, size=(2, 10_000))
    shops, regions, others = (sparse.eye_array(2_000).tocsr()[x] for x in (shop, shop // 9, other))

    def is_tangled(*factors):
        rows = sparse.hstack([np.ones((10_000, 1)), shops, *factors])
        return rough_steps.is_tangled(
            sparse.csr_array(sparse.vstack([rows, np.ones((2, rows.shape[1]))]))
        )

    assert is_tangled(others)
    assert not any([is_tangled(), is_tangled(shops), is_tangled(regions)])


def test_classes_and_cutpoints(monkeypatch, rng, seed=0):
    draws, X = hierarchy(seed, 900)
    classes = np.moveaxis(draws.reshape(3, 1, 300, -1), 0, -1)
    classes -= classes.mean(axis=-1, keepdims=True)
    fit, whitened = both_ways(monkeypatch, classes, X, "categorical")
    assert fit.depth == whitened.depth
    np.testing.assert_allclose(fit.vector.reshape(-1, 3).sum(axis=1), 0, atol=1e-8)

    cuts = np.sort(rng.normal(0, 0.3, (1, 900, 3)))
    trace = xr.Dataset({"b": (("chain", "draw", "j"), draws[None, :, 1:])})
    trace["cuts"] = ("chain", "draw", "k"), cuts
    fit, whitened = both_ways(monkeypatch, trace, X[:, 1:], "ordinal", coef="b", cutpoints="cuts")
    assert fit.depth == whitened.depth
    assert (np.diff(fit.coef["cuts"]) > 0).all()


def test_neither_order_nor_dense_storage_changes_the_median(rng):
    draws, X = hierarchy(6, 100)
    fit = median(draws, X, "gaussian")
    other = pmd.median(rng.permutation(draws), rng.permutation(X), family="gaussian")
    np.testing.assert_allclose(other.vector, fit.vector, atol=1e-4)


def heavy_tailed(tails, n_draws):
    """Draws of which nearly every one is far out in some effect."""
    draws, X = hierarchy(7, n_draws, n_rows=2 * GROUPS)
    if tails == "cubed Cauchy":
        draws[:, 3:] = np.random.default_rng(0).standard_cauchy((n_draws, GROUPS)) ** 3
    else:
        draws[np.arange(3 * GROUPS), 3 + np.arange(3 * GROUPS) % GROUPS] = 1e9
    return draws, X


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("tails", ["cubed Cauchy", "wild"])
@pytest.mark.parametrize("many", [20, 500])
def test_heavy_tails_in_every_effect_do_not_set_the_scale(monkeypatch, family, tails, many):
    monkeypatch.setattr(linear, "MOST_DENSE", many)
    draws, X = heavy_tailed(tails, 200)
    fit = median(draws, X, family)
    assert (fit._problem.posterior.residuals is None) == (many == 500)
    assert fit.depth == pytest.approx(recount(draws, X, fit.vector, family))
    assert not reachable(draws, X, round(fit.depth * 200) + 1, family)
    assert np.abs(fit.vector[X.any(axis=0)]).max() < 10


def test_heavy_tailed_effects_that_sum_to_zero_still_do():
    draws, X = heavy_tailed("wild", 200)
    draws[:, 3::2] = -draws[:, 4::2]
    draws[:, 3:] += np.random.default_rng(0).dirichlet(np.ones(GROUPS), 200) - 1 / GROUPS
    trace = {"b": draws[None, :, :3], "z": draws[None, :, 3:]}
    fit = median(trace, X, "gaussian", coef=["b", "z"])
    assert abs(fit.coef["z"].sum()) < 1e-6
    assert fit.depth == pytest.approx(recount(draws, X, fit.vector, "gaussian"))


def test_tails_that_cannot_be_kept_from_the_scale_are_refused():
    draws, X = heavy_tailed("wild", 200)
    with pytest.raises(ValueError, match="lighter tails"):
        median(np.hstack([draws, draws]), np.hstack([X, X]), "gaussian")


@pytest.mark.parametrize("factor", [3.0, 0.7, -0.1])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.filterwarnings("ignore:The draws span only")
def test_proportional_effects_stay_proportional(factor, dtype):
    draws, X = hierarchy(0, 40)
    draws[:, 8] = factor * draws[:, 4] + 0.5
    point = median(draws.astype(dtype), X, "gaussian").vector
    assert point[8] == pytest.approx(factor * point[4] + 0.5, abs=1e-5)
