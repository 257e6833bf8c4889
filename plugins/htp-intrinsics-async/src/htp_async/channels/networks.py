"""What is known of a network before it runs, and where each word of its state lies."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any

import htp
from htp_tile.sources import restored

LINE = 16  # words; no two processes write one cache line
# The state begins with a header. The host sets STOP, and whoever finds a failure sets it for the others.
STOP, RECORDS, RECORD_WORDS = 0, 1, 2
# A record. The phase is odd while its process waits until one of the pairs (word, least value) holds.
PHASE, PLACE, COUNT, GOALS = 0, 1, 2, 3
ENDED = 1 << 61  # added to a reader's word once it takes no more
NEVER = 1 << 62


@dataclass(frozen=True)
class Channel:
    """An item has one field for each dtype. `form` nests their numbers as its tuples do, or is None for an object."""

    name: str
    capacity: int
    dtypes: tuple[str, ...]
    ranks: tuple[int, ...]
    form: Any
    writer: int
    reader: int
    is_affine: bool = False
    weak: tuple[bool, ...] = ()  # for each field, whether it is a Python number
    space: str | None = None
    where: Any = None

    @property
    def slots(self) -> int:
        """The reader keeps one, and the writer fills one before it waits for room."""
        return self.capacity + 2

    def extent_at(self, field: int, axis: int = 0) -> int:
        return sum(self.ranks[:field]) + axis

    def room_for(self, sent: Any) -> Any:
        """The reader's word once `sent` items fit."""
        return 2 * (sent - self.capacity)


@dataclass(frozen=True)
class Process:
    """Its `kind` is "compiled", "host", or "port" for the caller's end of a channel. `level` is a role.

    One that is mapped to ranks has a `rank`: a dict with the directive's `at` and `count`, either of which may be None.
    """

    name: str
    kind: str = "compiled"
    level: str | None = None
    where: Any = None
    rank: Any = None


@dataclass(frozen=True)
class Use:
    """A tensor of a network on ranks. `parameter` counts the dims too. Code outside such networks runs `everywhere`."""

    name: str
    parameter: int | None
    readers: Sequence[int]
    writers: Sequence[int]
    everywhere: bool


@dataclass(frozen=True)
class Network:
    """`widest` is the most ends in one `select`. `places` are where compiled code may wait."""

    name: str
    processes: tuple[Process, ...]
    channels: tuple[Channel, ...]
    widest: int = 1
    places: tuple[Any, ...] = ()
    uses: tuple[Use, ...] = ()

    def to_text(self) -> str:
        data = asdict(self)
        if not self.is_placed:
            del data["uses"]
            for each in data["processes"]:
                del each["rank"]
        return json.dumps(data, separators=(",", ":"))

    @cached_property
    def is_placed(self) -> bool:
        """Whether its processes may be on different ranks."""
        return any(each.rank is not None for each in self.processes)

    @cached_property
    def hosted(self) -> list[int]:
        return [at for at, each in enumerate(self.processes) if each.kind != "compiled"]

    @property
    def records(self) -> int:
        """One for each process, and then one for the Python side of each that is hosted."""
        return len(self.processes) + len(self.hosted)

    @property
    def record_words(self) -> int:
        return -(-(GOALS + 2 * self.widest) // LINE) * LINE

    def record_at(self, record: int) -> int:
        return LINE + record * self.record_words

    def record_of(self, process: int) -> int:
        """The record of whoever uses this process's ends."""
        is_hosted = self.processes[process].kind != "compiled"
        return len(self.processes) + self.hosted.index(process) if is_hosted else process

    def sent_at(self, channel: int) -> int:
        """Twice the items put, plus 1 once it is closed. After each such word comes a mark that a sleeper sets."""
        return self.record_at(self.records) + 2 * LINE * channel

    def got_at(self, channel: int) -> int:
        """Twice the items got, plus 1 while the reader of a rendezvous waits."""
        return self.sent_at(channel) + LINE

    def done_at(self, process: int) -> int:
        return self.sent_at(len(self.channels)) + LINE * self.hosted.index(process)

    def away_at(self, process: int) -> int:
        """1 if another rank runs it."""
        return self.sent_at(len(self.channels)) + LINE * len(self.hosted) + process

    @property
    def words(self) -> int:
        return self.away_at(len(self.processes) if self.is_placed else 0)

    def meaning(self, word: int) -> tuple[Channel | None, bool, int]:
        """A word's channel, whether it is the writer's, and the process that advances it."""
        line = (word - self.sent_at(0)) // LINE
        if line >= 2 * len(self.channels):
            return None, False, self.hosted[line - 2 * len(self.channels)]
        channel = self.channels[line // 2]
        return channel, line % 2 == 0, channel.reader if line % 2 else channel.writer


@lru_cache(maxsize=64)
def network_in(text: str) -> Network:
    data = json.loads(text)
    channels = (
        Channel(**{**each, **{key: tuple(each[key]) for key in ("dtypes", "ranks", "weak")}})
        for each in data["channels"]
    )
    processes = tuple(Process(**each) for each in data["processes"])
    uses = tuple(Use(**each) for each in data.get("uses", ()))
    return Network(data["name"], processes, tuple(channels), data["widest"], tuple(data["places"]), uses)


def place(written: Any) -> htp.Location | None:
    return restored(htp.Location.from_json(written)) if written else None
