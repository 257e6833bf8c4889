"""Calls compiled kernels from Python, all on the one runtime (and so the one thread pool) of this process.

kernel = native.load(kernel_object, runtime_object, symbol)
status = native.Status()
outcome = kernel.entry(args, status)
if outcome == native.INTERRUPTED:
    native.raise_interrupt(status)
"""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import htp
from htp_cpu import loader

OK, CHECK_FAILED, OUT_OF_MEMORY, INTERRUPTED = range(4)
MAX_THREADS = 1024

Status = ctypes.c_int64 * 4
"""`htp_status`: site, a, b, c. Each call in flight needs its own."""

Receiver = Callable[[int, Any], object]
"""Takes the site and the words of an `htp_v1_host`. The words are a pointer to int64, valid until it returns."""

# In the order of the table in runtime/python.ll, which ends with the receiver and the main thread.
_PYTHON_API = (
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyErr_CheckSignals",
    "PyErr_Fetch",
    "PyErr_Clear",
    "PyObject_CallFunction",
    "Py_DecRef",
)
_Words = ctypes.POINTER(ctypes.c_int64)


class _Entry(ctypes._CFuncPtr):  # type: ignore[name-defined]
    """A C function with no `argtypes`, which would double the cost of a call."""

    _flags_ = ctypes._FUNCFLAG_CDECL  # type: ignore[attr-defined]
    _restype_ = ctypes.c_int32


class Kernel:
    """A loaded kernel.

    `entry(args, status)` runs it with the GIL released and returns OK, CHECK_FAILED, OUT_OF_MEMORY or INTERRUPTED.
    `args` is the int64 words as `bytes` or as a ctypes array, and `status` is a `Status`. Nothing checks them: in
    particular an address must be wrapped in `ctypes.c_void_p`, since ctypes cuts a plain `int` to 32 bits.
    """

    def __init__(self, library: loader.Library, symbol: str) -> None:
        self.library, self.address = library, library.address(symbol)
        self.entry: Any = _Entry(self.address)
        self.entry.library = library  # whoever keeps only the function keeps the code


class _Runtime:
    """The runtime, with its hooks pointing at this interpreter."""

    def __init__(self, data: bytes) -> None:
        self.library = loader.load(data)
        self.set_threads = self._function("htp_v1_set_threads", None, ctypes.c_int64)
        self.threads = self._function("htp_v1_threads", ctypes.c_int64)
        self._table = (ctypes.c_void_p * (len(_PYTHON_API) + 2)).from_address(self.library.address("htp_v1_python"))
        for index, name in enumerate(_PYTHON_API):
            self._table[index] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p)
        self._table[-2] = id(_deliver)
        self.set_main_thread(threading.main_thread().ident)
        hooks = [self.library.address(f"htp_v1_python_{name}") for name in ("interrupt", "host")]
        self._function("htp_v1_set_hooks", None, ctypes.c_void_p, ctypes.c_void_p)(*hooks)
        # The workers outlive the interpreter's modules, so their code must never be unloaded.
        ctypes.pythonapi["Py_IncRef"](ctypes.py_object(self))

    def set_main_thread(self, identifier: int | None) -> None:
        self._table[-1] = identifier

    def _function(self, name: str, result: Any, *parameters: Any) -> Any:
        return ctypes.PYFUNCTYPE(result, *parameters)(self.library.address(name))


class Bell:
    """Wakes the threads and the host processes that sleep until a channel changes. A kernel must be loaded."""

    def __init__(self) -> None:
        assert _runtime is not None
        word, address = ctypes.c_int64, _runtime.library.address
        self.listen = ctypes.PYFUNCTYPE(word)(address("htp_v1_listen"))
        self.ring = ctypes.CFUNCTYPE(None)(address("htp_v1_ring"))
        self._doze = ctypes.CFUNCTYPE(None, word, word)(address("htp_v1_doze"))

    def doze(self, heard: int, seconds: float) -> None:
        self._doze(heard, int(seconds * 1e9))


_runtime: _Runtime | None = None
_runtime_lock = threading.Lock()
_chosen_threads: int | None = None
_receivers: dict[int, Receiver] = {}


def load(kernel_object: bytes, runtime_object: bytes, symbol: str) -> Kernel:
    """Loads a kernel. Only the first `runtime_object` is used: those of one ABI version are interchangeable."""
    global _runtime
    with _runtime_lock:
        if _runtime is None:
            count = _chosen_threads or _threads_from_environment()
            runtime = _Runtime(runtime_object)
            runtime.set_threads(count)
            _runtime = runtime
    return Kernel(loader.load(kernel_object, _runtime.library), symbol)


def runtime_symbol(name: str) -> int | None:
    """None if the runtime is that of a package which is older than the symbol. A kernel must be loaded."""
    assert _runtime is not None
    return _runtime.library.find(name)


def runtime_that_has(name: str, runtime_object: bytes) -> loader.Library | None:
    """For code that needs no threads: the process's runtime, or if that is older, a spare copy of this one."""
    assert _runtime is not None
    library = _runtime.library if _runtime.library.find(name) else _spare_runtime(runtime_object).library
    return library if library.find(name) else None


@functools.cache
def _spare_runtime(runtime_object: bytes) -> _Runtime:
    return _Runtime(runtime_object)


def raise_interrupt(status: Any) -> NoReturn:
    """Raises what made a call return INTERRUPTED: the exception of a signal handler or of a receiver."""
    parked = status[1:4]
    status[1:4] = (0, 0, 0)
    if parked[0]:
        # This hands over the references, and ctypes then finds the exception set and raises it.
        ctypes.pythonapi["PyErr_Restore"](*map(ctypes.c_void_p, parked))
    raise htp.Error("cpu.forked-in-kernel", "this process was forked in the middle of a kernel, which cannot go on")


@contextlib.contextmanager
def receiving(status: Any, receiver: Receiver) -> Iterator[None]:
    """Sends `receiver` each `htp_v1_host` of the calls that use `status`. Other calls' are dropped.

    It runs on whichever thread made the request, holding the GIL. If it raises, the call returns INTERRUPTED.
    """
    key = ctypes.addressof(status)
    _receivers[key] = receiver
    try:
        yield
    finally:
        del _receivers[key]


def set_threads(count: int | None) -> None:
    """Sets how many threads a kernel may use. None goes back to HTP_NUM_THREADS, or else to the affinity mask."""
    global _chosen_threads
    if count is not None and (type(count) is not int or not 1 <= count <= MAX_THREADS):
        message = f"the number of threads must be an integer from 1 to {MAX_THREADS}, not {count!r}"
        raise htp.Error("cpu.bad-thread-count", message)
    setting = count or _threads_from_environment()
    with _runtime_lock:
        _chosen_threads = count
        if _runtime is not None:
            _runtime.set_threads(setting)


def threads() -> int:
    """How many threads a kernel may use, the calling thread included."""
    if _runtime is not None:
        return _runtime.threads()
    cpus = len(os.sched_getaffinity(os.getpid())) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return _chosen_threads or _threads_from_environment() or min(cpus, MAX_THREADS)


def _threads_from_environment() -> int:
    """HTP_NUM_THREADS, or 0 if it is unset or empty."""
    text = os.environ.get("HTP_NUM_THREADS", "").strip()
    if not text:
        return 0
    if not (text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= MAX_THREADS):
        message = f"HTP_NUM_THREADS must be an integer from 1 to {MAX_THREADS}, not {text!r}"
        raise htp.Error("cpu.bad-thread-count", message, hint="unset it to use every CPU that the process may run on")
    return int(text)


def _deliver(status: int, site: int, words: int) -> None:
    if (receiver := _receivers.get(status)) is not None:
        receiver(site, ctypes.cast(words, _Words))


def _after_fork() -> None:
    """The thread that forked is the child's main thread, and whoever held the lock is gone."""
    global _runtime_lock
    _runtime_lock = threading.Lock()
    if _runtime is not None:
        _runtime.set_main_thread(threading.get_ident())


os.register_at_fork(after_in_child=_after_fork)
