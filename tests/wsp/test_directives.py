"""Each directive is obeyed, or refused with its reason."""

import ml_dtypes
import numpy as np
import pytest
import random_workloads
from wsp_kernels import (
    K,
    M,
    Matrix,
    N,
    above,
    add,
    blocked,
    bump,
    layer,
    product,
    running,
    scalars,
    serial,
    total,
    whole,
)

import htp
import htp_cuda
import htp_tile as tl
import htp_wsp as wsp
from htp_tile import normal
from htp_tile.normal.facts import Facts

GPU = "cuda:sm_80"
Vector = tl.Tensor[tl.f32, N]


@pytest.fixture(params=["cpu", GPU])
def machine(request):
    return request.param


def numbers(*shape):
    return np.random.default_rng(shape).integers(0, 7, shape).astype(np.float32)


def obeyed(program, target, directives, *arrays, after="obey-hints"):
    """Checks the result, and gives the statements after a pass, or after the last one before it that changed any."""
    package = htp.compile(wsp.schedule(program, *directives), target)
    want, got = ([each.copy() for each in arrays] for _ in range(2))
    np.testing.assert_equal((package.simulate if target == GPU else package)(*got), program.on("numpy")(*want))
    np.testing.assert_equal(got, want)
    passes = package.manifest["passes"]
    passes = passes[: [each["name"] for each in passes].index(after) + 1]
    snapshot = [each["snapshot"] for each in passes if each["snapshot"]][-1]
    return list(normal.walk(normal.parse(package.read(snapshot).decode()).entry.body))


def loops(statements):
    return [each for each in statements if isinstance(each, normal.Loop)]


def named(statements, name):
    return [each for each in statements if getattr(each, "name", "") == name]


def refusal(program, *directives, target="numpy"):
    with pytest.raises(htp.Error) as caught:
        htp.check(wsp.schedule(program, *directives), target)
    return caught.value


@tl.kernel
def sizes(y: Vector):
    for n in tl.parallel(N):
        y[n] = n.size


@wsp.workload
def twice(y: Vector, z: Vector):
    sizes(y)
    sizes(z)


def spans_of(program, target="numpy"):
    y, z = np.zeros((2, 7), np.float32)
    program.on(target)(y, z)
    return int(y[0]), int(z[0])


def test_a_name_means_every_match_and_the_last_size_counts(target):
    both = wsp.schedule(twice, wsp.tile("sizes.n", 4))
    assert spans_of(both, target) == (4, 4)
    assert spans_of(wsp.schedule(both, wsp.tile("sizes#1.n", 2)), target) == (4, 2)


def test_a_callee_keeps_its_schedule(target):
    by_five = wsp.schedule(sizes, wsp.tile("n", 5))

    @tl.kernel
    def caller(y: Vector, z: Vector):
        by_five(y)
        by_five(z)

    assert spans_of(caller, target) == (5, 5)
    assert spans_of(wsp.schedule(caller, wsp.tile("sizes#0.n", 6)), target) == (6, 5)


@tl.kernel
def diagonal(x: Matrix):
    for i in range(1, M):
        for j in range(N - 1):
            x[i, j] = x[i - 1, j + 1]


@tl.kernel
def downward(x: Matrix):
    for i in range(1, M):
        for j in range(N):
            x[i, j] += x[i - 1, j]


@wsp.workload
def shifted(x: Matrix, y: Matrix):
    blocked(x, y)
    above(y, x)


@wsp.workload
def summed(x: Matrix, y: Matrix):
    blocked(x, y)
    total(y, x)


@wsp.workload
def relay(x: Matrix):
    for i in range(1, M):
        serial(x[i - 1 : i, :], x[i : i + 1, :])
        bump(x[i : i + 1, :])


@pytest.mark.parametrize(
    ("program", "directive", "code", "words"),
    [
        (twice, wsp.tile("n", 4), "wsp.unknown-loop", "did you mean `sizes.n`"),
        (twice, wsp.tile("sizes#2.n", 4), "wsp.unknown-loop", "`sizes#1`"),
        (blocked, wsp.tile("m", 4), "wsp.not-open", "size=(4, 6)"),
        (diagonal, wsp.reorder("j", "i"), "wsp.dependence", "x[i - 1, j + 1]"),
        (product, wsp.reorder("k", "n"), "wsp.dependence", "`acc`"),
        (layer, wsp.reorder("add.m", "blocked.m"), "wsp.not-nested", "not inside"),
        (downward, wsp.map("i", "core"), "wsp.dependence", "read after write of `x`"),
        (bump, wsp.map("m", "lnae"), "wsp.unknown-level", "did you mean `lane`"),
        (summed, wsp.fuse("blocked", "total"), "wsp.dependence", "tl.sum(a[:, :])"),
        (layer, wsp.fuse("add", "blocked"), "wsp.unknown-task", "one after another"),
        (layer, wsp.fuse("blocked", "ad"), "wsp.unknown-task", "did you mean `add`"),
        (relay, wsp.pipeline("i", stages=2), "wsp.dependence", "next iteration of `i`"),
        (layer, wsp.buffer("betwen"), "wsp.unknown-buffer", "did you mean `between`"),
        (layer, wsp.buffer("between", space="l9"), "wsp.unknown-space", "known spaces"),
        (layer.specialize(M=64, N=64), wsp.limit(memory="8kB"), "wsp.capacity", "`between` takes 16384 bytes"),
    ],
)
def test_every_target_refuses_alike(program, directive, code, words):
    for target in ("numpy", "cpu", GPU):
        error = refusal(program, directive, target=target)
        assert error.code == code and repr(directive) in str(error)
        assert words in str(error)


def test_unrolling_past_the_limit_is_refused():
    error = refusal(scalars, wsp.unroll("i", 256), wsp.unroll("j", 256), target="numpy")
    assert error.code == "wsp.too-large" and "more than 100,000" in error.message and "unroll less" in error.hint
    assert "tl.each(M, N)" in error.where.text


def test_the_hardware_model_has_its_say():
    assert "has 32 members" in str(refusal(scalars, wsp.map("j", "lane", count=33), target=GPU))
    error = refusal(serial.specialize(N=1 << 17), wsp.buffer("part", space="shared"), target=GPU)
    assert error.code == "wsp.capacity" and "524288 bytes" in str(error) and str(163 * 1024) in str(error)
    assert refusal(layer, wsp.buffer("between", space="shared"), target=GPU).code == "wsp.dependence"
    assert refusal(downward, wsp.map("j", "core"), wsp.reorder("j", "i"), wsp.map("i", "lane")).code == "wsp.dependence"


def test_reorder(machine):
    found = obeyed(downward, machine, [wsp.reorder("j", "i")], numbers(5, 6))
    assert [each.axes[0].label for each in loops(found)] == ["j", "i"]
    (loop,) = loops(obeyed(bump, machine, [wsp.reorder("n", "m")], numbers(5, 6)))
    assert [axis.label for axis in loop.axes] == ["n", "m"]


@tl.kernel
def until_large(x: Vector, y: Vector):
    for i in range(N):
        if x[i] > 5:
            break
        y[i] = x[i] + 1


@pytest.mark.parametrize(("program", "loop", "stores"), [(running, "j", 4), (until_large, "i", 3), (scalars, "j", 3)])
def test_unroll(machine, program, loop, stores):
    shape = (11,) if program is until_large else (3, 11)
    found = obeyed(program, machine, [wsp.unroll(loop, 3)], numbers(*shape), np.zeros(shape, np.float32))
    assert len(named(found, "op.store")) == stores


def test_map_makes_a_loop_parallel_on_so_many_workers(machine):
    first = loops(obeyed(serial, machine, [wsp.map("m", "core", count=3)], numbers(70, 9), numbers(70, 9)))[0]
    assert first.parallel and first.axes[0].stop == 3


@pytest.mark.parametrize("level", ["warp", "lane"])
def test_map_to_the_parts_of_a_core(machine, level):
    found = obeyed(scalars, machine, [wsp.map("j", level)], numbers(3, 70), numbers(3, 70))
    assert named(found, "op.scatter") if machine == "cpu" else loops(found)[1].hint("level")
    obeyed(product, machine, [wsp.tile("m", 2), wsp.map("m", level)], numbers(5, 9), numbers(9, 7), numbers(5, 7))


def test_a_loop_that_was_merged_cannot_be_mapped_again():
    @tl.kernel
    def nest(x: Matrix):
        for i in range(M):
            for j in range(N):
                x[i, j] += 1

    twice_over = wsp.reorder("j", "i"), wsp.map("i", "core"), wsp.map("j", "core"), wsp.map("j", "lane")
    error = refusal(nest, *twice_over, target="cpu")
    assert error.code == "wsp.unknown-loop" and "merged" in error.message


def test_fusion_leaves_no_temporary(machine):
    @wsp.workload
    def work(x: Matrix, y: Matrix):
        first, second = tl.empty((M, N), tl.f32), tl.empty((M, N), tl.f32)
        add(x, x, first)
        bump(first)
        whole(first, second)
        add(second, x, y)

    found = obeyed(work, machine, [wsp.fuse("add", "bump", "whole", "add")], numbers(9, 70), numbers(9, 70))
    assert len(loops(found)) == len(named(found, "op.store")) == 1 and not named(found, "op.empty")


def test_fusion_shares_the_axes_that_it_can(machine):
    (outer, *_) = loops(obeyed(shifted, machine, [wsp.fuse("blocked", "above")], numbers(9, 20), numbers(9, 20)))
    assert [axis.label for axis in outer.axes] == ["n"]

    @wsp.workload
    def work(x: Matrix, w: tl.Tensor[tl.f32, N, N], y: Matrix):
        h = tl.empty((M, N), tl.f32)
        blocked(x, h)
        product(h, w, y)

    found = obeyed(work, machine, [wsp.fuse("blocked", "product")], numbers(9, 20), numbers(20, 20), numbers(9, 20))
    (made,) = named(found, "op.empty")
    assert list(map(str, made.result.shape)) == [loops(found)[0].axes[0].size, "N"]


def test_a_pipeline_loads_into_a_ring(machine):
    arrays = numbers(23, 64), numbers(23, 64)
    program, directives = serial.specialize(N=64), [wsp.tile("m", 2), wsp.pipeline("m", stages=3)]
    with htp_cuda.counting() as counts, htp_cuda.landing("both"):
        (ring,) = named(obeyed(program, machine, directives, *arrays), "op.empty")
    assert ring.result.shape == (3, 2, 64) and bool(counts.instructions["cp.async"]) == (machine == GPU)


@pytest.mark.parametrize("gpu", [GPU, "cuda:sm_90a"])
def test_a_products_stages_are_those_asked_for(gpu):
    @tl.kernel
    def matmul(a: tl.Tensor[tl.bf16, M, K], b: tl.Tensor[tl.bf16, K, N], c: Matrix):
        for m, n in tl.parallel(M, N, size=(64, 64)):
            acc = tl.zeros((m.size, n.size), tl.f32)
            for k in tl.tiles(K, size=64):
                acc += a[m, k] @ b[k, n]
            c[m, n] = acc

    def shared_bytes(stages):
        package = htp.compile(wsp.schedule(matmul, wsp.pipeline("k", stages=stages)), gpu)
        a, c = numbers(72, 520), numbers(72, 72)
        package.simulate(a.astype(ml_dtypes.bfloat16), a.T.copy().astype(ml_dtypes.bfloat16), c)
        np.testing.assert_array_equal(c, a @ a.T)
        (launch, _) = named(
            normal.walk(normal.parse(next(package.path.glob("ir/*-distribute.py")).read_text()).entry.body),
            "simt.launch",
        )
        return launch.attrs["shared"]

    assert shared_bytes(6) - shared_bytes(2) == 4 * 2 * 64 * 64 * 2


def test_tasks_of_different_iterations_overlap_through_copies_of_their_buffer(machine):
    @wsp.workload
    def rows(x: Matrix, y: Matrix):
        between = tl.empty((1, N), tl.f32)
        for i in range(M):
            blocked(x[i][None, :], between)
            serial(between, y[i : i + 1, :])

    directives = [wsp.pipeline("i", stages=2), wsp.buffer("between", copies=3)]
    found = obeyed(rows, machine, directives, numbers(5, 9), numbers(5, 9))
    assert 3 in [each.result.shape[0] for each in named(found, "op.empty")]
    assert any(each.hint("sections") for each in loops(found)) == (machine == "cpu")


def test_a_buffer_goes_where_it_is_put(machine):
    directives = [wsp.fuse("blocked", "serial"), wsp.buffer("h", space="local")]

    @wsp.workload
    def work(x: Matrix, y: Matrix):
        h = tl.empty((M, N), tl.f32)
        blocked(x, h)
        serial(h, y)

    directives.append(wsp.map("serial.m", "core"))
    (made,) = named(obeyed(work, machine, directives, numbers(9, 20), numbers(9, 20)), "op.empty")
    assert made.attrs["space"] == "local"
    with pytest.raises(htp.Error, match="at these sizes") as caught:
        wide = numbers(4, 1 << 20)
        wsp.schedule(work, *directives).on(machine, simulate=machine == GPU)(wide, wide.copy())
    assert caught.value.code == "wsp.capacity"


def test_limit_bounds_the_cores(machine):
    found = obeyed(layer, machine, [wsp.limit(threads=2)], numbers(9, 20), numbers(9, 20))
    outermost = [each.axes[0].stop for each in loops(found) if each.parallel]
    assert len(outermost) == 2 and all(Facts().le(each, 2) for each in outermost)


def test_a_limit_on_memory_sizes_an_open_loop(machine):
    @wsp.workload
    def work(x: Matrix, y: Matrix):
        h = tl.empty((M, N), tl.f32)
        for rows in tl.parallel(M):
            add(x[rows, :], x[rows, :], h[rows, :])
            serial(h[rows, :], y[rows, :])

    directives = [wsp.limit(threads=2, memory=2048)]
    found = obeyed(work.specialize(N=32), machine, directives, numbers(40, 32), numbers(40, 32), after="apply-schedule")
    assert 2 * loops(found)[0].axes[0].step * 32 * 4 <= 2048


@pytest.mark.parametrize(
    ("target", "seeds"), [("cpu", range(30, 50)), (GPU, range(2, 4)), ("cuda:sm_90a", range(4, 8))]
)
def test_a_random_legal_schedule_of_a_random_workload_changes_nothing(target, seeds, tmp_path):
    assert sum(len(random_workloads.check(seed, target, tmp_path)) for seed in seeds) >= len(seeds)
