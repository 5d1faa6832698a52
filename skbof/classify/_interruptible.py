"""Long-running tasks on threads, with cooperative cancellation on Ctrl-C."""

import threading
from collections.abc import Callable, Iterator, Sequence

from skbof._core.parallel import map_threads, reuse_thread_pool


def run_interruptible(
    make_generator: Callable[[int], Iterator[object]], indices: Sequence[int], n_jobs: int | None
) -> None:
    """Exhaust ``make_generator(index)`` for each of ``indices``. A yield is a cancellation point.

    `map_threads` waits for every running task, and training one class can take minutes. So after
    an exception or an interrupt, the other threads abandon their generators at the next yield.
    """
    cancelled = threading.Event()

    # The loop needs its own frame: on Python 3.14, an interrupt at the loop's backward jump would
    # bypass a try statement in the same frame.
    def exhaust_generator(index: int) -> None:
        for _ in make_generator(index):
            if cancelled.is_set():
                return

    def run_task(index: int) -> None:
        try:
            exhaust_generator(index)
        except BaseException:
            cancelled.set()
            raise

    with reuse_thread_pool():  # Defers joining the threads until `cancelled` is set.
        try:
            map_threads(run_task, indices, n_jobs)
        finally:
            cancelled.set()
