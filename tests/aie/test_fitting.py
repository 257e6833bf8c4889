"""Programs that fit the array only once they are rearranged."""

import subprocess
import sys
from typing import Annotated

import numpy as np
import pytest
from test_programs import BF16, Block, K, M, Matrix, N, Row, add_one, cores_of, rand, read, write

import htp
import htp_csp as csp
import htp_layout as lay
import htp_tile as tl
import htp_wsp as wsp
from htp_aie.host import with_bodies
from htp_tile import normal


def agree(kernel, *arguments, simulate=False, **sizes):
    """Compares with `numpy`. The mapped program runs there too, which is quicker than building its C++."""
    package = htp.compile(kernel.specialize(**sizes), "aie")
    mapped = normal.Snapshot(next(package.path.glob("ir/*-map-to-array.py"))).on("numpy")
    outcomes = []
    for run in (package.simulate if simulate else mapped, kernel.specialize(**sizes).on("numpy")):
        copies = [each.copy() for each in arguments]
        with with_bodies("portable"):
            outcomes.append([*(run(*copies) or ()), *copies])
    for got, want in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(got, want)
    return package


@csp.pipeline
def farm(x: Row, y: Row, workers: tl.Const[int]):
    blocks, done = csp.channels(Block, 2)
    jobs, results = csp.channels(Block, workers), csp.channels(Block, workers)
    read(x, blocks)
    csp.scatter(blocks, jobs)
    for i in range(workers):
        add_one(jobs[i], results[i])
    csp.gather(results, done)
    write(done, y)


@pytest.mark.parametrize("length", [1, 16 * 7 + 3])
def test_each_worker_of_a_farm_is_a_core(length):
    assert cores_of(agree(farm, rand(length), rand(length), simulate=True, N=length, workers=3)) == [7]


def test_processes_that_take_turns_pass_more_items_than_a_core_holds():
    assert cores_of(htp.compile(farm.specialize(N=20_001, workers=7), "aie")) == [1]
    agree(farm, rand(16), rand(16), N=16, workers=7)


def test_a_reader_that_counts_its_items_stores_them_in_place():
    @csp.process
    def collect(src: csp.In[Block], y: tl.Tensor[tl.f32, M]):
        for at, block in enumerate(src):
            y[at] = block.sum()

    @csp.pipeline
    def sums(x: Row, y: tl.Tensor[tl.f32, M]):
        blocks = csp.channel(Block)
        read(x, blocks)
        collect(blocks, y)

    assert cores_of(agree(sums, rand(160), rand(20_000), N=160, M=20_000)) == [2]


def test_a_cycle_of_channels_in_a_short_loop():
    @csp.process
    def ask(x: Row, out: csp.Out[Block], back: csp.In[Block]):
        for n in tl.tiles(N, size=16):
            out.put(x[n])
            x[n] = back.get()

    @csp.pipeline
    def twice(x: Row):
        for _ in range(2):
            there, back = csp.channels(Block, 2)
            ask(x, there, back)
            add_one(there, back)

    assert [each for each in cores_of(agree(twice, rand(40), N=40)) if each > 1] == [2, 2]


def test_a_refused_pipeline_is_told_what_would_help():
    @csp.pipeline
    def merged(x: Row, y: Row):
        first, second = csp.channels(Block, 2)
        read(x, first)
        csp.merge([first], second)
        write(second, y)

    with pytest.raises(htp.Error) as caught:
        htp.compile(merged.specialize(N=64), "aie")
    assert "`select`" in caught.value.hint


def test_an_int_parameter_that_is_an_index_is_fixed():
    @tl.kernel
    def append(cache: Matrix, x: Row, at: int):
        cache[at, :] = x[:]

    package = htp.compile(append.specialize(M=999, N=64), "aie")
    assert b'"at"' in package.read("codegen/launch.json")
    package.simulate(cache := np.zeros((999, 64), np.float32), rand(64), -2)
    assert np.array_equal(np.flatnonzero(cache.any(1)), [997])


def test_a_store_that_may_reach_more_than_a_core_holds():
    @tl.kernel
    def append(cache: Matrix, x: tl.Tensor[tl.f32, K, N], slots: tl.Tensor[tl.i32, K]):
        for k in tl.each(K):
            cache[slots[k], :] = x[k, :]
        cache[slots[:], 0] = x[:, 1]

    agree(append, rand(301, 65), rand(3, 65), np.int32([300, 0, -7]), simulate=True, M=301, N=65, K=3)


@pytest.mark.parametrize("count", [-1, 2, 9])
def test_a_loop_whose_count_is_capped_reads_more_than_a_core_holds(count):
    @tl.kernel
    def look_up(table: Matrix, rows: tl.Tensor[tl.i32, 5], y: tl.Tensor[tl.f32, 4, N]):
        for i in range(min(rows[4], 4)):
            y[i, :] = table[rows[i], :]

    agree(look_up, rand(301, 65), np.int32([300, 0, -7, 150, count]), rand(4, 65), M=301, N=65)


def test_a_count_without_a_cap_is_named_as_the_cause_of_a_refusal():
    @tl.kernel
    def look_up(table: Matrix, rows: tl.Tensor[tl.i32, 5], y: tl.Tensor[tl.f32, 4, N]):
        for i in range(rows[4]):
            y[i, :] = table[rows[i], :]

    with pytest.raises(htp.Error, match=r"(?s)data decides how many turns.*range\(min\(") as caught:
        htp.compile(look_up.specialize(M=301, N=65), "aie")
    assert caught.value.code == "aie.unsupported" and "range(rows[4])" in caught.value.where.text


@tl.kernel
def swapped(x: Matrix, y: Matrix):
    first, second = x[:, :], y[:, :]
    x[:, :], y[:, :] = second, first


@tl.kernel
def smoothed(x: Matrix, y: Matrix):
    for _ in range(2):
        x[1:-1, :] = x[:-2, :] + x[2:, :]


@tl.kernel
def carried(x: Matrix, y: Matrix):
    total = x[:, :]
    for _ in range(2):
        total = total[::-1, :] + y[:, :]
    y[:, :] = total


@tl.kernel
def rearranged(x: Matrix, y: Matrix):
    return tl.concatenate([x, y], 1), x.reshape(-1) * 2, (y + 1).reshape(N, M), tl.cumsum(y, 1)


@tl.kernel
def pooled(x: Matrix, y: Matrix):
    return (x[:, :].reshape(M // 2, 2, N // 2, 2).max((1, 3)),)


@pytest.mark.parametrize("kernel", [swapped, smoothed, carried, rearranged, pooled])
def test_work_on_whole_tensors_that_no_core_holds(kernel):
    agree(kernel, rand(90, 200), rand(90, 200) + 1, M=90, N=200)


def test_an_accumulator_that_is_annotated_for_a_gpu_is_cut_down():
    @tl.kernel
    def matmul(a: tl.Tensor[tl.bf16, M, K], b: tl.Tensor[tl.bf16, K, N], c: Matrix):
        for m, n in tl.parallel(M, N, size=128):
            acc: Annotated[tl.Tile[tl.f32, 128, 128], lay.Space("register")] = tl.zeros((m.size, n.size))
            for k in tl.tiles(K, size=64):
                acc += a[m, k] @ b[k, n]
            c[m, n] = acc

    agree(matmul, rand(130, 70, dtype=BF16), rand(70, 130, dtype=BF16), rand(130, 130), M=130, K=70, N=130)


def test_a_limit_bounds_the_cores_that_share_a_whole_tensor():
    @tl.kernel
    def double(x: Matrix):
        x[:, :] = x[:, :] * 2

    assert cores_of(htp.compile(wsp.schedule(double, wsp.limit(threads=3)).specialize(M=99, N=999), "aie")) == [3]


def test_simulating_is_silent_when_a_library_warns_of_every_fork():
    script = """
import os, warnings
from htp_aie.host.isolation import isolated
message = "os.fork() was called. os.fork() is incompatible with multithreaded code, and JAX is multithreaded"
os.register_at_fork(before=lambda: warnings.warn(message, RuntimeWarning))
assert isolated(lambda: 1) == 1
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr
