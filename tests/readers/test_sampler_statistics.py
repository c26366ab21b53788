"""What a trace's statistics say: the sign of its log density, and whether it is approximate."""

import numpy as np
import pytest
import xarray as xr

import pmdepth as pmd

DIMS = ("chain", "draw")


def trace_of(draws, library=None, **statistics):
    attrs = {} if library is None else {"inference_library": library}
    posterior = xr.Dataset({"b": ((*DIMS, "column"), draws)}, attrs=attrs)
    stats = xr.Dataset({name: (DIMS, values) for name, values in statistics.items()})
    return {"posterior": posterior, "sample_stats": stats}


def summary(trace):
    return pmd.summary(trace, np.eye(3), coef="b", family="gaussian", round_to="none")


@pytest.mark.parametrize(
    ("library", "sign", "with_energy"),
    [
        (library, sign, with_energy)
        for library in ("numpyro", "blackjax", None)
        for sign in (1, -1)
        for with_energy in (True, False)
    ],
)
def test_the_best_draw_is_never_the_worst(rng, library, sign, with_energy):
    draws = rng.normal(size=(2, 300, 3))
    density = 40 - np.square(draws).sum(axis=-1) / 2
    energy = {"energy": rng.chisquare(3, (2, 300)) / 2 - density} if with_energy else {}
    table = summary(trace_of(draws, library, lp=sign * density, **energy))
    if sign < 0 and library != "numpyro" and not with_energy:
        assert "best_draw" not in table
    else:
        np.testing.assert_array_equal(table["best_draw"], draws.reshape(-1, 3)[density.argmax()])


def test_a_sign_that_cannot_be_told_gives_no_best_draw(rng):
    draws, unrelated = rng.normal(size=(2, 300, 3)), rng.normal(size=(2, 300))
    assert "best_draw" not in summary(trace_of(draws, "numpyro", lp=unrelated))
    assert "best_draw" in summary(trace_of(draws, "cmdstanpy", lp=unrelated))


@pytest.mark.parametrize("name", ["log_g", "log_q__", "lp_approx"])
def test_cmdstans_approximations_get_a_note_unless_weighted(rng, name):
    trace = trace_of(rng.normal(size=(1, 300, 3)), **{name: rng.normal(size=(1, 300))})
    options = {"coef": "b", "family": "gaussian"}
    assert "not reweighted" in pmd.median(trace, np.eye(3), **options).notes[0]
    weighted = pmd.median(trace, np.eye(3), log_weights=np.zeros(300), **options)
    assert "not reweighted" not in " ".join(weighted.notes)
