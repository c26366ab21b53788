"""Files of earlier releases give the answers that they gave, and no file gives away a row."""

import io
import json
import pickle
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import pmdepth as pmd
from tests.problems import prior_trace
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


def test_the_curve_of_version_4():
    model = pmd.load(SAVED / "version_4.json")
    rows = {"dose": np.array([0, 3.0, 6]), "clinic": ["north", "south", "north"]}

    def curve(top, middle):
        return top / (1 + (np.array(middle)[[0, 1, 0]] / rows["dose"].clip(1e-99)) ** 2)

    each = [curve(4, [2, 3]), curve(5, [1.5, 2.5]), curve(7, [2.5, 4])]
    assert_allclose(
        model.predict(rows), curve(*(model.coef[x].values for x in ("top", "middle"))), atol=1e-12
    )
    assert_allclose(model.predictive(rows, 0.3)["mean"], np.mean(each, axis=0), atol=1e-12)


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


@pytest.mark.parametrize(
    "terms",
    [
        "x + (0 + x|own)",
        "x + x:own",
        "z + rare",
        "x + x:flag",
        "x + np.minimum(x, 8)",
        "x + I(x * flag)",
    ],
)
def test_no_statistic_gives_away_the_value_of_a_rare_row(terms):
    first = np.arange(48) == 0
    x = np.where(first, 9.137, TRAIN["x"])
    rows = TRAIN.assign(x=x, own=np.where(first, "alone", "rest"), rare=first * x, flag=1.0 - first)
    fit = fitted(f"y ~ {terms}", rows)[2]
    profile = json.loads(text_of(fit))["profile"]
    means = [x["mean"][0] / fit.vector[at] for x in profile["parts"] for at in x["columns"]]
    sums = 48 * np.array([0, *means, *(x for x in profile["means"] if x is not None)])
    # A total, less any two of its parts, is what is left for the rest.
    remainders = abs(sums[:, None, None] - sums[:, None] - sums)[..., None]
    assert len(sums) > 3 and not np.isclose(remainders, [9.137, 1.137], rtol=1e-6).any()
    parts = fit.explain().drop(columns="baseline")
    assert (abs(parts.mean()) < abs(parts).max() / 4).all()


def test_the_effects_of_single_rows_are_saved_without_their_labels():
    with pm.Model(coords={"case": [f"patient-{at}" for at in range(48)]}) as model:
        eta = pm.Normal("b") * pm.Data("x", TRAIN["x"], dims="case") + pm.Normal("e", dims="case")
        pm.Normal("y", eta, observed=TRAIN["y"], dims="case")
    fit = pmd.median(prior_trace(model), model=model)
    assert "patient-" not in text_of(fit) and b"patient-" not in pickle.dumps(fit.to_sklearn())
    loaded, rows = pmd.load(io.StringIO(text_of(fit))), TRAIN[["x"]]
    assert_allclose(loaded.predict(rows, **POPULATION), fit.predict(rows, **POPULATION))
    assert not pmd.monitor(loaded, rows, **POPULATION).attrs["alert"]
    total, each = (loaded.predictive(0 * rows, total=x, **POPULATION) for x in (True, False))
    widths = [(x["eti89_ub"] - x["eti89_lb"]).sum() for x in (total, each)]
    assert widths[0] < widths[1] / 2, "each row has an effect of its own"
