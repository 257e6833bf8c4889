"""What this plugin offers, as descriptors that import nothing heavy."""

import htp


@htp.hookimpl
def htp_extensions() -> list[htp.Extension]:
    return [
        htp.Extension(
            "intrinsics",
            "asy",
            "htp_async.intrinsics:ASY",
            requires=["dialect.tile"],
            provides=["intrinsics.asy"],
            summary="Asynchronous copies, barriers and events.",
        ),
        htp.Extension(
            "intrinsics",
            "chan",
            "htp_async.channels.intrinsics:CHAN",
            requires=["dialect.tile"],
            provides=["intrinsics.chan"],
            summary="Processes, and the channels between them.",
        ),
        htp.Extension(
            "intrinsics",
            "sync",
            "htp_async.channels.signals:SYNC",
            requires=["dialect.tile"],
            provides=["intrinsics.sync"],
            summary="The words by which processes wait for each other.",
        ),
        htp.Extension("kind", "network-runner", "collections.abc:Callable", summary="Other ranks for processes."),
        htp.Extension(
            "handlers",
            "asy-synchronous",
            "htp_async.rewrites:REWRITES",
            requires=["dialect.tile"],
            summary="Copies that finish as they start.",
        ),
        htp.Extension(
            "pass",
            "check-async",
            "htp_async.effects:CheckAsync",
            provides=["async.checked"],
            summary="Refuses a buffer that is used before its wait, and a copy that is never waited for.",
        ),
    ]
