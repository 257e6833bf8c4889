"""Finds MLIR-AIE and Peano, and has them build each launch into the cache."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import htp
from htp.cache import Cache
from htp_aie.host import commands
from htp_aie.host.plan import Launch
from htp_aie.host.program import Program
from htp_tile.hosting.builds import build_failure, built, content_of

SIMULATE_INSTEAD = "or simulate, with `package.simulate(...)` or `kernel.on(target, simulate=True)`"
_AIECC, _CLANG, _AIE_API = "bin/aiecc", "bin/clang++", "include/aie_api/aie.hpp"


@dataclass(frozen=True)
class Image:
    xclbin: Path
    instructions: Path


def images(program: Program) -> dict[Launch, Image]:
    if not program.plan.launches:
        return {}
    tools = Tools(program)
    return {launch: tools.image(launch) for launch in program.plan.distinct_launches}


def find_tools(device: str, version: str, where: htp.Location | None = None) -> tuple[Path, Path, Path]:
    """`aiecc`, Peano's folder, and that of MLIR-AIE's headers. The arguments are for the error."""
    on_path = shutil.which("aiecc")
    beside = [Path(on_path).resolve().parent.parent] if on_path else []
    mlir_aie = _folder_with(_AIE_API, "MLIR_AIE_INSTALL_DIR", [*beside, *_installed("mlir_aie")])
    peano = _folder_with(_CLANG, "PEANO_INSTALL_DIR", _installed("llvm-aie"))
    aiecc = (mlir_aie and shutil.which(mlir_aie / _AIECC)) or on_path
    if not (aiecc and mlir_aie and peano):
        needs = [
            (aiecc, "`aiecc` is not on PATH, or in MLIR_AIE_INSTALL_DIR"),
            (mlir_aie, f"MLIR-AIE's {_AIE_API} is not beside `aiecc`, or in MLIR_AIE_INSTALL_DIR"),
            (peano, f"Peano's {_CLANG} is not in an `llvm-aie` package, or in PEANO_INSTALL_DIR"),
        ]
        raise htp.Error(
            "aie.no-toolchain",
            f"building for {device} needs MLIR-AIE and Peano",
            where=where,
            notes=[why for found, why in needs if not found],
            hint=f"install MLIR-AIE {version} and its Peano, {SIMULATE_INSTEAD}",
        )
    return Path(aiecc).absolute(), peano, mlir_aie / "include"


class Tools:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._aiecc, self._peano, self._include = find_tools(program.plan.device, program.plan.mlir_aie, program.where)

    def image(self, launch: Launch) -> Image:
        program, source = self._program, launch.kernels.rpartition("/")[2]
        flags = commands.kernel_flags(program.plan)
        kernels = [str(self._peano / _CLANG), *flags, f"-I{self._include}", "-c", source, "-o", launch.object]
        array = [str(self._aiecc), f"--peano={self._peano}", *commands.aiecc_arguments(launch)]

        def make(folder: Path) -> None:
            self._run(kernels, folder, f"Peano could not build {launch.kernels}", [launch.object])
            why = f"aiecc could not build the device `{launch.device}`"
            self._run(array, folder, why, [launch.xclbin, launch.instructions])

        sources = {**program.headers(), source: program.source(launch.kernels), "aie.mlir": program.source("aie.mlir")}
        stamps = [[stat.st_size, stat.st_mtime_ns] for stat in map(os.stat, (kernels[0], array[0]))]
        recipe = [kernels, array, stamps, content_of(self._include / "aie_api")]
        xclbin = built(Cache(htp.Config.find()), launch.xclbin, sources, recipe, make, [launch.instructions])
        return Image(xclbin, xclbin.with_name(launch.instructions))

    def _run(self, command: Sequence[str], folder: Path, failure: str, outputs: Sequence[str]) -> None:
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError as cause:
            log = str(cause)
        else:
            absent = [name for name in outputs if not (folder / name).is_file() or not (folder / name).stat().st_size]
            if not done.returncode and not absent:
                return
            log = done.stderr + done.stdout if done.returncode else f"it wrote no {absent[0]}"
        version = self._program.plan.mlir_aie
        hint = f"use MLIR-AIE {version}, which the package is written for, with XRT's `xclbinutil` on PATH"
        raise build_failure("aie.build-failed", failure, log, self._program.where, hint)


def _installed(package: str) -> list[Path]:
    """Both wheels are folders of tools. Peano's has a name that Python can't import."""
    return [Path(folder, package) for folder in sys.path if folder]


def _folder_with(file: str, variable: str, usual: Iterable[Path]) -> Path | None:
    named = os.environ.get(variable)
    return next((each.absolute() for each in ([Path(named)] if named else usual) if os.path.isfile(each / file)), None)
