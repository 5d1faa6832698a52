"""The thread pool, and the control of nested parallelism.

Kernels are serial and release the GIL. A pool is shut down before the call that created it returns,
so that no thread remains to interfere with a fork or with joblib's workers.

joblib's pool is too slow for many short parallel sections: a k-means fit has dozens, of a few
milliseconds each. ``joblib.Parallel`` polls for results every 10 ms, so two empty tasks take 11 ms
on its threading backend, and 0.1 ms here.
"""

import contextlib
import contextvars
import functools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import NamedTuple

import joblib
from threadpoolctl import ThreadpoolController

from skbof._core.environment import OMP_NUM_THREADS
from skbof._core.progress import NO_PROGRESS, Progress

_in_worker = contextvars.ContextVar("in_worker", default=False)
_get_cpu_count = functools.cache(joblib.cpu_count)


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the number of threads for ``n_jobs``. In a worker it is 1: pools do not nest."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a nonzero integer, got {n_jobs!r}.")
    if _in_worker.get():
        return 1
    if n_jobs is None:
        omp_limit = int(OMP_NUM_THREADS) if OMP_NUM_THREADS.isdecimal() else 0
        return min(omp_limit or _get_cpu_count(), _get_cpu_count())
    return int(n_jobs) if n_jobs > 0 else max(_get_cpu_count() + 1 + n_jobs, 1)


@contextlib.contextmanager
def disable_nested_threads() -> Iterator[None]:
    """Make `resolve_thread_count` return 1 in the current thread, within the block."""
    token = _in_worker.set(True)
    try:
        yield
    finally:
        _in_worker.reset(token)


def _run_on_new_thread(function: Callable[[], object]) -> None:
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


class _ThreadLimit(NamedTuple):
    """The BLAS limit that one thread has set. Closing ``exit_stack`` restores the previous one."""

    thread_id: int
    exit_stack: contextlib.ExitStack


class _SingleThreadedBlas:
    """A reentrant, thread-safe context manager that limits BLAS to one thread.

    Some BLAS libraries have a thread-local limit, which each thread sets and restores. Others have
    a process-wide limit, which the first thread to enter sets and the last to exit restores. Those
    two steps run on short-lived threads, because threadpoolctl 3.8 lets only the thread that set a
    process-wide limit change it while that thread is alive. They are skipped if the limit is
    already 1.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process_limit: contextlib.ExitStack | None = None
        self._thread_limits: list[_ThreadLimit] = []  # Most recent first.

    @functools.cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            controller = self._controller
            libraries = controller.lib_controllers
            if not self._thread_limits and any(library.num_threads > 1 for library in libraries):
                process_limit = contextlib.ExitStack()
                self._process_limit = process_limit
                _run_on_new_thread(lambda: process_limit.enter_context(controller.limit(limits=1)))
            exit_stack = contextlib.ExitStack()
            exit_stack.enter_context(controller.limit(limits=1))
            self._thread_limits.insert(0, _ThreadLimit(threading.get_ident(), exit_stack))

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            thread_ids = [limit.thread_id for limit in self._thread_limits]
            innermost_limit = self._thread_limits.pop(thread_ids.index(threading.get_ident()))
            innermost_limit.exit_stack.close()
            if self._process_limit and not self._thread_limits:
                _run_on_new_thread(self._process_limit.close)
                self._process_limit = None


single_threaded_blas = _SingleThreadedBlas()


def make_slices(length: int, size: int) -> list[slice]:
    """Partition ``range(length)`` into consecutive slices of at most ``size`` indices."""
    return [slice(start, min(start + size, length)) for start in range(0, length, max(size, 1))]


class _ThreadPool:
    """Worker threads that consume one job queue. They are started on demand."""

    def __init__(self) -> None:
        # None is the sentinel that stops a worker.
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def submit_jobs(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Enqueue ``jobs``, and grow the pool to at least ``len(jobs)`` threads."""
        for job in jobs:
            self._jobs.put(job)
        while len(self._threads) < len(jobs):
            self._threads.append(threading.Thread(target=self._run_worker))
            self._threads[-1].start()

    def close(self) -> None:
        """Stop and join the workers."""
        for _ in self._threads:
            self._jobs.put(None)
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()

    def _run_worker(self) -> None:
        with disable_nested_threads():
            for job in iter(self._jobs.get, None):
                job()


_active_pool: contextvars.ContextVar[_ThreadPool | None] = contextvars.ContextVar(
    "active_pool", default=None
)


@contextlib.contextmanager
def reuse_thread_pool() -> Iterator[_ThreadPool]:
    """Share one pool among all `map_threads` calls in the block, such as a loop of short calls.

    Starting a thread blocks until it is scheduled, which takes milliseconds under high CPU load.
    """
    with contextlib.ExitStack() as stack:
        pool = _active_pool.get()
        if pool is None:
            pool = stack.enter_context(contextlib.closing(_ThreadPool()))
            token = _active_pool.set(pool)
            stack.callback(_active_pool.reset, token)
        yield pool


def _count_items(task: object) -> int:
    """Return the progress increment of ``task``: its length if it is a slice, otherwise 1."""
    return task.stop - task.start if isinstance(task, slice) else 1


def map_threads[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    n_jobs: int | None,
    progress: Progress = NO_PROGRESS,
) -> list[Result]:
    """Return ``[function(task) for task in tasks]``, computed on ``n_jobs`` threads.

    The calling thread also runs tasks, so Ctrl-C takes effect after one task. If several tasks
    raise, the exception with the lowest task index propagates, as in serial execution, except that
    an interrupt has priority.
    """
    n_threads = min(resolve_thread_count(n_jobs), len(tasks))
    if n_threads <= 1 and not progress.verbose:
        return [function(task) for task in tasks]
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    pending_indices = iter(range(len(tasks)))
    progress_lock = threading.Lock()
    item_count = sum(map(_count_items, tasks))

    def run_tasks(worker_lock: contextlib.AbstractContextManager[object]) -> None:
        with worker_lock:
            while not errors and (index := next(pending_indices, None)) is not None:
                try:
                    results[index] = function(tasks[index])
                    with progress_lock:
                        update_progress(_count_items(tasks[index]))
                except BaseException as error:
                    errors[index] = error

    with progress.open_bar(item_count) as update_progress, reuse_thread_pool() as pool:
        worker_locks = [threading.Lock() for _ in range(n_threads - 1)]
        try:
            pool.submit_jobs([functools.partial(run_tasks, lock) for lock in worker_locks])
            with disable_nested_threads():
                run_tasks(contextlib.nullcontext())
        finally:
            # Cancel the pending tasks and wait for the running ones. A worker that starts after
            # this point returns immediately.
            pending_indices = iter(())
            for lock in worker_locks:
                with lock:
                    pass
    if errors:
        error_index = min(errors, key=lambda index: (isinstance(errors[index], Exception), index))
        raise errors[error_index]
    return [results[index] for index in range(len(tasks))]
