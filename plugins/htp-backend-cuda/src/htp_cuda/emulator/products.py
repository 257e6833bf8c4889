"""Translates the tensor cores' instructions."""

from __future__ import annotations

import re
from typing import Any

from . import matrices, wgmma
from .collectives import collective
from .effects import shared_address, space_of
from .faults import bad_ptx, unsupported
from .writer import Opcode, Writer, elements, handles


@handles("ldmatrix", "stmatrix")
def _move_matrices(w: Writer, op: Opcode, first: Any, second: Any) -> None:
    collective(w, op)
    registers, address = (first, second) if op.base == "ldmatrix" else (second, first)
    count, transposed = int(op.take("x1", "x2", "x4")[1]), bool(op.take("trans"))
    if not op.take("m8n8") or count != len(elements(registers)):
        raise ValueError
    place = shared_address(w, space_of(op, address), address)
    if op.base == "ldmatrix":
        w.effect(matrices.load, place, count, transposed, w.instruction.line, results=registers)
    else:
        w.effect(matrices.store, place, w.read_all(registers, "u32"), transposed, w.instruction.line)


@handles("movmatrix")
def _transpose_matrix(w: Writer, op: Opcode, result: Any, source: Any) -> None:
    collective(w, op)
    op.take("m8n8", "trans")
    w.effect(matrices.transpose, w.read(source, "u32"), results=result)


def _shape(op: Opcode) -> tuple[int, int, int, str]:
    """m, n, the bytes along k, and the type in which accumulators are held."""
    m, n, k = map(int, re.findall(r"\d+", op.take_prefixed("m8n", "m16n", "m64n")))
    result, left, right = op.types[:3]
    if left not in matrices.ELEMENT_BYTES or right not in matrices.ELEMENT_BYTES:
        raise unsupported(f"products of .{left} and .{right}")
    if (result == "s32") != (left in ("s8", "u8")) or (left != right and matrices.ELEMENT_BYTES[left] > 1):
        raise bad_ptx(f".{left} times .{right} does not give .{result}")
    return m, n, k * matrices.ELEMENT_BYTES[left], {"f32": "f32", "s32": "s32", "f16": "u32"}[result]


@handles("mma")
def _multiply(w: Writer, op: Opcode, result: Any, left: Any, right: Any, sums: Any) -> None:
    collective(w, op)
    m, n, depth, held = _shape(op)
    if (m, n) != (16, 8) or depth not in (16, 32) or op.types[0] != op.types[3] or op.rest[:2] != ["row", "col"]:
        raise unsupported(f"`{w.instruction.opcode}`")
    op.take("row", "col")
    if (len(left), len(right), len(sums)) != (depth // 8, depth // 16, 2 if held == "u32" else 4):
        raise ValueError
    rows = w.once(w.call(matrices.by_half, "b", w.read_all(left, "u32"), repr(op.types[1])))
    columns = w.once(w.call(matrices.by_parity, "b", w.read_all(right, "u32"), repr(op.types[2])))
    arguments = repr(op.type), rows, columns, w.read_all(sums, held), bool(op.take("satfinite"))
    w.effect(matrices.multiply, *arguments, results=result, type=held)


@handles("wgmma")
def _warpgroup(w: Writer, op: Opcode, *operands: Any) -> None:
    collective(w, op, 128)
    if op.take("fence"):
        w.emit(w.call(wgmma.fence, "s"))
    elif op.take("commit_group"):
        w.emit(w.call(wgmma.commit, "s"))
    elif op.take("wait_group"):
        w.ending = w.call(wgmma.wait, "b", "s", operands[0].value, "{next}")
    elif op.take("mma_async"):
        _warpgroup_product(w, op, *operands)


def _warpgroup_product(w: Writer, op: Opcode, sums: Any, left: Any, right: Any, keep: Any, *options: Any) -> None:
    m, n, depth, held = _shape(op)
    in_registers = isinstance(left, tuple)
    step = 16 if held == "s32" and n > 24 else 8
    if m != 64 or depth != 32 or n % step or not 8 <= n <= 256 or len(sums) != n // (4 if held == "u32" else 2):
        raise bad_ptx("wgmma has no such shape, or it takes another number of accumulators")
    expected = 0 if held == "s32" else 4 - in_registers if op.type in ("f16", "bf16") else 2
    if len(options) != expected or (in_registers and len(left) != 4):
        raise bad_ptx(f"this wgmma takes {expected} scale and transpose operands, and A in 4 registers if in any")
    scales, transposes = [x.value for x in options[:2]] or [1, 1], [False, False, *(x.value == 1 for x in options[2:])]
    result, left_type, right_type = op.types
    saturate = bool(op.take("satfinite"))
    form = wgmma.Form(n, result, left_type, right_type, scales[0] * scales[1], transposes[-2], transposes[-1], saturate)
    rows = w.read_all(left, "u32") if in_registers else w.read(left, "u64")
    values = w.read_all(sums, held), rows, w.read(right, "u64"), w.read(keep, "pred")
    w.unpack(sums, [held] * len(sums), w.call(wgmma.multiply, "b", "s", w.name(form), *values, w.instruction.line))
