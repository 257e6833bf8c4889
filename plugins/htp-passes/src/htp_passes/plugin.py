"""What this plugin offers, as descriptors that import nothing heavy."""

import htp

_PASSES = {
    "simplify": ("simplify:Simplify", "Folds constants, shares common work and drops dead code."),
    "hoist": ("loops:Hoist", "Moves unchanging work out of sequential loops."),
    "unroll": ("loops:Unroll", "Writes out short loops of elementwise work."),
    "merge-parallel": ("loops:MergeParallel", "Makes one loop of nested parallel loops."),
    "fuse-addends": ("contractions:FuseAddends", "Lets a matrix product accumulate in place."),
    "whole-depth": ("contractions:WholeDepth", "Leaves the blocking of a product's depth to the product."),
    "mirror": ("mirror:Mirror", "Reverses the axes of tiles, for tensors that run along their first."),
    "orient": ("orient:Orient", "Transposes a loop's tiles where that spares packing."),
    "pack-once": ("prepacking:PackOnce", "Packs a right matrix before a loop over short spans of rows."),
    "combine-atomics": ("combining_atomics:CombineAtomics", "Adds up a share of a loop before one atomic."),
    "share-variables": ("shared_variables:ShareVariables", "Lets nested loops carry a tile in one variable."),
    "share-halos": ("halos:ShareHalos", "Copies once all that the shifted windows of a loop's products cover."),
    "choose-tile-sizes": ("tile_sizes:ChooseTileSizes", "Sizes open loops for caches and threads."),
    "obey-hints": ("hints:ObeyHints", "Unrolls, buffers ahead and shares out the loops that a schedule has marked."),
    "vectorise": ("vector.lowering:Vectorise", "Fuses tiles into loops over vectors."),
}
_HANDLERS = {
    "tile-rewrites": ("rewrites:REWRITES", "Tile intrinsics in terms of simpler ones."),
    "maths": ("maths:REWRITES", "Math functions as polynomials, and narrow floats as bits."),
    "simt-lowering": ("simt.handlers:HANDLERS", "Tile intrinsics as the work of one thread."),
    "simt-copies": ("simt.asynchronous:HANDLERS", "Asynchronous copies, for blocks of threads."),
    "simt-channels": ("simt.processes:HANDLERS", "Processes that wait for each other, as blocks or groups."),
    "vector-channels": ("vector.processes:HANDLERS", "Processes that wait for each other, on threads."),
    "vector-lowering": ("vector.handlers:HANDLERS", "Tile intrinsics as loops over vectors."),
}


@htp.hookimpl
def htp_extensions() -> list[htp.Extension]:
    return [
        *(
            htp.Extension(kind, name, f"htp_passes.{target}", requires=["dialect.tile"], summary=summary)
            for kind, table in (("pass", _PASSES), ("handlers", _HANDLERS))
            for name, (target, summary) in table.items()
        ),
        htp.Extension(
            "pass",
            "lower-channels",
            "htp_passes.channels:LowerChannels",
            requires=["dialect.tile"],
            provides=["channels.lowered"],
            summary="Makes rings of channels, or tasks of processes, as the target needs.",
        ),
        htp.Extension(
            "intrinsics",
            "vec",
            "htp_passes.vector.intrinsics:VEC",
            requires=["dialect.tile"],
            provides=["intrinsics.vec"],
            summary="Vectors and flat memory, for lowered programs.",
        ),
        htp.Extension(
            "intrinsics",
            "simt",
            "htp_passes.simt.intrinsics:SIMT",
            requires=["dialect.tile"],
            provides=["intrinsics.simt"],
            summary="Threads, blocks and launches, for per-thread programs.",
        ),
    ]
