"""`random`, by the counter-based generator Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""

from __future__ import annotations

from collections.abc import Sequence

from htp_passes.maths.lanes import bits, cast, full_like
from htp_passes.maths.rewrites import REWRITES
from htp_tile.dtypes import f32, i32, u32, u64
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value


def _halves(wide: Value) -> tuple[Value, Value]:
    return cast(wide, u32), cast(wide >> 32, u32)


def philox(counter: Sequence[Value], key: Sequence[Value]) -> Sequence[Value]:
    """Four random u32 words, from four of counter and two of key."""
    words = counter
    for number in range(10):
        if number:
            key = key[0] + 0x9E3779B9, key[1] + 0xBB67AE85
        first_low, first_high = _halves(cast(words[0], u64) * 0xD2511F53)
        second_low, second_high = _halves(cast(words[2], u64) * 0xCD9E8D57)
        words = second_high ^ words[1] ^ key[0], second_low, first_high ^ words[3] ^ key[1], first_low
    return words


@REWRITES.add("op.random")
def random(builder: Builder, seed: Value, index: Value) -> Value:
    low, high = _halves(bits(index))
    zero = full_like(low, 0)
    word = philox((low, high, zero, zero), _halves(bits(seed)))[0]
    return cast(cast(word >> 8, i32), f32) * 2.0**-24  # x86 converts only signed integers in one instruction
