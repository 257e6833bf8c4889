"""What the checks on the host and on GPUs both draw their distributions from."""

from itertools import product

import htp_layout as lay


def facets(grid, rank):
    """Every way to spread so many dims over the grid."""
    for uses in product(["copy", "sum", *range(rank)], repeat=2):
        for axes in (grid.names, grid.names[::-1]):
            dims = [[axis for axis, use in zip(axes, uses, strict=True) if use == dim] for dim in range(rank)]
            pending = [lay.Partial(axis) for axis, use in zip(axes, uses, strict=True) if use == "sum"]
            yield lay.Dist(grid, *(lay.Shard(*each) if each else lay.Replicate() for each in dims), *pending)
