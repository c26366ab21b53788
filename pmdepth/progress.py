"""The progress bar, which appears once a call has run long enough to need one.

A call has one bar, however many stages it has. The outermost `progress` decides whether it is
shown, and each inner one gives it a title of its own for a while. Every pass over the rows moves
it, by way of `core.blocks.REPORT`.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

from pmdepth.core.blocks import REPORT, Report, silent

PublicCall = TypeVar("PublicCall", bound=Callable[..., Any])

#: Seconds of work before a bar is drawn.
PATIENCE = 1.5

#: Seconds between two looks at the calls that are running.
TICK = 0.1


class _Call:
    """A running call: its present stage, and its bar once that is drawn."""

    def __init__(self, title: str, shown: bool) -> None:
        self.title, self.passes, self.shown = title, 1, shown
        self._started, self._lock = time.monotonic(), threading.Lock()
        self._bar: Any = None
        self._stack = ExitStack()

    def report(self, done: int, total: int) -> None:
        label = self.title if self.passes == 1 else f"{self.title}, pass {self.passes}"
        self.passes += done == total
        if self.draw():
            self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=label)

    def enter(self, title: str, passes: int = 1) -> None:
        """Begin a stage, or go back to one. Its length is unknown until it reports."""
        with self._lock:
            self.title, self.passes = title, passes
            if self._bar is not None:
                self._bar.reset_stage(title)

    def draw(self) -> bool:
        """Draw the bar if it is due, and say whether there is one."""
        if self._bar is None and time.monotonic() - self._started > PATIENCE:
            with self._lock:
                if self.shown and self._bar is None and _SCREEN.acquire(blocking=False):
                    self._stack.callback(_SCREEN.release)
                    with suppress(ImportError):  # An installation that only scores has no rich.
                        bar = self._stack.enter_context(_bar())
                        bar.add_task(self.title, total=None)
                        self._bar = bar
        return self._bar is not None

    def end(self) -> None:
        with self._lock:
            self.shown = False
            self._stack.close()


_CURRENT = ContextVar[_Call | None]("call", default=None)
_RUNNING: set[_Call] = set()

#: Held by the call whose bar is drawn, since those of several threads would overwrite each other.
_SCREEN = threading.Lock()

#: Held by the thread that runs `_watch`. One serves all calls, because starting a thread for each
#: would take as long as scoring a row.
_WATCHING = threading.Lock()


def _watch() -> None:
    """Draw the bars of calls that report nothing, for as long as any call is running."""
    while True:
        try:
            time.sleep(TICK)
            for call in list(_RUNNING):
                call.draw()
        finally:
            _WATCHING.release()
        if not (_RUNNING and _WATCHING.acquire(blocking=False)):
            return


@contextmanager
def progress(title: str, shown: bool) -> Iterator[Report]:
    """Yield a `Report` that updates a progress bar, which restarts at each pass over the rows.

    The bar appears after `PATIENCE` seconds, even if nothing has been reported by then.
    """
    with ExitStack() as stack:
        if (call := _CURRENT.get()) is None:
            call = _Call(title, shown)
            stack.callback(call.end)
            stack.callback(_CURRENT.reset, _CURRENT.set(call))
            if shown:
                stack.callback(_RUNNING.discard, call)
                _RUNNING.add(call)
                if _WATCHING.acquire(blocking=False):
                    with suppress(RuntimeError):  # No thread starts while Python is exiting.
                        threading.Thread(target=_watch, daemon=True).start()
        elif shown:
            stack.callback(call.enter, call.title, call.passes)
            call.enter(title)
        report = call.report if shown and call.shown else silent
        stack.callback(REPORT.reset, REPORT.set(report))
        yield report


def with_progress(title: str) -> Callable[[PublicCall], PublicCall]:
    """Give a public call a bar, unless it, or what made its fit, had ``progressbar=False``."""

    def decorate(function: PublicCall) -> PublicCall:
        @wraps(function)
        def with_bar(*args: Any, **kwargs: Any) -> Any:
            fit = args[0] if args else kwargs.get("fit")
            with progress(title, kwargs.get("progressbar", getattr(fit, "_progressbar", True))):
                return function(*args, **kwargs)

        return cast(PublicCall, with_bar)

    return decorate


def _bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, ProgressColumn
    from rich.spinner import Spinner

    class Clock(ProgressColumn):
        """A spinner and the elapsed time. Rich's own columns would stop after the first pass."""

        spinner = Spinner("dots")

        def render(self, task: Any) -> Any:
            minutes, seconds = divmod(int(task.elapsed + PATIENCE), 60)
            self.spinner.update(text=f"{minutes}:{seconds:02}")
            return self.spinner

    class Bar(Progress):
        def reset_stage(self, title: str) -> None:
            self.tasks[0].total = None  # `update` takes None for no change.
            self.update(self.task_ids[0], completed=0, description=title, total=None)

    console = Console(stderr=True)
    return Bar(
        *("{task.description}", BarColumn(), Clock()),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_interactive or console.is_jupyter),  # A log gets nothing.
    )
