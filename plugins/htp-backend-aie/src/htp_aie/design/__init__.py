"""Reads `aie.mlir` back into a model. Nothing here is shared with the code that writes it."""

from htp_aie.design.model import Design
from htp_aie.design.parser import parse

__all__ = ["Design", "parse"]
