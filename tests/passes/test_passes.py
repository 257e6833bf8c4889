"""Each shared pass does its job and leaves the rest alone, as its snapshots show; and the analyses under them."""

import numpy as np
import pytest

import htp
import htp_tile as tl
from htp_tile import normal
from htp_tile.normal.statements import walk_ops
from htp_tile.symbolic import symbol

M, N = tl.dims("M N")
Vector, Square = tl.Tensor[tl.f32, N], tl.Tensor[tl.f32, N, N]


def run_passes(kernel, *passes):
    """The entry before and after. The answer must stay, and so must the place of each statement that keeps its id."""
    target = htp.Target("numpy", htp.registry().instance("backend", "cpu", htp.Backend).resolve("x86-64-v3").hardware)
    package = htp.compile(kernel, target, pipeline=htp.Pipeline("test", passes))
    before, after = (
        normal.parse(package.read(name).decode()).entry for name in ("ir/00-capture.py", "codegen/kernel.py")
    )
    places = {each.id: each.where for each in normal.walk(before.body)}
    kept = [each for each in normal.walk(after.body) if each.id in places]
    assert kept and all(each.where == places[each.id] for each in kept)
    assert all(each.where for each in normal.walk(after.body))

    shapes = [(len(each.shape) * (9,)) for each in before.parameters if each.shape]
    want, got = ([np.indices(shape).sum(0).astype(np.float32) % 3 for shape in shapes] for _ in range(2))
    kernel.on("numpy")(*want)
    package(*got)
    assert all(map(np.array_equal, want, got))
    return before, after


def count(block, name):
    return sum(op.name == f"op.{name}" for op in walk_ops(block))


def loops(function):
    return [each for each in normal.walk(function.body) if isinstance(each, normal.Loop)]


def test_simplify_shares_work_but_not_across_a_store():
    @tl.kernel
    def kernel(x: Vector, y: Vector):
        x[:] = x[:] * 3 + x[:] * 3
        y[:] = x[:] * 3

    before, after = run_passes(kernel, "simplify")
    assert [(count(each.body, "load"), count(each.body, "mul")) for each in (before, after)] == [(3, 3), (2, 2)]


def test_unroll_takes_only_short_loops():
    @tl.kernel
    def kernel(x: Vector):
        tile = x[:]
        for _ in range(3):
            tile = tile * 2
        for _ in range(1000):
            tile = tile + 1
        x[:] = tile

    _, after = run_passes(kernel, "unroll")
    assert count(after.body, "mul") == 3 and [loop.axes[0].stop for loop in loops(after)] == [1000]


def test_hoist_moves_only_what_does_not_change():
    @tl.kernel
    def kernel(x: Vector, y: Vector):
        tile = x[:]
        for _ in range(N):
            y[:] = (y[:] - 1) + tile * tile

    before, after = run_passes(kernel, "hoist")
    (old,), (new,) = loops(before), loops(after)
    assert [op.name for op in new.body] == [op.name for op in old.body if op.name != "op.mul"]
    assert count(after.body, "mul") == 1


def test_merge_parallel_joins_rectangles_but_not_triangles():
    @tl.kernel
    def kernel(x: Square):
        for i in tl.each(N):
            for n in tl.parallel(N):
                x[i, n] += 1
        for i in tl.each(N):
            for n in tl.parallel(i):
                x[i, n] *= 2

    assert [len(loop.axes) for loop in loops(run_passes(kernel, "merge-parallel")[1])] == [2, 1, 1]


def test_fuse_addends_leaves_a_product_with_another_use():
    @tl.kernel
    def kernel(x: Square, y: Square):
        y[:, :] += x[:, :] @ x[:, :]
        shared = y[:, :] @ x[:, :]
        y[:, :] = (x[:, :] + shared) - shared

    _, after = run_passes(kernel, "fuse-addends")
    assert [len(op.args) for op in walk_ops(after.body) if op.name == "op.matmul"] == [3, 2]


@pytest.mark.parametrize(("size", "loops_left"), [(None, 0), (4, 1)])
def test_whole_depth_removes_only_an_open_loop(size, loops_left):
    @tl.kernel
    def kernel(x: Square, y: Square):
        acc = tl.zeros((N, N), tl.f32)
        for k in tl.tiles(N, size=size):
            acc += x[:, k] @ x[k, :]
        y[:, :] = acc

    assert len(loops(run_passes(kernel, "simplify", "fuse-addends", "whole-depth")[1])) == loops_left


def test_choose_tile_sizes_keeps_a_written_size():
    @tl.kernel
    def kernel(x: Square):
        for m, n in tl.parallel(N, N, size=(4, None)):
            x[m, n] += 1

    old, new = ([axis.step for axis in loops(each)[0].axes] for each in run_passes(kernel, "choose-tile-sizes"))
    assert old == [4, None] and new[0] == 4 and new[1] is not None


@tl.kernel
def analysed(x: tl.Tensor[tl.f32, M, N], y: tl.Tensor[tl.f32, M, N], gain: tl.Tensor[tl.f32, 1]):
    scale = gain[0]
    for i in tl.each(M):
        for n in tl.parallel(N):
            y.T[n, i] = x[i, n] * scale


def test_regions_and_effects_follow_views_to_their_roots():
    entry = htp.check(analysed).entry
    memory, (outer, inner) = normal.Memory(entry), loops(entry)
    assert (memory.reads(outer), memory.writes(outer)) == ({"x"}, {"y"})
    view = inner.body[-1].args[0]
    assert memory.region(view) == normal.Region("y", ((symbol("i"), 1, 1), (symbol("n"), symbol("n_size"), 1)))
    assert memory.root_axes(view) == (1,)


def test_a_value_lives_until_the_loop_that_uses_it():
    entry = htp.check(analysed).entry
    uses, (outer, inner) = normal.DefUse(entry), loops(entry)
    assert normal.last_uses(entry.body)["scale"] == entry.body.index(outer) > normal.last_uses(entry.body)["gain"]
    assert set(normal.free_names([inner])) - {"M", "N"} == {"x", "y", "i", "scale"}
    assert list(uses.loops_around(uses.users["scale"][0])) == [inner, outer]
