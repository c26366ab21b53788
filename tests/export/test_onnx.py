"""What is particular to the ONNX model."""

import onnx
import pytest

from pmdepth.model.expressions import Factor, Input, apply
from tests.export.builders import OF_THE_MEDIAN, ONE, X, grid, model_of
from tests.export.engines import OnnxRuntime, check


def test_identifiers_beyond_int64_come_as_text():
    model = model_of((ONE, Factor("g", "g", (2**63 + 1, 2**63 + 2), True)))
    rows = grid(g=[str(2**63 + at) for at in (1, 2, 3)])
    assert check(OnnxRuntime(), model, rows, new_groups="population")["prediction"].nunique() == 3


def test_no_cosine_is_used_since_older_runtimes_lack_it(tmp_path):
    model_of(*(apply(f, X) for f in ("cos", "tan", "arccos"))).to_onnx(tmp_path / "fit.onnx")
    operators = {node.op_type for node in onnx.load(tmp_path / "fit.onnx").graph.node}
    assert "Sin" in operators and "Cos" not in operators


def test_a_name_that_an_output_has_is_refused_and_no_file_is_left(tmp_path):
    with pytest.raises(ValueError, match="cannot be called 'prediction'"):
        model_of(Input("prediction")).to_onnx(tmp_path / "fit.onnx")
    assert not list(tmp_path.iterdir())


def test_past_the_limit_of_size_the_suggested_outputs_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("pmdepth.export.onnx.MOST_ONNX_NUMBERS", 100)
    model = model_of(X, ONE, n_draws=60)
    with pytest.raises(ValueError, match=r'outputs=\["linear_predictor", "prediction"\]'):
        model.to_onnx(tmp_path / "fit.onnx")
    model.to_onnx(tmp_path / "fit.onnx", outputs=OF_THE_MEDIAN)
