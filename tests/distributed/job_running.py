"""Starts real jobs. A script's ranks print what they have checked, and tests look for those lines."""

import os
import signal
import subprocess
import sys
import sysconfig
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
SCRIPTS = Path(sysconfig.get_path("scripts"))


@dataclass
class Ended:
    status: int
    out: str
    err: str

    def __str__(self):
        return f"status {self.status}\n{self.out}\n{self.err}"


def run(*command, env=None, cwd=None, timeout=240):
    """A job that hangs fails the test, and leaves no process behind."""
    variables = os.environ | {"PYTHONPATH": str(HERE), "OMP_NUM_THREADS": "1"} | (env or {})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), env=variables, cwd=cwd, text=True, **pipes) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except BaseException:
            process.send_signal(signal.SIGTERM)  # launchers pass it on
            time.sleep(2)
            process.kill()
            raise
    return Ended(process.returncode, out, err)


def mpiexec(ranks, script, *words, **options):
    return run(SCRIPTS / "mpiexec", "-n", ranks, sys.executable, script, *words, **options)


def write(folder, text, name="job.py"):
    (path := folder / name).write_text(textwrap.dedent(text))
    return path


def passed(ended):
    """The names that `report` printed on rank 0, from a job that must have ended well."""
    assert ended.status == 0, str(ended)
    return {line.removeprefix("passed ") for line in ended.out.splitlines() if line.startswith("passed ")}
