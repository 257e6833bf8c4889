"""Builds, runs and simulates `aie` packages of static shapes. It imports no compiler."""

from htp_aie.host.calls import build as build
from htp_aie.host.calls import entry as entry
from htp_aie.host.options import counting, seeded, with_bodies

__all__ = ["counting", "seeded", "with_bodies"]
