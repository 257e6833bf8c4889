"""Checks programs in another process, so that a crash or a hang is a verdict like any other."""

import multiprocessing
import signal

from fuzzer.checking import Verdict, check


class Worker:
    def __init__(self, target, folder, timeout=120, **options):
        """`options` are those of `check`."""
        self._options, self.timeout = (target, folder, options), timeout
        self._process = None

    def check(self, program):
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, *self._options), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send(program)
            if self._pipe.poll(self.timeout):
                return self._pipe.recv()
            verdict = Verdict("hang", f"no answer in {self.timeout} s")
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode
            verdict = Verdict(f"crash: {signal.Signals(-code).name if code < 0 else f'exit status {code}'}")
        self.close()
        return verdict

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def _serve(pipe, target, folder, options):
    while True:
        pipe.send(check(pipe.recv(), target, folder, **options))
