"""The engine for some ranks of a PyTorch job. Each rank listens to every other, and so sees at once if one dies."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import torch.distributed as c10d

import htp
from htp_distributed.engines.base import Done, Engine, Group, Partition, Ranks
from htp_distributed.engines.gloo import NEVER, Context, reason, tensor_of
from htp_tile.calling.arrays import Array

_HEAD_TAG, _BODY_TAG, _GOODBYE_TAG = 30_000, 30_001, 30_002
_GREETING_TAG = 0x48545021  # in the user's group
_NOTICE, _ADDRESS = b"n", b"a"
_PATIENCE_SECONDS, _POLL_SECONDS, _FLUSH_SECONDS = 600, 0.005, 2


class GlooEngine(Engine):
    def __init__(self, ranks: Ranks) -> None:
        """`ranks` are those of the default group, in the order that they have here. All of them must come."""
        self.rank, self.size, self._ranks = ranks.index(c10d.get_rank()), len(ranks), ranks
        self._others = [each for each in range(self.size) if each != self.rank]
        self._contexts: list[Context] = []
        self._notices: deque[bytes] = deque()
        self._addresses: dict[str, bytes] = {}
        self._gone: dict[int, bool] = {}  # whether it said goodbye
        self._unsent: list[Done] = []
        self._sending = threading.Lock()
        if self.size > 1:
            self._greet()
            self._all = self._first_context()
            for peer in self._others:
                goodbye = self._all.post_receive(np.empty(1, np.uint8), peer, _GOODBYE_TAG)
                self._all.in_background(self._listen, peer, goodbye)

    def _greet(self) -> None:
        """Only the sockets of the user's group tell a rank that has ended from one that is yet to come."""
        if "gloo" not in c10d.get_backend_config():
            return
        world, works, absent = c10d.group.WORLD, [], {}
        for peer in (self._ranks[each] for each in self._others):
            try:
                for post in (world.recv, world.send):
                    works.append((peer, post([tensor_of(np.zeros(1, np.uint8))], peer, _GREETING_TAG)))
            except RuntimeError as cause:
                absent[peer] = reason(cause)
        for peer, work in works:
            try:
                work.wait()
            except RuntimeError as cause:
                absent.setdefault(peer, reason(cause))
        if absent:
            who = " and ".join(f"rank {peer}" for peer in absent)
            message = f"{who} never came to the first call, for which rank {c10d.get_rank()} waits"
            hint = "mend that rank's error, or have every rank make the call"
            raise htp.Error("dist.rank-failed", message, hint=hint, notes=[f"gloo says: {min(absent.values())}"])

    def _first_context(self) -> Context:
        store: Any = c10d.group.WORLD.get_group_store()
        # A launcher's store outlives a group, and the ranks' restarts.
        prefix = f"htp/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{hash(self._ranks)}"
        prefix += f"/{store.add(f'{prefix}/joins/{self.rank}', 1)}"

        def look(key: str) -> bytes | None:
            return store.get(f"{prefix}/{key}") if store.check([f"{prefix}/{key}"]) else None

        try:
            return self._context(range(self.size), lambda key, value: store.set(f"{prefix}/{key}", value), look)
        finally:
            store = None  # to keep it would keep its port or its file from the user's next group

    def group(self, partition: Partition) -> Group:
        members, number = next(each for each in partition if self.rank in each), len(self._contexts)

        def publish(key: str, value: bytes) -> None:
            self._addresses[f"{number}/{key}"] = value
            self._tell(set(members) - {self.rank}, _ADDRESS + f"{number}/{key}\0".encode() + value)

        return self._context(members, publish, lambda key: self._addresses.get(f"{number}/{key}"))

    def _context(
        self, members: Sequence[int], publish: Callable[[str, bytes], None], look: Callable[[str], bytes | None]
    ) -> Context:
        try:
            made = Context(members.index(self.rank), len(members), publish, partial(self._awaited, members, look))
        except RuntimeError as cause:
            lost = "".join(f", after rank {each} had ended" for each in self.ended()[:1])
            message = f"gloo can't connect rank {self.rank} to the others{lost}: {reason(cause)}"
            hint = "mend that rank's error" if lost else "name the network's interface in `GLOO_SOCKET_IFNAME`"
            raise htp.Error("dist.rank-failed" if lost else "dist.no-engine", message, hint=hint) from None
        self._contexts.append(made)
        return made

    def _awaited(self, members: Sequence[int], look: Callable[[str], bytes | None], key: str) -> bytes:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (value := look(key)) is None:
            if any(each in self._gone for each in members):
                deadline = min(deadline, time.monotonic() + _FLUSH_SECONDS)
            if time.monotonic() > deadline:
                raise RuntimeError("an address never came")
            time.sleep(_POLL_SECONDS)
        return value

    def send(self, data: Array, to: int, tag: int) -> Done:
        return self._all.send(data, to, tag)

    def receive(self, data: Array, source: int, tag: int) -> Done:
        return self._all.receive(data, source, tag)

    def notify(self, notice: bytes) -> None:
        self._tell(self._others, _NOTICE + notice)

    def notices(self) -> list[bytes]:
        return [self._notices.popleft() for _ in range(len(self._notices))]

    def ended(self) -> list[int]:
        return list(self._gone)

    def lost(self) -> list[int]:
        return [rank for rank, was_polite in list(self._gone.items()) if not was_polite]

    def _tell(self, peers: Iterable[int], message: bytes) -> None:
        head, body = np.array([len(message)], np.int64), np.frombuffer(message, np.uint8)
        with self._sending:
            self._unsent = [each for each in self._unsent if not _is_over(each)]
            for peer in peers:
                self._unsent += [self._all.send(head, peer, _HEAD_TAG), self._all.send(body, peer, _BODY_TAG)]

    def _listen(self, peer: int, goodbye: Any) -> None:
        with suppress(RuntimeError):
            while True:
                self._all.post_receive(head := np.empty(1, np.int64), peer, _HEAD_TAG).wait(NEVER)
                self._all.post_receive(body := np.empty(head[0], np.uint8), peer, _BODY_TAG).wait(NEVER)
                if (message := body.tobytes()).startswith(_NOTICE):
                    self._notices.append(message[1:])
                else:
                    key, _, value = message[1:].partition(b"\0")
                    self._addresses[key.decode()] = value
        try:
            self._gone[peer] = goodbye.wait(timedelta(seconds=_FLUSH_SECONDS))
        except RuntimeError:
            self._gone[peer] = False

    def close(self) -> None:
        if self._contexts:
            self._unsent += [self._all.send(np.zeros(1, np.uint8), peer, _GOODBYE_TAG) for peer in self._others]
        deadline = time.monotonic() + _FLUSH_SECONDS
        while not all(map(_is_over, self._unsent)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        while self._contexts:
            self._contexts.pop().close()


def _is_over(done: Done) -> bool:
    try:
        return done()
    except RuntimeError:
        return True
