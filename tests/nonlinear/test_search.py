"""The median of a model that is not linear, recounted in NumPy and set against brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pmdepth as pmd
from tests.nonlinear.curves import CASES, SAMPLES, X, trace_of, value_depth

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]can")
seeds = st.integers(0, 2**32)


def contrasts(fit, eta):
    return eta[..., [1, 2, 2]] - eta[..., [0, 0, 1]] if fit.family == "categorical" else eta


@pytest.mark.parametrize("name", CASES)
def test_the_depth_is_that_of_the_returned_parameters(name):
    case = CASES[name]()
    fit = case.fit(predicates="value")
    own, each = case.at(fit.coef), case.each()
    assert not isinstance(fit, pmd.LinearModel)
    np.testing.assert_allclose(fit.linear_predictor(), own, atol=1e-9)
    assert fit.depth == pytest.approx(value_depth(contrasts(fit, each), contrasts(fit, own)).min())
    assert fit.depth > 0.43
    assert fit.exact == (fit.depth >= pmd.compare(fit).loc["vote", "depth"])
    for variable, values in fit.coef.items():
        draws = case.draws[variable]
        assert (draws.min((0, 1)) <= values).all() and (values <= draws.max((0, 1))).all()


@pytest.mark.parametrize("name", ["flipped_network", "guessing", "ordinal_curve"])
def test_decisions_are_recounted_too(name):
    case = CASES[name]()
    fit, each = case.fit(), case.each()
    assert fit.depth == pytest.approx(((each > 0) == (case.at(fit.coef) > 0)).mean(axis=0).min())
    votes = (each > 0).mean(axis=0)
    assert fit.exact and fit.depth == pytest.approx(np.maximum(votes, 1 - votes).min())


def test_constraints_hold():
    coef = CASES["simplex_and_order"]().fit().coef
    assert coef["shares"].sum() == pytest.approx(1, abs=1e-12)
    assert (np.diff(coef["rates"]) > 0).all()
    assert CASES["zero_sum"]().fit().coef["u"].sum() == pytest.approx(0, abs=1e-12)
    assert CASES["change_point"]().fit().coef["when"] == 3


def saturating(p, x):
    return p["top"] * x / (p["half"] + x)


def curved_draws(rng, size=SAMPLES):
    half = np.exp(rng.normal(1, rng.uniform(0.2, 1.2), size))
    return {"top": (half + 3) * np.exp(rng.normal(0, rng.uniform(0.03, 0.3), size)), "half": half}


def on_grid(draws):
    return saturating({name: x.reshape(-1, 1) for name, x in draws.items()}, X)


@settings(max_examples=settings().max_examples // 4)
@given(seeds, st.booleans(), st.sampled_from([0, 0.1]))
def test_no_estimator_and_no_point_of_a_fine_grid_is_deeper(seed, weighted, delta):
    rng = np.random.default_rng(seed)
    draws, weights = curved_draws(rng), rng.uniform(0.3, 1, SAMPLES) if weighted else None
    options = {"log_weights": np.log(weights), "smooth": False} if weighted else {}
    fit = pmd.median(draws, X, predictor=saturating, family="gaussian", delta=delta, **options)
    each, flat = on_grid(draws), None if weights is None else weights.ravel()

    def depth(own):
        return np.sort(value_depth(each, own, flat))[int(delta * len(X))]

    assert fit.depth == pytest.approx(depth(fit.predict()))
    table = pmd.compare(fit)["depth"]
    assert table["deepest_draw"] == pytest.approx(max(map(depth, each)))
    assert table["predicate_median"] == table.drop(["vote", "posterior"]).max()
    ratios = np.exp(rng.normal(0, 0.02, (2, 300, 1)))
    near = {name: float(fit.coef[name]) * x for name, x in zip(draws, ratios, strict=True)}
    assert max(map(depth, saturating(near, X))) <= fit.depth + (0.02 if delta else 1 / 300)


def test_rows_outside_the_first_working_set_are_honoured(rng, monkeypatch):
    monkeypatch.setattr("pmdepth.core.subset.SUBSET_SIZE", 1)
    monkeypatch.setattr("pmdepth.model.predictor.BLOCK_VALUES", 400 * 500)
    monkeypatch.setattr("pmdepth.model.computed.KEPT_VALUES", 0)
    draws, x = curved_draws(rng), np.exp(rng.normal(0, 2, 3000))
    fit = pmd.median(draws, x, predictor=saturating, family="gaussian")
    each = saturating({name: y.reshape(-1, 1) for name, y in draws.items()}, x)
    assert fit.depth == pytest.approx(value_depth(each, fit.predict()).min())
    assert fit.depth > 0.44


@pytest.mark.parametrize("by_chain", [True, False])
def test_a_parameter_that_no_row_informs_is_at_the_middle_of_its_own_mode(rng, by_chain):
    """Abilities and the discrimination flip sign together. The last five people have no rows."""
    sign = np.array([[1], [-1]]) * np.ones(SAMPLES) if by_chain else rng.choice([-1, 1], SAMPLES)
    ability = rng.normal(np.linspace(-2, 2, 15), 0.4, (*SAMPLES, 15)) * sign[..., None]
    draws = {"ability": ability, "a": rng.normal(1.5, 0.1, SAMPLES) * sign}

    def response(p, who):
        return p["a"] * p["ability"][who]

    fit = pmd.median(draws, np.arange(10), predictor=response, family="gaussian")
    assert fit.depth > 0.48 and pmd.depth(fit, np.arange(10, 15), point=fit) > 0.38
    table = pmd.compare(fit)
    assert table.loc["mean", "depth"] < 0.01
    assert table.attrs["ship"] == ["predicate_median"]


def test_a_chain_that_predicts_otherwise_is_still_called_stuck(rng):
    draws = curved_draws(rng)
    draws["top"][1] *= 3
    with pytest.warns(UserWarning, match="differently"):
        fit = pmd.median(trace_of(draws), X, predictor=saturating, family="gaussian")
    assert pmd.compare(fit).attrs["ship"] == []


def test_the_result_depends_on_neither_units_nor_order(rng):
    draws = curved_draws(rng)
    fit = pmd.median(draws, X, predictor=saturating, family="gaussian")
    order = rng.permutation(200)
    other = {"half": 1e6 * draws["half"][:, order], "top": 1e-6 * draws["top"][:, order]}
    again = pmd.median(other, 1e6 * X[::-1], predictor=saturating, family="gaussian")
    assert again.depth == fit.depth
    np.testing.assert_allclose(1e6 * again.predict()[::-1], fit.predict(), rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_deepest_draw_on_decisions_is_the_first_of_the_deepest(seed):
    draws = curved_draws(np.random.default_rng(seed))
    each = on_grid(draws)
    cut = float(np.median(each))
    options = {"family": "gaussian", "predicates": "decision", "threshold": cut}
    best = pmd.median(draws, X, predictor=saturating, **options).estimator("deepest_draw")
    votes = (each > cut).mean(axis=0)
    depths = np.where(each > cut, votes, 1 - votes).min(axis=1).round(12)
    assert best.depth == pytest.approx(depths.max())
    np.testing.assert_allclose(best.predict(), each[depths.argmax()])


def test_held_out_depths_do_not_depend_on_the_blocks_of_rows(rng, monkeypatch):
    draws = curved_draws(rng, (2, 200))

    def held_out():
        fit = pmd.median(draws, X, predictor=saturating, family="gaussian")
        return pmd.compare(fit)["depth_heldout"].dropna()

    expected = held_out()
    monkeypatch.setattr("pmdepth.model.predictor.BLOCK_VALUES", 5 * 400)
    assert len(expected) > 2
    np.testing.assert_allclose(held_out(), expected)
