"""Where `htp run` does its work: in this process, or on the ranks of a job, which a plugin provides."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import htp
from htp_tile.calling import signature_of
from htp_tile.calling.arrays import Array
from htp_tile.running import inputs, npy, scripts
from htp_tile.running.jobs import Job


class Site:
    """One process. An extension of the kind `run-site` takes `--ranks` and the words, and gives a subclass or None."""

    speaks = True
    """Whether this process prints the report."""

    def read(self, text: str, name: str) -> Array:
        """The file for the parameter `name`. A subclass may give only its shape and type, until `job`."""
        return npy.read_array(text)

    def job(self, package: htp.Package, given: dict[str, Any], random: Sequence[str], seed: int) -> Job:
        signature = signature_of(package)
        return Job(signature, inputs.complete(signature, given, random, seed))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Work that needs no other rank, but whose error all must hear of."""
        yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Calls inside run in this process."""
        yield

    def hand_over(self, package: htp.Package, job: Job, options: Sequence[str], simulate: bool) -> None:
        """If other processes are to do the run, start them with these further options, and exit as they do."""

    def whole(self, job: Job, outputs: dict[str, Array]) -> tuple[Job, dict[str, Array]]:
        """With whole arrays, in the process that speaks."""
        return job, outputs

    def write(self, arrays: Mapping[str, Array]) -> None:
        npy.write_arrays(arrays)

    def facts(self) -> dict[str, Any]:
        """What the report has besides."""
        return {}

    def failed(self) -> None:
        """A process that does not speak is about to exit with an error."""

    def script(self, command: Sequence[str], variables: dict[str, str], stdout: int | None) -> int:
        return scripts.status_of(subprocess.Popen(command, env=variables, stdout=stdout))


def site_for(ranks: int | None, words: Sequence[str]) -> Site:
    registry = htp.registry()
    sites = (registry.load("run-site", each.name)(ranks, words) for each in registry.extensions("run-site"))
    if (site := next(filter(None, sites), None)) is None and ranks is not None:
        hint = "install the plugin `htp-distributed`; without `--ranks`, a mesh's ranks take turns in one process"
        raise htp.Error("cli.no-ranks", "no installed plugin starts ranks", hint=hint, notes=registry.notes())
    return site or Site()
