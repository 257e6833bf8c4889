"""The function behind each of the tools' verbs. Each is imported when it is first used."""

from htp_tile.lazy import lazy_names

_HOMES = {
    "kit": "doctor new_plugin show_plugin",
    "inspecting": "explain ir opt",
    "cpp": "include",
    "tuning": "forget_tuning tune tuning_records",
    "embedding": "library",
    "profiling": "prof",
    "reporting": "report",
    "scripts": "run_script",
    "verifying": "verify",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
