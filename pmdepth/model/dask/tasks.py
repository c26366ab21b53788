"""Making Dask tasks, and running them on the user's scheduler."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from pmdepth.core.blocks import Report, silent

T = TypeVar("T")
Delayed: TypeAlias = Any


def as_task(function: Callable[..., Any]) -> Callable[..., Delayed]:
    """Make tasks of a function, which is sent once however many of them there are."""
    import dask

    sent = dask.delayed([function], traverse=False)
    return lambda *arguments: dask.delayed(_call)(sent, *arguments)


def _call(sent: list[Callable[..., T]], *arguments: Any) -> T:
    return sent[0](*arguments)


def compute(tasks: list[Delayed]) -> list[Any]:
    """Run tasks and fetch their results."""
    import dask

    return list(dask.compute(*tasks))


def persist(tasks: list[Delayed], report: Report) -> list[Delayed]:
    """Run tasks and leave their results where they are, reporting each as it finishes."""
    import dask
    from dask.callbacks import Callback

    keys, finished = {task.key for task in tasks}, set()

    def note(key: Any, *_: Any) -> None:
        if key in keys:
            finished.add(key)
            report(len(finished), len(keys))

    with Callback(posttask=note):  # Only local schedulers call back.
        done = list(dask.persist(*tasks))
    distributed = sys.modules.get("distributed")
    if distributed and report is not silent and (futures := distributed.futures_of(done)):
        try:
            for future in distributed.as_completed(futures):
                note(future.key)
        except KeyboardInterrupt:
            futures[0].client.cancel(futures)
            raise
    return done
