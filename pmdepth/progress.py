"""The progress bar, which appears once work has run long enough to need one."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pmdepth.core.blocks import Report, silent

#: Seconds of work before a bar is drawn. Reading the inputs comes on top of them.
PATIENCE = 1.5


@contextmanager
def progress(title: str, shown: bool) -> Iterator[Report]:
    """Yield a `Report` that updates a progress bar, which restarts at each pass over the rows.

    The bar appears after `PATIENCE` seconds, even if nothing has been reported by then.
    """
    if not shown:
        yield silent
        return
    started, passes, lock = time.monotonic(), 1, threading.Lock()
    bar: Any = None

    def draw() -> None:
        nonlocal bar
        with lock:
            if bar is None:
                bar = stack.enter_context(_bar())
                bar.add_task(title, total=None)

    def report(done: int, total: int) -> None:
        nonlocal passes
        if time.monotonic() - started > PATIENCE:
            draw()
            label = title if passes == 1 else f"{title}, pass {passes}"
            bar.update(bar.task_ids[0], completed=done, total=total, description=label)
        passes += done == total

    with ExitStack() as stack:
        timer = threading.Timer(PATIENCE, draw)
        timer.start()
        try:
            yield report
        finally:
            timer.cancel()
            timer.join()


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

    columns = "{task.description}", BarColumn(), Clock()
    return Progress(*columns, console=Console(stderr=True), transient=True)
