"""The core of HTP. It knows no dialect and no machine: plugins bring both."""

from htp.backends import Backend, Binding, Hardware, Level, MemorySpace, Target
from htp.capabilities import Capability, Need
from htp.config import Config
from htp.diagnostics import Error, Location, did_you_mean
from htp.driver import check, compile
from htp.extensions import Extension, hookimpl
from htp.observers import Observer, observe
from htp.package import Package, load, synchronize
from htp.passes import Context, Pass, Pipeline, Slot
from htp.plugins import Registry, registry
from htp.program import Program
from htp.source import Source, source_of
from htp.unit import Unit
from htp.version import __version__ as __version__

__all__ = [
    "Backend",
    "Binding",
    "Capability",
    "Config",
    "Context",
    "Error",
    "Extension",
    "Hardware",
    "Level",
    "Location",
    "MemorySpace",
    "Need",
    "Observer",
    "Package",
    "Pass",
    "Pipeline",
    "Program",
    "Registry",
    "Slot",
    "Source",
    "Target",
    "Unit",
    "check",
    "compile",
    "did_you_mean",
    "hookimpl",
    "load",
    "observe",
    "registry",
    "source_of",
    "synchronize",
]
