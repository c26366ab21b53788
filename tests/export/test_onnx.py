"""The ONNX model, run in ONNX Runtime, gives Python's numbers."""

from dataclasses import replace

import arviz_base
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import pmdepth as pmd
from pmdepth.model.expressions import FUNCTIONS, Apply, Constant, Factor, Input, Lookup, apply
from pmdepth.model.registry import FAMILIES
from pmdepth.model.terms import Term, Terms
from tests.model.term_models import fitted, raw_rows, reloaded


def run(fit, rows, folder, **options):
    fit.to_onnx(folder / "fit.onnx", **options)
    session = onnxruntime.InferenceSession(folder / "fit.onnx")
    feed = {
        x.name: rows[x.name].to_numpy(float if x.type == "tensor(double)" else object)
        for x in session.get_inputs()
    }
    return dict(zip((x.name for x in session.get_outputs()), session.run(None, feed), strict=True))


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("new_groups", ["error", "population"])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bernoulli", {"threshold": 0.3}),
        ("bernoulli", {"classes": ["no", "sí"], "link": "probit"}),
        ("categorical", {"classes": list("zab")}),
        ("poisson", {}),
    ],
)
def test_raw_rows_good_and_bad(rng, tmp_path, family, options, new_groups):
    rows = raw_rows(rng).astype({"weeks": float}).reset_index(drop=True)
    fit = reloaded(fitted(rng, rows, family, **options)[0], tmp_path)
    rows.loc[1, "dose"], rows.loc[2, "site"], rows.loc[3, "arm"] = np.nan, "new", 7
    rows.loc[4, "weeks"], rows.loc[5, "site"], rows.loc[6, "dose"] = 0, "", np.inf
    found = run(fit, rows, tmp_path, new_groups=new_groups, predictive=True)
    rows.loc[5, "site"], lenient = None, {"new_groups": new_groups, "errors": "coerce"}
    close(found["linear_predictor"], fit.linear_predictor(rows, **lenient))
    labels, table = fit.predict(rows, **lenient), fit.predictive(rows, **lenient)
    if labels.dtype == object:
        assert found["prediction"].tolist() == [label or "" for label in labels]
    else:
        close(found["prediction"], labels)
    if family == "bernoulli":
        close(found["probability"], fit.predict_proba(rows, **lenient)[:, 1])
    mean = table.xs("mean", axis=1, level=1) if family == "categorical" else table["mean"]
    close(found["predictive_mean"], mean)


@pytest.mark.parametrize("link", FAMILIES["ordinal"].links)
@pytest.mark.parametrize("cuts", [[0.3], [-1, 0, 1.5]])
def test_ordered_classes_and_extreme_predictors(rng, tmp_path, link, cuts):
    posterior = {
        "b": rng.normal(1, 0.1, (1, 80, 1)),
        "c": rng.normal(cuts, 0.1, (1, 80, len(cuts))),
    }
    rows = pd.DataFrame({"x": [*np.linspace(-6, 6, 40), -1e4, 1e4]})
    named = {"coef": "b", "cutpoints": "c", "family": "ordinal", "link": link}
    fit = pmd.median(arviz_base.from_dict({"posterior": posterior}), rows, **named)
    found, table = run(fit, rows, tmp_path, predictive=True), fit.predictive(rows)
    close(found["prediction"], fit.predict(rows))
    close(
        found["predictive_mean"], table.xs("mean", axis=1, level=1) if cuts[1:] else table["mean"]
    )
    if not cuts[1:]:
        close(found["probability"], fit.predict_proba(rows)[:, 1])


def with_term(term):
    fit = pmd.median([[0.3], [0.7], [1.1]], [[1.0]], family="gaussian")
    vars(fit._problem.data)["translation"] = Terms((term,), (Constant(0.0),), 1), None
    return fit


def test_a_choice_does_not_hide_a_missing_label(tmp_path):
    is_a = Lookup(Factor("g", "g", ("a",)), np.array([1.0]), otherwise=0.0)
    fit = with_term(Term("choice", apply("where", is_a, 2.0, 3.0), np.array(0)))
    found = run(fit, pd.DataFrame({"g": ["a", "z", ""]}), tmp_path)["prediction"]
    close(found, np.array([2, 3, np.nan]) * fit.vector)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_function(tmp_path, function):
    values = [-40.5, -2.5, -1, -0.3, -1e-9, 0, 1e-7, 0.5, 1, 1.7, 3, 1e3, np.nan]
    rows = pd.MultiIndex.from_product([values] * 2, names=["x", "y"]).to_frame(index=False)
    arguments = (Input("x"), Input("y"), Constant(0.1))[: FUNCTIONS[function].arity or 3]
    fit = with_term(Term("f", Apply(function, arguments), np.array(0)))
    close(run(fit, rows, tmp_path)["prediction"], fit.predict(rows, errors="coerce"))


def test_an_index_may_be_a_code_or_a_label_or_an_expression(tmp_path):
    factor = Factor("g", "g", (0, 1), True, ("a", "b"))
    term = Term("g", Constant(1.0), np.zeros(2, int), (factor,), np.array([1.0, 2.0]))
    found = run(with_term(term), pd.DataFrame({"g": ["b", "0", "1", "c"]}), tmp_path)
    assert found["prediction"] == pytest.approx([1.4, 0.7, 1.4, np.nan], nan_ok=True)
    shifted = replace(factor, source=apply("subtract", Input("g"), 1), labels=())
    found = run(
        with_term(replace(term, factors=(shifted,))), pd.DataFrame({"g": [2, 1, 0]}), tmp_path
    )
    assert found["prediction"] == pytest.approx([1.4, 0.7, np.nan], nan_ok=True)


def test_a_name_that_an_output_has_is_refused_and_no_file_is_left(rng, tmp_path):
    fit = pmd.median(rng.normal(size=(9, 1)), pd.DataFrame({"prediction": [1.0]}), family="t")
    with pytest.raises(ValueError, match="cannot be called 'prediction'"):
        fit.to_onnx(tmp_path / "fit.onnx")
    assert not list(tmp_path.iterdir())
