"""Passes that every backend can use, driven by its hardware model."""

from typing import TYPE_CHECKING

from htp_tile.lazy import lazy_names

if TYPE_CHECKING:
    from htp_passes.base import FunctionPass as FunctionPass
    from htp_passes.base import installed_handlers as installed_handlers
    from htp_passes.expand import Expand as Expand

__all__, __getattr__, __dir__ = lazy_names(__name__, {"base": "FunctionPass installed_handlers", "expand": "Expand"})
