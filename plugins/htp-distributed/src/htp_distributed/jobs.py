"""The ranks of one job. They agree on what they do before they do it, and every wait listens for a failure."""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

import htp
from htp_distributed import ending
from htp_distributed.engines.base import BrokenLink, Done, Engine, Fabric, Group, Partition, Ranks
from htp_distributed.stalls import Stall, absent, hopeless

_SLOT_BYTES = 512
_SPIN_SECONDS, _LONGEST_NAP, _LISTEN_SECONDS, _STALL_SECONDS = 0.002, 0.001, 0.05, 0.5
_INQUEST_SECONDS = 2  # for the notice that says why a link broke
_REMARK_SECONDS = 30  # a rank that is slow can't be told from one that is stuck in a call that is not ours
_MOST_NOTICE_LETTERS = 1500  # short messages are sent at once, without waiting for the receiver
_SAME = "have every rank make the same calls in the same order, with the same sizes and scalars"
_SAME_DATA = (
    "give every rank the same values, as by seeding the generator; `dist.from_local` takes each rank's own part"
)
WHOLE_ARRAY = "a whole array"


@dataclass(frozen=True)
class Team:
    """The ranks that meet in a collective."""

    name: str
    members: Ranks
    position: int
    group: Group


class Job:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.rank, self.size = engine, engine.rank, engine.size
        self.background = ThreadPoolExecutor(1, "htp-collectives")
        """Runs collectives, one after another, while kernels run."""
        self.is_divided = False
        """While a pipeline runs on the ranks, each does its own work, and its host processes can't meet the others."""
        self.on_failure: list[Callable[[], None]] = []
        """What stops the work that is under way on devices. Each may be called again, from any thread."""
        self._teams: dict[tuple[Fabric, Partition], Team] = {}
        self._begun: Counter[str] = Counter()
        self._stalls: dict[int, Stall] = {}
        self._failure: htp.Error | None = None
        self._raised: list[BaseException] = []
        self._calling, self._listening = threading.RLock(), threading.Lock()
        self.everyone = self.team((tuple(range(self.size)),))
        self._process = os.getpid()
        atexit.register(self._leave)
        if workers := sys.modules.get("multiprocessing.util"):  # its forked workers skip `atexit`
            workers.Finalize(None, self._leave, exitpriority=0)

    def team(self, partition: Partition, fabric: Fabric | None = None) -> Team:
        """The caller's part. Every rank must be known to ask too, as it is at the start of a `call`."""
        fabric = fabric or self.engine
        if (fabric, partition) not in self._teams:
            members = next(each for each in partition if self.rank in each)
            team = Team(str(len(self._teams)), members, members.index(self.rank), fabric.group(partition))
            self._teams[fabric, partition] = team
        return self._teams[fabric, partition]

    @contextmanager
    def call(self, what: str, terms: Mapping[str, Any], where: htp.Location | None = None) -> Iterator[None]:
        """Work that every rank does at once, if all name the same terms. An error inside it ends the job."""
        self._require_whole(what)
        with self._calling:
            self._agree(what, {"the call": what, **terms}, where)
            with self._guarded():
                yield

    @contextmanager
    def checking(self, what: str) -> Iterator[None]:
        """The checks before a `call`. If they fail on any rank, it raises on all, and the job can go on."""
        self._require_whole(what)
        try:
            yield
        except htp.Error as error:
            with self._calling, self._guarded():
                self.gather(self.everyone, what, {"error": _summary(error)})
            error.notes += (f"this is rank {self.rank} of {self.size}",)
            raise

    def _require_whole(self, what: str) -> None:
        if self.is_divided:
            message = f"{what} needs every rank, but they are running the processes of a pipeline"
            raise htp.Error("dist.bad-usage", message, hint="wait for its end, or call this under `dist.using(None)`")

    def _agree(self, what: str, terms: dict[str, Any], where: htp.Location | None) -> None:
        with self._guarded():
            said = self.gather(self.everyone, what, {"terms": terms})
        for rank, each in enumerate(said):
            if "error" in each:
                raise _failed(rank, each["error"], where)
        for name in terms:
            require_same(name, {rank: each["terms"].get(name) for rank, each in enumerate(said)}, where)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        self.raise_failure()
        try:
            yield
        except BaseException as error:
            self.fail(error)
            raise

    def fail(self, error: BaseException) -> None:
        """Wake every rank's waits, this one's too, with an error that names this rank."""
        self._raised.append(error)  # its frames hold the buffers that the engine may still write to
        with self._listening:
            is_first, self._failure = self._failure is None, self._failure or _failed(self.rank, _summary(error))
        if is_first:
            self._notify({"failed": self.rank, "why": _summary(error)})
            if isinstance(error, htp.Error):
                error.notes += (f"this is rank {self.rank} of {self.size}",)
        for stop in self.on_failure:
            stop()

    def gather(self, team: Team, what: str, value: Any) -> list[Any]:
        """Each member's JSON value. Every collective begins so, and only this waits for ranks that may never come."""
        self._begun[team.name] += 1
        text, count = json.dumps(value, default=int).encode(), len(team.members)

        def stall() -> Stall:
            return Stall(self.rank, team.name, list(team.members), what, dict(self._begun))

        def gathered(data: bytes, width: int) -> list[bytes]:
            slots = np.empty((count, width), np.uint8)
            send = np.frombuffer(data[:width].ljust(width), np.uint8).copy()
            self.wait(team.group.all_gather(send, slots.reshape(-1), [width] * count), stall)
            return [each.tobytes() for each in slots]

        slots = gathered(b"%8d" % len(text) + text, _SLOT_BYTES)
        longest = max(int(each[:8]) for each in slots)
        texts = gathered(text, longest) if longest + 8 > _SLOT_BYTES else [each[8:] for each in slots]
        return [json.loads(each) for each in texts]

    def wait(self, done: Done, stall: Callable[[], Stall] | None = None, eager: bool = False) -> None:
        """Poll, or raise if a rank fails. An `eager` wait never sleeps, for a library may work only when asked."""
        began = listened = time.monotonic()
        own, done, has_remarked = None, self._outlasting(done), False
        while not done():
            waited = (now := time.monotonic()) - began
            if eager or waited < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(waited / 32, _LONGEST_NAP))
            if now - listened < _LISTEN_SECONDS:
                continue
            listened = now
            self.listen()
            if stall and own is None and waited > _STALL_SECONDS:
                self._notify({"stall": asdict(own := stall())})
            if own and (chain := hopeless(own, dict(self._stalls))):
                raise htp.Error("dist.mismatch", f"{', but '.join(map(str, chain))}", hint=_SAME)
            if own and waited > _REMARK_SECONDS and not has_remarked:
                has_remarked = True
                self._remark(own, waited)

    def _remark(self, own: Stall, waited: float) -> None:
        """The first of the ranks that wait says for whom."""
        late = absent(own, dict(self._stalls))
        if late and self.rank == min(set(own.members) - set(late)):
            remark = f"htp: {own}, and after {waited:.0f} s {_listed(late)} not come. Every rank must make this call"
            print(remark, file=sys.stderr, flush=True)

    def explain(self, cause: BrokenLink) -> None:
        """For a caller that polls by itself: raise the error that names the rank behind this."""

        def broken() -> bool:
            raise cause

        self.wait(broken)

    def _outlasting(self, done: Done) -> Done:
        """When a link breaks, the wait goes on a little, since the rank that is gone may have said why."""
        broke = 0.0

        def is_done() -> bool:
            nonlocal broke
            try:
                return done()
            except BrokenLink as cause:
                if time.monotonic() - (broke := broke or time.monotonic()) < _INQUEST_SECONDS:
                    return False
                self.listen()
                gone = "".join(f" after rank {each} had ended" for each in self.engine.ended()[:1])
                message = f"a link of rank {self.rank} broke{gone}: {cause}"
                raise htp.Error("dist.rank-failed", message, hint="look at that rank, and the network") from None

        return is_done

    def listen(self) -> None:
        """Raise if any rank has failed."""
        with self._listening:
            for notice in map(json.loads, self.engine.notices()):
                if "stall" in notice:
                    self._stalls[notice["stall"]["rank"]] = Stall(**notice["stall"])
                elif self._failure is None:
                    self._failure = _failed(notice["failed"], notice["why"])
            if self._failure is None and (lost := self.engine.lost()):
                self._failure = _failed(lost[0], "it was killed or crashed, or its network is down")
        self.raise_failure()

    def raise_failure(self) -> None:
        """Raise if a rank is already known to have failed."""
        if self._failure:
            raise htp.Error(self._failure.code, self._failure.message, hint=self._failure.hint)

    def _notify(self, notice: dict[str, Any]) -> None:
        with suppress(RuntimeError, OSError):  # the link may be what has failed
            self.engine.notify(json.dumps(notice).encode())

    def _leave(self) -> None:
        if os.getpid() != self._process:
            return
        self._process = 0
        if self._failure is None:
            self._notify({"stall": asdict(Stall(self.rank, None, [], "", dict(self._begun)))})
        self.engine.close()
        if self._failure is None:
            return
        print(f"htp: {self._failure.message}", file=sys.stderr)
        ending.abort()


def require_same(name: str, values: Mapping[int, Any], where: htp.Location | None = None) -> None:
    """Raise unless these ranks all have the same value."""
    holders: dict[str, list[int]] = {}
    for rank, value in values.items():
        holders.setdefault(str(value), []).append(rank)
    if len(holders) > 1:
        sides = "; ".join(f"{_listed(ranks)} {value}" for value, ranks in holders.items())
        hint = _SAME_DATA if all(each.startswith(WHOLE_ARRAY) for each in holders) else _SAME
        raise htp.Error("dist.mismatch", f"the ranks disagree on {name}: {sides}", where=where, hint=hint)


def _listed(ranks: Sequence[int]) -> str:
    if len(ranks) == 1:
        return f"rank {ranks[0]} has"
    return f"ranks {', '.join(map(str, ranks[:8]))}{', ...' if len(ranks) > 8 else ''} have"


def _failed(rank: int, why: str, where: htp.Location | None = None) -> htp.Error:
    return htp.Error("dist.rank-failed", f"rank {rank} failed: {why}", where=where, hint="mend that rank's error")


def _summary(error: BaseException) -> str:
    if isinstance(error, htp.Error):
        place = f" ({error.where.file}:{error.where.line})" if error.where else ""
        return f"[{error.code}] {error.message}{place}"[:_MOST_NOTICE_LETTERS]
    return f"{type(error).__name__}: {error}"[:_MOST_NOTICE_LETTERS]
