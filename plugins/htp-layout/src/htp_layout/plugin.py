"""What this plugin offers, as descriptors that import nothing heavy."""

import htp

_PASSES = {
    "infer-layouts": ("passes:InferLayouts", "layout.inferred", "Infers facets, and inserts relayouts."),
    "lower-layouts": ("passes:LowerLayouts", "layout.lowered", "Turns facets into what the target takes."),
    "lift-collectives": ("distribution.passes:LiftCollectives", "layout.lifted", "Splits loops at collectives."),
    "split-at-collectives": ("distribution.passes:SplitAtCollectives", "layout.per-rank", "Makes a rank's kernels."),
}


@htp.hookimpl
def htp_extensions() -> list[htp.Extension]:
    return [
        htp.Extension("command", "layout", "htp_layout.display.command:command", summary="Draw layouts."),
        htp.Extension("kind", "facet", "htp_layout.facets:Facet", summary="One aspect of where elements are."),
        htp.Extension("facet", "hardware", "htp_layout.hardware.facet:HardwareFacet", summary="Spaces and levels."),
        htp.Extension("facet", "memory", "htp_layout.memory.facet:MemoryFacet", summary="Order, strides and packing."),
        htp.Extension(
            "array-layouts", "memory", "htp_layout.memory.arrays:MemoryLayouts", summary="Memory facets at a call."
        ),
        htp.Extension(
            "facet",
            "distribution",
            "htp_layout.distribution.facet:Distribution",
            provides=["layout.distribution"],
            summary="Shards and copies over a mesh.",
        ),
        htp.Extension(
            "intrinsics",
            "mesh",
            "htp_layout.distribution.exchanges:MESH",
            requires=["dialect.tile"],
            provides=["intrinsics.mesh"],
            summary="What one rank of a mesh runs.",
        ),
        htp.Extension("binding", "mesh", "htp_layout.distribution.binding:MeshBinding", summary="A mesh in a process."),
        htp.Extension("kind", "mesh-runner", "collections.abc:Callable", summary="Other places for a mesh's ranks."),
        htp.Extension("annotator", "layout", "htp_layout.capture:FacetAnnotator", summary="Facets in `Annotated`."),
        htp.Extension(
            "intrinsics",
            "layout",
            "htp_layout.distribution.collectives:LAYOUT",
            requires=["dialect.tile"],
            provides=["intrinsics.layout"],
            summary="Facets, and changes of layout.",
        ),
        *(
            htp.Extension("pass", name, f"htp_layout.{target}", provides=[provides], summary=summary)
            for name, (target, provides, summary) in _PASSES.items()
        ),
    ]
