"""What HTP asks of a communication library. No call blocks: each gives a function that says whether it is done."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import htp
from htp_distributed.memory import Memory
from htp_tile.calling.arrays import Array

if TYPE_CHECKING:
    from htp_distributed.jobs import Job

Done = Callable[[], bool]
Ranks = tuple[int, ...]
Partition = tuple[Ranks, ...]


class BrokenLink(RuntimeError):
    """What a `Done` raises when the library has lost a peer. The job then finds out why."""


class Group(ABC):
    """A sub-communicator. Arrays are flat and contiguous, and may be empty. Counts are elements, and may pass 2**31.

    Reductions get i8, i32, i64, f32 or f64, and "sum", "prod", "max" or "min", the last two only with ints. The other
    calls get bytes. A peer is given by its position in the group.
    """

    @abstractmethod
    def all_reduce(self, send: Array, receive: Array, combine: str) -> Done: ...

    @abstractmethod
    def reduce_scatter(self, send: Array, receive: Array, counts: Sequence[int], combine: str) -> Done: ...

    @abstractmethod
    def all_gather(self, send: Array, receive: Array, counts: Sequence[int]) -> Done: ...

    @abstractmethod
    def all_to_all(self, send: Array, sent: Sequence[int], receive: Array, received: Sequence[int]) -> Done: ...

    @abstractmethod
    def shift(self, send: Array, to: int, receive: Array, source: int) -> Done:
        """Every member calls it, and neither peer is the caller."""


class Fabric(ABC):
    """Memory that tensors are in, and the groups that move it."""

    memory = Memory()

    @abstractmethod
    def group(self, partition: Partition) -> Group:
        """The caller's own part of all the ranks. Every rank is here, so it may block."""


class Engine(Fabric):
    """The host's side of one job. Any thread may call it."""

    rank: int
    size: int

    @abstractmethod
    def send(self, data: Array, to: int, tag: int) -> Done:
        """Bytes. Messages with the same two ranks and tag, which is below 30,000, keep their order."""

    @abstractmethod
    def receive(self, data: Array, source: int, tag: int) -> Done:
        """A message of exactly this size."""

    @abstractmethod
    def notify(self, notice: bytes) -> None:
        """Tell every other rank, whatever it is doing."""

    @abstractmethod
    def notices(self) -> list[bytes]:
        """Those that have arrived since the last call."""

    def ended(self) -> list[int]:
        """The ranks that are known to be gone, the first to go first."""
        return []

    def lost(self) -> list[int]:
        """Those of them that went without a `close`. A launcher that ends the job itself needs neither."""
        return []

    def close(self) -> None:
        """This process is about to end."""
        return


class Launcher(ABC):
    """An extension of the kind `launcher`. It imports its library only to join a job."""

    @abstractmethod
    def claim(self) -> int:
        """0 unless this process is a rank of such a job. The highest claim wins. Every call asks, so be quick."""

    @abstractmethod
    def join(self) -> Engine:
        """The engine of all the ranks, which is the same object for as long as the job lasts."""

    @abstractmethod
    def adopt(self, communicator: Any) -> Engine | None:
        """The engine for one of the library's own communicators, the same for each; None for anything else."""


class Fabrics(ABC):
    """An extension of the kind `fabric`: how ranks work whose tensors stay on devices."""

    @abstractmethod
    def for_kernels(self, job: Job, parts: Sequence[htp.Package], simulate: bool) -> Fabric | None:
        """The fabric for a package with these kernels, if they run on such devices. The other ranks may not be here."""

    def for_array(self, job: Job, value: Any) -> Fabric | None:
        """The same fabric, if this is a caller's array on such a device."""
        return None
