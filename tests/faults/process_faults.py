"""Many processes, forks, many threads and long lives."""

import gc
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from fault_kit import IS_LONG, N, assert_right, compiled, contents, debris, finish, row_sums, start

import htp
import htp_csp as csp
import htp_tile as tl
from htp.cache import Cache
from htp.storage import write_package

POOLED = 2000  # rows for which `row_sums` uses the pool


def sixteen_processes_share_a_cache_that_is_being_emptied():
    target = "cpu" if IS_LONG else "numpy"
    os.environ["HTP_CACHE_SIZE"] = str(3 * sum(len(x) for x in contents(compiled(0, target).path).values() if x))

    def work(seed):
        rng = random.Random(seed)
        for _ in range(8 if IS_LONG else 3):
            compiled(rng.choice([1, 2, 10 + seed]), target)
            if rng.random() < 0.2:
                Cache(htp.Config.find()).clear()

    assert [finish(child) for child in [start(work, seed) for seed in range(16)]] == [0] * 16
    for entry in Path("cache/packages").iterdir():
        htp.load(entry)
    assert not debris()


def sixteen_processes_write_to_one_folder():
    wanted = [contents(compiled(plus, out=f"clean{plus}").path) for plus in range(4)]

    def work(plus):
        for _ in range(3):
            write_package(Path("out"), {path: data for path, data in wanted[plus % 4].items() if data})

    assert [finish(child) for child in [start(work, plus) for plus in range(16)]] == [0] * 16
    assert contents("out") in wanted and not debris()


def a_fork_comes_during_another_threads_first_compile():
    """That thread is inside an import, whose lock nobody in the child would ever release."""
    reached, forked = threading.Event(), threading.Event()

    def pause(event, args):
        if event == "exec" and "htp_passes" in getattr(args[0], "co_filename", "") and not reached.is_set():
            reached.set()
            forked.wait(0.3)

    sys.addaudithook(pause)
    with ThreadPoolExecutor(1) as thread:
        compiling = thread.submit(assert_right, row_sums.on("cpu"), 0, POOLED)
        reached.wait()
        child = start(assert_right, row_sums.on("cpu"), 0, POOLED)
        forked.set()
        compiling.result()
    assert finish(child) == 0


def forks_come_while_threads_compile_and_call():
    done, kinds = threading.Event(), 12 if IS_LONG else 1

    def work(plus):
        assert_right(row_sums.specialize(plus=plus % kinds).on("cpu"), plus % kinds, POOLED)

    def keep_working(plus):
        while not done.is_set():
            work(plus := plus + 1)

    with ThreadPoolExecutor(6) as threads:
        working = [threads.submit(keep_working, plus) for plus in range(6)]
        try:
            for plus in range(30 if IS_LONG else 2):
                time.sleep(0.01)
                assert finish(start(work, plus)) == 0
        finally:
            done.set()
        for each in working:
            each.result()


@csp.process
def double(numbers: csp.In[int], doubled: csp.Out[int]):
    for number in numbers:
        doubled.put(2 * number)


@csp.pipeline
def doubling(numbers: csp.In[int], doubled: csp.Out[int]):
    double(numbers, doubled)


def use_a_pipeline(meanwhile=lambda *_: None):
    numbers, doubled = csp.channel(int, capacity=2), csp.channel(int, capacity=2)
    with doubling.start(numbers, doubled) as running:
        for number in range(2):
            numbers.put(number)
            meanwhile(running, numbers, doubled)
            assert doubled.get() == 2 * number


def a_fork_comes_while_a_pipeline_is_open():
    def in_child(running, numbers, doubled):
        use_a_pipeline()
        for use in (doubled.get, lambda: numbers.put(1), running.wait, running.stop, running.close):
            try:
                use()
            except htp.Error as error:
                assert "fork" in error.message, error
            else:
                raise AssertionError("the parent's pipeline ran in the child")

    def fork(*open_pipeline):
        assert finish(start(in_child, *open_pipeline)) == 0

    use_a_pipeline(fork)


@tl.kernel
def pick(x: tl.Tensor[tl.f32, N], at: int) -> float:
    return x[at]


def resources():
    gc.collect()
    return {
        "kilobytes": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024,
        "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
        "blocks": sys.getallocatedblocks(),
    }


def stays_level(name, count, step):
    before = resources()
    for number in range(count):
        step(number)
    growth = {kind: after - before[kind] for kind, after in resources().items()}
    print(count, name, growth)
    allowed = {"kilobytes": 4000, "mappings": 20, "descriptors": 0, "threads": 3, "blocks": 1000 + count // 100}
    return all(growth[kind] <= allowed[kind] for kind in growth)


def nothing_leaks():
    x, wide = np.ones((4, 5000), np.float32), np.ones((POOLED, 50), np.float32)
    small, row, swapped = x[:, :8].copy(), x[0], x[:, :8].astype(">f4")
    folder = compiled(7, "cpu", out="out").path

    def failing(function, *args):
        with suppress(htp.Error):
            function(*args)
            raise AssertionError("it did not fail")

    loads = {
        "calls": (1_000_000, lambda _: row_sums(small)),
        "calls on the pool": (50_000, lambda _: row_sums(wide)),
        "calls through a copy": (50_000, lambda _: row_sums(swapped)),
        "refused calls": (50_000, lambda _: failing(row_sums, row)),
        "failed checks": (50_000, lambda n: failing(pick, row, 5000 + n)),
        "shapes": (20_000, lambda n: row_sums(x[: 1 + n // 5000 % 4, : n % 5000])),
        "packages": (1000, lambda _: htp.load(folder)(small)),
        "specialised kernels": (500, lambda _: row_sums.specialize(plus=0)(small)),
        "pipelines": (1000, lambda _: use_a_pipeline()),
    }
    for name, (count, step) in loads.items():
        count //= 1 if IS_LONG else 50
        for number in range(count // 10 + 10):
            step(number)
        references = list(map(sys.getrefcount, (x, wide, small, row, swapped)))
        # The heap may grow once, for garbage that awaits the collector. A leak grows it again.
        assert stays_level(name, count, step) or stays_level(name, count, step), name
        assert list(map(sys.getrefcount, (x, wide, small, row, swapped))) == references, name
