"""Expressions that mix elements: reductions, scans, sorts, products, gathers and changes of shape."""

from fuzzer.dtypes import WHOLE_LIMIT, is_float, promote, summed
from fuzzer.expressions import Expressions
from fuzzer.scope import Expr, bounded, compatible, convert, sizes, small

# Associative on ints and on floats; `latest` does not commute.
COMBINERS = ("latest", "lambda a, b: tl.maximum(a, b)")
INT_COMBINERS = ("lambda a, b: a ^ b", "lambda a, b: a + b + a * b")


def inserted(shape, at, axis):
    return (*shape[:at], axis, *shape[at:])


def summable(value, terms):
    """`value`, made small unless the sum of so many is exact already."""
    is_exact = not is_float(value.dtype) or value.magnitude * terms <= WHOLE_LIMIT["f32"]
    return value if is_exact else small(value)


class Collectives(Expressions):
    def forms(self):
        return {
            **super().forms(),
            self.reduction: 4,
            self.scan: 1.5,
            self.sort: 0.6,
            self.product: 2.5,
            self.product_and_addend: 1,
            self.gather: 1,
            self.filled_load: 1,
            self.transpose: 1.5,
            self.rearrangement: 2.5,
            self.subscript: 1.5,
            self.broadcast: 0.7,
        }

    def closed_position(self, shape):
        positions = [at for at, axis in enumerate(shape) if not axis.open]
        return self.pick(*positions) if positions else None

    def combiner(self, value):
        return self.pick(*COMBINERS, *(() if is_float(value.dtype) else INT_COMBINERS))

    def reduction(self, shape, depth):
        name = self.pick("sum", "sum", "sum", "prod", "max", "min", "any", "all", "argmax", "argmin", "reduce")
        if not (axis := self.extra_axis(shape, least=int(name.startswith("arg")))):
            return None
        at = self.rng.randint(0, len(shape))
        wider, axes, terms = inserted(shape, at, axis), at, axis.most
        if name in ("sum", "max", "any") and self.chance(0.25) and (second := self.extra_axis(wider)):
            wider, axes, terms = (*wider, second), (at, len(wider)), terms * second.most
        if name in ("any", "all"):
            return Expr(f"tl.{name}({self.mask(wider, depth)}, axis={axes})", "bool_")
        a = (self.expr if name in ("sum", "argmax") else self.numbers)(wider, depth)
        if name == "sum":
            a = summable(a, terms)
            return bounded(f"tl.sum({a}, axis={axes})", summed(a.dtype), a.magnitude * terms)
        if name == "prod":
            factors = f"tl.sign({a})" if is_float(a.dtype) else f"({a} | 1)"
            return Expr(f"tl.prod({factors}, axis={at})", summed(a.dtype), 1)
        if name == "reduce":
            return bounded(f"tl.reduce({self.combiner(a)}, {a}, {at}, 1)", a.dtype, a.magnitude)
        if name.startswith("arg"):
            return Expr(f"tl.{name}({a}, axis={at})", "i64")
        initial = "" if axis.least and axes == at else ", initial=1"
        if axes == at and self.chance(0.2):
            return a.spelled(f"tl.{name}({a}, axis={at}, keepdims=True{initial})[{':, ' * at}0]")
        return a.spelled(f"tl.{name}({a}, axis={axes}{initial})")

    def scan(self, shape, depth):
        if (at := self.closed_position(shape)) is None:
            return None
        kind, reverse = self.pick("sum", "sum", "prod", "own", "own", "pair"), self.chance(0.3)
        if kind == "sum":
            a = summable(self.expr(shape, depth), shape[at].most)
            return bounded(f"tl.cumsum({a}, axis={at})", summed(a.dtype), a.magnitude * shape[at].most)
        if kind == "own":
            a = self.numbers(shape, depth)
            return a.spelled(f"tl.scan({self.combiner(a)}, {a}, axis={at}, reverse={reverse})")
        a = self.ints(shape, depth)
        if kind == "prod":
            return Expr(f"tl.cumprod({a} | 1, axis={at})", summed(a.dtype))
        b = convert(self.ints(shape, 0), a.dtype)
        return a.spelled(f"tl.scan(compose, ({a}, {b}), axis={at}, reverse={reverse})[1]")

    def sort(self, shape, depth):
        if (at := self.closed_position(shape)) is None:
            return None
        a = self.expr(shape, depth)
        call = f"sort({a}, axis={at}, descending={self.chance(0.4)})"
        return a.spelled(f"tl.{call}") if self.chance(0.5) else Expr(f"tl.arg{call}", "i64")

    def product(self, shape, depth, axis=None):
        """Of vectors, matrices or batches. `axis` is the one to contract."""
        left, right = (shape[:-1], shape[-1:]) if len(shape) > 1 or self.chance(0.5) else (shape, ())
        batch = shape[:1] if len(shape) == 3 and self.chance(0.7) else ()
        if not (axis := axis or self.extra_axis(left, (*batch, *right))):
            return None
        a, b = self.numbers((*left, axis), depth), self.numbers((*batch, axis, *right), depth)
        b = convert(b, a.dtype) if self.chance(0.6) or is_float(a.dtype) != is_float(b.dtype) else compatible(a, b)
        a, b = small(a), small(b)
        return bounded(f"({a} @ {b})", summed(promote(a.dtype, b.dtype)), a.magnitude * b.magnitude * axis.most)

    def product_and_addend(self, shape, depth):
        if not (product := self.product(shape, depth - 1)):
            return None
        addend = small(convert(self.expr(shape, 0), product.dtype))
        text = self.pick(f"({addend} + {product})", f"({product} + {addend})")
        return bounded(text, product.dtype, product.magnitude + addend.magnitude)

    def gather(self, shape, depth):
        table, at = self.table, self.rng.randrange(len(shape) or 1)
        if not shape or self.chance(0.3):
            tensor = self.input([table.dim])
            return self.element(tensor, f"{tensor.name}[{self.indices(shape, depth, table.size)}]")
        source = (*shape[:at], table, *shape[at + 1 :])
        if not self.fits(source):
            return None
        if self.chance(0.4):
            tensor, subscripts = self.input([axis.dim for axis in source]), [axis.subscripts[0] for axis in source]
            subscripts[at] = self.indices(shape[at : at + 1], depth, table.size)
            return self.element(tensor, f"{tensor.name}[{', '.join(subscripts)}]")
        a = self.expr(source, depth)
        name, picked = self.pick(("take", shape[at : at + 1]), ("take_along_axis", shape))
        return a.spelled(f"tl.{name}({a}, {self.indices(picked, 0, table.size)}, axis={at})")

    def transpose(self, shape, depth):
        if len(shape) < 2:
            return None
        order = self.rng.sample(range(len(shape)), len(shape)) if len(shape) > 2 else [1, 0]
        a = self.expr(tuple(shape[order.index(at)] for at in range(len(shape))), depth)
        return a.spelled(f"{a}.T" if len(shape) == 2 else f"tl.transpose({a}, {tuple(order)})")

    def rearrangement(self, shape, depth):
        if (at := self.closed_position(shape)) is None:
            return None
        a, size, before = self.expr(shape, depth), shape[at].size, ":, " * at
        start = self.pick("1", "2", f"{self.integer()} % 3")
        window = f"[{before}{start} : {start} + {size}]"
        if self.chance(0.25):
            b = compatible(a, self.expr(shape, 0))
            cut = self.integer()
            text = self.pick(
                f"tl.concatenate(({a}[{before}{cut}:], {b}[{before}:{cut}]), axis={at})",
                f"tl.concatenate(({a}, {b}), axis={at})[{before}::2]",
                f"tl.stack(({a}, {b}), axis={at})[{before}{self.integer()} % 2]" if len(shape) < 3 else None,
            )
            return text and bounded(text, promote(a.dtype, b.dtype), max(a.magnitude, b.magnitude))
        widths = tuple((2, 1) if each == at else (0, 0) for each in range(len(shape)))
        forms = [
            f"tl.flip({a}, axis={at})",
            f"{a}[{before}::-1]",
            f"tl.roll({a}, {self.integer()} - 3, axis={at})",
            f"tl.pad({a}, {widths}){window}",
            f"tl.repeat({a}, 2, axis={at})[{before}:{size}]",
        ]
        if len(shape) > 1 and not any(axis.open for axis in shape):
            forms += [
                f"{a}.T.reshape({sizes(shape)})",
                f"{a}.reshape(({' * '.join(axis.size for axis in shape)},))[::-1].reshape({sizes(shape)})",
                f"tl.{self.pick('tril', 'triu')}({a}, {self.integer()} - 2)",
            ]
        return a.spelled(self.pick(*forms))

    def subscript(self, shape, depth):
        for at, axis in enumerate(shape):
            if axis.parent:
                a = self.expr((*shape[:at], axis.parent, *shape[at + 1 :]), depth)
                return a.spelled(f"{a}[{':, ' * at}{self.pick(*axis.subscripts)}]")
        spans = [at for at, axis in enumerate(shape) if axis.span]
        if spans and self.chance(0.5):
            at = self.pick(*spans)
            whole = next(axis for axis in self.scope.axes if axis.dim == shape[at].dim)
            if self.fits(source := (*shape[:at], whole, *shape[at + 1 :])):
                a = self.expr(source, depth)
                return a.spelled(f"{a}[{':, ' * at}{shape[at].span}]")
        if not (axis := self.extra_axis(shape, least=1)):
            return None
        at = self.rng.randint(0, len(shape))
        a = self.expr(inserted(shape, at, axis), depth)
        return a.spelled(f"{a}[{':, ' * at}{self.pick('0', '-1', f'{self.integer()} % {axis.size}')}]")

    def broadcast(self, shape, depth):
        a = self.operand(shape, depth)
        return a.spelled(f"tl.broadcast_to({a}, {sizes(shape)})") if shape else None
