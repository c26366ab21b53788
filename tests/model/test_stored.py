"""Files of earlier releases give the answers that they gave, and no file gives away a row."""

import io
import json
import pickle
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import pmdepth as pmd
from tests.readers.bambi.models import TRAIN, fitted

SAVED = Path(__file__).parents[1] / "saved"
ANSWERS = json.loads((SAVED / "version_2_answers.json").read_text())
ROWS, POPULATION = pd.DataFrame(ANSWERS["rows"]), {"new_groups": "population"}


def text_of(fit, **options):
    fit.save(file := io.StringIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize("name", ["groups", "small", "no_draws"])
def test_a_file_of_version_2_gives_its_answers_before_and_after_it_is_saved_again(name):
    old, answers = pmd.load(SAVED / f"version_2_{name}.json"), ANSWERS[name]
    probability = (
        np.array(answers["predictive"])[:, 0] if name == "groups" else answers["probability"]
    )
    for model in (old, pmd.load(io.StringIO(text_of(old)))):
        assert model.predict(ROWS, **POPULATION).tolist() == answers["predict"]
        assert_allclose(model.linear_predictor(ROWS, **POPULATION), answers["linear_predictor"])
        assert_allclose(model.predict_proba(ROWS, **POPULATION)[:, 1], probability)
        assert_allclose(model.to_sklearn(**POPULATION).predict_proba(ROWS)[:, 1], probability)
        with duckdb.connect() as database:
            database.register("new", ROWS)
            assert_allclose(
                database.sql(model.to_sql("new", **POPULATION)).df()["probability"], probability
            )
        if name != "no_draws":
            assert_allclose(
                model.predictive(ROWS, **POPULATION).astype(float), answers["predictive"]
            )
            assert pmd.monitor(model, ROWS, **POPULATION).loc["unseen_group", "new"] == 1 / 3


def test_the_first_step_of_a_pickled_pipeline_gives_its_design():
    step = pickle.loads((SAVED / "pipeline_step.pkl").read_bytes())
    assert_allclose(step(ROWS).toarray(), ANSWERS["pipeline_step"])


def test_the_file_of_version_3():
    model, rows = pmd.load(SAVED / "version_3.json"), ROWS[:2]
    design = np.column_stack([np.ones(2), np.log(rows["dose"]), [0, 1], [1, 0]])
    draws = np.array([[-2, 2, 0.5, -0.5], [-1.5, 1, 0.75, -0.25], [-2.5, 2.75, 0, -1]])
    assert_allclose(model.linear_predictor(rows), design @ model.vector)
    assert_allclose(model.predict_proba(rows)[:, 1], expit(design @ draws.T).mean(axis=1), 1e-6)
    assert model.metadata == {"study": "example"}


@pytest.mark.parametrize("kind", [io.StringIO, io.BytesIO])
def test_an_open_file_holds_the_version_and_the_metadata(kind):
    metadata = {"owner": "Åse </script>", "folds": [1, 2.5, None]}
    pmd.load(SAVED / "version_1.json").save(file := kind(), metadata=metadata)
    assert json.loads(file.getvalue())["pmdepth_version"] == pmd.__version__
    loaded = pmd.load(kind(file.getvalue()))
    assert type(loaded) is pmd.LinearModel and loaded.metadata == metadata
    assert json.loads(text_of(loaded))["metadata"] == metadata


@pytest.mark.parametrize("metadata", [{1: "a"}, {"a": (1, 2)}, {"a": np.nan}, {"a": object()}, [1]])
def test_metadata_that_would_not_come_back_is_refused(metadata, tmp_path):
    with pytest.raises(TypeError, match="metadata must be a dict"):
        pmd.load(SAVED / "version_1.json").save(tmp_path / "fit.json", metadata=metadata)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "term", ["I(name == 'case 0')", "binary(name, 'case 0')", "I(name != 'case 0')"]
)
def test_a_compared_column_leaves_its_other_values_behind(term, tmp_path):
    fit = fitted(f"y ~ x + {term}", TRAIN.assign(name=[f"case {at % 6}" for at in range(48)]))[2]
    fit.to_onnx(tmp_path / "fit.onnx")
    shipped = [text_of(fit).encode(), fit.to_sql("t").encode(), pickle.dumps(fit.to_sklearn())]
    for content in (*shipped, (tmp_path / "fit.onnx").read_bytes()):
        assert b"case 0" in content and b"case 4" not in content


@pytest.mark.parametrize("formula", ["y ~ x + (0 + x|own)", "y ~ x + x:own", "y ~ z + rare"])
def test_no_statistic_gives_away_the_value_of_a_rare_row(formula):
    first = np.arange(48) == 0
    rows = TRAIN.assign(own=np.where(first, "alone", TRAIN["b"]), rare=first * TRAIN["x"])
    means = np.array(json.loads(text_of(fitted(formula, rows)[2]))["profile"]["means"], float)
    sums = 48 * np.append(means[np.isfinite(means)], 0)
    # A total, less any two of its parts, is what is left for the rest.
    remainders = sums[:, None, None] - sums[:, None] - sums
    assert len(sums) > 2 and not np.isclose(abs(remainders), TRAIN["x"].iloc[0], rtol=1e-9).any()
