"""The island: a pass that takes regions of a program through MLIR."""

import ast
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import htp
from htp_mlir import diagnostics, splicing

Region = TypeVar("Region")


@dataclass(frozen=True)
class Artifacts:
    """Files for the package, by their path under `codegen/`. The region stays, as the reference for what they do."""

    files: Mapping[str, bytes | str]


class Island(htp.Pass, Generic[Region]):
    """For each region that `regions` picks: `to_mlir`, then `run`, then `from_mlir`.

    A region is usually a node of `unit.tree`. An island that only makes artifacts may use any object as one.
    """

    pipeline: str = ""
    """The MLIR passes that `run` applies, such as "canonicalize,func.func(cse)"."""

    command: Sequence[str] = ()
    """An outside tool for `run` to apply after `pipeline`. It reads MLIR on stdin, and its stdout is the result."""

    result_suffix: str | None = ".out.mlir"
    """How the result's file under `ir/` ends. With None, only the MLIR that went in is saved."""

    @abstractmethod
    def regions(self, unit: htp.Unit, context: htp.Context) -> Iterable[Region]:
        """The matcher. It may be asked more than once, and changes nothing."""

    @abstractmethod
    def to_mlir(self, region: Region, unit: htp.Unit, context: htp.Context) -> str:
        """The bridge in: a module's text. End each operation with `htp_mlir.location(where)`."""

    def run(self, mlir: str, context: htp.Context) -> str:
        """Turns the module's text into the result."""
        from htp_mlir import external, toolchain

        if self.pipeline or not self.command:
            mlir = toolchain.run_pipeline(mlir, self.pipeline)
        return external.run_tool(self.command, mlir) if self.command else mlir

    @abstractmethod
    def from_mlir(
        self, result: str, region: Region, unit: htp.Unit, context: htp.Context
    ) -> ast.AST | Sequence[ast.AST] | Artifacts | None:
        """The bridge back: the AST that replaces the region, or artifacts, or None to leave things as they are."""

    def match(self, unit: htp.Unit, context: htp.Context) -> bool:
        return any(True for _ in self.regions(unit, context))

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        regions = list(self.regions(unit, context))
        nodes = [region for region in regions if isinstance(region, ast.AST)]
        positions = splicing.positions(unit.tree, nodes) if nodes else {}
        replacements = {}
        for number, region in enumerate(regions, 1):
            stem = context.stage if len(regions) == 1 else f"{context.stage}.{number}"
            outcome = self._cross(region, stem, unit, context)
            if isinstance(outcome, Artifacts):
                _add_artifacts(outcome, unit)
            elif outcome is not None:
                if not isinstance(region, ast.AST) or region not in positions:
                    raise ValueError("the island returned AST for a region that is not a node of `unit.tree`")
                replacements[positions[region]] = [outcome] if isinstance(outcome, ast.AST) else outcome
        # Only now, so that every bridge saw the program that the matcher saw.
        if replacements:
            splicing.splice(unit.tree, replacements)

    def _cross(
        self, region: Region, stem: str, unit: htp.Unit, context: htp.Context
    ) -> ast.AST | Sequence[ast.AST] | Artifacts | None:
        with diagnostics.remembering_locations():
            mlir = self.to_mlir(region, unit, context)
            unit.files[f"{stem}.mlir"] = diagnostics.without_folders(mlir).encode()
            try:
                result = self.run(mlir, context)
                if self.result_suffix is not None:
                    unit.files[stem + self.result_suffix] = diagnostics.without_folders(result).encode()
                return self.from_mlir(result, region, unit, context)
            except htp.Error as error:
                if error.code in ("mlir.failed", "mlir.llvm-failed", "mlir.tool-failed"):
                    error.notes += (_keep_evidence(f"{stem}.mlir", unit, context),)
                raise


def _add_artifacts(artifacts: Artifacts, unit: htp.Unit) -> None:
    for path, contents in artifacts.files.items():
        data = contents.encode() if isinstance(contents, str) else contents
        if unit.files.setdefault(path, data) != data:
            raise ValueError(f"the island made {path}, which the package already has with other contents")


def _keep_evidence(path: str, unit: htp.Unit, context: htp.Context) -> str:
    """A failed compile leaves no package, so the MLIR and the snapshots go to the cache."""
    from htp.cache import Cache
    from htp.manifest import sha256

    files = {name: data for name, data in unit.files.items() if name.startswith("ir/")}
    folder = Cache(context.config).store("failures", sha256(path.encode() + b"".join(files.values())), files)
    return f"the island's MLIR is in {folder}/{path}"
