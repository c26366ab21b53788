"""Running a kernel over all the rows, a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, TypeAlias, TypeVar

from threadpoolctl import ThreadpoolController

from pmdepth.core.rows import Rows

T = TypeVar("T")

#: Cells of the predicates' matrix in a block: 4 MiB, so that a kernel's copies do not count.
BLOCK_CELLS = 2**19

#: Told, after each block, how many blocks of the present pass are done and how many it has.
Report: TypeAlias = Callable[[int, int], None]


class Blocks(Protocol):
    """Rows, wherever they are kept."""

    def map(self, kernel: Callable[[Rows], T]) -> list[T]:
        """Return the kernel's result for each block, in the rows' order."""

    def scan(self, kernel: Callable[[Rows, Any], tuple[Any, T]], state: Any) -> tuple[Any, list[T]]:
        """Like `map`, but each block hands a state from one pass to the next, starting at None.

        The kernel returns the block's new state and its result. The state stays with the rows.
        """


def silent(done: int, total: int) -> None:
    """Report nothing."""


@dataclass(frozen=True)
class LocalBlocks:
    """Blocks in memory, worked on by as many threads as BLAS is allowed.

    Each block is made when it is needed, since its predicates may be far larger than its rows.
    """

    makers: Sequence[Callable[[], Rows]]
    report: Report = silent

    def map(self, kernel: Callable[[Rows], T]) -> list[T]:
        """Return the kernel's result for each block, in the rows' order."""
        return self.scan(lambda rows, _: (None, kernel(rows)), None)[1]

    def scan(self, kernel: Callable[[Rows, Any], tuple[Any, T]], state: Any) -> tuple[Any, list[T]]:
        """Run the kernel on each block with its state, and return the new states and results."""
        states = state or [None] * len(self.makers)
        done = in_threads(
            lambda at: kernel(self.makers[at](), states[at]), len(states), self.report
        )
        return [pair[0] for pair in done], [pair[1] for pair in done]


def in_threads(task: Callable[[int], T], count: int, report: Report = silent) -> list[T]:
    """Return ``task(0)`` to ``task(count - 1)``.

    Comparing and counting cost as much as the products, and NumPy does them on one core. So
    the threads go to whole tasks, and BLAS gets one each.
    """
    if count == 1:
        return [task(0)]
    blas = _blas()
    pool = ThreadPoolExecutor(max((lib["num_threads"] for lib in blas.info()), default=1))
    results = []
    with blas.limit(limits=1):
        try:
            for result in pool.map(task, range(count)):
                results.append(result)
                report(len(results), count)
        finally:
            pool.shutdown(cancel_futures=True)
    return results


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
