"""An outsider's plugin: intrinsics with rewrites, with handlers and with neither, passes, and an element type."""

import ast

import ml_dtypes
import numpy as np

import htp
import htp_tile as tl
from htp_passes import FunctionPass
from htp_tile import frontend, normal
from htp_tile.contracts import Handlers, IntrinsicSet
from htp_tile.normal.values import type_of

EXTRAS, REWRITES = IntrinsicSet("extras"), Handlers()
PRINTERS, LOWERINGS = Handlers("cpu.mlir"), Handlers("vector.lowering")
f8e3m4 = tl.DType("f8e3m4", np.dtype(ml_dtypes.float8_e3m4), "float")


def declare(name, reference, elementwise):
    """An intrinsic whose result has its operand's type, and the function that kernels call for it."""
    EXTRAS.declare(type_of, name, elementwise=elementwise)(reference)
    return tl.primitive(lambda x: frontend.result(f"extras.{name}", frontend.as_tile(x).operand))


lowest = declare("lowest", lambda x: x & np.negative(x), elementwise=True)
popcount = declare("popcount", lambda x: np.bitwise_count(x.view(np.uint32)).astype(x.dtype), elementwise=True)
swapped = declare("swapped", lambda x: x.byteswap(), elementwise=True)
ping, pong = (declare(name, np.copy, elementwise=True) for name in ("ping", "pong"))
mirrored = declare("mirrored", np.flip, elementwise=False)
opaque = declare("opaque", np.copy, elementwise=False)
rolled = declare("rolled", lambda x: np.roll(x, 1), elementwise=False)
endless = declare("endless", np.copy, elementwise=False)

REWRITES.add("extras.lowest")(lambda builder, x: x & -x)
REWRITES.add("extras.ping")(lambda builder, x: builder.op("extras.pong", x))
REWRITES.add("extras.pong")(lambda builder, x: builder.op("extras.ping", x))
REWRITES.add("extras.endless")(lambda builder, x: builder.op("extras.endless", x))


@REWRITES.add("extras.mirrored")
def mirrored_as_a_slice(builder, x):
    return builder.op("slice", x, tuple((size - 1, size, -1) for size in x.shape))


@PRINTERS.add("extras.popcount")
def popcount_as_mlir(text, op, x):
    return text.op("math.ctpop", text.operand(x))


@LOWERINGS.add("extras.opaque")
def opaque_as_its_operand(lowering, op, x):
    return lowering.tile(x, x.dtype)


class _Doubler(normal.Rewriter):
    def op(self, op, args):
        if op.name == "op.mul" and args[1] == 2:
            self.become(op, "add", args[0], args[0])
        else:
            super().op(op, args)


class DoubleByAdding(FunctionPass):
    requires = ("tile.normal-form", "slot.tiles")

    def rewrite(self, function, names, context):
        return _Doubler(function, names).run()


class EditsTheTree(htp.Pass):
    """Replaces each product by what `edit` makes of it."""

    requires = ("tile.normal-form", "slot.tiles")

    def __init__(self, edit):
        self.edit = edit

    def apply(self, unit, context):
        for node in ast.walk(unit.tree):
            if isinstance(node, ast.AnnAssign) and ast.unparse(node.value.func) == "op.mul":
                node.value = ast.parse(self.edit.format(ast.unparse(node.value.args[0])), mode="eval").body


@htp.hookimpl
def htp_extensions():
    return [
        htp.Extension("intrinsics", "extras", EXTRAS),
        htp.Extension("handlers", "extras-rewrites", REWRITES),
        htp.Extension("handlers", "extras-mlir", PRINTERS),
        htp.Extension("handlers", "extras-lowering", LOWERINGS),
        htp.Extension("element-type", "f8e3m4", f8e3m4),
        htp.Extension("pass", "double-by-adding", DoubleByAdding),
        htp.Extension("pass", "edits-well", EditsTheTree("op.add({0}, {0})")),
        htp.Extension("pass", "nests-calls", EditsTheTree("op.add(op.neg({0}), {0})")),
        htp.Extension("pass", "invents-a-name", EditsTheTree("op.add({0}, nowhere)")),
        htp.Extension("pass", "changes-a-type", EditsTheTree("op.eq({0}, {0})")),
    ]
