"""How large a program may be. docs/limits.md states these."""

MOST_STATEMENTS = 100_000  # of the normal form, once all is inlined and unrolled
MOST_STEPS = 300_000  # Python statements and expressions that a capture evaluates
MOST_CALLS = 20_000  # that are inlined
MOST_KERNEL_CALLS = 5000  # among those: tasks and processes, each of which takes far longer than a helper
DEEPEST_CALL = 32
DEEPEST_BLOCK = 80  # a snapshot is Python, which reads 100 levels, and passes add some
DEEPEST_SYNTAX = 1024
LONGEST_UNROLLING = 1024
MOST_COPIES = 65_536  # the product of the lengths of unrolled loops inside each other
LONGEST_CONSTANT = 1 << 20  # items of a tuple, a list, a string or a range that Python works on while compiling
MOST_PARAMETERS = 4096
MOST_AXES = 32
