"""What this plugin offers, as descriptors that import nothing heavy."""

import htp


@htp.hookimpl
def htp_extensions() -> list[htp.Extension]:
    return [
        htp.Extension(
            "dialect", "tile", "htp_tile.program:Kernel", provides=["dialect.tile"], summary="Kernels over tiles."
        ),
        htp.Extension("kind", "element-type", "htp_tile.dtypes:DType", summary="An element type of tensors and tiles."),
        htp.Extension("kind", "intrinsics", "htp_tile.contracts:IntrinsicSet", summary="A set of intrinsics."),
        htp.Extension("kind", "annotator", "htp_tile.frontend:Annotator", summary="A meaning for `Annotated`."),
        htp.Extension(
            "kind", "array-layouts", "htp_tile.calling.layouts:ArrayLayouts", summary="Layouts of a call's arrays."
        ),
        htp.Extension("kind", "devices", "htp_tile.calling.devices:Devices", summary="Devices that hold arrays."),
        htp.Extension("kind", "tuned-packages", "collections.abc:Callable", summary="Packages for some calls' sizes."),
        htp.Extension("kind", "run-site", "collections.abc:Callable", summary="Ranks for `htp run`."),
        htp.Extension("kind", "handlers", "htp_tile.contracts:Handlers", summary="Ways to carry out intrinsics."),
        htp.Extension(
            "intrinsics", "op", "htp_tile.portable:OP", provides=["intrinsics.op"], summary="The portable intrinsics."
        ),
        htp.Extension(
            "backend",
            "numpy",
            "htp_tile.reference.backend:NumpyBackend",
            summary="The reference: runs a kernel statement by statement, and finds races.",
        ),
        htp.Extension("binding", "numpy", "htp_tile.reference.backend:NumpyBinding", summary="Runs `numpy` packages."),
        htp.Extension("probes", "numpy", {"compile": {}, "run": {}}, summary="It needs nothing but NumPy."),
        htp.Extension("command", "check", "htp_tile.checking:command", summary="Check kernels without compiling them."),
        htp.Extension("kind", "view", "collections.abc:Callable", summary="A picture of a package's structure."),
        htp.Extension("kind", "anatomy", "htp_tile.anatomy:Anatomy", summary="A package's launches and memory."),
        htp.Extension("command", "graph", "htp_tile.pictures.command:command", summary="Draw a program's structure."),
        htp.Extension("command", "intrinsics", "htp_tile.catalogue:command", summary="List the intrinsics."),
        htp.Extension("command", "run", "htp_tile.running.command:command", summary="Run, time and check a kernel."),
    ]
