"""Every example, and the README's snippet, runs alone, does not warn, and shows what it claims.

Samplers differ between machines, so the checks allow for Monte Carlo error.
"""

import re

import pytest

import pmdepth as pmd
from tests.manual.scripts import ROOT, blocks, output_of, rows

pytestmark = pytest.mark.manual


def depths(output):
    """Return the depths of the median, the MAP and the mean, which the vote must cap."""
    median, mode, mean, vote = (
        rows(output, name)[-1][0] for name in ("predicate_median", "map", "mean", "vote")
    )
    assert vote >= median >= max(mode, mean)
    return median, mode, mean


def advi_reweighting(output, folder):
    assert "SMC" in output
    drawn, reweighted = (rows(output, name) for name in ("as_drawn", "reweighted"))
    assert reweighted[0][0] < 0.08 < drawn[0][0]  # the worst error in a vote
    assert reweighted[1][0] > max(drawn[1][0], 0.45)  # the depth under NUTS


def bambi_hierarchical(output, folder):
    assert depths(output)[0] > 0.47
    patients = re.findall(r"(fast|slow) +([\d.]+)$", output, re.M)
    assert len(patients) == 5
    assert all((label == "fast") == (float(proba) > 0.5) for label, proba in patients)


def breast_cancer(output, folder):
    median, mode, _ = depths(output)
    assert median > 0.49 and mode < 0.35
    assert f"{mode:.4f}" in output.split("Verdict")[1]
    assert (folder / "pmdepth_demo.png").read_bytes().startswith(b"\x89PNG")
    assert "beta[mean radius]" in (folder / "pmdepth_demo.html").read_text(encoding="utf-8")


def distil(output, folder):
    tables = [rows(output, x) for x in ("predicate_median", "fitted_to_vote", "vote")]
    assert len(tables[0]) == 2
    for median, ordinary, vote in zip(*tables, strict=True):
        assert vote[0] >= median[0] >= ordinary[0]
        assert median[-1] < 0.3  # the error on the test rows
    assert "|--- pc" in output


def linear_regression(output, folder):
    assert depths(output)[0] > 0.42
    predicted = re.search(r"loaded model: \[(.*)\]", output)[1].split()
    assert len(predicted) == 3
    assert all(25 < float(value) < 346 for value in predicted)  # the range of the response


def multiclass(output, folder):
    assert depths(output)[0] > 0.47
    assert sum(rows(output, "alcohol")[0]) == pytest.approx(0, abs=0.02)  # the prior sums to zero
    assert re.search(r"scikit-learn: \[.*\]", output)
    assert rows(output, "predicate_median")[0][-3] < 0.25  # the error on the test rows


def oxygen_demand(output, folder):
    median, mode, mean = depths(output)
    assert median > 0.46 and mode < 0.42 and mean < 0.055  # The mean is outside the 89% band.
    assert rows(output, "deepest_draw")[0][0] <= median
    assert (folder / "oxygen_demand.png").read_bytes().startswith(b"\x89PNG")


def sleep_study(output, folder):
    assert depths(output)[0] > 0.45
    for label in ("line[308, start]", "line[335, per_day]"):
        _, mode, mean, _, sd, *_ = rows(output, label)[0]
        assert abs(mode - mean) < 0.7 * sd
    assert rows(output, "typical[per_day]")[0][0] == pytest.approx(10.5, abs=0.5)  # lme4's slope
    assert "'spread'" in output
    assert (folder / "sleep_study.png").read_bytes().startswith(b"\x89PNG")


def survival(output, folder):
    assert depths(output)[0] > 0.42
    assert "censored" in output and "rmse" not in output
    predicted, mean, low, high = rows(output, "at 130")[0]
    assert 35_000 < predicted < 60_000  # Maximum likelihood gives 42,000 hours.
    assert low < predicted < mean < high


CHECKS = {
    check.__name__: check
    for check in (
        advi_reweighting,
        bambi_hierarchical,
        breast_cancer,
        distil,
        linear_regression,
        multiclass,
        oxygen_demand,
        sleep_study,
        survival,
    )
}


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda x: x.stem)
def test_example(path, tmp_path):
    CHECKS[path.stem](output_of(path, tmp_path), tmp_path)


def test_the_readmes_snippet_runs_as_printed(tmp_path):
    (snippet,) = blocks(ROOT / "README.md")
    (tmp_path / "snippet.py").write_text(snippet, encoding="utf-8")
    output = output_of("snippet.py", tmp_path)
    median, _, mean = depths(output)
    assert median > 0.46 and mean < 0.055
    predicted = pmd.load(tmp_path / "median.json").predict({"days": [4, 8]})
    assert output.splitlines()[-1] == str(predicted)
    assert predicted == pytest.approx([180, 214], abs=4)
