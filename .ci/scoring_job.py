"""Score rows with the fits that main_job.py saved, where PyMC is not installed."""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import pmdepth as pmd

assert "site-packages" in pmd.__file__, pmd.__file__
for library in ("pymc", "pytensor", "arviz", "arviz_base", "arviz_stats", "bambi", "formulae"):
    assert find_spec(library) is None, library
fit = pmd.load("fit.json")
print(fit)
rows, expected = json.loads(Path("scores.json").read_text())
labelled = pd.DataFrame(rows).assign(shop=["west", "north", "south"])
for X in (rows, labelled, labelled.to_dict("records")):
    np.testing.assert_allclose(fit.predict_proba(X), expected, rtol=1e-12)
print(fit.predict({"income": 2.0, "shop": "east"}, new_groups="population"))

curve, dose = pmd.load("curve.json"), np.array([0.0, 1.0, 8.0])
by_hand = float(curve.coef["top"]) / (1 + (dose / float(curve.coef["middle"])) ** 1.5)
np.testing.assert_allclose(curve.predict({"dose": dose}), by_hand, rtol=1e-12)
np.testing.assert_allclose(curve.predictive({"dose": dose})["mean"], by_hand, rtol=0.05)
