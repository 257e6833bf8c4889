"""Passes that every backend can use, driven by its hardware model."""

from htp_passes.base import FunctionPass

__all__ = ["FunctionPass"]
