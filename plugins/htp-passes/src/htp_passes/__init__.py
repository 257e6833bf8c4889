"""Passes that every backend can use, driven by its hardware model."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from htp_passes.base import FunctionPass

__all__ = ["FunctionPass"]


def __getattr__(name: str) -> Any:
    """Imported on first use, because every process that lists the plugins imports this package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from htp_passes import base

    return getattr(base, name)
