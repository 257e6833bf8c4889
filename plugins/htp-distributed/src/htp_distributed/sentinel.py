"""A small process beside each MPI rank, for what the rank can't say itself. It imports nothing of HTP's.

It names its rank if that is killed, which MPICH's launcher does not. And it ends a rank that waits for MPI to start
after another has gone, where that launcher would wait for ever.
"""

from __future__ import annotations

import os
import select
import signal
import sys
import time
from contextlib import suppress

JOINING, JOINED, GOODBYE = b"j", b"k", b"g"
ENDED = "htp-ended"
_PATIENCE_SECONDS = 600


def _read(process: int, name: str) -> str:
    with open(f"/proc/{process}/{name}", errors="replace") as file:
        return file.read()


def _rank_of(process: int) -> int | None:
    variables = dict(each.partition("=")[::2] for each in _read(process, "environ").split("\0"))
    return int(variables["PMI_RANK"]) if "PMI_RANK" in variables else None


def _parent_of(process: int) -> int:
    return int(_read(process, "stat").rpartition(")")[2].split()[1])


def _absent(own: int, size: int) -> str | None:
    """Which of this machine's ranks has ended, where Linux and MPICH's launcher let us see."""
    with suppress(OSError, ValueError, KeyError):
        launcher, present = own, set()
        while _rank_of(launcher) is not None:
            launcher = _parent_of(launcher)
        for process in (int(each) for each in os.listdir("/proc") if each.isdigit()):
            with suppress(OSError):
                if _parent_of(process) == launcher and _read(process, "comm").strip() != ENDED:
                    present.add(_rank_of(process))
        if len(present - {None}) < (here := int(os.environ["MPI_LOCALNRANKS"])):
            return f"rank {min(set(range(size)) - present)}" if here == size else "a rank on this machine"
    return None


def _watch(rank: int, size: int, own: int) -> str | None:
    """Why the job must end."""
    since = None
    while True:
        if select.select([0], [], [], 1 if since else None)[0]:
            if not (word := os.read(0, 1)):
                return f"rank {rank} of {size} (process {own} on {os.uname().nodename}) was killed or crashed"
            if word == GOODBYE:
                return None
            since = time.monotonic() if word == JOINING else None
        elif absent := _absent(own, size):
            return f"{absent} ended before its first call, for which rank {rank} of {size} waits"
        elif since and time.monotonic() - since > _PATIENCE_SECONDS:
            return f"rank {rank} of {size} has waited {_PATIENCE_SECONDS} s for the others' first call"


def _fail_job(own: int) -> None:
    """After a rank's `os._exit`, MPICH's launcher may leave the others waiting, or kill them and report success."""
    with suppress(OSError, ValueError):
        if os.WIFSIGNALED(int(_read(own, "stat").split()[-1])):
            return  # the launcher will end the job, and name the signal
    with suppress(OSError, KeyError, ValueError):
        os.write(int(os.environ["PMI_FD"]), b"cmd=abort exitcode=1\n")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = int(sys.argv[3])  # if the rank has already gone, `getppid` gives a stranger
    if why := _watch(int(sys.argv[1]), int(sys.argv[2]), parent):
        print(f"htp: {why}, which ends the job", file=sys.stderr, flush=True)
        time.sleep(0.2)  # the launcher passes it on
        if os.getppid() == parent:
            os.kill(parent, signal.SIGKILL)
        else:
            _fail_job(parent)
