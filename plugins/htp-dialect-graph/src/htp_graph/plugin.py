"""What this plugin offers, as descriptors that import nothing heavy."""

import htp

_PASSES = {
    "simplify-graph": ("simplifying:SimplifyGraph", "graph.simplified", "Inlines, folds and tidies a graph."),
    "shard-graph": ("sharding:ShardGraph", "graph.sharded", "Writes one rank's share of a graph on a mesh."),
    "fuse-graph": ("fusing:FuseGraph", "graph.fused", "Makes kernels of a graph's operators."),
    "link-graph": ("linking:LinkGraph", "graph.linked", "Compiles each kernel of a large graph by itself."),
}


@htp.hookimpl
def htp_extensions() -> list[htp.Extension]:
    return [
        htp.Extension(
            "dialect",
            "graph",
            "htp_graph.programs:function",
            requires=["dialect.tile", "dialect.wsp"],
            provides=["dialect.graph"],
            summary="Programs of whole tensors.",
        ),
        htp.Extension("intrinsics", "graph", "htp_graph.intrinsics:GRAPH", summary="Constants, segments and updates."),
        htp.Extension("view", "plan", "htp_graph.picture:picture", summary="A graph's launches."),
        htp.Extension("anatomy", "graph", "htp_graph.anatomy:GraphAnatomy", summary="A plan's launches and memory."),
        htp.Extension("kind", "plan-runner", "collections.abc:Callable", summary="Other ranks for segments."),
        htp.Extension("binding", "graph", "htp_graph.binding:GraphBinding", summary="Launches a graph's kernels."),
        htp.Extension("c-library", "graph", "htp_graph.c_library:write", summary="Follows a graph's plan in C."),
        *(
            htp.Extension("program-format", suffix, "htp_graph.importing.loading:load", summary="A model in MLIR.")
            for suffix in ("mlir", "mlirbc")
        ),
        *(
            htp.Extension("pass", name, f"htp_graph.passes.{target}", provides=[provides], summary=summary)
            for name, (target, provides, summary) in _PASSES.items()
        ),
    ]
