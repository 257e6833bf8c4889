"""What this plugin offers, as descriptors that import nothing heavy."""

import htp


@htp.hookimpl
def htp_extensions() -> list[htp.Extension]:
    return [
        htp.Extension("kind", "launcher", "htp_distributed.engines.base:Launcher", summary="Finds a job's engine."),
        htp.Extension("launcher", "mpi", "htp_distributed.engines.mpi:MpiLauncher", summary="Ranks on MPI."),
        htp.Extension("launcher", "pytorch", "htp_distributed.engines.pytorch:TorchLauncher", summary="Ranks on gloo."),
        htp.Extension("kind", "fabric", "htp_distributed.engines.base:Fabrics", summary="Links between devices."),
        htp.Extension("command", "traffic", "htp_distributed.reporting:command", summary="Count what ranks send."),
        htp.Extension("network-runner", "ranks", "htp_distributed.stages.pipelines:on_ranks", summary="Processes."),
        htp.Extension("plan-runner", "ranks", "htp_distributed.stages:plan_on_ranks", summary="A graph's segments."),
        htp.Extension("fabric", "nccl", "htp_distributed.nccl:NcclFabrics", summary="NVIDIA's GPUs, on NCCL."),
        htp.Extension("run-site", "ranks", "htp_distributed.running:site_for", summary="`htp run --ranks`."),
        htp.Extension("mesh-runner", "ranks", "htp_distributed.calls:on_ranks", summary="A rank in each process."),
    ]
