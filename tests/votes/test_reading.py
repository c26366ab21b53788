"""The forms that votes take, and what is refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

import pmdepth as pmd
from pmdepth import progress

X = np.column_stack([np.ones(6), np.linspace(-1, 1, 6)])
ETA = np.random.default_rng(0).normal(2 * X[:, 1], 1, size=(2, 10, 6))
SHARES = (ETA > 0).mean(axis=(0, 1))
DIMS = ("chain", "draw", "row")


def trace(**groups):
    return xr.DataTree.from_dict({name: xr.Dataset(each) for name, each in groups.items()})


def shares_read(votes, **options):
    fit = pmd.median_from_votes(votes, X, **options)
    everywhere = {f"{x}": lambda X, x=x: np.full(len(X), x) for x in fit.classes}
    return pd.DataFrame({x: pmd.depth(fit, point=f, pointwise=True) for x, f in everywhere.items()})


@pytest.mark.parametrize(
    ("votes", "options"),
    [
        (list(SHARES), {}),
        (SHARES[:, None], {}),
        (pd.Series(SHARES, dtype="Float64"), {}),
        (xr.DataArray(SHARES, dims="row"), {}),
        (np.column_stack([1 - SHARES, SHARES]).astype(np.float32), {}),
        (pd.DataFrame({"b": SHARES, "a": 1 - SHARES}), {"classes": ["a", "b"]}),
        (ETA > 0, {}),
        (ETA > 0, {"classes": ["no", "yes"]}),
        (np.sign(ETA).reshape(20, 6), {}),
        (np.where(ETA > 0, "yes", "no"), {}),
        (1 / (1 + np.exp(-ETA)), {}),
        (ETA, {"threshold": 0}),
        (np.stack([-ETA, ETA], axis=-1), {}),
        (xr.DataArray(ETA, dims=DIMS).stack(sample=DIMS[:2]), {"threshold": 0}),
        (trace(posterior={"f": (DIMS, ETA)}), {"var_name": "f", "threshold": 0}),
        (
            trace(posterior={"f": (DIMS, ETA[..., :4])}, predictions={"f": (DIMS, ETA > 0)}),
            {"var_name": "f"},
        ),
    ],
)
def test_every_form_gives_the_same_shares(votes, options):
    np.testing.assert_allclose(shares_read(votes, **options).iloc[:, 1], SHARES, atol=1e-7)


def test_a_dimension_of_classes_names_them(rng):
    scores = xr.DataArray(rng.random((3, 2, 10, 6)), {"kind": ["x", "y", "z"]}, ("kind", *DIMS))
    counted = pd.DataFrame({x: (scores.idxmax("kind") == x).mean(DIMS[:2]) for x in "xyz"})
    pd.testing.assert_frame_equal(shares_read(scores), counted)
    pd.testing.assert_frame_equal(shares_read(scores, classes=list("zxy")), counted[list("zxy")])


def test_simulated_outcomes_are_flagged():
    data = trace(
        posterior={"a": (DIMS[:2], ETA[..., 0])},
        posterior_predictive={"y": (DIMS, ETA > 0)},
        observed_data={"y": ("row", np.ones(6))},
    )
    assert "simulated outcomes" in pmd.median_from_votes(data, X, var_name="y").notes[0]


@pytest.mark.parametrize(
    ("votes", "options", "message"),
    [
        (SHARES + 0.5, {}, r"at row \d, and a share lies in \[0, 1\]"),
        (-SHARES, {}, r"lies in \[0, 1\]"),
        (SHARES[:5], {}, r"shape \(5,\), but X has 6 rows"),
        (ETA[..., :5] > 0, {}, "but X has 6 rows"),
        (0.5, {}, "but X has 6 rows"),
        (xr.DataArray(ETA[..., :5], dims=DIMS), {}, "but X has 6 rows"),
        ([0.5, None, 0, 0, 0, 0], {}, "NaN at row 1"),
        (np.where(ETA > 2, np.nan, 0.5), {}, "NaN at draw"),
        (np.full((6, 3), 0.3), {}, "sum to 0.9, not 1"),
        (ETA, {}, "threshold=0 for log odds"),
        (np.empty((0, 6)), {}, "no draws"),
        (np.full((3, 6), "a"), {}, "only class is 'a'"),
        (np.full((3, 6), "a"), {"classes": ["b", "c"]}, "holds 'a', but the classes are"),
        (SHARES, {"threshold": 0.3}, "these are shares"),
        (ETA, {"threshold": np.nan}, "finite number"),
        (SHARES, {"var_name": "p"}, "variable of a trace"),
        (trace(posterior={"f": (DIMS, ETA)}), {}, "var_name= which of 'f'"),
        (SHARES, {"classes": "abc"}, "2 distinct labels"),
        (SHARES, {"delta": 1}, r"in \[0, 1\)"),
        (SHARES, {"y": [0, 1]}, "there are 6 rows"),
        (SHARES, {"hypotheses": "tree"}, "must be 'linear'"),
        (SHARES, {"hypotheses": []}, "0 members"),
        (SHARES, {"hypotheses": "draws"}, "needs each draw's predictions"),
        (SHARES, {"hypotheses": np.ones((4, 3))}, r"as \(members, 2\)"),
        (SHARES, {"hypotheses": [lambda X: X[:, 1]]}, "member 0 holds -0.6|member 0 holds -1"),
        (SHARES, {"hypotheses": [lambda X: [1]]}, "one label"),
        (SHARES, {"hypotheses": "kernel", "intercept": True}, "belongs to"),
        (SHARES, {"kernel": np.dot}, "needs hypotheses='kernel'"),
        (SHARES, {"hypotheses": "kernel", "kernel": lambda a, b: -a @ b.T}, "semi-definite"),
        (SHARES, {"hypotheses": "kernel", "kernel": lambda a, b: a[:, 0]}, "a column for each"),
    ],
)
def test_bad_values(votes, options, message):
    with pytest.raises(ValueError, match=message):
        pmd.median_from_votes(votes, X, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hypotheses": LinearRegression()}, "is a regressor"),
        ({"hypotheses": DecisionTreeClassifier}, r"DecisionTreeClassifier\(\)"),
        ({"hypotheses": ["a"]}, "fitted model with predict"),
        ({"hypotheses": 3}, "must be 'linear'"),
        ({"intercept": "alpha"}, "True or False"),
    ],
)
def test_bad_types(options, message):
    with pytest.raises(TypeError, match=message):
        pmd.median_from_votes(SHARES, X, **options)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.where(X > 0.9, np.nan, X), "NaN at row 0"),
        (0 * X, "only zeros"),
        (X[:0], "rows that were voted on"),
        (np.ones((6, 2001)), "limit is 2,000"),
    ],
)
def test_bad_rows(rows, message):
    with pytest.raises(ValueError, match=message):
        pmd.median_from_votes(SHARES, rows)


def test_a_fit_keeps_its_own_rows_and_votes():
    votes, rows = SHARES.copy(), X.copy()
    fit = pmd.median_from_votes(votes, rows)
    before = pmd.depth(fit, point=[0.0, 1.0])
    votes[:], rows[:] = 0, 0
    assert pmd.depth(fit, point=[0.0, 1.0]) == before > 0
    with pytest.raises(AttributeError):
        fit.depth = 1
    with pytest.raises(ValueError, match="3 columns, but the median had 2"):
        fit.predict(np.ones((2, 3)))


COUNTS = np.random.default_rng(1).integers(1, 4, size=(2, 10))
REPEATED = np.repeat(ETA.reshape(20, 6) > 0, COUNTS.ravel(), axis=0).mean(axis=0)
LABELLED = xr.DataArray(ETA, {"chain": [0, 1], "draw": range(10)}, DIMS)
LOG_COUNTS = xr.DataArray(np.log(COUNTS), LABELLED.coords, DIMS[:2])


@pytest.mark.filterwarnings("ignore:The result cannot be trusted")
@pytest.mark.parametrize(
    ("votes", "options"),
    [
        (ETA, {"log_weights": np.log(COUNTS)}),
        (ETA.reshape(20, 6), {"log_weights": np.log(COUNTS).ravel()}),
        (LABELLED.T, {"log_weights": LOG_COUNTS[::-1, ::-1]}),
        (LABELLED.stack(sample=DIMS[:2]), {"log_weights": LOG_COUNTS.stack(sample=DIMS[:2])}),
        (trace(posterior={"f": LABELLED, "w": LOG_COUNTS}), {"var_name": "f", "log_weights": "w"}),
    ],
)
def test_a_weight_counts_as_repeating_the_draw(votes, options):
    assert shares_read(votes, threshold=0, smooth=False, **options)["1"].values == pytest.approx(
        REPEATED
    )


@pytest.mark.filterwarnings("ignore:The result cannot be trusted")
@pytest.mark.parametrize("weights", [None, np.log(COUNTS)])
@pytest.mark.parametrize(("scores", "threshold"), [(ETA, 1.5), (1 / (1 + np.exp(-ETA)), 0.8)])
def test_test_votes_are_cut_and_weighted_as_the_fits(scores, threshold, weights):
    fit = pmd.median_from_votes(scores, X, threshold=threshold, log_weights=weights, smooth=False)
    for votes in (scores, scores > threshold):
        table = pmd.compare(fit, X, votes_test=votes)
        assert table["depth_test"].values == pytest.approx(table["depth"].values)
        assert table["excess_risk_test"].values == pytest.approx(table["excess_risk"].values)


@pytest.mark.filterwarnings("ignore:The result cannot be trusted")
def test_votes_that_cannot_be_cut_or_weighted_are_refused():
    fit = pmd.median_from_votes(ETA, X, threshold=0, log_weights=np.log(COUNTS))
    assert "reweighted" in fit.notes[0]
    for message, call in {
        "votes holds shares": lambda: pmd.median_from_votes(SHARES, X, log_weights=np.zeros(20)),
        "got VoteMedian": lambda: pmd.median_from_votes(fit, X),
        "weights for 20": lambda: pmd.compare(fit, X, votes_test=ETA[0]),
        "cut its own at 0": lambda: pmd.compare(fit, X, votes_test=1 / (1 + np.exp(-ETA))),
        "one variable": lambda: pmd.compare(fit, X, votes_test=trace(posterior={"f": LABELLED})),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("hypotheses", ["linear", "kernel", "draws", DecisionTreeClassifier()])
def test_a_long_search_shows_a_bar(monkeypatch, capsys, hypotheses, shown):
    monkeypatch.setattr(progress, "PATIENCE", -1)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    pmd.median_from_votes(ETA > 0, X, hypotheses=hypotheses, progressbar=shown)
    assert ("Predicate median" in capsys.readouterr().err) == shown
