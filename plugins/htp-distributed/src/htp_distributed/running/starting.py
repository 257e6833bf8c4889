"""Starts a job on this machine with the `mpich` wheel's launcher, and sees it end."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from typing import IO

import htp
from htp_distributed import environment

_GRACE_SECONDS = 3
_UNWRAP = "import json, os, sys; words = json.loads(sys.argv[1]); os.execv(words[0], words)"


def launcher() -> str:
    """The wheel's own comes first, since another MPI's would not fit the library that mpi4py loads."""
    places = []
    with suppress(metadata.PackageNotFoundError):
        places += [str(each.locate()) for each in metadata.files("mpich") or () if each.name == "mpiexec"]
    places += [os.path.join(folder, "mpiexec") for folder in (sysconfig.get_path("scripts"), sys.prefix + "/bin")]
    if found := next(filter(None, map(shutil.which, [*places, "mpiexec"])), None):
        return found
    raise htp.Error(
        "dist.no-engine", "there is no `mpiexec` to start ranks with", hint="run `pip install mpi4py mpich`"
    )


def run(count: int, command: Sequence[str], variables: dict[str, str], stdout: IO[bytes] | int | None) -> int:
    """The job's exit status. A signal to this process ends the job."""
    if ":" in command:  # the launcher would take it for the start of another program
        command = [sys.executable, "-I", "-S", "-c", _UNWRAP, json.dumps(list(command))]
    words = [mpiexec := launcher()]
    if os.path.exists(mpiexec + ".hydra"):  # stay here inside a batch system too, whatever the host's name resolves to
        words += ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
    received: list[int] = []
    numbers = [
        each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN
    ]
    earlier = {each: signal.signal(each, lambda number, _: received.append(number)) for each in numbers}
    try:
        with subprocess.Popen(
            [*words, "-n", str(count), *command], env=environment.for_successor(variables), stdout=stdout
        ) as process:
            while process.poll() is None and not received:
                time.sleep(0.02)
            for number in (*received[:1], signal.SIGKILL):  # its helper kills the ranks once it has gone
                process.send_signal(number)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_GRACE_SECONDS)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    status = -received[0] if received else process.returncode
    return status if status >= 0 else 128 - status
