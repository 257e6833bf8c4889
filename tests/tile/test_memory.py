"""Stores, masks, atomics, views, results, and kernels that call kernels."""

import numpy as np
import pytest

import htp
import htp_tile as tl

M, N = tl.dims("M N")
T = tl.dtype_var("T")
Vector, Matrix = tl.Tensor[tl.f32, N], tl.Tensor[tl.f32, M, N]


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def stores(y, x, ids):
    y[0] = x
    y[1, ::2] += 1
    y[2, ids[:], 1:] = x[ids[:], :-1] * 2
    y[3][-1][:, None] = x[0, :, None]
    y[4, ids[:], ids[:]] += 5
    y[5, None, :2] = x[:1]
    y[6].T[1:3] = 4
    y *= 2


def test_stores(target):
    @tl.kernel
    def kernel(y: tl.Tensor[tl.f32, 7, M, N], x: Matrix, ids: tl.Tensor[tl.u8, 3]):
        stores(y, x, ids)

    got, want, arguments = ramp(7, 4, 5), ramp(7, 4, 5), (ramp(4, 5), np.array([3, 0, 3], np.uint8))
    kernel.on(target)(got, *arguments)
    stores(want, *arguments)
    np.testing.assert_array_equal(got, want)


def test_masks_and_atomics(target):
    @tl.kernel
    def kernel(x: Matrix, ids: tl.Tensor[tl.i32, M], y: tl.Tensor[tl.f32, 5, M, N], counts: tl.Tensor[tl.i32, 4, 3]):
        for m, n in tl.parallel(M, N):
            y[0, m, n] = tl.load(x, (m - 1, n + 2), fill=-1)
            y[1, m, n] = tl.load(x, (ids[m], n), fill=-2) + tl.load(x, (M, n), fill=100)
            tl.store(y, (2, m + 1, n), x[m, n], where=m.index[:, None] + 1 < M)
        for m in tl.parallel(M):
            known = (ids[m] >= 0) & (ids[m] < 3)
            tl.atomic_add(counts, (0, ids[m]), 1, where=known)
            tl.atomic_max(counts[1], ids[m] % 3, m.index, order="acq_rel")
        tl.store(y[3], ids[:], 7, where=(ids[:] < M)[:, None] & (x[:, :] > 1))
        tl.store(y, (4, M, 0), 9, where=ids[0] > 99)
        counts[2, 0] = tl.atomic_cas(counts, (3, 0), 0, 5) + tl.atomic_xchg(counts, (3, 0), 6)

    x, ids = ramp(4, 5), np.array([2, -1, 70, 2], np.int32)
    y, counts = np.zeros((5, 4, 5), np.float32), np.zeros((4, 3), np.int32)
    kernel.on(target)(x, ids, y, counts)
    np.testing.assert_array_equal(y[0], np.pad(x, ((1, 0), (0, 2)), constant_values=-1)[:-1, 2:])
    np.testing.assert_array_equal(y[1], np.where(ids[:, None] == 2, x[2], -2) + 100)
    np.testing.assert_array_equal(y[2], np.pad(x, ((1, 0), (0, 0)))[:-1])
    assert y[3, :, 0].tolist() == [0, 0, 7, 7] and not y[4].any()
    assert counts.tolist() == [[0, 0, 2], [0, 2, 3], [5, 0, 0], [6, 0, 0]]


def test_views_and_results(target):
    @tl.kernel
    def kernel(x: tl.Tensor[tl.f32, M, 2 * N], n: int) -> tuple[tl.Tensor[tl.f32, N, M], tl.Tensor[tl.f32, M], float]:
        pairs = x.reshape(M, N, 1, 2)
        pairs[:, :, 0, 1] += x.reshape(-1)[1]
        front, back = tl.empty(M, fill=1), tl.empty(M, fill=0)
        for _ in range(n):
            back[:] = front[:] * 2
            front, back = back, front
        if n < 0:
            return tl.zeros((N, M)), back, 0
        return pairs[:, :, 0, 1].T, front, x[0, 1]

    x = ramp(3, 4)
    odd, powers, first = kernel.on(target)(x, 3)
    np.testing.assert_array_equal(odd, ramp(3, 4)[:, 1::2].T + 1)
    assert (powers.tolist(), first) == ([8] * 3, 2.0)
    assert not any(np.any(each) for each in kernel.on(target)(x, -1))


def test_result_sizes_from_parameters(target):
    @tl.kernel
    def kernel(x: Vector, n: int):
        return tl.empty((n + 1, N // n), tl.i32, fill=3), tl.empty(tl.cdiv(N, 4), fill=x[0])

    assert [each.shape for each in kernel.on(target)(ramp(9), 2)] == [(3, 4), (3,)]


@tl.kernel
def copy(x: tl.Tensor[T, N], y: tl.Tensor[T, N], scale: float = 1, twice: tl.Const[bool] = False):
    for n in tl.tiles(N, size=2):
        y[n] = x[n] * scale * (2 if twice else 1)


@tl.kernel
def halves(x: tl.Tile[T, 2 * N]) -> tuple[tl.Tile[T, N], int]:
    return x[:N] + x[N:], N


@tl.kernel
def itself(x: Vector) -> Vector:
    return x


def test_kernels_call_kernels(target):
    @tl.kernel
    def kernel(x: tl.Tensor[tl.f32, 5, 6]):
        copy(x[0, :-1], x[0, 1:])
        copy(x[0] + 1, y=x[1], scale=2, twice=True)
        x[2, :3], x[2, 3] = halves(x[2])
        kept = itself(x[3])
        for m in tl.each(2):
            copy(x[3, 3 * m : 3 * m + 3], x[4, 3 * m : 3 * m + 3].T, -1)
        x[3] = 0
        x[3, 0] = kept[5]

    x = ramp(5, 6)
    kernel.on(target)(x)
    assert x[:3].tolist() == [[0, 0, 1, 2, 3, 4], [4, 4, 8, 12, 16, 20], [27, 29, 31, 3, 16, 17]]
    assert x[3:].tolist() == [[23, 0, 0, 0, 0, 0], [-18, -19, -20, -21, -22, -23]]


def test_run_time_errors(target):
    @tl.kernel
    def kernel(x: Vector, case: int, n: int):
        if case == 0:
            x[n] = 0
        elif case == 1:
            for k in tl.tiles(n):
                x[k] = 0
        elif case == 2:
            x[:] = x[:] + x[:n]
        elif case == 3:
            x[0] = tl.sum(tl.zeros(n))
        elif case == 4:
            x[0] = tl.max(x[:n])
        elif case == 5:
            assert n > 0, f"{{n}} is {n}"
        elif case == 6:
            for i in range(n):  # noqa: B007
                pass
            x[0] = i
        elif case == 7:
            x[::n] = 0
        elif case == 8:
            for k in tl.tiles(N):
                tl.store(x, k + n, 1, where=x[k] >= 0)
        elif case == 9:
            x[n * 2**62 * 4 + N] = 0
        else:
            raise ValueError("no such case")

    out, mismatch = "index-out-of-range", "shape-mismatch"
    cases = [(-5, out), (5, out), (1, mismatch), (-1, "negative-size"), (0, "empty-reduction")]
    cases += [(-7, "assertion-failed"), (0, "unbound-name"), (0, "bad-step"), (-1, out), (1, out), (0, "raised")]
    for case, (n, code) in enumerate(cases):
        with pytest.raises(htp.Error, match=r"test_memory\.py:\d+") as caught:
            kernel.on(target)(ramp(4), case, n)
        assert caught.value.code == f"run.{code}"
        assert case != 5 or "{n} is -7" in caught.value.message


def test_provable_checks_are_left_out(tmp_path):
    @tl.kernel
    def kernel(x: tl.Tensor[tl.f32, M, 2 * N], offsets: tl.Tensor[tl.i64, M + 1], y: Matrix):
        for m in tl.parallel(M):
            for j in tl.tiles(m.stop):
                y[m, :] += x[m, :][:, :N] + tl.max(x[j, N:], axis=0)
        for i in range(M - 1, -1, -1):
            y[i] += offsets[i + 1] - offsets[-1]

    (snapshot,) = (htp.compile(kernel, "numpy", out=tmp_path / "out").path / "ir").glob("00*.py")
    assert not any(word in snapshot.read_text() for word in ("op.check", "op.wrap_index", "min(", "max(N"))


def test_print(target, capfd):
    @tl.kernel
    def kernel(x: tl.Tensor[tl.i32, N]):
        print(f"{N} items:", (x[0], "a"), sep="|", end="!\n")
        tl.print(x.dtype, N > 1)

    kernel.on(target)(np.array([7, 8], np.int32))
    assert capfd.readouterr().out == "2 items:|(7, 'a')!\ni32 True\n"
