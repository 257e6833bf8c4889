"""The `htpgraph` program format. It loads without the graph dialect, which only reading a file needs."""

from importlib.util import find_spec

import htp


def load(path: str, name: str | None = None) -> htp.Program:
    if not find_spec("htp_graph"):
        hint = "install the plugin htp-dialect-graph"
        raise htp.Error("cpp.no-graphs", "graphs from C++ need the graph dialect", hint=hint)
    from htp_tools.cpp import programs

    return programs.load(path, name)
