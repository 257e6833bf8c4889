"""Asynchronous copies, barriers and events: `import htp_async as asy`."""

from htp_tile.lazy import lazy_names

_HOMES = {"language": "barrier barriers commit copy_async record wait wait_all wait_groups"}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
