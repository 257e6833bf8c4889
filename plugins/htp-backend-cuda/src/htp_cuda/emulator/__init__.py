"""Runs PTX without a GPU, and reports what would go wrong on one.

Every layout here is written from the PTX ISA: this package imports nothing from the code generator that it judges.
"""

from .counts import Counts
from .device import Device
from .module import Module

__all__ = ["Counts", "Device", "Module"]
