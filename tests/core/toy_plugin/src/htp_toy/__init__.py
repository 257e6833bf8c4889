"""A whole outside plugin: integer formulas, compiled for a stack machine."""
