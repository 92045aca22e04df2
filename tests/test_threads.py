"""The CPU back end's threads: tables of tasks, their life and death, and forks."""

import ctypes
import threading

import numba
import numpy as np
import pytest
from helpers import run_script

import snodes as sn
from snodes.runtime.session import session
from snodes_cpu import compiler, host

pytestmark = pytest.mark.large
SIZE = 1 << 18
ZERO = ctypes.c_int64()

TASKS = """
; Arguments: the clock and a total. `meet` adds one for each thread, once they have all come.
define i32 @append_one(ptr %arguments, ptr %counter, i64 %threads) {
  %total = getelementptr i64, ptr %arguments, i32 1
  %old = load i64, ptr %total
  %shifted = mul i64 %old, 10
  %new = add i64 %shifted, 1
  store i64 %new, ptr %total
  ret i32 0
}

define i32 @meet(ptr %arguments, ptr %counter, i64 %threads) {
  %is_asked = icmp eq i64 %threads, 0
  br i1 %is_asked, label %large, label %enter
large:
  ret i32 1
enter:
  %total = getelementptr i64, ptr %arguments, i32 1
  atomicrmw add ptr %counter, i64 1 seq_cst
  br label %look
look:
  call i32 @usleep(i32 100)
  %inside = load atomic i64, ptr %counter seq_cst, align 8
  %is_full = icmp eq i64 %inside, %threads
  br i1 %is_full, label %done, label %look
done:
  atomicrmw add ptr %total, i64 1 seq_cst
  ret i32 0
}

declare i32 @usleep(i32)
"""

COUNTING = f"""
        import multiprocessing, os, threading, snodes as sn
        os.environ["NUMBA_NUM_THREADS"] = "3"
        sn.init(sn.cpu, cpu_max_num_threads=3)
        x = sn.field(sn.i32, {SIZE})
        @sn.kernel
        def count():
            for n in x:
                x[n] += 1
        def workers():
            return sum(thread.name == "snodes worker" for thread in threading.enumerate())
"""


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "snodes worker"]


@pytest.fixture
def start(monkeypatch):
    """Starts the CPU with that many threads, however few cores there are, and gives a field and a kernel."""
    monkeypatch.setattr(host, "count_threads", lambda asked: asked)

    def with_threads(threads):
        sn.init(sn.cpu, cpu_max_num_threads=threads)
        x = sn.field(sn.i32, SIZE)

        @sn.kernel
        def count():
            for n in x:
                x[n] += 1

        count()
        return x, count

    yield with_threads
    sn.reset()


def run_table(rows, repeats, stop=0):
    engine = compiler.load(compiler.compile_text(TASKS))
    table = np.array([(engine.get_function_address(name), words.ctypes.data) for name, words in rows])
    return session().backend.run(table.ctypes.data, len(rows), repeats, stop or ctypes.addressof(ZERO))


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_a_table_runs_in_order_with_every_thread_and_a_barrier(start, threads):
    start(threads)
    first, second = np.zeros((2, 2), np.int64)
    assert run_table([("meet", first), ("append_one", first), ("append_one", second)], 3) == 3
    expected = 0
    for _ in range(3):
        expected = (expected + threads) * 10 + 1
    assert (first[1], second[1]) == (expected, 111)


def test_a_table_stops_between_repeats(start):
    start(2)
    words = np.zeros(2, np.int64)
    assert (run_table([("append_one", words)], 0), run_table([], 5), words[1]) == (0, 5, 0)
    assert (run_table([("append_one", words)] * 2, 9, stop=words[1:].ctypes.data), words[1]) == (1, 11)


def test_another_python_thread_can_stop_a_table(start):
    start(2)
    words, stop = np.zeros((2, 2), np.int64)

    def watch():
        while words[1] < 10:
            pass
        stop[0] = 1

    threading.Thread(target=watch, daemon=True).start()
    assert 2 * run_table([("meet", words)], 2**62, stop.ctypes.data) == words[1] >= 10


def test_no_group_is_lost_or_repeated_as_threads_come_and_go(start):
    for threads in (17, 2, 1, 5):
        x, count = start(threads)
        for _ in range(500):
            count()
        assert np.all(x.to_numpy() == 501) and len(workers()) == threads - 1


def test_kernels_run_where_the_system_grants_few_threads(start, monkeypatch):
    start(1)
    begin = threading.Thread.start

    def grant_one(thread):
        if workers():
            raise RuntimeError("can't start new thread")
        begin(thread)

    monkeypatch.setattr(threading.Thread, "start", grant_one)
    x, _ = start(6)
    assert np.all(x.to_numpy() == 1) and len(workers()) == 1


def test_a_pool_grows_on_our_threads_while_numbas_wait(start):
    @numba.njit(parallel=True)
    def fill(x):
        for n in numba.prange(100_000):
            x[2 * n] = 1

    start(3)
    sn.root.hash(sn.i).dense(sn.i, 2).place(x := sn.field(sn.i32))
    fill(x)
    assert x.to_coo()[1].sum() == 100_000


def test_a_process_ends_while_its_workers_wait_and_changes_no_variable(tmp_path):
    script = """
        before = dict(os.environ)
        assert not workers()
        import atexit
        atexit.register(lambda: (count(), print(x[5], workers(), before == os.environ)))
        count()
    """
    assert run_script(tmp_path / "ending.py", COUNTING + script) == ("2 2 True\n", "")


def test_children_and_grandchildren_run_kernels_on_threads(tmp_path):
    script = """
        for generation in range(3):
            count()
            if generation < 2 and (child := os.fork()):
                assert os.waitpid(child, 0)[1] == 0
                count()
                break
        print(generation, set(x.to_numpy().tolist()), workers(), flush=True)
    """
    assert run_script(tmp_path / "family.py", COUNTING + script) == ("2 {3} 2\n1 {3} 2\n0 {2} 2\n", "")


@pytest.mark.parametrize("work", ["count()", "compiler.compile_text(sharing.source())"])
def test_a_fork_waits_for_another_threads_kernel_or_compilation(tmp_path, work):
    script = f"""
        from snodes_cpu import compiler, sharing
        def rival():
            while not done.is_set():
                {work}
        def job():
            assert len(set(x.to_numpy().tolist())) == 1
            sn.field(sn.f32, 5).fill(2)
            count()
            assert workers() == 2
        count()
        done = threading.Event()
        (thread := threading.Thread(target=rival)).start()
        for _ in range(3):
            (child := multiprocessing.get_context("fork").Process(target=job, daemon=True)).start()
            child.join(100)
            print(child.exitcode, flush=True)
        done.set()
    """
    assert run_script(tmp_path / "rival.py", COUNTING + script)[0] == "0\n" * 3


def test_a_forked_child_is_told_that_the_gpu_is_its_parents(tmp_path):
    script = """
        import ctypes, os, snodes as sn, snodes_gpu
        from unittest.mock import Mock
        driver = Mock(total_memory=1 << 30, processors=1, **{"allocate.return_value": 256})
        driver.download = driver.start_download = lambda to, _, size: ctypes.memset(to, 0, size)
        pinned = ctypes.create_string_buffer(1 << 16)
        driver.allocate_pinned.return_value = ctypes.addressof(pinned)
        snodes_gpu.create = lambda *_: snodes_gpu.GpuBackend(driver)
        sn.init(sn.cuda, offline_cache=False)
        x, array = sn.field(sn.i32, 4), sn.ndarray(sn.i32, 4)
        @sn.kernel
        def touch():
            x[0] = 1
        uses = [touch, x.to_numpy, lambda: x[0], lambda: array.fill(0), lambda: sn.field(int, 9).fill(1)]
        for use in uses:
            use()
        if not os.fork():
            driver.reset_mock()
            for use in uses:
                try:
                    use()
                except sn.BackendError as error:
                    print("forked process" in str(error))
            sn.init(sn.cpu)
            x = sn.field(sn.i32, 4)
            touch()
            print(x[0], driver.mock_calls)
        else:
            os.wait(), touch()
    """
    assert run_script(tmp_path / "gpu.py", script) == ("True\n" * 5 + "1 []\n", "")
