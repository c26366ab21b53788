"""What the plots draw, read back from the backend that only records, against direct counts."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import pmdepth as pmd
from tests.problems import logistic


def drawn(pc, visual, name):
    return pc.viz[visual]["artist"].sel(name=name).item()


def of_kind(pc, panel, function):
    return [x for x in pc.viz["plot"].values[panel] if x["function"] == function]


def legend(pc):
    return [key.label for key in pc.viz["legend"]["estimator"].item()]


class Case:
    """A skewed logistic posterior, with everything counted by hand."""

    def __init__(self, n_rows=300):
        self.draws, self.X, _ = logistic(np.random.default_rng(3), n_rows)
        self.flat = self.draws.reshape(-1, 4)
        self.fit = pmd.median(self.draws, self.X, family="bernoulli", map_point=self.flat[0])
        self.more = {"mine": self.flat[1]}
        self.points = {
            "predicate_median": self.fit.vector,
            "map": self.flat[0],
            "mean": self.flat.mean(axis=0),
            "marginal_median": np.median(self.flat, axis=0),
            **self.more,
        }
        self.votes = (self.X @ self.flat.T > 0).mean(axis=1)

    def depths(self, name):
        return np.where(self.X @ self.points[name] > 0, self.votes, 1 - self.votes).round(12)

    def plot(self, function, **options):
        return function(self.fit, points=self.more, backend="none", **options)


@pytest.fixture(scope="module")
def case():
    return Case()


@pytest.fixture(scope="module")
def tilted():
    """Standard normal draws, weighted to stand for a normal about 1."""
    draws = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)[:, None]
    draws = np.random.default_rng(0).permutation(draws)
    return pmd.median(draws, [[1.0], [2.0]], family="gaussian", log_weights=draws[:, 0])


def test_dist_marks_each_estimate_in_its_coefficients_plot(case):
    pc = case.plot(pmd.plot_dist, ci_prob=0.8, ci_kind="eti")
    for at, label in enumerate(pmd.summary(case.fit).index):
        plot = pc.viz["plot"]["coef"].sel(coefficient=label).item()
        marks = [x["x"].item() for x in plot if x["function"] == "scatter"]
        assert marks == pytest.approx([point[at] for point in case.points.values()])
        assert [x["string"] for x in plot if x["function"] == "title"] == [label]
        interval = pc.viz["credible_interval"]["coef"].sel(coefficient=label).item()
        assert interval["x"] == pytest.approx(np.quantile(case.flat[:, at], [0.1, 0.9]))


@pytest.mark.parametrize("kind", ["kde", "hist", "ecdf"])
def test_dist_shows_a_fixed_coefficient_by_its_markers(kind, rng):
    draws = np.column_stack([np.full(200, 0.3), rng.normal(size=200)])
    pc = pmd.plot_dist(draws, np.eye(2), family="gaussian", kind=kind, backend="none")
    assert drawn(pc, "estimate", "predicate_median, coef[0]")["x"] == pytest.approx(0.3)
    assert pc.viz["dist"]["coef"]["coefficient"].values.tolist() == ["coef[1]"]


@pytest.mark.parametrize("combined", [True, False])
def test_forest_puts_each_estimate_beside_its_label(case, combined):
    pc = case.plot(pmd.plot_forest, ci_probs=(0.5, 0.9), ci_kind="eti", combined=combined)
    heights = {x["string"]: x["y"].item() for x in of_kind(pc, 0, "text")}
    heights = np.array([heights[label] for label in pmd.summary(case.fit).index])
    assert (np.diff(heights) < 0).all()
    for name, point in case.points.items():
        marks = drawn(pc, "estimate", name)
        assert marks["x"] == pytest.approx(point)
        assert marks["y"] == pytest.approx(heights, abs=0.21)
    twig = pc.viz["twig"]["coef"].sel(coefficient="coef[2]").values.flat[0]
    sample = case.flat if combined else case.draws[0]
    assert twig["x"] == pytest.approx(np.quantile(sample[:, 2], [0.05, 0.95]))


def test_selection_is_arvizs(rng):
    posterior = xr.Dataset(
        {
            "a": (("chain", "draw"), rng.normal(size=(2, 50))),
            "b": (("chain", "draw", "model"), rng.normal(size=(2, 50, 3))),
        },
        {"model": ["u", "mg/dl", "w"]},
    )
    fit = pmd.median(posterior, rng.normal(size=(9, 3)), coef="b", intercept="a", family="gaussian")
    pc = pmd.plot_forest(fit, var_names="~a", coords={"model": ["w", "mg/dl"]}, backend="none")
    assert [x["string"] for x in of_kind(pc, 0, "text")] == ["b[w]", "b[mg/dl]"]
    assert drawn(pc, "estimate", "predicate_median")["x"] == pytest.approx(fit.vector[[3, 2]])


def test_weights_move_the_density_and_the_intervals(tilted):
    wanted = stats.norm(1).interval(0.8)
    pc = pmd.plot_dist(tilted, ci_prob=0.8, backend="none")
    curve = pc.viz["dist"]["coef"].item()
    assert curve["y"] == pytest.approx(stats.norm(1).pdf(curve["x"]), abs=0.04)
    assert "weighted posterior" in legend(pc)
    pc = pmd.plot_forest(tilted, ci_probs=(0.5, 0.8), combined=False, backend="none")
    assert pc.viz["twig"]["coef"].item()["x"] == pytest.approx(wanted, abs=0.05)
    band = drawn(pmd.plot_boundary(tilted, ci_prob=0.8, backend="none"), "band", "posterior")
    assert band["y_bottom"] / band["x"] == pytest.approx(wanted[0], abs=0.05)
    assert band["y_top"] / band["x"] == pytest.approx(wanted[1], abs=0.05)


def test_compare_draws_the_table(case):
    pc, table = case.plot(pmd.plot_compare), pmd.compare(case.fit, points=case.more)
    (ticks,) = of_kind(pc, 0, "yticks")
    assert ticks["labels"] == list(case.points)
    for y, name in zip(ticks["ticks"], case.points, strict=True):
        depth, error = case.depths(name).min(), table.loc[name, "depth_mcse"]
        mark = drawn(pc, "depth", name)
        assert (mark["x"].item(), mark["y"].item()) == pytest.approx((depth, y))
        bar = np.clip([depth - 2 * error, depth + 2 * error], 0, 1)
        assert drawn(pc, "error_bar", name)["x"] == pytest.approx(bar)
        assert drawn(pc, "heldout", name)["x"] == pytest.approx(table.loc[name, "depth_heldout"])
    ceiling = np.maximum(case.votes, 1 - case.votes).min()
    assert drawn(pc, "ceiling", "vote")["x"] == pytest.approx(ceiling)


def test_compare_takes_a_table_and_leaves_out_its_blanks():
    table = pd.DataFrame({"depth": [0.5, 0.3, np.nan]}, ["predicate_median", "other", "posterior"])
    pc = pmd.plot_compare(table, backend="none")
    assert [x["x"].item() for x in of_kind(pc, 0, "scatter")] == [0.5, 0.3]
    assert not of_kind(pc, 0, "line")
    assert legend(pc) == ["depth"]
    with pytest.raises(TypeError, match="'points' cannot be given with a table"):
        pmd.plot_compare(table, points={"a": [1.0]}, backend="none")
    with pytest.raises(ValueError, match="no estimator with a depth"):
        pmd.plot_compare(table.rename(columns={"depth": "mean"}), backend="none")


@pytest.mark.parametrize(
    ("ceiling", "error", "heldout", "explained"),
    [
        (0.6, 0.01, 0.59, None),
        (1.0, 0.3, 0.59, None),
        (0.6, 0.04, 0.59, "A bar can pass"),
        (0.6, np.nan, 0.61, "A hollow marker can pass"),
        (0.6, 0.04, 0.61, "A bar or a hollow marker can pass"),
    ],
)
def test_compare_explains_what_passes_the_ceiling(ceiling, error, heldout, explained):
    cells = {"depth": [0.55, ceiling], "depth_mcse": [error, 0.1], "depth_heldout": [heldout, None]}
    pc = pmd.plot_compare(pd.DataFrame(cells, ["mean", "vote"]), backend="none")
    titles = [x["string"].split(" the ceiling")[0] for x in of_kind(pc, 0, "title")]
    assert titles == ([explained] if explained else [])


@pytest.mark.parametrize("delta", [0, 0.1])
@pytest.mark.parametrize("family", ["bernoulli", "gaussian", "votes"])
def test_no_depth_passes_the_ceiling(case, family, delta):
    if family == "votes":
        fit = pmd.median_from_votes(case.votes[:40], case.X[:40], delta=delta)
    else:
        fit = pmd.median(case.draws.round(), case.X[:40].round(), family=family, delta=delta)
    pc = pmd.plot_compare(fit, backend="none")
    depths = [x["x"].item() for x in pc.viz["depth"]["artist"].values]
    assert max(depths) <= drawn(pc, "ceiling", "vote")["x"][0] + 1e-11


def test_votes_gives_the_threshold_where_there_is_one(case, rng):
    def texts(*arguments, **options):
        pc = pmd.plot_votes(*arguments, **options, backend="none")
        return of_kind(pc, 0, "title")[0]["string"], of_kind(pc, 1, "xlabel")[0]["string"]

    scores = case.draws @ case.X.T
    for title, label in [
        texts(case.draws, case.X, family="bernoulli", threshold=0.2),
        texts(case.draws, case.X, family="gaussian", predicates="decision", threshold=0.2),
        texts(pmd.median_from_votes(scores, case.X, threshold=0.2)),
    ]:
        assert title.endswith("at threshold 0.2") and label.endswith("above 0.2")
    assert "threshold" not in texts(pmd.median_from_votes(case.votes, case.X))[0]
    softmax = rng.normal(size=(1, 50, 4, 3))
    assert "threshold" not in texts(softmax, case.X[:9], family="categorical")[0]


def test_delta_steps_through_the_sorted_depths(case):
    pc = case.plot(pmd.plot_delta, max_delta=0.205)
    for name, point in case.points.items():
        curve = drawn(pc, "depth", name)
        assert curve["x"][::2] == pytest.approx(np.arange(62) / 300)
        assert curve["x"][-1] == 0.205
        assert curve["y"][::2] == pytest.approx(np.sort(case.depths(name))[:62])
        marks = drawn(pc, "marker", name)
        recounted = [pmd.depth(case.fit, point=point, delta=x) for x in marks["x"]]
        assert marks["y"] == pytest.approx(recounted)
    ceiling = np.sort(np.maximum(case.votes, 1 - case.votes))[:62]
    assert drawn(pc, "ceiling", "vote")["y"][::2] == pytest.approx(ceiling)


def test_delta_reaches_the_ceiling_and_marks_the_fits_own(case):
    pc = pmd.plot_delta(case.draws, case.X, family="bernoulli", delta=0.02, backend="none")
    assert drawn(pc, "delta", "fit")["x"] == pytest.approx(0.02)
    assert drawn(pc, "depth", "mean")["y"][-1] == drawn(pc, "ceiling", "vote")["y"][-1]


def test_votes_shows_every_row_and_every_disagreement(case):
    pc = case.plot(pmd.plot_votes)
    assert drawn(pc, "vote", "rows")["x"] == pytest.approx(np.sort(case.votes))
    (ticks,) = of_kind(pc, 1, "yticks")
    for y, label, name in zip(ticks["ticks"], ticks["labels"], case.points, strict=True):
        against, marks = case.votes[case.depths(name) < 0.5], drawn(pc, "differs", name)
        assert set(marks["x"].round(9)) == set(against.round(9))
        assert (marks["y"] == y).all()
        assert label == f"{name}: {len(against)}"
    assert len(drawn(pc, "differs", "map")["x"])


def test_votes_names_a_few_rows_by_their_index():
    X = pd.DataFrame({"x": [1.0, -1.0]}, ["yes", "no"])
    pc = pmd.plot_votes([[1.0], [2.0], [3.0], [-9.0]], X, family="bernoulli", backend="none")
    assert of_kind(pc, 0, "yticks")[0]["labels"] == ["no", "yes"]


def test_votes_of_several_classes_are_the_closest_contest(rng):
    draws, X = rng.normal(1, 1, size=(1, 200, 2, 3)) * [1, 2, -1], rng.normal(size=(30, 2))
    eta = np.einsum("ij,djk->idk", X, draws[0])
    shares = np.array([(eta[..., a] > eta[..., b]).mean(1) for a, b in [(0, 1), (0, 2), (1, 2)]])
    pc = pmd.plot_votes(draws, X, family="categorical", backend="none")
    closest = np.maximum(shares, 1 - shares).min(axis=0)
    assert drawn(pc, "vote", "rows")["x"] == pytest.approx(np.sort(closest))


def test_many_rows_are_thinned_but_counted_whole():
    case = Case(100_000)
    against = case.votes[case.depths("map") < 0.5]
    pc = case.plot(pmd.plot_votes)
    marks = drawn(pc, "differs", "map")["x"]
    assert len(drawn(pc, "vote", "rows")["x"]) <= 4002
    assert len(marks) <= 2002 < len(against)
    assert (marks.min(), marks.max()) == pytest.approx((against.min(), against.max()))
    assert f"map: {len(against):,}" in of_kind(pc, 1, "yticks")[0]["labels"]

    curve = drawn(case.plot(pmd.plot_delta), "depth", "map")
    counts = (curve["x"][::2] * 100_000).round().astype(int)
    assert len(counts) == 1000
    assert curve["y"][::2] == pytest.approx(np.sort(case.depths("map"))[counts])

    pc = case.plot(pmd.plot_boundary)
    assert len(drawn(pc, "rows", "rows")["x"]) == 600
    assert "600 of the 100,000 rows" in of_kind(pc, 0, "title")[0]["string"]


def test_a_median_from_votes_has_depths_but_no_coefficient_draws(case):
    fit = pmd.median_from_votes(case.votes, case.X)
    mark = drawn(pmd.plot_compare(fit, backend="none"), "depth", "predicate_median")
    curve = drawn(pmd.plot_delta(fit, backend="none"), "depth", "predicate_median")
    assert mark["x"].item() == curve["y"][0] == pytest.approx(fit.depth)
    rows = drawn(pmd.plot_votes(fit, backend="none"), "vote", "rows")
    assert rows["x"] == pytest.approx(np.sort(case.votes))
    for plot in (pmd.plot_dist, pmd.plot_forest, pmd.plot_boundary):
        with pytest.raises((TypeError, ValueError), match="votes"):
            plot(fit, backend="none")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("plot_dist", {"backend": "svg"}, "backend must be"),
        ("plot_dist", {"kind": "violin"}, "kind must be"),
        ("plot_dist", {"ci_prob": 89}, "between 0 and 1"),
        ("plot_dist", {"col_wrap": 0}, "col_wrap"),
        ("plot_dist", {"var_names": "nothing"}, "must pick from"),
        ("plot_forest", {"ci_probs": (0.9, 0.5)}, "the lesser first"),
        ("plot_forest", {"ci_probs": 0.9}, "two probabilities"),
        ("plot_forest", {"ci_kind": "hpd"}, "ci_kind must be"),
        ("plot_delta", {"max_delta": 5}, "max_delta"),
        ("plot_votes", {"points": {"mean": [0, 0, 0, 0]}}, "are taken"),
    ],
)
def test_bad_options_are_refused(case, name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(pmd, name)(case.fit, **{"backend": "none", **options})


def test_values_have_no_vote(tilted):
    with pytest.raises(ValueError, match="Use plot_delta"):
        pmd.plot_votes(tilted, backend="none")


def test_sixty_densities_are_drawn_and_more_than_a_hundred_refused(rng):
    fit = pmd.median(rng.normal(size=(200, 101)), np.ones((1, 101)), family="bernoulli")
    with pytest.raises(ValueError, match="from 1 to 100 coefficients; got 101"):
        pmd.plot_dist(fit, backend="none")
    pc = pmd.plot_dist(fit, coords={"column": range(60)}, backend="none")
    assert pc.viz["dist"]["coef"].size == 60


def test_the_bag_marks_the_users_points(rng):
    draws = rng.normal(size=(60, 3))
    fit = pmd.median(draws, np.eye(3), family="gaussian")
    options = {"var_names": ["coef[2]", "coef[0]"], "backend": "none"}
    for source in (draws, fit):
        pc = pmd.plot_bag(source, points={"mine": [1, 2, 3]}, **options)
        marker = pc.get_viz("estimator", "artist", name="mine")
        assert (marker["x"], marker["y"]) == (3, 1)
    with pytest.raises(ValueError, match="are taken"):
        pmd.plot_bag(draws, points={"tukey_median": [1, 2, 3]}, **options)
    with pytest.raises(ValueError, match="Give each point a name"):
        pmd.plot_bag(draws, points={"many": draws}, **options)
    with pytest.raises(ValueError, match="median from votes has none"):
        pmd.plot_bag(pmd.median_from_votes([0.2, 0.9], np.eye(2)), backend="none")
