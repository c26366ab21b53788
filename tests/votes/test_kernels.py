"""Kernel rules: the search among them, and their pickles."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import pmdepth as pmd
from pmdepth.votes import linear
from tests.votes.builders import both, brute_force, curved, vote_problems


@given(vote_problems(2, 8))
@pytest.mark.slow
def test_a_polynomial_kernel_equals_its_features(problem):
    shares, X, aside = problem
    features = np.column_stack([np.ones(len(X)), (X[:, None] * X[..., None]).reshape(len(X), -1)])
    options = {"hypotheses": "kernel", "kernel": lambda left, right: (left @ right.T) ** 2}
    fit = pmd.median_from_votes(shares[:, 1], X, delta=aside / len(X), **options)
    assert fit.depth == pytest.approx(brute_force(shares, features, aside))


def test_the_gaussian_kernel_follows_a_curved_vote_on_new_rows(rng):
    (votes, X), (new_votes, new) = curved(rng, 300), curved(rng, 1000)
    fit = pickle.loads(pickle.dumps(pmd.median_from_votes(votes, X, hypotheses="kernel")))
    assert fit.exact and fit.depth == pytest.approx(both(votes).max(axis=1).min())
    assert np.mean(fit.predict(new) != (new_votes > 0.5)) < 0.02


@pytest.mark.parametrize("classes", [[False, True], ["a", "b'", "c"]])
def test_a_gaussian_rule_is_saved(rng, tmp_path, classes):
    X, new = (
        pd.DataFrame(rng.normal(size=(n, 2)), columns=["u", "v"]).assign(one=1.0) for n in (30, 300)
    )
    shares = rng.dirichlet(np.ones(len(classes)), len(X))
    fit = pmd.median_from_votes(shares, X, hypotheses="kernel", classes=classes, delta=0.1)
    fit.save(path := tmp_path / "rule.json")
    loaded, expected = pmd.load(path), fit.predict(new)
    assert json.loads(path.read_text())["version"] == 4 and set(expected) == set(classes)
    assert (loaded.depth, loaded.delta, loaded.exact) == (fit.depth, 0.1, fit.exact)
    assert loaded.classes.tolist() == classes
    for rows in (new, new.iloc[:, ::-1], new.to_numpy(), new.to_dict("records")):
        np.testing.assert_array_equal(loaded.predict(rows), expected, strict=True)
    path.write_text(path.read_text().replace('"exact": ', '"exact": 2, "was": '))
    with pytest.raises(ValueError, match="checksum"):
        pmd.load(path)


def test_a_users_kernel_is_not_saved(tmp_path):
    options = {"hypotheses": "kernel", "kernel": lambda left, right: left @ right.T}
    fit = pmd.median_from_votes([0.1, 0.9], [-1.0, 1.0], **options)
    with pytest.raises(ValueError, match="holds no code"):
        fit.save(tmp_path / "rule.json")
    assert not list(tmp_path.iterdir())


def test_a_kernel_cut_short_proves_nothing(rng, monkeypatch):
    monkeypatch.setattr(linear, "MAX_LANDMARKS", 3)
    fit = pmd.median_from_votes(rng.random(40), rng.normal(size=(40, 2)), hypotheses="kernel")
    assert not fit.exact and "on 3 of the rows" in fit.notes[0]


@pytest.mark.slow
def test_kernel_rules_pickled_by_each_release_load_in_a_fresh_process():
    saved = Path(__file__).parents[1] / "saved"
    expected = json.loads((saved / "kernel_rule_predictions.json").read_text())
    code = (
        "import json, pickle, sys\n"
        f"rows = {expected['rows']}\n"
        "rules = [pickle.load(open(path, 'rb')) for path in sys.argv[1:]]\n"
        "print(json.dumps([rule.predict(rows).tolist() for rule in rules]))"
    )
    names = ("default", "rbf", "gaussian", "laplacian", "loaded")
    paths = [saved / f"kernel_rule_{name}.pkl" for name in names]
    printed = subprocess.check_output([sys.executable, "-c", code, *paths], text=True)
    assert json.loads(printed) == [expected[name] for name in names]
    loaded = pmd.load(saved / "version_2_kernel.json")
    assert loaded.predict(expected["rows"]).tolist() == expected["loaded"]
