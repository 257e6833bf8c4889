"""Turns a launch plan into straight-line Python for one GPU. It names everything anew, so it runs no package's text."""

from __future__ import annotations

import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NoReturn

import htp
from htp.manifest import read_versioned
from htp_cuda.runtime import abi, records
from htp_cuda.runtime.driver import Gpu
from htp_cuda.runtime.launches import Loaded, ReusedArguments
from htp_cuda.runtime.loading import capability_of, load_kernel
from htp_cuda.runtime.tensor_maps import TensorMaps
from htp_cuda.runtime.tracing import Switch
from htp_tile import symbolic
from htp_tile.calling.checks import listed
from htp_tile.calling.damage import interpreting
from htp_tile.calling.rows import dim_of
from htp_tile.strides import new_strides
from htp_tile.symbolic import Index

MOST_BLOCKS = 2**31 - 1
MOST_SCRATCH_BYTES = 1 << 30
_CODES = {"map": f"{abi.TENSOR_MAP_BYTES}s", "f64": "d", "word": "q"}

Step = Mapping[str, Any]


class Program:
    """A package's host program."""

    def __init__(self, package: htp.Package) -> None:
        self._package = package
        self.rows = dim_of(package)
        self._loaded: dict[Gpu, Loaded] = {}
        self._lock = threading.Lock()
        with interpreting(package.path / abi.LAUNCH):
            self._plan = plan = read_versioned(package, abi.LAUNCH, abi.VERSION, "abi")
            self.architecture: str = plan["architecture"]
            capability_of(self.architecture)
            self.least_blocks = int(plan.get("least_blocks", 1))
            self.prints = any("print" in site or "network" in site for site in plan["sites"].values())
            records.SITES.update({int(number): site for number, site in plan["sites"].items()})

    def on(self, gpu: Gpu) -> Loaded:
        with self._lock:
            if gpu not in self._loaded:
                with gpu.current(), gpu.outside_capture(), interpreting(self._package.path / abi.LAUNCH):
                    self._loaded[gpu] = _Writer(self._package, self._plan, gpu).build()
            return self._loaded[gpu]


@dataclass
class _Tensor:
    """Each is Python text, and strides count elements."""

    address: str
    shape: list[str]
    strides: list[str]
    itemsize: int


class _Writer:
    def __init__(self, package: htp.Package, plan: Step, gpu: Gpu) -> None:
        self._package, self._plan, self._gpu = package, plan, gpu
        self._numbers, self._depth, self._before = count(), 0, list[str]()
        self._scalars: dict[str, str] = {}
        self._tensors: dict[str, _Tensor] = {}
        self._namespace: dict[str, Any] = {"clear": gpu.driver.api.cuMemsetD8Async, "fail": self._fail}
        self._switch = Switch(package, gpu, self._namespace)  # which adds `launch` and `launch_cooperative`

    def _fail(self, name: str, status: int) -> NoReturn:
        raise self._gpu.driver.error(name, status)

    def build(self) -> Loaded:
        words: list[str] = []
        body: list[str] = []
        declared = [*self._plan["parameters"], *self._plan["results"]]
        for each in declared:
            if each["shape"] is None:
                self._scalars[each["name"]] = self._fresh()
        for each in declared:
            if each["shape"] is None:
                words.append(self._scalars[each["name"]])
                continue
            body += self._declare(each)
            words += [self._tensors[each["name"]].address, *self._tensors[each["name"]].strides]
        steps = list(self._block(self._plan["steps"]))
        body += [*self._before, *steps]
        text = f"def run(stream, context, allocate, {listed(words)}):\n" + "".join(f" {line}\n" for line in body)
        return Loaded(self._gpu.driver, text, self._namespace)

    def _fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def _constant(self, value: object) -> str:
        self._namespace[name := self._fresh()] = value
        return name

    def _define(self, step: Step, text: str) -> Iterator[str]:
        self._scalars[step["name"]] = name = self._fresh()
        yield f"{name} = {text}"

    def _integer(self, text: str) -> str:
        return self._index(symbolic.parse(text))

    def _index(self, index: Index) -> str:
        if isinstance(index, int):
            return str(index)
        if index.name:
            return self._scalars[index.name]
        terms = ([str(scale)] * (scale != 1 or not of) + list(map(self._factor, of)) for of, scale in index.terms)
        return f"({' + '.join(map(' * '.join, terms))})"

    def _factor(self, factor: str) -> str:
        if not isinstance(factor, symbolic.Call):
            return self._scalars[factor]
        left, right = self._index(factor.left), self._index(factor.right)
        if factor.kind in ("min", "max"):
            return f"{factor.kind}({left}, {right})"
        # It is the kernel that reports a divisor of 0.
        return f"({left} {factor.kind} {right if isinstance(factor.right, int) else f'({right} or 1)'})"

    def _declare(self, step: Step) -> Iterator[str]:
        shape = []
        for size in map(self._integer, step["shape"]):
            shape.append(size if size.isalnum() else self._fresh())
            if not size.isalnum():
                yield f"{shape[-1]} = {size}"
        address, strides = self._fresh(), [self._fresh() for _ in shape]
        self._tensors[step["name"]] = _Tensor(address, shape, strides, int(step["itemsize"]))
        self._scalars[step["name"]] = address

    def _block(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            yield from getattr(self, f"_do_{step['op']}")(step)
        if not steps:
            yield "pass"

    def _do_if(self, step: Step) -> Iterator[str]:
        for head, steps in ((f"if {self._integer(step['condition'])}:", step["then"]), ("else:", step["else"])):
            yield head
            yield from (f" {line}" for line in self._block(steps))

    def _do_loop(self, step: Step) -> Iterator[str]:
        self._scalars[step["name"]] = turn = self._fresh()
        yield f"for {turn} in range({self._integer(step['count'])}):"
        self._depth += 1
        yield from (f" {line}" for line in self._block(step["steps"]))
        self._depth -= 1

    def _do_empty(self, step: Step) -> Iterator[str]:
        yield from self._declare(step)
        tensor, memory = self._tensors[step["name"]], self._fresh()
        strides, room = new_strides(list(map(symbolic.parse, step["shape"])), step["order"], step["strides"])
        for name, length, stride in zip(tensor.strides, tensor.shape, strides, strict=True):
            yield f"{name} = {self._index(stride)} if {length} > 1 else 1"
        has_elements = " and ".join(f"{length} > 0" for length in tensor.shape) or "True"
        if "at" in step:
            yield f"{tensor.address} = {self._tensors[step['at']].address}"
            return
        sizes = [
            f"{self._index(room * tensor.itemsize)} if {has_elements} else 0",
            *map(self._integer, step.get("room", ())),
        ]
        yield from self._allocate(tensor.address, memory, sizes[0] if len(sizes) == 1 else f"max({listed(sizes)})")

    def _allocate(self, address: str, memory: str, size: str) -> Iterator[str]:
        if self._depth:  # later turns use it again, since nothing is freed until the call ends
            self._before.append(f"{memory}_size = -1")
            yield f"if (wanted := {size}) > {memory}_size: {memory}, {memory}_size = allocate(wanted), wanted"
        else:
            yield f"{memory} = allocate({size})"
        yield f"{address} = {memory}.data_ptr()"

    def _do_base(self, step: Step) -> Iterator[str]:
        self._scalars[step["name"]] = self._tensors[step["arguments"][0]].address
        return iter(())

    def _do_stride(self, step: Step) -> Iterator[str]:
        self._scalars[step["name"]] = self._tensors[step["arguments"][0]].strides[step["axis"]]
        return iter(())

    def _do_le(self, step: Step) -> Iterator[str]:
        return self._define(step, " <= ".join(map(self._integer, step["arguments"])))

    def _do_and_(self, step: Step) -> Iterator[str]:
        return self._define(step, " & ".join(map(self._integer, step["arguments"])))

    def _do_is_aligned(self, step: Step) -> Iterator[str]:
        tensor = self._tensors[step["arguments"][0]]
        tests, per_chunk, limit = [f"not {tensor.address} & 15"], 16 // tensor.itemsize, 2**40 // tensor.itemsize
        for axis, (length, stride) in enumerate(zip(tensor.shape, tensor.strides, strict=True)):
            if axis == step["axis"]:
                tests.append(f"{stride} == 1 and {length} > 0")
            else:  # an empty axis has the stride 1, which fails
                tests.append(f"(not {stride} & {per_chunk - 1} and 0 < {stride} < {limit} or {length} == 1)")
        return self._define(step, " and ".join(tests))

    def _do_tensor_map(self, step: Step) -> Iterator[str]:
        tensor, axes = self._tensors[step["arguments"][0]], step["axes"]
        maps = self._constant(TensorMaps(self._gpu.driver, tensor.itemsize, step["box"]))
        key = [tensor.address, *(tensor.shape[axis] for axis in axes), *(tensor.strides[axis] for axis in axes[1:])]
        return self._define(step, f"{maps}[{listed(key)}]")

    def _argument(self, argument: Step) -> str:
        value = argument["value"]
        if not isinstance(value, str):
            if argument["kind"] != "f64":
                raise ValueError(f"an argument of the kind `{argument['kind']}` can't be {value!r}")
            return self._constant(float(value["float"] if isinstance(value, dict) else value))
        text = self._integer(value)
        return text if text.isalnum() else f"({text} + {2**63}) % {2**64} - {2**63}"

    def _do_launch(self, step: Step) -> Iterator[str]:
        gpu, threads, shared = self._gpu, int(step["threads"]), int(step["shared"])
        function = load_kernel(gpu, self._package, self._plan["architecture"], step["symbol"], shared)
        self._switch.steps[id(function)] = step
        # This also loads the code now, where the driver would wait for the first launch.
        at_once = gpu.call("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, threads, shared)
        scratch = self._integer(step["scratch"])
        is_bounded = step["resident"] or step["cooperative"] or scratch != "0"
        most = max(at_once, 1) * gpu.multiprocessors if is_bounded else MOST_BLOCKS
        yield f"blocks = {self._integer(step['blocks'])}"
        yield f"if not 0 < blocks <= {most}: blocks = {most} if blocks > 0 else 1"
        hidden = ["context", "0", "0"]
        if scratch != "0":
            hidden[1:] = "scratch", "size"
            yield f"size = (max({scratch}, 1) + {abi.SCRATCH_ALIGNMENT - 1}) & {-abi.SCRATCH_ALIGNMENT}"
            yield f"if blocks * size > {MOST_SCRATCH_BYTES}: blocks = {MOST_SCRATCH_BYTES} // size or 1"
            yield from self._allocate("scratch", self._fresh() if self._depth else "memory", "blocks * size")
            if step["cooperative"]:
                yield f"if status := clear(scratch, 0, {abi.COUNTER_BYTES}, stream)[0]: fail('cuMemsetD8Async', status)"
        codes = [_CODES[each["kind"]] for each in step["arguments"]] + ["q"] * len(hidden)
        parameters = self._constant(ReusedArguments([struct.calcsize(code) for code in codes]))
        pack = self._constant(struct.Struct("=" + "".join(codes)).pack_into)
        yield f"buffer, pointers = {parameters}.both"
        yield f"{pack}(buffer, 0, {listed([*map(self._argument, step['arguments']), *hidden])})"
        common = f"{self._constant(function)}, blocks, 1, 1, {threads}, 1, 1, {shared}, stream, pointers"
        if step["cooperative"]:
            yield f"if status := launch_cooperative({common})[0]: fail('cuLaunchCooperativeKernel', status)"
        else:
            yield f"if status := launch({common}, 0)[0]: fail('cuLaunchKernel', status)"
