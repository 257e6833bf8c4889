"""The speed report: what a design uses and moves, from `aie.mlir` and `launch.json` alone."""

from htp_aie.report.speed import measure

__all__ = ["measure"]
