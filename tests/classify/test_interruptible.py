import signal
import threading
import time

import pytest

from skbof.classify._interruptible import run_interruptible


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize(("main_is_waiting", "n_queued"), [(False, 3), (True, 0)])
def test_run_interruptible_stops_all_threads_on_sigint(request, main_is_waiting, n_queued):
    # A process started in the background has no SIGINT handler.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    start_barrier = threading.Barrier(2)
    main_thread = threading.main_thread()
    threads = set()
    timed_out = []

    def yield_until_timeout(index):
        threads.add(threading.current_thread())
        if index < 2:
            start_barrier.wait()
        if index < 2 and threading.current_thread() is not main_thread:
            time.sleep(0.05)
            signal.pthread_kill(main_thread.ident, signal.SIGINT)
        elif main_is_waiting:
            return
        deadline = time.monotonic() + 20  # A failure must not hang the run.
        while time.monotonic() < deadline:
            yield
        timed_out.append(True)

    with pytest.raises(KeyboardInterrupt):
        run_interruptible(yield_until_timeout, range(2 + n_queued), 2)
    assert not timed_out
    assert [thread for thread in threads if thread.is_alive()] == [main_thread]
