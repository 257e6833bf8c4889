"""The `tl.*` functions, one module for each group. Each hands its arguments to the front end."""
