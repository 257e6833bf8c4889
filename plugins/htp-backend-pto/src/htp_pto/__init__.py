"""The Ascend backend."""

from htp_tile.lazy import lazy_names

_HOMES = {
    "tiles.language": (
        "tabs tadd tand tcolmax tcolmin tcolsum tcvt tdiv texp tlog tmatmul tmax tmin tmul tnot tor "
        "trowmax trowmin trowsum tsqrt tsub"
    )
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
