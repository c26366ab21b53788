"""Models with many group effects: their design, and all that a fit offers."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pmdepth as pmd
from pmdepth.readers.pymc.probing import Probe

GROUPS, ROWS = 700, 3_000
RNG = np.random.default_rng(0)
HOST, GUEST, X = *RNG.integers(GROUPS, size=(2, ROWS)), RNG.normal(size=ROWS)

#: The shape of the effects, and the predictor, which serves NumPy and PyTensor alike.
FORMS = {
    "intercepts": ((GROUPS,), lambda u: u[HOST]),
    "lines": ((GROUPS, 2), lambda u: u[HOST, 0] + u[HOST, 1] * X),
    "contests": ((GROUPS,), lambda u: u[HOST] - u[GUEST]),
    "three members": ((GROUPS,), lambda u: (u[HOST] + u[GUEST] + u[HOST // 2]) / 3),
    "classes": ((GROUPS, 3), lambda u: u[HOST] * X[:, None]),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_design_takes_fewer_evaluations_than_there_are_groups(form, monkeypatch):
    shape, predictor = FORMS[form]
    with pm.Model() as model:
        eta = predictor(pm.Normal("u", shape=shape))
        if form == "classes":
            pm.Categorical("y", logit_p=eta, observed=HOST % 3)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=X > 0)
    calls, at = [], Probe.at
    monkeypatch.setattr(Probe, "at", lambda *given: calls.append(1) or at(*given))
    draws = RNG.normal(size=shape) + RNG.gamma(2, 0.1, (1, 60, *shape))
    fit = pmd.median({"u": draws}, model=model)
    assert len(calls) < GROUPS / 2
    np.testing.assert_allclose(fit.linear_predictor(), predictor(fit.coef["u"].values), atol=1e-12)


def test_effects_that_every_row_uses_are_refused_past_the_limit(monkeypatch):
    monkeypatch.setattr("pmdepth.readers.pymc.probing.MAX_RANK", 100)
    monkeypatch.setattr("pmdepth.readers.pymc.probing.MAX_CELLS", 10**6)

    def median(named):
        with pm.Model() as model:
            u = pm.Normal("u", shape=GROUPS)
            pm.Normal("y", named(u - pt.mean(u))[HOST], observed=X)
        return pmd.median({"u": RNG.normal(size=(1, 60, GROUPS))}, model=model)

    with pytest.raises(ValueError, match=r"name that difference with pm\.Deterministic"):
        median(lambda effects: effects)
    assert abs(median(lambda effects: pm.Deterministic("c", effects)).vector.sum()) < 1e-6
