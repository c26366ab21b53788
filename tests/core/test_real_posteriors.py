"""Published depths, and the median's quality on rows that it has not seen."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import pmdepth as pmd

CASES = {
    "wells": (0.5025, 0.4940, 0.4930),
    "cancer": (0.5205, 0.5205, 0.3995),
    "cancer_separated": (0.5035, 0.5035, 0.3890),
}


def load(shared, name):
    with np.load(shared / "cases" / f"{name}.npz") as case:
        return {key: value.astype(float) for key, value in case.items()}


@pytest.mark.parametrize("name", CASES)
def test_cases(shared, name):
    case = load(shared, name)
    fit = pmd.median(case["draws"], case["X"], family="bernoulli", map_point=case["map"])
    table = pmd.compare(fit, case["X_test"], case["y_test"])
    depths = table.loc[["predicate_median", "mean", "map"], "depth"]
    np.testing.assert_allclose(depths, CASES[name], atol=6e-5)
    assert fit.depth == depths.iloc[0]

    vote = case["test_votes"] > 0.5
    by_mean = case["X_test"] @ case["draws"].mean(axis=(0, 1)) > 0
    assert (fit.predict(case["X_test"]) != vote).sum() <= (by_mean != vote).sum() + 1
    loss = metrics.log_loss(case["y_test"], fit.predict_proba(case["X_test"]))
    assert loss == pytest.approx(table.loc["posterior", "log_loss"], abs=0.002)


@pytest.mark.filterwarnings("ignore:Chain 0 votes differently")
@pytest.mark.slow
def test_a_stuck_chain_flips_few_new_rows(shared, rng):
    flips = []
    for name in CASES:
        case = load(shared, name)

        def decide(draws, case=case):
            fit = pmd.median(draws, case["X"], family="bernoulli")
            points = [fit.vector, np.median(draws, axis=(0, 1)), draws.mean(axis=(0, 1))]
            return np.array(points) @ case["X_test"].T > 0

        clean, sd = decide(case["draws"]), case["draws"].std(axis=(0, 1))
        for direction in rng.normal(size=(20, len(sd))):
            stuck = case["draws"].copy()
            stuck[0] += 50 * sd * direction / np.linalg.norm(direction)
            flips.append((decide(stuck) != clean).mean(axis=1))
    ours, marginal, mean = np.mean(flips, axis=0)
    assert ours < marginal
    assert ours < mean / 4


@pytest.mark.parametrize(
    ("name", "best", "of_mean"),
    [("kidiq-kidscore_interaction", 0.4950, 0.4915), ("sblrc-blr", 0.4922, 0.4894)],
)
def test_reference_regressions(shared, name, best, of_mean):
    stem = shared / "traces" / "posteriordb" / name
    X = pd.read_csv(f"{stem}.design.csv.gz").drop(columns="y")
    draws = pd.read_csv(f"{stem}.draws.csv.gz").filter(like="beta").to_numpy()
    table = pmd.compare(draws.reshape(10, 1000, -1), X, family="gaussian")
    assert table.loc[["predicate_median", "mean"], "depth"].tolist() == [best, of_mean]


def test_cmdstan_logistic(shared):
    folder = shared / "traces" / "cmdstan"
    chains = [pd.read_csv(folder / f"logistic_output_{at}.csv", comment="#") for at in range(1, 5)]
    draws = np.array([chain.filter(like="beta") for chain in chains])
    X = pd.read_csv(folder / "logistic_design.csv")[["x1", "x2"]]
    table = pmd.compare(draws, X, family="bernoulli")
    assert table.loc[["predicate_median", "mean"], "depth"].tolist() == [0.53, 0.53]
