"""A strict NCCL for emulated GPUs, with the prototypes of `nccl.h`, whose data goes over MPI.

What NCCL's manual forbids or leaves undefined is an error here. It is as late as NCCL may be: a call is on its stream
only once `ncclCommGetAsyncError` has said so, and its result is there only once that stream has been waited for.
"""

import ctypes
import time
from collections import Counter
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_void_p
from functools import partial, reduce
from itertools import count
from threading import local
from types import SimpleNamespace

import numpy as np
from fake_gpus import Gpus
from mpi4py import MPI

from htp_cuda.runtime import driver
from htp_cuda.simulator.card import Card
from htp_distributed.nccl import library

SYSTEM_ERROR, INVALID_ARGUMENT, INVALID_USAGE, IN_PROGRESS = 2, 4, 5, 7
TYPES = ["i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
REDUCTIONS = [np.add, np.multiply, np.maximum, np.minimum]
P, INT = c_void_p, c_int


class Id(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_char * 128),)


PROTOTYPES = {
    "ncclGetVersion": (POINTER(INT),),
    "ncclGetUniqueId": (POINTER(Id),),
    "ncclCommInitRankConfig": (POINTER(P), INT, Id, INT, P),
    "ncclCommGetAsyncError": (P, POINTER(INT)),
    "ncclCommFinalize": (P,),
    "ncclCommDestroy": (P,),
    "ncclCommAbort": (P,),
    "ncclGroupStart": (),
    "ncclGroupEnd": (),
    "ncclReduce": (P, P, c_size_t, INT, INT, INT, P, P),
    "ncclBroadcast": (P, P, c_size_t, INT, INT, P, P),
    "ncclAllReduce": (P, P, c_size_t, INT, INT, P, P),
    "ncclReduceScatter": (P, P, c_size_t, INT, INT, P, P),
    "ncclAllGather": (P, P, c_size_t, INT, P, P),
    "ncclSend": (P, c_size_t, INT, INT, P, P),
    "ncclRecv": (P, c_size_t, INT, INT, P, P),
}


class Refused(Exception):
    pass


def require(condition, why, status=INVALID_ARGUMENT):
    if not condition:
        raise Refused(status, why)


class Communicator:
    def __init__(self, name, size, rank, card):
        self.name, self.size, self.rank, self.card = name, size, rank, card
        self.peers, self.numbers, self.held = None, Counter(), []
        self.error, self.is_finalized, self.is_gone = None, False, False

    def number(self, channel):
        self.numbers[channel] += 1
        return self.name, channel, self.numbers[channel]


class Transfer:
    """What one launch of NCCL does: a call, or a group of them."""

    def __init__(self, nccl, communicator, calls):
        self.nccl, self.communicator, self.calls, self.stream = nccl, communicator, calls, calls[0].stream
        self.reads, self.writes = ([span for each in calls if (span := each.spans[side])] for side in (0, 1))
        self.is_started = self.is_done = False

    def poll(self):
        nccl, own = self.nccl, self.communicator
        if not self.is_started and not own.is_gone:
            self.is_started = True
            for call in self.calls:
                data = own.card.read(*call.spans[0]) if call.spans[0] else None
                for peer in call.to:
                    nccl.post(own.peers[peer], (call.key, own.rank), (call.terms, data))
            nccl.gpus.log.extend((call.name, call.count) for call in self.calls)
        nccl.collect()
        for call in self.calls:
            for peer in call.sources:
                if (call.key, peer) not in nccl.mail:
                    return own.is_gone
                if (theirs := nccl.mail[call.key, peer][0]) != call.terms:
                    own.error = INVALID_USAGE, f"the ranks' calls differ: {call.terms} and {theirs}"
                    return own.is_gone
        return True

    def run(self):
        deadline = time.monotonic() + 60
        while not self.poll():
            assert time.monotonic() < deadline and not self.communicator.error, "a wait for this stream would hang"
            time.sleep(0.001)
        for call in () if self.communicator.is_gone else self.calls:
            parts = [self.nccl.mail.pop((call.key, peer))[1] for peer in call.sources]
            if call.spans[1]:
                self.communicator.card.write(call.spans[1][0], self.result(call, parts))
        self.is_done = True
        self.nccl.gpus.transfers.remove(self)

    def result(self, call, parts):
        if call.reduction is None:
            return b"".join(filter(None, parts))
        with np.errstate(all="ignore"):
            total = reduce(REDUCTIONS[call.reduction], (np.frombuffer(each, call.dtype) for each in parts))
        start = self.communicator.rank * call.count if call.name == "ncclReduceScatter" else 0
        return total[start : start + call.count]


class Nccl:
    def __init__(self, gpus):
        self.gpus, self.world, self.mail, self.communicators = gpus, MPI.COMM_WORLD.Dup(), {}, {}
        self._names, self._thread, self._unsent, self._last = count(1), local(), [], b""
        self.api = SimpleNamespace(
            ncclGetErrorString=lambda status: b"error %d" % status,
            ncclGetLastError=lambda _: self._last,
            **{name: CFUNCTYPE(INT, *types)(partial(self._enter, name)) for name, types in PROTOTYPES.items()},
        )

    def _enter(self, name, *args):
        """No exception crosses C."""
        with self.gpus.lock:
            try:
                return getattr(self, name)(*args) or 0
            except Exception as error:
                status, why = error.args if isinstance(error, Refused) else (INVALID_USAGE, repr(error))
                self._last = why.encode()
                return status

    def post(self, to, key, value):
        self._unsent.append(self.world.isend((key, value), to))

    def collect(self):
        self._unsent = [each for each in self._unsent if not each.Test()]
        while message := self.world.improbe():
            key, value = message.recv()
            self.mail[key] = value

    @property
    def _groups(self):
        return self._thread.__dict__.setdefault("groups", [])

    def _alive(self, handle):
        require(handle in self.communicators and not self.communicators[handle].is_gone, "the communicator is gone")
        return self.communicators[handle]

    def ncclGetVersion(self, version):
        version[0] = 23207

    def ncclGetUniqueId(self, out):
        out[0].internal = (b"%d.%d" % (self.world.rank, next(self._names))).rjust(128)

    def ncclCommInitRankConfig(self, out, size, name, rank, config):
        magic, version, blocking = (ctypes.c_uint * 3).from_address(config + 8)
        require(magic == 0xCAFEBEEF and (c_size_t.from_address(config).value, version) == (40, 21700), "bad config")
        require(not blocking and not self._groups, "only non-blocking communicators outside groups are faked")
        require(name.internal and 0 <= rank < size, "the id or the rank is wrong")
        own = Communicator(name.internal, size, rank, self.gpus._card())
        for each in range(self.world.size):
            self.post(each, (own.name, rank), (self.world.rank, size, self.gpus.cards.index(own.card)))
        out[0] = next(self._names)
        self.communicators[out[0]] = own
        return IN_PROGRESS

    def ncclCommGetAsyncError(self, handle, state):
        own = self._alive(handle)
        self.collect()
        if own.peers is None and all((own.name, rank) in self.mail for rank in range(own.size)):
            own.peers, sizes, devices = zip(*(self.mail[own.name, rank] for rank in range(own.size)), strict=True)
            if set(sizes) != {own.size} or len(set(devices)) < own.size:
                own.error = INVALID_USAGE, "the sizes differ, or two ranks have one GPU"
        state[0] = IN_PROGRESS if own.peers is None or own.held else 0
        if own.held:
            (transfer,), own.held = own.held, []
            transfer.place = transfer.stream.submitted
            transfer.stream.submit(transfer.run)
            self.gpus.transfers.append(transfer)
        if own.error:
            state[0], self._last = own.error[0], own.error[1].encode()

    def ncclCommFinalize(self, handle):
        self._alive(handle).is_finalized = True

    def ncclCommDestroy(self, handle):
        own = self._alive(handle)
        require(not any(each.communicator is own for each in self.gpus.transfers), "it would wait", INVALID_USAGE)
        own.is_gone = True

    def ncclCommAbort(self, handle):
        self._alive(handle).is_gone = True
        self.gpus.log.append(("ncclCommAbort", 0))

    def ncclGroupStart(self):
        self._groups.append([])

    def ncclGroupEnd(self):
        require(self._groups, "no group has been started", INVALID_USAGE)
        return self._submit(self._groups.pop())

    def _submit(self, calls):
        if self._groups or not calls:
            return self._groups[-1].extend(calls) if calls else 0
        own = calls[0].communicator
        require({(each.communicator, each.stream) for each in calls} == {(own, calls[0].stream)}, "a group is mixed")
        to_self = Counter(each.name for each in calls if each.key[1] == (own.rank, own.rank))
        require(to_self["ncclSend"] == to_self["ncclRecv"], "a rank would wait for itself", INVALID_USAGE)
        own.held.append(Transfer(self, own, calls))
        return IN_PROGRESS

    def _call(self, name, send, receive, count, kind, reduction, peer, handle, stream):
        own = self._alive(handle)
        require(own.peers and not own.held and not own.is_finalized, "the communicator is not ready", INVALID_USAGE)
        require(self.gpus._card() is own.card, "the current GPU is not the communicator's")
        require(0 <= kind < len(TYPES) and reduction in (None, 0, 1, 2, 3), "there is no such type or reduction")
        require(peer is None or 0 <= peer < own.size, "there is no such rank")
        dtype, everyone, is_root = np.dtype(TYPES[kind]), range(own.size), peer == own.rank
        sent = {"ncclReduceScatter": own.size, "ncclBroadcast": is_root, "ncclRecv": 0}.get(name, 1)
        received = {"ncclAllGather": own.size, "ncclReduce": is_root, "ncclSend": 0}.get(name, 1)
        sides = (send or 0, sent * count * dtype.itemsize), (receive or 0, received * count * dtype.itemsize)
        for at, size in sides:
            require(not size or own.card.holds(at, size), f"{size} bytes are not all in one allocation of this GPU")
            require(not size or at % dtype.itemsize == 0, "a buffer is misaligned")
        if sent and received and sides[0][0] < sum(sides[1]) and sides[1][0] < sum(sides[0]):
            offset = (sent != received) * own.rank * count * dtype.itemsize
            require(sides[0][0] - sides[1][0] == (offset if received > 1 else -offset), "the buffers overlap")
        call = SimpleNamespace(name=name, count=count, dtype=dtype, reduction=reduction, communicator=own)
        call.stream, call.spans = self.gpus._stream(stream or 0), [each if each[1] else None for each in sides]
        if name in ("ncclSend", "ncclRecv"):
            pair = (own.rank, peer) if sent else (peer, own.rank)
            call.key, call.terms = (own.name, pair, own.number((name, peer))[2]), (count, kind)
            call.to, call.sources = [peer] * sent, [peer] * received
        else:
            call.key, call.terms = own.number("collective"), (name, count, kind, reduction, peer)
            call.to = call.sources = everyone
        return self._submit([call])

    def ncclReduce(self, send, receive, count, kind, reduction, root, *queue):
        return self._call("ncclReduce", send, receive, count, kind, reduction, root, *queue)

    def ncclBroadcast(self, send, receive, count, kind, root, *queue):
        return self._call("ncclBroadcast", send, receive, count, kind, None, root, *queue)

    def ncclAllReduce(self, send, receive, count, kind, reduction, *queue):
        return self._call("ncclAllReduce", send, receive, count, kind, reduction, None, *queue)

    def ncclReduceScatter(self, send, receive, count, kind, reduction, *queue):
        return self._call("ncclReduceScatter", send, receive, count, kind, reduction, None, *queue)

    def ncclAllGather(self, send, receive, count, kind, *queue):
        return self._call("ncclAllGather", send, receive, count, kind, None, None, *queue)

    def ncclSend(self, send, count, kind, peer, *queue):
        return self._call("ncclSend", send, None, count, kind, None, peer, *queue)

    def ncclRecv(self, receive, count, kind, peer, *queue):
        return self._call("ncclRecv", None, receive, count, kind, None, peer, *queue)


def install(cards):
    """Gives this process a machine with so many GPUs, and its NCCL."""
    nccl = Nccl(Gpus([Card((8, 0)) for _ in range(cards)]))
    found, loaded = driver.Driver(nccl.gpus), library.Library(nccl.api)
    driver.installed, library.installed = lambda: found, lambda: loaded
    return nccl
