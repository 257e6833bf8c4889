"""Layouts and their facets: `import htp_layout as lay`."""

from htp_tile.lazy import lazy_names

_HOMES = {
    "algebra.composition": "coalesce compose pack permute reshape",
    "algebra.inversion": "inverse",
    "algebra.layout": "Layout",
    "algebra.strides": "axis",
    "algebra.swizzle": "Swizzle",
    "algebra.tiling": "complement divide product tile",
    "display.banks": "bank_conflicts",
    "display.svg": "to_svg",
    "notations.cute": "from_cute to_cute",
    "notations.dtensor": "from_dtensor to_dtensor",
    "notations.linear": "from_linear to_linear",
    "notations.named_sharding": "from_jax to_jax",
    "facets": "Facet",
    "hardware.written": "Aligned Space",
    "propagation": "Propagated",
    "memory.packings": "Bits Panels",
    "memory.strided": "Order Strides",
    "language": "relayout",
    "distribution.language": "all_gather all_reduce all_to_all local ranks reduce_scatter shift",
    "distribution.placements": "Dist Mesh Partial Replicate Shard",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
