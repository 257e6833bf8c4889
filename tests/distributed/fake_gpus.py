"""The strict driver for two threads, with work that waits for other processes, and a log of what was asked of it."""

import ctypes
import socket
import threading
from functools import partial
from types import SimpleNamespace

from htp_cuda.simulator.streams import require
from htp_cuda.simulator.strict_driver import StrictDriver

NOT_READY = 600


class Gpus(StrictDriver):
    """A transfer has `stream`, its `place` there, the spans that it `reads` and `writes`, `is_done` and `poll()`."""

    def __init__(self, cards):
        super().__init__(cards)
        self.lock = threading.RLock()
        self.transfers, self.log = [], []
        for name in dir(self):
            if name.startswith("cu") and callable(function := getattr(self, name)):
                setattr(self, name, partial(self._locked, function))

    def _locked(self, function, *args):
        with self.lock:
            return function(*args)

    def cuDeviceGetUuid(self, device):
        return 0, SimpleNamespace(bytes=f"{device}{socket.gethostname()}".encode()[:16].ljust(16))

    def cuEventRecord(self, event, stream):
        event.stream = self._stream(stream)
        event.place = event.stream.submitted
        return super().cuEventRecord(event, stream)

    def cuEventQuery(self, event):
        self._card()
        for each in list(self.transfers):
            if each.stream is event.stream and each.place < event.place:
                each.stream.finish(each.place)
                if not each.poll():
                    return (NOT_READY,)
        event.wait()
        return (0,)

    def _in_the_way(self, address, size, is_written):
        def spans(transfer):
            return [*transfer.writes, *(transfer.reads if is_written else ())]

        return [t for t in self.transfers if any(at < address + size and address < at + n for at, n in spans(t))]

    def _after(self, transfers, stream):
        """Work that was asked for after these transfers must also run after them."""
        if transfers:
            why = "memory is used while NCCL may still be using it"
            self._stream(stream).submit(lambda: require(all(each.is_done for each in transfers), why))

    def cuMemcpyHtoD(self, to, source, size):
        self._after(self._in_the_way(to, size, True), 0)
        self.log.append(("upload", size))
        return super().cuMemcpyHtoD(to, source, size)

    def cuMemcpyDtoH(self, to, source, size):
        self._after(self._in_the_way(source, size, False), 0)
        self.log.append(("download", size))
        return super().cuMemcpyDtoH(to, source, size)

    def cuMemcpyDtoDAsync(self, to, source, size, stream):
        self._after(self._in_the_way(to, size, True) + self._in_the_way(source, size, False), stream)
        return super().cuMemcpyDtoDAsync(to, source, size, stream)

    def cuMemFreeAsync(self, address, stream):
        self._after(self._in_the_way(address, self._card().allocations.get(address, 1), True), stream)
        return super().cuMemFreeAsync(address, stream)

    def _launch(self, function, arguments, cooperative):
        *_, stream, pointers = arguments
        sizes = function.code.parameter_sizes(function.name)
        for place, size in zip((ctypes.c_void_p * len(sizes)).from_address(pointers), sizes, strict=True):
            if size == 8:
                self._after(self._in_the_way(ctypes.c_uint64.from_address(place).value, 1, False), stream)
        if function.name != "copy":
            self._stream(stream).submit(partial(self.log.append, ("kernel", function.name)))
        return super()._launch(function, arguments, cooperative)
