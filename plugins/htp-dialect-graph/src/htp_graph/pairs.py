"""Complex parameters and results. To the compiler each is a real tensor with one more axis, of length 2.

That is how a complex array lies in memory, so a call only views its arguments and results the other way.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import htp
import htp_tile as tl
from htp_graph.operators.complex import Complex, as_complex, is_complex, part_type
from htp_tile import frontend
from htp_tile.annotations import Tensor
from htp_tile.calling.arrays import as_array
from htp_tile.declaration import Declaration, DeclarationReader
from htp_tile.frontend.junction import RESULT, Junction


class Pairs(Tensor):
    """What `tl.Tensor[np.complex64, ...]` stands for in a graph."""

    @property
    def whole(self) -> str:
        return "complex128" if self.dtype is tl.f64 else "complex64"

    def __repr__(self) -> str:
        return f"Tensor[{', '.join((self.whole, *map(repr, self.shape[:-1])))}]"


class _PairReader(DeclarationReader):
    def _evaluate(self, written: Any, where: htp.Location) -> tuple[Any, tuple[Any, ...]]:
        written, extras = super()._evaluate(written, where)
        part = part_type(written.dtype) if type(written) is Tensor else None
        return Pairs(part, (*written.shape, 2)) if part else written, extras


def read_declaration(function: Callable[..., Any], scope: Mapping[str, Any]) -> Declaration:
    return _PairReader(function, scope, lambda same: same).read()


def packed(value: Any, written: Any = None) -> Any:
    """A complex value as pairs. A real one that is `written` to be complex becomes so first."""
    if not isinstance(written, Pairs) and (written is not None or not is_complex(value)):
        return value
    (z,) = as_complex(value)
    return tl.stack([z.real, z.imag], -1)


def unpacked(value: Any, written: Any) -> Any:
    return Complex(value[..., 0], value[..., 1]) if isinstance(written, Pairs) else value


def pack_results(junction: Junction, declaration: Declaration, is_entry: bool) -> list[int]:
    """Makes each `return` give pairs, and says which results those are."""
    returned = [each.values[RESULT] for each in junction.arrivals]
    lists = [list(each) if isinstance(each, tuple | list) else [each] for each in returned]
    places = {at for at, each in enumerate(declaration.results) if isinstance(each.type, Pairs)}
    if declaration.returns is None and is_entry:
        places = {at for items in lists for at, each in enumerate(items) if is_complex(each)}
    for arrival, value, items in zip(junction.arrivals, returned, lists, strict=True):
        if places and value is not None:
            with frontend.current().filling(arrival.hole, arrival.where):
                items = [packed(as_complex(x)[0]) if at in places else x for at, x in enumerate(items)]
            arrival.values = {RESULT: tuple(items) if isinstance(value, tuple | list) else items[0]}
    return sorted(places)


def viewing(run: Callable[..., Any], declaration: Declaration, results: Sequence[int]) -> Callable[..., Any]:
    """`run`, which takes and gives pairs, on complex arrays."""
    passed = [each for each in declaration.parameters if each.name not in declaration.consts]
    positional = [each for each in passed if not each.keyword_only]
    by_name = {each.name: each for each in passed}

    def call(*args: Any, **kwargs: Any) -> Any:
        keywords = {name: _as_pairs(x, by_name[name]) for name, x in kwargs.items()}
        made = run(*map(_as_pairs, args, (each for each in positional if each.name not in kwargs)), **keywords)
        if isinstance(made, tuple):
            return tuple(_as_complex(x) if at in results else x for at, x in enumerate(made))
        return _as_complex(made) if results else made

    return call


def _as_pairs(value: Any, declared: Any) -> Any:
    written, name = declared.type, declared.name
    if not isinstance(written, Pairs):
        return value
    torch = sys.modules.get("torch")
    is_jax = (jax := sys.modules.get("jax")) and isinstance(value, jax.Array)
    is_torch = torch and isinstance(value, torch.Tensor)
    array: Any = value if is_torch else np.asarray(value) if is_jax else as_array(value, name)[0]
    if (held := str(array.dtype).removeprefix("torch.")) != written.whole:
        message, hint = f"`{name}` holds {held}, but must hold {written.whole}", f"convert it to {written.whole}"
        raise htp.Error("call.dtype-mismatch", message, where=declared.where, hint=hint)
    if array.ndim != len(written.shape) - 1:
        message = f"`{name}` has the shape {tuple(array.shape)}, but must be a `{written}`"
        raise htp.Error("call.rank-mismatch", message, where=declared.where, hint="reshape it")
    if isinstance(array, np.ndarray):
        return array[..., None].view(written.dtype.dtype)
    return sys.modules["torch"].view_as_real(array.resolve_conj())


def _as_complex(pairs: Any) -> Any:
    if (torch := sys.modules.get("torch")) and isinstance(pairs, torch.Tensor):
        return torch.view_as_complex(pairs)
    array = np.ascontiguousarray(pairs)
    return array.view(f"c{2 * array.itemsize}")[..., 0]
