"""A differential fuzzer for tile kernels. docs/fuzzing.md says how it works."""
