"""Translates state spaces, loads, stores, atomics and fences."""

from __future__ import annotations

from typing import Any

from . import access
from .faults import bad_ptx, unsupported
from .memory import LOCAL_WINDOW, SHARED_WINDOW
from .names import Address, Symbol
from .writer import HELD, Opcode, Writer, bits_of, elements, handles

SPACES = ("global", "shared", "shared::cta", "shared::cluster", "local", "param", "param::entry", "const")
_SCOPES = ("cta", "cluster", "gpu", "sys")
_ORDERS = ("volatile", "relaxed", "acquire", "release", "acq_rel")
_WINDOWS = {"shared": SHARED_WINDOW, "local": LOCAL_WINDOW}


def space_of(op: Opcode, address: Any = None) -> str:
    """The state space, or "" for a generic address. Cache hints change no result, and are dropped."""
    op.take("weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", *_SCOPES)
    op.take_prefixed("L1::", "L2::")
    space = op.take(*SPACES, "param::func").partition(":")[0]
    if isinstance(address, Address) and isinstance(address.base, Symbol) and space in ("", "param"):
        return address.base.space
    return space


def shared_address(w: Writer, space: str, address: Address) -> str:
    return w.address(address) if space else f"({w.address(address)} - {SHARED_WINDOW})"


@handles("cvta")
def _convert_address(w: Writer, op: Opcode, result: Any, source: Any) -> None:
    sign, window = "-" if op.take("to") else "+", _WINDOWS.get(space_of(op))
    value = w.read(source, op.type)
    w.write(result, op.type, f"{value} {sign} {w.constant(window, op.type)}" if window else value)


@handles("isspacep")
def _is_in_space(w: Writer, op: Opcode, result: Any, source: Any) -> None:
    space, value = space_of(op), w.read(source, "u64")
    test = f"< {SHARED_WINDOW}" if space == "global" else f">> 32 == {_WINDOWS[space] >> 32}"
    w.write(result, "pred", f"{value} {test}")


def _vector(op: Opcode, operand: Any) -> tuple[Any, ...]:
    count = int((op.take("v2", "v4", "v8") or "v1")[1])
    if count != len(elements(operand)) or count * bits_of(op.type) > 128:
        raise bad_ptx("the operand does not match the vector's size, or that is over 16 bytes")
    return elements(operand)


@handles("ld", "ldu")
def _load(w: Writer, op: Opcode, result: Any, address: Address, policy: Any = None) -> None:
    space, order, results = space_of(op, address), op.take(*_ORDERS), _vector(op, result)
    shape = HELD[op.type], len(results)
    if space == "param" and isinstance(address.base, Symbol):
        values = w.call(access.load_parameter, "b", address.base.offset + address.offset, *shape)
        return w.unpack(results, [op.type] * len(results), values)
    arguments = repr(space), w.address(address), *shape, repr(order), w.instruction.line
    w.effect(access.load, *arguments, results=results, type=op.type)
    if order:
        w.give_way()


@handles("st")
def _store(w: Writer, op: Opcode, address: Address, source: Any, policy: Any = None) -> None:
    space, order, values = space_of(op, address), op.take(*_ORDERS), w.read_all(_vector(op, source), op.type)
    w.effect(access.store, repr(space), w.address(address), values, repr(order), w.instruction.line)
    if order:
        w.give_way()


@handles("atom", "red")
def _atomic(w: Writer, op: Opcode, *operands: Any) -> None:
    result, (address, *sources) = (operands[0], operands[1:]) if op.base == "atom" else (None, operands)
    space, order, operation = space_of(op, address), op.take(*_ORDERS), op.take(*access.ATOMIC_OPERATIONS)
    op.take("noftz")
    access.combiner(operation, op.type, False)
    vectors = [_vector(op, sources[0]), *[(source,) for source in sources[1:] if operation == "cas"]]
    for index, values in enumerate(zip(*vectors, strict=True)):
        place = w.address(Address(address.base, address.offset + index * bits_of(op.type) // 8))
        arguments = repr(space), place, repr(operation), repr(op.type), w.read_all(values, op.type), repr(order)
        if index and w.guard:
            w.mnemonics.append(op.base)
        old = elements(result)[index] if result else None
        w.effect(access.atomic, *arguments, w.instruction.line, results=(old,), type=op.type)
    w.give_way()


@handles("membar", "fence")
def _fence(w: Writer, op: Opcode) -> None:
    op.take("sc", "gl", "mbarrier_init", *_ORDERS, *_SCOPES)
    if op.take("proxy"):
        space_of(op)
        if not op.take("async"):
            raise unsupported("proxies other than the asynchronous one")
        w.effect(access.fence_proxy)
    else:
        w.effect(access.fence)
