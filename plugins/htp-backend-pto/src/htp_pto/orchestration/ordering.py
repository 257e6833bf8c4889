"""Decides what the host must tell the runtime about the order and the lifetime of its tasks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from htp_tile.normal.statements import Block, Function, If, Loop, Op
from htp_tile.normal.values import Value, is_tensor


@dataclass(eq=False)
class Access:
    """One tensor argument of one `task.submit`."""

    tensor: Value
    root: str
    direction: str
    position: int
    repeats: frozenset[Loop]  # the loops whose other iterations may touch the same elements
    is_remembered: bool = False  # it reads what a later task may overwrite
    waits: bool = False  # it writes what an earlier task may still read

    def may_precede(self, other: Access) -> bool:
        return self.position < other.position or bool(self.repeats & other.repeats)


class Ordering:
    """Finds which accesses may be in a write-after-read. Whether their regions do overlap is seen at run time.

    `scoping` has the statements that open a scope: a temporary for the rest of its block, a task for itself alone.
    The runtime has only four rings, so a loop that holds neither opens none.
    """

    def __init__(self, host: Function) -> None:
        self.accesses: dict[Op, list[Access]] = {}
        self.scoping: set[Op] = set()
        self._roots: dict[str, str] = {}
        self._depths: dict[str, int] = {}  # how many loops enclose a temporary
        self._visit(host.body, (), is_scoped=True)
        by_root = defaultdict(list)
        for accesses in self.accesses.values():
            for access in accesses:
                by_root[access.root].append(access)
        for accesses in by_root.values():
            _order(accesses)
        self.watched = {root for root, accesses in by_root.items() if any(each.waits for each in accesses)}

    def _visit(self, block: Block, loops: tuple[Loop, ...], is_scoped: bool) -> None:
        for each in block:
            if isinstance(each, Loop):
                self._visit(each.body, (*loops, each), is_scoped=False)
            elif isinstance(each, If):
                for inner in each.blocks:
                    self._visit(inner, loops, is_scoped)
            elif each.name == "op.slice":
                self._roots[each.result.name] = self._root(each.args[0])
            elif each.name in ("op.empty", "task.submit"):
                if not is_scoped:
                    self.scoping.add(each)
                if each.name == "op.empty":
                    self._depths[each.result.name], is_scoped = len(loops), True
                else:
                    self.accesses[each] = self._accesses(each, loops)

    def _root(self, tensor: Value) -> str:
        return self._roots.get(tensor.name, tensor.name)

    def _accesses(self, submit: Op, loops: tuple[Loop, ...]) -> list[Access]:
        tensors = [each for each in submit.args[1] if is_tensor(each)]
        found = []
        for tensor, direction in zip(tensors, submit.attrs["directions"], strict=True):
            root = self._root(tensor)
            repeats = frozenset(each for each in loops[self._depths.get(root, 0) :] if not each.hint("independent"))
            found.append(Access(tensor, root, direction, len(self.accesses), repeats))
        return found


def _order(accesses: list[Access]) -> None:
    for writer in (each for each in accesses if each.direction != "in"):
        for earlier in (each for each in accesses if each.may_precede(writer)):
            writer.direction = "inout"  # `out` would wait for no earlier writer
            if earlier.direction == "in":
                earlier.is_remembered = writer.waits = True
