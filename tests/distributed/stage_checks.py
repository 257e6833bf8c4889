"""Pipelines and segments across ranks. Every rank runs the named checks, and rank 0 prints each that passes."""

import sys
import time
from functools import partial

import numpy as np
import pytest
from mpi4py import MPI

import htp
import htp_csp as csp
import htp_distributed as dist
import htp_graph as graph
import htp_layout as lay
import htp_tile as tl
import htp_wsp as wsp

N, M = tl.dims("N M")
T = tl.dtype_var("T")
RANK, SIZE, WORLD = dist.rank(), dist.size(), MPI.COMM_WORLD
LAST = SIZE - 1
Vector, Matrix = tl.Tensor[tl.f32, N], tl.Tensor[tl.f32, M, M]
Block = tl.Tile[tl.f32, 8]
Job = tuple[int, Block]


def pinned(pipeline, **ranks):
    return wsp.schedule(pipeline, *(wsp.map(name, "rank", at=rank) for name, rank in ranks.items()))


def refused(code, text, function, *args):
    with pytest.raises(htp.Error) as caught:
        function(*args)
    error = caught.value
    assert error.code == code or (error.code == "dist.rank-failed" and f"[{code}]" in error.message), error
    assert text in str(error), error


@csp.process
def deal(x: Vector, out: csp.Out[Job]):
    for n in tl.tiles(N, size=8):
        out.put((n.start, x[n]))


@csp.process
def work(jobs: csp.In[Job], w: Vector, y: Vector, sums: csp.Out[tl.f32]):
    for start, block in jobs:
        y[start : start + block.shape[0]] = block * w[0]
        sums.put(block.sum())


@csp.process
def add_up(sums: csp.In[tl.f32], total: tl.Tensor[tl.f32, 1]):
    for each in sums:
        total[0] += each


@csp.pipeline
def farm(x: tl.Tensor[T, N], w: tl.Tensor[T, N], y: tl.Tensor[T, N], rounds: int) -> float:
    total = tl.empty((1,), tl.f32)
    total[0] = 0.0
    for _ in range(rounds):
        blocks, merged = csp.channel(Job, capacity=0), csp.channel(tl.f32, capacity=3)
        jobs, sums = csp.channels(Job, 3, capacity=2), csp.channels(tl.f32, 3, capacity=0)
        deal(x, blocks)
        csp.scatter(blocks, jobs)
        for i in range(3):
            work(jobs[i], w, y, sums[i])
        csp.merge(sums, merged)
        add_up(merged, total)
    return total[0]


def a_farm():
    """Tuples, short tiles, rendezvous, `select`, writers on several ranks, a network in a loop, and a result."""
    placed = wsp.schedule(pinned(farm, scatter=LAST, add_up=1), wsp.map("work", "rank"))
    for n in [*np.random.default_rng(0).integers(1, 200, 6), 8, 0]:
        x, w = np.arange(n, dtype=np.float32), np.full(n, 3, np.float32)
        y = np.full(2 * n, RANK * 3, np.float32)[::2]  # what it holds differs between ranks
        assert placed(x if RANK == 0 else None, w if RANK < 3 else None, y, 2) == 2 * x.sum()
        assert np.array_equal(y, 3 * x)
    with dist.using(None):
        assert placed(x := np.ones(20, np.float32), x, np.empty_like(x), 1) == 20
    y = np.empty_like(x)
    refused("dist.tensor-absent", "rank 1 uses `w`", placed, x, None if RANK == 1 else x, y, 1)
    refused("dist.mismatch", "the shape of `x`", placed, x[RANK:], x[RANK:], y[RANK:], 1)
    refused("dist.mismatch", "`rounds`", placed, x, x, y, RANK)
    assert placed(x, x, y, 1) == 20


@csp.process(host=True)
def produce(log: list, is_awaited: bool, out: csp.Out[object]):
    while not out.closed:
        out.put({"rank": dist.rank(), "number": len(log)})
        log.append(time.monotonic())
        if len(log) == 4 and is_awaited:
            WORLD.send(None, 0)


@csp.process(host=True)
def consume(log: list, src: csp.In[object, csp.affine]):
    log.append(src.get())
    WORLD.recv(source=LAST)
    time.sleep(0.2)
    log += [time.monotonic(), src.get(), src.get()]
    with pytest.raises(htp.Error, match="running the processes of a pipeline"):
        dist.shard(np.ones(4), lay.Dist(lay.Mesh(a=SIZE))).gather()


@csp.pipeline
def endless(log: list):
    items = csp.channel(object, capacity=3)
    produce(log, True, items)
    consume(log, items)


def hosts_and_back_pressure():
    """The writer runs ahead while the reader works, by just the capacity, and stops when the reader ends."""
    pinned(endless, produce=LAST)(log := [])
    logs = WORLD.allgather(log)
    first, woke, *others = logs[0]
    assert [first, *others] == [{"rank": LAST, "number": n} for n in range(3)]
    assert sum(each < woke for each in logs[LAST]) == 1 + 3
    assert not any(logs[1:LAST])


@csp.process
def double(src: csp.In[int], out: csp.Out[int]):
    for each in src:
        assert each != 13, "unlucky"
        out.put(2 * each)


@csp.pipeline
def service(numbers: csp.In[int], doubles: csp.Out[int]):
    double(numbers, doubles)


def serve(values, drains=True):
    numbers, doubles = csp.channel(int, capacity=2), csp.channel(int, capacity=2)
    with pinned(service, double=LAST).start(numbers, doubles):
        if RANK:
            return refused("csp.bad-usage", "on rank 0", numbers.put, 1)
        for each in values:
            numbers.put(each)
            assert not drains or doubles.get() == 2 * each


def a_caller_feeds_and_drains():
    serve(range(10))


@csp.process
def fill(y: Vector, done: csp.Out[csp.Event]):
    y[0] = 1.0
    done.put()


@csp.process
def look(y: Vector, z: Vector, done: csp.In[csp.Event]):
    done.get()
    z[0] = y[0]


@csp.pipeline
def through_memory(y: Vector, z: Vector):
    done = csp.channel(csp.Event)
    fill(y, done)
    look(y, z, done)


def bad_places():
    y, z = np.zeros((2, 1), np.float32)
    refused("dist.tensor-shared", "`look` on rank 1 may read it", pinned(through_memory, look=1), y, z)
    refused("dist.too-few-ranks", "mapped to rank 2", pinned(through_memory, look=2), y, z)


@tl.kernel
def accumulate(x: Matrix, into: Matrix):
    for m in tl.parallel(M):
        into[m, :] += x[m, :]


@graph.function
def model(x: Matrix, a: Matrix, b: Matrix) -> tuple[Matrix, tl.Tensor[tl.f32], Matrix]:
    seen = tl.empty((M, M), tl.f32, fill=1)
    with graph.segment("first", device=1):
        hidden = x @ a
        accumulate(hidden, seen)
    with graph.segment("second"):
        squared = hidden * hidden
        accumulate(hidden, seen)
    with graph.segment("third", device=LAST):
        return squared @ b + hidden, tl.sum(squared), seen


def segments():
    random = np.random.default_rng(0)
    for n in (5, 300, 0):
        x, a, b = random.integers(-1, 2, (3, n, n)).astype(np.float32)
        hidden = x @ a.T
        out, total, seen = model(x if RANK == 0 else None, a.T if RANK == 1 else None, b if RANK == LAST else None)
        assert np.array_equal(out, hidden**2 @ b + hidden) and np.array_equal(seen, 1 + 2 * hidden)
        np.testing.assert_allclose(total, (hidden**2).sum(), rtol=1e-5)
    refused("dist.tensor-absent", "every rank passes None for `a`", model, x, None, b)
    if SIZE == 4:
        with dist.using(WORLD.Split(RANK // 2)):
            refused("dist.too-few-ranks", "the segment `third` is on device 3", model, x, a, b)


@csp.process
def talk(x: Vector, out: csp.Out[int], src: csp.In[int]):
    for i in range(int(x[0])):
        out.put(i)
    for _ in range(int(x[0])):
        src.get()


@csp.pipeline
def crossed(x: Vector):
    there, back = csp.channels(int, 2, capacity=2)
    talk(x, there, back)
    talk(x, back, there)


@csp.process(host=True)
def break_down(src: csp.In[object, csp.affine]):
    raise KeyError(src.get()["number"])


@csp.pipeline
def broken(log: list):
    items = csp.channel(object, capacity=3)
    produce(log, False, items)
    break_down(items)


@csp.process(host=True)
def offer(y: Vector, item: object, out: csp.Out[object]):
    if callable(item):
        out.put(item)
    else:
        y[0] = item


@csp.process(host=True)
def accept(y: Vector, src: csp.In[object]):
    list(src)


@csp.pipeline
def hand_over(y: Vector, item: object):
    items = csp.channel(object)
    offer(y, item, items)
    accept(y, items)


class Unreadable:
    __call__ = None  # so `offer` puts it

    def __reduce__(self):
        return int, ("no number",)


def failures():
    """Each ends its job, so each has a communicator of its own."""
    talking = wsp.schedule(crossed, wsp.map("talk", "rank"))
    talking(np.array([2], np.float32))
    handing = partial(pinned(hand_over, accept=1), np.zeros(1, np.float32))
    handing(0.0)  # which changes nothing
    for code, text, function, argument in [
        ("dist.tensor-shared", "`offer` on rank 0 writes `y`", handing, 1.0),
        ("dist.bad-item", "an item of `items`", handing, lambda: None),
        ("dist.bad-item", "an item of `items`", handing, Unreadable()),
        ("csp.deadlock", "`talk#0` on rank 0, `talk#1` on rank 1", talking, np.array([3], np.float32)),
        ("csp.host-failed", "rank 1", pinned(broken, break_down=1), []),
        ("run.assertion-failed", "rank 1", serve, [1, 13]),
        ("csp.deadlock", "`double` on rank 1", lambda values: serve(values, drains=False), range(12)),
    ]:
        with dist.using(WORLD.Dup()):
            refused(code, text, function, argument)


for name in sys.argv[1:]:
    globals()[name]()
    WORLD.Barrier()
    if RANK == 0:
        print(f"passed {name}", flush=True)
