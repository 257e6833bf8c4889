"""Pipeline parallelism: the processes of a pipeline, and the segments of a graph, on different ranks."""

from collections.abc import Callable
from typing import Any

import htp


def plan_on_ranks(package: htp.Package, plan: Any, alone: Callable[..., Any], simulate: bool) -> Callable[..., Any]:
    """The `plan-runner` extension. It loads without the graph dialect, which is optional and its only caller."""
    from htp_distributed.stages.graphs import on_ranks

    return on_ranks(package, plan, alone, simulate)
