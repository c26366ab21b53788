"""Traces and tables without a model, good and bad."""

import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import sparse

import pmdepth as pmd
from tests.problems import logistic

NAMES = ["age", "dose", "mass"]
NAMED = {"coef": "beta", "intercept": "alpha", "family": "bernoulli"}


@pytest.fixture
def case(rng):
    draws, X, y = logistic(rng)
    variables = {
        "beta": (("chain", "draw", "feature"), draws[..., 1:]),
        "alpha": (("chain", "draw"), draws[..., 0]),
    }
    posterior = xr.Dataset(variables, coords={"feature": NAMES})
    frame = pd.DataFrame(X[:, 1:], columns=NAMES, index=[f"p{at}" for at in range(len(X))])
    return posterior, frame, pmd.median(draws, X, family="bernoulli"), y


def saved(posterior, folder):
    xr.DataTree.from_dict({"posterior": posterior}).to_netcdf(folder / "t.nc", engine="h5netcdf")
    return folder / "t.nc"


TRACES = {
    "dataset": lambda posterior, _: posterior,
    "tree": lambda posterior, _: xr.DataTree.from_dict({"posterior": posterior}),
    "node": lambda posterior, _: xr.DataTree.from_dict({"posterior": posterior})["posterior"],
    "path": saved,
    "text path": lambda *both: str(saved(*both)),
    "arviz": lambda *both: az.from_netcdf(saved(*both)),
    "transposed": lambda posterior, _: posterior.transpose("feature", "draw", "chain"),
    "stacked": lambda posterior, _: posterior.stack(sample=("chain", "draw")),
    "dict": lambda posterior, _: {name: x.values for name, x in posterior.items()},
}

TABLES = {
    "array": lambda frame: frame.to_numpy(),
    "lists": lambda frame: frame.to_numpy().tolist(),
    "reordered": lambda frame: frame[NAMES[::-1]],
    "other columns too": lambda frame: frame.assign(note="x")[["note", *NAMES]],
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.astype("Float64"),
    "data array": lambda frame: xr.DataArray(frame[NAMES[::-1]]),
    "data array on its side": lambda frame: xr.DataArray(frame[NAMES[::-1]]).T,
    "polars": lambda frame: pl.DataFrame({name: frame[name].to_numpy() for name in NAMES[::-1]}),
    "sparse": lambda frame: sparse.coo_matrix(frame.to_numpy()),
}


@pytest.mark.parametrize("form", TRACES)
def test_every_form_of_trace(case, tmp_path, form):
    posterior, frame, plain, _ = case
    fit = pmd.median(TRACES[form](posterior, tmp_path), frame, **NAMED)
    np.testing.assert_allclose(fit.vector, plain.vector, atol=1e-9)
    assert list(fit.coef) == ["alpha", "beta"]


@pytest.mark.parametrize("form", TABLES)
def test_every_form_of_table(case, form):
    posterior, frame, plain, _ = case
    fit = pmd.median(posterior, TABLES[form](frame), **NAMED)
    np.testing.assert_allclose(fit.vector, plain.vector, atol=1e-9)
    np.testing.assert_array_equal(fit.predict(TABLES[form](frame[:3])), plain.predict()[:3])
    assert fit.coef["beta"].sel(feature="dose") == fit.vector[2]


def test_a_sparse_design_gives_what_its_dense_copy_does(rng):
    X = sparse.random_array((3000, 60), density=0.03, rng=rng, format="csr")
    draws = rng.exponential(size=(200, 60)) - 0.9
    for family in ("bernoulli", "gaussian"):
        fit, copy = (pmd.median(draws, each, family=family) for each in (X, X.toarray()))
        assert fit.depth == copy.depth
        np.testing.assert_allclose(fit.vector, copy.vector, atol=1e-7)


def test_names_are_learnt_from_the_table_if_the_trace_has_none(case):
    posterior, frame, plain, _ = case
    fit = pmd.median(posterior.drop_vars("feature"), frame, **NAMED)
    np.testing.assert_array_equal(fit.predict(frame[NAMES[::-1]]), plain.predict())
    with pytest.raises(ValueError, match="no column 'age'"):
        fit.predict(frame.rename(columns=str.upper))


def test_scalar_coefficients_are_matched_by_name(case):
    posterior, frame, plain, _ = case
    scalars = posterior["beta"].to_dataset("feature").assign(alpha=posterior["alpha"])
    fit = pmd.median(scalars, frame[NAMES[::-1]], **NAMED | {"coef": NAMES})
    np.testing.assert_allclose(fit.vector, plain.vector, atol=1e-9)


def test_an_offset_is_a_fixed_coefficient(rng):
    draws, X, _ = logistic(rng)
    offset = rng.normal(size=len(X))
    fixed = np.concatenate([draws, np.ones((2, 200, 1))], axis=-1)
    wide = pmd.median(fixed, np.column_stack([X, offset]), family="bernoulli")
    fit = pmd.median(draws, X, family="bernoulli", offset=offset)
    np.testing.assert_allclose(fit.linear_predictor(X, offset=offset), wide.linear_predictor())
    with pytest.raises(ValueError, match="Pass offset="):
        fit.predict(X)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(known=offset)
    named = pmd.median(draws, frame, family="bernoulli", offset="known")
    np.testing.assert_array_equal(named.linear_predictor(frame), fit.linear_predictor())


def test_input_is_neither_changed_nor_shared(case):
    posterior, frame, _, y = case
    X, copy = frame.to_numpy().copy(), posterior.copy(deep=True)
    fit = pmd.median(posterior, X, y=y, **NAMED)
    before = pmd.compare(fit)
    xr.testing.assert_identical(posterior, copy)
    np.testing.assert_array_equal(X, frame)
    X[:], y[:], posterior["beta"].values[:] = 0, 0, 0
    pd.testing.assert_frame_equal(pmd.compare(fit), before)


def spoiled(frame, value):
    frame = frame.copy()
    frame.loc["p7", "dose"] = value
    return frame


BAD = {
    r"NaN at row 'p7', column 'dose'": lambda p, X: (p, spoiled(X, np.nan), {}),
    r"NaN at row 'p7'": lambda p, X: (p, spoiled(X.astype("Float64"), pd.NA), {}),
    r"infinity at row 7, column 1": lambda p, X: (p, spoiled(X, np.inf).to_numpy(), {}),
    r"NaN at row 7": lambda p, X: (p, sparse.csr_array(spoiled(X, np.nan)), {}),
    r"'beta' holds NaN at chain 0, draw 0, feature 'dose'": lambda p, X: (
        p.assign(beta=p["beta"].where(p["feature"] != "dose")),
        X,
        {},
    ),
    r"column 'dose' of X holds text": lambda p, X: (p, X.assign(dose="1.5"), {}),
    r"column 'mass' of X holds text": lambda p, X: (p, X.assign(mass=pd.Timestamp(0)), {}),
    r"X holds text": lambda p, X: (p, X.to_numpy().astype(str), {}),
    r"X is ragged": lambda p, X: (p, [[1, 2, 3], [1]], {}),
    r"X has no rows": lambda p, X: (p, X[:0], {}),
    r"X has no column 'mass'": lambda p, X: (p, X.rename(columns={"mass": "kg"}), {}),
    r"more than one column named 'age'": lambda p, X: (p, X[[*NAMES, "age"]], {}),
    r"4 columns, but the coefficients need 3": lambda p, X: (p, np.ones((9, 4)), {}),
    r"no posterior group": lambda p, X: (xr.DataTree.from_dict({"prior": p}), X, {}),
    r"0 draws": lambda p, X: (p.isel(draw=slice(0)), X, {}),
    r"no file": lambda p, X: ("nowhere.nc", X, {}),
    r"not a netCDF trace": lambda p, X: (__file__, X, {}),
    r"no variable 'b'": lambda p, X: (p, X, {"coef": "b"}),
    r"Say which of": lambda p, X: (p, X, {"coef": None, "intercept": None}),
    r"intercept 'beta' has shape": lambda p, X: (p, X, {"coef": "alpha", "intercept": "beta"}),
    r"Unknown family 'logistic'": lambda p, X: (p, X, {"family": "logistic"}),
    r"with family=": lambda p, X: (p, X, {"family": None}),
    r"no link 'log'": lambda p, X: (p, X, {"link": "log"}),
    r"no rows to compare": lambda p, X: (p, None, {}),
    r"between 0 and 1": lambda p, X: (p, X, {"threshold": 1}),
    r"threshold has no effect": lambda p, X: (p, X, {"threshold": 2, "family": "gaussian"}),
    r"predicates must be": lambda p, X: (p, X, {"predicates": "vote"}),
    r"y has shape": lambda p, X: (p, X, {"y": [0, 1]}),
    r"y holds 2 at row 'p0'": lambda p, X: (p, X, {"y": np.full(len(X), 2)}),
    r"y holds NaN at row 'p0'": lambda p, X: (p, X, {"y": np.full(len(X), np.nan)}),
    r"not labelled like": lambda p, X: (p, X, {"y": (X["age"] > 0).rename(str.upper)}),
    r"offset holds NaN": lambda p, X: (p, X, {"offset": np.full(len(X), np.nan)}),
    r"map_point has shape": lambda p, X: (p, X, {"map_point": [1, 2]}),
    r"no value for 'beta'": lambda p, X: (p, X, {"map_point": {"alpha": 1}}),
    r"name variables of a trace": lambda p, X: (p["beta"].values, X, {}),
    r"model already says": lambda p, X: (p, X, {"model": object()}),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_the_cause(case, message):
    trace, X, arguments = BAD[message](*case[:2])
    with pytest.raises((ValueError, TypeError), match=message):
        pmd.median(trace, X, **NAMED | arguments)


@pytest.mark.parametrize("shape", [(2, 101_001), (1_000_001, 1)])
def test_limits_of_size(shape):
    with pytest.raises(ValueError, match="limit"):
        pmd.median(np.zeros(shape), np.ones((1, shape[1])), family="gaussian")


def vast(*shape):
    """An array that takes no memory until it is converted."""
    return np.broadcast_to(np.float32(0), shape)


TOO_LARGE = {
    "array": lambda: pmd.median(vast(2_000_000, 9), np.ones((1, 9)), family="gaussian"),
    "long trace": lambda: pmd.median(
        xr.DataArray(vast(2, 10**6, 9), dims=("chain", "draw", "f")), np.eye(9), family="t"
    ),
    "wide trace": lambda: pmd.median({"b": vast(2, 90, 10**6)}, vast(1, 10**6), family="t"),
    "tukey": lambda: pmd.tukey_median(vast(20_000, 501)),
    "tukey trace": lambda: pmd.tukey_median({"b": vast(2, 9000, 501)}),
    "classes of votes": lambda: pmd.median_from_votes(vast(9000, 30, 51), np.ones((30, 1))),
    "columns of votes": lambda: pmd.median_from_votes(np.full(3000, 0.3), vast(3000, 6000)),
    "finite class": lambda: pmd.median_from_votes(
        np.full(3000, 0.3), np.ones((3000, 9)), hypotheses=vast(10**6, 9)
    ),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_limits_come_before_any_copy(name):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"limit|needs from"):
            TOO_LARGE[name]()
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()
