"""Which tiles must be stored. The others are recomputed, element by element, in each loop that consumes them."""

from __future__ import annotations

from collections.abc import Hashable

from htp_tile.dtypes import bf16, f16, f32, i8, i16, i32, u8
from htp_tile.normal.analyses import DefUse
from htp_tile.normal.statements import Function, Op, Statement, walk_ops
from htp_tile.normal.types import TileType
from htp_tile.normal.values import Value, leaves

_MANY = 16
_LONGEST_CHAIN = 100
_REINDEXING = ("op.slice", "op.transpose", "op.broadcast")
_FORMULAS = (*_REINDEXING, "op.arange", "op.add", "op.sub", "op.lt", "op.le", "op.gt", "op.ge", "op.and_")
_SOURCES = ("op.load", "op.get", "op.full", "op.arange", "op.gather")


def is_tile(value: object) -> bool:
    return isinstance(value, Value) and isinstance(value.type, TileType) and bool(value.shape)


def is_fusible(op: Op) -> bool:
    """Whether any one element of its result can be had by itself."""
    fusible = op.intrinsic.elementwise or op.name in _REINDEXING or op.name in _SOURCES
    return fusible and len(op.results) == 1 and is_tile(op.result)


def is_multiplied_in_place(def_use: DefUse, op: Op) -> bool:
    """Whether it loads panels, or widens such a load, only to be the right matrix of products."""

    def only_multiplied(value: Value) -> bool:
        return all(
            isinstance(user, Op)
            and (
                only_multiplied(user.result)
                if widens(user)
                else user.name == "op.matmul" and value not in (user.args[0], *user.args[2:])
            )
            for user in def_use.users[value.name]
        )

    source: Op | None = op
    while source is not None and widens(source):
        source = def_use.producer(source.args[0])
    return source is not None and source.name == "op.load_panels" and only_multiplied(source.result)


def is_multiplied(def_use: DefUse, tile: Value) -> bool:
    """Whether it is a matrix of some product, as it is or widened."""
    return any(
        is_multiplied(def_use, user.result) if widens(user) else user.name == "op.matmul" and tile in user.args[:2]
        for user in def_use.users[tile.name]
        if isinstance(user, Op)
    )


def widens(op: Op) -> bool:
    """Whether it is a cast that changes no value."""
    if op.name != "op.cast" or not is_tile(op.args[0]):
        return False
    old, new = op.args[0].dtype, op.result.dtype
    return (old.is_narrow and new in (old, f32)) or (old in (i8, u8) and new in (i16, i32, f16, bf16, f32))


class StoragePlan:
    """`stored` names the tiles that get a buffer, and `revisited` those that more than one loop reads.

    Storing and reloading an element costs `store_cost` additions. A product that `stages` copies its operands anyway.
    """

    def __init__(self, function: Function, store_cost: int = 4, stages: bool = False) -> None:
        self._store_cost = store_cost
        self._reads_memory_at = {"op.gather": (0,), "op.matmul": () if stages else (0, 1)}
        self.def_use = DefUse(function)
        self.stored: set[str] = set()
        self.revisited: set[str] = set()
        self.halos: set[str] = set()
        self._consumers: dict[str, set[Hashable]] = {}
        ops = list(walk_ops(function.body))
        self._costs: dict[str, int] = {}
        formulas: set[str] = set()  # made of positions alone: a vector loop can often work them out ahead
        for op in filter(is_fusible, ops):
            if op.name in _FORMULAS and all(each.name in formulas for each in leaves(op.args) if is_tile(each)):
                formulas.add(op.result.name)
            own = 0 if op.name == "op.load" or op.result.name in formulas else op.intrinsic.cost
            self._costs[op.result.name] = own + sum(map(self._private_cost, set(leaves(op.args))))
        self._cut_long_chains(ops)
        for op in reversed(ops):
            if is_multiplied_in_place(self.def_use, op):
                continue
            if is_fusible(op):
                self._decide(op)
            elif len(op.results) != 1 or not self.goes_to_memory(op):
                self.stored.update(result.name for result in op.results if is_tile(result))

    def _cut_long_chains(self, ops: list[Op]) -> None:
        """A recipe is followed by recursion, and one loop body of any length would also be slow to compile."""
        lengths: dict[str, int] = {}
        for op in filter(is_fusible, ops):
            length = 1 + max((lengths.get(name, 0) for name in op.uses), default=0)
            if length > _LONGEST_CHAIN:
                self.stored.add(op.result.name)
            lengths[op.result.name] = 0 if op.result.name in self.stored else length

    def goes_to_memory(self, op: Op) -> bool:
        """Whether its result's only use is to be stored or assigned, in the same block."""
        first = self.first_user(op)
        return (
            first is not None and first.name in ("op.store", "op.set") and len(self.def_use.users[op.result.name]) == 1
        )

    def first_user(self, op: Op) -> Op | None:
        """The first intrinsic that uses its result, if that is in the same block."""
        first = next(iter(self.def_use.users[op.result.name]), None)
        is_beside = isinstance(first, Op) and self.def_use.parents[first] is self.def_use.parents[op]
        return first if is_beside and isinstance(first, Op) else None

    def _private_cost(self, operand: object) -> int:
        """What an operand adds to its user's cost. One that others use too is decided by itself."""
        if not isinstance(operand, Value) or len(self.def_use.users[operand.name]) > 1:
            return 0
        producer = self.def_use.producer(operand)
        return 0 if producer and producer.name == "op.broadcast" else self._costs.get(operand.name, 0)

    def _decide(self, op: Op) -> None:
        name, depth = op.result.name, self._depth(op)
        consumers: set[Hashable] = set()
        needs_memory = False
        for user in self.def_use.users[name]:
            assert isinstance(user, Op)
            needs_memory |= any(user.args[at] == op.result for at in self._reads_memory_at.get(user.name, ()))
            reached: set[Hashable] = {user.id}
            if is_fusible(user) and user.result.name not in self.stored:
                reached = self._consumers[user.result.name]
                if user.name in _REINDEXING:  # the same loop, but other elements
                    reached = {(each, user.id) for each in reached}
            if user.name == "op.broadcast" or self._depth(user) > depth:  # each element is wanted many times
                reached = reached | {(each, "again") for each in reached}
            consumers |= reached
        self._consumers[name] = consumers if len(consumers) < _MANY else {(name, n) for n in range(_MANY)}
        if len(consumers) > 1:
            self.revisited.add(name)
        if op.name in _REINDEXING:
            return  # its source decides
        is_computed = op.intrinsic.elementwise and op.name != "op.cast"
        is_dear = self._costs[name] * (len(consumers) - 1) > self._store_cost
        if self._is_halo(op):
            self.halos.add(name)
        if is_dear or (needs_memory and is_computed) or name in self.halos:
            self.stored.add(name)

    def _is_halo(self, op: Op) -> bool:
        """Whether it gathers a tile of which a loop multiplies one slice after another."""
        return op.name == "op.gather" and any(
            isinstance(user, Op)
            and user.name == "op.slice"
            and self._depth(user) > self._depth(op)
            and is_multiplied(self.def_use, user.result)
            for user in self.def_use.users[op.result.name]
        )

    def is_only_multiplied(self, op: Op, result: Value) -> bool:
        """Whether only products use it, and none would have to pack it again and again."""
        return all(
            isinstance(user, Op)
            and user.name == "op.matmul"
            and result not in user.args[1 if self._depth(user) > self._depth(op) else 2 :]
            for user in self.def_use.users[result.name]
        )

    def _depth(self, statement: Statement) -> int:
        return sum(1 for _ in self.def_use.loops_around(statement))
