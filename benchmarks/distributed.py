"""Times the tensor-parallel MLP on one rank and on two, beside PyTorch's DTensor on gloo, and measures a rank's memory.

Every rank has one thread. The contenders take turns in one job, so the ratios hold on a noisy machine.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np

import htp_distributed as dist
import htp_layout as lay

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/distributed"))
from tensor_parallel_mlp import mlp_on

M, K, H = 2048, 1024, 4096


def times(folder: Path, rounds: int) -> None:
    import torch
    from mpi4py import MPI
    from torch.distributed import tensor as dtensor

    world = MPI.COMM_WORLD
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=world.rank, world_size=2)
    devices = dtensor.init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
    x, up, down = (np.load(folder / f"{name}.npy") for name in ("x", "up", "down"))
    spreads = zip((x, up, down), (dtensor.Replicate(), dtensor.Shard(1), dtensor.Shard(0)), strict=True)
    tensors = [dtensor.distribute_tensor(torch.from_numpy(array), devices, [spread]) for array, spread in spreads]
    alone, (mlp, columns, rows) = mlp_on(lay.Mesh(tp=1))[0], mlp_on(lay.Mesh(tp=2))
    with dist.using(world):
        shards = dist.shard(up, columns), dist.shard(down, rows)

    def on_dtensor() -> np.ndarray:
        return (torch.relu(tensors[0] @ tensors[1]) @ tensors[2]).full_tensor().numpy()

    contenders = {
        "HTP, one rank": lambda: alone(x, up, down) if world.rank == 0 else None,
        "HTP, two ranks on MPI": lambda: mlp(x, *shards).to_local(),
        "HTP, two ranks on gloo": lambda: mlp(*tensors).to_local().numpy(),
        "DTensor, two ranks on gloo": on_dtensor,
    }
    wanted, seconds = np.maximum(x @ up, 0) @ down, {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            world.barrier()
            began = time.perf_counter()
            result = contender()
            taken, everyone = time.perf_counter() - began, world.Ibarrier()
            while not everyone.Test():
                time.sleep(0.002)  # an idle rank must not spin beside a working one
            seconds[name].append(world.allreduce(taken, MPI.MAX))
            if result is not None:
                np.testing.assert_allclose(result, wanted, atol=0.02)
    if world.rank == 0:
        for name, taken in seconds.items():
            ratios = [theirs / ours for theirs, ours in zip(taken, seconds["HTP, two ranks on MPI"], strict=True)]
            print(f"{name:28} {statistics.median(taken[1:]) * 1e3:7.1f} ms  {statistics.median(ratios[1:]):.2f}x")
    torch.distributed.destroy_process_group()


def memory(folder: Path) -> None:
    mlp, columns, rows = mlp_on(lay.Mesh(tp=dist.size()))
    mlp(*np.ones((3, 8, 8), np.float32))
    idle = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    mlp(np.load(folder / "x.npy"), dist.load(folder / "up.npy", columns), dist.load(folder / "down.npy", rows))
    if dist.rank() == 0:
        grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle) / 1024
        print(f"{dist.size()} rank(s): a rank's peak memory grows by {grown:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--as-rank", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        job, folder = options.as_rank
        return times(Path(folder), options.rounds) if job == "times" else memory(Path(folder))
    with tempfile.TemporaryDirectory() as folder:
        random = np.random.default_rng(0)
        for name, shape in {"x": (M, K), "up": (K, H), "down": (H, K)}.items():
            np.save(f"{folder}/{name}.npy", random.standard_normal(shape, np.float32))
        variables = os.environ | dict.fromkeys(("HTP_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        for job, ranks, is_shown in [
            ("times", 2, True),
            *(("memory", n, shown) for n in (1, 2, 4) for shown in (0, 1)),
        ]:
            launcher = [Path(sysconfig.get_path("scripts")) / "mpiexec", "-n", str(ranks), sys.executable, __file__]
            command = [*launcher, "--rounds", str(options.rounds), "--as-rank", job, folder]
            # The compiler's own memory would hide the rest, so a first run fills the cache.
            subprocess.run(command, env=variables, check=True, stdout=None if is_shown else subprocess.DEVNULL)


if __name__ == "__main__":
    main()
