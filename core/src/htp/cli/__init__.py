"""The `htp` command, and what plugins' commands share with it."""

from htp.cli.app import main
from htp.cli.programs import apply_settings, load_program, load_programs, parse_assignments, set_option

__all__ = ["apply_settings", "load_program", "load_programs", "main", "parse_assignments", "set_option"]
