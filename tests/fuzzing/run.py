"""Fuzzes a target for as long as asked, and saves a script for each failure. See docs/fuzzing.md."""

import argparse
import os
import re
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fuzzer.checking import INPUT_SETS, script
from fuzzer.generator import generate
from fuzzer.meshes import sharded
from fuzzer.shrinking import shrink
from fuzzer.worker import Worker

PROGRAMS_PER_WORKER = 200  # a process keeps the code of every kernel that it has loaded


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--target", default="cpu", help="the target to compare with numpy")
    parser.add_argument("--simulate", action="store_true", help="run it in its simulator")
    parser.add_argument("--pipeline", help="compile it with this pipeline, such as cuda's `mlir`")
    parser.add_argument("--inputs", nargs="+", type=int, default=INPUT_SETS, help="which sets of inputs to run")
    parser.add_argument("--mesh", action="store_true", help="shard the tensors at random")
    parser.add_argument("--without", nargs="+", default=[], help="float types that the target lacks")
    parser.add_argument("--programs", type=int, default=100, help="how many programs")
    parser.add_argument("--statements", type=int, default=16, help="a kernel has from half this many to this many")
    parser.add_argument("--seed", type=int, default=0, help="the first program's seed; the others count up from it")
    parser.add_argument("--jobs", type=int, default=1, help="how many programs to check at once")
    parser.add_argument("--out", type=Path, default=Path("fuzz-failures"), help="where failing programs go")
    parser.add_argument("--timeout", type=float, default=120, help="seconds after which a program counts as hung")
    parser.add_argument("--shrink", type=float, default=10, help="seconds to spend on shortening each failure")
    return parser.parse_args()


class Campaign:
    def __init__(self, options, folder):
        self.options, self.folder = options, folder
        self.how = {"simulate": options.simulate, "pipeline": options.pipeline, "inputs": options.inputs}
        self.waiting = iter(range(options.seed, options.seed + options.programs))
        self.seeds_by_kind, self.failures = defaultdict(list), 0
        self.lock, self.began, self.is_stopped = threading.Lock(), time.monotonic(), False

    def work(self):
        options = self.options
        worker = Worker(options.target, self.folder, options.timeout, **self.how)
        try:
            for count, seed in enumerate(iter(lambda: next(self.waiting, None), None), 1):
                program = generate(seed, options.statements, options.without)
                program = sharded(program) if options.mesh else program
                verdict = worker.check(program)
                if self.is_stopped:  # Ctrl-C ends the worker too, which is no crash
                    break
                if verdict.failed:
                    if options.shrink and verdict.kind != "hang":
                        program, verdict = shrink(program, verdict, worker.check, options.shrink)
                    self.save(program, verdict)
                self.record(seed, verdict)
                if count % PROGRAMS_PER_WORKER == 0:
                    worker.close()
        finally:
            worker.close()

    def save(self, program, verdict):
        path = self.options.out / re.sub(r"[^\w.]+", "-", verdict.kind) / f"seed_{program.seed}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(script(program, verdict, self.options.target, **self.how))
        print(f"{verdict.kind}: {path}", flush=True)

    def record(self, seed, verdict):
        with self.lock:
            self.seeds_by_kind[verdict.kind].append(seed)
            self.failures += verdict.failed
            done = sum(map(len, self.seeds_by_kind.values()))
            if done % 25 == 0:
                elapsed = time.monotonic() - self.began
                print(f"{done} of {self.options.programs}, {self.failures} failed, {elapsed:.0f} s", flush=True)

    def summarise(self):
        for kind, seeds in sorted(self.seeds_by_kind.items(), key=lambda item: -len(item[1])):
            examples = "" if kind == "passed" else f" (seeds {', '.join(map(str, seeds[:8]))})"
            print(f"{len(seeds):6} {kind}{examples}")


def main():
    options = parse_options()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        os.environ["HTP_CACHE_DIR"] = os.path.join(folder, "cache")  # or these kernels would evict the user's
        campaign = Campaign(options, Path(folder))
        try:
            for job in [pool.submit(campaign.work) for _ in range(options.jobs)]:
                job.result()
        finally:
            campaign.is_stopped = True
            campaign.summarise()
    return int(campaign.failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
