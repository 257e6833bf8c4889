"""The front end: a partial evaluator that turns a kernel's Python source into the typed normal form.

The names in `__all__` are what a primitive, or a dialect that extends the language, builds on.
"""

from htp_tile.frontend.annotators import Annotator
from htp_tile.frontend.broadcasting import broadcast
from htp_tile.frontend.elementwise import apply
from htp_tile.frontend.entry import Capture as Capture
from htp_tile.frontend.entry import capture as capture
from htp_tile.frontend.guards import Guards as Guards
from htp_tile.frontend.indexing import writable
from htp_tile.frontend.integers import constant_int, index_of
from htp_tile.frontend.iteration import Iteration
from htp_tile.frontend.loops import Interpreter
from htp_tile.frontend.promotion import as_tile, lift, promote
from htp_tile.frontend.tracer import current, emit, error
from htp_tile.frontend.values import RunTime, Span, Tensor, Tile, describe, result

__all__ = [
    "Annotator",
    "Interpreter",
    "Iteration",
    "RunTime",
    "Span",
    "Tensor",
    "Tile",
    "apply",
    "as_tile",
    "broadcast",
    "constant_int",
    "current",
    "describe",
    "emit",
    "error",
    "index_of",
    "lift",
    "promote",
    "result",
    "writable",
]
