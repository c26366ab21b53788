"""Long calls show a bar, and the longest are announced."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import MagicMock

import numpy as np
import pytest
from rich.console import Console

import pmdepth as pmd
from pmdepth import progress
from pmdepth.core.blocks import in_threads
from pmdepth.fit import median
from pmdepth.fit.linear import LinearProblem
from pmdepth.fit.options import read_problem
from tests.problems import logistic


def test_a_bar_appears_though_nothing_is_reported(monkeypatch):
    drawn = threading.Event()
    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    monkeypatch.setattr(progress, "_bar", lambda: drawn.set() or nullcontext(MagicMock()))
    with progress.progress("Work", True):
        assert drawn.wait(30)


def test_the_clock_runs_on_after_a_pass_has_filled_the_bar():
    bar, now, seen = progress._bar(), [0], []
    bar.get_time = lambda: now[0]
    bar.update(bar.add_task("Work", total=1), completed=1)
    for now[0] in (10, 70):
        console = Console(file=io.StringIO())
        console.print(bar.get_renderable())
        seen.append(console.file.getvalue().split()[-1])
    assert seen == ["0:11", "1:11"]


@pytest.fixture
def bars(monkeypatch):
    """The bars that are drawn, when every call is taken for a long one from its start."""
    drawn, start = [], progress._Call.__init__

    def started(call, *args):
        start(call, *args)
        call.draw()

    monkeypatch.setattr(progress, "PATIENCE", -1)
    monkeypatch.setattr(progress._Call, "__init__", started)
    monkeypatch.setattr(progress, "_bar", lambda: nullcontext(drawn.append(x := MagicMock()) or x))
    return drawn


def loaded(fit, **options):
    fit.save(file := io.BytesIO())
    return pmd.load(io.BytesIO(file.getvalue()), **options)


ON_ROWS = {
    "predict": lambda fit, X: fit.predict(X),
    "predictive": lambda fit, X: fit.predictive(X),
    "explain": lambda fit, X: fit.explain(X),
    "save": lambda fit, X: fit.save(io.BytesIO()),
    "to_sql": lambda fit, X: fit.to_sql("rows"),
    "monitor": lambda fit, X: pmd.monitor(fit=fit, rows=X),
    "rank": lambda fit, X: pmd.rank(fit, X[:5]),
}
ON_FITS = {
    "estimator": lambda fit, X: fit.estimator("mean"),
    "summary": lambda fit, X: pmd.summary(fit),
    "compare": lambda fit, X: pmd.compare(fit),
    "risk": lambda fit, X: pmd.risk(fit),
    "guarantees": lambda fit, X: pmd.guarantees(fit),
    "report": lambda fit, X: pmd.report(fit, io.StringIO()),
    "plot_dist": lambda fit, X: pmd.plot_dist(fit, backend="none"),
}


@pytest.mark.parametrize("shown", [True, False])
def test_a_call_has_one_bar_unless_its_fit_was_made_without(rng, bars, shown):
    draws, X, _ = logistic(rng)
    fit = pmd.median(draws, X, family="bernoulli", progressbar=shown)
    assert len(bars) == shown
    models = [fit.estimator("mean"), fit.on_design(), loaded(fit, progressbar=shown)]
    cases = [(fit, ON_FITS), (fit, ON_ROWS), *((x, ON_ROWS) for x in models)]
    for model, calls in cases:
        for name, call in calls.items():
            bars.clear()
            call(model, X)
            assert len(bars) == shown, name


@pytest.mark.parametrize("shown", [True, False])
def test_a_median_from_votes_passes_its_choice_on(rng, bars, shown):
    X = rng.normal(size=(30, 2))
    fit = pmd.median_from_votes(0.2 + 0.6 * (X[:, 0] > 0), X, progressbar=shown)
    for rule in (fit, fit.hypothesis, fit.estimator("fitted_to_vote").hypothesis):
        rule.predict(X)
    assert len(bars) == 4 * shown


def test_a_pass_over_the_rows_fills_the_bar_of_the_call(bars):
    with progress.progress("Work", True):
        in_threads(str, 3)
    in_threads(str, 3)
    assert [x.kwargs["completed"] for x in bars[0].update.call_args_list] == [1, 2, 3]


def test_an_error_frees_the_screen_for_the_next_bar(bars):
    with pytest.raises(KeyboardInterrupt), progress.progress("Work", True):
        raise KeyboardInterrupt
    with progress.progress("Work", True):
        assert len(bars) == 2


def test_calls_in_two_threads_share_the_screen(bars):
    with progress.progress("Work", True), ThreadPoolExecutor() as pool:
        assert pool.submit(progress.with_progress("More work")(abs), -1).result() == 1
    assert len(bars) == 1


@pytest.mark.parametrize("lacks", ["rich", "a terminal"])
def test_a_long_call_scores_in_silence_where_no_bar_can_be_drawn(rng, monkeypatch, capsys, lacks):
    draws, X, _ = logistic(rng)
    model = loaded(pmd.median(draws, X, family="bernoulli"))
    expected = model.predict(X)
    monkeypatch.setattr(progress, "PATIENCE", -1)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    if lacks == "rich":
        monkeypatch.setitem(sys.modules, "rich.console", None)
    with progress.progress("Work", True) as report:
        report(1, 2)
        np.testing.assert_array_equal(model.predict(X), expected)
    assert capsys.readouterr() == ("", "")


def test_a_stage_of_unknown_length_empties_the_bar():
    bar = progress._bar()
    bar.update(bar.add_task("Work", total=1), completed=1)
    bar.reset_stage("More work")
    assert (bar.tasks[0].description, bar.tasks[0].total) == ("More work", None)


def test_a_search_of_minutes_is_announced_before_it_starts(monkeypatch):
    monkeypatch.setattr(LinearProblem, "solve", MagicMock(side_effect=KeyboardInterrupt))
    draws, X = np.zeros((4, 500, 2000)), np.ones((16_000, 2000), np.int8)
    with pytest.warns(UserWarning, match="will take minutes"), pytest.raises(KeyboardInterrupt):
        pmd.median(draws, X, family="gaussian")
    assert median.long_search(read_problem(draws[..., :50], X[:, :50], family="gaussian")) is None
