"""What this plugin offers, as descriptors that import nothing heavy."""

import htp


def _verb(name: str, place: str, summary: str, kind: str = "command") -> htp.Extension:
    return htp.Extension(kind, name, f"htp_tools.{place}", summary=summary)


@htp.hookimpl
def htp_extensions() -> list[htp.Extension]:
    return [
        _verb("ir", "inspecting.commands:ir", "Print a program at one level of its lowering."),
        _verb("opt", "inspecting.commands:opt", "Run chosen passes, or MLIR's."),
        _verb("explain", "inspecting.commands:explain", "Explain the compiler's choices, or an error code."),
        _verb("verify", "verifying.command:command", "Find the first pass that changes a result."),
        htp.Extension("kind", "error-codes", "collections.abc:Callable", summary="What a plugin's error codes mean."),
        _verb("bundled", "inspecting.codes:bundled", "The error codes of HTP's own plugins.", "error-codes"),
        _verb("prof", "profiling.command:command", "Time each kernel against the roofline, and trace a call."),
        _verb("tune", "tuning.command:command", "Search for a program's fastest schedule."),
        _verb("search", "tuning:tune", "The search behind `wsp.tune`.", "tuner"),
        _verb("report", "reporting.command:command", "Write an HTML page about a package."),
        _verb("library", "embedding.libraries:command", "Make a C library, with its header and a CMake config."),
        htp.Extension("kind", "c-library", "collections.abc:Callable", summary="A binding's share of a C library."),
        _verb("include", "cpp.headers:command", "Print the folder that has the C++ header."),
        _verb("htpgraph", "cpp.format:load", "A graph that the C++ header saved.", "program-format"),
        _verb("doctor", "kit.commands:doctor", "Check the plugins, toolchains and devices."),
        _verb("new", "kit.commands:new", "Write a new plugin.", "plugins-command"),
        _verb("show", "kit.commands:show", "Show one plugin in full.", "plugins-command"),
        htp.Extension("kind", "probes", "collections.abc:Mapping", summary="What a target needs of this machine."),
    ]
