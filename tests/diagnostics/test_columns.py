"""The registry of columns."""

import pandas as pd
import pytest

import pmdepth as pmd
from pmdepth.diagnostics import scores
from pmdepth.diagnostics.table import COLUMNS
from tests.problems import logistic


def test_a_column_missing_from_the_registry_is_refused_not_dropped(rng, monkeypatch):
    draws, X, y = logistic(rng)
    monkeypatch.setattr(scores, "posterior_scores", lambda *_: {"brier": 0.1})
    with pytest.raises(ValueError, match="brier"):
        pmd.compare(draws, X, y, family="bernoulli")
    monkeypatch.setitem(COLUMNS, "brier", COLUMNS["error"])
    assert pmd.compare(draws, X, y, family="bernoulli").loc["posterior", "brier"] == 0.1


def test_every_registered_column_is_in_some_comparison(rng):
    draws, X, y = logistic(rng)
    fit = pmd.median(draws, X, family="bernoulli", y=y)
    values = pmd.median(draws, X[:9], family="gaussian", y=y[:9], delta=0.2)
    classes = pmd.median(rng.normal(size=(30, 1, 3)), X[:5, :1], family="categorical")
    votes = pmd.median_from_votes([0.1, 0.9], [-1, 1])
    tables = [
        *map(pmd.compare, (values, classes)),
        pmd.compare(fit, X, y),
        pmd.compare(votes, [-2, 2], votes_test=[0.2, 0.7]),
    ]
    assert set(COLUMNS) == {name for table in tables for name in table}


def test_a_point_named_like_a_column_is_shown_as_a_point():
    draws, X = [[1.0], [2.0], [-1.0]], pd.DataFrame([[1.0]])
    table = pmd.contested(draws, X, family="bernoulli", points={"differs": [-1.0]})
    assert "0.3333" in repr(table)
