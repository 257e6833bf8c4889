"""Refuses a package whose JSON passes its hash, but is not what the compiler wrote."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from htp.diagnostics import describe
from htp.manifest import damaged

_MISREADINGS = (ValueError, LookupError, TypeError, AttributeError, SyntaxError, ArithmeticError, RecursionError)


@contextmanager
def interpreting(path: Path) -> Iterator[None]:
    """For code that only reads the data in this file or package, and takes its form for granted."""
    try:
        yield
    except (*_MISREADINGS, struct.error) as cause:
        raise damaged(path, describe(cause)) from cause
