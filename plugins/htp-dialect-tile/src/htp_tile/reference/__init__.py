"""The reference executor of the normal form, and the `numpy` target that is built on it."""

from htp_tile.reference.executor import Executor, run_function

__all__ = ["Executor", "run_function"]
