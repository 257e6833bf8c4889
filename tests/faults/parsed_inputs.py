"""Each kind of file that HTP parses: a sound sample, and what a user does with such a file.

`python tests/faults/parsed_inputs.py COUNT [SUBJECT...]` damages each sample COUNT times, and lists the faults.
"""

import hashlib
import io
import json
import os
import resource
import signal
import sys
import tempfile
import traceback
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
from mutating import mutated

import htp
import htp_graph as graph
import htp_tile as tl
import htp_wsp as wsp
from htp.cli import load_program, main
from htp.config import Config
from htp_aie.design import parse
from htp_aie.verifier import verify
from htp_cuda.emulator import Module
from htp_distributed.running.fitting import facets_on
from htp_wsp import records

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
LONGEST_CPU_SECONDS = 10
N = tl.dims("N")


@tl.kernel
def scale(x: tl.Tensor[tl.f32, N], by: float = 2.0) -> tl.Tensor[tl.f32, N]:
    y = tl.empty((N,), tl.f32)
    for n in tl.parallel(N):
        y[n] = x[n] * by
    return y


@graph.function
def model(x: tl.Tensor[tl.f32, N, 4]) -> tl.Tensor[tl.f32, N, 4]:
    return graph.softmax(x @ graph.constant(np.eye(4, dtype=np.float32)), axis=-1)


@graph.function
def stages(x: tl.Tensor[tl.f32, N, 4]) -> tl.Tensor[tl.f32, N, 4]:
    with graph.segment("first"):
        doubled = x + x
    with graph.segment("second", device=1):
        return doubled * doubled


@tl.kernel
def pick(x: tl.Tensor[tl.f32, N], at: tl.Tensor[tl.i32, 1], by: float) -> tl.Tensor[tl.f32, N]:
    y = tl.empty((N,), tl.f32)
    for n in tl.parallel(N):
        y[n] = x[n] * by + x[at[0]]
    return y


def pinned():
    return wsp.schedule(example("pipelines.py:filter_signal"), wsp.map("read", "rank", at=1))


def example(spec, **values):
    program = load_program(f"{EXAMPLES}/{spec}")
    return program.specialize(**values) if values else program


def command(*words):
    """Raises unless the command succeeds or refuses. It is true if it succeeds."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        try:
            main(words)
        except SystemExit as end:
            return not end.code


def saved(name, data):
    Path(name).write_bytes(data)
    return name


def package_files(program, target, commands, pattern="*.json", ranks=None):
    """A damaged artifact would only fail its hash, so the manifest is given the new one, as by a careless tool."""
    package = htp.compile(program(), target, out="package")
    files = {path: path.read_bytes() for path in sorted(package.path.rglob(pattern))}
    samples, manifest = list(files.items()), package.path / "manifest.json"
    files[manifest] = manifest.read_bytes()

    def use(path, data):
        for each, sound in files.items():
            each.write_bytes(data if each == path else sound)
        if path != manifest:
            listing = json.loads(files[manifest])  # another file may have the same hash
            (artifact,) = (each for each in listing["artifacts"] if package.path / each["path"] == path)
            artifact["sha256"] = hashlib.sha256(data).hexdigest()
            manifest.write_text(json.dumps(listing))
        loaded = htp.load("package")
        if ranks:
            facets_on(loaded, ranks)  # what `htp run --ranks` asks before it starts any
        successes = [command(verb, "package", *words) for verb, *words in map(str.split, commands)]
        return all(successes)

    return [(data, "json" if path.suffix == ".json" else "text", partial(use, path)) for path, data in samples]


def schedules():
    mlp = example("workloads.py:mlp", T=tl.f32)

    def use(data):
        schedule = wsp.Schedule.load(saved("schedule.toml", data))
        assert wsp.Schedule.load(saved("again.toml", schedule.to_toml().encode())) == schedule
        htp.check(wsp.schedule(mlp, schedule), "numpy")

    return [((EXAMPLES / "mlp.toml").read_bytes(), "toml", use)]


def settings():
    text = '[compile]\ntarget = "numpy"\npipeline = "reference"\npasses = []\nneeds = []\n[options.mine]\nsize = 1\n'
    text += '[cache]\ndir = "cache"\nsize = "500MB"\n[plugins]\ndisable = ["none"]\nobservers = []\n'
    text = text.replace("reference", htp.compile(scale, "numpy").manifest["pipeline"])
    return [(text.encode(), "toml", lambda data: htp.compile(scale, config=Config.read(saved("my.toml", data))))]


def tuning_records():
    default = htp.compile(scale, "numpy")
    schedule = wsp.Schedule(wsp.tile("n", 2)).to_data()
    name, compiler = records.record_id(default, ((4,),)), records.compiler_of(default)
    record = records.Record(name, "scale", "numpy", {}, {"N": 4}, [[4]], compiler, schedule, 2.0, 1.0)
    record.save()
    sound = record.path.read_bytes()
    records.remove(record.path)

    def use(data):
        record.save()
        try:
            record.path.write_bytes(data)
            with redirect_stderr(io.StringIO()):
                assert tl.kernel(scale.function)(np.ones(4, np.float32)).tolist() == [2] * 4
            assert command("tune", "--list")
        finally:
            records.remove(record.path)

    return [(sound, "json", use)]


def graph_files():
    sound = (HERE / "sample.htpgraph").read_bytes()
    return [(sound, "json", lambda data: htp.check(load_program(saved("my.htpgraph", data)), "numpy"))]


def emitted(programs, target, suffix, use):
    texts = (next(htp.compile(each(), target).path.glob(f"codegen/{suffix}")).read_bytes() for each in programs)
    return [(text, "text", lambda data: use(data.decode(errors="replace"))) for text in texts]


def arrays():
    file = io.BytesIO()
    np.save(file, np.arange(4, dtype=np.float32))
    htp.compile(scale, "numpy", out="package")
    return [(file.getvalue(), "text", lambda data: command("run", "package", saved("x.npy", data)))]


matmul = partial(example, "matmul.py:matmul", T=tl.bf16)
sharded = partial(example, "tensor_parallel.py:mlp", T=tl.f32)
RUN_SHARDED = "run --random M=2,N=2,K=2,H=2"
DRAW = ["graph", "graph --format svg"]
PACKAGES = {
    "kernel": (lambda: scale, "numpy", ["run --random N=8"]),
    "graph": (lambda: model, "numpy", ["run --random N=8", *DRAW]),
    "workload": (partial(example, "workloads.py:mlp", T=tl.f32), "numpy", ["run --random M=2,K=2,H=2", *DRAW]),
    "pipeline": (partial(example, "pipelines.py:filter_signal"), "numpy", DRAW),
    "mesh": (sharded, "numpy", [RUN_SHARDED]),
    "cpu": (lambda: scale, "cpu", ["run --random N=8"]),
    "cuda": (lambda: scale, "cuda", ["run --random N=8 --simulate"]),
    "aie": (lambda: scale.specialize(N=64), "aie", ["run --random N=64 --simulate", *DRAW]),
    "aie-open": (lambda: scale, "aie", ["run --random N=64 --simulate"]),
    "pto": (lambda: scale, "pto", []),
}
SUBJECTS = {
    **{
        name + suffix: partial(package_files, program, target, commands)
        for name, (program, target, own) in PACKAGES.items()
        for suffix, commands in {"": ["explain", "ir", *own], "-report": ["report --no-run -o page.html"]}.items()
    },
    "ptx-run": partial(package_files, lambda: scale, "cuda", ["run --random N=8 --simulate"], "*.ptx"),
    "mlir-run": partial(package_files, PACKAGES["aie"][0], "aie", ["run --random N=64 --simulate"], "aie.mlir"),
    "pto-run": partial(package_files, lambda: scale, "pto", ["run --random N=8 --simulate"]),
    "mesh-run": partial(package_files, sharded, "numpy", [RUN_SHARDED], "mesh.py", ranks=2),
    "segment-ranks": partial(package_files, lambda: stages, "cpu", [], "plan.json", ranks=2),
    "process-ranks": partial(package_files, pinned, "cpu", [], "launch.json", ranks=2),
    "schedule": schedules,
    "settings": settings,
    "record": tuning_records,
    "htpgraph": graph_files,
    "npy": arrays,
    "ptx": partial(emitted, [lambda: scale], "cuda", "*.ptx", Module),
    "ptx-matmul": partial(emitted, [matmul], "cuda:sm_90a", "*.ptx", Module),
    "mlir": partial(emitted, [lambda: scale.specialize(N=256)], "aie", "aie.mlir", lambda text: verify(parse(text))),
}


class Hang(BaseException):
    pass


def _hang(*_):
    raise Hang


def faults(subject, seeds):
    """In the working folder. Gives the seed and the exception of each that is not a refusal with a place or a hint."""
    samples = SUBJECTS[subject]()
    may_loop = subject == "ptx-run"  # a changed program can have an endless loop, as it would on a GPU
    for sound, _, use in samples:
        assert use(sound) is not False
    earlier = signal.signal(signal.SIGPROF, _hang)
    try:
        for seed in seeds:
            sound, kind, use = samples[seed % len(samples)]
            data = mutated(sound, kind, Random(seed))
            signal.setitimer(signal.ITIMER_PROF, 1 if may_loop else LONGEST_CPU_SECONDS)
            try:
                use(data)
            except (Exception, Hang) as error:
                is_refusal = isinstance(error, htp.Error) and (error.hint or error.where)
                if not (is_refusal or (may_loop and isinstance(error, Hang))):
                    yield seed, error
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
    finally:
        signal.signal(signal.SIGPROF, earlier)


def campaign(count, subjects):
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    places = set()
    for subject in subjects:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for seed, error in faults(subject, range(count)):
                frames = [each for each in traceback.extract_tb(error.__traceback__) if "/src/htp" in each.filename]
                place = " < ".join(f"{each.filename.split('/src/')[-1]}:{each.lineno}" for each in frames[:-3:-1])
                if (key := getattr(error, "code", place)) not in places:
                    places.add(key)
                    print(subject, seed, place, ascii(error)[:110], flush=True)
    return bool(places)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("HTP_CACHE_DIR", cache)
        sys.exit(campaign(int(sys.argv[1]), sys.argv[2:] or SUBJECTS))
