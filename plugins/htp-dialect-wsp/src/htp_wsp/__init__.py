"""Workloads and schedules: `import htp_wsp as wsp`."""

from htp_tile.lazy import lazy_names

_HOMES = {
    "programs": "schedule schedule_of tune workload",
    "schedules": "Schedule on",
    "directives": "Directive buffer fuse limit map megakernel pipeline reorder tile unroll",
    "plan": "Plan",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
