"""Lowers tiles to loops over fixed-width vectors and flat memory, for SIMD machines."""

LOWERING = "vector.lowering"  # the capability whose handlers lower one tile intrinsic each
