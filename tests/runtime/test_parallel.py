import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from marginkit.runtime.parallel import limit_blas_threads, make_row_blocks, parallel_map
from marginkit.runtime.progress import use_progress_tracker


def test_results_come_in_order_and_are_reported():
    reports = []

    def record_progress(items, description, total):
        reports.append((description, total))
        return items

    with use_progress_tracker(record_progress):
        starts = list(parallel_map(lambda rows: rows.start, make_row_blocks(95, 2), 2, "Counting"))
    assert starts == list(range(0, 95, 2))
    assert reports == [("Counting", 48)]


def test_work_inside_a_worker_stays_on_its_thread():
    def collect_thread_ids(_):
        return {threading.get_ident(), *parallel_map(lambda _: threading.get_ident(), range(9), 2)}

    assert all(len(used) == 1 for used in parallel_map(collect_thread_ids, range(4), 2))


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(parallel_map(lambda number: 1 / number, range(-20, 20), 2))


@pytest.mark.parametrize("config", [{}, {"backend": "multiprocessing"}])
def test_parallel_config_sets_the_number_of_threads(config):
    barrier = threading.Barrier(2, timeout=20)
    with joblib.parallel_config(n_jobs=2, **config):
        assert sorted(parallel_map(lambda _: barrier.wait(), range(2), None)) == [0, 1]


def test_overlapping_blas_limits_restore_the_process_state():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def set_thread_count(count):  # the thread exits, so it does not keep control
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, count, "blas").result()

    original_count = max(get_thread_counts())
    set_thread_count(3)
    first, second = limit_blas_threads(), limit_blas_threads()
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        first_thread.submit(first.__enter__).result()
        second_thread.submit(second.__enter__).result()
        first_thread.submit(first.__exit__, None, None, None).result()
        assert get_thread_counts() == {1}
        second_thread.submit(second.__exit__, None, None, None).result()
        assert get_thread_counts() == {3}
        with threadpool_limits(2):
            assert get_thread_counts() == {2}
    set_thread_count(original_count)
