"""Settles each tensor's memory facet, from what is declared on it and what its users want of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import htp
from htp_layout.distribution.placements import Dist, Partial
from htp_layout.facets import read
from htp_layout.memory.packings import Packing
from htp_layout.memory.windows import VIEWS, Memory, Window, memory_named, memory_on
from htp_tile.normal import analyses
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Block, Function, Op, walk_ops
from htp_tile.normal.values import Value, is_tensor


@dataclass(frozen=True)
class _Wish:
    """A statement wants its argument at `position` laid out so."""

    op: Op
    position: int
    layout: Memory

    @property
    def tensor(self) -> Value:
        tensor: Value = self.op.args[self.position]
        return tensor

    @property
    def is_contract(self) -> bool:
        return self.op.name != "layout.declare"


def unsupported(message: str, op: Op, hint: str) -> htp.Error:
    return htp.Error("layout.unsupported", message, where=op.where, hint=hint)


class Inference(Rewriter):
    """Afterwards the first `layout.declare` of a parameter or an allocation says how it is laid out."""

    def __init__(self, function: Function, names: Names) -> None:
        super().__init__(function, names)
        self._ops = list(walk_ops(function.body))
        self._producers = {result.name: op for op in self._ops for result in op.results}
        self._memory = analyses.Memory(function)
        self._written = frozenset().union(*map(self._memory.writes, function.body))
        self._settled: dict[str, tuple[Memory, Op]] = {}
        self._adopted: dict[str, Memory] = {}
        self._copies: dict[tuple[Value, Memory], Op] = {}  # of whole parameters, each with the statement that asked
        self._copied: dict[tuple[Value, Memory], Value] = {}
        self._unmet: dict[Op, list[_Wish]] = {}
        for wish in self._wishes():
            self._settle(wish)
        self._refuse_sharded_packings()

    def _window(self, tensor: Value) -> Window:
        op = self._producers.get(tensor.name)
        return self._window(op.args[0]).after(op, op.args) if op and op.name in VIEWS else Window.whole(tensor)

    def _wishes(self) -> list[_Wish]:
        """Those of the signature first, and contracts last. What a statement says of its own result is noted."""
        declared, contracts = [], []
        for op in self._ops:
            if (layout := memory_on(op)) and op.name == "layout.relayout":
                self._settled[op.result.name] = layout, op
            elif layout:
                declared.append(_Wish(op, 0, layout))
            for at, texts in op.intrinsic.requires.items():
                if at < len(op.args) and is_tensor(op.args[at]):
                    contracts += [_Wish(op, at, each) for each in map(memory_named, texts) if each]
            for at, texts in op.intrinsic.gives.items():
                for layout in map(memory_named, texts if is_tensor(op.results[at]) else ()):
                    self._settled.update({op.results[at].name: (layout, op)} if layout else {})
        return sorted(declared, key=lambda wish: wish.op.attrs.get("role") not in ("parameter", "result")) + contracts

    def _settle(self, wish: _Wish) -> None:
        window = self._window(wish.tensor)
        root, producer = window.root, self._producers.get(window.root.name)
        if root.name in self._settled:
            layout, origin = self._settled[root.name]
            is_twice = wish.op.attrs.get("role") in ("parameter", "result") and layout != wish.layout
            if is_twice or not window.has(wish.layout, layout):
                raise self._conflict(wish, root, layout, origin)
            return
        needed = window.asked_of_root(wish.layout)
        if wish.op.attrs.get("role") == "parameter" or (needed and producer and producer.name == "op.empty"):
            assert needed is not None
            self._settled[root.name] = needed, wish.op
            if producer and not (wish.tensor == root and self._is_first_declaration(wish.op)):
                self._adopted[root.name] = needed
        elif self._written.isdisjoint(self._memory.roots(root)):
            self._unmet.setdefault(wish.op, []).append(wish)
            if needed and not producer and (wish.tensor == root or not wish.is_contract):
                self._copies.setdefault((root, needed), wish.op)
        else:
            raise self._conflict(wish, root, None, producer)

    def _is_first_declaration(self, op: Op) -> bool:
        declarations = (each for each in self._ops if each.name == "layout.declare" and memory_on(each))
        return op is next((each for each in declarations if each.args[0] == op.args[0]), None)

    def _conflict(self, wish: _Wish, root: Value, layout: Memory | None, origin: Op | None) -> htp.Error:
        subject = f"`{root}`" if wish.tensor == root else f"this view of `{root}`"
        asker = f"`{wish.op.name}` needs" if wish.is_contract else "this declares"
        notes: list[Any] = [(f"`{wish.layout!r}` is asked for here", wish.op.where)]
        call = f"`lay.relayout({root if wish.tensor == root else 'view'}, lay.{wish.layout!r})`"
        if layout is None:
            message = f"{asker} {subject} as `{wish.layout!r}`, but nothing says that it is, and it is written"
            hint = f"declare the layout where `{root}` is a parameter or is made, or work on a copy from {call}"
        else:
            message = f"{asker} {subject} as `{wish.layout!r}`, but `{root}` is `{layout!r}`"
            notes.insert(0, (f"`{root}` becomes `{layout!r}` here", origin.where if origin else None))
            hint = f"make the two agree, or use a copy from {call}"
        code = "layout.contract" if wish.is_contract else "layout.conflict"
        return htp.Error(code, message, where=wish.op.where, notes=notes, hint=hint)

    def _refuse_sharded_packings(self) -> None:
        packed = {name for name, (layout, _) in self._settled.items() if isinstance(layout, Packing)}
        packed |= {root.name for root, layout in self._copies if isinstance(layout, Packing)}
        for op in self._ops:
            facet = read(op.attrs["facet"]) if op.name == "layout.declare" else None
            is_sharded = isinstance(facet, Dist) and (facet.partial or any(dim.axes for dim in facet.dims))
            is_spread = is_sharded or isinstance(facet, Partial)
            if is_spread and (root := self._window(op.args[0]).root).name in packed:
                message = f"`{root}` is packed, so it can only be replicated over a mesh"
                raise unsupported(message, op, "drop the packing; `lay.Order` and `lay.Strides` work on a mesh")

    def block(self, block: Block) -> None:
        if block is self.function.body:
            # After the parameters' declarations, and before any loop.
            count = next((at for at, op in enumerate(block) if not _declares_parameter(op)), len(block))
            super().block(block[:count])
            for (root, layout), asker in self._copies.items():
                self.builder.where = asker.where
                self._copied[root, layout] = self._relayout(root, layout)
            block = block[count:]
        outer = dict(self._values)  # a copy that a declaration brings in lasts to the end of its block
        super().block(block)
        self._values = outer

    def _relayout(self, tensor: Value, layout: Memory) -> Value:
        return self.builder.op("layout.relayout", tensor, facet=repr(layout), named=f"{tensor}_laid_out")

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        for wish in self._unmet.get(op, ()):
            window = self._window(wish.tensor)
            needed = window.asked_of_root(wish.layout)
            whole = self._copied.get((window.root, needed)) if needed else None
            if whole and (wish.tensor == window.root or not wish.is_contract):
                copy = self._same_view(wish.tensor, whole)
            else:
                copy = self._relayout(wish.tensor, wish.layout)
            args = (*args[: wish.position], copy, *args[wish.position + 1 :])
            if not wish.is_contract:
                self.replace(wish.tensor, copy)
        super().op(op, args)
        if op.name == "op.empty" and (layout := self._adopted.get(op.result.name)):
            self.builder.do("layout.declare", op.result, facet=repr(layout), role="inferred")

    def _same_view(self, view: Value, root: Value) -> Value:
        op = self._producers.get(view.name)
        if op is None:
            return root
        return self.builder.op(op.name, self._same_view(op.args[0], root), *op.args[1:], **op.attrs)


def _declares_parameter(statement: object) -> bool:
    return (
        isinstance(statement, Op) and statement.name == "layout.declare" and statement.attrs.get("role") == "parameter"
    )
