"""What each plot takes, and what it refuses."""

import numpy as np
import pytest

import pmdepth as pmd
from tests.plots.builders import drawn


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
