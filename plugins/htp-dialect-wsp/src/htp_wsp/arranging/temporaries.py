"""Tensors that a program makes for itself: moves them into loops, shrinks them, and lets them share memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from heapq import heappop, heappush
from typing import Any

from htp_passes.bounds import Bounds, facts_of
from htp_passes.cloning import stem, transformed, with_blocks
from htp_passes.dependences import Access, Dependences
from htp_tile.normal.analyses import defined_names, free_names
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op, Statement, walk, walk_ops
from htp_tile.normal.types import INDEX, TensorType, TileType
from htp_tile.symbolic import maximum, symbol


def bounds_of(function: Function, names: Names, known: Sequence[str] = ()) -> Bounds:
    """In terms of the parameters, and of the `known` names."""
    return Bounds(
        facts_of(function, names), {*known, *(each.name for each in function.parameters if each.type == INDEX)}
    )


def made_private(function: Function, names: Names, only_parallel: bool = False) -> Function:
    """A tensor through which no iteration of a loop reaches another is made inside it, only as large as one needs."""
    while True:
        function = _WholeViews(function, names).run()
        dependences = Dependences(function)
        made = (op for op in walk_ops(function.body) if op.name == "op.empty" and op.attrs.keys() == {"dtype"})
        moves = {op: found for op in made if (found := _move(op, dependences, only_parallel))}
        if not moves:
            return function
        function = _Mover(function, names, moves).run()


class _WholeViews(Rewriter):
    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        is_view = op.name == "op.slice" and isinstance(getattr(args[0], "type", None), TensorType)
        if is_view and args[1] == tuple((0, size, 1) for size in args[0].shape):
            self.replace(op.result, args[0])
        else:
            super().op(op, args)


def _holder(made: Op, outer: Statement | None, dependences: Dependences) -> Statement | None:
    """The one statement directly inside `outer` that has all the uses of a tensor."""
    def_use, holders = dependences.def_use, set[Statement]()
    for user in def_use.users[made.result.name]:
        while (parent := def_use.parents[user]) is not outer and parent is not None:
            user = parent
        holders.add(user)
    return holders.pop() if len(holders) == 1 else None


def _move(made: Op, dependences: Dependences, only_parallel: bool) -> tuple[Loop, dict[int, Axis]] | None:
    """The loop that can have it, and the tensor's axes of which each iteration uses only its own span."""
    def_use, name = dependences.def_use, made.result.name
    users, loop = def_use.users[name], _holder(made, def_use.parents[made], dependences)
    while isinstance(loop, If):
        loop = _holder(made, loop, dependences)
    if not isinstance(loop, Loop) or name in def_use.returned or (only_parallel and not loop.parallel):
        return None
    ops = list(walk_ops(loop.body))
    if loop.hint("megakernel") or any(
        op.name == "op.set" and name in dependences.memory.roots(op.args[1]) for op in ops
    ):
        return None
    owned: dict[int, Axis] = {}
    if all(isinstance(each, Op) and each.name == "op.slice" and None not in each.args[1] for each in users):
        for axis in loop.axes:
            own = (symbol(axis.index), symbol(axis.size), 1) if axis.size else symbol(axis.index)
            for at in range(len(made.result.shape)):
                items = (each.args[1][at] for each in users)  # type: ignore[union-attr]
                if all(
                    (item if isinstance(item, tuple) else dependences.integers.exact(item)) == own for item in items
                ):
                    owned[at] = axis
    is_private = set(owned.values()) == set(loop.axes) and bool(owned)
    return (loop, owned) if is_private or _is_written_first(name, loop, dependences) else None


def _is_written_first(name: str, loop: Loop, dependences: Dependences) -> bool:
    """Whether each iteration writes all that it reads, before it does."""
    facts = dependences.integers.facts

    def holds(outer: Access, inner: Access) -> bool:
        pairs = zip(outer.ranges or (), inner.ranges or (), strict=False)
        return inner.ranges is not None and all(
            a == b or (a[2] == b[2] == 1 and facts.le(a[0], b[0]) and facts.le(b[0] + b[1], a[0] + a[1]))
            for a, b in pairs
        )

    def is_covered(access: Access, written: list[Access]) -> bool:
        return any(holds(outer, access) for outer in written)

    def after(block: Block, written: list[Access]) -> list[Access] | None:
        """What is surely written by the end of a block, or None if it may read anything else."""
        for each in block:
            if not (accesses := [access for access in dependences.accesses([each]) if access.root == name]):
                continue
            is_plain = all(access.writes or is_covered(access, written) for access in accesses)
            if isinstance(each, If):
                then, otherwise = (after(inner, written) for inner in each.blocks)
                if then is None or otherwise is None:
                    return None
                written = [
                    a for a in dict.fromkeys(then + otherwise) if is_covered(a, then) and is_covered(a, otherwise)
                ]
            elif is_plain or (isinstance(each, Loop) and after(each.body, written) is not None):
                written = written + [access for access in accesses if access.writes and access.is_whole]
            else:
                return None
        return written

    return after(loop.body, []) is not None


class _Mover(Rewriter):
    def __init__(self, function: Function, names: Names, moves: dict[Op, tuple[Loop, dict[int, Axis]]]) -> None:
        super().__init__(function, names)
        self._moves = moves
        self._owned = {op.result.name: owned for op, (_, owned) in moves.items()}

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        with self.builder.loop(axes, loop.parallel, loop.reverse, like=loop) as opened:
            for op, owned in ((op, owned) for op, (into, owned) in self._moves.items() if into is loop):
                sizes = {at: symbol(axis.size) if axis.size else 1 for at, axis in owned.items()}
                self.become(op, "empty", tuple(sizes.get(at, n) for at, n in enumerate(op.result.shape)), **op.attrs)
            self.block(loop.body)
            opened.until = self.mapped(loop.until)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op in self._moves:
            return
        if op.name == "op.slice" and (owned := self._owned.get(op.args[0].name)):
            local = (
                item if at not in owned else (0, *item[1:]) if isinstance(item, tuple) else 0
                for at, item in enumerate(args[1])
            )
            args = args[0], tuple(local)
        super().op(op, args)


def rotated(function: Function, made: Op, index: str, copies: int, names: Names) -> tuple[Function, str] | None:
    """A tensor that a loop makes becomes one of several, made before it. None if nothing bounds its size there."""
    loop = next(each for each in walk(function.body) if isinstance(each, Loop) and index in defined_names(each))
    axis, bounds = (
        next(each for each in loop.axes if each.index == index),
        bounds_of(function, names, free_names([loop])),
    )
    room = list(map(bounds.on_host, made.result.shape))
    if None in room:
        return None
    builder = Builder(names, made.where)
    attrs = {name: value for name, value in made.attrs.items() if name in ("dtype", "space")} | {"copies": True}
    ring = builder.op(
        "empty", (copies, *(maximum(n or 0, 0) for n in room)), named=f"{stem(made.result.name)}_ring", **attrs
    )
    slot = (symbol(index) - axis.start) // (axis.step or 1) % copies
    view = builder.make("slice", [ring, (slot, *((0, n, 1) for n in made.result.shape))], {}, like=made)

    def change(each: Statement) -> Block:
        return (view,) if each is made else (*builder.statements, each) if each.id == loop.id else (each,)

    return replace(function, body=transformed(function.body, change)), ring.name


def sharing_memory(function: Function) -> Function:
    """Each is made just before its first use, and takes the memory of one that is no longer needed."""
    dependences = Dependences(function)

    def visit(block: Block) -> Block:
        block = tuple(with_blocks(each, visit) for each in block)
        lives = _lifetimes(block, dependences)
        shared, starting = _groups(lives), dict[int, list[Statement]]()
        for op, group in shared.items():
            starting.setdefault(lives[op][0], []).append(replace(op, attrs={**op.attrs, "shares": group}))
        return tuple(s for at, each in enumerate(block) for s in (*starting.get(at, ()), each) if s not in shared)

    return replace(function, body=visit(function.body))


def _groups(lives: dict[Op, tuple[int, int]]) -> dict[Op, int]:
    """For each tensor that shares memory, the id of the first of its group. It prefers one that has held its type."""
    groups: dict[Op, int] = {}
    busy: list[tuple[int, int]] = []  # when a group is free again, and its number
    ids: list[int] = []
    free: set[int] = set()
    held: dict[object, dict[int, None]] = {}  # for each type, the groups that have held it, the latest last
    for op, (first, last) in sorted(lives.items(), key=lambda item: item[1]):
        while busy and busy[0][0] < first:
            free.add(heappop(busy)[1])
        alike = held.setdefault(op.result.type, {})
        number = next((each for each in reversed(alike) if each in free), None) if free else len(ids)
        number = min(free) if number is None else number
        ids += [op.id] * (number == len(ids))
        free.discard(number)
        alike[number] = alike.pop(number, None)
        heappush(busy, (last, number))
        groups[op] = ids[number]
    counts = Counter(groups.values())
    return {op: group for op, group in groups.items() if counts[group] > 1}


def _lifetimes(block: Block, dependences: Dependences) -> dict[Op, tuple[int, int]]:
    """The first statement that uses a tensor, and the last that uses it, its views or the tiles read from it."""
    made = [each for each in block if isinstance(each, Op) and each.name == "op.empty"]
    if not made:
        return {}
    kept = {root for op in walk_ops(block) if op.name == "op.set" for root in dependences.memory.roots(op.args[1])}
    kept |= dependences.def_use.returned
    made = [op for op in made if op.attrs.keys() == {"dtype"} and op.result.name not in kept]
    sources, lives = {op.result.name: {op} for op in made}, dict[Op, tuple[int, int]]()
    for at, each in enumerate(block):
        used = {op for name in free_names([each]) for op in sources.get(name, ())}
        for op in used:
            lives[op] = lives.get(op, (at,))[0], at
        for result in getattr(each, "results", ()):
            if used and (result.shape or not isinstance(result.type, TileType)):
                sources[result.name] = used | sources.get(result.name, set())
    return {op: lives[op] for op in made if op in lives}
