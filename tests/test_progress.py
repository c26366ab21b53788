"""Long calls show a bar, and the longest are announced."""

import io
import threading
from contextlib import nullcontext
from unittest.mock import MagicMock

import numpy as np
import pytest
from rich.console import Console

import pmdepth as pmd
from pmdepth import progress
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


@pytest.mark.parametrize("shown", [True, False])
def test_risk_has_a_bar(rng, monkeypatch, shown):
    fit, bar = pmd.median(*logistic(rng)[:2], family="bernoulli", progressbar=shown), MagicMock()
    monkeypatch.setattr(progress, "_bar", lambda: nullcontext(bar))
    # A timer that fires at once.
    monkeypatch.setattr(threading, "Timer", lambda _, draw: MagicMock(start=draw))
    pmd.risk(fit)
    assert [call.args[0] for call in bar.add_task.call_args_list] == ["Risk"] * shown


def test_a_search_of_minutes_is_announced_before_it_starts(monkeypatch):
    monkeypatch.setattr(LinearProblem, "solve", MagicMock(side_effect=KeyboardInterrupt))
    draws, X = np.zeros((4, 500, 2000)), np.ones((16_000, 2000), np.int8)
    with pytest.warns(UserWarning, match="will take minutes"), pytest.raises(KeyboardInterrupt):
        pmd.median(draws, X, family="gaussian")
    assert median.long_search(read_problem(draws[..., :50], X[:, :50], family="gaussian")) is None
