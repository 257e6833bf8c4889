"""What this plugin offers, as descriptors that import nothing heavy."""

import htp


@htp.hookimpl
def htp_extensions() -> list[htp.Extension]:
    return [
        htp.Extension("kind", "launcher", "htp_distributed.engines.base:Launcher", summary="Finds a job's engine."),
        htp.Extension("launcher", "mpi", "htp_distributed.engines.mpi:MpiLauncher", summary="Ranks on MPI."),
        htp.Extension("kind", "fabric", "htp_distributed.engines.base:Fabrics", summary="Links between devices."),
        htp.Extension("mesh-runner", "ranks", "htp_distributed.calls:on_ranks", summary="A rank in each process."),
    ]
