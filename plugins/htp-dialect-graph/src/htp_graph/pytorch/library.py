"""`graph.torch_op`: a kernel as a custom operator, with what PyTorch needs to know read from the kernel itself."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, product
from typing import Any

import htp
import htp_tile as tl
from htp.backends import resolve_target
from htp_graph import programs
from htp_graph.autodiff.programs import grad
from htp_tile import frontend
from htp_tile.annotations import Const, DTypeVar, Foreign, Tensor
from htp_tile.calling import signature_of
from htp_tile.declaration import Declared
from htp_tile.dtypes import BUILT_IN
from htp_tile.hosting.interrupts import import_native
from htp_tile.scalars import bits_of
from htp_tile.signature import Signature

_SAMPLES = (64, 4, 1)  # for a numeric `Const` with no default, to see what the kernel writes
_gradients = count()


def torch_op(kernel: Any, name: str, target: str | None = None) -> Any:
    """Registers a kernel, another program or a package as `torch.ops.NAMESPACE.NAME`, for the name "NAMESPACE::NAME".

    It gives the `torch.library.CustomOpDef`. A graph that writes to no argument has its gradient too.
    """
    try:
        import_native("torch")
    except ImportError:
        raise htp.Error("torch.missing", "`graph.torch_op` needs PyTorch", hint="install `torch`") from None
    if not isinstance(kernel, htp.Program | htp.Package):
        raise _bad(f"{kernel!r} is not a program or a package", "decorate the function with `@tl.kernel`")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise _bad(f"{name!r} can't name an operator", 'write "namespace::name"')
    if target is not None:
        resolve_target(target, htp.registry())
        if isinstance(kernel, htp.Package):
            raise _bad("a package has its target already", "leave out `target`")
    is_open = isinstance(kernel, tl.Kernel | htp.Package)
    return _Operator(kernel if is_open else htp.compile(kernel, target), name, target).register()


def _bad(message: str, hint: str, where: htp.Location | None = None) -> htp.Error:
    return htp.Error("torch.bad-op", message, where=where, hint=hint)


class _Operator:
    def __init__(self, kernel: Any, name: str, target: str | None) -> None:
        self.kernel, self.name, self.target = kernel, name, target
        self._signatures: dict[Any, Signature] = {}
        self._backwards: dict[Any, Any] = {}
        if isinstance(kernel, htp.Package):
            found = [self._signatures.setdefault((), signature_of(kernel))]
            self.parameters, self._run, self._by_position = list(_declared(found[0])), kernel, 0
        else:
            given = kernel.declaration.parameters
            self.parameters = [x for x in given if not isinstance(x.type, Foreign) and x.name not in self._fixed()]
            found, self._run = self._some_signatures(), kernel.on(target)
            kinds = inspect.signature(kernel.function).parameters
            self._by_position = sum(kinds[x.name].kind is inspect.Parameter.POSITIONAL_ONLY for x in self.parameters)
        self.first, self.names = found[0], [each.name for each in self.parameters]
        self.written = {x.name for each in found for x in each.parameters if x.written}
        for layout in filter(None, [x.layout for x in self.first.parameters] + [x.layout for x in self.first.results]):
            message = f"`{self.first.name}` has a tensor with a memory facet, which PyTorch's rules can't state"
            raise _bad(message, "register a kernel on plain tensors", layout.where)

    def _fixed(self) -> set[str]:
        return set(self.kernel.declaration.consts) & set(self.kernel.values)

    def _some_signatures(self) -> list[Signature]:
        """For each choice of types and flags that compiles, since what a kernel writes may depend on those."""
        declaration, ways = self.kernel.declaration, dict[str, Sequence[Any]]()
        for name, variable in declaration.dtype_vars.items():
            ways[name] = variable.choices or (tl.f32, tl.i32, tl.bool_)
        for name, each in declaration.consts.items():
            numbers = [each.type.type(n) for n in _SAMPLES] if each.default is None else [each.default]
            ways[name] = (False, True) if each.type.type is bool else numbers
        ways = {name: values for name, values in ways.items() if name not in self.kernel.values}
        found, errors = [], []
        for values in product(*ways.values()):
            try:
                found.append(self._signature(dict(zip(ways, values, strict=True))))
            except htp.Error as error:
                errors.append(error)
        if not found:
            raise errors[0]
        return found

    def _signature(self, values: Mapping[str, Any]) -> Signature:
        if (key := _key(values)) not in self._signatures:
            self._signatures[key] = frontend.capture(self.kernel.specialize(**values)).unit.signature
        return self._signatures[key]

    def _values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The dtype variables and constants that these arguments fix."""
        values: dict[str, Any] = {}
        for each in self.parameters:
            if isinstance(each.type, Const):
                values[each.name] = each.type.type(given[each.name])
            elif isinstance(variable := getattr(each.type, "dtype", None), DTypeVar):
                values.setdefault(variable.name, str(given[each.name].dtype).removeprefix("torch."))
        return {name: x for name, x in values.items() if name not in getattr(self.kernel, "values", ())}

    def _checked(self, args: Sequence[Any]) -> tuple[dict[str, Any], Signature]:
        """PyTorch leaves out the last arguments if they have their defaults."""
        given = {each.name: each.default for each in self.parameters} | dict(zip(self.names, args, strict=False))
        signature = self._signature(self._values(given))
        for each in (x for x in signature.parameters if x.written and x.name not in self.written):
            message = (
                f"with these constants `{signature.name}` writes to `{each.name}`, which `{self.name}` doesn't say"
            )
            raise _bad(message, "fix the constants with `specialize`, and register that kernel", signature.where)
        return given, signature

    def schema(self) -> str:
        parts, has_defaults = [], True
        for at, each in reversed(list(enumerate(self.parameters))):
            if isinstance(each.type, Tensor):
                kind = f"Tensor(a{at}!)" if each.name in self.written else "Tensor"
            else:
                kind = each.type.type.__name__ if isinstance(each.type, Const) else _SCALARS[each.type]
            has_defaults = has_defaults and re.fullmatch(r"True|False|[-+.e\d]+", repr(each.default)) is not None
            parts.append(f"{kind} {each.name}{f'={each.default!r}' * has_defaults}")
        results = ", ".join(["Tensor"] * len(self.first.results))
        return f"({', '.join(reversed(parts))}) -> {results if len(self.first.results) == 1 else f'({results})'}"

    def register(self) -> Any:
        import torch

        try:
            made = torch.library.custom_op(self.name, self.call, mutates_args=self.written, schema=self.schema())
        except (RuntimeError, ValueError) as cause:
            message = f"PyTorch refuses `{self.name}{self.schema()}`: {str(cause).strip().splitlines()[0]}"
            raise _bad(message, "use a namespace of your own, and ASCII names", self.first.where) from None
        made.register_fake(self.fake)
        if isinstance(self.kernel, programs.function) and not self.written and self.first.results:
            made.register_autograd(self.backward, setup_context=self.save)
        from htp_graph.pytorch.rules.table import RULES

        RULES.pop(self.name.replace("::", "."), None)
        # Other programs arrange their own work, which a graph around them would not honour.
        kind = type(self.kernel)
        if kind in (tl.Kernel, programs.function) and self.kernel.attachment is kind.attachment and not self.target:
            RULES[self.name.replace("::", ".")] = self.inline
        return made

    def _arranged(self, given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        items = list(given.items())
        return [x for _, x in items[: self._by_position]], dict(items[self._by_position :])

    def call(self, *args: Any) -> Any:
        import torch

        given, signature = self._checked(args)
        with torch.no_grad():
            positional, named = self._arranged(given)
            made = self._run(*positional, **named)
        made = made if signature.returns == "tuple" else () if made is None else (made,)
        # These are numbers, or NumPy's arrays if the kernel takes no tensor.
        return _packed([_tensor(x, each.dtype, args) for x, each in zip(made, signature.results, strict=True)])

    def fake(self, *args: Any) -> Any:
        import torch

        from htp_graph.pytorch.sizes import result_shapes

        given, signature = self._checked(args)
        shapes = zip(result_shapes(signature, given), signature.results, strict=True)
        return _packed([torch.empty(x, dtype=_dtype(each.dtype), device=_device(args)) for x, each in shapes])

    def inline(self, _: Any, *args: Any) -> Any:
        given = {each.name: each.default for each in self.parameters} | dict(zip(self.names, args, strict=False))
        made = programs.as_values(frontend.current().call(self.kernel, *self._arranged(given)))
        return _packed(list(made)) if isinstance(made, tuple | list) else made

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        are_tensors = [isinstance(each.type, Tensor) for each in self.parameters]
        ctx.save_for_backward(*(x if is_tensor else None for x, is_tensor in zip(inputs, are_tensors, strict=True)))
        ctx.numbers = [None if is_tensor else x for x, is_tensor in zip(inputs, are_tensors, strict=True)]

    def backward(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        args = [number if x is None else x for x, number in zip(ctx.saved_tensors, ctx.numbers, strict=True)]
        given, signature = self._checked(args)
        values = self._values(given)
        wanted = tuple(name for name, is_wanted in zip(self.names, ctx.needs_input_grad, strict=False) if is_wanted)
        if (key := (_key(values), wanted)) not in self._backwards:
            program = _pulled_back(self.kernel.specialize(**values), signature, wanted)
            self._backwards[key] = torch_op(program, f"{self.name}_backward{next(_gradients)}", self.target)
        seeds = (x for x, each in zip(grads, signature.results, strict=True) if each.dtype.is_float)
        made = self._backwards[key](*(given[each.name] for each in signature.parameters), *seeds)
        found = dict(zip(wanted, made if len(wanted) > 1 else (made,), strict=True))
        return tuple(map(found.get, self.names))[: len(ctx.needs_input_grad)]


_SCALARS = {int: "SymInt", float: "float", bool: "bool"}


def _key(values: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple((name, bits_of(getattr(BUILT_IN.get(str(x)), "numpy_name", x))) for name, x in sorted(values.items()))


def _declared(signature: Signature) -> Iterator[Declared]:
    for each in signature.parameters:
        kind = each.scalar_type if each.shape is None else Tensor(each.dtype, each.shape)
        yield Declared(each.name, kind, signature.where or htp.Location("", 0), default=each.default)


def _pulled_back(kernel: Any, signature: Signature, wanted: Sequence[str]) -> programs.function:
    """From the graph's arguments and the gradient of each of its float results, those of the `wanted` arguments."""
    parameters = {each.name: each.type for each in _declared(signature)}
    prefix = "grad" + "_" * max(map(len, (*parameters, *signature.dims)))  # longer than any name in use
    floats = [at for at, each in enumerate(signature.results) if each.dtype.is_float]
    seeds = {f"{prefix}{at}": Tensor(signature.results[at].dtype, signature.results[at].shape) for at in floats}

    def weighted(*values: Any) -> Any:
        made = frontend.current().call(kernel, [], dict(zip(parameters, values, strict=False)))
        made = programs.as_values(made if isinstance(made, tuple | list) else (made,))
        return sum(tl.sum(made[at] * seed) for at, seed in zip(floats, values[len(parameters) :], strict=True))

    return grad(programs.traced(kernel.name, parameters | seeds, weighted), wanted)


def _packed(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def _dtype(dtype: tl.DType) -> Any:
    return getattr(import_native("torch"), dtype.numpy_name)


def _device(args: Sequence[Any]) -> Any:
    return next((each.device for each in args if hasattr(each, "device")), "cpu")


def _tensor(value: Any, dtype: tl.DType, args: Sequence[Any]) -> Any:
    torch = import_native("torch")
    if isinstance(value, int | float):
        return torch.tensor(value, dtype=_dtype(dtype), device=_device(args))
    return value if torch.is_tensor(value) else torch.from_numpy(value.view(f"i{dtype.itemsize}")).view(_dtype(dtype))
