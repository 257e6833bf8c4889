"""What pipelines compute, on the reference, on the CPU and on a simulated GPU."""

import _thread
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from csp_parts import Block, Counts, M, N, Vector, add_one, chain, count, diamond, farm, ramp, read, total, write

import htp
import htp_csp as csp
import htp_tile as tl
import htp_wsp as wsp
from htp_cpu import native

T = tl.dtype_var("T")
Matrix = tl.Tensor[tl.f32, M, N]


@pytest.mark.parametrize("capacity", [0, 3])
def test_a_farm_keeps_the_order(run, capacity):
    for n in (0, 1, 16 * 4 + 3):
        run(farm, x := ramp(n), y := np.zeros(n, np.float32), 3, capacity)
        assert np.array_equal(y, x + 1)


def test_a_broadcast_and_a_zip(run):
    run(diamond, x := ramp(70), y := np.zeros(70, np.float32), 0)
    assert np.array_equal(y, 2 * x + 1)


def test_items_of_several_parts_and_any_type(run):
    Item = (int, (tl.Tile[T, 2, N], tl.f16), bool)

    @csp.process
    def send(x: tl.Tensor[T, M, N], out: csp.Out[Item]):
        for m in tl.tiles(M):
            out.put((m.start, (x[m, :], 0.5), m.size == 2))

    @csp.process
    def keep(src: csp.In[Item], y: tl.Tensor[T, M, N]):
        for at, (rows, scale), is_whole in src:
            y[at : at + rows.shape[0], :] = rows * (2 if is_whole and scale == 0.5 else 3)

    @csp.pipeline
    def copy(x: tl.Tensor[T, M, N]) -> tl.Tensor[T, M, N]:
        y, items = tl.empty_like(x), csp.channel(Item)
        keep(items, y)
        send(x, items)
        return y

    x = np.arange(15, dtype=np.int16).reshape(5, 3)
    assert np.array_equal(run(copy, x), x * [[2], [2], [2], [2], [3]])


def test_an_item_outlives_later_gets(run):
    @csp.process
    def differences(src: csp.In[Block], out: csp.Out[Block]):
        first = previous = src.get()
        out.put(first)
        for block in src:
            out.put(block - previous + first)
            previous = block

    @csp.pipeline
    def program(x: Vector, y: Vector):
        a, b = csp.channels(Block, 2, capacity=0)
        read(x, a)
        differences(a, b)
        write(b, y)

    run(program, x := ramp(160) ** 2, y := np.zeros(160, np.float32))
    rows = x.reshape(10, 16)
    assert np.array_equal(y.reshape(10, 16), [rows[0], *(np.diff(rows, axis=0) + rows[0])])


def test_events_order_shared_memory(run):
    @csp.process
    def fill(x: Vector, shared: tl.Tensor[tl.f32, 16], full: csp.Out[csp.Event], empty: csp.In[csp.Event]):
        for n in tl.tiles(N, size=16):
            shared[: n.size] = x[n] * 2
            full.put()
            empty.get()

    @csp.process
    def drain(shared: tl.Tensor[tl.f32, 16], y: Vector, full: csp.In[csp.Event], empty: csp.Out[csp.Event]):
        for n in tl.tiles(N, size=16):
            full.get()
            block = shared[: n.size]
            empty.put()
            y[n] = block

    @csp.pipeline
    def program(x: Vector, y: Vector):
        shared, (full, empty) = tl.empty((16,), tl.f32), csp.channels(csp.Event, 2)
        fill(x, shared, full, empty)
        drain(shared, y, full, empty)

    run(program, x := ramp(100), y := np.zeros(100, np.float32))
    assert np.array_equal(y, 2 * x)


@csp.pipeline
def add_two(src: csp.In[Block], out: csp.Out[Block]):
    middle = csp.channel(Block, capacity=0)
    add_one(src, middle)
    add_one(middle, out)


@tl.kernel
def halve(x: Vector):
    for n in tl.parallel(N):
        x[n] = x[n] / 2


@wsp.workload
def quarter(x: Vector):
    halve(x)
    halve(x)


def test_pipelines_nest_and_mix_with_kernels_and_workloads(run):
    @csp.process
    def aside(z: Vector):
        quarter(z)
        chain(z[: N // 2], z[N - N // 2 :], 0)

    @csp.pipeline
    def program(x: Vector, y: Vector, z: Vector):
        halve(x)
        a, b, c = csp.channels(Block, 3)
        read(x, a)
        add_two(a, b)
        add_two(b, c)
        write(c, y)
        aside(z)
        halve(y)

    run(program, ramp(40), y := np.zeros(40, np.float32), z := ramp(40))
    assert np.array_equal(y, (ramp(40) / 2 + 4) / 2) and np.array_equal(z, np.tile(ramp(20) / 4, 2))


@pytest.mark.parametrize("decorator", [tl.kernel, wsp.workload])
@pytest.mark.parametrize("stages", [1, 8])
def test_one_instance_for_each_parallel_iteration(run, decorator, stages):
    @decorator
    def rows(x: Matrix, y: Matrix):
        for m in tl.each(M):
            chain(x[m], y[m], stages)

    run(rows, x := ramp(5 * 20).reshape(5, 20), y := np.zeros((5, 20), np.float32))
    assert np.array_equal(y, x + stages)


def test_ends_chosen_at_run_time_and_merged(run):
    @csp.process
    def route(keys: Counts, outs: list[csp.Out[int]]):
        for i in range(N):
            outs[keys[i] % len(outs)].put(keys[i])

    @csp.pipeline
    def program(keys: Counts, y: Counts):
        lanes, merged = csp.channels(int, 3, capacity=1), csp.channel(int)
        route(keys, lanes)
        csp.merge(lanes, merged)
        total(merged, y)

    keys, y = np.array([0, 3, 6, 1, 5, 8, 9, 12]), np.zeros(8, np.int64)
    run(program, keys, y)
    assert y[0] == keys.sum()


def test_polling_and_a_writer_that_stops_with_its_reader(run):
    @csp.process
    def naturals(out: csp.Out[int]):
        n = 0
        while not out.closed:
            if csp.select(out, block=False) == 0:
                out.put(n)
                n += 1

    @csp.process
    def first(src: csp.In[int, csp.affine], y: Counts):
        for at, item in enumerate(src):
            y[at] = item
            if at == N - 1:
                break

    @csp.pipeline
    def program(y: Counts):
        numbers = csp.channel(int, capacity=2)
        naturals(numbers)
        first(numbers, y)

    run(program, y := np.zeros(6, np.int64))
    assert np.array_equal(y, np.arange(6))


@csp.process
def ask(n: Counts, first: csp.Out[int], second: csp.Out[int]):
    for i in range(n[0]):
        first.put(i)
    second.put(0)


@csp.process
def answer(n: Counts, first: csp.In[int], second: csp.In[int]):
    second.get()
    for _ in range(n[1]):
        assert first.get() < 1 + n[2], "too large"


@csp.pipeline
def by_data(n: Counts):
    early, late = csp.channel(int, capacity=2), csp.channel(int)
    ask(n, early, late)
    answer(n, early, late)


@pytest.mark.parametrize(
    ("counts", "code", "words"),
    [
        (
            [3, 3, 9],
            "csp.deadlock",
            ["`ask` waits to put into `early`", "`answer` waits to get from `late`", "first.put"],
        ),
        ([1, 2, 9], "csp.protocol", ["`early`, which was closed after 1", "first.get()"]),
        ([2, 1, 9], "csp.protocol", ["reader of `early` has ended after 1 item(s), but 2"]),
        ([2, 2, 0], "run.assertion-failed", ["too large", "`ask`", "`answer`"]),
    ],
)
def test_what_depends_on_data_fails_in_the_run(run, counts, code, words):
    with pytest.raises(htp.Error) as caught:
        run(by_data, np.array(counts))
    assert caught.value.code == code and all(word in str(caught.value) for word in words), caught.value
    run(by_data, np.array([2, 2, 9]))


@pytest.mark.parametrize("level", ["core", "group"])
def test_a_failure_stops_processes_that_wait(run, level):
    @csp.process
    def picky(src: csp.In[int], y: Counts):
        for item in src:
            y[item] = item

    @csp.pipeline
    def program(y: Counts):
        numbers = csp.channel(int, capacity=1)
        count(1 << 40, numbers)
        picky(numbers, y)

    with pytest.raises(htp.Error, match="index 3 is out of range") as caught:
        run(wsp.schedule(program, wsp.map("picky", level)), np.zeros(3, np.int64))
    assert all(f"`{name}`" in str(caught.value.notes) for name in ("count", "picky"))


@pytest.mark.parametrize(
    "directives",
    [
        [wsp.map("add_one", "group"), wsp.buffer("links", space="local", copies=3)],
        [wsp.limit(threads=1), wsp.unroll("read.n", 2)],
        [wsp.megakernel(), wsp.pipeline("read.n", stages=2), wsp.map("read", "core")],
    ],
)
def test_directives_change_no_result(run, directives):
    run(wsp.schedule(chain, *directives), x := ramp(100), y := np.zeros(100, np.float32), 2)
    assert np.array_equal(y, x + 2)


def test_processes_are_blocks_or_warps_as_mapped():
    def launch(*directives):
        package = htp.compile(wsp.schedule(chain, *directives).specialize(stages=2), "cuda:sm_90a")
        x, y = ramp(50), np.zeros(50, np.float32)
        package.simulate(x, y)
        assert np.array_equal(y, x + 2)
        return package.read("codegen/launch.json").decode()

    assert '"least_blocks": 4' in launch() and '"least_blocks": 1' in launch(wsp.map("read", "warp"))
    with pytest.raises(htp.Error, match="a core has 8 groups"):
        htp.compile(wsp.schedule(chain, wsp.limit(threads=1)).specialize(stages=7), "cuda:sm_80")


def test_a_workload_names_the_parts_of_one_call():
    @wsp.workload
    def twice(x: Vector, y: Vector):
        chain(x, y)
        chain(y, x)

    scheduled = wsp.schedule(twice, wsp.buffer("chain#1.links", copies=7), wsp.map("chain.add_one", "group"))
    networks = json.loads(htp.compile(scheduled, "cpu").read("ir/networks.json"))["networks"]
    assert [each["channels"][0]["capacity"] for each in networks] == [2, 7]
    with pytest.raises(htp.Error, match=r"links\[0\]"):
        htp.compile(wsp.schedule(twice, wsp.buffer("link", copies=7)), "cpu")
    with pytest.raises(htp.Error, match="its size decides how many items"):
        htp.compile(wsp.schedule(twice, wsp.tile("read.n", 8)), "cpu")


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_more_processes_than_threads(threads):
    native.set_threads(threads)
    try:
        for _ in range(20):
            chain(x := ramp(3000), y := np.zeros(3000, np.float32), 62, 0)
            assert np.array_equal(y, x + 62)
    finally:
        native.set_threads(None)


def test_an_interrupt_ends_a_pipeline():
    @csp.pipeline
    def program(n: int, y: Counts):
        numbers = csp.channel(int, capacity=64)
        count(n, numbers)
        total(numbers, y)

    program(10, y := np.zeros(1, np.int64))
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        program(1 << 60, y)
    program(100_000, y)
    assert y[0] == sum(range(100_000))


def test_processes_print(capsys, run):
    @csp.process
    def show(src: csp.In[int]):
        for item in src:
            print("got", item)

    @csp.pipeline
    def program(y: Counts):
        count(N, numbers := csp.channel(int))
        show(numbers)

    run(program, np.zeros(2, np.int64))
    assert capsys.readouterr().out == "got 0\ngot 1\n"


def without_channels():
    target = htp.compile(halve, "cpu").target
    return htp.Target(
        target.name, target.hardware, [each for each in target.capabilities if "channels" not in str(each)]
    )


@pytest.mark.parametrize(("program", "scale"), [(chain, 1), (farm, 1), (diamond, 2)])
def test_a_target_without_channels_gets_tasks(program, scale):
    package = htp.compile(program, without_channels())
    assert (
        "sync."
        not in package.read(
            next(each["snapshot"] for each in package.manifest["passes"] if "channels" in each["name"])
        ).decode()
    )
    for n in (0, 5, 200):
        package(x := ramp(n), y := np.zeros(n, np.float32))
        assert np.array_equal(y, scale * x + 1)


def test_tasks_need_counts():
    with pytest.raises(htp.Error, match="`early` depends on data") as caught:
        htp.compile(by_data, without_channels())
    assert caught.value.code == "csp.unsupported"


@pytest.mark.parametrize("machine", ["cpu", "cuda:sm_80"])
def test_every_snapshot_runs(machine):
    from htp_tile.reference.backend import Reference

    package = htp.compile(chain, machine)
    for snapshot in filter(
        None, (each["snapshot"] for each in package.manifest["passes"][: 12 if machine == "cpu" else 8])
    ):
        Reference(package, snapshot).call(x := ramp(40), y := np.zeros(40, np.float32))
        assert np.array_equal(y, x + 1), snapshot


def test_the_network_is_drawn(tmp_path):
    spec, environment = f"{Path(__file__).with_name('csp_parts.py')}:farm", {**os.environ}
    drawn = subprocess.run(
        [sys.executable, "-m", "htp", "graph", spec], capture_output=True, text=True, env=environment
    )
    assert "jobs[2]: Tile[f32, 16], capacity 1" in drawn.stdout and "add_one#2" in drawn.stdout, drawn.stderr
