"""The progress bar, which appears once work has run long enough to need one."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pmdepth.core.blocks import Report, silent

#: Seconds of work before a bar is drawn.
PATIENCE = 2.0


@contextmanager
def progress(title: str, shown: bool) -> Iterator[Report]:
    """Yield a function that moves a bar. Each pass over the rows fills the bar anew."""
    started, passes = time.monotonic(), 1
    bar: Any = None

    def report(done: int, total: int) -> None:
        nonlocal bar, passes
        if bar is None and time.monotonic() - started > PATIENCE:
            bar = stack.enter_context(_bar())
            bar.add_task(title)
        if bar is not None:
            label = title if passes == 1 else f"{title}, pass {passes}"
            bar.update(bar.task_ids[0], completed=done, total=total, description=label)
        passes += done == total

    with ExitStack() as stack:
        yield report if shown else silent


def _bar() -> Any:
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True)
