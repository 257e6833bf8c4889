"""What the scenarios share. Each runs in a new process, in an empty folder, and forks for every fault."""

import os
import signal
import sys
import traceback
from pathlib import Path

import numpy as np

import htp
import htp_tile as tl
from htp_tile.hosting.interrupts import forked

IS_LONG = os.environ.get("HTP_SLOW_TESTS") == "1"
M, N = tl.dims("M N")


@tl.kernel
def row_sums(x: tl.Tensor[tl.f32, M, N], plus: tl.Const[int] = 0) -> tl.Tensor[tl.f32, M]:
    y = tl.empty(M, tl.f32)
    for m in tl.parallel(M):
        y[m] = tl.sum(x[m, :], axis=1) + plus
    return y


def assert_right(function, plus, rows=3):
    x = np.arange(rows * 50, dtype=np.float32).reshape(rows, 50) % 7
    assert np.array_equal(function(x), x.sum(1) + plus)


def compiled(plus, target="numpy", **options):
    package = htp.compile(row_sums.specialize(plus=plus), target, **options)
    assert_right(package, plus)
    return package


def start(function, *args):
    """Forks. The child exits with what the function returns, or with 1 if it raises, and ends itself if it hangs."""
    with forked() as child:
        if child:
            return child
    try:
        signal.alarm(300 if IS_LONG else 120)
        os._exit(function(*args) or 0)
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGINT)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def finish(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def serve(*modules):
    """Runs the scenarios that standard input names, each with a folder, and prints their statuses."""

    def run(scenario, folder):
        os.chdir(folder)
        os.environ["HTP_CACHE_DIR"] = os.path.join(folder, "cache")
        log = os.open(f"{folder}.log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1), os.dup2(log, 2)
        signal.alarm(3600 if IS_LONG else 300)
        next(getattr(each, scenario) for each in modules if hasattr(each, scenario))()

    for line in sys.stdin:
        scenario, folder = line.rstrip("\n").split(" ", 1)
        print(finish(start(run, scenario, folder)), flush=True)


def contents(folder):
    return {str(x.relative_to(folder)): x.is_file() and x.read_bytes() for x in Path(folder).rglob("*")}


def debris():
    return list(Path().rglob(".htp-*"))


def with_each_change(fault, function, check, removals=True):
    """Runs `function` in a child with `fault()` before its first change to the disk, then its second, and so on."""
    events = {"os.mkdir", "os.rename", *(("os.remove", "os.rmdir") if removals else ())}
    unreached = 99

    def run(left):
        def watch(event, args):
            nonlocal left
            if event in events or (event == "open" and args[2] & os.O_CREAT):
                left -= 1
                if left == -1:
                    fault()

        sys.dont_write_bytecode = True
        sys.addaudithook(watch)
        function()
        return 0 if left < 0 else unreached

    for number in range(1000):
        status = finish(start(run, number))
        check(0 if status == unreached else status)
        if status == unreached:
            assert number, "it changed nothing"
            return
    raise AssertionError("it never ends")
