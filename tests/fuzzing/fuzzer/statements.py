"""Statements that define, assign and store. Every value that they make reaches an output."""

from fuzzer.collectives import Collectives, summable
from fuzzer.dtypes import F8, FLOATS, INTS, is_float, summed
from fuzzer.program import SMALL
from fuzzer.scope import Axis, Expr, Variable, as_tuple, convert, joined, small, stretched

FUNCTIONS = "sqrt rsqrt exp exp2 expm1 log log2 log1p sin cos tan tanh sinh cosh erf sigmoid"


def conformed(value, to):
    """`value` in a form that keeps true what is known of the variable `to`."""
    value = convert(value, to.dtype)
    return small(value) if to.bound or value.magnitude < float("inf") else value


class Statements(Collectives):
    def shape(self):
        known = [each.shape for each in self.scope.variables if self.fits(each.shape)]
        if known and self.chance(0.55):
            return self.pick(*known)
        shape = [axis for axis in self.scope.axes if axis.span and self.chance(0.8)][-3:]
        for _ in range(self.pick(0, 1, 1, 2, 2, 2, 3) - len(shape)):
            if axis := self.extra_axis(shape):
                shape.insert(self.rng.randint(0, len(shape)), axis)
        return tuple(shape)

    def depth(self):
        return self.pick(1, 1, 2, 2, 3)

    def own_variables(self):
        return [each for each in self.scope.variables if each.region == self.scope.region]

    def define(self, shape=None):
        shape = self.shape() if shape is None else shape
        value, name = self.expr(shape, self.depth()), self.fresh("v")
        is_mutable = self.chance(0.6)
        value = small(value) if is_mutable and value.bound else value
        self.line(f"{name} = {value}")
        if self.chance(0.3):
            self.line(f"assert {name}.dtype == tl.{value.dtype}")
        value = Expr(name, value.dtype, SMALL if is_mutable and value.bound else value.bound)
        self.scope.variables.append(Variable(value, shape, self.scope.region if is_mutable else None))

    def assign(self):
        if not (variables := self.own_variables()):
            return self.define()
        variable = self.pick(*variables)
        old, shape = variable.value, variable.shape
        if self.chance(0.3):  # a pending read, which the assignment must not disturb
            earlier = self.fresh("v")
            self.line(f"{earlier} = {old}")
            self.scope.variables.append(Variable(old.spelled(earlier), shape, None))
        twins = [each for each in variables if each.shape == shape and each is not variable]
        if twins and self.chance(0.4):
            other = self.pick(*twins).value
            return self.line(f"{old}, {other} = {conformed(other, old)}, {conformed(old, other)}")
        if old.dtype in INTS and self.chance(0.6):
            value = convert(self.operand(shape, self.depth()), old.dtype)
            return self.line(f"{old} {self.pick('+', '+', '-', '*', '^')}= {value}")
        everything = self.scope.variables
        self.scope.variables = [*everything, *[variable] * 4]  # so that it tends to read what it overwrites
        self.line(f"{old} = {conformed(self.expr(shape, self.depth()), old)}")
        self.scope.variables = everything

    def output(self, shape, dtype, is_small=False, tolerance=0.0, stem="y"):
        """A new tensor, the subscripts of the part that only this iteration touches, and that part's shape.

        Later statements may read a "y", so `is_small` must stay true of it. An "h" is only compared.
        """
        parts = list(shape)
        for owner in self.scope.owners:
            if owner not in parts:
                parts.insert(self.rng.randint(0, len(parts)), owner)
        dims = [part.dim if isinstance(part, Axis) else part[1] for part in parts]
        options = {"written": True, "returned": self.chance(0.25), "tolerance": tolerance}
        tensor = self.declare(stem, dtype, dims, is_small, **options)
        subscripts = [self.pick(*part.subscripts) if isinstance(part, Axis) else part[0] for part in parts]
        return tensor, subscripts, tuple(part for part in parts if isinstance(part, Axis))

    def store(self, value, shape, tolerance=0.0, last=False):
        dtype = value.dtype
        if not last and self.chance(0.15):
            dtype = self.pick(*FLOATS, *F8) if is_float(dtype) else self.pick(*INTS, "f32")
            value = convert(value, "f32") if dtype in ("bf16", *F8) else value
        is_small = is_float(dtype) and value.magnitude <= SMALL
        tensor, subscripts, stored = self.output(shape, dtype, is_small, tolerance)
        kept = [at for at, axis in enumerate(stored) if axis in shape]
        text, place = stretched(value.text, kept, len(stored)), f"{tensor.name}[{joined(subscripts) or '()'}]"
        is_plain = stored and len(stored) == len(subscripts) and not any(axis.parent for axis in stored)
        if is_plain and not last and self.fits(stored) and self.scope.trips < 20 and self.chance(0.15):
            mask = self.operand(stored, 1, self.mask)
            self.line(f"tl.store({tensor.name}, {as_tuple(self.coordinates(stored))}, {text}, where={mask})")
        else:
            self.line(f"{place} = {text}")
        if not last and dtype not in F8 and self.fits(stored):
            known = Expr(place, dtype, SMALL if is_small else None)
            self.scope.variables.append(Variable(known, stored, self.scope.region))

    def store_new(self):
        shape = self.shape()
        self.store(self.expr(shape, self.depth()), shape)

    def store_inexact(self):
        """A result that may be off by a few ulp, and so feeds nothing else."""
        shape, kind = self.shape(), self.pick("function", "function", "function", "divide", "pair", "mean", "var")
        if kind in ("mean", "var") and (axis := self.extra_axis(shape)):
            a = small(self.floats((*shape, axis), 1))
            return self.store(Expr(f"tl.{kind}({a}, axis={len(shape)})", summed(a.dtype)), shape, 1e-4, last=True)
        a = self.floats(shape, 1)
        a = convert(a, summed(a.dtype))
        b = f"tl.abs({convert(self.operand(shape, 1), a.dtype)})"  # the sign of a zero is not known
        if kind == "divide":
            return self.store(a.spelled(f"({a} / {b})"), shape, last=True)
        name = self.pick(*FUNCTIONS.split())
        text = f"tl.{name}(tl.abs({a}))" if name == "rsqrt" else f"tl.{name}({a})"
        if kind == "pair":
            text = self.pick(f"tl.arctan2({a}, {b})", f"tl.power({b}, {a})")
        self.store(Expr(text, a.dtype), shape, 1e-6 if a.dtype == "f32" else 1e-13, last=True)

    def shift_in_place(self):
        """Overlapping slices of one tensor, on both sides of an assignment."""
        shape = self.shape()
        if not (wholes := [axis for axis in shape if axis.subscripts == (":",)]):
            return self.store_new()
        dtype = self.pick(*(each for each in self.palette if each != "bool_"))
        tensor, subscripts, _ = self.output(shape, dtype)
        at, part = subscripts.index(":"), self.pick(*wholes[0].slices())
        left, right = (
            f"{tensor.name}[{joined([*subscripts[:at], each, *subscripts[at + 1 :]])}]"
            for each in self.rng.sample(part.subscripts, 2)
        )
        self.line(f"{left} {self.pick('=', '+=', '-=')} {right}")

    def histogram(self):
        """Atomics from every iteration into one tensor. Only the totals are used, which no order changes."""
        shape = tuple(axis for axis in self.scope.axes if axis.open) or self.shape()[:2]
        if not self.fits(shape):
            return self.define()
        dtype = self.pick("i32", "i32", "f32", "f64", *INTS)
        name = self.pick("add", "add", "max", "min", *(() if is_float(dtype) else ("and", "or", "xor")))
        tensor = self.declare("h", dtype, [self.table.dim], small=True, written=True)
        index, value = self.indices(shape, 1, self.table.size), small(convert(self.operand(shape, 1), dtype))
        mask = f", where={self.operand(shape, 1, self.mask)}" if self.chance(0.5) else ""
        self.line(f"tl.atomic_{name}({tensor.name}, ({index},), {value}{mask})")

    def scatter(self):
        """Stores whose order matters, and atomics whose old values are used."""
        if self.scope.region or not (axis := self.extra_axis(())):
            return self.store_new()
        dtype, table = self.pick("i32", "i64", "u32", "u8", "i16"), self.table
        tensor = self.declare("h", dtype, [table.dim], small=False, written=True)
        place = Variable(Expr(f"{tensor.name}[:]", dtype), (table,), 0)
        self.scope.variables.append(place)
        if self.chance(0.5):
            index, value = self.indices((axis,), 1, table.size), convert(self.expr((axis,), 1), dtype)
            masked = f"tl.store({tensor.name}, ({index},), {value}, where={self.mask((axis,), 0)})"
            return self.line(self.pick(f"{tensor.name}[{index}] = {value}", masked))
        name, old = self.pick("add", "xchg", "cas", "max", "xor"), self.fresh("v")
        values = joined(convert(self.expr((table,), 1), dtype) for _ in range(1 + (name == "cas")))
        self.line(f"{old} = tl.atomic_{name}({tensor.name}, ({table.positions},), {values})")
        self.scope.variables.append(Variable(Expr(old, dtype), (table,), 0))

    def risk(self):
        """Fails when `fault` is set. A program has one at most, since it is open which of two errors is raised."""
        tensor, shape = self.input([self.table.dim]), self.shape()[:1]
        if self.chance(0.3):
            return self.line(f"assert fault == 0 or {self.condition()}")
        index = f"{self.indices(shape, 1, self.table.size)}.astype(tl.i64) + fault"
        if self.chance(0.3) and not self.scope.region:
            return self.line(f"{self.declare('h', 'i32', [self.table.dim], False, written=True).name}[{index}] = 1")
        self.store(self.element(tensor, f"{tensor.name}[{index}]"), shape, last=True)

    def partial_sum(self, shape, axis, terms):
        """One span's share of a sum of so many `terms`."""
        if self.chance(0.6):
            return self.product(shape, self.pick(0, 0, 1), axis)
        at = self.rng.randint(0, len(shape))
        value = summable(self.expr((*shape[:at], axis, *shape[at:]), 1), terms * 2)
        return Expr(f"tl.sum({value}, axis={at})", summed(value.dtype), value.magnitude * axis.most)
