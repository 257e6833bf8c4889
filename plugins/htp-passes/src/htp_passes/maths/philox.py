"""`random`, by the counter-based generator Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""

from __future__ import annotations

from collections.abc import Sequence

from htp_passes.maths.lanes import bits, cast, full_like
from htp_passes.maths.rewrites import REWRITES
from htp_tile.dtypes import f32, i32, u32, u64
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value

_ROUNDS, _FACTORS, _KEY_STEPS = 10, (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def _halves(wide: Value) -> tuple[Value, Value]:
    return cast(wide, u32), cast(wide >> 32, u32)


def _first_word_in_wide_lanes(counter: Value, key: Value) -> Value:
    """`philox(...)[0]` of u64 values. Vector units multiply the low halves of wide lanes, so each word stays in one.

    What the high halves hold is never used.
    """
    low_bits, zero = 0xFFFFFFFF, full_like(counter, 0)
    words, keys = (counter, counter >> 32, zero, zero), (key, key >> 32)
    for _ in range(_ROUNDS):
        first, second = ((word & low_bits) * factor for word, factor in zip(words[::2], _FACTORS, strict=True))
        words = second >> 32 ^ words[1] ^ keys[0], second, first >> 32 ^ words[3] ^ keys[1], first
        keys = keys[0] + _KEY_STEPS[0], keys[1] + _KEY_STEPS[1]
    return cast(words[0], u32)


def philox(counter: Sequence[Value], key: Sequence[Value]) -> Sequence[Value]:
    """Four random u32 words, from four of counter and two of key."""
    words = counter
    for number in range(_ROUNDS):
        if number:
            key = key[0] + _KEY_STEPS[0], key[1] + _KEY_STEPS[1]
        first_low, first_high = _halves(cast(words[0], u64) * _FACTORS[0])
        second_low, second_high = _halves(cast(words[2], u64) * _FACTORS[1])
        words = second_high ^ words[1] ^ key[0], second_low, first_high ^ words[3] ^ key[1], first_low
    return words


@REWRITES.add("op.random")
def random(builder: Builder, seed: Value, index: Value) -> Value:
    if index.shape:
        word = _first_word_in_wide_lanes(bits(index), bits(seed))
    else:
        low, high = _halves(bits(index))
        zero = full_like(low, 0)
        word = philox((low, high, zero, zero), _halves(bits(seed)))[0]
    return cast(cast(word >> 8, i32), f32) * 2.0**-24  # x86 converts only signed integers in one instruction
