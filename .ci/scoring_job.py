"""Score rows with the fit that main_job.py saved, where PyMC is not installed."""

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
