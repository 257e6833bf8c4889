"""What this plugin offers, as descriptors that import nothing heavy."""

from typing import Any

import htp


@htp.hookimpl
def htp_extensions() -> list[htp.Extension]:
    summary = "A pass that hands a region to MLIR."
    return [htp.Extension("kind", "island", "htp_mlir.island:Island", provides=["mlir.islands"], summary=summary)]


def island_extensions(name: str, target: Any, *, summary: str = "", **as_pass: Any) -> list[htp.Extension]:
    """The descriptors of one island: its own, and the pass by which it joins a pipeline.

    `as_pass` are the pass's other fields, such as `requires`, `provides` and `hint`.
    """
    return [
        htp.Extension("island", name, target, requires=["mlir.islands"], summary=summary),
        htp.Extension("pass", name, target, summary=summary, **as_pass),
    ]
