"""Applying a function to all the rows, a block at a time. One such application is a *pass*."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from threading import Lock
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from pmdepth.core.arrays import Array
from pmdepth.core.predicates import Predictions

T = TypeVar("T")

#: What a block holds: the predicates of its rows, or `Predictions` on them.
B = TypeVar("B")

#: Cells of the predicates' matrix in a block: 4 MiB, so that copies of a block cost little.
BLOCK_CELLS = 2**19

#: NumPy's buffer size during a pass. With the default size, comparing short rows with a column
#: copies that column, which doubles the time.
BUFFER = 512

#: How many results are merged at a time.
FAN_IN = 16

#: A function that shows progress. It is called with the number of steps done, and their total.
Report: TypeAlias = Callable[[int, int], None]

Scan: TypeAlias = Callable[[B, Any], tuple[Any, T]]
Merge: TypeAlias = Callable[[list[T]], T]


class Blocks(ABC, Generic[B]):
    """The predicates of all the rows, whether they are in memory or in Dask.

    A pass may be given ``merge``, which joins several results into one of the same bounded size. It
    is applied along the way to save memory, and the caller must still merge the list that it gets.
    """

    def map(self, function: Callable[[B], T], merge: Merge[T] | None = None) -> list[T]:
        """Return the function's result for each block, in the rows' order."""
        return self.scan(partial(_without_state, function), None, merge)[1]

    @abstractmethod
    def scan(
        self, function: Scan[B, T], state: Any, merge: Merge[T] | None = None
    ) -> tuple[Any, list[T]]:
        """Like `map`, but keep a state for each block from one pass to the next.

        The function takes a block and its state, at first None, and returns a new state and a
        result.
        """

    def at(self, points: Array) -> "Blocks[Predictions]":
        """Return blocks of predicates with the values that some vectors of parameters give them."""
        return _ChangedBlocks(self, partial(Predictions.at, points))


@dataclass(frozen=True)
class _ChangedBlocks(Blocks[B]):
    """Blocks, each of which is passed through a function when it is needed."""

    blocks: Blocks[Any]
    change: Callable[[Any], B]

    def scan(
        self, function: Scan[B, T], state: Any, merge: Merge[T] | None = None
    ) -> tuple[Any, list[T]]:
        return self.blocks.scan(partial(_of_changed, function, self.change), state, merge)


def _of_changed(function: Callable[..., T], change: Callable[..., Any], rows: Any, state: Any) -> T:
    return function(change(rows), state)


def _without_state(function: Callable[..., T], rows: Any, _: None) -> tuple[None, T]:
    return None, function(rows)


def silent(done: int, total: int) -> None:
    """Ignore progress. This is the `Report` to use when no bar is shown."""


#: Where a pass reports if it is given no `Report`: to the bar of the call that is running.
REPORT = ContextVar[Report]("report", default=silent)


@dataclass(frozen=True)
class LocalBlocks(Blocks[B]):
    """Blocks in memory, worked on by as many threads as BLAS is allowed.

    Each block is made when it is needed, since its predicates may be far larger than its rows.
    """

    makers: Sequence[Callable[[], B]]
    report: Report = silent

    def scan(
        self, function: Scan[B, T], state: Any, merge: Merge[T] | None = None
    ) -> tuple[Any, list[T]]:
        states = list(state or [None] * len(self.makers))

        def task(at: int) -> T:
            with np.errstate():  # This restores the size of the buffer.
                np.setbufsize(BUFFER)
                states[at], result = function(self.makers[at](), states[at])
            return result

        return states, in_threads(task, len(states), self.report, merge)


def in_threads(
    task: Callable[[int], T], count: int, report: Report = silent, merge: Merge[T] | None = None
) -> list[T]:
    """Return ``task(0)`` to ``task(count - 1)``. An interrupt waits for running tasks only."""
    if count == 1:
        return [task(0)]
    results: list[T] = []
    report = REPORT.get() if report is silent else report
    with own_threads() as threads:
        pool = ThreadPoolExecutor(threads)
        try:
            for done, result in enumerate(pool.map(task, range(count)), 1):
                results.append(result)
                if merge is not None and len(results) >= FAN_IN:
                    results = [merge(results)]
                report(done, count)
        finally:
            pool.shutdown(cancel_futures=True)
    return results


class _OwnThreads:
    """A context that limits BLAS to one thread, and yields the number of threads that it had.

    Comparing and counting cost as much as the matrix products, and NumPy does them on one core, so
    whole blocks run in threads instead. BLAS threads busy-wait after each product, so a series of
    passes should stay in this context throughout. It may be nested, from any thread.
    """

    def __init__(self) -> None:
        self._lock, self._holders, self._threads = Lock(), 0, 1

    @cached_property
    def _blas(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def __call__(self) -> Iterator[int]:
        with self._lock:
            if not self._holders:
                self._threads = max((lib["num_threads"] for lib in self._blas.info()), default=1)
                self._limit = self._blas.limit(limits=1)
            self._holders += 1
        try:
            yield self._threads
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.restore_original_limits()


own_threads = _OwnThreads()
