"""Times examples/serving beside llama.cpp and `transformers`, and prints Markdown tables. It needs Linux.

Each contender has a process of its own, and they take turns. A speed is the median of the rounds, and a ratio the
median of each round's ratio. HTP's times are those of whole requests through its engine, with sampling. llama.cpp's
are of its model alone, with flash attention on or off, whichever is faster.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import platformdirs
import serving_contenders as contenders
from serving_contenders import Load

sys.path.insert(0, str(contenders.EXAMPLE))
import commands
import serving_gguf
from checkpoint import DEFAULT_MODEL, Checkpoint

import htp

THREAD_SETTINGS = ("HTP_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")
LLAMA_PROGRAMS = ("llama-bench", "llama-batched-bench")
_TRIES = 8  # llama-batched-bench may exit before its logging thread has written the result
Speeds = dict[str, float]  # tokens a second, by case


def llama_speeds(folder: Path, file: Path, load: Load, threads: int) -> Speeds:
    def rows(program: str, *options: object) -> list[dict[str, Any]]:
        command = [str(each) for each in (folder / program, "-m", file, "-t", threads, "-ngl", 0, *options)]
        for _ in range(_TRIES):
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                break
            if found := [json.loads(x) for x in (done.stdout + done.stderr).splitlines() if x.startswith("{")]:
                return found
        sys.exit(f"error: `{' '.join(command)}` gave no result:\n{done.stderr[-2000:]}")

    single = rows("llama-bench", "-p", load.prefill, "-n", load.decode, "-fa", "0,1", "-r", 1, "-o", "jsonl")
    sizes = "-npp", load.prompt, "-ntg", load.decode, "-npl", load.concurrent, "-c", load.concurrent * load.room
    options = *sizes, "-tb", threads, "--output-format", "jsonl"
    batched = [rows("llama-batched-bench", *options, "-fa", flash)[0] for flash in ("off", "on")]
    return {
        "decode": max(each["avg_ts"] for each in single if each["n_gen"]),
        "prefill": max(each["avg_ts"] for each in single if each["n_prompt"]),
        "concurrent": load.concurrent * load.decode / min(each["t"] for each in batched),
    }


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def measure(
    checkpoint: Checkpoint, precision: str, load: Load, given: argparse.Namespace
) -> tuple[list[dict[str, Speeds]], dict[str, float]]:
    """Each round's speeds by contender, and the bytes of HTP's process."""
    file = given.llama and serving_gguf.converted(checkpoint, precision, given.cache)
    folder, rounds = checkpoint.folder, list[dict[str, Speeds]]()
    with ExitStack() as processes:
        ours, theirs, stream = (processes.enter_context(process()) for _ in range(3))
        for number in range(given.rounds):
            found = {"HTP": ours.submit(contenders.htp_speeds, folder, precision, load).result()}
            found["memory"] = {"read": stream.submit(contenders.bandwidth).result()}
            for at, each in enumerate(given.llama, 1):
                found["llama.cpp" + f" {at}" * (len(given.llama) > 1)] = llama_speeds(each, file, load, given.threads)
            if given.transformers:
                found["transformers"] = theirs.submit(contenders.transformers_speeds, folder, load).result()
            print(f"{precision}, round {number + 1}: {json.dumps(found)}", file=sys.stderr)
            rounds.append(found)
        return rounds, ours.submit(contenders.htp_memory, folder, precision, load).result()


def table(rows: list[dict[str, str]]) -> None:
    lines = [list(rows[0]), ["---", *["--:"] * (len(rows[0]) - 1)], *(each.values() for each in rows)]
    print("", *(f"| {' | '.join(each)} |" for each in lines), sep="\n")


def speed_row(title: str, case: str, rounds: list[dict[str, Speeds]]) -> dict[str, str]:
    row = {"tokens a second": title, "HTP": f"{median(each['HTP'][case] for each in rounds):.0f}"}
    for peer in (name for name in rounds[0] if name not in ("HTP", "memory")):
        row[peer] = row[f"HTP / {peer}"] = ""
        if case in rounds[0][peer]:
            row[peer] = f"{median(each[peer][case] for each in rounds):.0f}"
            row[f"HTP / {peer}"] = f"**{median(each['HTP'][case] / each[peer][case] for each in rounds):.2f}**"
    return row


def memory_row(precision: str, rounds: list[dict[str, Speeds]], memory: dict[str, float], load: Load) -> dict[str, str]:
    megabytes = {
        "weights": memory["weights"],
        "KV cache": memory["cache"],
        "peak RSS": memory["peak"],
        "peak beyond both": memory["peak"] - memory["weights"] - memory["cache"],
        f"RSS after {load.requests // 10:,} requests": memory["early"],
        f"after {load.requests:,}": memory["late"],
    }
    share = median(each["HTP"]["decode"] * memory["read"] / each["memory"]["read"] for each in rounds)
    rate = median(each["memory"]["read"] for each in rounds) / 1e9
    sizes = {name: f"{each / 1e6:.0f}" for name, each in megabytes.items()}
    return {"MB": precision, **sizes, "decode's share of bandwidth": f"{share:.0%} of {rate:.1f} GB/s"}


def arguments() -> argparse.Namespace:
    parser, count, load = argparse.ArgumentParser(description=__doc__), commands.between(1), Load()
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--precision", nargs="+", default=list(serving_gguf.TYPES), choices=serving_gguf.TYPES)
    parser.add_argument("--rounds", type=count, default=3)
    parser.add_argument("--threads", type=count, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--llama",
        nargs="*",
        action="extend",
        type=Path,
        metavar="DIR",
        help=f"folders with {' and '.join(LLAMA_PROGRAMS)}; by default that on PATH, and with no DIR, none",
    )
    parser.add_argument("--transformers", action=argparse.BooleanOptionalAction, default=True, help="always in f32")
    parser.add_argument("--cache", type=Path, default=platformdirs.user_cache_path("htp-gguf"), help="for GGUF files")
    parser.add_argument("--decode", type=count, default=load.decode, help="tokens that a request generates")
    parser.add_argument("--prefill", type=count, default=load.prefill, help="tokens of the long prompt")
    parser.add_argument("--concurrent", type=count, default=load.concurrent, help="requests at once")
    parser.add_argument("--requests", type=commands.between(10), default=load.requests, help="for the memory's trend")
    given = parser.parse_args()
    if given.llama is None:
        if not (found := shutil.which(LLAMA_PROGRAMS[0])):
            parser.error("llama-bench is not on PATH: give `--llama DIR`, or `--llama` alone to do without")
        given.llama = [Path(found).parent]
    given.llama = [each.absolute() for each in given.llama]
    for path in (folder / name for folder in given.llama for name in LLAMA_PROGRAMS):
        if not shutil.which(path):
            parser.error(f"there is no program {path}")
    return given


def main() -> None:
    given = arguments()
    os.environ.update(dict.fromkeys(THREAD_SETTINGS, str(given.threads)))
    checkpoint, load = Checkpoint(given.model), Load(given.decode, given.prefill, given.concurrent, given.requests)
    if max(load.prefill, load.prompt + load.decode) >= checkpoint.config.context:
        message = f"the model's context is only {checkpoint.config.context} tokens"
        raise htp.Error("serving.too-long", message, hint="lower --prefill or --decode")
    results = {each: measure(checkpoint, each, load, given) for each in given.precision}
    print(f"{checkpoint.name}; threads: {given.threads}; rounds: {given.rounds}; llama.cpp:", *given.llama or ["none"])
    titles = {
        "decode": f"decode of {load.decode}",
        "prefill": f"prefill of {load.prefill}",
        "concurrent": f"{load.concurrent} concurrent",
    }
    table([speed_row(f"{titles[case]}, {x}", case, rounds) for case in titles for x, (rounds, _) in results.items()])
    table([memory_row(precision, *each, load) for precision, each in results.items()])


if __name__ == "__main__":
    commands.run(main)
