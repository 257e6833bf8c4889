"""What to write here for a name from Triton, PyTorch or NumPy that the language lacks."""

from __future__ import annotations

import difflib
from collections.abc import Collection

from htp_tile.dtypes import find_dtype

_NO_GRID = "there is no launch grid: loop with `for m, n in tl.parallel(M, N)`, or over ints with `tl.each`"
_NO_POINTERS = "there are no pointers or strides: subscript the tensor, as in `x[m, n]`"
_ADVICE = {
    "program_id num_programs grid": _NO_GRID,
    "stride strides data_ptr make_block_ptr advance make_tensor_descriptor pointer_type": _NO_POINTERS,
    "multiple_of max_contiguous max_constancy assume debug_barrier": "drop it: the compiler needs no such hint",
    "contiguous detach cpu cuda numpy": "drop it: a kernel takes any strides, and has no devices or gradients",
    "next_power_of_2": "sizes need not be powers of two: use the size itself",
    "autotune heuristics": "leave the loop's `size` open, and the compiler chooses it",
    "constexpr": "write `tl.Const[int]`, `tl.Const[float]` or `tl.Const[bool]`",
    "jit": "write `@tl.kernel`; a helper needs no decorator",
    "tensor ndarray": "annotate with `tl.Tensor[dtype, *sizes]`, and make one with `tl.empty`",
    "to type cast type_as float double half bfloat16 int long": "convert with `x.astype(tl.f32)` and the like",
    "unsqueeze": "write `tl.expand_dims(x, axis)`, or `x[None, :]`",
    "permute trans t": "write `x.T`, or `tl.transpose(x, axes)`",
    "expand expand_as broadcast": "write `tl.broadcast_to(x, shape)`",
    "cat concat hstack vstack": "write `tl.concatenate([a, b], axis)`",
    "join": "write `tl.stack([a, b], -1)`",
    "chunk unbind": "write `tl.split(x, sections, axis)`",
    "gather": "write `tl.take_along_axis(x, indices, axis)`",
    "index_select": "write `tl.take(x, indices, axis)`",
    "masked_fill": "write `tl.where(mask, value, x)`",
    "clamp": "write `tl.clip(x, low, high)`",
    "clone": "write `x.copy()`",
    "numel": "write `x.size`",
    "dim": "write `x.ndim`",
    "ravel flatten": "write `x.reshape(-1)`",
    "mm bmm": "write `a @ b`",
    "pow": "write `x ** y`",
    "fma": "write `a * b + c`",
    "amax": "write `tl.max`",
    "amin": "write `tl.min`",
    "atan2": "write `tl.arctan2`",
    "atan arctan": "write `tl.arctan2(x, 1)`",
    "log10": "write `tl.log(x) / math.log(10)`",
    "relu": "write `tl.maximum(x, 0)`",
    "silu": "write `x * tl.sigmoid(x)`",
    "softmax": "write `e = tl.exp(x - x.max(-1, keepdims=True))`, then `e / e.sum(-1, keepdims=True)`",
    "math libdevice extra": "the functions are in `tl` itself, as `tl.exp` is",
    "rand randn randint": "`tl.random(seed, index)` gives uniform f32 in [0, 1)",
    "associative_scan": "write `tl.scan(fn, x, axis)`",
    "range static_range": "use Python's `range`, or `tl.tiles` for spans",
    "static_assert device_assert": "use Python's `assert`",
    "static_print device_print": "use Python's `print`",
    "int1 bool": "write `tl.bool_`",
}
_KEYWORDS = {"dim": ("axis",), "dims": ("axes", "axis"), "other": ("fill",), "mask": ("where", "fill")}
_MISCALLED = {"load": _NO_POINTERS, "store": _NO_POINTERS, "dot": "it takes two matrices: write `acc += a @ b`"}
_BY_NAME = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def advice_for(name: str, known: Collection[str]) -> str:
    """A hint for a name that is not among the `known`. Only a likely slip of the hand gets "did you mean"."""
    if name[-1:].isdigit() and (dtype := find_dtype(name)):
        return f"write `tl.{dtype}`"
    if name in _BY_NAME:
        return _BY_NAME[name]
    near = [each for each in known if sorted(each.lower()) == sorted(name.lower())]
    near += difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    return f"did you mean `{near[0]}`?" if near else "docs/reference.md lists every function and method"


def call_advice(function: str) -> str:
    """For a function that Triton calls with other positional arguments, or "" if there is nothing to say."""
    return _MISCALLED.get(function, "")


def keyword_advice(name: str, known: Collection[str]) -> str:
    """The same for a keyword argument, or "" if there is nothing to say."""
    own = next((each for each in _KEYWORDS.get(name, ()) if each in known), None)
    if name == "mask" and own == "fill":
        return "`fill=` stands in for what is out of range; for another mask, use `tl.where`"
    near = [own] if own else difflib.get_close_matches(name, known, n=1)
    return f"did you mean `{near[0]}`?" if near else ""
