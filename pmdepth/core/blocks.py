"""Applying a function to all the rows, a block at a time. One such application is a *pass*."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from threading import Lock
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from pmdepth.core.predicates import Predicates

T = TypeVar("T")

#: Cells of the predicates' matrix in a block: 4 MiB, so that copies of a block cost little.
BLOCK_CELLS = 2**19

#: NumPy copies a column to compare it with rows that are shorter than its buffer, which doubles
#: the time. With a buffer of this size it seldom does.
BUFFER = 512

#: How many results are merged at a time.
FAN_IN = 16

#: Told, after each block, how many blocks of the present pass are done and how many it has.
Report: TypeAlias = Callable[[int, int], None]

Scan: TypeAlias = Callable[[Predicates, Any], tuple[Any, T]]
Merge: TypeAlias = Callable[[list[T]], T]


class Blocks(Protocol):
    """The predicates of all the rows, whether they are in memory or in Dask.

    A pass may be given ``merge``, which joins several results into one of the same bounded size.
    It is applied along the way, to hold and send less; the caller still merges what it gets.
    """

    def map(self, function: Callable[[Predicates], T], merge: Merge[T] | None = None) -> list[T]:
        """Return the function's result for each block, in the rows' order."""

    def scan(
        self, function: Scan[T], state: Any, merge: Merge[T] | None = None
    ) -> tuple[Any, list[T]]:
        """Like `map`, but each block hands a state from one pass to the next, starting at None.

        The function returns the block's new state and its result. The state stays with the rows.
        """


def silent(done: int, total: int) -> None:
    """Stand in for a `Report` where no progress is shown."""


def stateless(function: Callable[[Predicates], T], rows: Predicates, state: None) -> tuple[None, T]:
    """Run a function of `Blocks.map` as one of `Blocks.scan`."""
    return None, function(rows)


@dataclass(frozen=True)
class LocalBlocks:
    """Blocks in memory, worked on by as many threads as BLAS is allowed.

    Each block is made when it is needed, since its predicates may be far larger than its rows.
    """

    makers: Sequence[Callable[[], Predicates]]
    report: Report = silent

    def map(self, function: Callable[[Predicates], T], merge: Merge[T] | None = None) -> list[T]:
        """Return the function's result for each block, in the rows' order."""
        return self.scan(partial(stateless, function), None, merge)[1]

    def scan(
        self, function: Scan[T], state: Any, merge: Merge[T] | None = None
    ) -> tuple[Any, list[T]]:
        """Run the function on each block with its state, and return the new states and results."""
        states = list(state or [None] * len(self.makers))
        results: list[T] = []

        def task(at: int) -> T:
            with np.errstate():  # This restores the size of the buffer.
                np.setbufsize(BUFFER)
                states[at], result = function(self.makers[at](), states[at])
            return result

        def keep(result: T) -> None:
            results.append(result)
            if merge is not None and len(results) >= FAN_IN:
                results[:] = [merge(results)]

        _run(task, len(states), keep, self.report)
        return states, results


def in_threads(task: Callable[[int], T], count: int, report: Report = silent) -> list[T]:
    """Return ``task(0)`` to ``task(count - 1)``."""
    results: list[T] = []
    _run(task, count, results.append, report)
    return results


def _run(task: Callable[[int], T], count: int, keep: Callable[[T], None], report: Report) -> None:
    """Hand each task's result to ``keep``, in order. An interrupt waits for running tasks only."""
    if count == 1:
        return keep(task(0))
    with own_threads() as threads:
        pool = ThreadPoolExecutor(threads)
        try:
            for done, result in enumerate(pool.map(task, range(count)), 1):
                keep(result)
                report(done, count)
        finally:
            pool.shutdown(cancel_futures=True)


class _OwnThreads:
    """Limits BLAS to one thread, and yields the number of threads that we may use in its place.

    Comparing and counting cost as much as the products, and NumPy does them on one core. Idle
    BLAS threads spin, so a series of passes should hold this throughout. It nests, from any thread.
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
