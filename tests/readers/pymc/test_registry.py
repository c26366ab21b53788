"""A new likelihood needs only an entry in the registry."""

import numpy as np
import pymc as pm

import pmdepth as pmd
from pmdepth.model.registry import FAMILIES, Definition
from tests.problems import prior_trace
from tests.readers.pymc.models import NEW, TRAIN, Y, normal


def test_a_registered_family_is_read_from_pymc_saved_and_loaded(monkeypatch, tmp_path):
    with pm.Model() as model:
        eta = normal("a") + normal("b") * pm.Data("x", TRAIN["x"])
        pm.Moyal("y", eta, 0.5, observed=Y + 1)
    trace, new = prior_trace(model), {"x": NEW["x"]}
    assert pmd.median(trace, model=model).family == "generic"

    entry = Definition("number", ("log",), "moyal", lambda mu, sigma: pm.math.exp(mu))
    monkeypatch.setitem(FAMILIES, "moyal", entry)
    fit = pmd.median(trace, model=model)
    assert (fit.family, fit.link) == ("moyal", "log")
    expected = np.exp(fit.coef["a"].item() + fit.coef["b"].item() * NEW["x"])
    np.testing.assert_allclose(fit.predict(new), expected)
    fit.save(tmp_path / "fit.json")
    np.testing.assert_allclose(pmd.load(tmp_path / "fit.json").predict(fit.design(new)), expected)
