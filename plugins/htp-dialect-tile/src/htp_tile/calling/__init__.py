"""Argument binding, for every binding whose kernels run on the host's memory. It imports no compiler."""

from htp_tile.calling.entry import array_entry, native_entry, signature_of

__all__ = ["array_entry", "native_entry", "signature_of"]
