"""`dist.load` and `dist.save`, against NumPy and the safetensors library."""

import json

import ml_dtypes
import numpy as np
import pytest
from job_running import mpiexec, passed, write
from safetensors.numpy import save_file

import htp
import htp_distributed as dist
import htp_layout as lay
import htp_tile as tl

WHOLE = lay.Dist(lay.Mesh(tp=2))
VALUES = np.arange(-6, 9, dtype=np.float32).reshape(3, 5)


@pytest.mark.parametrize("name", ["bool", "i1", "u2", "i8", "f2", "bfloat16", "f8", "float8_e4m3fn", "float8_e5m2"])
def test_each_type_in_each_format(tmp_path, name):
    array = np.abs(VALUES).astype(getattr(ml_dtypes, name, name))
    save_file({"other": VALUES, "x": array}, tmp_path / "x.safetensors", metadata={"format": "np"})
    np.save(tmp_path / "x.npy", array)
    dist.save(tmp_path / "again.npy", dist.load(tmp_path / "x.safetensors", WHOLE, "x"))
    assert np.load(tmp_path / "again.npy").tobytes() == array.tobytes()
    for file in ("x.npy", "again.npy"):
        local = dist.load(tmp_path / file, WHOLE, dtype=array.dtype).to_local()
        assert local.dtype == array.dtype and local.tobytes() == array.tobytes()


def test_a_checkpoint_is_read_through_its_index_and_converted(tmp_path):
    save_file({"a": VALUES}, tmp_path / "1.safetensors")
    save_file({"b": VALUES.astype(ml_dtypes.bfloat16)}, tmp_path / "2.safetensors")
    index = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})
    (path := tmp_path / "model.safetensors.index.json").write_text(index, "utf-8-sig")
    local = dist.load(path, WHOLE, "b", tl.f32).to_local()
    assert local.dtype == np.float32 and (local == VALUES).all()
    for name in (None, "c"):
        with pytest.raises(htp.Error, match=r"(?s)dist\.no-tensor.*a, b"):
            dist.load(path, WHOLE, name)


def test_damaged_files_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    save_file({"x": VALUES}, tmp_path / "x.safetensors")
    for path in list(tmp_path.iterdir()):
        data = path.read_bytes()
        for damaged in [*(data[:length] for length in range(len(data))), data.replace(b"3,", b"4,")]:
            path.write_bytes(damaged)
            with pytest.raises(htp.Error, match=r"dist\.bad-file"):
                dist.load(path, WHOLE)
    for array, dtype, words in (
        (VALUES.astype(ml_dtypes.float8_e4m3fn), None, "may be f8e4m3 or f8e5m2"),
        (VALUES.astype("u2"), tl.bf16, "only floats"),
        (VALUES.astype(complex), None, "not an element type"),
        (VALUES.astype(object), None, "pickled"),
    ):
        np.save(tmp_path / "x.npy", array)
        with pytest.raises(htp.Error, match=words):
            dist.load(tmp_path / "x.npy", WHOLE, dtype=dtype)


JOB = """
    import os, tracemalloc
    from pathlib import Path
    import numpy as np
    import htp, htp_distributed as dist, htp_layout as lay

    rank, mesh, whole, random = dist.rank(), lay.Mesh(a=2, b=2), lay.Replicate(), np.random.default_rng(0)

    def report(name):
        if rank == 0:
            print("passed", name)

    def round_trip(array, facet):
        np.save(path := f"{rank}.npy", array)
        loaded = dist.load(path, facet)
        assert np.array_equal(loaded.to_local(), dist.shard(array, facet).to_local()), facet
        dist.save("out.npy", loaded)
        assert np.array_equal(np.load("out.npy"), array), facet

    for _ in range(25):
        shape = random.integers(0, 7, random.integers(0, 4))
        homes = dict(zip(random.permutation(["a", "b"]).tolist(), random.integers(-2, len(shape), 2)))
        dims = [[axis for axis, home in homes.items() if home == at] for at in range(len(shape))]
        pending = [lay.Partial(axis) for axis, home in homes.items() if home == -1]
        facet = lay.Dist(mesh, *(lay.Shard(*axes) if axes else whole for axes in dims), *pending)
        values = random.integers(0, 99, shape)
        round_trip(np.array(values, random.choice(["<f4", ">f8", ">i2"]), order=random.choice(["C", "F"])), facet)
    rows, columns = lay.Dist(mesh, lay.Shard("a", "b"), whole), lay.Dist(mesh, whole, lay.Shard("a", "b"))
    round_trip(random.random((200_001, 5)), columns)
    round_trip(random.random((3, 200_001)), rows)
    report("round trips")

    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1]) if os.path.exists("/proc/self/io") else 0

    for path in ("big.npy", "big.safetensors"):
        for facet in (rows, columns):
            tracemalloc.start()
            before, loaded = bytes_read(), dist.load(path, facet)
            assert bytes_read() - before < 0.26 * 2**25
            dist.save("out.npy", loaded)
            assert tracemalloc.get_traced_memory()[1] < 0.4 * 2**25
            tracemalloc.stop()
    report("shares")

    def refused(code, work):
        try:
            work()
        except htp.Error as error:
            assert error.code == (code if rank == 2 else "dist.rank-failed") and "rank 2" in str(error), error
        else:
            raise AssertionError(code)

    refused("dist.no-file", lambda: dist.load("absent.npy" if rank == 2 else "big.npy", rows))
    os.makedirs("apart", exist_ok=True)
    small = dist.shard(np.ones((4, 4)), rows)
    refused("output.unwritable", lambda: dist.save("apart/out.npy" if rank == 2 else "out.npy", small))
    dist.save("small.npy", small)
    report("refusals")
"""


def test_four_ranks_load_and_save_their_own_parts(tmp_path):
    np.save(tmp_path / "big.npy", big := np.arange(2**23, dtype=np.float32).reshape(-1, 2048))
    save_file({"big": big}, tmp_path / "big.safetensors")
    assert passed(mpiexec(4, write(tmp_path, JOB), cwd=tmp_path)) == {"round trips", "shares", "refusals"}
    assert np.array_equal(np.load(tmp_path / "out.npy"), big)  # the failed save left it alone
    assert not list(tmp_path.rglob(".htp-*"))
