"""Labelled things meet their partners, in any order and of any type, or are refused."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import pmdepth as pmd
from tests.problems import prior_trace

N, DIMS = 12, ("chain", "draw")
RNG = np.random.default_rng(5)
DRAWS = RNG.normal([3, -1, 0.2], 0.3, size=(2, 30, 3))
X, OFFSET, SHUFFLE = RNG.normal(size=(N, 3)), RNG.normal(size=N), RNG.permutation(N)
FIT = pmd.median(DRAWS, X, family="gaussian", offset=OFFSET)
Y = FIT.predict()

KINDS = {
    "default": pd.RangeIndex,
    "text": lambda n: pd.Index([f"r{at}" for at in range(n)]),
    "categorical": lambda n: pd.CategoricalIndex([f"r{at}" for at in range(n)]),
    "years": lambda n: pd.Index(2019 + np.arange(n)),
    "floats": lambda n: pd.Index(0.5 * np.arange(n) + 0.5),
    "mixed": lambda n: pd.Index(["first", 2.5, *range(7, n + 5)]),
    "dates": lambda n: pd.date_range("2020", periods=n),
    "intervals": lambda n: pd.interval_range(0, n),
    "pairs": lambda n: pd.MultiIndex.from_tuples([(at // 2, "ab"[at % 2]) for at in range(n)]),
}
kinds = pytest.mark.parametrize("kind", KINDS)


def as_text(index):
    return pd.Index([str(label) for label in index])


def rmse(rows, y, offset):
    return pmd.compare(FIT, rows, y, offset_test=offset)["rmse"].iloc[0]


def lazy(table, parts=3):
    return dd.from_pandas(table, npartitions=parts, sort=False)


@kinds
def test_rows_meet_their_response_and_offset(kind):
    index = KINDS[kind](N)
    rows, y, offset = pd.DataFrame(X, index), pd.Series(Y, index), pd.Series(OFFSET, index)
    for form in (
        lambda x: x.iloc[SHUFFLE],
        lambda x: x.set_axis(as_text(index)).iloc[SHUFFLE],
        lambda x: x.iloc[SHUFFLE].to_frame(),
        lambda x: xr.DataArray(x.iloc[SHUFFLE]),
    ):
        assert_allclose(FIT.predict(rows, offset=form(offset)), Y)
        assert rmse(rows, form(y), form(offset)) < 1e-9
    fit = pmd.median(DRAWS, rows.iloc[SHUFFLE], family="gaussian", y=y, offset=offset)
    assert pmd.compare(fit)["rmse"].iloc[0] < 1e-6


def test_position_where_it_is_no_guess():
    shuffled, filtered = pd.Series(OFFSET, SHUFFLE), pd.DataFrame(X, 2 * np.arange(N))
    repeated = np.arange(N) // 2
    for rows, offset in [
        (X, shuffled),
        (pl.DataFrame(X), shuffled),
        (xr.DataArray(X), shuffled),
        (da.from_array(X, 5), shuffled),
        (pd.DataFrame(X, SHUFFLE), OFFSET),
        (pd.DataFrame(X, SHUFFLE), pl.Series(OFFSET)),
        (filtered, pd.Series(OFFSET)),
        (lazy(filtered), pd.Series(OFFSET)),
        (pd.DataFrame(X, repeated), pd.Series(OFFSET, repeated)),
        (lazy(filtered).reset_index(drop=True), lazy(pd.Series(OFFSET), 2).reset_index(drop=True)),
    ]:
        assert_allclose(FIT.predict(rows, offset=offset), Y)
    assert rmse(X, pd.Series(Y, SHUFFLE), OFFSET) < 1e-9


@pytest.mark.parametrize("hold", [lambda table: table, lazy], ids=["memory", "dask"])
@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        (np.arange(N) + 1, np.arange(N) + 2, "has no 1 among"),
        (np.arange(N) // 2, SHUFFLE // 2, "is repeated"),
        (KINDS["text"](N), KINDS["dates"](N), "has no 'r0'"),
    ],
)
def test_labels_that_cannot_be_matched(hold, ours, theirs, message):
    with pytest.raises(ValueError, match=f"offset is not labelled like.*{message}.*to_numpy"):
        FIT.predict(hold(pd.DataFrame(X, ours)), offset=hold(pd.Series(OFFSET, theirs)))


@pytest.mark.parametrize("kind", ["default", "text", "dates"])
def test_rows_in_dask(kind):
    index = KINDS[kind](N)
    rows = pd.DataFrame(X, index)
    y, offset = (pd.Series(x, index).iloc[SHUFFLE] for x in (Y, OFFSET))
    for table in (rows, lazy(rows), xr.DataArray(rows).chunk(5)):
        for form in (lambda x: x, lazy, lambda x: lazy(x, 2), lambda x: xr.DataArray(x).chunk(7)):
            assert_allclose(FIT.predict(table, offset=form(offset)), Y)
    assert rmse(lazy(rows), lazy(y), offset) < 1e-9


def test_a_dict_of_series():
    table = pd.DataFrame(X, KINDS["text"](N), list("abc"))
    fit = pmd.median(DRAWS, table, family="gaussian")
    columns = {"a": table["a"], "b": table["b"].iloc[SHUFFLE], "c": table["c"][::-1]}
    assert_allclose(fit.predict(columns), fit.predict())
    assert_allclose(fit.predict(columns | {"b": lazy(columns["b"])}), fit.predict())
    for b in (columns["b"], lazy(columns["b"])):
        with pytest.raises(ValueError, match="'c' has no labels"):
            fit.predict(columns | {"b": b, "c": X[:, 2]})


@kinds
@pytest.mark.parametrize("spell", [lambda index: index, as_text], ids=["typed", "as text"])
def test_columns_meet_their_coefficients(tmp_path, kind, spell):
    index, turn = KINDS[kind](3), [2, 0, 1]
    trace = xr.Dataset({"b": ((*DIMS, "f"), DRAWS)}, {"f": index.to_flat_index()})
    table = pd.DataFrame(X, columns=spell(index))
    expected = X @ FIT.vector
    fits = [
        pmd.median(trace, table.iloc[:, turn], family="gaussian"),
        pmd.median(trace, X, family="gaussian"),
        pmd.median(DRAWS, table, family="gaussian"),
        pmd.median(
            pd.DataFrame(DRAWS.reshape(-1, 3), columns=index), table.iloc[:, turn], family="t"
        ),
    ]
    fits[0].save(tmp_path / "m.json")
    for fit in (*fits, pmd.load(tmp_path / "m.json")):
        assert_allclose(fit.predict(table.iloc[:, ::-1]), expected, atol=1e-6)
        assert_allclose(fit.predict(table.iloc[3, ::-1]), expected[3:4], atol=1e-6)
    assert_allclose(fits[0].predict(lazy(table.iloc[:, ::-1])), expected, atol=1e-6)

    point = pd.Series(DRAWS[0, 0], spell(index)).iloc[turn]
    depths = pmd.depth(fits[1], point=DRAWS[0, 0], pointwise=True)
    for form in (point, {"b": point}, {"b": xr.DataArray(point)}, xr.DataArray(point)):
        assert_array_equal(pmd.depth(fits[1], point=form, pointwise=True), depths)
    points = pd.DataFrame(DRAWS[0, :6], columns=spell(index)).iloc[:, turn]
    for draws in (trace, pd.DataFrame(DRAWS.reshape(-1, 3), columns=spell(index))):
        assert_array_equal(pmd.tukey_depth(points, draws), pmd.tukey_depth(DRAWS[0, :6], DRAWS))


def test_columns_that_cannot_be_matched():
    trace = xr.Dataset({"b": ((*DIMS, "f"), DRAWS)}, {"f": [2019, 2020, 2021]})
    for columns in ([2020, 2021, 2022], list("abc"), ["2019", "2020", "last"]):
        with pytest.raises(ValueError, match="X has no column"):
            pmd.median(trace, pd.DataFrame(X, columns=columns), family="gaussian")
    draws = pd.DataFrame(DRAWS[0], columns=list("aab"))
    with pytest.raises(ValueError, match="is repeated"):
        pmd.median(draws, pd.DataFrame(X, columns=list("aba")), family="gaussian")


@pytest.mark.parametrize("columns", [[2, 0, 1], [1, 2, 3], [7, 5, 9]])
def test_draws_without_labels_take_the_columns_as_they_come(columns):
    table = pd.DataFrame(X, columns=columns)
    for draws in (DRAWS, {"b": DRAWS}):
        fit = pmd.median(draws, table, family="gaussian")
        assert_allclose(fit.vector, FIT.vector, atol=1e-6)
        assert_allclose(fit.predict(table.iloc[:, ::-1]), fit.predict())


def test_a_square_data_array_on_its_side(tmp_path):
    square = xr.DataArray(X[:3], dims=("row", "f"))
    trace = xr.Dataset({"b": ((*DIMS, "f"), DRAWS)})
    for fit in (pmd.median(trace, square.T, family="t"), pmd.median(DRAWS, square, family="t")):
        fit.save(tmp_path / "m.json")
        expected = X[:3] @ fit.vector
        assert_allclose(fit.predict(), expected)
        for each in (fit, pmd.load(tmp_path / "m.json")):
            assert_allclose(each.predict(square.T), expected)
            assert_allclose(each.predict(square.T.chunk(2)), expected)


def test_numbered_rows_are_not_taken_for_numbered_columns():
    trace = xr.Dataset({"b": ((*DIMS, "f"), DRAWS)}, {"f": [1, 2, 3]})
    fit = pmd.median(trace, xr.DataArray(X, {"row": SHUFFLE}, ("row", "c")), family="gaussian")
    assert_allclose(fit.predict(), X @ fit.vector)


def masked(values):
    mask = np.zeros(np.shape(values), dtype=bool)
    mask.flat[1] = True
    return np.ma.array(values, mask=mask)


@pytest.mark.parametrize("hold", [lambda x: x, lambda x: da.from_array(x, 5, asarray=False)])
def test_masks_count_as_missing(hold):
    labels = np.arange(N) % 2
    for rows, options in [
        (masked(X), {}),
        (X, {"offset": masked(labels)}),
        (X, {"offset": hold(masked(OFFSET))}),
        (X, {"y": masked(labels)}),
        (X, {"y": hold(masked(labels))}),
        (X, {"y": masked(np.array(["n", "y"])[labels]), "classes": ["n", "y"]}),
        (X, {"log_weights": masked(np.zeros((2, 30)))}),
        (X, {"map_point": masked([1, 2, 3])}),
    ]:
        with pytest.raises(ValueError, match="NaN"):
            pmd.compare(pmd.median(DRAWS, hold(rows), family="bernoulli", **options))


def test_masks_in_draws_and_votes():
    for draws in (masked(DRAWS), {"b": masked(DRAWS)}, list(masked(DRAWS))):
        with pytest.raises(ValueError, match="NaN"):
            pmd.median(draws, X, family="gaussian")
    for labels in ([0, 1], ["n", "y"]):
        with pytest.raises(ValueError, match="NaN"):
            pmd.median_from_votes(masked(np.resize(labels, (5, N))), X)


def test_draws_meet_their_weights():
    rng = np.random.default_rng(1)
    logs = xr.DataArray(rng.uniform(size=(2, 30)).round(), {"chain": [0, 1], "draw": range(30)})
    trace = xr.Dataset({"b": ((*DIMS, "f"), DRAWS)}, logs.coords)
    stacked, series, turn = logs.stack(sample=DIMS), logs.to_series(), rng.permutation(60)
    table, flat = pd.DataFrame(DRAWS.reshape(-1, 3)), series.reset_index(drop=True)
    forms = [series.iloc[turn], series.swaplevel().sort_index(), stacked[turn], logs.T[::-1]]
    forms += [logs.to_pandas().iloc[::-1, ::-1]]
    shuffled = trace.stack(sample=DIMS).isel(sample=rng.permutation(60))
    pairs = [(draws, form) for draws in (trace, shuffled) for form in forms]
    pairs += [(trace, flat.iloc[turn]), (table, flat.iloc[turn]), (table.iloc[turn], flat)]

    def depths(draws, weights):
        options = {"log_weights": weights, "smooth": False}
        by_row = pmd.depth(draws, X, family="t", point=FIT.vector, pointwise=True, **options)
        return [*by_row, pmd.tukey_depth(FIT.vector, draws, **options)]

    expected = depths(DRAWS, logs.values)
    for pair in pairs:
        assert_allclose(depths(*pair), expected)
    with pytest.raises(ValueError, match="not labelled like"):
        depths(table.set_axis(range(1, 61)), flat.set_axis(range(2, 62)))


def test_a_failed_reweighting_points_to_the_unweighted_fit():
    with pytest.raises(ValueError, match="leave log_weights= out"):
        pmd.tukey_depth(FIT.vector, DRAWS, log_weights=np.arange(60.0) ** 2)


@kinds
def test_votes_meet_their_rows(kind):
    index, ballots = KINDS[kind](N).to_flat_index(), DRAWS[0] * [0.1, 0.3, 1] @ X.T > 0
    rows, shares = pd.DataFrame(X, index), ballots.mean(axis=0)
    expected = pmd.depth(pmd.median_from_votes(shares, X), pointwise=True)
    table = pd.DataFrame(ballots, columns=index).iloc[:, SHUFFLE]
    by_class = pd.DataFrame({"1": shares, "0": 1 - shares}, index).iloc[SHUFFLE]
    labelled = xr.DataArray(table, dims=("draw", "row"))
    for votes in (table.mean(), table, labelled, labelled.T, xr.DataArray(table.mean()), by_class):
        fit = pmd.median_from_votes(votes, rows, classes=[0, 1])
        assert_allclose(pmd.depth(fit, pointwise=True), expected)
    y = pd.Series(fit.predict(), index).iloc[SHUFFLE]
    assert pmd.compare(pmd.median_from_votes(shares, rows, y=y))["error"].iloc[0] == 0
    tested = pmd.compare(fit, rows, y, votes_test=table).iloc[0]
    assert (tested["error"], tested["depth_test"]) == (0, tested["depth"])


def test_votes_on_dimensions_that_arviz_named_go_by_position():
    scores = 1 / (1 + np.exp(-DRAWS @ X.T))
    fit = pmd.median_from_votes({"p": scores}, pd.DataFrame(X, SHUFFLE), var_name="p")
    assert_array_equal(fit.predict(), pmd.median_from_votes(scores, X).predict())


def test_classes_of_votes_that_only_partly_match():
    shares = pd.DataFrame({"b": np.full(N, 0.3), "a": 0.7})
    with pytest.raises(ValueError, match="has no 'c'"):
        pmd.median_from_votes(shares, X, classes=["a", "c"])


def test_a_table_of_hypotheses_meets_the_columns():
    rows, members = (
        pd.DataFrame(X, columns=list("abc")),
        pd.DataFrame(DRAWS[0], columns=list("abc")),
    )
    votes = DRAWS[1] @ X.T > 0
    fits = (
        pmd.median_from_votes(votes, rows, hypotheses=x) for x in (members.iloc[:, ::-1], DRAWS[0])
    )
    assert_array_equal(*(fit.predict() for fit in fits))


def test_an_offset_meets_its_classes():
    draws, offset = DRAWS.reshape(20, 3, 3), pd.DataFrame(X, columns=list("uvw"))
    fit = pmd.median(
        draws, X, family="categorical", classes=list("uvw"), offset=offset[list("wuv")]
    )
    assert_allclose(fit.linear_predictor(), fit.linear_predictor(X, offset=X))


@pytest.fixture(scope="module")
def grouped():
    with pm.Model(coords={"f": [2021, 2019, 2020], "group": list("uv")}) as model:
        rows, g = pm.Data("X", X, dims=("row", "f")), pm.Data("g", np.arange(N) % 2, dims="row")
        eta = rows @ pm.Normal("b", dims="f") + pm.Normal("a", dims="group")[g]
        trials = pm.Data("n", np.arange(N) + 1, dims="row")
        pm.Binomial("y", trials, logit_p=eta, observed=np.arange(N) // 2, dims="row")
    return pmd.median(prior_trace(model), model=model)


def test_labelled_values_for_pm_data(grouped):
    table = pd.DataFrame(X, columns=["2021", "2019", "2020"]).sort_index(axis=1)
    g, n, y = (pd.Series(x) for x in (np.arange(N) % 2, np.arange(N) + 1, np.arange(N) // 2))
    new = {"X": table, "g": g.iloc[SHUFFLE], "n": n[::-1]}
    for matrix in (table, lazy(table), xr.DataArray(table, dims=("row", "f")).T):
        assert_allclose(grouped.linear_predictor(new | {"X": matrix}), grouped.linear_predictor())
    scores = pmd.compare(grouped, new, y.iloc[SHUFFLE]), pmd.compare(grouped)
    assert_allclose(*(each["log_loss"] for each in scores))
    with pytest.raises(ValueError, match="has no column '2021'"):
        grouped.predict(new | {"X": table.rename(columns={"2021": "2022"})})


@pytest.mark.parametrize("rows", [None, range(N), KINDS["text"](N)])
def test_a_response_meets_the_training_rows(rows):
    with pm.Model(coords={} if rows is None else {"row": rows}) as model:
        mean = pm.Data("X", X, dims=("row", None)) @ pm.Normal("b", shape=3)
        pm.Normal("y", mean, observed=Y, dims="row")
    trace = prior_trace(model)
    y = pd.Series(Y, SHUFFLE) if rows is None else pd.Series(Y, rows).iloc[SHUFFLE]
    tables = (pmd.compare(trace, model=model, y=each, map_point=np.zeros(3)) for each in (y, Y))
    assert_allclose(*(table["rmse"] for table in tables))


def test_a_group_past_the_last_is_unseen(grouped):
    with pytest.raises(ValueError, match=r"'g' is 2 at row 1, an unseen group"):
        grouped.predict({"X": X[:3], "g": [0, 2, 1]})
