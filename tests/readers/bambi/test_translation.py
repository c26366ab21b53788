"""Formulas as terms: a loaded fit on raw rows, against Bambi's own predictions."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from formulae.transforms import BSpline, Polynomial
from scipy import special

import pmdepth as pmd
from pmdepth.model.expressions import Evaluation, Input
from pmdepth.readers.bambi.call_expressions import polynomial_basis, spline_basis
from pmdepth.readers.traces import as_trace
from tests.readers.bambi.models import NEW, TRAIN, fitted, their_mean

#: Some of these rows lie outside the range of training.
WIDE = NEW.assign(x=np.linspace(-2, 7, len(NEW)), z=np.linspace(1.5, -1.5, len(NEW)))

NAMES = {
    "root": np.sqrt,
    "special": special,
    "cut": 1.5,
    "edges": [1.0, 2.0, 3.0],
    "chosen": ["a", "c"],
    "order": ["c", "a", "b"],
    "math": math,
    "each_log": np.vectorize(math.log),
    "bent": lambda x: np.where(x > 2, x, 2 * x),
    "pair": lambda x: np.column_stack([x, x**2]),
    "band": lambda x: pd.Series(np.where(x > 2, "high", "low"), index=x.index),
    "nth": lambda n: np.arange(9.0)[n] ** 2,
    "log1p": lambda x: np.log1p(x) + (x > 5),
}


def reloaded(fit, folder):
    fit.save(folder / "median.json")
    return pmd.load(folder / "median.json")


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "0 + c + flag + x + S(g):z + T(site, 4) + size * S(b) + C(flag):hours",
        "standardize(x) + center(root(hours)):scale(z) + bs(x, df=5) + poly(z, 3):b"
        " + poly(hours, 2, raw=True) + bs(scale(z), df=4, degree=2, intercept=True)",
        "{x - z ** 2} + np.add(-x * math.sqrt(cut), 1)"
        " + I(x > cut) + I((x > 2) + (z > 0))"
        " + I(-flag) + np.where(z <= 0, x, 1) + np.clip(x, 1, a_max=3) + np.square(z)"
        " + np.power(hours, z) + np.log1p(hours) + special.expit(x) + each_log(hours) + abs(z)",
        "np.round(x, 1) + np.floor_divide(x, 0.3) + np.logaddexp(x, z) + np.cbrt(z) + exp2(z)"
        " + np.hypot(x, z) + np.heaviside(z, 0.5) + np.reciprocal(hours) + np.deg2rad(x)"
        " + np.logical_xor(flag, z > 0) + special.logit(hours * 0.25) + np.mod(x, 2)",
        "I(c == 'a') + I('p' != g):x + I(size > 'S') + binary(b, 'v') + B(site, 4) + C(z > 0)"
        " + np.isin(c, chosen) + C(np.digitize(hours, edges)) + np.where(b == 'u', x, z)"
        " + np.where(x > 2, 'high', np.where(z > 0, 'fair', 'low'))",
        "x + offset(np.log(hours / 2)) + (scale(x)|g) + (S(c)|site)"
        " + (1|c:b) + (0 + bs(z, df=4)|b)",
    ],
    ids=["intercept", "encodings", "bases", "operators", "numpy", "comparisons", "groups"],
)
@pytest.mark.slow
def test_a_loaded_fit_predicts_as_bambi_does(terms, tmp_path):
    model, _, fit = fitted(f"y ~ {terms}", extra_namespace=NAMES)
    (theirs,) = their_mean(model, fit.to_posterior(), WIDE)
    loaded = reloaded(fit, tmp_path)
    np.testing.assert_allclose(loaded.predict(WIDE), theirs, rtol=1e-10, atol=1e-10)
    np.testing.assert_array_equal(loaded.predict(WIDE), fit.predict(WIDE))
    np.testing.assert_array_equal(loaded.predict(WIDE.iloc[3].to_dict()), fit.predict(WIDE)[[3]])


def basis_values(basis, x):
    evaluation = Evaluation({"x": x}, {})
    return np.column_stack([evaluation.value(each) for each in basis])


@pytest.mark.parametrize("seed", range(24))
def test_bases_equal_formulaes_at_tied_knots_and_past_the_boundary(seed):
    rng = np.random.default_rng(seed)
    x = [rng.normal(2000, 10, 60), rng.poisson(1.0, 60) * 1.0, rng.random(60).clip(0.3, 0.6)]
    x, degree = x[seed % 3], seed % 4
    spline, polynomial = BSpline(), Polynomial()
    spline(x, df=degree + rng.integers(1, 7).item(), degree=degree, intercept=seed % 5 == 0)
    polynomial(x, degree=min(degree + 1, len(set(x)) - 1))
    new = np.r_[x, spline._knots, x.mean() + 3 * x.std() * rng.normal(size=50)]
    for transform, basis in [(spline, spline_basis), (polynomial, polynomial_basis)]:
        ours = basis_values(basis(transform, Input("x")), new)
        np.testing.assert_allclose(ours, transform.eval(new), rtol=1e-10, atol=1e-10)


def test_statistics_of_the_batch_keep_their_training_values(tmp_path):
    fit = fitted("y ~ I(x - np.mean(x)) + binary(site) + C(c, levels=order)", extra_namespace=NAMES)
    design = reloaded(fit[2], tmp_path).design({"x": [9.0], "site": [30], "c": ["a"]})
    np.testing.assert_allclose(design, [[9 - TRAIN.x.mean(), 0, 1, 0]])


def test_a_constant_offset(tmp_path):
    fit = fitted("y ~ x + offset(2)")[2]
    expected = fit.vector[0] + fit.vector[1] * NEW.x + 2
    np.testing.assert_allclose(reloaded(fit, tmp_path).predict(NEW), expected)


def test_a_comparison_takes_any_text_but_no_missing_value(tmp_path):
    loaded = reloaded(fitted("y ~ I(c == 'a') + I(g != 'p')")[2], tmp_path)
    new = {"c": ["a", "other", None], "g": ["p", "other", "p"]}
    np.testing.assert_array_equal(
        loaded.design(new, errors="coerce"), [[1, 0], [0, 1], [np.nan, np.nan]]
    )
    hidden = reloaded(fitted("y ~ np.where(c == 'a', x, 0)")[2], tmp_path)
    with pytest.raises(ValueError, match="NaN at row 1, column 'c'"):
        hidden.predict({"c": ["other", None], "x": [1.0, 2.0]})


def test_terms_on_one_variable_share_a_factor_and_have_one_cell_a_row():
    terms = fitted("y ~ flag + c + C(c):x + (x|g)")[2]._scorer.terms
    assert [(x.name, x.is_group) for x in terms.factors] == [("c", False), ("g", True)]
    assert len(terms.terms) == 6


@pytest.mark.slow
def test_an_unseen_group_gets_the_mean_of_bambis_new_groups(tmp_path):
    model, _, fit = fitted("y ~ x + (x|g) + (1|site)")
    new = NEW.iloc[:2].assign(g=["new", "p"])
    draw = fit.to_posterior()["posterior"]
    draw = getattr(draw, "dataset", draw).isel(draw=np.zeros(4000, int))
    trace = as_trace({"posterior": draw.assign_coords(draw=np.arange(4000))})
    theirs = model.predict(trace, data=new, inplace=False, sample_new_groups=True, random_seed=0)
    theirs = theirs["posterior"]["mu"].values[0]
    ours = reloaded(fit, tmp_path).predict(new, new_groups="population")
    assert (abs(ours - theirs.mean(axis=0)) <= 5 * theirs.std(axis=0) / 4000**0.5 + 1e-10).all()
    each = [fit.predict(new.assign(g=group))[0] for group in "pqrs"]
    assert ours[0] == pytest.approx(np.mean(each), abs=1e-12)


def test_a_users_function_works_on_the_live_fit_and_is_named_on_saving(tmp_path):
    formula = "y ~ bent(x):c + pair(z) + band(x) + nth(n) + log1p(hours) + (1|g)"
    model, _, fit = fitted(formula, extra_namespace=NAMES)
    (expected,) = their_mean(model, fit.to_posterior(), WIDE)
    new = WIDE.assign(x=WIDE.x.mask(WIDE.index == "row 1"), n=WIDE.n.mask(WIDE.index == "row 2"))
    expected[1:3] = np.nan
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        np.testing.assert_allclose(each.predict(new, errors="coerce"), expected)
    averaged = np.mean([fit.predict(WIDE.assign(g=group)) for group in "pqrs"], axis=0)
    np.testing.assert_allclose(fit.predict(WIDE.assign(g="t"), new_groups="population"), averaged)
    with pytest.raises(ValueError, match=r"only Python can work out 'bent\(x\)'"):
        reloaded(fit, tmp_path)
    loaded = reloaded(fit.on_design(), tmp_path)
    np.testing.assert_array_equal(loaded.predict(fit.design(WIDE)), fit.predict(WIDE))


@pytest.mark.parametrize("term", ["np.cumsum(x)", "I(x * outside)"])
def test_a_term_that_depends_on_its_batch_has_no_translation(term):
    fit = fitted(f"y ~ {term}", extra_namespace={"outside": np.arange(len(TRAIN))})[2]
    with pytest.raises(ValueError, match=r"because .* depends on the other rows"):
        fit.predict(NEW, errors="coerce")


def test_a_spare_column_named_like_a_level_does_not_make_rows_a_design(tmp_path):
    *_, fit = fitted("y ~ z + b")
    spare = NEW.assign(**dict.fromkeys(TRAIN["b"].unique(), 7.0))
    for each in (fit, reloaded(fit, tmp_path)):
        np.testing.assert_array_equal(each.linear_predictor(spare), fit.linear_predictor(NEW))
