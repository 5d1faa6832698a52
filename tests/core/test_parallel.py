"""Tests of threading, multiprocessing and interrupt handling."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from threadpoolctl import ThreadpoolController

from skbof import BoFEncoder, MultinomialLogNB, SIFTExtractor
from skbof._core.parallel import map_threads, reuse_thread_pool, single_threaded_blas

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="requires fork and POSIX signals")


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_parallel_cross_validation_matches_serial(textures, backend):
    pipeline = make_pipeline(SIFTExtractor(), BoFEncoder(20, random_state=0), MultinomialLogNB())
    with joblib.parallel_config(backend=backend):
        scores = cross_val_score(pipeline, *textures, cv=4, n_jobs=2)
    assert_array_equal(scores, cross_val_score(pipeline, *textures, cv=4))


@posix_only
def test_thread_pool_is_fork_safe(run_python):
    script = """
import multiprocessing
import numpy as np, skbof
X = np.random.default_rng(0).integers(0, 256, (40, 200, 200), np.uint8)
def sum_hog_features(_=None):
    return skbof.HOGTransformer(n_jobs=2).fit_transform(X).sum(dtype=float)
expected = sum_hog_features()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(sum_hog_features, range(2)) == [expected] * 2)
"""
    assert run_python("-c", script).strip() == "True"


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_single_threaded_blas_restores_limits_after_concurrent_use(exit_order):
    controller = ThreadpoolController().select(user_api="blas")
    executors = [ThreadPoolExecutor(1), ThreadPoolExecutor(1)]
    first_to_exit, last_to_exit = (executors[index] for index in exit_order)

    def get_limits():
        return [library["num_threads"] for library in controller.info()]

    def run_on_new_thread(function):
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(function).result()

    limiter = run_on_new_thread(lambda: controller.limit(limits=3))
    with first_to_exit, last_to_exit:
        initial_limits = [executor.submit(get_limits).result() for executor in executors]
        for executor in executors:
            executor.submit(single_threaded_blas.__enter__).result()
        first_to_exit.submit(single_threaded_blas.__exit__).result()
        active_limits = last_to_exit.submit(get_limits).result()
        last_to_exit.submit(single_threaded_blas.__exit__).result()
        final_limits = [executor.submit(get_limits).result() for executor in executors]
        with controller.limit(limits=2):  # A user-defined limit must take effect again.
            user_limits = get_limits()
            with single_threaded_blas, single_threaded_blas:
                nested_limits = get_limits()
            restored_limits = get_limits()
    run_on_new_thread(limiter.restore_original_limits)
    assert final_limits == initial_limits
    assert set(active_limits + nested_limits) <= {1}
    assert restored_limits == user_limits
    assert max(user_limits, default=2) == 2


def test_resolve_thread_count_reads_omp_num_threads_at_import(run_python):
    script = """
import os, skbof
os.environ["OMP_NUM_THREADS"] = "7"
from skbof._core.parallel import resolve_thread_count
print(resolve_thread_count(None), resolve_thread_count(3))
"""
    assert run_python("-c", script, OMP_NUM_THREADS="1").split() == ["1", "3"]


def test_reuse_thread_pool_shares_threads_until_exit():
    initial_thread_count = threading.active_count()
    barrier = threading.Barrier(3, timeout=60)

    def get_worker_thread(task):
        barrier.wait()
        return threading.current_thread()

    with reuse_thread_pool():
        first_threads = set(map_threads(get_worker_thread, range(3), 3))
        second_threads = set(map_threads(get_worker_thread, range(3), 3))
        with pytest.raises(ZeroDivisionError):  # Task 0 has priority over the later IndexErrors.
            map_threads(lambda index: [1 / index][1], range(9), 3)
        assert map_threads(lambda index: index, range(99), 2) == list(range(99))
    assert len(first_threads) == 3
    assert first_threads == second_threads
    assert threading.active_count() <= initial_thread_count


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_map_threads_cancels_pending_tasks_on_interrupt(n_jobs):
    initial_thread_count = threading.active_count()
    started_tasks = []
    interrupted = threading.Event()

    def run_task(task):
        started_tasks.append(task)
        if threading.current_thread() is threading.main_thread():
            threading.Timer(0.2, interrupted.set).start()
            raise KeyboardInterrupt
        interrupted.wait()

    with pytest.raises(KeyboardInterrupt):
        map_threads(run_task, range(1000), n_jobs)
    assert len(started_tasks) <= n_jobs
    assert threading.active_count() <= initial_thread_count + 1


@posix_only
def test_sigint_interrupts_long_running_fit(run_python):
    script = """
import os, signal, threading
import numpy as np, skbof
signal.signal(signal.SIGINT, signal.default_int_handler)
descriptors = np.random.default_rng(0).random((1_000_000, 8), np.float32)
skbof.BoFEncoder(5).fit([descriptors[:50]])
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    skbof.BoFEncoder(500_000, max_descriptors=10**6).fit([descriptors])
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run_python("-c", script).strip() == "interrupted"
