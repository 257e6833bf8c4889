"""The process that starts a job for `htp run`, and one of that job's ranks."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

import htp
from htp_distributed import environment, files, placing, stored, world
from htp_distributed.arrays import Sharded
from htp_distributed.jobs import Job
from htp_distributed.memory import phantom_of
from htp_distributed.routes import Box
from htp_distributed.running import fitting, starting
from htp_tile.calling import signature_of
from htp_tile.calling.arrays import Array
from htp_tile.calling.general import GeneralPath
from htp_tile.dtypes import DType
from htp_tile.running import inputs, jobs, npy, scripts
from htp_tile.running.ranks import Site
from htp_tile.signature import Parameter, Signature

_NAMED = re.compile(r"(.*\.safetensors(?:\.index\.json)?):(.*)", re.DOTALL)
_ECHO_SECONDS = 2  # what rank 0 has to report a failure, before another rank ends the job
Values = Callable[[tuple[int, ...]], Any]


class Reader(Site):
    """One process that reads safetensors too. It reads no data until it knows what it needs."""

    def __init__(self) -> None:
        self._sources: dict[str, stored.Stored] = {}
        self._words: dict[str, str] = {}
        self._checkpoints: list[str] = []

    def read(self, text: str, name: str) -> Array:
        path, tensor = found.groups() if (found := _NAMED.fullmatch(text)) else (text, None)
        if tensor is None and path.endswith(stored.SUFFIXES):
            self._checkpoints.append(path)
            tensor = name if len(stored.names_in(path)) > 1 else None
        source = self._sources[name] = stored.locate(path, tensor)
        self._words[name] = path if tensor is None else f"{path}:{tensor}"
        return phantom_of(source.shape, source.native)

    def _arguments(
        self, signature: Signature, given: dict[str, Any], random: Sequence[str], seed: int, make: inputs.Make | None
    ) -> dict[str, Any]:
        """Files are still phantoms. A checkpoint also gives the other parameters that it has tensors for."""
        for path in dict.fromkeys(self._checkpoints):
            names = set(stored.names_in(path)).difference(given)
            for name in names.intersection(each.name for each in signature.parameters if each.is_tensor):
                given[name] = self.read(f"{path}:{name}", name)
        return inputs.complete(signature, given, random, seed, make=make)

    def _source(self, name: str, phantom: Array) -> stored.Stored:
        source = self._sources[name]
        return source if source.native == phantom.dtype else replace(source, dtype=phantom.dtype)

    def _whole(self, name: str, phantom: Array) -> Array:
        out = np.empty(phantom.shape, phantom.dtype, "F" if self._sources[name].is_fortran else "C")
        self._source(name, phantom).read(Box.whole(out.shape), out)
        return out

    def job(self, package: htp.Package, given: dict[str, Any], random: Sequence[str], seed: int) -> jobs.Job:
        arguments = self._arguments(signature := signature_of(package), given, random, seed, None)
        return jobs.Job(signature, arguments | {name: self._whole(name, arguments[name]) for name in self._sources})


class Starter(Reader):
    """It compiles, and finds every mistake that the headers show, before any rank starts."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count = count

    @contextmanager
    def together(self) -> Iterator[None]:
        with world.planning(self._count):
            yield

    def job(self, package: htp.Package, given: dict[str, Any], random: Sequence[str], seed: int) -> jobs.Job:
        fitting.facets_on(package, self._count)
        signature = signature_of(package)
        arguments = self._arguments(
            signature, given, random, seed, lambda p, shape, _: phantom_of(shape, p.dtype.dtype)
        )
        plain = replace(signature, parameters=tuple(replace(each, layout=None) for each in signature.parameters))
        GeneralPath(plain).dims([arguments[each.name] for each in signature.parameters])
        for name in given.keys() - self._words:
            self._words[name] = repr(np.asarray(given[name]).tolist())
        return jobs.Job(plain, arguments)

    def hand_over(self, package: htp.Package, job: jobs.Job, options: Sequence[str], simulate: bool) -> None:
        for path in (each.removeprefix("--out=") for each in options if each.startswith("--out=")):
            if path.endswith(stored.SUFFIXES):
                raise htp.Error("cli.bad-output", f"`-o` writes .npy files, not {path}", hint="give it another name")
        if not simulate:
            package.build()
        words = [f"{name}={text}" for name, text in self._words.items()]
        command = [sys.executable, "-P", "-m", "htp", "run", str(package.path), *words, *options]
        command += ["--simulate"] * simulate
        if "--json" not in options:
            sys.exit(starting.run(self._count, command, dict(os.environ), None))
        with tempfile.TemporaryFile() as output:
            status = starting.run(self._count, command, dict(os.environ), output)
            output.seek(0)
            _pass_on(output.read().decode(errors="replace"), status)
        sys.exit(status)

    def script(self, command: Sequence[str], variables: dict[str, str], stdout: int | None) -> int:
        return starting.run(self._count, command, variables, stdout)


def _pass_on(text: str, status: int) -> None:
    """Only the report goes to stdout, though the launcher writes its own complaints there."""
    try:
        start = max(0, ("\n" + text).find("\n{\n"))
        report, stop = json.JSONDecoder().raw_decode(text, start)
        text = text[:start] + text[stop:]
    except ValueError:
        message = f"the job ended with the status {status} before rank 0 had reported"
        report = {"error": htp.Error("dist.rank-failed", message, hint="the rank is named on stderr").to_json()}
    sys.stderr.write(text.lstrip("\n"))
    print(json.dumps(report, indent=2), file=sys.__stdout__)


class OneRank(Reader):
    def __init__(self, rank: int, size: int, asked: int | None) -> None:
        super().__init__()
        self.speaks, self._size, self._asked = rank == 0, size, asked

    @property
    def _job(self) -> Job:
        job = world.current()
        assert job
        return job

    def _check_count(self) -> None:
        if self._asked not in (None, self._size):
            message = f"a launcher has started {self._size} ranks already, not {self._asked}"
            raise htp.Error("dist.mesh-size", message, hint="leave `--ranks` out")

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._job.checking("`htp run`"):
            self._check_count()
            yield
        with self._job.call("`htp run`", {}):
            pass

    @contextmanager
    def alone(self) -> Iterator[None]:
        with world.using(None):
            yield

    def job(self, package: htp.Package, given: dict[str, Any], random: Sequence[str], seed: int) -> jobs.Job:
        signature, job, facets = signature_of(package), self._job, fitting.facets_on(package, self._size)
        shards: dict[str, Any] = {}

        def make(parameter: Parameter, shape: tuple[int, ...], values: Values) -> Any:
            if (facet := facets.get(parameter.name)) is None:
                return values(shape)
            dtype = parameter.dtype.dtype
            if not random:
                return made(parameter.name, files.filled(lambda _, out: out.fill(0), facet, shape, dtype, job))
            array = files.filled(lambda *_: None, facet, shape, dtype, job)
            _draw(array, values, placing.is_first(facet.mesh, facet.partial, job.rank))
            return made(parameter.name, array)

        def made(name: str, array: Sharded) -> Array:
            shards[name] = array
            return phantom_of(array.shape, array.dtype)

        arguments = self._arguments(signature, given, random, seed, make)
        for name in self._sources:
            phantom = arguments[name]
            if name in facets:
                read = self._source(name, phantom).read
                shards[name] = files.filled(read, facets[name], phantom.shape, phantom.dtype, job)
            else:
                shards[name] = self._whole(name, phantom)
        return _RankJob(signature, arguments | shards, job)

    def whole(self, job: jobs.Job, outputs: dict[str, Array]) -> tuple[jobs.Job, dict[str, Array]]:
        assert isinstance(job, _RankJob)
        arguments, outputs = ({name: _on_first(each) for name, each in side.items()} for side in (job.given, outputs))
        return jobs.Job(job.signature, arguments) if self.speaks else job, outputs

    def write(self, arrays: Mapping[str, Array]) -> None:
        whole = {}
        for path, array in arrays.items():
            is_device = os.path.exists(path) and not os.path.isfile(path)
            if isinstance(array, Sharded) and not is_device:
                files.save(path, array)
            else:
                whole[path] = _on_first(array)
        with self.together():
            npy.write_arrays(whole if self.speaks else {})

    def facts(self) -> dict[str, Any]:
        return {"ranks": self._size}

    def failed(self) -> None:
        time.sleep(_ECHO_SECONDS)

    def script(self, command: Sequence[str], variables: dict[str, str], stdout: int | None) -> int:
        """The script is the rank, so it gets the launcher's socket."""
        self._check_count()
        variables = environment.for_successor(variables)
        return scripts.status_of(subprocess.Popen(command, env=variables, stdout=stdout, close_fds=False))


class _RankJob(jobs.Job):
    def __init__(self, signature: Signature, arguments: dict[str, Any], job: Job) -> None:
        self.given, self._job = arguments, job
        super().__init__(signature, arguments)

    def _copy(self, name: str) -> Any:
        if not isinstance(array := self.arguments[name], Sharded):
            return super()._copy(name)
        return Sharded(array.local.copy(), array.facet, array.shape, array.job)

    def _output(self, value: Any, dtype: DType) -> Any:
        return value if isinstance(value, Sharded) and value.shape else super()._output(value, dtype)

    def _agreed(self, goes_on: bool) -> bool:
        with self._job.call("`htp run`", {}):
            return all(self._job.gather(self._job.everyone, "`htp run`", goes_on))


def _draw(array: Sharded, values: Values, is_kept: bool) -> None:
    """The values that one process would get. Every rank draws them all, a slab at a time, and keeps its own."""
    assert array.job
    box, whole = placing.box_of(array.facet, array.shape, array.job.rank), Box.whole(array.shape)
    is_in_one = array.dtype.kind in "biu" and array.dtype.itemsize < 4  # NumPy drops spare bits after each draw
    for slab in [whole] if is_in_one else stored.slabs(whole, array.dtype.itemsize):
        drawn = np.asarray(values(slab.shape))
        if is_kept and (own := slab & box).size:
            array.local[own.within(box)] = drawn[own.within(slab)]


def _on_first(value: Any) -> Any:
    return value.gather(root=0) if isinstance(value, Sharded) else value
