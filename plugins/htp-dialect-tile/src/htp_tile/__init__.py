"""The tile language: `import htp_tile as tl`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from htp_tile.api import *  # noqa: F403
    from htp_tile.api import __all__ as __all__
else:

    def __getattr__(name: str) -> Any:
        """The names come on first use, because every process that lists the plugins imports this package."""
        is_module = name.isidentifier() and find_spec(f"{__name__}.{name}") is not None
        if not is_module and (name == "__all__" or not name.startswith("_")):
            globals().update(_names())
        if name not in globals():
            message = f"module {__name__!r} has no attribute {name!r}"
            if not is_module and not name.startswith("_"):
                message += f": {import_module('htp_tile.spellings').advice_for(name, globals()['__all__'])}"
            raise AttributeError(message, name="")  # with a name, Python would add a near miss of its own
        return globals()[name]

    def __dir__() -> list[str]:
        return list(_names())

    def _names() -> dict[str, Any]:
        api = import_module("htp_tile.api")
        return {name: getattr(api, name) for name in ("__all__", *api.__all__)}
