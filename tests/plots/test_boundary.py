"""`plot_boundary` against predictions and votes that are counted cell by cell."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import sparse, special

import pmdepth as pmd
from tests.plots.builders import drawn, of_kind
from tests.readers.bambi.models import TRAIN, fitted
from tests.reference import plug_in

NAMES = ["u", "v", "w"]
SAMPLE = ("chain", "draw")


def classifier(family, seed=0, weighted=False, **options):
    """Return a fit, its rows, and a count of the vote on any rows."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(0.2, 1, size=(40, 3)), columns=NAMES)
    extra = ("class",) if family == "categorical" else ()
    shape = (4,) * len(extra)
    b = rng.normal(0, 2, (3, *shape)) + rng.exponential(0.5, (100, 3, *shape))
    a = rng.normal(0, 0.5, shape) + rng.normal(0, 0.3, (100, *shape))
    if family == "ordinal":
        a, extra_a, options = a[:, None] + [-1.0, 1.0], ("cut",), {"cutpoints": "a", **options}
    else:
        extra_a, options = extra, {"intercept": "a", **options}
    posterior = xr.Dataset(
        {"a": ((*SAMPLE, *extra_a), a[None]), "b": ((*SAMPLE, "f", *extra), b[None])}, {"f": NAMES}
    )
    weights = rng.uniform(0.5, 2, 100) if weighted else np.ones(100)
    if weighted:
        options |= {"log_weights": np.log(weights), "smooth": False}
    fit = pmd.median(posterior, X, coef="b", family=family, **options)

    def support(rows):
        """The share behind the elected class in its closest contest."""
        eta = np.einsum("ij,dj...->id...", rows, b)
        if family == "categorical":
            eta = eta + a
            wins = np.average(eta[..., None] >= eta[..., None, :], 1, weights)
            return wins.min(axis=2).max(axis=1)
        eta = eta[..., None] - a if family == "ordinal" else (eta + a)[..., None]
        votes = np.average(eta > special.logit(fit.threshold), 1, weights)
        return np.maximum(votes, 1 - votes).min(axis=1)

    return fit, X, support


CASES = [
    ("bernoulli", {}),
    ("bernoulli", {"threshold": 0.8, "weighted": True}),
    ("ordinal", {}),
    ("categorical", {}),
    ("categorical", {"weighted": True}),
]


@pytest.mark.parametrize(("family", "options"), CASES)
def test_the_shading_is_the_vote(family, options):
    fit, X, support = classifier(family, **options)
    image = drawn(pmd.plot_boundary(fit, features=["w", "u"], backend="none"), "vote", "share")
    cells = np.random.default_rng(0).integers(len(image["codes"]), size=(2000, 2))
    w, u = (image["ends"][:, 0] + (cells + 0.5) / 300 * np.ptp(image["ends"], axis=1)).T
    share = support(np.column_stack([u, np.full(2000, X["v"].mean()), w]))
    wanted = np.digitize(share.round(9), [0.6, 0.75, 0.9, 0.99])
    assert len(set(wanted)) > 3
    np.testing.assert_array_equal(image["codes"][cells[:, 1], cells[:, 0]], wanted)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("family", "options"), CASES)
@pytest.mark.slow
def test_the_boundary_is_where_predictions_change(family, options, seed):
    fit, _, _ = classifier(family, seed, **options)
    pc = pmd.plot_boundary(fit, features=["u", "v"], at={"w": -0.4}, backend="none")
    line, ends = drawn(pc, "boundary", "predicate_median"), drawn(pc, "vote", "share")["ends"]
    vertices = np.column_stack([line["x"], line["y"]])
    segments = np.stack([vertices[:-1], vertices[1:]], axis=1)
    segments = segments[np.isfinite(segments).all(axis=(1, 2))]
    assert len(segments)

    # A short step changes the prediction when it crosses a segment. Lines end within a cell of
    # the frame and of the points where three classes meet.
    rng = np.random.default_rng(0)
    start = rng.uniform(*ends.T, size=(4000, 2))
    end = (start + rng.normal(0, 0.1, start.shape)).clip(*ends.T)
    before, after = (fit.predict(np.column_stack([x, np.full(4000, -0.4)])) for x in (start, end))

    def side(a, b, c):
        (x, y), (p, q) = np.moveaxis(b - a, -1, 0), np.moveaxis(c - a, -1, 0)
        return np.sign(x * q - y * p)

    crossings = sum(
        (side(a, b, start) != side(a, b, end)) & (side(start, end, a) != side(start, end, b))
        for a, b in segments
    )
    assert (before != after).any()
    assert (crossings[before != after] > 0).mean() > 0.9
    assert not crossings[before == after].any()


def test_regions_and_rows_carry_their_classes():
    y = np.array(["no", "yes"] * 20)
    fit, X, _ = classifier("bernoulli", classes=["no", "yes"], y=y)
    pc = pmd.plot_boundary(fit, features=[0, 1], backend="none")
    for label in ("no", "yes"):
        text = drawn(pc, "region", label)
        assert fit.predict([[text["x"].item(), text["y"].item(), X["w"].mean()]]) == [label]
        assert drawn(pc, "rows", label)["y"] == pytest.approx(X["v"][y == label])
    title = of_kind(pc, 0, "title")[0]["string"]
    assert title == f"Held fixed: w at its mean, {X['w'].mean():.4g}"


@pytest.mark.parametrize("family", ["bernoulli", "ordinal", "categorical"])
def test_one_feature_gives_the_probabilities(family):
    fit, X, _ = classifier(family)
    pc = pmd.plot_boundary(fit, features="v", backend="none")
    name = "predicate_median" if family == "bernoulli" else "predicate_median, 1"
    curve = drawn(pc, "curve", name)
    rows = pd.DataFrame({**X.mean(), "v": curve["x"]})
    assert curve["y"] == pytest.approx(plug_in(fit, rows)[:, 1])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_regression_has_lines_in_a_band(form, rng):
    draws, X = rng.normal([0.1, 1, 0.1], 0.1, size=(201, 3)), rng.normal(size=(50, 3))
    offset, y = rng.normal(size=50), rng.poisson(2, 50)
    fit = pmd.median(draws, form(X), family="poisson", offset=offset, y=y)
    pc = pmd.plot_boundary(fit, at={0: 2}, ci_prob=0.8, backend="none")
    band = drawn(pc, "band", "posterior")
    rows = np.column_stack([np.full(100, 2), band["x"], np.full(100, X[:, 2].mean())])
    means = np.exp(rows @ draws.T + offset.mean())
    assert band["y_bottom"] == pytest.approx(np.quantile(means, 0.1, axis=1))
    assert band["y_top"] == pytest.approx(np.quantile(means, 0.9, axis=1))
    curve = drawn(pc, "curve", "predicate_median")
    assert curve["y"] == pytest.approx(fit.predict(rows, offset=offset.mean()))
    dots = drawn(pc, "rows", "observed")
    assert (dots["x"].tolist(), dots["y"].tolist()) == (X[:, 1].tolist(), y.tolist())
    title = of_kind(pc, 0, "title")[0]["string"].replace("\n", " ")
    assert "coef[0] at 2; coef[2] at its mean" in title
    assert "the offset at its mean" in title


def test_a_feature_that_no_draw_uses_and_a_boundary_out_of_sight(rng):
    draws = np.column_stack([rng.normal(1, 1, 100), np.zeros(100)])
    X = rng.uniform(1, 2, size=(20, 2))
    pc = pmd.plot_boundary(draws, X, family="bernoulli", features=[0, 1], backend="none")
    assert not len(drawn(pc, "boundary", "mean")["x"])
    code = np.digitize((draws[:, 0] > 0).mean(), [0.6, 0.75, 0.9, 0.99])
    assert (drawn(pc, "vote", "share")["codes"] == code).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "z"}, "no feature 'z'. Choose from 'u', 'v', 'w'"),
        ({"features": 3}, "no feature 3"),
        ({"features": NAMES}, "one or two different"),
        ({"features": ["u", "u"]}, "one or two different"),
        ({"features": []}, "one or two different"),
        ({"features": "u", "at": {"u": 1}}, "Those that qualify: 'v', 'w'"),
        ({"at": {"u": np.nan}}, "finite numbers"),
        ({"ci_prob": 1}, "between 0 and 1"),
    ],
)
def test_bad_features_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pmd.plot_boundary(classifier("bernoulli")[0], backend="none", **options)


def test_a_regression_takes_one_feature_that_varies(rng):
    fit = pmd.median(rng.normal(size=(50, 3)), [[1, 0, 1], [1, 1, 0]], family="gaussian")
    with pytest.raises(ValueError, match="against one feature"):
        pmd.plot_boundary(fit, features=[1, 2], backend="none")
    with pytest.raises(ValueError, match="vary between rows"):
        pmd.plot_boundary(fit, features=0, backend="none")


def test_too_many_classes_are_refused(rng):
    draws = rng.normal(size=(1, 60, 1, 21))
    with pytest.raises(ValueError, match="up to 20 classes; got 21"):
        pmd.plot_boundary(draws, [[1.0], [2.0]], family="categorical", backend="none")


@pytest.mark.parametrize(
    ("formula", "at"),
    [
        ("y ~ x + I(x**2)", {}),
        ("y ~ bs(x, df=4) + z + c", {"c": "b"}),
        ("y ~ np.log(hours) + x * c + (x|g)", {"g": "r", "c": "c"}),
    ],
)
def test_a_curve_follows_the_terms(formula, at):
    fit = fitted(formula)[2]
    pc = pmd.plot_boundary(fit, features="x", at=at, backend="none")
    curve = drawn(pc, "curve", "predicate_median")
    rows = pd.DataFrame({**TRAIN[["z", "hours"]].mean(), **at, "x": curve["x"]})
    assert curve["y"] == pytest.approx(fit.predict(rows))
    assert drawn(pc, "rows", "observed")["x"] == pytest.approx(TRAIN["x"].to_numpy())


def test_factors_are_held_at_their_commonest_level_and_design_columns_need_on_design():
    fit = fitted("y ~ I(x**2) + c", TRAIN.assign(c=["a", "c"] + ["b"] * 46))[2]
    title = of_kind(pmd.plot_boundary(fit, backend="none"), 0, "title")[0]["string"]
    assert title == "Held fixed: c at its commonest level, b"
    with pytest.raises(ValueError, match="no level of 'c'"):
        pmd.plot_boundary(fit, at={"c": "d"}, backend="none")
    square = fit.design().columns[0]
    with pytest.raises(ValueError, match=r"plot fit.on_design\(\)"):
        pmd.plot_boundary(fit, features=square, backend="none")
    dots = drawn(
        pmd.plot_boundary(fit.on_design(), features=square, backend="none"), "rows", "observed"
    )
    assert dots["x"] == pytest.approx(TRAIN["x"].to_numpy() ** 2)


def test_an_interaction_has_a_curved_boundary(rng):
    X, group = rng.uniform(0.2, 3, size=(60, 2)), np.arange(60) % 5 // 3
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        u, v = pm.Data("u", X[:, 0]), pm.Data("v", X[:, 1])
        eta = pm.Normal("a", dims="site")[pm.Data("g", group)] + pm.Normal("b") * u * v
        pm.Bernoulli("y", logit_p=eta, observed=X.prod(axis=1) > 2)
    a, b = rng.normal([-2, -1], 0.1, (1, 100, 2)), rng.normal(1, 0.1, (1, 100))
    trace = xr.Dataset(
        {"a": ((*SAMPLE, "site"), a), "b": (SAMPLE, b)}, {"site": ["north", "south"]}
    )
    fit = pmd.median(trace, model=model, map_point={"a": [-2, -1], "b": 1})
    for at, product in [(None, 2), ({"site": "south"}, 1)]:
        line = drawn(pmd.plot_boundary(fit, at=at, backend="none"), "boundary", "map")
        assert (line["x"] * line["y"])[:-1] == pytest.approx(product, abs=1e-3)
        assert len(line["x"]) > 100


@pytest.mark.parametrize("size", [40, 600])
def test_no_label_covers_a_dot(rng, size):
    X = rng.normal(size=(size, 2))
    options = {"family": "bernoulli", "classes": ["repaid", "defaulted"], "backend": "matplotlib"}
    pc = pmd.plot_boundary(rng.normal(1, 0.3, size=(50, 2)), X, features=[0, 1], **options)
    pc.viz["figure"].item().draw_without_rendering()
    for label in options["classes"]:
        text = pc.get_viz("region", "artist", name=label)
        box = text.get_bbox_patch().get_window_extent()
        assert not box.count_contains(text.axes.transData.transform(X))
