"""Prints a vectorised program as MLIR, one statement at a time."""

# The capability whose handlers print one intrinsic each: `apply(text, op, *args, **attrs)` gives the result's `Ssa`.
PRINTING = "cpu.mlir"
