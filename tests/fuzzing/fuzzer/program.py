"""A generated program, and the inputs that it runs on."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from fuzzer.dtypes import DTYPES, cast, is_float

SMALL = 8  # "small" floats are whole and at most this large, or not finite: every float type holds them
EDGES = (0, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 96, 127, 128, 129)
LAYOUTS = ("rows", "rows", "fortran", "reversed", "gaps", "padded")


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    dims: tuple[str, ...]
    small: bool
    written: bool = False
    returned: bool = False
    tolerance: float = 0.0


@dataclass(frozen=True)
class Program:
    """`kernel` in `source` takes the tensors that it does not return, then `count`, `scale`, `flag` and `fault`."""

    seed: int
    source: str
    tensors: tuple[Tensor, ...]
    ranges: dict[str, tuple[int, int]]

    def __repr__(self):
        return f"generate({self.seed})"


def make_inputs(program, number):
    """The sizes, and the arguments by name. A tensor is its values and a layout. Set 0 is large and row-major."""
    rng = np.random.default_rng([program.seed, number])
    sizes = {name: _size(rng, *limits, large=number == 0) for name, limits in program.ranges.items()}
    special_share = (0, 0.2, 0.01, 0.05)[number % 4]
    scalars = {"count": int(rng.integers(-9, 40)), "scale": int(rng.integers(-8, 9)) / 4, "flag": bool(rng.integers(2))}
    scalars["fault"] = int(rng.choice([-1000, 1000, 2**40])) if number == 3 else 0
    arguments = {}
    for tensor in program.tensors:
        if not tensor.returned:
            rng = np.random.default_rng([program.seed, number, *tensor.name.encode()])  # shrinking drops the others
            shape = tuple(sizes[dim] if dim in sizes else int(dim) for dim in tensor.dims)
            layouts = LAYOUTS if tensor.written else (*LAYOUTS, "broadcast")
            layout = str(rng.choice(layouts)) if number % 2 and shape else "rows"
            arguments[tensor.name] = _values(rng, tensor, shape, special_share), layout
    return sizes, arguments | scalars


def _size(rng, least, most, large):
    if large or rng.random() < 0.3:
        return int(rng.integers(max(least, most // 2), most + 1))
    return int(rng.choice([edge for edge in (*EDGES, most) if least <= edge <= most]))


def _values(rng, tensor, shape, special_share):
    dtype, count = DTYPES[tensor.dtype], int(np.prod(shape))
    values = rng.integers(0 if dtype.kind == "u" else -SMALL, SMALL + 1, count)
    if tensor.dtype == "bool_":
        return (rng.random(count) < rng.choice([0.05, 0.5, 0.5, 0.95])).reshape(shape)
    with np.errstate(all="ignore"):
        if is_float(tensor.dtype):
            limits, specials = ml_dtypes.finfo(dtype), [np.nan, np.inf, -np.inf, -0.0]
            if not tensor.small:
                values = rng.normal(size=count) * rng.choice([1, 5, 300])
                specials += [limits.max, limits.min, limits.smallest_subnormal, 0.5, -1.5, 2.5, 2.0**31, -(2.0**63)]
            values, specials = cast(values, tensor.dtype), np.array(specials, np.float64).astype(dtype)
        else:
            limits = np.iinfo(dtype)
            specials = np.array([limits.min, limits.max, limits.max // 2 + 1, 0, 31, 32, 63, 64, limits.bits], dtype)
            if rng.random() < 0.3:
                values = rng.integers(limits.min, limits.max, count, dtype, endpoint=True)
    chosen = rng.random(count) < special_share
    return np.where(chosen, rng.choice(specials, count), values.astype(dtype)).reshape(shape)
