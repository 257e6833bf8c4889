"""The command `htp run`."""
