"""`plot_dist` and `plot_forest`."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import pmdepth as pmd
from tests.plots.builders import drawn, legend, of_kind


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
    (ticks,) = of_kind(pc, 0, "yticks")
    assert list(ticks["labels"]) == list(pmd.summary(case.fit).index)
    lanes = []
    for name, point in case.points.items():
        marks = drawn(pc, "estimate", name)
        assert marks["x"] == pytest.approx(point)
        assert marks["y"] == pytest.approx(ticks["ticks"], abs=0.35)
        lanes.append(marks["y"][0])
    assert (np.diff(lanes) < -0.1).all()
    twigs = drawn(pc, "twig", "posterior")["x"].reshape(4, -1, 3)
    sample = case.flat if combined else case.draws[0]
    assert twigs[2, 0, :2] == pytest.approx(np.quantile(sample[:, 2], [0.05, 0.95]))


def test_a_large_intercept_gets_an_axis_of_its_own(rng):
    fit = pmd.median(rng.normal([1, 250, -2], 0.5, (200, 3)), np.eye(3), family="gaussian")
    pc = pmd.plot_forest(fit, backend="none")
    labels = [list(of_kind(pc, at, "yticks")[0]["labels"]) for at in range(2)]
    assert labels == [["coef[0]", "coef[2]"], ["coef[1]"]]
    assert drawn(pc, "estimate", "predicate_median, axis 2")["x"] == pytest.approx(fit.vector[1])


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
    assert list(of_kind(pc, 0, "yticks")[0]["labels"]) == ["b[w]", "b[mg/dl]"]
    assert drawn(pc, "estimate", "predicate_median")["x"] == pytest.approx(fit.vector[[3, 2]])


def test_weights_move_the_density_and_the_intervals(tilted):
    wanted = stats.norm(1).interval(0.8)
    pc = pmd.plot_dist(tilted, ci_prob=0.8, backend="none")
    curve = pc.viz["dist"]["coef"].item()
    assert curve["y"] == pytest.approx(stats.norm(1).pdf(curve["x"]), abs=0.04)
    assert "weighted posterior" in legend(pc)
    pc = pmd.plot_forest(tilted, ci_probs=(0.5, 0.8), combined=False, backend="none")
    assert drawn(pc, "twig", "posterior")["x"][:2] == pytest.approx(wanted, abs=0.05)
    band = drawn(pmd.plot_boundary(tilted, ci_prob=0.8, backend="none"), "band", "posterior")
    assert band["y_bottom"] / band["x"] == pytest.approx(wanted[0], abs=0.05)
    assert band["y_top"] / band["x"] == pytest.approx(wanted[1], abs=0.05)


def test_sixty_densities_are_drawn_and_more_than_a_hundred_refused(rng):
    fit = pmd.median(rng.normal(size=(200, 101)), np.ones((1, 101)), family="bernoulli")
    with pytest.raises(ValueError, match="from 1 to 100 coefficients; got 101"):
        pmd.plot_dist(fit, backend="none")
    pc = pmd.plot_dist(fit, coords={"column": range(60)}, backend="none")
    assert pc.viz["dist"]["coef"].size == 60
