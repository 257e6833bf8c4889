"""A graph on a mesh: how each value is spread, and the program of one rank. Only such a graph needs htp-layout."""
