"""A median from votes in the tables, the plots and the saved file."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import pmdepth as pmd
from pmdepth.diagnostics.depth import RowDepths


def sample(rng, rows):
    X = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["age", "<dose>"])
    votes = ndtr(2 * X["age"] + X["<dose>"] ** 2 - 1).to_numpy()
    return votes, X, (rng.random(rows) < votes).astype(int)


def test_every_cell_of_compare(rng):
    (votes, X, y), (test_votes, X_test, y_test) = sample(rng, 120), sample(rng, 80)
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    fit = pmd.median_from_votes(votes, X, hypotheses=tree, delta=0.05, y=y)
    points = {"old": lambda X: X["age"] > 0}
    table = pmd.compare(fit, X_test, y_test, points, votes_test=test_votes)

    said = {"predicate_median": (fit.predict(), fit.predict(X_test))}
    for name, target in {"fitted_to_vote": votes > 0.5, "fitted_to_labels": y}.items():
        said[name] = tree.fit(X, target).predict(X), tree.predict(X_test)
    said |= {"old": (X["age"] > 0, X_test["age"] > 0), "vote": (votes > 0.5, test_votes > 0.5)}
    assert list(table.index) == list(said)
    for name, (own, new) in said.items():
        expected = {}
        for end, shares, labels in (("", votes, own), ("_test", test_votes, new)):
            against = labels != (shares > 0.5)
            expected |= {
                f"depth{end}": np.sort(np.where(labels, shares, 1 - shares))[len(shares) // 20],
                f"differs{end}": against.sum(),
                f"excess_risk{end}": np.mean(against * np.abs(2 * shares - 1)),
            }
        expected["error"] = np.mean(new != y_test)
        assert table.loc[name].to_dict() == pytest.approx(expected)
    assert fit.excess_risk == table["excess_risk"].iloc[0]
    assert fit.approximation_error == table["excess_risk"].iloc[:3].min()
    assert f"is at most {fit.approximation_error:.4f}" in " ".join(table.attrs["notes"])
    assert pmd.compare(fit).loc["vote", "error"] == pytest.approx(np.mean((votes > 0.5) != y))


def cuts(places):
    return {f"{x:g}": lambda X, x=x: X[:, 0] > x for x in places}


def test_what_a_finite_class_costs_is_exact():
    # Cutting at 0 contradicts one nearly unanimous row; at 4, three less lopsided ones.
    votes = [0.05, 0.8, 0.8, 0.8]
    fit = pmd.median_from_votes(votes, [1, 2, 3, 4], hypotheses=cuts([0, 4]))
    assert fit.depth == 0.2
    assert (fit.excess_risk, fit.approximation_error) == pytest.approx((3 * 0.6 / 4, 0.9 / 4))


def test_the_finite_class_bounds_are_given_only_where_they_hold(rng):
    X, X_test = rng.random((30, 1)), rng.random((100, 1))
    fit = pmd.median_from_votes(X[:, 0], X, hypotheses=cuts(np.arange(10) / 10), y=X[:, 0] > 0.3)
    assert "risk_bound" not in pmd.compare(fit).attrs
    table = pmd.compare(fit, X_test, X_test[:, 0] > 0.7)
    assert table.loc["erm_test", "error"] == 0 < table.loc["erm", "error"]
    assert table.attrs["expected_risk_bound"] == pytest.approx((1 + np.log(10)) / 100)
    assert 10 * np.exp(-100 * table.attrs["risk_bound"]) == pytest.approx(0.05)
    noisy = pmd.compare(fit, X_test, rng.integers(2, size=100))
    assert "risk_bound" not in noisy.attrs and "Every member errs" in " ".join(noisy.attrs["notes"])


def test_depth_of_coefficients_and_models(rng):
    votes, X, _ = sample(rng, 40)
    fit = pmd.median_from_votes(votes, X, intercept=True, delta=0.1)
    by_hand = np.where(X["age"] > 1, votes, 1 - votes)
    for point in ([-1, 1, 0], {"intercept": -1, "coef": [1, 0]}, lambda X: X["age"] > 1):
        np.testing.assert_allclose(pmd.depth(fit, point=point, pointwise=True), by_hand, atol=1e-13)
    assert pmd.depth(fit) == pmd.depth(fit, point=fit) == fit.depth
    assert pmd.depth(fit, delta=0) < fit.depth
    with pytest.raises(ValueError, match="votes_test"):
        pmd.depth(fit, X=X)


@pytest.mark.parametrize("classes", [["no", "yes"], ["a", "b", "c"]])
@pytest.mark.parametrize("named", [True, False])
def test_a_linear_rule_is_saved(rng, tmp_path, classes, named):
    X, new = (sample(rng, rows)[1] for rows in (40, 200))
    X, new = (X, new) if named else (X.to_numpy(), new.to_numpy())
    shares = softmax(3 * np.asarray(X) @ rng.normal(size=(2, len(classes))), axis=1)
    fit = pmd.median_from_votes(shares, X, intercept=True, classes=classes, delta=0.1)
    fit.save(tmp_path / "rule.json")
    loaded = pmd.load(tmp_path / "rule.json")
    assert (loaded.depth, loaded.delta, loaded.exact) == (fit.depth, 0.1, fit.exact)
    assert loaded.coef.identical(fit.coef)
    np.testing.assert_array_equal(loaded.predict(new), fit.predict(new))
    assert np.abs(loaded.predict_proba(X) - shares).mean() < 0.03
    scores = fit.coef["intercept"].values + np.asarray(new) @ fit.coef["coef"].values
    decided = scores.argmax(axis=1) if len(classes) > 2 else (scores > 0).astype(int)
    np.testing.assert_array_equal(fit.classes[decided], fit.predict(new))
    assert "<dose>" not in fit._repr_html_()


def test_what_needs_coefficients_refuses_with_the_reason(rng, tmp_path):
    votes, X, y = sample(rng, 30)
    fit = pmd.median_from_votes(votes, X, hypotheses=DecisionTreeClassifier(max_depth=1))
    with pytest.raises(ValueError, match="pickle"):
        fit.save(tmp_path / "tree.json")
    assert not hasattr(fit, "coef") and not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="a median from votes has none"):
        pmd.summary(fit)
    with pytest.raises(ValueError, match="Pass those too"):
        pmd.compare(fit, None, y)
    with pytest.raises(ValueError, match="are taken"):
        pmd.compare(fit, points={"vote": fit})
    with pytest.raises(TypeError, match="finished fit"):
        pmd.contested(fit, delta=0.1)
    with pytest.raises(ValueError, match="votes_test"):
        pmd.contested(fit, X)


def test_contested_lists_the_split_rows_and_those_against_the_vote(rng):
    votes, X, _ = sample(rng, 60)
    fit = pmd.median_from_votes(votes, X.set_axis(X.index + 100), intercept=True, delta=0.1)
    table = pmd.contested(fit, points={"old": lambda X: X["age"] > 0}, majority=0.8)
    shares = pd.Series(np.where(fit.predict(), votes, 1 - votes), X.index + 100)
    split, against = np.maximum(votes, 1 - votes) < 0.8, (X["age"] > 0) != (votes > 0.5)
    assert set(table.index[table["contested"]]) == set(shares.index[split])
    assert set(shares.index[against]) <= set(table.index) < set(shares.index)
    assert set(table.index[table["set_aside"]]) == set(shares.nsmallest(6).index)
    assert table["predicate_median"].tolist() == pytest.approx(sorted(shares[table.index]))
    assert table["predicted"].tolist() == fit.predict(X.loc[table.index - 100]).tolist()
    assert len(pmd.contested(fit, max_rows=2)) == 2


def test_following_a_plurality_contradicts_nobody():
    shares = [[0.4, 0.3, 0.3], [0.3, 0.4, 0.3]]
    fit = pmd.median_from_votes(shares, [0, 1], intercept=True)
    counted = RowDepths.of(fit, {"first": lambda X: [0, 0]}, {"X": None}).counted
    assert counted.differs[[0, -1]].tolist() == [[False, False], [False, True]]


def test_the_plots_get_the_votes_and_the_rows_that_differ(rng):
    votes, X, _ = sample(rng, 40)
    fit = pmd.median_from_votes(votes, X, intercept=True, delta=0.1)
    names, counted, index, delta, _ = RowDepths.of(fit, None, {"X": None})
    assert (names, delta) == (["predicate_median", "fitted_to_vote"], 0.1) and index.equals(X.index)
    np.testing.assert_allclose(counted.votes[:, 0], votes, atol=1e-13)
    np.testing.assert_array_equal(counted.differs[0], fit.predict() != (votes > 0.5))


@pytest.mark.parametrize("function", [pmd.compare, pmd.depth])
def test_late_arguments_are_refused_by_their_own_name(function):
    with pytest.raises(TypeError, match="'threshold' cannot be given with a finished fit"):
        function(pmd.median_from_votes([0.2, 0.9], np.eye(2)), threshold=0.3)


@pytest.mark.parametrize("delta", [0, 0.5])
def test_the_table_says_when_rows_are_set_aside(delta):
    table = pmd.compare(pmd.median_from_votes([0.2, 0.9], np.eye(2), delta=delta))
    assert ("own worst row." in repr(table)) == bool(delta)


def test_binomial_counts_are_fitted_as_their_single_trials(rng):
    votes, X, _ = sample(rng, 60)
    trials = rng.integers(1, 9, 60)
    successes = rng.binomial(trials, ndtr(X["age"] - X["<dose>"] + 0.5))
    fit = pmd.median_from_votes(votes, X, intercept=True, y=np.column_stack([successes, trials]))
    rows = np.tile(np.arange(60), 2)
    expected = LogisticRegression(C=10, tol=1e-10).fit(
        (X / X.std(ddof=0)).iloc[rows],
        np.repeat([1, 0], 60),
        np.append(successes, trials - successes),
    )
    found = fit._candidates["fitted_to_labels"].model.vector
    assert found[1:] * X.std(ddof=0).values == pytest.approx(expected.coef_[0], rel=0.01)


@pytest.mark.parametrize("highest", [2, 6])
@pytest.mark.parametrize("dtype", [int, float])
def test_counts_on_test_rows_get_the_fits_threshold(rng, highest, dtype):
    X = rng.normal(size=(30, 1))
    counts = rng.poisson(np.exp(1 + X[:, 0]), size=(50, 30)).astype(dtype)
    fit = pmd.median_from_votes(counts, X, threshold=2.5, intercept=True)
    of_counts, of_labels = (
        pmd.compare(fit, X, votes_test=x)["excess_risk_test"]
        for x in (counts.clip(max=highest), (counts.clip(max=highest) > 2.5).mean(axis=0))
    )
    assert of_counts.tolist() == pytest.approx(of_labels.tolist())
    with pytest.raises(ValueError, match="could be labels"):
        pmd.compare(fit, X, votes_test=(counts > 2.5).astype(dtype))


def test_a_loaded_kernel_rule_is_not_taken_for_draws(rng, tmp_path):
    votes, X, _ = sample(rng, 30)
    pmd.median_from_votes(votes, X, hypotheses="kernel").save(tmp_path / "rule.json")
    with pytest.raises(ValueError, match="a median from votes has none"):
        pmd.summary(pmd.load(tmp_path / "rule.json"))


@pytest.mark.parametrize("kind", ["linear", "kernel", "tree", "finite"])
def test_each_ordinary_fit_is_a_rule_with_its_own_depth(rng, tmp_path, kind):
    (votes, X, y), (_, X_test, y_test) = sample(rng, 100), sample(rng, 60)
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    cuts = [lambda X, at=at: X["age"] > at for at in np.linspace(-2, 2, 21)]
    hypotheses = {"tree": tree, "finite": cuts}.get(kind, kind)
    fit = pmd.median_from_votes(votes, X, hypotheses=hypotheses, delta=0.05, y=y)
    table = pmd.compare(fit, X_test, y_test)
    for name in ("fitted_to_vote", "erm" if kind == "finite" else "fitted_to_labels"):
        rule = fit.estimator(name)
        shares = np.where(rule.predict(X), votes, 1 - votes)
        for depth in (rule.depth, pmd.depth(rule), table.loc[name, "depth"]):
            assert depth == pytest.approx(np.sort(shares)[5])
        assert shares[list(rule.set_aside)] == pytest.approx(np.sort(shares)[:5])
        assert np.mean(rule.predict(X_test) != y_test) == pytest.approx(table.loc[name, "error"])
        assert rule.estimator("predicate_median") is fit and "Predicate median" not in repr(rule)
        assert pmd.compare(rule, X_test, y_test).equals(table)
        assert pmd.contested(rule).equals(pmd.contested(fit))
        if kind in ("linear", "kernel"):
            rule.save(tmp_path / "rule.json")
            loaded = pmd.load(tmp_path / "rule.json")
            assert np.array_equal(loaded.predict(X_test), rule.predict(X_test))
            assert loaded.depth == rule.depth and name in " ".join(loaded.notes)
    with pytest.raises(ValueError, match="fitted_to_vote"):
        fit.estimator("vote")
